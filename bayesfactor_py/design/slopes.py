"""Find the random slopes that a design allows, and each unit's number of rows per cell."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.formula.terms import Term, deduplicate_terms, is_random
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import combine_codes, is_nested

# Cells count as replicated once this fraction of the rows repeat a cell, and at least two do. So
# one duplicated row has no effect, and one extra trial in every fourth cell is enough.
_MIN_REPEATED_FRACTION = 0.2
_MIN_REPEATED_ROWS = 2


class RandomUnit(NamedTuple):
    """A random factor such as the subject, or a combination such as school:form.

    Attributes
    ----------
    slopes : list of Term
        One for each fixed term's part that varies within the unit, unless it is the residual.
    is_replicated : bool
        Whether the unit has several rows in the cells of its within factors.
    rows_per_cell : float
        The harmonic mean of those row counts, whose inverse is the variance of a typical cell mean.
    """

    factors: Term
    slopes: list[Term]
    is_replicated: bool
    rows_per_cell: float


def is_slope(term: Term, cells: DesignCells) -> bool:
    """Return whether `term` has both a random factor and a variable that is not random."""
    return is_random(term, cells.random) and not cells.random.issuperset(term)


def find_random_units(cells: DesignCells, terms: Sequence[Term]) -> list[RandomUnit]:
    """Return the units of the random terms in `terms`."""
    random_parts = (tuple(name for name in term if name in cells.random) for term in terms)
    fixed_terms = [term for term in terms if cells.random.isdisjoint(term)]
    units = deduplicate_terms(filter(None, random_parts))
    return [_build_random_unit(cells, unit, fixed_terms) for unit in units]


def find_innermost_units(cells: DesignCells, terms: Sequence[Term]) -> list[Term]:
    """Return the sorted factors of each unit of `terms` that no other unit is nested in."""
    units = {tuple(sorted(cells.random.intersection(term))) for term in terms} - {()}

    def is_outer(unit: Term) -> bool:
        codes, level_count = cells.get_group_codes(unit)
        others = map(cells.get_group_codes, units)
        return any(count > level_count and is_nested(inner, codes) for inner, count in others)

    return [unit for unit in sorted(units) if not is_outer(unit)]


def _build_random_unit(cells: DesignCells, unit: Term, fixed_terms: Sequence[Term]) -> RandomUnit:
    within_factors = cells.find_within_factors(unit)
    within_names = within_factors + [
        name for name in cells.covariates if cells.varies_within(name, unit)
    ]
    parts = (tuple(name for name in term if name in within_names) for term in fixed_terms)
    row_counts = _count_rows_by_group(cells, cells.get_group_codes([*unit, *within_factors])[0])
    is_replicated = _is_replicated(row_counts)
    slopes = []
    for part in sorted(deduplicate_terms(filter(None, parts)), key=len):
        is_coarser = is_replicated and set(part) <= set(within_factors)
        if is_coarser or not _is_residual(cells, unit, part):
            slopes.append((*unit, *part))
    return RandomUnit(unit, slopes, is_replicated, float(1 / np.mean(1 / row_counts)))


def _is_residual(cells: DesignCells, unit: Term, part: Term) -> bool:
    """Return whether the slope of `unit` on `part` would have one coefficient per row."""
    codes = [cells.get_group_codes([*unit, *(name for name in part if name in cells.factors)])[0]]
    for name in part:
        if name in cells.covariates:
            values = cells.covariates[name]
            if ((values != values.min()) & (values != values.max())).any():
                return False
            codes.append((values == values.max()).astype(np.intp))  # with two values it is a factor
    return not _is_replicated(_count_rows_by_group(cells, combine_codes(codes, len(cells))[0]))


def _count_rows_by_group(cells: DesignCells, group_codes: Ints) -> Array:
    return np.bincount(group_codes, cells.counts).astype(float)


def _is_replicated(row_counts: Array) -> bool:
    repeated_count = row_counts.sum() - len(row_counts)
    return bool(
        repeated_count >= max(_MIN_REPEATED_FRACTION * row_counts.sum(), _MIN_REPEATED_ROWS)
    )
