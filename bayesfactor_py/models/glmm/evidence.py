"""Estimate Bayes factors as mean importance weights, to a tolerance.

A *row* is one model under one setting of the prior scales. All the settings of a model share its
draws, and all the models share their points.
"""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bayesfactor_py.models.g_prior import GPrior, compute_log_g_prior
from bayesfactor_py.models.glmm.lattice_rules import LatticeRule
from bayesfactor_py.models.glmm.nested_sampler import NestedSampler
from bayesfactor_py.models.glmm.points import SOBOL_DIMENSION, SamplerPoints
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.routes import Route
from bayesfactor_py.numerics.arrays import Array, Ints, log_sum_exp
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.parallel import run_tasks
from bayesfactor_py.numerics.sampling.estimators import RegressionEstimator
from bayesfactor_py.numerics.sampling.points import SobolPoints
from bayesfactor_py.numerics.sampling.stopping import StoppingRule, integrate_to_tolerance

MIN_POINTS = 256  # the stopping rule needs a stable estimate of the weights' variance
# Small samples underestimate the variance of heavy-tailed weights, so the minimum is raised, within
# an operation budget. The tails are heaviest if `is_heavy_tailed`.
_HEAVY_TAILED_MIN_POINTS = 4096
_HEAVY_TAILED_OPERATION_BUDGET = 5e7
# The same for any other model, since its g's have heavy upper tails.
_NESTED_MIN_POINTS = 1024
_NESTED_OPERATION_BUDGET = 2e7
_MAX_OPERATIONS = 3e10  # a few minutes
_MAX_POINTS = 2**19  # bounds the memory of the weights
_POINTS_PER_BLOCK = 512  # bounds the memory of the lattices' shifts, and of the draws

type ModelWeights = Callable[[Ints, Array, int], tuple[Array, Array]]
"""From model indices (m,), leading coordinates (d, n) and a seed for any others, to log weights and
controls with shape (m, settings, n)."""


def integrate_rows(
    compute_weights: ModelWeights,
    rule: StoppingRule,
    setting_count: int,
    seed: int,
    *,
    has_denominator: bool = False,
) -> Evidence:
    """Return evidence (models, settings), for a `rule` with one entry per model.

    If `has_denominator`, each is against the last model under the same setting.
    """
    rng = np.random.default_rng(seed)
    rows = np.arange(len(rule.tolerance) * setting_count).reshape(-1, setting_count)

    def compute_row_weights(indices: Ints, leading: Array) -> tuple[Array, Array]:
        models, positions = np.unique(indices // setting_count, return_inverse=True)
        log_weights, controls = compute_weights(models, leading, int(rng.integers(2**32)))
        index = positions, indices % setting_count
        return log_weights[index], controls[index]

    references = np.tile(rows[-1], len(rows)) if has_denominator else None
    estimator = RegressionEstimator(
        compute_row_weights, SobolPoints(SOBOL_DIMENSION, seed), references
    )
    integrated = rows[: len(rows) - has_denominator].ravel()
    row_rule = rule.take_rows(rows.ravel() // setting_count)
    return integrate_to_tolerance(estimator, integrated, row_rule)[rows]


def estimate_evidence(
    samplers: Sequence[NestedSampler],
    log_scales: Sequence[Array],
    tolerance: Array,
    min_points: Ints,
    options: IntegrationOptions,
    *,
    has_denominator: bool = False,
) -> Evidence:
    """Integrate each model under each row of its `log_scales` (settings, g_count).

    The result has shape (models, settings), and is against the last model if `has_denominator`.
    """
    samplers = _share_lattice_rule(samplers)
    samplers = [_cover_priors(*pair) for pair in zip(samplers, log_scales, strict=True)]

    def compute_weights(models: Ints, leading: Array, seed: int) -> tuple[Array, Array]:
        tasks = [(samplers[index], leading, seed) for index in models.tolist()]
        parts = run_tasks(_compute_weights, tasks, n_jobs=options.n_jobs)
        log_weights, controls = np.stack(parts, axis=1)
        return log_weights, controls

    operation_count = max(sampler.operation_count for sampler in samplers)
    min_points = np.maximum(min_points, [_count_min_points(s, operation_count) for s in samplers])
    max_points = max(
        int(min_points.max()), int(min(_MAX_POINTS, _MAX_OPERATIONS / operation_count))
    )
    rule = StoppingRule(tolerance, min_points, max_points)
    evidence = integrate_rows(
        compute_weights, rule, len(log_scales[0]), options.seed, has_denominator=has_denominator
    )
    return evidence.with_route(Route.GLMM)


def _share_lattice_rule(samplers: Sequence[NestedSampler]) -> list[NestedSampler]:
    """Give models with the same units their median rule, so that its errors cancel between them."""

    def get_units(sampler: NestedSampler) -> tuple[int, int, bool, LatticeRule | None]:
        own_rule = sampler.rule if sampler.rule.is_deterministic else None
        return sampler.model.unit_count, sampler.model.m, sampler.is_heavy_tailed, own_rule

    rules = defaultdict(list)
    for sampler in samplers:
        rules[get_units(sampler)].append(sampler.rule)
    shared_rules = {
        units: LatticeRule(
            statistics.median_high(rule.node_count for rule in members),
            any(rule.is_logistic for rule in members),
            members[0].is_deterministic,
        )
        for units, members in rules.items()
    }
    return [replace(sampler, rule=shared_rules[get_units(sampler)]) for sampler in samplers]


def _cover_priors(sampler: NestedSampler, log_scales: Array) -> NestedSampler:
    """Return `sampler` with a component of its proposal for each row of `log_scales`."""
    variances = replace(sampler.proposal.variances, prior=GPrior(log_scales[..., None]))
    return replace(sampler, proposal=replace(sampler.proposal, variances=variances))


def _count_min_points(sampler: NestedSampler, operation_count: float) -> int:
    limit, budget = _NESTED_MIN_POINTS, _NESTED_OPERATION_BUDGET
    if sampler.is_heavy_tailed:
        limit, budget = _HEAVY_TAILED_MIN_POINTS, _HEAVY_TAILED_OPERATION_BUDGET
    return max(MIN_POINTS, min(limit, int(budget / operation_count)))


def _compute_weights(sampler: NestedSampler, leading: Array, seed: int) -> Array:
    """Return the log weights and the controls, as one array (2, settings, n)."""
    model, variances = sampler.model, sampler.proposal.variances
    parts = []
    for start in range(0, leading.shape[1], _POINTS_PER_BLOCK):
        block = leading[:, start : start + _POINTS_PER_BLOCK]
        rng = np.random.default_rng([seed, start])
        points = SamplerPoints.from_leading(model, sampler.proposal.dimension, block, rng)
        sample = sampler.sample_weighted(points)
        log_g = sample.hyperparameters[: model.g_count]
        log_prior_ratio = variances.prior.compute_log_density(log_g)
        log_prior_ratio -= compute_log_g_prior(log_g, model.log_scale[:, None])
        log_fitted = variances.evaluate_components(log_g).log_fitted
        shares = len(log_fitted) * np.exp(log_fitted - log_sum_exp(log_fitted))
        parts.append(
            [sample.pair_log_weight + log_prior_ratio.sum(axis=1), sample.control * shares]
        )
    return np.concatenate(parts, axis=2)
