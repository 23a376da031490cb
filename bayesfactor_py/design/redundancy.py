"""Drop random terms that duplicate others, which would double their prior variance."""

from collections.abc import Sequence

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.terms import Term, deduplicate_terms, format_term_label, is_random
from bayesfactor_py.numerics.codes import is_nested


def drop_redundant_terms(cells: DesignCells, terms: Sequence[Term]) -> tuple[list[Term], list[str]]:
    """Drop duplicate units and slopes on within-unit constants; return the terms and notes."""
    random_terms = [term for term in terms if is_random(term, cells.random)]
    units = sorted(deduplicate_terms(_get_unit(cells, term) for term in random_terms), key=len)
    equivalent_unit = {
        frozenset(unit): next(other for other in units if _is_same_partition(cells, unit, other))
        for unit in units
    }

    def reduce_term(term: Term) -> Term:
        if term not in random_terms:
            return term
        unit = equivalent_unit[frozenset(_get_unit(cells, term))]
        slope = [n for n in term if n not in cells.random and cells.varies_within(n, unit)]
        return term if {*unit, *slope} == set(term) else (*unit, *slope)

    reduced = [reduce_term(term) for term in terms]
    dropped = [
        format_term_label(term)
        for term, reduced_term in zip(terms, reduced, strict=True)
        if reduced_term != term
    ]
    if not dropped:
        return list(terms), []
    note = f"Left out, since they repeat other random terms in these data: {join_with_and(dropped)}"
    return deduplicate_terms(reduced), [note]


def _get_unit(cells: DesignCells, term: Term) -> Term:
    return tuple(name for name in term if name in cells.random)


def _is_same_partition(cells: DesignCells, unit: Term, other: Term) -> bool:
    codes, level_count = cells.get_group_codes(unit)
    other_codes, other_count = cells.get_group_codes(other)
    return unit == other or (level_count == other_count and is_nested(codes, other_codes))
