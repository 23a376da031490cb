"""Row weights under which a regression has its unweighted estimates and their HC3 covariance.

A normal linear model sees its data only through the second moments of its columns and residuals.
So weights that give those moments the right values turn every model of a table, and every
follow-up, into its heteroscedasticity-consistent form. They are found as in survey calibration:
the weights nearest to 1 that meet the moment conditions. They are not the rows' precisions.
"""

from collections.abc import Collection

import numpy as np
from scipy import linalg, optimize

from bayesfactor_py.design.cells import standardise_columns
from bayesfactor_py.design.row_regression import RowRegression
from bayesfactor_py.models.covariance.rounding import TIE_TOLERANCE
from bayesfactor_py.numerics.arrays import Array, Mask
from bayesfactor_py.numerics.whitening import RANK_TOLERANCE, compute_whitening

MIN_DELETION_DF = 0.05  # 1 − leverage: a row or level that fixes a coefficient has no residual
# A moment may miss its target by its slack times its multiplier, since some targets are infeasible.
_ESTIMATE_SLACK = 1e-6  # products of a column and the residual, which fix the estimates
_VARIANCE_SLACK = 1e-3  # the moments that fix the standard errors
_MEAN_SLACK = 0.1  # the columns' means; those of a binary covariate must move with its variance
_MIN_VARIANCE_RATIO = 0.1  # robust over classical: a smaller one needs nearly singular weights
_GRADIENT_TOLERANCE = 1e-8
_MAX_EXACT_FRACTION = 0.1  # of the rows; fewer with no residual shrink a standard error by under 5%
_LOG_EXACT_WEIGHT_RANGE = (-7.0, 0.0)  # a smaller weight would only cost precision


def find_exact_rows(residuals: Array, column_count: int) -> Mask:
    """Return which standardised `residuals` are 0, as in a constant group; none if only a few are.

    No variance function gives them the other rows' variance, so they shrink every standard error.
    """
    is_exact = np.abs(residuals) < TIE_TOLERANCE
    is_many = is_exact.sum() > max(_MAX_EXACT_FRACTION * len(residuals), column_count)
    return np.asarray(is_exact & is_many)


def compute_sandwich_weights(
    regression: RowRegression, response: Array, user_weights: Array, covariates: Collection[str]
) -> Array:
    """Return the weights (rows,) that multiply `user_weights`, for a `regression` with no units.

    Terms without `covariates` keep their classical covariance, which variance classes correct.
    """
    row_count = len(response)
    root_weights = np.sqrt(user_weights)
    columns = regression.fixed * root_weights[:, None]
    is_slope = np.array([any(n in covariates for n in term) for term in regression.column_terms])
    intercept = columns[:, :1] / np.linalg.norm(columns[:, 0])
    basis = extend_basis(intercept, columns[:, ~is_slope])
    factor_count = basis.shape[1]
    basis = extend_basis(basis, columns[:, is_slope])

    residuals = standardise_columns(response).values * root_weights
    residuals -= basis @ (residuals @ basis)
    is_exact = find_exact_rows(residuals / root_weights, basis.shape[1])
    residuals /= np.linalg.norm(residuals)
    deleted = residuals / (1 - np.vecdot(basis, basis)).clip(MIN_DELETION_DF)
    scores = basis[:, factor_count:] * deleted[:, None]
    ratios, directions = np.linalg.eigh(scores.T @ scores * (row_count - basis.shape[1]))
    information = directions / ratios.clip(_MIN_VARIANCE_RATIO) @ directions.T
    if is_exact.any() and ratios.max(initial=0) > 1 + RANK_TOLERANCE:
        return _downweight_exact_rows(basis, is_exact, directions * np.sqrt(ratios))

    target = linalg.block_diag(np.eye(factor_count), information, 1.0)
    slack = np.full(target.shape, _VARIANCE_SLACK)
    slack[0, factor_count:] = slack[factor_count:, 0] = _MEAN_SLACK
    slack[-1, :-1] = slack[:-1, -1] = _ESTIMATE_SLACK
    return _calibrate_weights(np.column_stack([basis, residuals]), target, slack)


def extend_basis(basis: Array, columns: Array) -> Array:
    """Append to the orthonormal `basis` the directions that `columns` add to it."""
    columns = columns / np.linalg.norm(columns, axis=0).clip(np.finfo(float).tiny)
    remainder = columns - basis @ (basis.T @ columns)
    added = remainder @ compute_whitening(remainder.T @ remainder, RANK_TOLERANCE)
    return np.hstack([basis, added[:, added.any(axis=0)]])


def _downweight_exact_rows(basis: Array, is_exact: Mask, robust_factor: Array) -> Array:
    """Weight the rows `is_exact` so that no slope's standard error is below its robust one.

    The moment conditions are infeasible with such rows, but their weight changes no estimate.
    `robust_factor` times its transpose is the robust covariance of the last columns of `basis`.
    """
    slopes = slice(-len(robust_factor), None)

    def compute_weights(log_weight: float) -> Array:
        return np.exp(log_weight * is_exact)

    def compute_excess(log_weight: float) -> float:
        covariance = np.linalg.inv(basis.T * compute_weights(log_weight) @ basis)[slopes, slopes]
        ratios = robust_factor.T @ np.linalg.solve(covariance, robust_factor)
        return float(np.linalg.eigvalsh(ratios)[-1] - 1)

    low, high = _LOG_EXACT_WEIGHT_RANGE
    has_root = compute_excess(low) < 0
    return compute_weights(optimize.brentq(compute_excess, low, high) if has_root else low)


def _calibrate_weights(basis: Array, target: Array, slack: Array) -> Array:
    """Return weights under which the orthonormal `basis` has about the Gram matrix `target`.

    This minimises the convex dual. A row's weight w solves w − 1/w = z'Λz, for its scaled row z
    of `basis` and the multipliers Λ, so it is positive and grows only linearly.
    """
    row_count = len(basis)

    def compute_forms(multipliers: Array) -> Array:
        return np.asarray(row_count * np.vecdot(basis @ multipliers.reshape(target.shape), basis))

    def compute_weights(multipliers: Array) -> Array:
        return np.exp(np.arcsinh(compute_forms(multipliers) / 2))

    def compute_dual(multipliers: Array) -> tuple[float, Array]:
        weights = compute_weights(multipliers)
        shift = slack.ravel() * multipliers
        value = np.mean(weights**2 / 2 + np.log(weights))
        value += multipliers @ (shift / 2 - target.ravel())
        return float(value), (basis.T * weights @ basis - target).ravel() + shift

    def multiply_hessian(multipliers: Array, direction: Array) -> Array:
        changes = compute_forms(direction) / (1 + compute_weights(multipliers) ** -2)
        return np.asarray((basis.T * changes @ basis).ravel() + slack.ravel() * direction)

    solution = optimize.minimize(
        compute_dual,
        np.zeros(target.size),
        jac=True,
        hessp=multiply_hessian,
        method="trust-ncg",
        options={"gtol": _GRADIENT_TOLERANCE},
    )
    return compute_weights(solution.x)
