"""Find nested factors, whether declared in the formula (a/b) or implied by the data."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.formula_data import combine_factors
from bayesfactor_py.design.label_checks import MAX_NUMERIC_LEVELS
from bayesfactor_py.errors import DataError
from bayesfactor_py.formula.formula import Formula
from bayesfactor_py.formula.terms import Term, deduplicate_terms
from bayesfactor_py.numerics.codes import is_nested

# Nesting in the first rows is a necessary condition, which cheaply rules out most pairs.
_PREFIX_ROWS = 2000


def resolve_nesting(
    formula: Formula, data: Dataset, terms: Sequence[Term]
) -> tuple[Dataset, list[Term]]:
    """Return `data` with `nested_in` set, and `terms` rewritten for that nesting."""
    declared_nesting = _find_declared_nesting(formula, data)
    factors = dict(data.factors)
    nested_in = {}
    result = list(terms)
    for inner, outer in declared_nesting.items():
        if inner in data.covariates:
            # Per-group slopes decompose into a mean slope and deviations from it.
            result += [_remove_variables(term, outer) for term in result if inner in term]
        elif inner in data.random:
            # The ids restart in each group, so a unit is a pair of labels, with no slope on it.
            result = [_remove_variables(term, outer) if inner in term else term for term in result]
            if not all(_is_nested_in(data, inner, parent) for parent in outer):
                factors[inner] = combine_factors(
                    [data.factors[parent] for parent in (*outer, inner)]
                )
                nested_in[inner] = outer
    for inner, outer in _find_fixed_nesting(data, declared_nesting).items():
        nested_in[inner] = outer
        result = [_add_parent_factors(term, outer, inner, data) for term in result]
    return replace(data, factors=factors, nested_in=nested_in), deduplicate_terms(result)


def _find_declared_nesting(formula: Formula, data: Dataset) -> dict[str, tuple[str, ...]]:
    """Return each a/b in which a has fixed factors, and b never appears without them."""
    declared_nesting = {}
    for inner, outer in formula.nested_in.items():
        fixed = tuple(n for n in dict.fromkeys(outer) if n in data.factors and n not in data.random)
        is_always_nested = all(set(fixed) <= set(term) for term in formula.terms if inner in term)
        if fixed and is_always_nested and inner in formula.variables:
            declared_nesting[inner] = fixed
    return declared_nesting


def _find_fixed_nesting(
    data: Dataset, declared_nesting: dict[str, tuple[str, ...]]
) -> dict[str, tuple[str, ...]]:
    fixed = [name for name in data.factors if name not in data.random]
    nested_in = {name: declared_nesting[name] for name in fixed if name in declared_nesting}
    for inner, outer in permutations(fixed, 2):
        if outer in nested_in.get(inner, ()) or not _is_nested_in(data, inner, outer):
            continue
        if _is_nested_in(data, outer, inner):
            raise DataError(
                f"{inner!r} and {outer!r} divide the rows in the same way, so their effects are "
                "confounded. Leave one of them out."
            )
        nested_in[inner] = (*nested_in.get(inner, ()), outer)
    return nested_in


def check_no_subjects_among_fixed(formula: Formula, data: Dataset) -> None:
    """Reject a nested fixed factor that was probably omitted from `whichRandom`."""
    for inner, outer in data.nested_in.items():
        level_count = len(data.factors[inner].levels)
        is_declared = inner in formula.nested_in or inner in data.random
        if level_count > MAX_NUMERIC_LEVELS and not is_declared:
            raise DataError(
                f"Each of the {level_count:,} levels of {inner!r} occurs in one level of "
                f"{outer[0]!r} only, so the two cannot be crossed. If it identifies subjects, pass "
                f"whichRandom={inner!r}; if it is a fixed factor, write {outer[0]}/{inner}."
            )


def _is_nested_in(data: Dataset, inner: str, outer: str) -> bool:
    inner_codes = data.factors[inner].codes
    outer_codes = data.factors[outer].codes
    return is_nested(inner_codes[:_PREFIX_ROWS], outer_codes[:_PREFIX_ROWS]) and is_nested(
        inner_codes, outer_codes
    )


def _remove_variables(term: Term, names: Sequence[str]) -> Term:
    return tuple(name for name in term if name not in names)


def _add_parent_factors(term: Term, outer: Sequence[str], inner: str, data: Dataset) -> Term:
    """Add `outer` to a term that contains `inner`, so that the parents are among its margins."""
    if inner not in term or set(outer) <= set(term):
        return term
    units = [name for name in term if name in data.random]
    return tuple(dict.fromkeys([*units, *outer, *term]))
