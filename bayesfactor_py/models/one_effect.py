"""Tests of one effect: a point null against a prior, optionally restricted to a region.

With LR the likelihood ratio against the null, after every other parameter is integrated out, the
Bayes factor of a region A is the prior mean of LR there::

    BF(A) = ∫_A LR · prior / ∫_A prior

The effect is integrated on an unbounded scale θ, on which the null is 0.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, override

import numpy as np

from bayesfactor_py.errors import BayesFactorError, DataError
from bayesfactor_py.formatting import format_estimate
from bayesfactor_py.models.analysis import Analysis, EffectCurves
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.inverse_cdf import sample_stratified_uniform
from bayesfactor_py.numerics.regions import DoubleExponentialRule, Interval

NULL = 0
"""The index of the null model."""
ALTERNATIVE = 1
"""The index of the first alternative. Any others follow."""

LogFunction = Callable[[Array], Array]

_DIVERGENCE_THRESHOLD = 0.01  # convergent integrals have errors far below this

# A plot covers nearly all of the posterior mass, and the central prior mass unless the prior is so
# wide that the posterior would not be resolved.
_POSTERIOR_PLOT_LEVELS = (1e-4, 1 - 1e-4)
_PRIOR_PLOT_LEVELS = (0.15, 0.85)
_MAX_POSTERIOR_SPANS = 12
_PLOT_MARGIN = 0.08
_PLOT_GRID_SIZE = 400
_POSTERIOR_GRID_SIZE = 300


@dataclass(frozen=True, slots=True)
class EffectInterval:
    """An interval of the effect, in the user's units, or its complement."""

    low: float
    high: float
    is_complement: bool = False

    def clip_to_limits(self, limits: Interval) -> list[Interval]:
        """Return the non-empty intervals in which this region intersects `limits`."""
        if self.is_complement:
            intervals = [(-np.inf, self.low), (self.high, np.inf)]
        else:
            intervals = [(self.low, self.high)]
        clipped = [(max(low, limits[0]), min(high, limits[1])) for low, high in intervals]
        return [(low, high) for low, high in clipped if low < high]

    def format_label(self, symbol: str) -> str:
        """Format the region as R does: "0<d<Inf" or "!(0<d<Inf)"."""
        low = f"{self.low:.12g}".replace("inf", "Inf")
        high = f"{self.high:.12g}".replace("inf", "Inf")
        interval_label = f"{low}<{symbol}<{high}"
        return f"!({interval_label})" if self.is_complement else interval_label


Region = EffectInterval | None
"""The range of the effect under an alternative. None means unrestricted."""


class EffectScale:
    """The transformation between an effect and θ. This base class is the identity."""

    bounds: ClassVar[Interval] = (-np.inf, np.inf)

    def to_theta(self, effect: Array) -> Array:
        return effect

    def to_effect(self, theta: Array) -> Array:
        return theta

    def compute_log_jacobian(self, theta: Array) -> Array:
        """Compute log(d effect / dθ)."""
        return np.zeros_like(theta)


UNBOUNDED = EffectScale()


class LogBF(NamedTuple):
    """A log Bayes factor and its error."""

    value: float
    error: float


class LikelihoodPeak(NamedTuple):
    """The approximate mode of a likelihood of θ, and its width at the mode."""

    location: float
    width: float


class PriorMean(NamedTuple):
    """The log prior mean of LR in a region, its error, and the region's log prior mass."""

    log_bf: float
    error: float
    log_prior_mass: float


class Quadrature(Protocol):
    """A method of integrating a likelihood ratio against a prior, over a region of θ."""

    def compute_prior_mean(self) -> PriorMean: ...

    def compute_prior_quantiles(self, levels: Array) -> Array: ...

    def compute_posterior_quantiles(self, levels: Array) -> Array: ...


@dataclass(frozen=True, slots=True)
class SmoothQuadrature:
    """Quadrature for a smooth prior, whose features all lie at the subintervals' endpoints."""

    pieces: DoubleExponentialRule
    log_ratio: LogFunction
    log_prior: LogFunction

    def compute_prior_mean(self) -> PriorMean:
        def compute_log_joint_and_prior(theta: Array) -> Array:
            log_prior = self.log_prior(theta)
            return np.stack([self.log_ratio(theta) + log_prior, log_prior], axis=-1)

        integral = self.pieces.integrate(compute_log_joint_and_prior)
        log_joint, log_mass = integral.log_value
        return PriorMean(log_joint - log_mass, integral.error.sum(), log_mass)

    def compute_prior_quantiles(self, levels: Array) -> Array:
        return self.pieces.compute_quantiles(self.log_prior, levels)

    def compute_posterior_quantiles(self, levels: Array) -> Array:
        def compute_log_posterior(theta: Array) -> Array:
            return self.log_ratio(theta) + self.log_prior(theta)

        return self.pieces.compute_quantiles(compute_log_posterior, levels)


class SingleEffectAnalysis(Analysis):
    """A null, and one alternative for each region of the effect."""

    reference_index: ClassVar[int | None] = NULL
    symbol: ClassVar[str]  # in labels
    effect_name: ClassVar[str]  # on a plot's axis

    @abstractmethod
    def get_region(self, index: int) -> Region:
        """Return the range of the effect under alternative `index`."""

    @abstractmethod
    def compute_log_ratio(self, theta: Array) -> Array:
        """Compute the log likelihood ratio against the null."""

    @abstractmethod
    def compute_log_prior(self, theta: Array) -> Array:
        """Compute the log prior density of θ, up to a constant."""

    @abstractmethod
    def build_quadrature(self, intervals: Sequence[Interval]) -> Quadrature:
        """Build the quadrature over `intervals` of θ."""

    @property
    def scale(self) -> EffectScale:
        """The transformation between the effect and θ."""
        return UNBOUNDED

    @property
    def limits(self) -> Interval:
        """The range of the effect, in the user's units, within which the prior has mass."""
        return self.scale.bounds

    @property
    def plot_quantile_levels(self) -> Interval:
        """The quantiles of the posterior that a plot must cover."""
        return _POSTERIOR_PLOT_LEVELS

    @override
    def format_label_without_prior(self, index: int) -> str:
        return re.sub(r",? r=\S+", "", self.format_label(index))

    @override
    def describe_hypothesis(self, index: int) -> str:
        name = self.effect_name.split()[-1]
        name = (
            name if len(name) == 1 else f"the {self.effect_name[0].lower()}{self.effect_name[1:]}"
        )
        if index == NULL:
            return f"the null hypothesis that {name} is {self._null_value:g}"
        region = self.get_region(index)
        if region is None:
            return "the two-sided alternative"
        if region.high >= self.scale.bounds[1] or region.low <= self.scale.bounds[0]:
            has_low = region.high >= self.scale.bounds[1]
            side = "below" if has_low == region.is_complement else "above"
            return (
                f"the hypothesis that {name} is {side} {region.low if has_low else region.high:g}"
            )
        side = "not between" if region.is_complement else "between"
        return f"the hypothesis that {name} is {side} {region.low:g} and {region.high:g}"

    @override
    def describe_effect(self) -> str:
        """Describe the estimate under the two-sided prior, whichever region was tested."""
        quadrature = self.build_quadrature(
            [tuple(self.scale.to_theta(np.array(self.limits)).tolist())]
        )
        estimates = self.scale.to_effect(
            quadrature.compute_posterior_quantiles(np.array([0.5, 0.025, 0.975]))
        )
        name = self.effect_name.split()[0]
        name = (name if "'" in name else f"the {name.lower()}") + self.effect_name[len(name) :]
        is_above = estimates[0] > self._null_value
        # A user-defined prior can give the estimate the opposite sign to the sample effect.
        direction = (
            self.describe_direction(is_above)
            if self.has_default_prior
            else self._describe_estimate(is_above)
        )
        return f"{direction}, with a posterior median for {name} of {format_estimate(*estimates)}"

    def describe_direction(self, is_above: bool) -> str:
        """Return the opening clause of `describe_effect`, which may refer to the data."""
        return self._describe_estimate(is_above)

    @property
    def has_default_prior(self) -> bool:
        return True

    def _describe_estimate(self, is_above: bool) -> str:
        if self._null_value:
            return f"The estimate lay {'above' if is_above else 'below'} {self._null_value:g}"
        return f"The estimated effect was {'positive' if is_above else 'negative'}"

    @property
    def _null_value(self) -> float:
        return float(self.scale.to_effect(np.zeros(1))[0])

    @override
    def compute_evidence(
        self,
        indices: Ints,
        integration_options: IntegrationOptions,
        tolerance: Array,
        min_points: Ints,
    ) -> Evidence:
        rows = [LogBF(0.0, 0.0) if i == NULL else self.compute_log_bf(i) for i in indices.tolist()]
        return Evidence.from_exact([row.value for row in rows], [row.error for row in rows])

    def compute_log_bf(self, index: int) -> LogBF:
        """Compute the log Bayes factor of alternative `index` against the null."""
        prior_mean = self._compute_prior_mean(index)
        return LogBF(prior_mean.log_bf, prior_mean.error)

    def sample_theta(self, index: int, draw_count: int, rng: np.random.Generator) -> Array:
        """Sample θ from the posterior of model `index`."""
        if index == NULL:
            return np.zeros(draw_count)
        return self._build_model_quadrature(index).compute_posterior_quantiles(
            sample_stratified_uniform(draw_count, rng)
        )

    @override
    def compute_effect_curves(self, index: int) -> EffectCurves:
        if index == NULL:
            raise BayesFactorError("The null model has no effect to plot. Plot the alternative.")
        prior_mean = self._compute_prior_mean(index)
        quadrature = self._build_model_quadrature(index)
        quantiles = quadrature.compute_posterior_quantiles(
            np.array([0.025, 0.975, *self.plot_quantile_levels])
        )
        lower, upper = self.scale.to_effect(quantiles[:2])
        null = self._null_value
        grid = np.union1d(self._build_plot_grid(quadrature, *quantiles[2:]), [null])

        theta = self.scale.to_theta(grid)
        interval_masks = [
            (low <= grid) & (grid <= high) for low, high in self._get_intervals(index)
        ]
        is_in_region = np.any(interval_masks, axis=0)
        log_prior = (
            self.compute_log_prior(theta)
            - prior_mean.log_prior_mass
            - self.scale.compute_log_jacobian(theta)
        )
        log_prior = np.where(is_in_region, log_prior, -np.inf)
        prior = np.exp(log_prior)
        posterior = np.exp(log_prior + self.compute_log_ratio(theta) - prior_mean.log_bf)

        null_index = grid.searchsorted(null)
        null_densities = (
            (prior[null_index], posterior[null_index])
            if is_in_region[null_index]
            else (np.nan, np.nan)
        )
        return EffectCurves(
            name=self.effect_name,
            grid=grid,
            prior=prior,
            posterior=posterior,
            null=null,
            densities_at_null=null_densities,
            interval=(lower, upper),
        )

    def _build_plot_grid(self, quadrature: Quadrature, low: float, high: float) -> Array:
        """Build a grid of effects over the plot range, denser for θ from `low` to `high`."""
        max_extension = _MAX_POSTERIOR_SPANS * (high - low)
        prior_bounds = quadrature.compute_prior_quantiles(np.array(_PRIOR_PLOT_LEVELS))
        prior_low, prior_high = np.clip(prior_bounds, low - max_extension, high + max_extension)
        plot_bounds = self.scale.to_effect(
            np.array([min(low, prior_low, 0), max(high, prior_high, 0)])
        )
        margins = np.ptp(plot_bounds) * np.array([-_PLOT_MARGIN, _PLOT_MARGIN])
        left, right = np.clip(plot_bounds + margins, *self.limits)
        # A density may be infinite at a limit, so both endpoints are excluded.
        plot_grid = np.linspace(left, right, _PLOT_GRID_SIZE)[1:-1]
        posterior_grid = self.scale.to_effect(np.linspace(low, high, _POSTERIOR_GRID_SIZE))
        lower_bound, upper_bound = self.scale.bounds  # an extreme θ rounds to these
        return np.concatenate(
            [
                plot_grid,
                posterior_grid[(lower_bound < posterior_grid) & (posterior_grid < upper_bound)],
            ]
        )

    def _get_intervals(self, index: int) -> list[Interval]:
        """Return an alternative's region, in the user's units."""
        region = self.get_region(index) or EffectInterval(-np.inf, np.inf)
        intervals = region.clip_to_limits(self.limits)
        if not intervals:
            raise self._build_zero_mass_error(index)
        return intervals

    def _build_zero_mass_error(self, index: int) -> BayesFactorError:
        return BayesFactorError(
            f"The prior has no mass in {self.format_label(index)!r}. Change the interval or the "
            "prior."
        )

    def _build_model_quadrature(self, index: int) -> Quadrature:
        return self.build_quadrature(
            self.scale.to_theta(np.array(self._get_intervals(index))).tolist()
        )

    def _compute_prior_mean(self, index: int) -> PriorMean:
        prior_mean = self._build_model_quadrature(index).compute_prior_mean()
        if prior_mean.log_prior_mass == -np.inf:
            raise self._build_zero_mass_error(index)
        if not prior_mean.error < _DIVERGENCE_THRESHOLD:
            raise DataError(
                f"The Bayes factor of {self.format_label(index)!r} is infinite or cannot be "
                "computed: the data fit perfectly, or the prior has no proper density there."
            )
        return prior_mean
