"""The data of a t test: one sample, pairs, two samples, or published studies.

Each class provides a likelihood of δ, and defines the model's other parameters.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, override

import numpy as np

from bayesfactor_py.design.groups import GroupSamples
from bayesfactor_py.errors import DataError
from bayesfactor_py.models.simple.t_likelihood import TLikelihood
from bayesfactor_py.numerics.arrays import Array, Ints

_CONSTANT_DATA_TOLERANCE = 4e-15  # relative residuals below this are rounding error


class TTestSamples(ABC):
    """The data of a t test."""

    kind: ClassVar[str]  # R's name for the test

    @property
    @abstractmethod
    def design(self) -> str:
        """One of "one-sample", "paired", "two-sample" and "meta-analytic"."""

    @property
    @abstractmethod
    def null_label(self) -> str: ...

    @property
    @abstractmethod
    def likelihood(self) -> TLikelihood: ...

    @abstractmethod
    def format_notes(self) -> list[str]:
        """Return the notes printed below the table."""

    @abstractmethod
    def has_same_data(self, other: TTestSamples) -> bool:
        """Return whether both hold the same observations."""

    @abstractmethod
    def get_sequential_steps(self) -> tuple[str, Ints]:
        """Return the unit of sample size, and the sample sizes at which t is defined."""

    @abstractmethod
    def take_first_observations(self, count: int) -> TTestSamples:
        """Return the first `count` units of `get_sequential_steps`."""


@dataclass(frozen=True, eq=False)
class PublishedStudies(TTestSamples):
    """Studies of which only the t statistics and sizes are known."""

    kind: ClassVar[str] = "BFmetat, JZS"

    statistics: TLikelihood

    @property
    @override
    def design(self) -> str:
        return "meta-analytic"

    @property
    @override
    def null_label(self) -> str:
        return "Null, d = 0"

    @property
    @override
    def likelihood(self) -> TLikelihood:
        return self.statistics

    @override
    def format_notes(self) -> list[str]:
        return [f"{len(self.statistics):,} studies"]

    @override
    def has_same_data(self, other: TTestSamples) -> bool:
        return isinstance(other, PublishedStudies) and self.statistics.has_same_data(
            other.statistics
        )

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        return "studies", np.arange(1, len(self.statistics) + 1)

    @override
    def take_first_observations(self, count: int) -> PublishedStudies:
        return PublishedStudies(self.statistics.take_first_studies(count))


class TTestSummary(NamedTuple):
    """The sufficient statistics of raw data for a t test."""

    likelihood: TLikelihood
    sd: float  # pooled


@dataclass(frozen=True, eq=False)
class RawSamples(TTestSamples):
    """Observed values, and `mu`: their mean, or their difference of means, under the null."""

    groups: GroupSamples
    mu: float
    summary: TTestSummary

    @abstractmethod
    def sample_means(
        self, delta: Array, sigma: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Sample the means given draws of `delta` and `sigma`, under R's column names."""

    @property
    @override
    def design(self) -> str:
        return self.groups.design

    @property
    @override
    def likelihood(self) -> TLikelihood:
        return self.summary.likelihood

    @override
    def format_notes(self) -> list[str]:
        statistic = f"t({self.likelihood.df[0]:,.0f}) = {self.likelihood.t[0]:.3f}"
        return [*self.groups.notes, statistic]

    @override
    def has_same_data(self, other: TTestSamples) -> bool:
        if not isinstance(other, RawSamples) or other.kind != self.kind:
            return False
        return np.array_equal(np.sort(self.groups.values), np.sort(other.groups.values))

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        return "n", np.arange(2, len(self.groups.values) + 1)

    @override
    def take_first_observations(self, count: int) -> RawSamples:
        return build_samples(self.groups.take_first_observations(count), self.mu)


class OneSample(RawSamples):
    """One sample, or the differences of pairs."""

    kind: ClassVar[str] = "BFoneSample, JZS"

    @property
    @override
    def null_label(self) -> str:
        return f"Null, mu = {self.mu:.12g}"

    @override
    def sample_means(
        self, delta: Array, sigma: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        return {"mu": self.mu + delta * sigma}


class TwoSamples(RawSamples):
    """Two independent samples with one variance."""

    kind: ClassVar[str] = "BFindepSample, JZS"

    @property
    @override
    def null_label(self) -> str:
        return f"Null, mu1-mu2 = {self.mu:.12g}"

    @override
    def has_same_data(self, other: TTestSamples) -> bool:
        # The same values may be grouped differently, which changes t.
        return super().has_same_data(other) and self.likelihood.has_same_data(other.likelihood)

    @override
    def sample_means(
        self, delta: Array, sigma: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        values = self.groups.values
        difference = self.mu + delta * sigma
        midpoint = values.mean() - difference * (self.groups.is_first_group.mean() - 0.5)
        noise = sigma / math.sqrt(len(values)) * rng.standard_normal(len(delta))
        first_name, second_name = self.groups.names
        return {"mu": midpoint + noise, f"beta ({first_name} - {second_name})": difference}


def build_samples(groups: GroupSamples, mu: float) -> RawSamples:
    """Return the samples for a test of the mean, or of the difference of means, against `mu`."""
    if groups.design == "two-sample":
        return TwoSamples(groups, mu, _summarise_two_samples(groups, mu))
    return OneSample(groups, mu, summarise_one_sample(groups.values, mu))


def summarise_one_sample(values: Array, mu: float) -> TTestSummary:
    """Compute t against `mu`, and the SD."""
    observation_count = len(values)
    _require_degrees_of_freedom(observation_count, df=observation_count - 1)
    origin = values[0]  # subtracted first, to avoid cancellation with a large mean
    shifted = values - origin
    mean = shifted.sum() / observation_count
    return _build_summary(
        origin - mu + mean,
        shifted - mean,
        n=observation_count,
        df=observation_count - 1,
        reference_value=origin,
    )


def _summarise_two_samples(groups: GroupSamples, mu: float) -> TTestSummary:
    observation_count = len(groups.values)
    groups.require_both_groups("A t test")
    sizes = np.bincount(groups.is_first_group)  # the second group's, and then the first's
    _require_degrees_of_freedom(observation_count, df=observation_count - 2)
    origin = groups.values[0]
    shifted = groups.values - origin
    means = np.bincount(groups.is_first_group, shifted) / sizes
    residuals = shifted - means[groups.is_first_group.view(np.int8)]
    effective_n = sizes[0] * sizes[1] / observation_count
    return _build_summary(
        means[1] - means[0] - mu,
        residuals,
        n=effective_n,
        df=observation_count - 2,
        reference_value=origin,
    )


def _require_degrees_of_freedom(observation_count: int, df: int) -> None:
    if df < 1:
        raise DataError(
            f"{observation_count} complete observations leave no degrees of freedom. A t test "
            "needs at least 2 in one sample, 2 pairs, or 3 in two samples."
        )


def _build_summary(
    difference: float, residuals: Array, *, n: float, df: int, reference_value: float
) -> TTestSummary:
    """Compute t and the pooled SD. The rounding tolerance is relative to `reference_value`."""
    max_residual = float(np.abs(residuals).max())
    if max_residual <= _CONSTANT_DATA_TOLERANCE * max(abs(reference_value), abs(difference)):
        raise DataError(
            "The data are constant (within each group, or in their differences), so t is "
            "undefined. Check that these are the right columns."
        )
    scaled = residuals / max_residual  # prevents overflow and underflow of the squares
    sd = max_residual * math.sqrt(scaled @ scaled / df)
    t = difference / sd * math.sqrt(n)
    return TTestSummary(TLikelihood.from_statistic(t, n, df), sd)
