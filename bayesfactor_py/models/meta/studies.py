"""Studies whose true effects are drawn from N(μ, τ²), and their likelihood of μ and τ."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, override

import numpy as np

from bayesfactor_py.design.dataset import format_rows_note
from bayesfactor_py.models.meta.conditional import (
    ConditionalLikelihood,
    InterpolatedConditional,
    NormalConditional,
)
from bayesfactor_py.models.simple.samples import PublishedStudies
from bayesfactor_py.models.simple.t_likelihood import TLikelihood
from bayesfactor_py.numerics.arrays import Array, iter_batches

_ARRAYS_PER_STUDY = 4  # temporaries, for sizing batches
_INTERPOLATION_MARGIN = 9  # in widths; the likelihood falls by a factor of e⁴⁰ or more within it
_MAX_MODE_RATIO = 1.5  # a study's most likely δ is under √2 times t/√n


class Studies(ABC):
    """The data of a meta-analysis."""

    kind: ClassVar[str]
    test_name: ClassVar[str]  # in a report

    @property
    @abstractmethod
    def normal_approximation(self) -> NormalStudies:
        """Each study's estimate and standard error."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def compute_log_likelihood(self, effects: Array, tau: Array) -> Array:
        """Compute the log likelihood, up to a constant, of `effects` (n, τ) and `tau` (τ,)."""

    @abstractmethod
    def condition_on_tau(self, tau: Array, anchors: Array) -> ConditionalLikelihood:
        """Return the likelihood at each `tau`, accurate around its mode and the μ in `anchors`."""

    @abstractmethod
    def take_first_studies(self, count: int) -> Self:
        """Return the first `count` studies."""

    @abstractmethod
    def has_same_data(self, other: Any) -> bool:
        """Return whether other studies of the same `kind` are these, in any order."""

    @abstractmethod
    def format_notes(self) -> list[str]:
        """Return the notes on the data that are printed below the table."""


@dataclass(frozen=True, eq=False)
class NormalStudies(Studies):
    """Estimates with known standard errors: yᵢ ~ N(μ, seᵢ² + τ²)."""

    kind: ClassVar[str] = "meta-analysis"
    test_name: ClassVar[str] = "meta-analysis"

    estimates: Array
    standard_errors: Array
    labels: tuple[str, ...] = ()
    dropped_count: int = 0

    @property
    @override
    def normal_approximation(self) -> NormalStudies:
        return self

    @override
    def __len__(self) -> int:
        return len(self.estimates)

    @override
    def compute_log_likelihood(self, effects: Array, tau: Array) -> Array:
        conditional = self.condition_on_tau(tau, effects)
        z = (effects - conditional.location) / conditional.width
        return conditional.log_peak - z**2 / 2

    @override
    def condition_on_tau(self, tau: Array, anchors: Array | None = None) -> NormalConditional:
        location, width, log_peak = np.empty((3, len(tau)))
        for batch in iter_batches(len(tau), _ARRAYS_PER_STUDY * len(self)):
            precision = 1 / (self.standard_errors**2 + tau[batch, None] ** 2)
            total = precision.sum(axis=1)
            location[batch] = precision @ self.estimates / total
            width[batch] = total**-0.5
            residuals = self.estimates - location[batch, None]
            log_peak[batch] = (np.log(precision) - precision * residuals**2).sum(axis=1) / 2
        return NormalConditional(location, width, log_peak)

    def compute_cochran_q(self) -> float:
        """Compute the sum of squared z scores around the fixed-effect estimate."""
        precision = self.standard_errors**-2
        residuals = self.estimates - precision @ self.estimates / precision.sum()
        return float(precision @ residuals**2)

    @override
    def take_first_studies(self, count: int) -> Self:
        return replace(
            self,
            estimates=self.estimates[:count],
            standard_errors=self.standard_errors[:count],
            labels=self.labels[:count],
        )

    @override
    def has_same_data(self, other: NormalStudies) -> bool:
        rows = sorted(zip(self.estimates, self.standard_errors, strict=True))
        return rows == sorted(zip(other.estimates, other.standard_errors, strict=True))

    @override
    def format_notes(self) -> list[str]:
        return [format_rows_note(len(self), self.dropped_count, "studies")]


@dataclass(frozen=True, eq=False)
class TStudies(Studies):
    """t statistics, each with its exact noncentral t likelihood."""

    kind: ClassVar[str] = PublishedStudies.kind
    test_name: ClassVar[str] = "meta-analytic t test"

    likelihood: TLikelihood

    @cached_property
    @override
    def normal_approximation(self) -> NormalStudies:
        t = self.likelihood.t
        n = self.likelihood.n
        df = self.likelihood.df
        # The normal approximation to the noncentral t distribution, which is linear in δ.
        estimates = t * (1 - 1 / (4 * df)) / np.sqrt(n)
        return NormalStudies(estimates, np.sqrt((1 + t**2 / (2 * df)) / n))

    @override
    def __len__(self) -> int:
        return len(self.likelihood)

    @override
    def compute_log_likelihood(self, effects: Array, tau: Array) -> Array:
        return self.likelihood.compute_random_effects_log_likelihood(effects, tau)

    @override
    def condition_on_tau(self, tau: Array, anchors: Array) -> InterpolatedConditional:
        approximation = self.normal_approximation.condition_on_tau(tau)
        study_effects = self.likelihood.t / np.sqrt(self.likelihood.n)
        covered = np.concatenate([anchors, study_effects, _MAX_MODE_RATIO * study_effects])
        # The log likelihood's curvature is at least half of the approximation's.
        margin = _INTERPOLATION_MARGIN * np.sqrt(2) * approximation.width
        return InterpolatedConditional.from_function(
            partial(self.compute_log_likelihood, tau=tau),
            location=approximation.location,
            width=approximation.width,
            low=covered.min() - margin,
            high=covered.max() + margin,
            scale=2 * np.hypot(1, tau),  # no study's log likelihood has a singularity nearer to 0
        )

    @override
    def take_first_studies(self, count: int) -> Self:
        return replace(self, likelihood=self.likelihood.take_first_studies(count))

    @override
    def has_same_data(self, other: TStudies) -> bool:
        return self.likelihood.has_same_data(other.likelihood)

    @override
    def format_notes(self) -> list[str]:
        return PublishedStudies(self.likelihood).format_notes()
