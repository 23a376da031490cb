"""Modes and curvatures of a batch of log densities, by Newton's method on finite differences."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints, Mask

# Lengths are in log variance. These values were tuned empirically.
_FINITE_DIFFERENCE_STEP = 0.01  # small relative to a posterior SD, large relative to rounding error
_MIN_CURVATURE = 0.1  # a flat direction is treated as having an SD of about 3
_MAX_STEP_LENGTH = 4.0  # the trust region of the quadratic model
_MAX_ITERATIONS = 80
_FIXED_TERM_START_OFFSET = 2.0  # prevents a random term from absorbing the fixed effects first
_MAX_FULL_HESSIAN_AXES = 8  # cross terms cost d²/2 points, so beyond this only some are computed
_MAX_INVERSE_GAMMA_STEP = 0.9  # the transform −log(1 − step) is singular at 1

# Convergence thresholds for the squared Newton decrement (the step in standard deviations).
_COARSE_DECREMENT = 0.03
_PRECISE_DECREMENT = 1e-6


@dataclass(frozen=True, slots=True)
class LogDensities:
    """Unnormalised log densities of log variances, which share one set of axes.

    Attributes
    ----------
    log_f : callable
        Takes points of shape (d, n) and the index of each point's density, shape (n,).
    active : ndarray, shape (m, d)
        The axes that each density depends on.
    prior_mode : ndarray, shape (m, d)
        The mode of each coordinate when the data are uninformative.
    tail_rate : ndarray, shape (m, d)
        The maximum rate at which a log density decreases as one coordinate increases.
    leading_count : int
        The first `leading_count` axes interact with all others, and are expensive to vary.
    competing_axes : ndarray, shape (d,)
        The axes that may compete to absorb an effect, each with a mode of its own.
    has_covariance_axes : bool
        Whether some axes are those of a covariance matrix, and so may be strongly correlated.
    has_correlation_axes : bool
        Whether some are correlations. Their spread grows as a variance falls, in a funnel.
    """

    log_f: Callable[[Array, Ints], Array]
    active: Mask
    prior_mode: Array
    tail_rate: Array
    leading_count: int
    competing_axes: Mask
    has_covariance_axes: bool = False
    has_correlation_axes: bool = False

    def take_rows(self, rows: Ints) -> LogDensities:
        """Select the densities at `rows`, which may contain duplicates."""
        return replace(
            self,
            log_f=lambda points, indices: self.log_f(points, rows[indices]),
            active=self.active[rows],
            prior_mode=self.prior_mode[rows],
            tail_rate=self.tail_rate[rows],
        )

    def restrict_to_axes(self, row: int, axes: Mask, fixed_point: Array) -> LogDensities:
        """Return the density at `row` on `axes`, with the other axes at `fixed_point` (d,)."""

        def log_f(points: Array, rows: Ints) -> Array:
            padded = fixed_point[:, None].repeat(len(rows), axis=1)
            padded[axes] = points
            return self.log_f(padded, rows + row)

        return LogDensities(
            log_f=log_f,
            active=np.ones((1, axes.sum()), bool),
            prior_mode=self.prior_mode[[row]][:, axes],
            tail_rate=self.tail_rate[[row]][:, axes],
            leading_count=int(axes[: self.leading_count].sum()),
            competing_axes=self.competing_axes[axes],
        )

    def evaluate_at_offsets(
        self, rows: Ints, centre: Array, offsets: Array, evaluation_mask: Mask
    ) -> Array:
        """Evaluate at centre (m, d) + offsets ([m,] k, d); 0 outside `evaluation_mask` (m, k)."""
        values = np.zeros(evaluation_mask.shape)
        if evaluation_mask.any():
            points = (centre[:, None] + offsets)[evaluation_mask]
            values[evaluation_mask] = self.log_f(points.T, rows[evaluation_mask.nonzero()[0]])
        return values


class Mode(NamedTuple):
    """Each density's mode, its log density there, and the inverse of its negative Hessian."""

    location: Array  # (m, d)
    log_density: Array  # (m,)
    covariance: Array  # (m, d, d)

    def compute_log_laplace(self, active: Mask) -> Array:
        """Compute the Laplace approximation to each log integral."""
        log_det = np.linalg.slogdet(self.covariance).logabsdet
        return self.log_density + (log_det + active.sum(axis=1) * np.log(2 * np.pi)) / 2


def find_modes(
    densities: LogDensities,
    start: Array | None = None,
    *,
    precise: bool = False,
    coupled_count: int | None = None,
) -> Mode:
    """Find each mode to a fraction of a standard deviation, or to convergence if `precise`.

    `coupled_count` is passed to `compute_derivatives`. By default, in high dimensions, cross terms
    between trailing axes are omitted.
    """
    count, dimension = densities.active.shape
    if start is None:
        is_trailing = np.arange(dimension) >= densities.leading_count
        start = np.maximum(densities.prior_mode, 0) + np.where(
            is_trailing, _FIXED_TERM_START_OFFSET, 0.0
        )
    mode = Mode(start, np.empty(count), np.empty((count, dimension, dimension)))
    use_full_hessian = precise or dimension <= _MAX_FULL_HESSIAN_AXES
    if coupled_count is None:
        coupled_count = dimension if use_full_hessian else densities.leading_count
    min_decrement = _PRECISE_DECREMENT if precise else _COARSE_DECREMENT
    rows = np.arange(count)
    for _ in range(_MAX_ITERATIONS):
        if not len(rows):
            break
        log_density, gradient, curvature = compute_derivatives(
            densities, rows, mode.location[rows], coupled_count
        )
        covariance = _invert_absolute_curvature(curvature)
        mode.log_density[rows] = log_density
        mode.covariance[rows] = covariance
        newton_step = np.einsum("mij,mj->mi", covariance, gradient)
        unconverged = (newton_step * gradient).sum(axis=1) > min_decrement
        rows = rows[unconverged]
        if not len(rows):
            break
        steps = _build_trial_steps(
            newton_step[unconverged], gradient[unconverged] / densities.tail_rate[rows]
        )
        trial_values = densities.evaluate_at_offsets(
            rows, mode.location[rows], steps, np.ones(steps.shape[:2], bool)
        )
        is_improved = trial_values.max(axis=1) > log_density[unconverged]
        rows = rows[is_improved]
        mode.location[rows] += steps[is_improved, trial_values.argmax(axis=1)[is_improved]]
    return mode


def _invert_absolute_curvature(curvature: Array) -> Array:
    """Invert with absolute eigenvalues, which gives a usable step where f is not concave."""
    eigenvalues, eigenvectors = np.linalg.eigh(curvature)
    magnitudes = np.maximum(np.abs(eigenvalues), _MIN_CURVATURE)
    return (eigenvectors / magnitudes[:, None]) @ eigenvectors.mT


def _build_trial_steps(newton_step: Array, relative_gradient: Array) -> Array:
    """Return three variants of the Newton step, and the EM step; shape (m, 4, d)."""
    max_component = np.abs(newton_step).max(axis=1, keepdims=True)
    clipped_step = newton_step / np.maximum(max_component / _MAX_STEP_LENGTH, 1)
    # For an inverse-gamma density, this transform of the Newton step reaches the mode exactly.
    inverse_gamma_step = -np.log1p(-np.minimum(newton_step, _MAX_INVERSE_GAMMA_STEP))
    return np.stack(
        [clipped_step, clipped_step / 4, inverse_gamma_step, compute_em_step(relative_gradient)],
        axis=1,
    )


def compute_em_step(relative_gradient: Array) -> Array:
    """Compute the EM step in log variance from gradient / tail_rate. It never decreases f."""
    return np.log(np.maximum(1 + relative_gradient, np.exp(-_MAX_STEP_LENGTH)))


def compute_derivatives(
    densities: LogDensities, rows: Ints, centre: Array, coupled_count: int
) -> tuple[Array, Array, Array]:
    """Compute the log density, gradient and negative Hessian at `centre` by finite differences.

    Only cross terms that involve the first `coupled_count` axes are computed. An inactive axis has
    gradient 0 and curvature 1, so it affects neither the step nor the determinant.
    """
    active = densities.active[rows]
    dimension = active.shape[1]
    pairs = np.array(np.triu_indices(dimension, 1))
    first, second = pairs[:, pairs[0] < coupled_count]
    identity = np.eye(dimension)
    stencil = np.vstack(
        [np.zeros(dimension), identity, -identity, identity[first] + identity[second]]
    )
    # Sort points with equal leading coordinates together, so that they share computation.
    order = np.lexsort(stencil.T[::-1])
    perturbs_inactive_axis = ~active @ (stencil[order] != 0).T
    values = np.empty(perturbs_inactive_axis.shape)
    values[:, order] = densities.evaluate_at_offsets(
        rows,
        centre,
        offsets=_FINITE_DIFFERENCE_STEP * stencil[order],
        evaluation_mask=~perturbs_inactive_axis,
    )

    log_density = values[:, 0]
    forward, backward, joint = np.split(
        values[:, 1:] - log_density[:, None], [dimension, 2 * dimension], axis=1
    )
    gradient = np.where(active, forward - backward, 0) / (2 * _FINITE_DIFFERENCE_STEP)
    diagonal = np.where(active, -(forward + backward) / _FINITE_DIFFERENCE_STEP**2, 1.0)
    off_diagonal = (forward[:, first] + forward[:, second] - joint) / _FINITE_DIFFERENCE_STEP**2
    off_diagonal = np.where(active[:, first] & active[:, second], off_diagonal, 0.0)
    curvature = diagonal[:, None] * identity
    curvature[:, first, second] = off_diagonal
    curvature[:, second, first] = off_diagonal
    return log_density, gradient, curvature
