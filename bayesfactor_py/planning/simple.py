"""Simulated t tests and correlations.

Only each study's statistic is simulated. At one sample size the log Bayes factor is a smooth
function of that statistic, so it is computed at a few values and interpolated for the rest.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, override

import numpy as np
from numpy.polynomial.chebyshev import chebval

from bayesfactor_py.design.vectors import check_values
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.analysis import Model
from bayesfactor_py.models.assumptions.choice import AUTO, Setting
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.one_effect import ALTERNATIVE, NULL, Region
from bayesfactor_py.models.simple.base import SimpleTest
from bayesfactor_py.models.simple.correlation import (
    CorrelationTest,
    SampleCorrelation,
    build_rho_prior,
)
from bayesfactor_py.models.simple.informed import Distribution
from bayesfactor_py.models.simple.priors import EffectPrior
from bayesfactor_py.models.simple.samples import PublishedStudies, RawSamples
from bayesfactor_py.models.simple.t import CauchyPrior, TTest, build_delta_prior, compute_t_evidence
from bayesfactor_py.models.simple.t_likelihood import TLikelihood
from bayesfactor_py.models.simple.unequal_variances import UnequalVarianceTTest
from bayesfactor_py.numerics import chebyshev
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.parallel import run_tasks
from bayesfactor_py.planning.studies import SimulatedStudies, split_into_blocks
from bayesfactor_py.planning.unequal_variances import (
    SampleSummaries,
    compute_unequal_variance_log_bf,
)

_SUBJECTS_PER_BATCH = 2048  # limits a block's random numbers to a few MB
_NODE_COUNTS = (20, 48, 128)  # Chebyshev node counts, tried in increasing order
# In log BF. This error changes the outcome of far fewer studies than Monte Carlo error does.
_INTERPOLATION_TOLERANCE = 2e-4
_RANGE_MARGIN = 0.01  # keeps the interpolant's range from being empty


class PlannedHypothesis(NamedTuple):
    """An alternative hypothesis, independent of data. None in its place denotes the point null."""

    prior: EffectPrior
    region: Region


class PlannedTest(NamedTuple):
    """The test with which each simulated study is analysed."""

    test_type: str  # "one-sample", "paired", "two-sample" or "correlation"
    numerator: PlannedHypothesis | None
    denominator: PlannedHypothesis | None
    size_ratio: float = 1.0  # size of the larger of two samples divided by n, that of the smaller
    equal_var: Setting = AUTO

    def compute_group_sizes(self, n: int) -> Array:
        is_two_sample = self.test_type == "two-sample"
        return np.array([n, round(self.size_ratio * n)] if is_two_sample else [n], float)

    def compute_log_bf(self, statistic: float, n: int) -> float:
        """Compute the log Bayes factor of `statistic` (asinh t or atanh r), with `n` per group."""
        numerator_log_bf = self._compute_log_bf_against_point_null(self.numerator, statistic, n)
        denominator_log_bf = self._compute_log_bf_against_point_null(self.denominator, statistic, n)
        return numerator_log_bf - denominator_log_bf

    def _compute_log_bf_against_point_null(
        self, hypothesis: PlannedHypothesis | None, statistic: float, n: int
    ) -> float:
        if hypothesis is None:
            return 0.0
        if self.test_type == "correlation":
            sample = SampleCorrelation.from_fisher_z(statistic, n)
            test = CorrelationTest(
                sample=sample, prior=hypothesis.prior, regions=(hypothesis.region,)
            )
            return test.compute_log_bf(ALTERNATIVE).value
        sizes = self.compute_group_sizes(n)
        likelihood = TLikelihood.from_statistic(
            math.sinh(statistic), n=1 / (1 / sizes).sum(), df=(sizes - 1).sum()
        )
        return float(_compute_t_log_bf(hypothesis, likelihood)[0])

    def compute_unequal_variance_log_bf(self, studies: SampleSummaries) -> Array:
        """Compute each study's log Bayes factor, with a variance for each sample."""
        log_bf = np.zeros(len(studies.differences))
        for sign, hypothesis in ((1, self.numerator), (-1, self.denominator)):
            if hypothesis is not None:
                compute = partial(_compute_t_log_bf, hypothesis)
                log_bf += sign * compute_unequal_variance_log_bf(studies, compute)
        return log_bf


def _compute_t_log_bf(hypothesis: PlannedHypothesis, tests: TLikelihood) -> Array:
    """Compute the log Bayes factor of each of `tests` against the point null."""
    prior, region = hypothesis
    if region is None and isinstance(prior, CauchyPrior):
        return compute_t_evidence(tests.t, tests.n, tests.df, prior.rscale).log_bf
    likelihoods = map(TLikelihood.from_statistic, tests.t, tests.n, tests.df, strict=True)
    analyses = (
        TTest(samples=PublishedStudies(likelihood), prior=prior, regions=(region,))
        for likelihood in likelihoods
    )
    return np.array([analysis.compute_log_bf(ALTERNATIVE).value for analysis in analyses])


@dataclass(frozen=True, eq=False)
class SimpleStudies(SimulatedStudies):
    """Simulated t tests or correlations, with each study's true δ or ρ under both hypotheses.

    `sd_ratios` (2, studies) has the smaller sample's SD over the larger's, without and with the
    effect. δ is in units of the square root of the mean variance.
    """

    planned_test: PlannedTest
    effects: Array
    null_effects: Array
    sd_ratios: Array | float = 1.0

    def __post_init__(self) -> None:
        if self.planned_test.size_ratio != 1 and self.planned_test.test_type != "two-sample":
            raise BayesFactorError("allocation is for two samples, or a design with groups.")
        if self.planned_test.equal_var is False and self.planned_test.test_type != "two-sample":
            raise BayesFactorError("equal_var=False is for two samples, or a design with groups.")

    @property
    @override
    def title(self) -> str:
        """The name of the test, such as "paired t test"."""
        test = self.planned_test.test_type
        return "correlation test" if test == "correlation" else f"{test} t test"

    @property
    @override
    def min_sample_size(self) -> int:
        return 4 if self.planned_test.test_type == "correlation" else 2

    @property
    @override
    def sample_size_unit(self) -> str:
        if self.planned_test.size_ratio != 1:
            return "n in the smallest group"
        return {"two-sample": "n per group", "one-sample": "n"}.get(
            self.planned_test.test_type, "pairs"
        )

    @override
    def describe_assumptions(self) -> list[str]:
        effect_text = f"{self.effects.mean():.3g}"
        if np.ptp(self.effects):
            effect_text += f" on average (SD = {self.effects.std():.2g})"
        sentences = [f"The true effect size was {effect_text}."]
        for prior, region in filter(
            None, [self.planned_test.numerator, self.planned_test.denominator]
        ):
            region_text = ""
            if region is not None:
                side = "outside" if region.is_complement else "within"
                region_text = f", {side} the range from {region.low:g} to {region.high:g}"
            sentences.append(f"The test used {prior.report_phrase}{region_text}.")
        if (sd_ratio := float(np.median(self.sd_ratios))) != 1:
            groups = (
                ("first", "second") if self.planned_test.size_ratio == 1 else ("smaller", "larger")
            )
            sentences.append(
                f"The SD of the {groups[0]} group was {sd_ratio:.3g} times that of the {groups[1]}."
            )
        if self.planned_test.equal_var is False:
            sentences.append("Each group had its own variance in the test.")
        elif self.planned_test.equal_var == AUTO and self.planned_test.size_ratio != 1:
            sentences.append("Each group had its own variance where the data called for it.")
        return sentences

    @override
    def simulate_log_bf(
        self,
        has_effect: bool,
        sample_sizes: Ints,
        integration_options: IntegrationOptions,
        stopping_bounds: tuple[float, float] | None,
    ) -> Array:
        effects = self.effects if has_effect else self.null_effects
        sd_ratios = np.broadcast_to(self.sd_ratios, (2, len(effects)))[int(has_effect)]
        simulation_tasks = [
            (
                self.planned_test,
                effects[block],
                sd_ratios[block],
                sample_sizes,
                (integration_options.seed, int(has_effect), block.start),
            )
            for block in split_into_blocks(len(effects))
        ]
        statistics_by_block = run_tasks(
            _simulate_statistics,
            simulation_tasks,
            n_jobs=integration_options.n_jobs,
        )
        interpolation_tasks = [
            (self.planned_test, n, statistics)
            for n, statistics in zip(
                sample_sizes.tolist(), np.concatenate(statistics_by_block, axis=-1), strict=True
            )
        ]
        log_bf_by_size = run_tasks(
            _analyse_studies,
            interpolation_tasks,
            n_jobs=integration_options.n_jobs,
        )
        return np.column_stack(log_bf_by_size)


def build_studies_from_effects(
    test: str,
    effects: Array,
    *,
    rscale: float,
    prior: Distribution,
    regions: tuple[Region, ...],
    size_ratio: float,
    sd_ratio: float,
    equal_var: Setting,
) -> SimpleStudies:
    """Build studies with true `effects` and with zero effects.

    Each study tests `regions[0]` against the point null.
    """
    if test == "correlation":
        check_values(effects, np.abs(effects) < 1, "effect_size", "between -1 and 1")
        effect_prior = build_rho_prior(rscale, prior)
    else:
        effect_prior = build_delta_prior(rscale, prior)
    hypothesis = PlannedHypothesis(effect_prior, regions[0])
    planned_test = PlannedTest(test, hypothesis, None, size_ratio, equal_var)
    return SimpleStudies(planned_test, effects, np.zeros(len(effects)), sd_ratio)


def build_studies_from_pilot(
    numerator_model: Model,
    denominator_model: Model,
    study_count: int,
    integration_options: IntegrationOptions,
    *,
    size_ratio: float,
    is_first_larger: bool,
    equal_var: Setting | None,
) -> SimpleStudies:
    """Build studies that compare two models of a pilot, with true effects from each posterior.

    `equal_var` defaults to the pilot's argument.
    """
    test, numerator, effects = _read_pilot_model(
        numerator_model, study_count, integration_options.seed
    )
    _, denominator, null_effects = _read_pilot_model(
        denominator_model, study_count, integration_options.seed
    )
    if numerator_model == denominator_model:
        raise BayesFactorError(
            f"This pilot compares {numerator_model.label!r} with itself, so its Bayes factor is "
            "always 1. Pass another row."
        )
    sd_ratios = np.array(
        [
            _sample_sd_ratios(model, study_count, integration_options.seed)
            for model in (denominator_model, numerator_model)
        ]
    )
    if equal_var is None:
        analysis = numerator_model.analysis
        choices = analysis.choices if isinstance(analysis, SimpleTest) else ()
        equal_var = choices[0].setting if choices else AUTO
    planned_test = PlannedTest(test, numerator, denominator, size_ratio, equal_var)
    sd_ratios = 1 / sd_ratios if is_first_larger else sd_ratios
    return SimpleStudies(planned_test, effects, null_effects, sd_ratios)


def _sample_sd_ratios(model: Model, study_count: int, seed: int) -> Array:
    """Sample the first group's SD over the second's, paired with `_read_pilot_model`'s effects."""
    analysis = model.analysis
    if not isinstance(analysis, UnequalVarianceTTest):
        return np.ones(study_count)
    effects = _read_pilot_model(model, study_count, seed)[2]
    return np.exp(analysis.sample_log_sd_ratio(effects, np.random.default_rng((seed, 1))))


def _read_pilot_model(
    model: Model, study_count: int, seed: int
) -> tuple[str, PlannedHypothesis | None, Array]:
    """Return the model's test type, its hypothesis, and true effects sampled from its posterior."""
    analysis = model.analysis
    if isinstance(analysis, CorrelationTest):
        test = "correlation"
    elif isinstance(analysis, TTest) and isinstance(analysis.samples, RawSamples):
        test = analysis.samples.design
    elif isinstance(analysis, UnequalVarianceTTest):
        test = "two-sample"
    else:
        raise BayesFactorError(
            "A pilot is a t test of raw data, a Pearson correlation, or a table of models."
        )
    if model.model_index == NULL:
        return test, None, np.zeros(study_count)
    theta = analysis.sample_theta(model.model_index, study_count, np.random.default_rng(seed))
    # Permute as for `effect_size`, so that a pilot and its posterior give the same studies.
    effects = np.random.default_rng(seed).permutation(analysis.scale.to_effect(theta))
    return test, PlannedHypothesis(analysis.prior, analysis.get_region(model.model_index)), effects


def _simulate_statistics(
    planned_test: PlannedTest,
    effects: Array,
    sd_ratios: Array,
    sample_sizes: Ints,
    seed: tuple[int, ...],
) -> Array:
    """Simulate asinh t or atanh r, with shape (sample sizes, studies).

    For two samples it is their variances and their difference: shape (sample sizes, 3, studies).
    """
    test = planned_test.test_type
    x, y, xx, yy, xy = _sample_cumulative_sums(
        test, effects, sample_sizes, np.random.default_rng(seed)
    )
    n = sample_sizes[:, None]
    x_sum_of_squares = xx - x * x / n
    y_sum_of_squares = yy - y * y / n
    if test == "correlation":
        return np.asarray(
            np.arctanh((xy - x * y / n) / np.sqrt(x_sum_of_squares * y_sum_of_squares))
        )
    if test != "two-sample":
        return np.asarray(np.arcsinh((effects + x / n) / np.sqrt(x_sum_of_squares / (n * (n - 1)))))
    larger_group_sizes = np.round(planned_test.size_ratio * sample_sizes).astype(np.intp)
    if planned_test.size_ratio != 1:
        _, y, _, yy, _ = _sample_cumulative_sums(
            test, effects, larger_group_sizes, np.random.default_rng(seed)
        )
    m = larger_group_sizes[:, None]
    y_variance = 2 / (1 + sd_ratios**2)
    x_variance = y_variance * sd_ratios**2
    statistics = [
        x_variance * x_sum_of_squares / (n - 1),
        y_variance * (yy - y * y / m) / (m - 1),
        effects + np.sqrt(x_variance) * x / n - np.sqrt(y_variance) * y / m,
    ]
    return np.stack(statistics, axis=1)


def _sample_cumulative_sums(
    test: str, effects: Array, sample_sizes: Ints, rng: np.random.Generator
) -> Array:
    """Return Σx, Σy, Σx², Σy² and Σxy of standard normal pairs, shape (5, sizes, studies)."""
    total = np.zeros((5, len(effects)))
    totals_by_size = []
    batch_boundaries = np.union1d(sample_sizes, np.arange(0, sample_sizes[-1], _SUBJECTS_PER_BATCH))
    for batch_size, size in zip(np.diff(batch_boundaries), batch_boundaries[1:], strict=True):
        x, y = rng.standard_normal((batch_size, 2, len(effects))).swapaxes(0, 1)
        if test == "correlation":
            y = effects * x + np.sqrt(1 - effects**2) * y
        products = [np.einsum("nk,nk->k", a, b) for a, b in ((x, x), (y, y), (x, y))]
        total = total + np.array([x.sum(axis=0), y.sum(axis=0), *products])
        if size in sample_sizes:
            totals_by_size.append(total)
    return np.swapaxes(totals_by_size, 0, 1)


def _analyse_studies(planned_test: PlannedTest, n: int, statistics: Array) -> Array:
    """Return the log Bayes factors of one sample size's row of `_simulate_statistics`."""
    if planned_test.test_type != "two-sample":
        return _interpolate_log_bf(planned_test, n, statistics)
    studies = SampleSummaries(planned_test.compute_group_sizes(n), statistics[:2], statistics[2])
    is_unequal = studies.find_unequal_variances(planned_test.equal_var)
    log_bf = np.empty(len(is_unequal))
    if not is_unequal.all():
        pooled_t = studies.compute_pooled_t()[~is_unequal]
        log_bf[~is_unequal] = _interpolate_log_bf(planned_test, n, np.arcsinh(pooled_t))
    if is_unequal.any():
        unequal_studies = studies.select_studies(is_unequal)
        log_bf[is_unequal] = planned_test.compute_unequal_variance_log_bf(unequal_studies)
    return log_bf


def _interpolate_log_bf(planned_test: PlannedTest, n: int, statistics: Array) -> Array:
    """Interpolate the log Bayes factors of `statistics` at size `n` by a Chebyshev series."""
    low = statistics.min() - _RANGE_MARGIN
    span = statistics.max() + _RANGE_MARGIN - low
    for node_count in _NODE_COUNTS:
        nodes, fit_matrix = chebyshev.build_nodes_and_fit_matrix(node_count)
        coefficients = fit_matrix @ [
            planned_test.compute_log_bf(low + span * (node + 1) / 2, n) for node in nodes
        ]
        if chebyshev.estimate_truncation_error(coefficients) < _INTERPOLATION_TOLERANCE:
            break
    return chebval(2 * (statistics - low) / span - 1, coefficients)
