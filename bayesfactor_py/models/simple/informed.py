"""A user-defined prior on an effect: any continuous distribution of scipy.stats.

Both scipy interfaces are supported: frozen distributions such as `norm(0, 1)`, and the newer
classes such as `Normal` and `Mixture`. No assumption is made about the shape; see `stieltjes`.
"""

import hashlib
import re
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np
lazy from scipy.stats import rv_continuous, rv_histogram

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.one_effect import UNBOUNDED, EffectScale, LikelihoodPeak, LogFunction
from bayesfactor_py.models.simple.priors import DefaultPrior, EffectPrior
from bayesfactor_py.models.simple.stieltjes import CDF_TOLERANCE, StieltjesQuadrature
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.regions import Interval

Distribution = Any
"""A continuous distribution of scipy.stats. Its two interfaces share no base class."""

# Distances of the initial breakpoints from the likelihood's mode, in likelihood widths: dense near
# the mode, and then growing geometrically until they are effectively infinite.
_DISTANCES = np.concatenate(
    [np.arange(1, 13) / 2, 8 * 2.0 ** np.arange(4), 8.0 ** np.arange(3, 22)]
)
_OFFSETS = np.concatenate([-_DISTANCES[::-1], [0], _DISTANCES])
# A few breakpoints suffice around the prior's centres, because its CDF guides further refinement.
_CENTRE_OFFSETS = np.array([-1, -1 / 4, -1 / 16, 0, 1 / 16, 1 / 4, 1])
_DIVERGENCE_BOUND = 1e15  # |θ| treated as infinite; scaled up for extreme data or priors
_DIVERGENCE_CHECK_FACTOR = 1e3  # extends the integral past that bound to detect divergence

# The minimum distance from a bound at which a density is evaluated. Floats are dense near 0, but at
# 2⁻³⁰ from 1 the distance has only seven significant digits.
_MIN_DISTANCE_FROM_ZERO = 1e-300
_MIN_DISTANCE_FROM_ONE = 2.0**-30
_POWER_LAW_TOLERANCE = 0.05  # between two estimates of a tail's rate, equal for any power law
_TOTAL_MASS_TOLERANCE = 1e-6  # far above the quadrature error, far below a row's tolerance

_PADDING = re.compile(r"(?<=[(\[]) |,? (?=[)\]])")  # just inside the brackets of a long repr


class _PriorTail(NamedTuple):
    """The part of the prior so close to a bound that the effect rounds to the bound.

    There a density is a power of the distance to the bound, which makes it exponential in θ.
    """

    start: float  # θ
    direction: int  # the sign of θ's direction to the bound
    rate: float
    mass: float

    def compute_log_drop(self, theta: Array) -> Array:
        """Compute the decrease in log density from `start` to `theta`."""
        return self.rate * np.maximum(self.direction * (theta - self.start), 0)


def select_prior(
    default: DefaultPrior, distribution: Distribution, scale: EffectScale
) -> EffectPrior:
    """Return `distribution` as a prior on the effect, or `default` if it is None."""
    return default if distribution is None else InformedPrior(distribution, scale)


@dataclass(frozen=True, eq=False)
class InformedPrior(EffectPrior):
    """A distribution of the effect, transformed to θ."""

    distribution: Distribution
    scale: EffectScale

    @property
    @override
    def label(self) -> str:
        return f"prior={self._name}"

    @property
    @override
    def report_phrase(self) -> str:
        return f"the prior {self._name} on the effect"

    @cached_property
    def _name(self) -> str:
        distribution = self.distribution
        if not hasattr(distribution, "dist"):
            one_line = " ".join(str(distribution).split())
            return _PADDING.sub("", one_line)
        if isinstance(distribution.dist, rv_histogram):
            return f"histogram(mean={distribution.mean():.6g}, sd={distribution.std():.6g})"
        values = [f"{value:.6g}" for value in distribution.args]
        values += [f"{name}={value:.6g}" for name, value in distribution.kwds.items()]
        return f"{distribution.dist.name}({', '.join(values)})"

    @cached_property
    @override
    def identity(self) -> Hashable:
        """A digest of the density, at nodes that resolve all of it.

        Different distributions can have the same name, and scipy's objects compare unequal to their
        copies.
        """
        cells = self._build_support_quadrature().build_prior_cells()
        table = np.column_stack([cells.low, cells.log_mass, cells.log_integrand])
        return hashlib.sha256(table.tobytes()).hexdigest()

    @cached_property
    @override
    def support(self) -> Interval:
        low, high = self.distribution.support()
        return float(low), float(high)

    @override
    def build_quadrature(
        self, intervals: Sequence[Interval], log_ratio: LogFunction, peak: LikelihoodPeak
    ) -> StieltjesQuadrature:
        if not self._has_cdf:
            self._check_total_mass()
        return self._build_quadrature(intervals, log_ratio, peak)

    @override
    def compute_log_density(self, theta: Array) -> Array:
        log_density = self._evaluate_log_density(self._clip_to_cutoffs(theta))
        for tail in self._tails:
            log_density -= tail.compute_log_drop(theta)
        return log_density

    def _build_quadrature(
        self, intervals: Sequence[Interval], log_ratio: LogFunction, peak: LikelihoodPeak
    ) -> StieltjesQuadrature:
        peak_breakpoints = peak.location + peak.width * _OFFSETS
        centre_breakpoints = self.centres[:, None] + peak.width * _CENTRE_OFFSETS
        tail_starts = [tail.start for tail in self._tails]
        breakpoints = np.unique(
            np.concatenate([peak_breakpoints, centre_breakpoints.ravel(), tail_starts, [0]])
        )
        divergence_bound = _DIVERGENCE_BOUND * max(1, abs(peak.location), *np.abs(self.centres))
        integration_bound = _DIVERGENCE_CHECK_FACTOR * divergence_bound

        def compute_cdf(theta: Array) -> Array:
            # The outermost cells include all the mass beyond `integration_bound`.
            return self._compute_theta_cdf(
                np.where(np.abs(theta) < integration_bound, theta, np.copysign(np.inf, theta))
            )

        return StieltjesQuadrature(
            intervals=np.clip(intervals, -integration_bound, integration_bound).tolist(),
            breakpoints=breakpoints,
            log_ratio=log_ratio,
            log_prior=self.compute_log_density,
            cdf=compute_cdf if self._has_cdf else None,
            divergence_bound=divergence_bound,
        )

    def _build_support_quadrature(self) -> StieltjesQuadrature:
        """Return the quadrature of the prior alone."""
        low, high = self._theta_support
        return self._build_quadrature(
            [(low, high)], np.zeros_like, LikelihoodPeak(self.centres[0], 1.0)
        )

    @cached_property
    def _theta_support(self) -> Array:
        return self.scale.to_theta(np.clip(self.support, *self.scale.bounds))

    @cached_property
    @override
    def centres(self) -> Array:
        """θ at the median or, for a mixture, at each component's median, whatever its weight."""
        components = getattr(self.distribution, "components", [self.distribution])
        medians = np.array([float(component.median()) for component in components])
        return self._clip_to_cutoffs(self.scale.to_theta(np.clip(medians, *self.scale.bounds)))

    @np.errstate(all="ignore")
    def _evaluate_log_density(self, theta: Array) -> Array:
        effect = self.scale.to_effect(theta)
        # The Jacobian is that of the rounded effect, so that rounding errors cancel at a pole.
        log_jacobian = self.scale.compute_log_jacobian(self.scale.to_theta(effect))
        log_density = self.distribution.logpdf(effect) + log_jacobian
        return np.where(log_density < np.inf, log_density, -np.inf)

    @np.errstate(all="ignore")
    def _evaluate_cdf(self, effect: Array) -> Array:
        low, high = self.support
        cdf = self.distribution.cdf(effect)
        return np.where(effect <= low, 0, np.where(effect >= high, 1, cdf))

    def _compute_theta_cdf(self, theta: Array) -> Array:
        effect = self.scale.to_effect(self._clip_to_cutoffs(theta))
        # Rounding must not move a support bound inward: much of the mass may lie at the bound.
        for direction, bound, theta_bound in zip(
            (-1, 1), self.support, self._theta_support, strict=True
        ):
            if np.isfinite(theta_bound):
                effect = np.where(direction * theta >= direction * theta_bound, bound, effect)
        cdf = self._evaluate_cdf(effect)
        for tail in self._tails:
            cdf -= tail.direction * tail.mass * np.expm1(-tail.compute_log_drop(theta))
        return cdf

    @cached_property
    def _has_cdf(self) -> bool:
        """Whether the distribution has a CDF that is not a numerical integral of its density."""
        if not hasattr(self.distribution, "cdf"):
            return False
        # `_cdf` is scipy's documented hook for subclasses. Its default integrates the density.
        family = type(getattr(self.distribution, "dist", None))
        if getattr(family, "_cdf", None) is rv_continuous._cdf:
            return False
        # Other numerically integrated CDFs are detected in the far tails, where they emit warnings
        # or are not monotonic.
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always")
            cdf = self._evaluate_cdf(_OFFSETS)
        increments = np.diff(cdf[~np.isnan(cdf)], prepend=0, append=1)
        return not caught_warnings and bool((increments > -CDF_TOLERANCE).all())

    @cached_property
    def _total_mass(self) -> float:
        unbounded_prior = InformedPrior(self.distribution, UNBOUNDED)
        return float(
            np.exp(unbounded_prior._build_support_quadrature().compute_prior_mean().log_prior_mass)
        )

    def _check_total_mass(self) -> None:
        if not abs(self._total_mass - 1) < _TOTAL_MASS_TOLERANCE:
            raise BayesFactorError(
                f"The density of the prior {self._name} integrates to {self._total_mass:.7g}, not "
                "1: it is not normalised, or has a spike too narrow to find. Normalise it, or "
                "define its distribution function too."
            )

    @cached_property
    def _effect_cutoffs(self) -> Array:
        """The effects nearest to the two bounds at which the distribution is evaluated."""
        bounds = np.array(self.scale.bounds)
        return bounds + np.where(bounds == 0, _MIN_DISTANCE_FROM_ZERO, _MIN_DISTANCE_FROM_ONE) * [
            1,
            -1,
        ]

    @cached_property
    def _theta_cutoffs(self) -> Array:
        return self.scale.to_theta(self._effect_cutoffs)

    def _clip_to_cutoffs(self, theta: Array) -> Array:
        return np.clip(theta, *self._theta_cutoffs)

    @cached_property
    def _tails(self) -> list[_PriorTail]:
        tails = [self._fit_tail(side) for side in (0, 1) if np.isfinite(self.scale.bounds[side])]
        return [tail for tail in tails if tail is not None]

    def _fit_tail(self, side: int) -> _PriorTail | None:
        """Fit the tail at the lower (`side` 0) or upper (1) bound; None if it has no density."""
        direction = 1 if side else -1
        start = float(self._theta_cutoffs[side])
        bound = self.scale.bounds[side]
        log_density, inner_log_density = self._evaluate_log_density(
            np.array([start, start - direction])
        )
        mass = 0.0
        if self._has_cdf:
            mass = float(np.ptp(self._evaluate_cdf(np.array([self._effect_cutoffs[side], bound]))))

        if not mass > CDF_TOLERANCE:
            if log_density == -np.inf:
                return None
            slope = inner_log_density - log_density
            min_rate = np.exp(log_density) / CDF_TOLERANCE if self._has_cdf else 0.0
            return _PriorTail(start, direction, rate=max(slope, min_rate, CDF_TOLERANCE), mass=mass)

        # For a slowly decaying tail, rounding error dominates the slope but not the mass.
        rate = np.exp(log_density) / mass
        if not (rate > 0 and abs(inner_log_density - log_density - rate) < _POWER_LAW_TOLERANCE):
            raise BayesFactorError(
                f"The prior {self._name} has a mass of {mass:.3g} so near to {bound:g} that "
                "floating-point numbers cannot resolve it. Widen the prior."
            )
        return _PriorTail(start, direction, rate=rate, mass=mass)
