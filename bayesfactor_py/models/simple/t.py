"""The JZS t test (Rouder, Speckman, Sun, Morey and Iverson, 2009), and its meta-analysis.

In every design, the samples (see `samples`) give a likelihood of the effect size δ
(see `t_likelihood`), which is averaged over a prior on δ.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, override

import numpy as np

from bayesfactor_py.models.analysis import Draws
from bayesfactor_py.models.g_prior import compute_single_g_evidence
from bayesfactor_py.models.one_effect import NULL, UNBOUNDED, LikelihoodPeak, LogBF
from bayesfactor_py.models.simple.base import SimpleTest
from bayesfactor_py.models.simple.informed import Distribution, select_prior
from bayesfactor_py.models.simple.priors import DefaultPrior, EffectPrior
from bayesfactor_py.models.simple.samples import RawSamples, TTestSamples
from bayesfactor_py.models.simple.t_likelihood import TLikelihood
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.evidence import Evidence


def compute_t_evidence(t: Array, n: Array, df: Array, rscale: Array | float) -> Evidence:
    """Compute two-sided Bayes factors under the Cauchy prior; `n` is the effective sample size."""
    total = df + t * t
    return compute_single_g_evidence(
        effect_df=1,
        residual_df=df,
        explained=t * t / total,
        unexplained=df / total,
        log_scale=np.log(n * rscale**2) / 2,
    )


class CauchyPrior(DefaultPrior):
    """δ ~ Cauchy(0, rscale), which is N(0, g) with g ~ InverseGamma(1/2, rscale²/2)."""

    report_template: ClassVar[str] = "a Cauchy prior with scale {:.3g} on the effect size δ"

    @override
    def compute_log_density(self, theta: Array) -> Array:
        return -np.log1p((theta / self.rscale) ** 2)

    def sample_g(self, delta: Array, rng: np.random.Generator) -> Array:
        """Sample g given draws of `delta`."""
        return (delta**2 + self.rscale**2) / rng.chisquare(2, len(delta))


def build_delta_prior(rscale: float, distribution: Distribution = None) -> EffectPrior:
    """Build the prior on δ: `distribution`, or the Cauchy prior if that is None."""
    return select_prior(CauchyPrior(rscale), distribution, UNBOUNDED)


@dataclass(frozen=True, eq=False, kw_only=True)
class TTest(SimpleTest):
    """Samples, the likelihood of δ that they give, and a prior on δ."""

    symbol: ClassVar[str] = "d"
    effect_name: ClassVar[str] = "Effect size δ"

    samples: TTestSamples

    @property
    def likelihood(self) -> TLikelihood:
        return self.samples.likelihood

    @property
    @override
    def kind(self) -> str:
        return self.samples.kind

    @property
    @override
    def name(self) -> str:
        return f"{self.samples.design} t test"

    @property
    @override
    def null_label(self) -> str:
        return self.samples.null_label

    @override
    def describe_direction(self, is_above: bool) -> str:
        if not isinstance(self.samples, RawSamples):
            return super().describe_direction(is_above)
        return self.samples.groups.format_direction(is_above, self.samples.mu)

    @override
    def format_notes(self) -> list[str]:
        return self.samples.format_notes()

    @override
    def has_same_data(self, other: TTest) -> bool:
        return self.samples.has_same_data(other.samples)

    @override
    def estimate_peak(self) -> LikelihoodPeak:
        return self.likelihood.estimate_peak()

    @override
    def compute_log_ratio(self, theta: Array) -> Array:
        return self.likelihood.compute_log_ratio(theta)

    @override
    def compute_log_bf(self, index: int) -> LogBF:
        likelihood = self.likelihood
        is_one_unrestricted = len(likelihood) == 1 and self.get_region(index) is None
        if not (is_one_unrestricted and isinstance(self.prior, CauchyPrior)):
            return super().compute_log_bf(index)
        # Given g, δ integrates out in closed form, and the integral over g is the cheaper one.
        evidence = compute_t_evidence(likelihood.t, likelihood.n, likelihood.df, self.prior.rscale)
        return LogBF(evidence.log_bf[0], evidence.error_bound[0])

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        return self.samples.get_sequential_steps()

    @override
    def take_first_observations(self, count: int) -> TTest:
        return replace(self, samples=self.samples.take_first_observations(count))

    @override
    def sample_posterior(self, index: int, draw_count: int, rng: np.random.Generator) -> Draws:
        delta = self.sample_theta(index, draw_count, rng)
        if not isinstance(self.samples, RawSamples):
            return Draws.from_columns({"delta": delta})
        variance = self.likelihood.sample_variance(delta, self.samples.summary.sd, rng)
        columns = {"sig2": variance, "delta": delta}
        if index != NULL and isinstance(self.prior, CauchyPrior):
            columns["g"] = self.prior.sample_g(delta, rng)
        return Draws.from_columns(
            self.samples.sample_means(delta, np.sqrt(variance), rng) | columns
        )
