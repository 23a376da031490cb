"""Enumerate the models that anovaBF and generalTestBF compare, from a formula's terms."""

from collections.abc import Collection, Iterable, Sequence
from itertools import compress

from bayesfactor_py.errors import FormulaError
from bayesfactor_py.formula.formula import Formula
from bayesfactor_py.formula.hierarchy import SEARCH, ModelSet, cross_factors
from bayesfactor_py.formula.terms import Term, find_term_index, is_random, match_terms


def build_factorial_terms(formula: Formula) -> list[Term]:
    """Build anovaBF's terms: the fixed factors outside bars crossed, and then the random terms."""
    outside_bars = {
        name for term in formula.terms if term not in formula.bar_terms for name in term
    }
    fixed = [name for name in formula.variables if name in outside_bars - formula.random]
    if not fixed:
        raise FormulaError(
            "anovaBF needs a fixed factor to test. For random terms alone, use lmBF."
        )
    random_terms = [
        tuple(sorted(term, key=lambda name: name not in formula.random))
        for term in formula.random_terms
    ]
    return cross_factors(fixed) + random_terms


def find_never_excluded(patterns: Sequence[str], terms: Sequence[Term]) -> list[Term]:
    """Find the terms that `neverExclude` matches, by label or else by regular expression."""
    matched: set[Term] = set()
    for pattern in patterns:
        index = find_term_index(pattern, terms)
        matched |= set(
            match_terms([pattern], terms, "neverExclude") if index is None else [terms[index]]
        )
    return [term for term in terms if term in matched]


def enumerate_submodels(
    required_terms: Sequence[Term],
    terms: Sequence[Term],
    *,
    random: Collection[str],
    variables: Sequence[str],
    which: str,
    limit: int,
    max_terms: int | None = None,
) -> ModelSet:
    """Enumerate the submodels of `terms` that include all of `required_terms`."""

    def is_required(term: Term) -> bool:
        """Include a required interaction's margins, except the fixed margins of a slope."""
        containing_terms = [other for other in required_terms if set(other) >= set(term)]
        if which not in ("withmain", SEARCH):
            return any(len(other) == len(term) for other in containing_terms)
        return any(
            is_random(other, random) == is_random(term, random) for other in containing_terms
        )

    tested = [term for term in terms if not is_required(term)]
    if not tested:
        raise FormulaError(
            "No term is left to test. Add one, narrow neverExclude, or use lmBF for a single "
            "model. To test random terms, write them without bars and pass random_slopes=False."
        )
    nuisance = [term for term in terms if term not in tested]
    return ModelSet.from_enumeration(
        tested, nuisance, variables=variables, which=which, limit=limit, max_terms=max_terms
    )


def format_model_formulas(
    formula: Formula, patterns: Sequence[str], *, which: str, with_bottom: bool, limit: int
) -> list[str]:
    """Format each submodel of `formula` as text, preserving the bar notation of random terms."""
    models = enumerate_submodels(
        [*find_never_excluded(patterns, formula.terms), *formula.bar_terms],
        formula.terms,
        random=formula.random,
        variables=list(formula.variables),
        which=which,
        limit=limit,
    )
    rows = [row for row in models.include if row[~models.nuisance].any()]
    if with_bottom and models.nuisance.any():
        rows.append(models.nuisance)

    def format_product(names: Iterable[str]) -> str:
        texts = {name: formula.variables[name].text for name in names}
        return ":".join(f"C({t})" if n in formula.declared_factors else t for n, t in texts.items())

    def format_term(term: Term) -> str:
        if term not in formula.bar_terms:
            return format_product(term)
        slope = format_product(name for name in term if name not in formula.random)
        grouping = format_product(name for name in term if name in formula.random)
        return f"(0 + {slope} | {grouping})" if slope else f"(1 | {grouping})"

    terms = [format_term(term) for term in models.terms]
    return [f"{formula.responses[0].text} ~ {' + '.join(compress(terms, row))}" for row in rows]
