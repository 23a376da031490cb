"""The interface between a distribution of the units' effects and the integration over μ and σ."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from bayesfactor_py.models.name_letter.units import UnitLikelihoods
from bayesfactor_py.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Hierarchy(ABC):
    """Units whose effects α are independent, given a location μ and a scale σ."""

    distribution: ClassVar[str]  # the value of the argument of `nle_test`
    kind: ClassVar[str]  # the printed type of the Bayes factor
    method_description: ClassVar[str]  # a sentence for the report
    relative_noise: ClassVar[float]  # of log L, relative to its variation over a surface's patch

    units: UnitLikelihoods

    def __len__(self) -> int:
        return len(self.units.centre)

    def take_units(self, unit_slice: slice) -> Self:
        """Return the hierarchy of the units in `unit_slice`."""
        return replace(self, units=self.units.take_units(unit_slice))

    @property
    def sigma_resolution(self) -> float:
        """The σ below which the likelihood hardly changes: the narrowest unit's width."""
        return float(self.units.width.min())

    @property
    def model_key(self) -> Hashable:
        """A key that is equal for the same model of the data."""
        return self.distribution, self.units.model_key

    @abstractmethod
    def format_distribution(self) -> str:
        """Return the distribution's description for the printed notes."""

    @abstractmethod
    def compute_log_likelihood(self, mu: Array, sigma: Array) -> Array:
        """Compute log L, with every α integrated out, at μ of shape (s, m) and σ of shape (s,).

        The m means for one σ should be close together, because they may share quadrature nodes.
        """

    def approximate_log_likelihood(self, mu: Array, sigma: Array) -> Array:
        """Compute log L at points (n,), accurately enough to select initial panels."""
        return self.compute_log_likelihood(mu[:, None], sigma)[:, 0]

    @abstractmethod
    def sample_effects(self, mu: Array, sigma: Array, rng: np.random.Generator) -> Array:
        """Sample each unit's α given draws (n,) of `mu` and `sigma`; shape (n, units)."""
