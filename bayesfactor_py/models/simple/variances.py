"""The test of two variances. θ is log(σ₁/σ₂), and the means are free under both hypotheses."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, override

import numpy as np

from bayesfactor_py.models.analysis import Draws
from bayesfactor_py.models.one_effect import EffectScale, LikelihoodPeak
from bayesfactor_py.models.simple.base import SimpleTest
from bayesfactor_py.models.simple.heteroscedastic import (
    HeteroscedasticSamples,
    VarianceFractionPrior,
)
from bayesfactor_py.models.simple.informed import Distribution, select_prior
from bayesfactor_py.models.simple.priors import EffectPrior
from bayesfactor_py.models.simple.t import CauchyPrior, compute_t_evidence
from bayesfactor_py.numerics.arrays import Array, Ints, exp
from bayesfactor_py.numerics.regions import Interval

_PRIOR_ON_MEANS = CauchyPrior(math.sqrt(2) / 2)  # the t test's default


class LogRatioScale(EffectScale):
    """θ is the log of a ratio."""

    bounds: ClassVar[Interval] = (0.0, np.inf)

    @override
    def to_theta(self, effect: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(effect)

    @override
    def to_effect(self, theta: Array) -> Array:
        return exp(theta)

    @override
    def compute_log_jacobian(self, theta: Array) -> Array:
        return theta


LOG_RATIO = LogRatioScale()


def build_sd_ratio_prior(rscale: float, distribution: Distribution = None) -> EffectPrior:
    """Build the prior on σ₁/σ₂: `distribution`, or if None the beta on the variance fraction."""
    return select_prior(VarianceFractionPrior(rscale), distribution, LOG_RATIO)


@dataclass(frozen=True, eq=False, kw_only=True)
class VarianceTest(SimpleTest):
    """Two samples, and a prior on the ratio of their SDs."""

    kind: ClassVar[str] = "BFvariances, beta"
    symbol: ClassVar[str] = "sd1/sd2"
    effect_name: ClassVar[str] = "Ratio of SDs"

    samples: HeteroscedasticSamples

    @property
    @override
    def name(self) -> str:
        return "test of equal variances"

    @property
    @override
    def null_label(self) -> str:
        return "Null, sd1/sd2 = 1"

    @property
    @override
    def scale(self) -> EffectScale:
        return LOG_RATIO

    @override
    def describe_method(self) -> list[str]:
        means_sentence = (
            f"Under both hypotheses the means could differ, with {_PRIOR_ON_MEANS.report_phrase}."
        )
        return [*super().describe_method(), means_sentence]

    @override
    def describe_direction(self, is_above: bool) -> str:
        first_name, second_name = self.samples.groups.names
        return (
            f"The values of {first_name} varied {'more' if is_above else 'less'} "
            f"than those of {second_name}"
        )

    @override
    def format_notes(self) -> list[str]:
        return self.samples.format_notes()

    @override
    def has_same_data(self, other: VarianceTest) -> bool:
        return self.samples.has_same_data(other.samples)

    @override
    def estimate_peak(self) -> LikelihoodPeak:
        variance = (0.5 / (self.samples.sizes - 1)).sum()
        return LikelihoodPeak(self.samples.log_sd_ratio, math.sqrt(variance))

    @override
    def compute_log_ratio(self, theta: Array) -> Array:
        tests, _, null_log_likelihood = self.samples.condition_on_log_sd_ratio(
            np.append(theta, 0.0)
        )
        means_evidence = compute_t_evidence(tests.t, tests.n, tests.df, _PRIOR_ON_MEANS.rscale)
        log_likelihood = null_log_likelihood + means_evidence.log_bf
        return (log_likelihood[:-1] - log_likelihood[-1]).reshape(theta.shape)

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        return self.samples.get_sequential_steps()

    @override
    def take_first_observations(self, count: int) -> VarianceTest:
        return replace(self, samples=self.samples.take_first_observations(count))

    @override
    def sample_posterior(self, index: int, draw_count: int, rng: np.random.Generator) -> Draws:
        theta = self.sample_theta(index, draw_count, rng)
        return Draws.from_columns({"sd_ratio": exp(theta), "log_sd_ratio": theta})
