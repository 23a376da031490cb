"""Two normal samples with variances 2ρσ² and 2(1 − ρ)σ², where p(μ, σ²) ∝ 1/σ².

Given ρ, this is the ordinary t test with other weights, and δ = (μ₁ − μ₂)/σ. Everything here is a
function of s = log(σ₁/σ₂), which is half the log odds of ρ.
"""

import math
from dataclasses import dataclass
from itertools import compress
from typing import ClassVar, override

import numpy as np
from scipy import special

from bayesfactor_py.design.cells import standardise_columns
from bayesfactor_py.design.groups import GroupSamples
from bayesfactor_py.errors import DataError
from bayesfactor_py.models.covariance.rounding import (
    TIE_TOLERANCE,
    compute_rounding_variance,
    format_rounding_note,
)
from bayesfactor_py.models.simple.correlation import StretchedBetaPrior
from bayesfactor_py.models.simple.samples import summarise_one_sample
from bayesfactor_py.models.simple.t_likelihood import TLikelihood
from bayesfactor_py.numerics.arrays import Array, Ints, Mask

DEFAULT_VARIANCE_RSCALE = 2 / 3
"""ρ ~ Beta(3/2, 3/2), under which one SD is within three times the other 90% of the time."""


class VarianceFractionPrior(StretchedBetaPrior):
    """ρ ~ Beta(1/rscale, 1/rscale). As 2ρ − 1 = tanh s, this is the stretched beta prior."""

    report_template: ClassVar[str] = (
        "a Beta({0:.3g}, {0:.3g}) prior on the first group's share of variance"
    )

    @property
    @override
    def report_phrase(self) -> str:
        return self.report_template.format(1 / self.rscale)


@dataclass(frozen=True, eq=False)
class HeteroscedasticSamples:
    """Each sample's size, mean and SD, shape (2,), and the difference of means minus `mu`.

    A sample that `is_constant` has the SD of rounding to the data's resolution.
    """

    groups: GroupSamples
    mu: float
    sizes: Array
    means: Array
    sds: Array
    difference: float
    is_constant: Mask
    allows_constant: bool

    @classmethod
    def from_groups(
        cls, groups: GroupSamples, mu: float, *, allows_constant: bool = False
    ) -> HeteroscedasticSamples:
        """Summarise `groups`. With `allows_constant`, one of the two may have identical values."""
        samples = [groups.values[groups.is_first_group], groups.values[~groups.is_first_group]]
        rounding_sds = _compute_rounding_sds(groups) if allows_constant else np.zeros(2)
        sds = [
            rounding_sd or _compute_group_sd(values, name)
            for rounding_sd, values, name in zip(rounding_sds, samples, groups.names, strict=True)
        ]
        origin = groups.values[0]  # subtracted first, to avoid cancellation with a large mean
        means = np.array([(values - origin).mean() for values in samples])
        sizes = np.array([len(values) for values in samples], float)
        difference = means[0] - means[1] - mu
        is_constant = rounding_sds > 0
        return cls(
            groups,
            mu,
            sizes,
            means + origin,
            np.array(sds),
            difference,
            is_constant,
            allows_constant,
        )

    def take_first_observations(self, count: int) -> HeteroscedasticSamples:
        """Return the summary of the first `count` observations."""
        return HeteroscedasticSamples.from_groups(
            self.groups.take_first_observations(count),
            self.mu,
            allows_constant=self.allows_constant,
        )

    def get_sequential_steps(self) -> tuple[str, Ints]:
        """Return the unit "n", and the sample sizes at which each group can have two values."""
        return "n", np.arange(4, len(self.groups.values) + 1)

    def has_same_data(self, other: HeteroscedasticSamples) -> bool:
        """Return whether both summarise the same samples, up to rounding."""
        statistics = np.r_[self.sizes, self.means, self.sds]
        other_statistics = np.r_[other.sizes, other.means, other.sds]
        return np.allclose(statistics, other_statistics, rtol=1e-9, atol=0)

    @property
    def df(self) -> float:
        return float(self.sizes.sum() - 2)

    @property
    def log_sd_ratio(self) -> float:
        """The sample estimate of s."""
        return math.log(self.sds[0]) - math.log(self.sds[1])

    def format_notes(self) -> list[str]:
        """Return the notes printed below the table."""
        first_name, second_name = self.groups.names
        first_sd, second_sd = self.sds * ~self.is_constant
        sds = f"SD = {first_sd:.4g} for {first_name} and {second_sd:.4g} for {second_name}"
        return [*self.groups.notes, sds]

    def format_rounding_notes(self) -> list[str]:
        """Return a sentence on the constant sample, if there is one."""
        names = compress(self.groups.names, self.is_constant)
        return [format_rounding_note(repr(name)) for name in names]

    def compute_welch_t(self) -> tuple[float, float]:
        """Compute Welch's t and its degrees of freedom."""
        standard_errors = self.sds * ~self.is_constant / np.sqrt(self.sizes)
        difference_se = math.hypot(*standard_errors)
        return self.difference / difference_se, 1 / float(
            (standard_errors / difference_se) ** 4 @ (1 / (self.sizes - 1))
        )

    def compute_log_variances(self, s: Array) -> Array:
        """Compute log(σ₁²/σ²) and log(σ₂²/σ²), shape (2, n), for a vector of s."""
        return _compute_log_variances(s)

    def condition_on_log_sd_ratio(self, s: Array) -> tuple[TLikelihood, Array, Array]:
        """Return the t likelihood, log pooled SD and log likelihood at δ = 0, for each `s`."""
        return condition_samples(self.sizes, np.log(self.sds)[:, None], self.difference, s)


def _compute_log_variances(s: Array) -> Array:
    return np.asarray(math.log(2) + special.log_expit(2 * np.array([s, -s])))


def condition_samples(
    sizes: Array, log_sds: Array, difference: Array | float, s: Array
) -> tuple[TLikelihood, Array, Array]:
    """As `condition_on_log_sd_ratio`; `log_sds` (2, 1 or n) and `difference` may vary with `s`."""
    df = sizes.sum() - 2
    log_variances = _compute_log_variances(s)
    log_sizes = np.log(sizes)[:, None]
    log_squares = np.log(sizes - 1)[:, None] + 2 * log_sds
    log_sd = (np.logaddexp(*(log_squares - log_variances)) - math.log(df)) / 2
    n = np.exp(-np.logaddexp(*(log_variances - log_sizes)))
    t = difference * np.exp(-log_sd) * np.sqrt(n)
    log_precision = np.logaddexp(*(log_sizes - log_variances))  # of the common mean
    log_residual_ss = 2 * (log_sd - log_sds.max(axis=0)) + np.log1p(t * t / df)
    null_log_likelihood = -(sizes @ log_variances + log_precision + (df + 1) * log_residual_ss) / 2
    return TLikelihood(t, n, np.full(len(s), df)), log_sd, null_log_likelihood


def _compute_rounding_sds(groups: GroupSamples) -> Array:
    """Return the rounding SD for a constant sample beside one that varies, and otherwise 0."""
    masks = [groups.is_first_group, ~groups.is_first_group]
    if min(mask.sum() for mask in masks) < 2 or not np.ptp(groups.values):
        return np.zeros(2)
    values, _, sd = standardise_columns(groups.values)
    is_constant = np.array([values[mask].std(ddof=1) < TIE_TOLERANCE for mask in masks])
    if is_constant.sum() != 1:
        return np.zeros(2)
    return np.asarray(is_constant * sd * np.sqrt(compute_rounding_variance(values)))


def _compute_group_sd(values: Array, name: str) -> float:
    try:
        return summarise_one_sample(values, values[0] if len(values) else 0).sd
    except DataError:
        raise DataError(
            f"The {len(values)} values of {name!r} do not vary, so its variance is undetermined. "
            "Each group needs two different values; if it has no more, use ttestBF with "
            "equal_var=True, or rank_test."
        ) from None
