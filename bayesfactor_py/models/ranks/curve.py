"""A piecewise Chebyshev interpolant of the log likelihood of δ, which is smooth and concave."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebval

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.ranks.ordering import RankOrdering
from bayesfactor_py.models.ranks.recursion import OrderLikelihood
from bayesfactor_py.numerics import chebyshev
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.regions import Interval

_MARGIN_IN_WIDTHS = 6.5  # a normal likelihood has fallen by e⁻²¹ there
_MIN_LOG_DROP = 14  # from the relevant effects to the fitted bounds, where extrapolation starts
_TERM_COUNT = 10  # most curves then need one segment
_TRUNCATION_TOLERANCE = 1e-5  # far below a row's tolerance, above the recursion's noise
_MIN_SEGMENT_WIDTH = 0.1  # below this width, the error is noise that bisection cannot reduce
_TRUNCATION_SAFETY_FACTOR = 2  # empirical maximum ratio of the error to the last coefficients
_RECURSION_ERROR = 2e-5  # measured against finer grids, up to 10,000 values per group
# Beyond these bounds, the ratio of the two densities can overflow or underflow.
_MAX_EFFECT_SIZE = 10.0
_MAX_FITTED_EFFECT = 20.0


class _ChebyshevSegment(NamedTuple):
    """A Chebyshev series over an interval of δ."""

    low: float
    high: float
    series: Array

    def evaluate_series(self, delta: Array | float, derivative: int = 0) -> Array:
        half_width = (self.high - self.low) / 2
        series = chebder(self.series, derivative, 1 / half_width) if derivative else self.series
        return np.asarray(chebval((delta - self.low) / half_width - 1, series))


@dataclass(frozen=True, eq=False)
class LikelihoodCurve:
    """Segments in ascending order, and the δ on each side beyond which the likelihood is flat."""

    segments: list[_ChebyshevSegment]
    plateau_bounds: Interval

    @classmethod
    def from_ordering(cls, ordering: RankOrdering, effect_range: Interval) -> LikelihoodCurve:
        """Fit the curve over `effect_range`, and extend it until the likelihood is negligible."""
        plateau_bounds = ordering.find_plateau_bounds()
        peak = ordering.estimate_peak()
        relevant_bounds = np.clip(effect_range, *plateau_bounds)
        if np.abs(relevant_bounds).max() > max(_MAX_EFFECT_SIZE, abs(peak.location)):
            raise BayesFactorError(
                f"A rank test cannot evaluate effect sizes beyond ±{_MAX_EFFECT_SIZE:g}, where "
                "the prior or the interval puts its mass. δ is in SDs, not in the data's units."
            )
        likelihood = OrderLikelihood(ordering)
        limits = np.clip(plateau_bounds, -_MAX_FITTED_EFFECT, _MAX_FITTED_EFFECT)
        margins = _MARGIN_IN_WIDTHS * peak.width * np.array([-1, 1])
        fitted_bounds = np.clip(relevant_bounds + margins, *limits)
        curve = cls(_fit_segments(likelihood, *fitted_bounds), plateau_bounds)
        while True:
            log_drop = curve.compute_log_ratio(relevant_bounds) - curve.compute_log_ratio(
                fitted_bounds
            )
            needs_extension = (log_drop < _MIN_LOG_DROP) & (fitted_bounds != limits)
            if not needs_extension.any():
                return curve
            extended_bounds = np.clip(2 * fitted_bounds - relevant_bounds, *limits)
            lower_segments = (
                _fit_segments(likelihood, extended_bounds[0], fitted_bounds[0])
                if needs_extension[0]
                else []
            )
            upper_segments = (
                _fit_segments(likelihood, fitted_bounds[1], extended_bounds[1])
                if needs_extension[1]
                else []
            )
            curve = cls([*lower_segments, *curve.segments, *upper_segments], plateau_bounds)
            fitted_bounds = np.where(needs_extension, extended_bounds, fitted_bounds)

    @property
    def error(self) -> float:
        """The absolute error of a log likelihood ratio."""
        truncations = [
            chebyshev.estimate_truncation_error(segment.series) for segment in self.segments
        ]
        return _TRUNCATION_SAFETY_FACTOR * float(max(truncations)) + _RECURSION_ERROR

    def compute_log_ratio(self, delta: Array) -> Array:
        """Compute the log likelihood ratio against δ = 0, for `delta` of any shape.

        Beyond the fitted range, the curve is extrapolated by a concave quadratic.
        """
        delta = np.clip(delta, *self.plateau_bounds)
        first_segment = self.segments[0]
        last_segment = self.segments[-1]
        values = np.empty(delta.shape)
        for segment in self.segments:
            is_inside = (segment.low <= delta) & (delta <= segment.high)
            values[is_inside] = segment.evaluate_series(delta[is_inside])
        for segment, end, is_outside in [
            (first_segment, first_segment.low, delta < first_segment.low),
            (last_segment, last_segment.high, delta > last_segment.high),
        ]:
            if is_outside.any():
                distance = delta[is_outside] - end
                curvature = np.minimum(segment.evaluate_series(end, 2), 0)
                values[is_outside] = segment.evaluate_series(end) + distance * (
                    segment.evaluate_series(end, 1) + distance * curvature / 2
                )
        return values


def _fit_segments(likelihood: OrderLikelihood, low: float, high: float) -> list[_ChebyshevSegment]:
    """Fit one series from `low` to `high`, bisecting while its truncation error is too large."""
    nodes, fit_matrix = chebyshev.build_nodes_and_fit_matrix(_TERM_COUNT)
    midpoint = (low + high) / 2
    series = fit_matrix @ likelihood.compute_log_ratio(midpoint + (high - midpoint) * nodes)
    if (
        chebyshev.estimate_truncation_error(series) > _TRUNCATION_TOLERANCE
        and high - low > _MIN_SEGMENT_WIDTH
    ):
        return _fit_segments(likelihood, low, midpoint) + _fit_segments(likelihood, midpoint, high)
    return [_ChebyshevSegment(low, high, series)]
