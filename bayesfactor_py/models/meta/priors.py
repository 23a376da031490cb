"""The priors of a meta-analysis, and the units in which the default ones are stated."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np
from scipy.special import expit, log_expit

from bayesfactor_py.models.simple.informed import InformedPrior
from bayesfactor_py.models.simple.t import CauchyPrior
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.quadrature import compute_log_integral
from bayesfactor_py.numerics.regions import Interval

DEFAULT_TAU_SCALE = 0.15  # Gronau et al. (2017), from the heterogeneity of published meta-analyses

_COORDINATE_MARGIN = 30.0  # a density that is finite at a bound has a mass of e⁻³⁰ beyond this


class EffectUnit(NamedTuple):
    """The scale of the estimates: its name, and the value on it of a Cohen's d of 1."""

    name: str
    size: float


COHENS_D = EffectUnit("Cohen's d", 1.0)
NAMED_UNITS = frozendict(
    {
        "d": COHENS_D,
        "log_odds": EffectUnit("log odds ratios", math.pi / math.sqrt(3)),  # the logistic's SD
        "fisher_z": EffectUnit("Fisher's z", 0.5),  # z = asinh(d/2) for two equal groups
    }
)


@dataclass(frozen=True)
class ScaledCauchyPrior(CauchyPrior):
    """μ ~ Cauchy(0, rscale · unit_size), so that `rscale` is in units of Cohen's d."""

    unit_size: float

    @property
    @override
    def report_phrase(self) -> str:
        return f"a Cauchy prior with scale {self.rscale * self.unit_size:.3g} on the mean effect"

    @override
    def compute_log_density(self, theta: Array) -> Array:
        return super().compute_log_density(theta / self.unit_size)


class TauPrior(ABC):
    """A prior on τ, the SD of the studies' true effects.

    It is integrated over an unbounded coordinate: the log of the distance from the lower bound or,
    if there is an upper bound too, the logit.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """The distribution's name, for labels and reports."""

    @property
    @abstractmethod
    def identity(self) -> Hashable:
        """A key that is equal only for identical priors."""

    @property
    @abstractmethod
    def typical_value(self) -> float:
        """A positive τ, within a few orders of magnitude of the prior's mass."""

    @property
    def support(self) -> Interval:
        return 0.0, np.inf

    @abstractmethod
    def compute_log_density(self, tau: Array) -> Array:
        """Compute the log density of `tau`, up to a constant."""

    def to_tau(self, coordinates: Array) -> Array:
        low, high = self.support
        if high == np.inf:
            return low + np.exp(coordinates)
        return np.asarray(low + (high - low) * expit(coordinates))

    def compute_coordinate_log_density(self, coordinates: Array) -> Array:
        """Compute the log density of `coordinates`, up to a constant."""
        log_density = self.compute_log_density(self.to_tau(coordinates))
        if self.support[1] == np.inf:
            return log_density + coordinates
        return np.asarray(log_density + log_expit(coordinates) + log_expit(-coordinates))

    def find_coordinate_range(self, min_tau: float, max_tau: float) -> Interval:
        """Find coordinates that enclose the prior's mass and a likelihood's range of τ."""
        low, high = self.support
        start = math.log(min(min_tau, self.typical_value))
        if high == np.inf:
            end = math.log(max(max_tau, self.typical_value))
            return start - _COORDINATE_MARGIN, end + _COORDINATE_MARGIN
        return min(start - math.log(high - low), 0) - _COORDINATE_MARGIN, _COORDINATE_MARGIN

    def compute_log_mass(self, coordinate_range: Interval) -> tuple[float, float]:
        """Compute the constant that `compute_coordinate_log_density` omits, and its error."""
        integral = compute_log_integral(self.compute_coordinate_log_density, *coordinate_range)
        return float(integral.log_value), float(integral.error)


@dataclass(frozen=True)
class InverseGammaTauPrior(TauPrior):
    """τ ~ InverseGamma(1, tau_scale · unit_size), so that `tau_scale` is in units of Cohen's d."""

    tau_scale: float = DEFAULT_TAU_SCALE
    unit_size: float = 1.0

    @property
    @override
    def name(self) -> str:
        return f"InverseGamma(1, {self.typical_value:.3g})"

    @property
    @override
    def identity(self) -> Hashable:
        return self

    @property
    @override
    def typical_value(self) -> float:
        return self.tau_scale * self.unit_size

    @override
    def compute_log_density(self, tau: Array) -> Array:
        return -2 * np.log(tau) - self.typical_value / tau


@dataclass(frozen=True, eq=False)
class InformedTauPrior(TauPrior):
    """A user's distribution, truncated to positive values."""

    prior: InformedPrior

    @property
    @override
    def name(self) -> str:
        return self.prior.label.removeprefix("prior=")

    @property
    @override
    def identity(self) -> Hashable:
        return self.prior.identity

    @property
    @override
    def typical_value(self) -> float:
        return float(np.abs(self.prior.centres).max()) or DEFAULT_TAU_SCALE

    @property
    @override
    def support(self) -> Interval:
        low, high = self.prior.support
        return max(low, 0.0), high

    @override
    def compute_log_density(self, tau: Array) -> Array:
        return self.prior.compute_log_density(tau)
