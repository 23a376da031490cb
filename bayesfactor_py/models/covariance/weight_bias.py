"""Test whether estimated weights change what the coefficients estimate.

If the mean is linear in the columns, weighted and unweighted fits estimate the same coefficients.
Otherwise the weighted slope is that of the rows with the least variance, and can have any value.

Hausman's test compares the two fits directly, but has little power where the unweighted one is
noisy. So a smaller difference also counts if the weighted fit shows a curve. Both tests use
jackknife variances, clustered by unit.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesfactor_py.design.cells import standardise_columns
from bayesfactor_py.design.row_regression import RowRegression, UnitColumns
from bayesfactor_py.formula.terms import Term, format_term_label
from bayesfactor_py.models.covariance.sandwich import MIN_DELETION_DF, extend_basis, find_exact_rows
from bayesfactor_py.models.covariance.variance_function import (
    RankFeatures,
    VarianceFunction,
    VarianceRegression,
)
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import sum_by_code
from bayesfactor_py.numerics.whitening import RANK_TOLERANCE, compute_whitening

# Set by simulation. Together they discard the weights in about 1% of studies with a linear mean;
# larger values let more null studies with skewed errors pass BF = 10.
_DIFFERENCE_ALPHA = 0.002
_CURVATURE_ALPHA = 0.01
_CURVED_DIFFERENCE_ALPHA = 0.3  # a curve that moves no coefficient by about one SE is harmless
_MIN_CLUSTER_COUNT = 8  # with fewer levels, a clustered variance leaves the test no power
_MIN_DIFFERENCE_VARIANCE = 1e-8  # over the unweighted variance: less is rounding error


class WeightBias(NamedTuple):
    """The `finding` that rejected the weights, as a clause, and the `p_value` of its test.

    `p_value` is None if the finding is an exact fit, which needs no test.
    """

    finding: str
    p_value: float | None


class _LinearFit(NamedTuple):
    """`coefficients` (p,), which are `influence` (rows, p) times the response."""

    coefficients: Array
    influence: Array
    residuals: Array
    leverages: Array

    def compute_deletion_changes(self, codes: Ints) -> Array:
        """Approximate the change (clusters, p) in the coefficients when each cluster is deleted."""
        count = int(codes.max()) + 1
        scores = sum_by_code(codes, count, self.influence * self.residuals[:, None])
        deletion_df = (1 - np.bincount(codes, self.leverages, count)).clip(MIN_DELETION_DF)
        return np.asarray(scores / deletion_df[:, None])


def find_weight_bias(
    regression: VarianceRegression,
    function: VarianceFunction,
    response: Array,
    unit_sds: Mapping[Term, Array],
) -> WeightBias | None:
    """Return the evidence that the weights of `function` and `unit_sds` are biased, if any."""
    means, user_weights = regression.means, regression.user_weights
    response = standardise_columns(response).values
    ones = np.ones(len(response))
    weights = user_weights * function.compute_precisions(len(response), regression.covariates)
    sds = np.prod([ones, *unit_sds.values()], axis=0)
    unweighted = _fit_fixed_terms(means, response, user_weights, ones)
    is_exact = find_exact_rows(unweighted.residuals, len(unweighted.coefficients))
    if regression.class_codes is None and is_exact.any():
        return WeightBias(f"{is_exact.sum():,} rows have no residual, and so no variance", None)
    weighted = _fit_fixed_terms(means, response, weights, sds)
    p_values = _test_differences(means, weighted, unweighted)
    term = min(p_values, key=p_values.__getitem__, default=())
    if not term or p_values[term] > _CURVED_DIFFERENCE_ALPHA:
        return None
    if p_values[term] < _DIFFERENCE_ALPHA:
        label = format_term_label(term)
        finding = f"they change the estimate for {label}, which suggests a nonlinear mean"
        return WeightBias(finding, p_values[term])
    names = [*function.features]
    names += [name for name in term if name in regression.covariates and name not in names]
    for name in names:
        p_value = _test_curvature(means, regression.covariates[name], response, weights, sds)
        if p_value < _CURVATURE_ALPHA:
            return WeightBias(f"the mean is not linear in {name}", p_value)
    return None


def _test_differences(
    means: RowRegression, weighted: _LinearFit, unweighted: _LinearFit
) -> dict[Term, float]:
    """Return each term's p value for equal coefficients in the two fits."""
    difference = weighted.coefficients - unweighted.coefficients
    p_values = dict.fromkeys(filter(None, means.column_terms), 0.0)
    for codes in _list_clusterings(means):
        baseline = unweighted.compute_deletion_changes(codes)
        changes = weighted.compute_deletion_changes(codes) - baseline
        for term in p_values:
            columns = [index for index, other in enumerate(means.column_terms) if other == term]
            floor = _MIN_DIFFERENCE_VARIANCE * float(np.sum(baseline[:, columns] ** 2))
            p_value = _compute_wald_p_value(difference[columns], changes[:, columns], floor)
            p_values[term] = max(p_values[term], p_value)
    return p_values


def _test_curvature(
    means: RowRegression, covariate: Array, response: Array, weights: Array, unit_sds: Array
) -> float:
    """Return the p value for adding a quadratic in the normal scores of `covariate`."""
    trend = RankFeatures.from_covariate(covariate).interpolate_features(covariate)[0]
    linear = extend_basis(np.empty((len(trend), 0)), means.fixed)
    curve = extend_basis(linear, np.column_stack([trend, trend**2]))
    added_count = curve.shape[1] - linear.shape[1]
    if not added_count:
        return 1.0
    fit = _fit_fixed_terms(replace(means, fixed=curve), response, weights, unit_sds)
    added = slice(-added_count, None)
    return max(
        _compute_wald_p_value(
            fit.coefficients[added], fit.compute_deletion_changes(codes)[:, added], 0
        )
        for codes in _list_clusterings(means)
    )


def _list_clusterings(means: RowRegression) -> list[Ints]:
    """List the codes of each unit with enough levels, or else those of the rows."""
    by_unit = [unit.codes for unit in means.units if unit.level_count >= _MIN_CLUSTER_COUNT]
    return by_unit or [np.arange(len(means.fixed))]


def _compute_wald_p_value(difference: Array, changes: Array, min_variance: float) -> float:
    """Refer `difference` to Hotelling's T², under the jackknife `changes` (clusters, columns)."""
    variances, directions = np.linalg.eigh(changes.T @ changes)
    is_kept = variances > min_variance
    rank = int(is_kept.sum())
    error_df = len(changes) - rank
    if not (rank and error_df):
        return 1.0
    statistic = np.sum((difference @ directions[:, is_kept]) ** 2 / variances[is_kept])
    return float(special.fdtrc(rank, error_df, statistic * error_df / (len(changes) * rank)))


def _fit_fixed_terms(
    regression: RowRegression, response: Array, weights: Array, unit_sds: Array
) -> _LinearFit:
    """Fit by generalised least squares, with a random intercept for the largest unit."""
    fixed = regression.fixed
    fit = _solve_normal_equations(fixed, fixed * weights[:, None], response)
    if not regression.units:
        return fit
    unit = regression.units[0]
    ratio = _estimate_intercept_ratio(unit, fit.residuals, weights, unit_sds)
    loadings = (weights * unit_sds)[:, None]
    shrinkage = ratio / (1 + ratio * np.bincount(unit.codes, weights * unit_sds**2))
    totals = sum_by_code(unit.codes, unit.level_count, loadings * fixed) * shrinkage[:, None]
    solved = fixed * weights[:, None] - loadings * totals[unit.codes]
    return _solve_normal_equations(fixed, solved, response)


def _estimate_intercept_ratio(
    unit: UnitColumns, residuals: Array, weights: Array, unit_sds: Array
) -> float:
    """Estimate by moments the variance of the intercepts of `unit`, over that of a row."""
    information = np.bincount(unit.codes, weights * unit_sds**2)
    intercepts = np.bincount(unit.codes, weights * unit_sds * residuals) / information
    within_squares = weights @ (residuals - unit_sds * intercepts[unit.codes]) ** 2
    row_variance = within_squares / max(len(residuals) - unit.level_count, 1)
    between_squares = information @ intercepts**2
    row_variance = max(row_variance, RANK_TOLERANCE * between_squares, np.finfo(float).tiny)
    return float(max(between_squares / row_variance - unit.level_count, 0) / information.sum())


def _solve_normal_equations(fixed: Array, solved: Array, response: Array) -> _LinearFit:
    """Fit `response`, where `solved` is `fixed` times the rows' inverse covariance."""
    gram = fixed.T @ solved
    norms = np.sqrt(gram.diagonal().clip(np.finfo(float).eps))
    whitening = compute_whitening(gram / np.outer(norms, norms), RANK_TOLERANCE) / norms[:, None]
    influence = solved @ (whitening @ whitening.T)
    coefficients = response @ influence
    residuals = response - fixed @ coefficients
    return _LinearFit(coefficients, influence, residuals, np.vecdot(influence, fixed))
