"""Posterior draws, resampled from pools of importance draws.

`Draws.source` is the index of a draw's antithetic pair.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesfactor_py.models.glmm.fixed_sampler import MAX_WEIGHT_SD, FixedSampler
from bayesfactor_py.models.glmm.nested_sampler import NestedSampler
from bayesfactor_py.models.glmm.parameterisation import TermParameterisation
from bayesfactor_py.models.glmm.points import SamplerPoints, sample_leading
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.numerics.arrays import Array, iter_batches, softmax
from bayesfactor_py.numerics.sampling.resampling import resample_indices

_MIN_POOL_SIZE = 512  # Resampling from n draws has a bias of about 1/n of the weights' variance.
_MIN_FIRST_POOL_SIZE = 64  # a model with few draws has little weight in a model average
_OVERSAMPLING_RATIO = 1.25  # a pool larger than the output reduces duplicate draws
# For summaries, a costly model's pool is smaller than the output, down to this ratio. Antithetic
# Sobol points then give means as precisely as independent draws would, and limits to 0.05 SD.
_MIN_SUMMARY_RATIO = 0.2
_SUMMARY_OPERATIONS_PER_DRAW = 1500


def iter_nested_draws(
    parameterisation: TermParameterisation,
    sampler: NestedSampler,
    count: int,
    rng: np.random.Generator,
    *,
    random_effects: bool,
    is_for_summary: bool,
) -> Iterator[TermDraws]:
    """Yield `count` draws, in batches."""
    model = sampler.model
    ratio = _OVERSAMPLING_RATIO
    if is_for_summary and not sampler.is_heavy_tailed:
        affordable_ratio = 2 * _SUMMARY_OPERATIONS_PER_DRAW / sampler.operation_count
        ratio = min(max(affordable_ratio, _MIN_SUMMARY_RATIO), ratio)
    floats_per_item = (model.q + random_effects * model.local_count) * min(ratio, 1)
    pair_offset = 0
    for batch in iter_batches(count, floats_per_item, preferred_size=int(_MIN_POOL_SIZE / ratio)):
        size = batch.stop - batch.start
        pair_count = math.ceil(max(ratio * size, _MIN_FIRST_POOL_SIZE) / 2)
        leading = sample_leading(pair_count, rng)
        points = SamplerPoints.from_leading(model, sampler.proposal.dimension, leading, rng)
        pool = sampler.sample_weighted(points, sample_local=random_effects)
        selected = resample_indices(pool.log_weight.ravel(), size, rng)
        side, pair = np.divmod(selected, pair_count)
        local = pool.units.local[..., side, pair].reshape(-1, size) if random_effects else None
        draws = parameterisation.build_term_draws(
            pool.shared[:, side, pair], pool.hyperparameters[:, pair], local
        )
        yield replace(draws, source=pair_offset + pair)
        pair_offset += pair_count


def sample_fixed_draws(
    sampler: FixedSampler,
    log_scale: Array,
    count: int,
    rng: np.random.Generator,
    *,
    random_effects: bool,
) -> TermDraws | None:
    """Return `count` draws of the one model of `sampler`, or None if its proposal fits poorly.

    `log_scale` is that of each g.
    """
    models = sampler.models
    pair_count = math.ceil(max(_OVERSAMPLING_RATIO * count, _MIN_POOL_SIZE) / 2)
    pool = sampler.sample_weighted(rng.random((sampler.dimension, pair_count)))
    (log_weight,) = pool.log_weight + models.compute_log_prior(pool.squares, log_scale)
    weight_sd = (softmax(log_weight).reshape(2, -1).sum(axis=0) * pair_count).std()
    if not (sampler.is_regular[0] and weight_sd <= MAX_WEIGHT_SD):
        return None
    selected = resample_indices(log_weight, count, rng)
    g = None
    if random_effects:
        chi_square = rng.chisquare(models.coefficient_counts.T + 1, (len(log_scale), count))
        g = (pool.squares[0][:, selected] + np.exp(2 * log_scale)[:, None]) / chi_square
    draws = models.build_term_draws(pool.parameters[0][:, selected], g)
    return replace(draws, source=selected % pair_count)
