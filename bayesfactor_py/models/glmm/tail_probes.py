"""Probe a tuned sampler far from the mode, where a pilot sample seldom reaches.

Mass that a proposal misses there does not show in its weights. It would bias the evidence by far
more than the stated error, so such a model needs a heavy-tailed sampler.
"""

from dataclasses import replace
from typing import override

import numpy as np

from bayesfactor_py.models.glmm.hyperparameter_proposal import (
    HyperparameterProposal,
    HyperparameterSample,
)
from bayesfactor_py.models.glmm.nested_sampler import NestedSampler
from bayesfactor_py.models.glmm.transport import SharedTransport
from bayesfactor_py.numerics.arrays import Array

# Log variances are raised by these steps. If the posterior density falls by less than the second
# number, over 0.1% of the mass may lie beyond.
_LOG_G_STEPS = np.array([3.0, 6.0])
_MIN_LOG_DENSITY_DROP = 7.5
_MAX_LOG_DISAGREEMENT = 0.7  # between fixed and refitted sites: the proposal is then half as wide
_MIN_LOG_GAIN = 1.5  # for stretched sites; twice the last, since they serve fewer designs
_MAX_RIDGE_DROP = 30.0  # at the first step of all the variances; on a ridge it was under 10
_MIN_PROBE_NODES = 32  # so that the lattice's noise is below that


class _GivenValues(HyperparameterProposal):
    """Takes the hyperparameters themselves in place of uniform points, with a density of 1."""

    @override
    def sample_values(self, uniform: Array) -> HyperparameterSample:
        return HyperparameterSample(
            uniform, self.compute_log_prior(uniform), np.ones(uniform.shape[1])
        )


def misses_tail(sampler: NestedSampler, rng: np.random.Generator) -> bool:
    """Return whether refitted sites find other mass than the fixed ones of `sampler`.

    That is so under separation, and where few units have mixed responses.
    """
    model = sampler.model
    dimensions = model.crossed_count, model.dense_count, len(model.prior_mode)
    identity = SharedTransport.from_dimensions(*dimensions)
    refitted = replace(sampler, transport=identity, is_heavy_tailed=True)
    fixed_drops, drops = (_compute_drops(variant, rng) for variant in (sampler, refitted))
    if np.abs(_compute_gains(fixed_drops, drops)).max() > _MAX_LOG_DISAGREEMENT:
        return True
    may_have_ridge = drops[len(drops) // 2] < _MAX_RIDGE_DROP
    return bool(may_have_ridge) and select_stretch(refitted, rng) is not refitted


def select_stretch(sampler: NestedSampler, rng: np.random.Generator) -> NestedSampler:
    """Return the heavy-tailed `sampler`, with a `stretch_pivot` if that finds more mass.

    If no unit's responses contradict the fixed effects, the likelihood stays level as those effects
    and the units' SD grow together. A Gaussian approximation does not follow that ridge.
    """
    model, approximation = sampler.model, sampler.approximation
    if not model.m or model.g_index[0] == model.g_count:
        return sampler
    stretched_model = replace(model, stretch_pivot=float(approximation.log_g[0]))
    stretched = replace(sampler, approximation=replace(approximation, model=stretched_model))
    gains = _compute_gains(_compute_drops(sampler, rng), _compute_drops(stretched, rng))
    return stretched if gains.max() > max(_MIN_LOG_GAIN, -gains.min()) else sampler


def _compute_gains(drops: Array, other_drops: Array) -> Array:
    """Return the log mass that the other sampler adds; 0 where both find a negligible mass."""
    has_mass = np.minimum(drops, other_drops) < _MIN_LOG_DENSITY_DROP
    return np.where(has_mass, drops - other_drops, 0)


def _compute_drops(sampler: NestedSampler, rng: np.random.Generator) -> Array:
    """Return the fall in log density from the median, by the weights at z = 0.

    After the median itself, each step raises each variance in turn, and then all of them.
    """
    is_raised = sampler.model.is_log_variance
    median = sampler.proposal.sample_values(np.full((sampler.proposal.dimension, 1), 0.5)).values
    directions = np.column_stack([np.eye(len(median))[:, is_raised], is_raised])
    values = median + np.pad(np.kron(_LOG_G_STEPS, directions), [(0, 0), (1, 0)])
    points = sampler.sample_points(values.shape[1], rng)
    points.radius[:] = points.dense[:] = points.crossed[:] = 0.5
    rule = sampler.rule._replace(node_count=max(sampler.rule.node_count, _MIN_PROBE_NODES))
    probe = replace(sampler, proposal=_GivenValues(**vars(sampler.proposal)), rule=rule)
    log_density = probe.sample_weighted(points._replace(hyperparameters=values)).pair_log_weight
    return np.asarray(log_density[0] - log_density)
