"""The likelihood of each unit's effect α: counts against baseline rates, through a link F.

A unit may have several rows, which share its effect::

    ℓ(α) = Π rate^count (1 − rate)^(trials − count),        rate = F(F⁻¹(baseline) + α)

For both links log ℓ is concave. If every trial fails, or every one succeeds, ℓ is a smooth step
with no mode. The last axis of every array runs over the units, or over their rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, override

import numpy as np
from scipy import special

from bayesfactor_py.models.links import LINKS
from bayesfactor_py.numerics.arrays import Array, Ints, Mask

# Nodes are nearly uniform within this many widths of a window's centre, and sparser beyond.
_UNIFORM_WIDTHS = 3
_BINOMIAL_UNIFORM_WIDTHS = 4

_PSEUDO_TRIALS = 1e-9  # added to each row's trials, so that a unit without any has a mean baseline
_MAX_LOG_HAZARD = 30  # in the far tail, a log hazard is dominated by cancellation error
_MAX_NEWTON_STEPS = 100  # enough for bisection alone
_MODE_TOLERANCE = 0.1  # a squared distance in SDs; the mode only positions the window
_TANGENT_STEPS = 2
_EXTRA_LOG_DROP = 2  # allows for the error of the approximate mode
_MIN_HALF_WIDTH = 0.5  # in SDs from the mode
_MIN_SLOPE = 1e-100  # prevents division by zero at a horizontal tangent


class IntegrationWindow(NamedTuple):
    """The integration range of α, and the centre and scale of the integrand's narrowest feature."""

    edges: Array  # (2, ...): the lower and the upper
    centre: Array
    scale: Array


class UnitLikelihoods(ABC):
    """Likelihoods of one effect each."""

    @property
    @abstractmethod
    def centre(self) -> Array:
        """The mode of each likelihood or, for a step, its transition point."""

    @property
    @abstractmethod
    def width(self) -> Array:
        """The scale of each likelihood at its `centre`."""

    @property
    @abstractmethod
    def data_key(self) -> Hashable:
        """A key that is equal for the same data, in any order."""

    @property
    @abstractmethod
    def model_key(self) -> Hashable:
        """A key that is equal for the same model of the data."""

    @property
    def error(self) -> float:
        """The total error of the log likelihoods."""
        return 0.0

    @abstractmethod
    def compute_log_likelihood(self, alpha: Array) -> Array:
        """Compute log ℓ, up to a constant for each unit."""

    @abstractmethod
    def take_units(self, unit_slice: slice) -> UnitLikelihoods:
        """Return the units in `unit_slice`."""

    @abstractmethod
    def find_window(self, mu_bounds: Array, sigma: Array, log_drop: float) -> IntegrationWindow:
        """Find where log(ℓ × N(μ, σ²)) is within `log_drop` of its maximum, for μ in `mu_bounds`.

        The first axis of `mu_bounds` holds the lower and the upper bound.
        """

    def build_window(self, edges: Array, mu_bounds: Array, sigma: Array) -> IntegrationWindow:
        """Build a window with `edges`, centred on the narrower of the likelihood and the prior."""
        prior_width = sigma + (mu_bounds[1] - mu_bounds[0]) / 2
        centre = np.where(self.width < prior_width, self.centre, mu_bounds.mean(axis=0))
        return IntegrationWindow(
            edges, centre, _UNIFORM_WIDTHS * np.minimum(self.width, prior_width)
        )


class _LogPosteriorDerivatives(NamedTuple):
    """log(ℓ × N(μ, σ²)) at a given α, its slope, and minus its second derivative."""

    value: Array
    slope: Array
    curvature: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class BinomialUnits(UnitLikelihoods):
    """Rows of counts, sorted by unit index."""

    count: Array
    trials: Array
    baseline: Array
    unit: Ints
    link: str

    def sum_by_unit(self, row_values: Array) -> Array:
        """Sum `row_values` over each unit's rows."""
        return (
            np.add.reduceat(row_values, self._first_rows, axis=-1)
            if self._is_grouped
            else row_values
        )

    @override
    def take_units(self, unit_slice: slice) -> BinomialUnits:
        if unit_slice == slice(0, len(self._first_rows)):
            return self
        rows = slice(*np.searchsorted(self.unit, [unit_slice.start, unit_slice.stop]))
        return BinomialUnits(
            count=self.count[rows],
            trials=self.trials[rows],
            baseline=self.baseline[rows],
            unit=self.unit[rows] - unit_slice.start,
            link=self.link,
        )

    def pool_units(self) -> BinomialUnits:
        """Return a copy with all rows in one unit."""
        return replace(self, unit=np.zeros_like(self.unit))

    @property
    @override
    def centre(self) -> Array:
        return self._estimates[0]

    @property
    @override
    def width(self) -> Array:
        return self._estimates[1]

    @cached_property
    def is_step(self) -> Mask:
        """The units whose trials all failed, or all succeeded."""
        return self.sum_by_unit(self.count) * self.sum_by_unit(self.trials - self.count) == 0

    @property
    @override
    def data_key(self) -> Hashable:
        totals = self.sum_by_unit(np.array([self.count, self.trials, self.trials * self.baseline]))
        return totals[:, np.lexsort(totals)].tobytes()

    @property
    @override
    def model_key(self) -> Hashable:
        return self.link

    @override
    def compute_log_likelihood(self, alpha: Array) -> Array:
        return self._sum_log_likelihood(
            *self.compute_log_rates(self._compute_linear_predictor(alpha))
        )

    @override
    def find_window(self, mu_bounds: Array, sigma: Array, log_drop: float) -> IntegrationWindow:
        # The lower edge is found for the lower bound of μ, and the upper for the upper.
        mode, at_mode = self._find_mode(mu_bounds, sigma)
        directions = np.array([-1.0, 1.0]).reshape(2, *[1] * (mode.ndim - 1))
        deviations = np.sqrt(2 * (log_drop + _EXTRA_LOG_DROP))
        root_curvature = np.sqrt(at_mode.curvature)
        min_distance = _MIN_HALF_WIDTH / root_curvature
        max_distance = deviations * sigma  # the prior alone drops enough at this distance
        edges = mode + directions * deviations / root_curvature
        # A tangent lies above a concave curve, so a step along it ends outside the range.
        for _ in range(_TANGENT_STEPS):
            at_edge = self._compute_derivatives(edges, mu_bounds, sigma)
            remaining_drop = at_edge.value - at_mode.value + log_drop
            step = remaining_drop / np.maximum(np.abs(at_edge.slope), _MIN_SLOPE)
            edges = mode + directions * np.clip(
                np.abs(edges - mode) + step, min_distance, max_distance
            )
        # A step needs dense nodes anywhere in the window; a peak needs them only near the mode.
        centre = np.clip(self.centre, *np.where(self.is_step, edges, mode))
        return IntegrationWindow(edges, centre, _BINOMIAL_UNIFORM_WIDTHS * self.width)

    @cached_property
    def _first_rows(self) -> Ints:
        """The first row of each unit."""
        return np.flatnonzero(np.diff(self.unit, prepend=-1))

    @property
    def _is_grouped(self) -> bool:
        return len(self._first_rows) < len(self.unit)

    @cached_property
    def offset(self) -> Array:
        """Each row's baseline on the link's scale."""
        return LINKS[self.link].quantile(self.baseline)

    @cached_property
    def _estimates(self) -> tuple[Array, Array]:
        """Each unit's effect and its standard error, with a pseudo-count of 0.5 per outcome."""
        link = LINKS[self.link]
        trials = self.sum_by_unit(self.trials + _PSEUDO_TRIALS)
        rate = (self.sum_by_unit(self.count) + 0.5) / (trials + 1)
        baseline = self.sum_by_unit((self.trials + _PSEUDO_TRIALS) * self.baseline) / trials
        z = link.quantile(rate)
        standard_error = np.sqrt(rate * (1 - rate) / (trials + 1)) / np.exp(link.log_density(z))
        return z - link.quantile(baseline), standard_error

    @cached_property
    def _saturated_log_likelihood(self) -> Array:
        """Each row's maximum log likelihood, subtracted to keep large sums accurate."""
        rate = self.count / np.maximum(self.trials, 1)
        return np.asarray(-self.trials * (special.entr(rate) + special.entr(1 - rate)))

    def _compute_linear_predictor(self, alpha: Array) -> Array:
        """Compute each row's rate on the link's scale."""
        row_values = alpha[..., self.unit] if self._is_grouped else alpha
        return row_values + self.offset

    def compute_log_rates(self, z: Array) -> tuple[Array, Array]:
        """Compute the log success and failure rates with one call of the expensive CDF."""
        log_smaller_rate = LINKS[self.link].log_cdf(-np.abs(z))
        log_larger_rate = np.log1p(-np.exp(log_smaller_rate))
        is_negative = z < 0
        return np.where(is_negative, log_smaller_rate, log_larger_rate), np.where(
            is_negative, log_larger_rate, log_smaller_rate
        )

    def _sum_log_likelihood(self, log_success: Array, log_failure: Array) -> Array:
        failures = self.trials - self.count
        return self.sum_by_unit(
            self.count * log_success + failures * log_failure - self._saturated_log_likelihood
        )

    def _compute_derivatives(
        self, alpha: Array, mu: Array, sigma: Array
    ) -> _LogPosteriorDerivatives:
        link = LINKS[self.link]
        z = self._compute_linear_predictor(alpha)
        log_success, log_failure = self.compute_log_rates(z)
        log_density = link.log_density(z)
        density_slope = link.log_density_slope(z)
        # A hazard is the absolute derivative of a log rate with respect to z.
        success_hazard = np.exp(np.minimum(log_density - log_success, _MAX_LOG_HAZARD))
        failure_hazard = np.exp(np.minimum(log_density - log_failure, _MAX_LOG_HAZARD))
        success_score = self.count * success_hazard
        failure_score = (self.trials - self.count) * failure_hazard
        row_curvature = success_score * (success_hazard - density_slope) + failure_score * (
            failure_hazard + density_slope
        )
        deviation = (alpha - mu) / sigma
        return _LogPosteriorDerivatives(
            value=self._sum_log_likelihood(log_success, log_failure) - deviation * deviation / 2,
            slope=self.sum_by_unit(success_score - failure_score) - deviation / sigma,
            curvature=np.maximum(self.sum_by_unit(row_curvature), 0) + sigma**-2,
        )

    def _find_mode(self, mu: Array, sigma: Array) -> tuple[Array, _LogPosteriorDerivatives]:
        """Find the mode of ℓ × N(μ, σ²) by Newton's method, safeguarded by bisection."""
        mode = mu + (self.centre - mu) / (1 + (self.width / sigma) ** 2)
        low = np.full_like(mode, -np.inf)
        high = np.full_like(mode, np.inf)
        for _ in range(_MAX_NEWTON_STEPS):
            derivatives = self._compute_derivatives(mode, mu, sigma)
            if (
                derivatives.slope * derivatives.slope < _MODE_TOLERANCE * derivatives.curvature
            ).all():
                break
            # The curvature is at least the prior's, so a step with that alone overshoots.
            bracket_bound = mode + derivatives.slope * sigma**2
            low = np.maximum(low, np.minimum(mode, bracket_bound))
            high = np.minimum(high, np.maximum(mode, bracket_bound))
            newton_estimate = mode + derivatives.slope / derivatives.curvature
            mode = np.where(
                (low <= newton_estimate) & (newton_estimate <= high),
                newton_estimate,
                (low + high) / 2,
            )
        return mode, derivatives
