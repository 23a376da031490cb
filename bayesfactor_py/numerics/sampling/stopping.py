"""The loop that adds points to a batch of Monte Carlo integrals until each meets its tolerance."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.progress import count_steps

# With fewer points, even a good proposal has not shown its rate of convergence.
_MIN_POINTS_TO_ABANDON = 2**13
_MAX_GROWTH = 4  # of the sample in one step, since the error that predicts it is itself noisy


@dataclass(frozen=True, slots=True)
class StoppingRule:
    """When each of m integrals stops.

    Attributes
    ----------
    tolerance : ndarray, shape (m,)
        The target standard error of each log integral.
    min_points : ndarray, shape (m,)
    max_points : int
    max_weight_sd : float
        An integral is abandoned when its standard error × √points exceeds this.
    min_points_to_abandon : int
    """

    tolerance: Array
    min_points: Ints
    max_points: int
    max_weight_sd: float = np.inf
    min_points_to_abandon: int = _MIN_POINTS_TO_ABANDON

    def take_rows(self, rows: Ints) -> StoppingRule:
        return replace(self, tolerance=self.tolerance[rows], min_points=self.min_points[rows])

    def is_final(self, result: Evidence) -> Mask:
        """Return which rows met the tolerance or reached `max_points`, and were not abandoned."""
        is_converged = (result.error <= self.tolerance) & (result.point_count >= self.min_points)
        return is_converged | (result.point_count >= self.max_points)


class Estimator(Protocol):
    """The running estimates of a batch of log integrals."""

    def extend_sample(self, rows: Ints, target_points: float) -> Evidence:
        """Add points to `rows`, for a total near `target_points`, and return their estimates."""


def integrate_to_tolerance(estimator: Estimator, rows: Ints, rule: StoppingRule) -> Evidence:
    """Return one log integral for each row of `rule`. Those not in `rows` are 0, from no points."""
    result = Evidence.from_exact(np.zeros(len(rule.tolerance)))
    target_points = float(rule.min_points.min())
    with count_steps("points", int(target_points)) as counter:
        while len(rows):
            estimate = estimator.extend_sample(rows, target_points)
            result.assign_rows(rows, estimate)
            error = estimate.error
            point_count = int(estimate.point_count[0])
            is_imprecise = (error > rule.tolerance[rows]) & (point_count < rule.max_points)
            is_too_small = point_count < rule.min_points[rows]
            is_inefficient = error * np.sqrt(point_count) > rule.max_weight_sd
            is_abandoned = is_inefficient & (point_count >= rule.min_points_to_abandon)

            shortfall = float((error / rule.tolerance[rows]).max()) ** 2
            growth = min(shortfall, _MAX_GROWTH)
            min_points = int(rule.min_points[rows].max())
            target_points = max(min(growth * point_count, rule.max_points), min_points)
            rows = rows[(is_imprecise | is_too_small) & ~is_abandoned]
            counter.completed = point_count
            counter.total = int(max(min_points, min(rule.max_points, shortfall * point_count)))
    return result
