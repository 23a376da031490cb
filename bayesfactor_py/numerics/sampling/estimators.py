"""Estimators of an integral from importance weights and a control variate whose mean is 1."""

import math
from collections.abc import Callable

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints, iter_batches, log_sum_exp
from bayesfactor_py.numerics.evidence import REPLICATES, Evidence
from bayesfactor_py.numerics.mode import LogDensities
from bayesfactor_py.numerics.sampling.points import PointSource, round_to_replicate_size
from bayesfactor_py.numerics.sampling.proposal import Proposal, compute_log_weights

# Replicates can agree and yet all miss a rare feature, so this over the number of points is added
# to the error. Tuned against quadrature.
_UNSEEN_MASS = 0.15
_MAX_REPLICATE_STEP = 2**11  # points of each replicate in one call, which bounds working memory
_MIN_REGRESSION_STEP = 2**8  # with fewer points, the regression slope is too noisy
_MAX_REGRESSION_STEP = 2**13  # bounds the points that are drawn past the tolerance
# Replicates can agree by chance, so no larger gain over independent points is accepted.
_MAX_QMC_GAIN = 2.0

type ReplicateSums = Callable[[Ints, Array], tuple[Array, Array]]
"""From rows (m,) and points (d, REPLICATES, n), to the log sum of the weights and the sum of the
control in each replicate, both with shape (m, REPLICATES)."""


class RatioEstimator:
    """Σ weights / Σ control, for a batch of cheap integrands that share their uniform points.

    Each step doubles the sample, which keeps a Sobol sequence balanced.
    """

    def __init__(
        self,
        compute_sums: ReplicateSums,
        points: PointSource,
        row_count: int,
        unseen_mass: float = _UNSEEN_MASS,
    ) -> None:
        self._compute_sums = compute_sums
        self._points = points
        self._unseen_mass = unseen_mass
        self._log_total = np.full((row_count, REPLICATES), -np.inf)
        self._control = np.zeros((row_count, REPLICATES))
        self._replicate_size = 0

    def extend_sample(self, rows: Ints, target_points: float) -> Evidence:
        target_size = 2 * self._replicate_size or round_to_replicate_size(target_points)
        while self._replicate_size < target_size:
            size = min(target_size - self._replicate_size, _MAX_REPLICATE_STEP)
            log_total, control = self._compute_sums(rows, self._points(size))
            self._log_total[rows] = np.logaddexp(self._log_total[rows], log_total)
            self._control[rows] += control
            self._replicate_size += size

        log_total = self._log_total[rows]
        control = self._control[rows]
        log_weight_sum = log_sum_exp(log_total, axis=1)
        control_sum = control.sum(axis=1)
        deviation = np.exp(log_total - log_weight_sum[:, None]) - control / control_sum[:, None]
        point_count = self._replicate_size * REPLICATES
        estimate = Evidence.from_exact(
            log_weight_sum - np.log(control_sum), self._unseen_mass / point_count
        )
        estimate.replicate_deviations[:] = deviation * math.sqrt(REPLICATES / (REPLICATES - 1))
        estimate.point_count[:] = point_count
        return estimate


class RegressionEstimator:
    """The mean of weights − slope × (control − 1), for costly integrands that share their points.

    `compute_weights` maps rows (m,) and uniform points (d, n) to log weights and controls (m, n).
    With `references`, each row's estimate is its ratio to the row that they name, at the same
    points. Each step adds only the points that the current error predicts.
    """

    def __init__(
        self,
        compute_weights: Callable[[Ints, Array], tuple[Array, Array]],
        points: PointSource,
        references: Ints | None = None,
    ) -> None:
        self._compute_weights = compute_weights
        self._points = points
        self._references = references
        self._rows = np.empty(0, np.intp)
        self._values = np.empty((2, 0, REPLICATES, 0))  # those rows' log weights and controls

    def extend_sample(self, rows: Ints, target_points: float) -> Evidence:
        references = rows[:0] if self._references is None else self._references[rows]
        self._add_points(np.union1d(rows, references), target_points)
        log_means, residuals = _apply_control(*self._values)
        own = np.searchsorted(self._rows, rows)
        log_ratios, differences = log_means[own], residuals[own]
        if len(references):
            other = np.searchsorted(self._rows, references)
            log_ratios -= log_means[other]
            differences -= residuals[other]

        point_count = differences[0].size
        deviations = differences.mean(axis=2) / math.sqrt(REPLICATES * (REPLICATES - 1))
        replicate_error = np.linalg.norm(deviations, axis=1) + np.finfo(float).tiny
        min_error = differences.std(axis=(1, 2)) / math.sqrt(point_count) / _MAX_QMC_GAIN
        estimate = Evidence.from_exact(log_ratios)
        inflation = np.maximum(min_error / replicate_error, 1)
        estimate.replicate_deviations[:] = deviations * inflation[:, None]
        estimate.point_count[:] = point_count
        return estimate

    def _add_points(self, rows: Ints, target_points: float) -> None:
        """Extend `rows`, which after the first step are among the previous ones."""
        missing_points = target_points - REPLICATES * self._values.shape[3]
        step = np.clip(missing_points, _MIN_REGRESSION_STEP, _MAX_REGRESSION_STEP)
        uniform = self._points(2 ** int(math.log2(step / REPLICATES)))
        values = np.array(self._compute_weights(rows, uniform.reshape(len(uniform), -1)))
        values = values.reshape(2, len(rows), REPLICATES, -1)
        if len(self._rows):
            previous = self._values[:, np.searchsorted(self._rows, rows)]
            values = np.concatenate([previous, values], axis=3)
        self._rows, self._values = rows, values


def _apply_control(log_weights: Array, controls: Array) -> tuple[Array, Array]:
    """Return each row's log estimate (m,), and each point's relative deviation from it."""
    axes = (1, 2)
    maximum = log_weights.max(axis=axes, keepdims=True)
    weights = np.exp(log_weights - maximum)
    mean = weights.mean(axis=axes, keepdims=True)
    centred = controls - controls.mean(axis=axes, keepdims=True)
    # A constant control has slope 0.
    squares = (centred**2).sum(axis=axes, keepdims=True) + np.finfo(float).eps
    slope = ((weights * centred).sum(axis=axes, keepdims=True) / squares).clip(0, mean)
    weights -= slope * (controls - 1)
    mean = weights.mean(axis=axes, keepdims=True)
    return (maximum + np.log(mean)).ravel(), weights / mean - 1


def make_replicate_sums(densities: LogDensities, proposal: Proposal) -> ReplicateSums:
    """Return the sums that weight each density at its own points of `proposal`."""

    def compute_sums(rows: Ints, uniform: Array) -> tuple[Array, Array]:
        log_total = np.empty((len(rows), REPLICATES))
        control = np.empty_like(log_total)
        for batch in iter_batches(len(rows), uniform.size):
            batch_rows = rows[batch]
            sample = proposal.transform(batch_rows, uniform.reshape(len(uniform), -1))
            shape = (len(batch_rows), REPLICATES, -1)
            log_weights = compute_log_weights(densities, batch_rows, sample)
            log_total[batch] = log_sum_exp(log_weights.reshape(shape), axis=2)
            control[batch] = sample.control.reshape(shape).sum(axis=2)
        return log_total, control

    return compute_sums
