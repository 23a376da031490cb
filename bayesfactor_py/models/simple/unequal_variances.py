"""The t test with unequal variances.

The likelihood ratio of δ is that of the ordinary t test given s = log(σ₁/σ₂) (see
`heteroscedastic`), averaged over the posterior of s under the null. That average is a sum over a
uniform grid of s.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, override

import numpy as np

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.analysis import Draws
from bayesfactor_py.models.assumptions.choice import AUTO, format_choice_notes
from bayesfactor_py.models.one_effect import LikelihoodPeak, LogBF
from bayesfactor_py.models.simple.base import SimpleTest
from bayesfactor_py.models.simple.heteroscedastic import (
    DEFAULT_VARIANCE_RSCALE,
    HeteroscedasticSamples,
    VarianceFractionPrior,
)
from bayesfactor_py.models.simple.t import CauchyPrior, compute_t_evidence
from bayesfactor_py.models.simple.t_likelihood import TLikelihood
from bayesfactor_py.numerics.arrays import Array, Ints, iter_batches, log_sum_exp
from bayesfactor_py.numerics.inverse_cdf import compute_quantiles
from bayesfactor_py.numerics.quadrature import compute_log_integral, compute_truncation_depth

_VARIANCE_FRACTION_PRIOR = VarianceFractionPrior(DEFAULT_VARIANCE_RSCALE)
_TOLERANCE = 1e-6  # a thousandth of a row's; each further digit costs a tenth more nodes
_TAIL_MARGIN = (
    5  # in s: with two values in a group the density falls as e⁻⁴ˢ, and with more, faster
)
_MAX_STEP = 0.2
_COVERAGE_RSCALE = 1.0  # any Cauchy scale near the defaults gives nearly the same range of s
_STEP_IN_SDS = 4  # the initial grid resolves both modes if the null posterior is bimodal
_MAX_EFFECT_SIZE = 100  # of δ: the further δ is from the estimate, the finer the grid must be
_SUBDIVISIONS = 4  # of a step, for draws: interpolation needs more nodes than a sum
_ARRAYS_PER_RATIO = 16  # temporaries, for sizing batches


class _LogSdRatioGrid(NamedTuple):
    """Values of s, the t test at each, their log probabilities under the null, and the error."""

    s: Array
    tests: TLikelihood
    log_weights: Array
    error: float


@dataclass(frozen=True, eq=False, kw_only=True)
class UnequalVarianceTTest(SimpleTest):
    """Two samples, each with its own variance, and a prior on δ."""

    kind: ClassVar[str] = "BFindepSample, JZS with unequal variances"
    symbol: ClassVar[str] = "d"
    effect_name: ClassVar[str] = "Effect size δ"

    samples: HeteroscedasticSamples

    @property
    @override
    def name(self) -> str:
        return "two-sample t test with unequal variances"

    @property
    @override
    def null_label(self) -> str:
        return f"Null, mu1-mu2 = {self.samples.mu:.12g}"

    @override
    def describe_method(self) -> list[str]:
        return [
            *super().describe_method(),
            f"Both hypotheses had {_VARIANCE_FRACTION_PRIOR.report_phrase}.",
        ]

    @override
    def describe_direction(self, is_above: bool) -> str:
        return self.samples.groups.format_direction(is_above, self.samples.mu)

    @override
    def format_notes(self) -> list[str]:
        t, df = self.samples.compute_welch_t()
        statistic = f"Welch's t({df:,.1f}) = {t:.3f}"
        automatic = [choice for choice in self.choices if choice.setting == AUTO]
        sentences = [*format_choice_notes(automatic), *self.samples.format_rounding_notes()]
        return [*self.samples.format_notes(), statistic, *sentences]

    @override
    def has_same_data(self, other: UnequalVarianceTTest) -> bool:
        return self.samples.has_same_data(other.samples)

    @override
    def estimate_peak(self) -> LikelihoodPeak:
        return self._peak

    @cached_property
    def _peak(self) -> LikelihoodPeak:
        test, _, _ = self.samples.condition_on_log_sd_ratio(np.array([self.samples.log_sd_ratio]))
        return test.estimate_peak()

    def _build_grid(self, s: Array, error: float = 0.0) -> _LogSdRatioGrid:
        tests, _, null_log_likelihood = self.samples.condition_on_log_sd_ratio(s)
        log_weights = null_log_likelihood + _VARIANCE_FRACTION_PRIOR.compute_log_density(s)
        return _LogSdRatioGrid(s, tests, log_weights - log_sum_exp(log_weights), error)

    @cached_property
    def _grid(self) -> _LogSdRatioGrid:
        """A grid that covers and resolves the posterior of s at every relevant δ."""
        effects = np.array(self.find_relevant_effects())
        if np.abs(effects).max() > _MAX_EFFECT_SIZE + 2 * abs(self._peak.location):
            raise BayesFactorError(
                f"This test cannot evaluate effect sizes beyond ±{_MAX_EFFECT_SIZE}, where the "
                "prior or the interval puts its mass. δ is in SDs, not in the data's units."
            )

        def compute_log_posteriors(s: Array) -> Array:
            tests, _, null_log_likelihood = self.samples.condition_on_log_sd_ratio(s)
            log_weights = null_log_likelihood + _VARIANCE_FRACTION_PRIOR.compute_log_density(s)
            # In a small group the best δ varies with s, far beyond `effects`. The average over a
            # heavy-tailed prior covers those values.
            marginal = compute_t_evidence(tests.t, tests.n, tests.df, _COVERAGE_RSCALE).log_bf
            log_ratios = np.column_stack([tests.compute_study_log_ratios(effects), marginal])
            return log_weights[:, None] + log_ratios

        # Either group's variance can absorb a poorly fitting δ; the prior shrinks s towards 0.
        samples = self.samples
        log_inflated_sds = np.log(np.hypot(samples.sds, samples.difference))
        margin = _TAIL_MARGIN + math.log1p(np.abs(effects).max())
        low = min(math.log(samples.sds[0]) - log_inflated_sds[1], 0) - margin
        high = max(log_inflated_sds[0] - math.log(samples.sds[1]), 0) + margin
        min_sd = math.sqrt(1 / samples.sizes.sum())
        step = min(_STEP_IN_SDS * min_sd, _MAX_STEP)
        integral = compute_log_integral(
            compute_log_posteriors, low, high, step=step, tolerance=_TOLERANCE
        )
        log_drops = integral.log_integrand.max(axis=0) - integral.log_integrand
        relevant_nodes = integral.nodes[
            log_drops.min(axis=1) < compute_truncation_depth(_TOLERANCE)
        ]
        s = np.arange(relevant_nodes[0], relevant_nodes[-1] + integral.step / 2, integral.step)
        return self._build_grid(s, float(integral.error.max()))

    @override
    def compute_log_ratio(self, theta: Array) -> Array:
        grid = self._grid
        flat_theta = theta.ravel()
        values = np.empty(len(flat_theta))
        for batch_slice in iter_batches(len(flat_theta), _ARRAYS_PER_RATIO * len(grid.s)):
            conditional_log_ratios = grid.tests.compute_study_log_ratios(flat_theta[batch_slice])
            values[batch_slice] = log_sum_exp(grid.log_weights[:, None] + conditional_log_ratios)
        return values.reshape(theta.shape)

    @override
    def compute_log_bf(self, index: int) -> LogBF:
        grid = self._grid
        if self.get_region(index) is not None or not isinstance(self.prior, CauchyPrior):
            value, error = super().compute_log_bf(index)
            return LogBF(value, error + grid.error)
        tests = grid.tests
        conditional_evidence = compute_t_evidence(tests.t, tests.n, tests.df, self.prior.rscale)
        value = float(log_sum_exp(grid.log_weights + conditional_evidence.log_bf))
        return LogBF(value, conditional_evidence.error_bound.max() + grid.error)

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        return self.samples.get_sequential_steps()

    @override
    def take_first_observations(self, count: int) -> UnequalVarianceTTest:
        return replace(self, samples=self.samples.take_first_observations(count))

    @override
    def sample_posterior(self, index: int, draw_count: int, rng: np.random.Generator) -> Draws:
        """Sample δ, then s given δ, then σ given both, and then the means."""
        samples = self.samples
        delta = self.sample_theta(index, draw_count, rng)
        s = self.sample_log_sd_ratio(delta, rng)
        tests, log_sd, _ = samples.condition_on_log_sd_ratio(s)
        variance = tests.sample_variance(delta, np.exp(log_sd), rng)
        variances = variance * np.exp(samples.compute_log_variances(s))
        difference = samples.mu + delta * np.sqrt(variance)
        precisions = samples.sizes[:, None] / variances
        midpoints = samples.means[:, None] + np.array([-difference, difference]) / 2
        precision = precisions.sum(axis=0)
        midpoint = rng.normal((precisions * midpoints).sum(axis=0) / precision, precision**-0.5)
        first_name, second_name = samples.groups.names
        return Draws.from_columns(
            {
                "mu": midpoint,
                f"beta ({first_name} - {second_name})": difference,
                "sig2": variance,
                "delta": delta,
                "sd_ratio": np.exp(s),
            }
        )

    def sample_log_sd_ratio(self, delta: Array, rng: np.random.Generator) -> Array:
        """Sample s given each of `delta`."""
        coarse_nodes = self._grid.s
        fine_grid = self._build_grid(
            np.linspace(coarse_nodes[0], coarse_nodes[-1], _SUBDIVISIONS * len(coarse_nodes))
        )
        s = np.empty(len(delta))
        for batch_slice in iter_batches(len(delta), _ARRAYS_PER_RATIO * len(fine_grid.s)):
            conditional_log_ratios = fine_grid.tests.compute_study_log_ratios(delta[batch_slice])
            levels = rng.random(size=(conditional_log_ratios.shape[1],))
            s[batch_slice] = compute_quantiles(
                fine_grid.s[:, None],
                fine_grid.log_weights[:, None] + conditional_log_ratios,
                levels,
            )
        return s
