"""Priors on one effect, and the default ones, which are smooth and have a scale."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np

from bayesfactor_py.models.one_effect import (
    LikelihoodPeak,
    LogFunction,
    Quadrature,
    SmoothQuadrature,
)
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.regions import DoubleExponentialRule, Interval


class EffectPrior(ABC):
    """A prior on an effect, as a density of θ."""

    @property
    @abstractmethod
    def label(self) -> str:
        """The prior's part of a model's label."""

    @property
    @abstractmethod
    def report_phrase(self) -> str:
        """The prior's description in a report sentence."""

    @property
    @abstractmethod
    def identity(self) -> Hashable:
        """A key that is equal only for identical priors."""

    @property
    def support(self) -> Interval:
        """The range of the effect, in the user's units, outside which it has no mass."""
        return -np.inf, np.inf

    @property
    def centres(self) -> Array:
        """θ at the centre of the prior, or of each mixture component."""
        return np.zeros(1)

    @abstractmethod
    def compute_log_density(self, theta: Array) -> Array:
        """Compute the log density of `theta`, up to a constant."""

    @abstractmethod
    def build_quadrature(
        self, intervals: Sequence[Interval], log_ratio: LogFunction, peak: LikelihoodPeak
    ) -> Quadrature:
        """Build the quadrature of `log_ratio` against this prior over `intervals` of θ."""


@dataclass(frozen=True)
class DefaultPrior(EffectPrior):
    """A smooth prior with its mode at the null and scale `rscale`."""

    report_template: ClassVar[str]  # a format string with a placeholder for the scale

    rscale: float

    @property
    @override
    def label(self) -> str:
        return f"r={self.rscale:.3g}"

    @property
    @override
    def report_phrase(self) -> str:
        return self.report_template.format(self.rscale)

    @property
    @override
    def identity(self) -> Hashable:
        return self

    @override
    def build_quadrature(
        self, intervals: Sequence[Interval], log_ratio: LogFunction, peak: LikelihoodPeak
    ) -> Quadrature:
        pieces = DoubleExponentialRule.from_region(intervals, [0.0, peak.location], peak.width)
        return SmoothQuadrature(pieces, log_ratio, self.compute_log_density)
