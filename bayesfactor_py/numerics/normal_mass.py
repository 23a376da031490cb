"""Unbiased estimates of a normal distribution's mass inside or outside a polytope, in logs.

Each of n problems is first whitened to P(rows @ z > limits), for a standard normal z.

Inside, z is drawn one coordinate at a time, from N(μᵢ, 1) truncated to the interval (lᵢ, uᵢ) given
the previous coordinates (Genz, 1992). The weight of such a path is::

    Π exp(μᵢ²/2 − μᵢzᵢ) (Φ(uᵢ − μᵢ) − Φ(lᵢ − μᵢ))

Its mean is the mass, for any tilts μ. Tilts that account for the later rows keep the variance of
the weights low, even far in the tail (Botev, 2017).

Outside, one row is chosen in proportion to its probability pⱼ of violation, and z is drawn given
that it is violated. The weight is Σ pⱼ over the number of violated rows (Owen, Maximov and
Chertkov, 2019).

Shapes: n problems, k rows, r coordinates and p paths for each problem.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from bayesfactor_py.numerics.arrays import Array, Ints, log_sum_exp
from bayesfactor_py.numerics.polytope import Polytope, TriangularConstraints

_JITTER = 1e-13  # relative to each variance; exceeds rounding error, so Cholesky cannot fail
_MAX_NEWTON_STEPS = 40  # about 10 are usual; stopping early costs efficiency, and adds no bias
_CONVERGENCE_TOLERANCE = 1e-4  # relative change; the next step would be about its square
_FRACTION_TO_BOUNDARY = 0.99  # the maximum relative decrease of a slack or a multiplier in one step
_MAX_SLACK = 30.0  # in SDs; beyond this, a row's multiplier is negligible
_MAX_BARRIER_CURVATURE = 1e13  # beyond this, the identity in the Newton system is lost to rounding
_MIN_MASS_FRACTION = 1e-300


class WhitenedConstraints(NamedTuple):
    """The regions ``rows @ z > limits``: rows (n, k, r) of unit length, and limits (n, k)."""

    rows: Array
    limits: Array


def whiten_constraints(
    constraints: TriangularConstraints, mean: Array, covariance: Array
) -> WhitenedConstraints:
    """Whiten `constraints` for each mean (n, d) and covariance (n, d, d).

    The triangular structure is preserved: each row bounds the same coordinate as before.
    """
    basis = constraints.basis
    variances = np.einsum("nii->ni", covariance) @ basis.T**2
    jitter = _JITTER * variances[:, None] * np.eye(len(basis))
    rows = constraints.region.matrix @ np.linalg.cholesky(basis @ covariance @ basis.T + jitter)
    limits = constraints.region.bounds - mean @ (constraints.region.matrix @ basis).T
    row_norm = np.sqrt(np.einsum("nkr,nkr->nk", rows, rows))
    return WhitenedConstraints(rows / row_norm[..., None], limits / row_norm)


def solve_lagrange_multipliers(
    constraints: TriangularConstraints, problems: WhitenedConstraints
) -> Array:
    """Solve for the Lagrange multiplier of each original row; shape (n, original_count).

    The multipliers λ are those at the maximum of a soft barrier on the slacks s::

        −z'z/2 + Σ wⱼ log(1 − exp(−sⱼ)),    so that    z = rows' λ,    λⱼ = wⱼ / (exp(sⱼ) − 1)

    For one row, λ is close to Mills' ratio at every limit, which is Botev's minimax solution.
    Unlike his equations, these stay smooth when several rows limit one coordinate. They are solved
    by a primal-dual Newton method, which needs no starting point inside the region.
    """
    rows = problems.rows[:, : constraints.original_count]
    limits = problems.limits[:, : constraints.original_count]
    weight = _compute_leverage(constraints.region.matrix[: constraints.original_count])
    slack: Array = np.maximum(np.abs(limits), 1.0)
    multiplier = np.ones_like(slack)
    result = np.empty_like(multiplier)
    pending: Ints = np.arange(len(rows))
    for _ in range(_MAX_NEWTON_STEPS):
        slack_change, multiplier_change = _compute_newton_step(
            rows, limits, weight, slack, multiplier
        )
        relative_decrease = (-slack_change / slack).max(axis=1, keepdims=True)
        slack = slack + slack_change * _FRACTION_TO_BOUNDARY / np.maximum(
            relative_decrease, _FRACTION_TO_BOUNDARY
        )
        multiplier = np.maximum(
            multiplier + multiplier_change, (1 - _FRACTION_TO_BOUNDARY) * multiplier
        )
        result[pending] = multiplier
        change = np.abs(slack_change) / slack + np.abs(multiplier_change) / (1 + multiplier)
        unconverged = change.max(axis=1) > _CONVERGENCE_TOLERANCE
        if not unconverged.any():
            break
        pending = pending[unconverged]
        rows, limits, slack, multiplier = (
            array[unconverged] for array in (rows, limits, slack, multiplier)
        )
    return result


def _compute_leverage(matrix: Array) -> Array:
    """Return row weights that sum to the rank: 1 for an independent row, less for the others."""
    return (np.linalg.qr(matrix)[0] ** 2).sum(axis=1)


def _compute_newton_step(
    rows: Array, limits: Array, weight: Array, slack: Array, multiplier: Array
) -> tuple[Array, Array]:
    """Solve the linearised equations of `solve_lagrange_multipliers` for the changes in s and λ."""
    odds = np.expm1(np.minimum(slack, _MAX_SLACK))
    barrier_curvature = np.minimum((multiplier + weight) / odds, _MAX_BARRIER_CURVATURE)
    target_multiplier = weight / odds
    system = np.eye(rows.shape[2]) + (rows.mT * barrier_curvature[:, None]) @ rows
    rhs = rows.mT @ (target_multiplier + barrier_curvature * (limits + slack))[..., None]
    slack_change = (rows @ np.linalg.solve(system, rhs))[..., 0] - limits - slack
    return slack_change, target_multiplier - barrier_curvature * slack_change - multiplier


def estimate_log_mass_inside(
    constraints: TriangularConstraints, problems: WhitenedConstraints, uniform: Array
) -> Array:
    """Estimate the log mass inside (n,) by Genz's algorithm, from `uniform` (r, n or 1, p).

    For fixed `uniform`, the estimate is a continuous function of `problems`.
    """
    rows = problems.rows
    count, _, rank = rows.shape
    row_coordinate = constraints.row_coordinate
    # A row truncates its last coordinate, so it tilts only the previous ones.
    is_later = row_coordinate[: constraints.original_count, None] > np.arange(rank)
    tilts = solve_lagrange_multipliers(constraints, problems)[:, None] @ (
        rows[:, : constraints.original_count] * is_later
    )
    paths = np.empty((count, rank, uniform.shape[-1]))
    log_weight = np.zeros((count, uniform.shape[-1]))
    for coordinate in range(rank):
        row_indices = np.flatnonzero(row_coordinate == coordinate)
        lower, upper = _compute_coordinate_bounds(
            constraints.region, problems, row_indices, paths[:, :coordinate]
        )
        tilt = tilts[:, :, coordinate]
        offset, log_mass = _sample_truncated_normal(lower - tilt, upper - tilt, uniform[coordinate])
        paths[:, coordinate] = tilt + offset
        log_weight += log_mass - tilt * (tilt / 2 + offset)
    return log_sum_exp(log_weight, axis=1) - np.log(uniform.shape[-1])


def _compute_coordinate_bounds(
    region: Polytope, problems: WhitenedConstraints, row_indices: Ints, previous_coordinates: Array
) -> tuple[Array, Array]:
    """Return the bounds (n, p) that `row_indices` imply, given `previous_coordinates` (n, i, p)."""
    coordinate = previous_coordinates.shape[1]
    rows = problems.rows[:, row_indices]
    remaining_limit = (
        problems.limits[:, row_indices, None] - rows[:, :, :coordinate] @ previous_coordinates
    )
    bounds = remaining_limit / rows[:, :, [coordinate]]
    is_lower = region.matrix[row_indices, coordinate] > 0
    lower = bounds[:, is_lower].max(axis=1, initial=-np.inf)
    upper = bounds[:, ~is_lower].min(axis=1, initial=np.inf)
    return lower, upper


def _sample_truncated_normal(lower: Array, upper: Array, level: Array) -> tuple[Array, Array]:
    """Return the `level` quantile of N(0, 1) on (lower, upper), and the interval's log mass."""
    # Φ is accurate only in the lower tail, so an interval in the upper one is mirrored.
    is_mirrored = lower > -upper
    log_cdf_upper = log_ndtr(np.minimum(upper, -lower))
    log_cdf_lower = log_ndtr(np.minimum(lower, -upper))
    mass_fraction = np.maximum(
        -np.expm1(np.minimum(log_cdf_lower - log_cdf_upper, 0)), _MIN_MASS_FRACTION
    )
    upper_tail_level = np.where(is_mirrored, level, 1 - level)
    quantile = ndtri_exp(log_cdf_upper + np.log1p(-mass_fraction * upper_tail_level))
    return np.where(is_mirrored, -quantile, quantile), log_cdf_upper + np.log(mass_fraction)


def estimate_log_mass_outside(problems: WhitenedConstraints, uniform: Array) -> Array:
    """Estimate the log mass outside (n,) by importance sampling, from `uniform` (r + 2, n, p)."""
    rows, limits = problems
    log_probability = log_ndtr(limits)
    log_total = log_sum_exp(log_probability, axis=1)
    cumulative = np.exp(log_probability - log_total[:, None]).cumsum(axis=1)
    selected_row = (cumulative[:, None, :-1] < uniform[0][..., None]).sum(axis=2)
    problem = np.arange(len(rows))[:, None]
    direction = rows[problem, selected_row]
    projection = ndtri_exp(log_probability[problem, selected_row] + np.log(uniform[1]))
    paths = np.moveaxis(ndtri(uniform[2:]), 0, 2)
    paths = paths + direction * (projection - (paths * direction).sum(axis=2))[..., None]
    is_violated = paths @ rows.mT < limits[:, None]
    # True by construction, up to rounding error.
    is_violated[problem, np.arange(selected_row.shape[1]), selected_row] = True
    return log_total + np.log((1 / is_violated.sum(axis=2)).mean(axis=1))


def approximate_log_mass_outside(problems: WhitenedConstraints) -> Array:
    """Return log(S / (1 + S)), a smooth approximation, where S sums the violation probabilities."""
    log_total = log_sum_exp(log_ndtr(problems.limits), axis=1)
    return log_total - np.logaddexp(0, log_total)
