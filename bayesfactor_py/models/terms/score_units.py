"""The unit of each term's prior scale: the SD of the units' own scores for that term.

| Term | Its scores |
|---|---|
| Between units | The units' means |
| A within-unit factor | Their contrasts; or their cell means, if a higher interaction has a slope |
| A covariate with a random slope | Their slopes |
| A random term | Those of its own stratum |

The Bayes factor is then close to that of the default test on those scores.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.error_strata import ErrorStrata, ScoreSpread, StratumKey
from bayesfactor_py.formula.terms import Term, classify_term, is_random
from bayesfactor_py.models.terms.random_effects import SCORE_UNITS
from bayesfactor_py.numerics.arrays import Array, Mask

# A t test scales its prior by an uncertain SD, whereas this unit is a point estimate. In
# simulations, inflating its variance by 1 + _SMALL_SAMPLE_DF/df, at most twofold, gives intervals
# the t test's coverage.
_SMALL_SAMPLE_DF = 6

# A random term has scale² = (pseudo-count/df + w·(F − 1))/κ. Its inverse gamma excludes variances
# below about (scale²/df)^⅓, so the first part shrinks with df. By simulation, this count keeps 6 to
# 200 units with no true variance within twofold of the t test on their scores.
_PSEUDO_COUNT = 3
# w is that inflation, except for a factor's slope. Its stratum has two df more than in an analysis
# of cell means, and this gives each of them its expected sum of squares.
_FACTOR_SLOPE_WEIGHT = 2

# rscaleCont is √2/4 where anovaBF's scale is 1/2 and ttestBF's is √2/2, and so for the wider ones.
_ANOVA_SCALE_RATIO = math.sqrt(2)
_T_TEST_SCALE_RATIO = 2.0


def find_shared_g(cells: DesignCells, terms: Sequence[Term], effect_unit: str) -> Mask:
    """Find the covariate terms that share one g: all, unless scaled by the units' scores."""
    shares_g = [
        classify_term(term, cells.covariates, cells.random) == "covariate"
        and not (effect_unit in SCORE_UNITS and _has_covariate_scores(cells, term, terms))
        for term in terms
    ]
    return np.array(shares_g, bool)


def _has_covariate_scores(cells: DesignCells, term: Term, terms: Sequence[Term]) -> bool:
    """Return whether some unit has a slope on, or a constant value of, each covariate of `term`."""
    covariates = [name for name in term if name in cells.covariates]
    for other in terms:
        unit = sorted(cells.random.intersection(other))
        other_covariates = (name for name in covariates if name not in other)
        if unit and not any(cells.varies_within(name, unit) for name in other_covariates):
            return True
    return False


def compute_score_units(
    strata: ErrorStrata, terms: Sequence[Term], shares_g: Mask, *, use_cell_means: bool
) -> Array:
    """Compute each term's unit in residual SDs, shape (k, terms); 1 where `shares_g` is true."""
    variances = np.ones((len(strata.residual_variance), len(terms)))
    for index in np.flatnonzero(~shares_g).tolist():
        term = terms[index]
        if is_random(term, strata.cells.random):
            variances[:, index] = _compute_random_variance(strata, term, use_cell_means)
        else:
            variances[:, index] = _compute_fixed_variance(strata, term, use_cell_means)
    return np.sqrt(variances)


def _compute_random_variance(strata: ErrorStrata, term: Term, use_cell_means: bool) -> Array:
    key = strata.get_key(term, strata.get_unit(term))
    cell_key = _find_cell_key(strata, key) if use_cell_means else key
    scores = strata.estimate_spread(cell_key)
    if cell_key != key:  # as in the analysis of cell means, where it is an ordinary random term
        return scores.variance
    floor = min(_PSEUDO_COUNT / max(scores.df, 1), 1)
    weight = _FACTOR_SLOPE_WEIGHT if _is_factor_slope(strata, key) else _compute_inflation(scores)
    return (floor + weight * (scores.variance_ratio - 1)) / scores.information


def _compute_fixed_variance(strata: ErrorStrata, term: Term, use_cell_means: bool) -> Array:
    """Compute the score variance, weighting crossed units by their part of the squared SE."""
    cells = strata.cells
    is_covariate = not cells.covariates.keys().isdisjoint(term)
    variances = []
    weights = []
    for key in _find_error_keys(strata, term):
        between = tuple(name for name in term if name not in key.within)
        mean_square = _compute_mean_square(cells, between)
        scores = strata.estimate_spread(key)
        weights.append(scores.variance / (scores.unit_count * mean_square))
        if _is_factor_slope(strata, key):
            cell_key = _find_cell_key(strata, key) if use_cell_means and not is_covariate else key
            variance = strata.estimate_spread(cell_key).variance
        else:
            variance = scores.variance * _compute_inflation(scores)
        scale_ratio = _get_scale_ratio(cells, between, mean_square) if is_covariate else 1
        variances.append(variance * scale_ratio**2)
    return np.asarray(np.average(variances, axis=0, weights=weights))


def _find_error_keys(strata: ErrorStrata, term: Term) -> list[StratumKey]:
    """Find the strata of a fixed `term` in the outermost units whose random terms affect it."""
    keys = [strata.get_key(term, unit) for unit in strata.units]
    keys = [key for key in keys if key in strata.model_keys] or keys
    return [
        key for key in keys if not any(strata.is_nested_in(key.unit, other.unit) for other in keys)
    ]


def _compute_inflation(scores: ScoreSpread) -> float:
    return 1 + _SMALL_SAMPLE_DF / max(scores.df, _SMALL_SAMPLE_DF)


def _is_factor_slope(strata: ErrorStrata, key: StratumKey) -> bool:
    return bool(key.within) and strata.cells.covariates.keys().isdisjoint(key.within)


def _find_cell_key(strata: ErrorStrata, key: StratumKey) -> StratumKey:
    """Find the highest-order slope that contains `key`: the residual of the cell means."""
    if not _is_factor_slope(strata, key):
        return key
    names = set(key.within)
    for other in strata.model_keys:
        is_superset = other.unit == key.unit and set(key.within) <= set(other.within)
        if is_superset and _is_factor_slope(strata, other):
            names.update(other.within)
    highest = strata.get_key(names, key.unit)
    return highest if highest in strata.model_keys else key


def _compute_mean_square(cells: DesignCells, names: Term) -> float:
    return float(np.average((cells.build_columns(names) ** 2).mean(axis=1), weights=cells.counts))


def _get_scale_ratio(cells: DesignCells, between: Term, mean_square: float) -> float:
    """Return the default scale of the test on the scores, divided by that of rscaleCont."""
    if not between:
        return _T_TEST_SCALE_RATIO
    if cells.covariates.keys().isdisjoint(between):
        return _ANOVA_SCALE_RATIO
    return 1 / math.sqrt(mean_square)  # regressionBF standardises its columns
