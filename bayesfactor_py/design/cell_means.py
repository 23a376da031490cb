"""The SD of a unit's cell mean, in SDs of one row: every term's unit under effect_unit="mean".

A mean of R rows has variance σ²/R. If the effects vary between units, the slope on the highest
within-unit term adds to that, since an analysis of cell means cannot separate the two. Their sum
is that analysis's residual mean square, whose square root is its unit of effect size::

    SD = √max(1/R, MS(highest stratum of the cell means) / MS(rows within cells))

In its own prior, that slope's variance counts twice. Its stratum has two degrees of freedom more
than in the analysis of means, one from that prior's tail and one because the subjects' prior no
longer scales with it, and the factor 2 gives each of them its expected sum of squares.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.coding import build_sum_to_zero_basis, compute_kronecker_product
from bayesfactor_py.design.error_strata import ResponseMoments
from bayesfactor_py.design.slopes import RandomUnit, find_random_units, is_slope
from bayesfactor_py.formula.terms import Term, is_random
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import find_representatives, sum_by_code

_MIN_DF = 3  # below this, the mean square is a worse estimate than 1/R alone


def find_averaged_units(cells: DesignCells, terms: Sequence[Term]) -> list[RandomUnit]:
    """Return the units with minimal `rows_per_cell`, preferring replicated units with slopes."""
    units = find_random_units(cells, terms)
    units_with_slopes = {cells.random.intersection(term) for term in terms if is_slope(term, cells)}
    units = [
        u for u in units if u.is_replicated and frozenset(u.factors) in units_with_slopes
    ] or units
    min_rows = min(unit.rows_per_cell for unit in units)
    return [unit for unit in units if math.isclose(unit.rows_per_cell, min_rows)]


def compute_cell_mean_units(
    cells: DesignCells, terms: Sequence[Term], moments: ResponseMoments
) -> Array:
    """Compute each term's prior unit, shape (k, terms), using the largest SD among tied units."""
    variances = []
    for unit in find_averaged_units(cells, terms):
        row_variance = 1 / unit.rows_per_cell
        slope_variance = np.zeros((len(moments.within_squares), 1))
        within_factors = cells.find_within_factors(unit.factors)
        is_highest = np.array([set(term) == {*unit.factors, *within_factors} for term in terms])
        if within_factors and unit.is_replicated and is_highest.any():
            ratio = _compute_residual_ratio(cells, unit, moments)
            slope_variance[:, 0] = np.maximum(ratio - row_variance, 0)
        variances.append(row_variance + slope_variance * np.where(is_highest, 2, 1))
    return np.sqrt(np.max(variances, axis=0))


def compute_latent_cell_mean_units(cells: DesignCells, terms: Sequence[Term]) -> Array:
    """Return 1/√R for random slopes (random intercepts if there are none), and 1 otherwise."""
    is_scaled = np.array([is_slope(term, cells) for term in terms])
    if not is_scaled.any():
        is_scaled = np.array([is_random(term, cells.random) for term in terms])
    return np.where(is_scaled, find_averaged_units(cells, terms)[0].rows_per_cell ** -0.5, 1.0)


def _compute_residual_ratio(
    cells: DesignCells, unit: RandomUnit, moments: ResponseMoments
) -> Array:
    """Compute the ratio of mean squares from units with every cell, or 0 if df < `_MIN_DF`."""
    within_factors = cells.find_within_factors(unit.factors)
    level_counts = [len(cells.factors[name].levels) for name in within_factors]
    group_codes, group_count = cells.get_group_codes([*unit.factors, *within_factors])
    unit_codes = cells.get_group_codes(unit.factors)[0][
        find_representatives(group_codes, group_count)
    ]
    is_complete = np.bincount(unit_codes) == math.prod(level_counts)
    between_factors = [name for name in cells.fixed_factors if name not in within_factors]
    condition_codes = cells.get_group_codes(between_factors)[0][
        find_representatives(*cells.get_group_codes(unit.factors))
    ]
    conditions, condition_codes = np.unique(condition_codes[is_complete], return_inverse=True)
    df = (is_complete.sum() - len(conditions)) * math.prod(size - 1 for size in level_counts)
    response_count = len(moments.within_squares)
    if df < _MIN_DF:
        return np.zeros(response_count)

    means = _compute_group_means(moments.cell_means, group_codes, cells.precisions)
    row_squares = (
        moments.within_squares + cells.precisions @ (moments.cell_means - means[group_codes]) ** 2
    )
    # Groups are numbered unit by unit, so a complete unit's cells are contiguous and ordered.
    by_unit = means[is_complete[unit_codes]].reshape(is_complete.sum(), math.prod(level_counts), -1)
    scores = (
        compute_kronecker_product(map(build_sum_to_zero_basis, level_counts)).T @ by_unit
    ).reshape(len(by_unit), -1)
    condition_means = _compute_group_means(scores, condition_codes, np.ones(len(scores)))
    deviations = (scores - condition_means[condition_codes]).reshape(-1, response_count)
    row_variance = row_squares / (cells.counts.sum() - group_count)
    # A `row_variance` of 0 is a perfect fit, which is rejected later.
    return np.asarray(
        (deviations**2).sum(axis=0) / df / np.where(row_variance > 0, row_variance, 1)
    )


def _compute_group_means(values: Array, group_codes: Ints, weights: Array) -> Array:
    total_weights = np.bincount(group_codes, weights)
    return (
        sum_by_code(group_codes, len(total_weights), values * weights[:, None])
        / total_weights[:, None]
    )
