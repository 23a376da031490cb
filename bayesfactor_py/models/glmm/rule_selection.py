"""Choose the lattice rule that minimises a sampler's time × variance."""

from dataclasses import replace

import numpy as np

from bayesfactor_py.models.glmm.lattice_rules import LatticeRule
from bayesfactor_py.models.glmm.nested_sampler import NestedSampler
from bayesfactor_py.numerics.arrays import softmax

_TEST_POINTS = 16  # few suffice, since node counts are only chosen among powers of 2
_MAX_NODES = 1024  # bounds the cost of one point
# Of the weights, from the lattice alone. Above it they are too skewed to fit or to give an error.
_MAX_LATTICE_VARIANCE = 0.3
_MIN_OTHER_VARIANCE = 0.02  # with less, the minimum number of points decides the time
_UNPAIRED_FRACTION = 0.5  # of a one-dimensional lattice's variance; the rest cancels in a ratio
_DOUBLING_GAIN = 3.0  # the typical fall in a lattice's variance, with twice the nodes
# Below this fraction of a point's cost, more nodes are nearly free, and prevent rare errors.
_MIN_NODE_COST_FRACTION = 0.3
_MAX_FREE_NODES = 64
_MAX_DETERMINISTIC_ERROR = 1e-4  # in a log weight; no stated error includes it
_MAX_DETERMINISTIC_NODES = 2**13  # an eighth of the quantile table
# Of `compute_upper_form_sd`. Above it, a unit's likelihood is too skewed for near-normal nodes.
_NEAR_NORMAL_FORM_SD = 1.1


def select_lattice_rule(
    sampler: NestedSampler, weight_variance: float, rng: np.random.Generator
) -> tuple[NestedSampler, float]:
    """Return `sampler` with a rule no smaller than its own, which gave `weight_variance`.

    Also return the part of that variance that no lattice can remove.
    """
    if not sampler.model.m:
        return sampler, weight_variance
    if sampler.rule.is_deterministic:
        return _refine_deterministic_rule(sampler, rng), weight_variance
    node_count = sampler.rule.node_count
    kinds = [True, False] if _allows_normal_nodes(sampler) else [True]
    other_variance = None
    while True:
        candidates = [replace(sampler, rule=LatticeRule(node_count, kind)) for kind in kinds]
        node_fraction = candidates[0].node_operation_count / candidates[0].operation_count
        if node_fraction > _MIN_NODE_COST_FRACTION or node_count >= _MAX_FREE_NODES:
            variances = [_estimate_lattice_variance(candidate, rng) for candidate in candidates]
            variance = min(variances)
            if other_variance is None:
                other_variance = max(weight_variance - variance, _MIN_OTHER_VARIANCE)
            residual = variance * (_UNPAIRED_FRACTION if sampler.model.m == 1 else 1)
            doubled_cost = (other_variance + residual / _DOUBLING_GAIN) * (1 + node_fraction)
            is_best = doubled_cost >= other_variance + residual
            if (is_best and variance < _MAX_LATTICE_VARIANCE) or node_count >= _MAX_NODES:
                return candidates[variances.index(variance)], other_variance
        node_count *= 2


def _refine_deterministic_rule(sampler: NestedSampler, rng: np.random.Generator) -> NestedSampler:
    """Double the nodes until that no longer changes the weights."""
    points = sampler.sample_points(_TEST_POINTS, rng)
    log_weight = sampler.sample_weighted(points).pair_log_weight
    while sampler.rule.node_count < _MAX_DETERMINISTIC_NODES:
        finer = replace(sampler, rule=sampler.rule._replace(node_count=2 * sampler.rule.node_count))
        finer_log_weight = finer.sample_weighted(points).pair_log_weight
        error = np.abs(np.nan_to_num(finer_log_weight - log_weight))
        if softmax(finer_log_weight) @ error < _MAX_DETERMINISTIC_ERROR:
            break
        sampler, log_weight = finer, finer_log_weight
    return sampler


def _allows_normal_nodes(sampler: NestedSampler) -> bool:
    """For m = 1, logistic nodes are never much less precise, and have heavier tails."""
    if sampler.model.m == 1 or sampler.is_heavy_tailed:
        return False
    return sampler.compute_upper_form_sd() <= _NEAR_NORMAL_FORM_SD


def _estimate_lattice_variance(sampler: NestedSampler, rng: np.random.Generator) -> float:
    """Estimate it from pairs of points that differ only in their lattices' shifts."""
    points = sampler.sample_points(2 * _TEST_POINTS, rng)
    for uniform in (points.hyperparameters, points.radius, points.dense, points.crossed):
        uniform[..., _TEST_POINTS:] = uniform[..., :_TEST_POINTS]
    first, second = sampler.sample_weighted(points).pair_log_weight.reshape(2, -1)
    is_finite = np.isfinite(first + second)
    squares = (first[is_finite] - second[is_finite]) ** 2
    # Trim the largest eighth: draws in the tails have high variance but low weight. That about
    # halves the mean square, which is twice the variance.
    trimmed = np.sort(squares)[: len(squares) - len(squares) // 8]
    return float(trimmed.sum() / max(len(trimmed), 1))
