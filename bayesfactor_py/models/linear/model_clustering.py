"""Cluster models whose posteriors of the groupings' g's are close.

A model that omits a real effect needs larger slopes, or a larger σ², to absorb it. So the models of
a cluster omit mostly the same real effects. A model whose posterior turns out to be distant is
sampled again.
"""

import numpy as np

from bayesfactor_py.models.linear.marginal import MarginalPosterior
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, find_unique_rows
from bayesfactor_py.numerics.mode import Mode, find_modes
from bayesfactor_py.numerics.secondary_modes import find_ridges

_CLUSTER_RADIUS = 1.1  # in posterior SDs; tuned empirically
_RECENTRING_ITERATIONS = 2
_MAX_CLUSTER_SIZE = 2048  # models per task, which bounds the task's memory


def cluster_models(
    full_model: MarginalPosterior, include: Mask, tolerance: Array, min_size: float
) -> list[Ints]:
    """Return clusters of the models `include` (m, terms), each with its reference model first.

    `full_model` has the terms of all the models. The reference model needs the fewest points, so it
    is a model with a tighter `tolerance` than the others, or else the most central one. The list is
    empty if the models cannot share points.

    A cluster of fewer than `min_size` models is left out, unless there is a ridge: a cluster has a
    grid for that, where a separate model needs a far more costly mixture.
    """
    g_of_term = full_model.batch.g_of_term
    shares_g = np.bincount(g_of_term)[g_of_term] > 1
    # A cluster's models must have the same covariates. The column of True handles a table with no
    # covariates.
    _, covariate_set = find_unique_rows(
        np.column_stack([include[:, shares_g], np.ones(len(include), bool)])
    )
    may_have_ridge = full_model.densities.competing_axes.any()
    if np.bincount(covariate_set).max() < min_size and not may_have_ridge:
        return []
    mode = find_modes(full_model.densities)
    if full_model.is_near_perfect_fit(mode) or full_model.is_confounded(mode):
        return []
    locations = _predict_modes(full_model, mode, include)
    clusters = []
    remaining = tolerance.argsort(kind="stable")
    while len(remaining):
        remaining_sets: Ints = covariate_set[remaining]
        candidates: Ints = remaining[remaining_sets == remaining_sets[0]]
        members = _select_within_radius(locations, candidates, reference_model=candidates[0])
        for _ in range(
            _RECENTRING_ITERATIONS if tolerance[candidates[0]] == tolerance.max() else 0
        ):
            central_index = np.linalg.norm(
                locations[members] - locations[members].mean(axis=0), axis=1
            ).argmin()
            members = _select_within_radius(
                locations, candidates, reference_model=members[central_index]
            )
        # Split with a stride, so that each part's reference model is near the centre.
        part_count = -(-len(members) // _MAX_CLUSTER_SIZE)
        clusters += [members[start::part_count] for start in range(part_count)]
        remaining = remaining[~np.isin(remaining, members)]
    minimal_model = full_model.with_models(include.min(axis=0)[None])
    if may_have_ridge and find_ridges(minimal_model.densities, mode).any():
        return clusters
    return [cluster for cluster in clusters if len(cluster) >= min_size]


def _predict_modes(full_model: MarginalPosterior, mode: Mode, include: Mask) -> Array:
    """Predict each model's mode (m, d) from the modes of the leave-one-term-out models.

    The result is the displacement from `mode`, the full model's, in posterior SDs.
    """
    full_terms = full_model.batch.include[0]
    varying_terms = np.flatnonzero(full_terms & ~include.all(axis=0))
    if not len(varying_terms):
        return np.zeros((len(include), 1))
    leave_one_out = full_terms & (np.arange(len(full_terms)) != varying_terms[:, None])
    start = mode.location.repeat(len(varying_terms), axis=0)
    reduced_modes = find_modes(full_model.with_models(leave_one_out).densities, start)
    displacements = reduced_modes.location - mode.location
    omitted = ~include[:, varying_terms]
    # Omitted effects add their sums of squares, either to a slope's variance or to σ².
    increase = np.log1p(omitted @ np.expm1(np.maximum(displacements, 0)))
    decrease = np.log1p(omitted @ np.expm1(np.maximum(-displacements, 0)))
    min_variance = np.einsum("mii->mi", reduced_modes.covariance).min(axis=0)
    return np.asarray((increase - decrease) / np.sqrt(min_variance))


def _select_within_radius(locations: Array, models: Ints, reference_model: int) -> Ints:
    """Return `reference_model`, then the `models` within `_CLUSTER_RADIUS`, nearest first."""
    others = models[models != reference_model]
    distance = np.linalg.norm(locations[others] - locations[reference_model], axis=1)
    order = distance.argsort(kind="stable")
    return np.r_[reference_model, others[order[distance[order] <= _CLUSTER_RADIUS]]]
