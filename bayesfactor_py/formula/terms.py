"""Terms, and the labels that name them."""

import re
from collections.abc import Collection, Iterable, Sequence

from bayesfactor_py.errors import build_unknown_name_error

Term = tuple[str, ...]
"""The variables of a main effect or an interaction. Compare two as sets."""

INTERCEPT_ONLY = "Intercept only"

# A name may be a call such as log(x + 1), with brackets up to three deep.
_BRACKETS = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_PLAIN_NAME = re.compile(rf"(?:[^`+:()]|{_BRACKETS})+")
_LABEL_TOKEN = re.compile(rf"`[^`]*`|(?:[^`+:()]|{_BRACKETS})+|.", re.DOTALL)
_FACTOR_CALL = re.compile(r"(?:C|factor|as\.factor)\(\s*`?(.*?)`?\s*\)")


def is_random(term: Term, random: Collection[str]) -> bool:
    """Return whether `term` contains a random factor."""
    return any(name in random for name in term)


def classify_term(term: Term, covariates: Collection[str], random: Collection[str]) -> str:
    """Return a term's prior type: "random" (including random slopes), "covariate" or "fixed"."""
    if is_random(term, random):
        return "random"
    return "covariate" if any(name in covariates for name in term) else "fixed"


def deduplicate_terms(terms: Iterable[Term]) -> list[Term]:
    """Remove duplicate terms, keeping the variable order of each first occurrence."""
    term_by_key: dict[frozenset[str], Term] = {}
    for term in terms:
        term_by_key.setdefault(frozenset(term), term)
    return list(term_by_key.values())


def format_term_label(term: Term) -> str:
    """Format a label such as "a:b". A name is put in backticks only if it would be misparsed."""
    return ":".join(name if _PLAIN_NAME.fullmatch(name) else f"`{name}`" for name in term)


def format_model_label(term_labels: Iterable[str]) -> str:
    """Format a label such as "a + b + a:b"."""
    return " + ".join(term_labels) or INTERCEPT_ONLY


def parse_model_label(label: str) -> frozenset[frozenset[str]]:
    """Parse `label` into a set of terms, ignoring order and whitespace."""
    if label.strip() in (INTERCEPT_ONLY, "1"):
        return frozenset()
    terms: list[set[str]] = [set()]
    for token in map(str.strip, _LABEL_TOKEN.findall(label)):
        if token == "+":
            terms.append(set())
        elif token not in ("", ":"):
            factor_call = _FACTOR_CALL.fullmatch(token)
            terms[-1].add(factor_call[1] if factor_call else token.strip("`"))
    return frozenset(map(frozenset, terms))


def find_term_index(label: str, terms: Sequence[Term]) -> int | None:
    """Return the index in `terms` of the term that `label` names, or None."""
    parsed_label = parse_model_label(label)
    for index, term in enumerate(terms):
        if term == (label,) or parsed_label == {frozenset(term)}:
            return index
    return None


def require_term_index(label: object, terms: Sequence[Term], description: str = "term") -> int:
    """Return the index in `terms` of the term that `label` names; raise if there is none."""
    index = find_term_index(str(label), terms)
    if index is None:
        raise build_unknown_name_error(label, map(format_term_label, terms), description)
    return index


def match_terms(patterns: Iterable[str], terms: Sequence[Term], argument_name: str) -> list[Term]:
    """Return the terms that any pattern names or, as in R, matches as a regular expression."""
    matched: set[Term] = set()
    for pattern in patterns:
        try:
            found = {term for term in terms if re.search(pattern, ":".join(term))}
        except re.error:
            found = set()
        index = find_term_index(pattern.removeprefix("^").removesuffix("$"), terms)
        if index is not None:
            found.add(terms[index])
        if not found:
            raise build_unknown_name_error(
                pattern, map(format_term_label, terms), f"term in {argument_name}:"
            )
        matched |= found
    return [term for term in terms if term in matched]
