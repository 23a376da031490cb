"""Kendall's τ (van Doorn, Ly, Marsman and Wagenmakers, 2018).

S, the concordant minus the discordant pairs, is divided by its SD under independence. The result
is taken as N(1.5 τ √n, 1). The prior is the one that a stretched beta on ρ = sin(πτ/2) implies.

Ties change the null SD of τ-b. The statistic uses the SD with ties, so that it is still standard
normal under the null, and its mean is scaled alike, so that τ is still on the scale of τ-b. Where
most values of both variables are tied, that SD is widened for the statistic's long tail.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, override

import numpy as np
from scipy import special
lazy from scipy.stats import kendalltau, rankdata

from bayesfactor_py.models.analysis import Draws
from bayesfactor_py.models.one_effect import EffectScale, LikelihoodPeak
from bayesfactor_py.models.simple.base import SimpleTest
from bayesfactor_py.models.simple.correlation import FISHER_Z, MIN_PAIRS, validate_pairs
from bayesfactor_py.models.simple.informed import Distribution, select_prior
from bayesfactor_py.models.simple.priors import DefaultPrior, EffectPrior
from bayesfactor_py.models.simple.sparse_ties import compute_tail_shrinkage
from bayesfactor_py.numerics.arrays import Array, Ints


class YokedPrior(DefaultPrior):
    """The density of τ is proportional to cos(πτ/2)^(2/rscale − 1), and θ is atanh τ."""

    report_template: ClassVar[str] = (
        "the prior on τ that a stretched beta of width {:.3g} on ρ implies"
    )

    @override
    def compute_log_density(self, theta: Array) -> Array:
        # With g = (1 − |τ|)/2 the cosine is sin(πg), which stays accurate as τ approaches ±1.
        log_gap = special.log_expit(-2 * np.abs(theta))
        log_cosine = math.log(math.pi) + log_gap + np.log(np.sinc(np.exp(log_gap)))
        return np.asarray((2 / self.rscale - 1) * log_cosine + FISHER_Z.compute_log_jacobian(theta))


def build_tau_prior(rscale: float, distribution: Distribution = None) -> EffectPrior:
    """Build the prior on τ: `distribution`, or the yoked prior if that is None."""
    return select_prior(YokedPrior(rscale), distribution, FISHER_Z)


class SampleTau(NamedTuple):
    """τ-b of n pairs, and the statistic, whose mean is `slope` times τ."""

    n: int
    tau: float
    statistic: float
    slope: float

    @classmethod
    def from_pairs(cls, pairs: Array) -> SampleTau:
        """Compute τ-b and the statistic from y and x, shape (2, n)."""
        validate_pairs(pairs)
        n = pairs.shape[1]
        tau = float(kendalltau(*pairs, method="asymptotic").statistic)
        y, x = (_compute_untied_fractions(values) for values in pairs)
        # Under permutation, the variance of S has a part from pairs and a part from triples.
        pair_count = n * (n - 1) / 2
        variance = pair_count * (y.pairs * x.pairs + 2 * (n - 2) / 9 * y.triples * x.triples)
        null_sd = math.sqrt(variance / (y.pairs * x.pairs)) / pair_count
        untied_sd = math.sqrt((2 * n + 5) / (9 * pair_count))
        if max(y.pairs, x.pairs) < 1:  # without ties, ranks have no skewness
            null_sd /= compute_tail_shrinkage(rankdata(pairs, axis=1), tau / null_sd)
        return cls(n, tau, tau / null_sd, slope=1.5 * math.sqrt(n) * untied_sd / null_sd)


class _UntiedFractions(NamedTuple):
    """The fractions of pairs, and of triples, whose values are not all equal."""

    pairs: float
    triples: float


def _compute_untied_fractions(values: Array) -> _UntiedFractions:
    n = len(values)
    tie_sizes = np.unique(values, return_counts=True)[1]
    tied_pairs = tie_sizes / n * (tie_sizes - 1) / (n - 1)
    return _UntiedFractions(1 - tied_pairs.sum(), 1 - float(tied_pairs @ (tie_sizes - 2)) / (n - 2))


@dataclass(frozen=True, eq=False, kw_only=True)
class KendallTest(SimpleTest):
    """Pairs (2, n), their τ, and a prior."""

    kind: ClassVar[str] = "BFcorrelation, Kendall"
    symbol: ClassVar[str] = "tau"
    effect_name: ClassVar[str] = "Kendall's τ"

    sample: SampleTau
    pairs: Array
    description: tuple[str, ...] = ()

    @property
    @override
    def name(self) -> str:
        return "test of Kendall's τ"

    @property
    @override
    def null_label(self) -> str:
        return "Null, tau = 0"

    @property
    @override
    def scale(self) -> EffectScale:
        return FISHER_Z

    @override
    def format_notes(self) -> list[str]:
        return [*self.description, f"tau-b = {self.sample.tau:.3f}"]

    @override
    def has_same_data(self, other: KendallTest) -> bool:
        return np.allclose(self.sample, other.sample, rtol=1e-9, atol=0)

    @override
    def estimate_peak(self) -> LikelihoodPeak:
        width = 1 / self.sample.slope
        estimate = self.sample.statistic * width
        # The likelihood may be maximal at a bound, where θ is infinite.
        clipped_estimate = math.copysign(min(abs(estimate), 1 / (1 + width)), estimate)
        return LikelihoodPeak(math.atanh(clipped_estimate), width / (1 - clipped_estimate**2))

    @override
    def compute_log_ratio(self, theta: Array) -> Array:
        mean = self.sample.slope * np.tanh(theta)
        return mean * (self.sample.statistic - mean / 2)

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        return "n", np.arange(MIN_PAIRS, self.sample.n + 1)

    @override
    def take_first_observations(self, count: int) -> KendallTest:
        pairs = self.pairs[:, :count]
        return replace(self, sample=SampleTau.from_pairs(pairs), pairs=pairs, description=())

    @override
    def sample_posterior(self, index: int, draw_count: int, rng: np.random.Generator) -> Draws:
        return Draws.from_columns({"tau": np.tanh(self.sample_theta(index, draw_count, rng))})
