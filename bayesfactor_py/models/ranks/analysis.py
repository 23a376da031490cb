"""The rank-sum and signed-rank tests (van Doorn, Ly, Marsman and Wagenmakers, 2020).

Latent values are N(±δ/2, 1) for two samples, and N(δ, 1) for one sample or for differences. The
likelihood of δ is the probability that they fall in the observed order, with the observed signs.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, override

import numpy as np

from bayesfactor_py.design.groups import GroupSamples
from bayesfactor_py.errors import DataError
from bayesfactor_py.models.analysis import Draws
from bayesfactor_py.models.one_effect import LikelihoodPeak, LogBF
from bayesfactor_py.models.ranks.curve import LikelihoodCurve
from bayesfactor_py.models.ranks.ordering import RankOrdering
from bayesfactor_py.models.simple.base import SimpleTest
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.regions import Interval

_ROUNDING_ULPS = 9  # of the measurements; smaller differences are ties broken by subtraction
_UNPLOTTED_TAIL_MASS = 0.1  # of a Cauchy-tailed posterior, whose full range would hide its mode


@dataclass(frozen=True, eq=False)
class RankedSamples:
    """Observed values, the shift `mu` under the null, and their order after subtracting it."""

    groups: GroupSamples
    mu: float
    ordering: RankOrdering
    _curves: dict[Interval, LikelihoodCurve] = field(default_factory=dict)

    @classmethod
    def from_groups(cls, groups: GroupSamples, mu: float) -> RankedSamples:
        is_two_sample = groups.design == "two-sample"
        return cls(
            groups,
            mu,
            _build_two_sample_ordering(groups, mu)
            if is_two_sample
            else _build_signed_ordering(groups, mu),
        )

    def get_likelihood_curve(self, effect_range: Interval) -> LikelihoodCurve:
        """Return the likelihood over `effect_range`, cached for reuse across prior scales."""
        if effect_range not in self._curves:
            self._curves[effect_range] = LikelihoodCurve.from_ordering(self.ordering, effect_range)
        return self._curves[effect_range]


def _build_two_sample_ordering(groups: GroupSamples, mu: float) -> RankOrdering:
    groups.require_both_groups("A rank test")
    values = groups.values
    if mu:
        rounding_errors = _ROUNDING_ULPS * groups.epsilon * (np.abs(values) + abs(mu))
        values = _rank_with_tolerance(values - mu * groups.is_first_group, rounding_errors)
    if values.min() == values.max():
        raise DataError("All the values are tied, so they have no order. Check the columns.")
    return RankOrdering.from_values(values, groups.is_first_group, is_signed=False)


def _build_signed_ordering(groups: GroupSamples, mu: float) -> RankOrdering:
    differences = groups.values - mu
    magnitudes = groups.magnitudes if groups.design == "paired" else np.abs(groups.values)
    # Prepend a zero, so that differences within rounding error of zero tie with it.
    rounding_errors = _ROUNDING_ULPS * groups.epsilon * (magnitudes + abs(mu))
    magnitude_ranks = _rank_with_tolerance(
        np.r_[0, np.abs(differences)], np.r_[0, rounding_errors]
    )[1:]
    is_nonzero = magnitude_ranks > 0
    if not is_nonzero.any():
        raise DataError(
            f"None of the {len(magnitude_ranks)} complete values or differences departs from "
            f"{mu:g}, so there are no signs to rank. Check the columns."
        )
    return RankOrdering.from_values(
        magnitude_ranks[is_nonzero], differences[is_nonzero] > 0, is_signed=True
    )


def _rank_with_tolerance(values: Array, rounding_errors: Array) -> Array:
    """Compute dense 0-based ranks, with values within `rounding_errors` treated as tied.

    For example, 0.3 − 0.2 is tied with 0.2 − 0.1.
    """
    order = values.argsort(kind="stable")
    rounding_errors = rounding_errors[order]
    is_increase = np.diff(values[order]) > np.maximum(rounding_errors[1:], rounding_errors[:-1])
    ranks = np.empty(len(values))
    ranks[order] = np.r_[0, is_increase.cumsum()]
    return ranks


@dataclass(frozen=True, eq=False, kw_only=True)
class RankTest(SimpleTest):
    """Ranked samples, and a prior on the latent effect size δ."""

    symbol: ClassVar[str] = "d"
    effect_name: ClassVar[str] = "Latent effect size δ"

    samples: RankedSamples

    @property
    @override
    def kind(self) -> str:
        return "BFsignedRank, latent normal" if self._is_signed else "BFrankSum, latent normal"

    @property
    @override
    def name(self) -> str:
        if self._is_signed:
            return f"{self.samples.groups.design} signed-rank test, on latent normal values,"
        return "rank-sum test, on latent normal values,"

    @property
    @override
    def null_label(self) -> str:
        return f"Null, shift = {self.samples.mu:.12g}"

    @property
    def _is_signed(self) -> bool:
        return self.samples.ordering.is_signed

    @override
    def describe_direction(self, is_above: bool) -> str:
        return self.samples.groups.format_direction(is_above, self.samples.mu)

    @override
    def format_notes(self) -> list[str]:
        ordering = self.samples.ordering
        notes = list(self.samples.groups.notes)
        if zero_count := len(self.samples.groups.values) - ordering.counts.sum():
            notes.append(f"{zero_count:,} with no difference left out")
        statistic, max_statistic = ordering.compute_rank_statistic()
        symbol = "V" if self._is_signed else "U"
        correlation = 2 * statistic / max_statistic - 1
        notes.append(f"{symbol} = {statistic:,.15g}, rank-biserial r = {correlation:.3f}")
        if np.isfinite(ordering.find_plateau_bounds()).any():
            notes.append("The ranks set no limit on the effect's size, so its tail is the prior's.")
        return notes

    @override
    def has_same_data(self, other: RankTest) -> bool:
        return np.array_equal(self.samples.ordering.counts, other.samples.ordering.counts)

    @property
    @override
    def plot_quantile_levels(self) -> Interval:
        low, high = super().plot_quantile_levels
        is_flat_below, is_flat_above = np.isfinite(self.samples.ordering.find_plateau_bounds())
        return (
            _UNPLOTTED_TAIL_MASS if is_flat_below else low,
            1 - _UNPLOTTED_TAIL_MASS if is_flat_above else high,
        )

    @override
    def estimate_peak(self) -> LikelihoodPeak:
        return self.samples.ordering.estimate_peak()

    @cached_property
    def _curve(self) -> LikelihoodCurve:
        relevant_effects = self.find_relevant_effects()
        return self.samples.get_likelihood_curve((min(relevant_effects), max(relevant_effects)))

    @override
    def compute_log_ratio(self, theta: Array) -> Array:
        return self._curve.compute_log_ratio(theta)

    @override
    def compute_log_bf(self, index: int) -> LogBF:
        value, error = super().compute_log_bf(index)
        return LogBF(value, error + self._curve.error)

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        return "n", np.arange(1 if self._is_signed else 2, len(self.samples.groups.values) + 1)

    @override
    def take_first_observations(self, count: int) -> RankTest:
        subsample = RankedSamples.from_groups(
            self.samples.groups.take_first_observations(count), self.samples.mu
        )
        return replace(self, samples=subsample)

    @override
    def sample_posterior(self, index: int, draw_count: int, rng: np.random.Generator) -> Draws:
        return Draws.from_columns({"delta": self.sample_theta(index, draw_count, rng)})
