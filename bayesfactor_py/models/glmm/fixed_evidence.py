"""Estimate the Bayes factors of a `FixedSampler`'s models, to a tolerance."""

import math

import numpy as np

from bayesfactor_py.models.glmm.evidence import MIN_POINTS, integrate_rows
from bayesfactor_py.models.glmm.fixed_sampler import MAX_WEIGHT_SD, FixedSampler
from bayesfactor_py.models.routes import Route
from bayesfactor_py.numerics.arrays import Array, Ints, iter_batches
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.sampling.stopping import StoppingRule

_MAX_POINTS = 2**19  # bounds the memory of the weights
_FLOATS_PER_PARAMETER = 8  # temporary values of one pair of draws


def estimate_fixed_evidence(
    sampler: FixedSampler, log_scales: Array, tolerance: Array, min_points: Ints, seed: int
) -> Evidence:
    """Return evidence (models, settings), for `log_scales` (settings, g_count).

    An infinite error marks a model that needs a tuned sampler.
    """
    evidence = Evidence.from_exact(np.zeros((len(tolerance), len(log_scales))), np.inf)
    regular = np.flatnonzero(sampler.is_regular)
    if not len(regular):
        return evidence

    def compute_weights(models: Ints, leading: Array, seed: int) -> tuple[Array, Array]:
        count = leading.shape[1]
        extra = np.random.default_rng(seed).random(
            (max(sampler.dimension - len(leading), 0), count)
        )
        uniform = np.vstack([leading[: sampler.dimension], extra])
        log_weights, controls = np.empty((2, len(models), len(log_scales), count))
        for batch in iter_batches(len(models), _FLOATS_PER_PARAMETER * uniform.size):
            part = sampler.take_models(regular[models[batch]])
            sample = part.sample_weighted(uniform)
            controls[batch] = sample.control[:, None]
            for setting, log_scale in enumerate(log_scales):
                by_draw = sample.log_weight + part.models.compute_log_prior(
                    sample.squares, log_scale
                )
                log_weights[batch, setting] = np.logaddexp(by_draw[:, :count], by_draw[:, count:])
        return log_weights - math.log(2), controls

    min_points = np.maximum(min_points[regular], MIN_POINTS)
    max_points = max(_MAX_POINTS, int(min_points.max()))
    rule = StoppingRule(tolerance[regular], min_points, max_points, MAX_WEIGHT_SD)
    part = integrate_rows(compute_weights, rule, len(log_scales), seed)
    is_abandoned = part.error * np.sqrt(part.point_count) > MAX_WEIGHT_SD
    part.error_bound[is_abandoned] = np.inf
    evidence.assign_rows(regular, part.with_route(Route.FIXED_EFFECTS))
    return evidence
