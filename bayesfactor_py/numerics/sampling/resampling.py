"""Unweighted draws from an importance sample (sampling-importance-resampling)."""

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints, Mask, softmax
from bayesfactor_py.numerics.mode import LogDensities
from bayesfactor_py.numerics.sampling.fallback import run_with_fallback
from bayesfactor_py.numerics.sampling.points import SobolPoints, round_to_replicate_size
from bayesfactor_py.numerics.sampling.proposal import Proposal, compute_log_weights
from bayesfactor_py.numerics.secondary_modes import ModeSearchResult

# Points per effective point, above which fitting a mixture costs less than a larger pool. Tuned.
_MAX_PRODUCT_INFLATION = 2.5
_MIN_POOL = 2**9  # enough points to estimate the inflation
_MIN_BATCH_POOL = 2**6  # with even weights, resampling from n points has a bias of about 1/n
_BATCH_POOL_PER_DRAW = 2  # keeps repeated points rare among a few draws
_MIXTURE_POOL_PER_DRAW = 4  # a posterior that needs a mixture has uneven weights


def resample_indices(log_weights: Array, count: int, rng: np.random.Generator) -> Ints:
    """Return `count` indices by systematic resampling, which repeats the fewest points.

    The points are shuffled first, so that the even levels cannot align with a Sobol sequence or
    with antithetic pairs.
    """
    order = rng.permutation(len(log_weights))
    levels = (np.arange(count) + rng.random()) / count
    return order[np.searchsorted(softmax(log_weights)[order].cumsum()[:-1], levels)]


def sample_densities(
    densities: LogDensities, modes: ModeSearchResult, counts: Ints, rng: np.random.Generator
) -> tuple[Array, Ints]:
    """Draw `counts` points from each density in turn, with shape (d, total).

    Also returns each draw's index in its importance sample. Repeats of a point are adjacent.
    """
    draws: dict[int, tuple[Array, Ints]] = {}

    def attempt(proposal: Proposal, rows: Ints, is_fallback: bool) -> Mask:
        max_count = int(counts[rows].max())
        if is_fallback:
            pool_size = max(_MIXTURE_POOL_PER_DRAW * max_count, _MIN_POOL)
        elif len(counts) > 1:
            pool_size = max(_BATCH_POOL_PER_DRAW * max_count, _MIN_BATCH_POOL)
        else:
            pool_size = max(max_count, _MIN_POOL)
        points = SobolPoints(proposal.dimension, seed=int(rng.integers(2**63)))
        uniform = points(round_to_replicate_size(pool_size)).reshape(proposal.dimension, -1)
        sample = proposal.transform(rows, uniform)
        log_weights = compute_log_weights(densities, rows, sample)
        for index, row in enumerate(rows.tolist()):
            source = resample_indices(log_weights[index], int(counts[row]), rng)
            draws[row] = sample.location[:, index, source], source
        inflation = (softmax(log_weights) ** 2).sum(axis=1) * log_weights.shape[1]
        return np.asarray(inflation <= _MAX_PRODUCT_INFLATION)

    run_with_fallback(densities, modes, attempt, rng)
    locations, sources = zip(*(draws[row] for row in range(len(counts))), strict=True)
    return np.hstack(locations), np.concatenate(sources)
