"""Explore a hierarchy by stochastic beam search (Fearnhead and Clifford, 2003).

The terms are decided one at a time. Each model so far gives two, with and without the next term,
and these are thinned at random to a fixed number, with weights that keep every sum unbiased. No
chain has to mix, so a posterior with one mode of small models and another of large ones is no
harder. Thinning favours the models that matter to any region or size, so rare ones are kept too.
"""

from collections.abc import Callable

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.evidence import REPLICATES
from bayesfactor_py.progress import count_steps
from bayesfactor_py.search.exploration import (
    Exploration,
    ModelPool,
    compute_selection_probabilities,
    select_systematically,
)
from bayesfactor_py.search.space import RegionWeights, SearchSpace

# The parts of the beam that go to the whole posterior, to the regions and to the sizes.
_TOTAL_IMPORTANCE = 1.0
_REGION_IMPORTANCE = 1.0
_SIZE_IMPORTANCE = 0.5


def order_terms(space: SearchSpace, mode: Mask, neighbour_log_posterior: Array) -> Ints:
    """Order the terms of `mode` first, then the others by their gain; each after its margins."""
    ranked = np.lexsort([-neighbour_log_posterior, ~mode])
    groups = ([*np.flatnonzero(space.is_margin[term]), term] for term in ranked)
    return np.array(list(dict.fromkeys(term for group in groups for term in group)))


def run_beam(
    space: SearchSpace,
    compute_log_posterior: Callable[[Mask], Array],
    order: Ints,
    width: int,
    rng: np.random.Generator,
    *,
    covers_sizes: bool,
) -> Exploration:
    """Run a beam of `width` models in each replicate. A model that several have is stored once."""
    include = np.zeros((1, space.term_count), bool)
    log_posterior = compute_log_posterior(include)
    multipliers = np.ones((1, REPLICATES))
    is_pending = np.ones(space.term_count, bool)
    with count_steps("terms", len(order)) as counter:
        for term in order:
            if np.count_nonzero(multipliers) > width * REPLICATES:
                priority = _compute_priorities(
                    space, include, log_posterior, multipliers, is_pending, covers_sizes
                )
                probability = compute_selection_probabilities(priority, width * REPLICATES)
                is_selected = select_systematically(probability, rng) & (probability > 0)
                multipliers = is_selected * multipliers / np.where(is_selected, probability, 1)
                is_kept = is_selected.any(axis=1)
                include, log_posterior = include[is_kept], log_posterior[is_kept]
                multipliers = multipliers[is_kept]
            is_pending[term] = False
            parents = np.flatnonzero(include[:, space.is_margin[term]].all(axis=1))
            children = include[parents]
            children[:, term] = True
            child_log_posterior = compute_log_posterior(children)
            is_allowed = np.isfinite(child_log_posterior)
            include = np.vstack([include, children[is_allowed]])
            log_posterior = np.r_[log_posterior, child_log_posterior[is_allowed]]
            multipliers = np.vstack([multipliers, multipliers[parents[is_allowed]]])
            counter.completed += 1
    means = multipliers.mean(axis=1)
    pool = ModelPool(include, log_posterior + np.log(means), multipliers / means[:, None])
    return Exploration.from_pool(space, pool)


def _compute_priorities(
    space: SearchSpace,
    include: Mask,
    log_posterior: Array,
    multipliers: Array,
    is_pending: Mask,
    covers_sizes: bool,
) -> Array:
    """Return each model's selection weight in each replicate, shape (m, REPLICATES)."""
    sizes = include.sum(axis=1)
    parts = [
        (np.ones((len(include), 1), bool), _TOTAL_IMPORTANCE),
        (space.find_regions(include, is_pending), _REGION_IMPORTANCE),
    ]
    if covers_sizes:
        parts.append((sizes[:, None] == np.arange(sizes.max() + 1), _SIZE_IMPORTANCE))
    membership = np.hstack([part for part, _ in parts])
    importance = np.concatenate([np.full(part.shape[1], w / part.shape[1]) for part, w in parts])
    means = multipliers.mean(axis=1)
    regions = RegionWeights(log_posterior + np.log(means), membership)
    return np.asarray((regions.compute_priorities(importance) / means)[:, None] * multipliers)
