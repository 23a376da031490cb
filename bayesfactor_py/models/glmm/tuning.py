"""Adapt a model's proposal to pilot samples, which the final estimate does not reuse.

The pilots have their own fixed seed, so a model has one sampler for its evidence and its draws.
"""

from dataclasses import replace

import numpy as np

from bayesfactor_py.models.glmm.equal_units import MERGED_NODE_COUNTS, find_equal_units
from bayesfactor_py.models.glmm.hyperparameter_proposal import HyperparameterProposal
from bayesfactor_py.models.glmm.lattice_rules import LatticeRule
from bayesfactor_py.models.glmm.mode_approximation import ModeApproximation
from bayesfactor_py.models.glmm.nested_sampler import ImportanceSample, NestedSampler
from bayesfactor_py.models.glmm.rule_selection import select_lattice_rule
from bayesfactor_py.models.glmm.sparse_model import SparseGlmm
from bayesfactor_py.models.glmm.tail_probes import misses_tail, select_stretch
from bayesfactor_py.models.glmm.transport import SharedTransport
from bayesfactor_py.models.glmm.transport_fit import refit_transport
from bayesfactor_py.models.glmm.unit_integrals import NodeCalibration, UnitBatch
from bayesfactor_py.models.glmm.warm_start import copy_corrections
from bayesfactor_py.numerics.arrays import Array, softmax

_PILOT_POINTS = 48  # base size of a pilot sample
_PILOT_POINTS_PER_HYPERPARAMETER = 10  # each adds two coefficients to every regression
_PILOT_POINTS_PER_DENSE_AXIS = 2
_MIN_PILOT_OPERATIONS = 2e6  # a smaller pilot takes less time than its regressions
_MAX_PILOT_POINTS = 1024  # the fit's noise is negligible from here on
_MAX_PILOTS = 8  # bounds the tuning time if the fit does not converge
# Of the normalised weights. Below it, the update from that pilot is the last.
_TARGET_VARIANCE = 0.3
# Tuning also stops if a pilot's variance is above this fraction of the last. One outlier can cause
# that, so a variance above `_HEAVY_TAILED_VARIANCE` must do so this many times.
_MIN_IMPROVEMENT = 0.6
_MAX_STALLS = 3
# If the target is missed, a last pilot has a sixth of the points that the default tolerance needs.
_LAST_PILOT_POINTS_PER_VARIANCE = 1600
# Gradients describe the centre of the posterior. Above this variance its edges or its tails matter,
# so the transport is fitted to the weights instead, in larger pilots.
_WEIGHT_FIT_VARIANCE = 0.6
_WEIGHT_FIT_POINTS = 1024
_MAX_WEIGHT_FITS = 3
_MAX_WEIGHT_FIT_OPERATIONS = 3e5  # per point; with more, the pilots cost more than they save
# Above this variance after tuning, the weights' own tail is too heavy to trust their error.
_HEAVY_TAILED_VARIANCE = 0.6
_MAX_HEAVY_TAILED_OPERATIONS = 1e6  # per point; larger data rule out the tails
# Posterior SD of the log ratio of two latent variances. Above it, the sites at one ratio
# approximate those at another poorly.
_HEAVY_TAILED_SCALE_SD = 0.4
# The same for `compute_upper_form_sd`, if there are too few observations to determine the g's.
_HEAVY_TAILED_FORM_SD = 1.0
_MAX_UNCERTAIN_OBSERVATIONS = 150
# Draws whose log weight is further below the median are excluded from the regressions, and those
# further above it count as if they were this far.
_LOG_WEIGHT_RANGE = 4.0
_CONTROL_FLOOR = 0.2  # keeps a weight over its control finite in the defensive tails


def tune_sampler(model: SparseGlmm, template: NestedSampler | None = None) -> NestedSampler:
    """Return a sampler fitted to `model`, heavy-tailed only if the posterior is far from normal.

    A `template` is the sampler of a model with the same random terms.
    """
    rng = np.random.default_rng(0)
    initial = _build_initial_sampler(
        model, None if template is None else template.approximation, rng
    )
    heavy_tailed = replace(initial, is_heavy_tailed=True)
    if not _has_uncertain_sites(initial):
        start = _merge_equal_units(initial)
        if template is not None and not template.is_heavy_tailed:
            start = copy_corrections(start, template)
        if start.rule == initial.rule:
            start, _ = select_lattice_rule(start, np.inf, rng)
        sampler, variance = _fit_gradients(start, rng)
        is_costly = heavy_tailed.operation_count > _MAX_HEAVY_TAILED_OPERATIONS
        is_fitted = variance < _HEAVY_TAILED_VARIANCE or is_costly
        if is_fitted and not misses_tail(sampler, rng):
            return sampler
    start = replace(select_lattice_rule(initial, np.inf, rng)[0], is_heavy_tailed=True)
    return _fit_weights(*_fit_gradients(select_stretch(start, rng), rng), rng)


def _has_uncertain_sites(sampler: NestedSampler) -> bool:
    """Return whether the hyperparameters range so far that one set of sites cannot serve them."""
    model = sampler.model
    if model.scales and sampler.proposal.surrogates[-1].sd.max() > _HEAVY_TAILED_SCALE_SD:
        return True
    is_small = model.observation_count <= _MAX_UNCERTAIN_OBSERVATIONS
    return is_small and sampler.compute_upper_form_sd() > _HEAVY_TAILED_FORM_SD


def _build_initial_sampler(
    model: SparseGlmm, start: ModeApproximation | None, rng: np.random.Generator
) -> NestedSampler:
    approximation = ModeApproximation.from_model(model, start=start)
    proposal = HyperparameterProposal.from_approximation(approximation, rng)
    if model.blocks:
        # A block's mode is found under a stand-in for its prior, so it may be off centre.
        approximation = ModeApproximation.from_model(model, proposal.centre, approximation)
        proposal = HyperparameterProposal.from_approximation(approximation, rng)
    dimensions = model.crossed_count, model.dense_count, len(proposal.centre)
    return NestedSampler(
        approximation=approximation,
        unit_batches=UnitBatch.from_model(model, _select_dtype(approximation)),
        proposal=proposal,
        transport=SharedTransport.from_dimensions(*dimensions),
        rule=LatticeRule.from_dimension(model.m),
        calibration=NodeCalibration.from_model(model),
    )


def _merge_equal_units(sampler: NestedSampler) -> NestedSampler:
    """Return `sampler` with one integral for each pattern, if that is faster."""
    model = sampler.model
    equal_units = find_equal_units(model)
    if equal_units is None:
        return sampler
    batches = UnitBatch.from_model(model, np.float64, equal_units)  # rounding errors add up too
    rule = LatticeRule(MERGED_NODE_COUNTS[model.m], is_logistic=True, is_deterministic=True)
    return replace(sampler, unit_batches=batches, rule=rule)


def _select_dtype(approximation: ModeApproximation) -> type:
    """Return float32, which is twice as fast, if it is accurate enough; otherwise float64."""
    model = approximation.model
    t = model.matrix[: model.observation_count] @ approximation.mean[0]
    t = model.standardise_forms(t[:, None], approximation.hyperparameters[:, None])[:, 0]
    is_safe = model.family.allows_single_precision(model.observations, t)
    return np.float32 if is_safe and model.constraints is None else np.float64


def _fit_gradients(sampler: NestedSampler, rng: np.random.Generator) -> tuple[NestedSampler, float]:
    """Return the sampler fitted to pilot samples, and its weights' variance less the lattice's."""
    model = sampler.model
    point_count = _PILOT_POINTS + _PILOT_POINTS_PER_HYPERPARAMETER * len(model.prior_mode)
    point_count += _PILOT_POINTS_PER_DENSE_AXIS * model.dense_count
    cheap_count = min(int(_MIN_PILOT_OPERATIONS / sampler.operation_count), _MAX_PILOT_POINTS)
    point_count = max(point_count, cheap_count)
    previous_variance = np.inf
    stall_count = 0
    for _ in range(_MAX_PILOTS):
        pilot = sampler.sample_weighted(sampler.sample_points(point_count, rng), is_pilot=True)
        # A gradient does not show a constraint's edge.
        sampler = _refit_sampler(sampler, pilot, rng, use_gradient=model.constraints is None)
        variance = _compute_weight_variance(pilot)
        has_stalled = variance > _MIN_IMPROVEMENT * previous_variance
        stall_count += has_stalled
        is_acceptable = variance < (_HEAVY_TAILED_VARIANCE if has_stalled else _TARGET_VARIANCE)
        if is_acceptable or stall_count == _MAX_STALLS:
            break
        previous_variance = variance
    sampler, variance = select_lattice_rule(sampler, variance, rng)
    if _TARGET_VARIANCE < variance < _HEAVY_TAILED_VARIANCE:
        point_count = max(point_count, int(_LAST_PILOT_POINTS_PER_VARIANCE * variance))
        pilot = sampler.sample_weighted(sampler.sample_points(point_count, rng), is_pilot=True)
        sampler = _refit_sampler(sampler, pilot, rng, use_gradient=model.constraints is None)
    return sampler, variance


def _fit_weights(
    sampler: NestedSampler, variance: float, rng: np.random.Generator
) -> NestedSampler:
    """Refit `sampler` to its weights, while their `variance` is high."""
    for _ in range(_MAX_WEIGHT_FITS):
        if variance < _WEIGHT_FIT_VARIANCE or sampler.operation_count > _MAX_WEIGHT_FIT_OPERATIONS:
            break
        pilot = sampler.sample_weighted(sampler.sample_points(_WEIGHT_FIT_POINTS, rng))
        sampler = _refit_sampler(sampler, pilot, rng, use_gradient=False)
        variance = _compute_weight_variance(pilot)
    return sampler


def _refit_sampler(
    sampler: NestedSampler, pilot: ImportanceSample, rng: np.random.Generator, *, use_gradient: bool
) -> NestedSampler:
    """Update every part of `sampler` for which `pilot` has statistics."""
    log_weight = pilot.pair_log_weight
    centre = np.median(log_weight[np.isfinite(log_weight)])
    log_weight = np.maximum(log_weight - centre, -_LOG_WEIGHT_RANGE)
    # Square roots favour high-weight draws without letting a few dominate the regressions.
    weights = np.exp(np.minimum(log_weight, _LOG_WEIGHT_RANGE) / 2)
    weights *= log_weight > -_LOG_WEIGHT_RANGE
    weights /= weights.sum()

    log_control = np.log(_CONTROL_FLOOR + (1 - _CONTROL_FLOOR) * pilot.shared_control)
    log_likelihood = log_weight - pilot.log_prior_ratio - log_control
    proposal = sampler.proposal.refit(pilot.hyperparameters, log_likelihood, weights, rng)

    gradient, draw_weights = pilot.gradient, np.tile(weights / 2, 2)
    if not use_gradient:
        gradient = _imitate_gradient(pilot, sampler.model.crossed_count)
        draw_weights = np.full(len(draw_weights), 1 / len(draw_weights))
    transport = refit_transport(
        sampler.transport,
        pilot.z.reshape(len(pilot.z), -1),
        np.tile(sampler.proposal.compute_features(pilot.hyperparameters), 2),
        gradient.reshape(len(pilot.z), -1),
        draw_weights,
    )
    calibration = sampler.calibration
    if pilot.units.node_moments.size:
        calibration = calibration.refit((pilot.units.node_moments @ weights).mean(axis=-1))
    return replace(sampler, proposal=proposal, transport=transport, calibration=calibration)


def _imitate_gradient(pilot: ImportanceSample, crossed_count: int) -> Array:
    """Return values whose regression matches the dense axes' weighted moments, by Stein's lemma."""
    weights = softmax(pilot.log_weight.ravel()).reshape(2, -1) * pilot.log_weight.size
    values = pilot.z * (weights - pilot.control)
    values[:crossed_count] = 0
    return values


def _compute_weight_variance(pilot: ImportanceSample) -> float:
    """Return the variance of the pairs' weights, scaled to a mean of 1, that the control leaves."""
    weights = softmax(pilot.pair_log_weight) * len(pilot.control)
    return float(min(weights.var(), (weights - pilot.control / pilot.control.mean()).var()))
