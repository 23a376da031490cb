"""Nested importance sampling: weights whose mean is a model's Bayes factor.

A point of the unit cube gives g, and then an antithetic pair of shared parameters from the Laplace
approximation at that g, corrected by a `SharedTransport`. Given those, each unit's local
coefficients are integrated out independently, by a randomised lattice rule::

    weight = π(g) π(shared | g) Πᵢ mean over nodes[ℓᵢ(local) π(local | g) / q(local)] / q(g, shared)

The units' estimates are unbiased and independent, so their product is unbiased. A single joint draw
for all units would have a variance that grows with their number.

Here g stands for all the hyperparameters. n points give 2n *draws*, on the last two axes (2, n).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesfactor_py.models.g_prior import LOG_ROOT_2PI
from bayesfactor_py.models.glmm.hyperparameter_proposal import HyperparameterProposal
from bayesfactor_py.models.glmm.laplace import LaplaceApproximation
from bayesfactor_py.models.glmm.lattice_rules import LatticeRule
from bayesfactor_py.models.glmm.mode_approximation import ModeApproximation
from bayesfactor_py.models.glmm.points import SamplerPoints
from bayesfactor_py.models.glmm.sparse_model import SparseGlmm
from bayesfactor_py.models.glmm.transport import SharedTransport, sample_antithetic_pairs
from bayesfactor_py.models.glmm.unit_integrals import (
    ConditioningValues,
    NodeCalibration,
    UnitBatch,
    UnitIntegrals,
    integrate_units,
)
from bayesfactor_py.numerics.arrays import Array, iter_batches
from bayesfactor_py.numerics.elimination import solve_backward

_POINTS_PER_BATCH = 64  # draws are the last axis, which must be long for vectorisation
_OPERATIONS_PER_REFIT = 150  # per linear form; chosen empirically
_FLOATS_PER_REFIT = 12  # temporary values per linear form, for the memory estimate
_OPERATIONS_PER_NODE = 2  # per local coefficient, relative to one observation
_OPERATIONS_PER_POINT = 2500  # numpy's overhead, shared by a batch
_OPERATIONS_PER_AXIS = 100  # of a point's coordinates, through the maps and the small solves
_PRODUCTS_PER_OPERATION = 60  # multiply-adds in BLAS
_UPPER_DISTANCE = 1.5  # in SDs of a log variance: about its 90th percentile
_DIFFERENCE_STEP = 1e-5  # in SDs of the family's parameters


class ImportanceSample(NamedTuple):
    """Draws with their importance weights.

    Attributes
    ----------
    log_weight : ndarray, shape (2, n)
    shared_control, hyperparameter_control : ndarray, shape (n,)
        The two factors of `control`.
    log_prior_ratio : ndarray, shape (n,)
        The part of `log_weight` that is the hyperparameters' prior over their proposal.
    hyperparameters : ndarray, shape (hyperparameters, n)
    z, shared : ndarray, shape (q, 2, n)
        The input of the transport, and the shared parameters.
    gradient : ndarray, shape (q, 2, n)
        That of the log weight in z, if z were normal. Empty unless the sample is a pilot.
    units : UnitIntegrals
    """

    log_weight: Array
    shared_control: Array
    hyperparameter_control: Array
    log_prior_ratio: Array
    hyperparameters: Array
    z: Array
    shared: Array
    gradient: Array
    units: UnitIntegrals

    @property
    def control(self) -> Array:
        """A control variate (n,) with mean 1: the weight, if the fitted proposal were exact."""
        return self.shared_control * self.hyperparameter_control

    @property
    def pair_log_weight(self) -> Array:
        """The log mean weight (n,) of each antithetic pair."""
        return np.asarray(np.logaddexp(*self.log_weight) - math.log(2))


@dataclass(frozen=True, eq=False)
class NestedSampler:
    """A proposal for a model's posterior, and the importance weights of its draws.

    Attributes
    ----------
    rule, calibration
        These integrate each unit's local coefficients.
    is_heavy_tailed : bool
        Whether the proposal has heavy tails, and sites refitted at each g.
    """

    approximation: ModeApproximation
    unit_batches: list[UnitBatch]
    proposal: HyperparameterProposal
    transport: SharedTransport
    rule: LatticeRule
    calibration: NodeCalibration
    is_heavy_tailed: bool = False

    @property
    def model(self) -> SparseGlmm:
        return self.approximation.model

    @cached_property
    def distinct_fraction(self) -> float:
        """The fraction of the units that are integrated; less than 1 if equal ones are merged."""
        return sum(len(batch.units) for batch in self.unit_batches) / self.model.unit_count

    @property
    def node_operation_count(self) -> float:
        """The part of `operation_count` that is proportional to the number of nodes."""
        model = self.model
        per_node = model.observation_count + _OPERATIONS_PER_NODE * model.local_count
        return 2 * per_node * self.distinct_fraction * (self.rule.node_count if model.m else 1)

    @property
    def operation_count(self) -> float:
        """The approximate cost of one point, in evaluations of the link function."""
        model = self.model
        refit_operations = _OPERATIONS_PER_REFIT * model.observation_count * self.is_heavy_tailed
        products = (model.local_count + 3 * model.q) * model.parents.width**2
        axis_operations = _OPERATIONS_PER_POINT + _OPERATIONS_PER_AXIS * (
            model.q + len(model.prior_mode)
        )
        row_operations = model.local_count * (model.m**2 + 2 * model.parents.width)
        fixed_operations = products / _PRODUCTS_PER_OPERATION + axis_operations + row_operations
        return self.node_operation_count + refit_operations + fixed_operations

    def compute_upper_form_sd(self) -> float:
        """Return the largest SD of a linear form over `family.scale`, with each variance high."""
        proposal = self.proposal
        upper = proposal.centre + _UPPER_DISTANCE * proposal.sd * self.model.is_log_variance
        return self.approximation.compute_max_form_sd(upper[:, None])

    def sample_points(self, count: int, rng: np.random.Generator) -> SamplerPoints:
        """Return `count` pseudorandom points."""
        no_leading = np.empty((0, count))
        return SamplerPoints.from_leading(self.model, self.proposal.dimension, no_leading, rng)

    def sample_weighted(
        self, points: SamplerPoints, *, sample_local: bool = False, is_pilot: bool = False
    ) -> ImportanceSample:
        """Map n `points` to 2n weighted draws, in batches."""
        model = self.model
        width = model.parents.width
        floats_per_item = width * model.q + model.local_count * model.m
        has_own_sites = self.is_heavy_tailed or model.scales is not None
        if has_own_sites or model.parents.count == 1:
            floats_per_item += model.local_count * (model.m + width) * (1 + has_own_sites)
        floats_per_item += model.observation_count * _FLOATS_PER_REFIT * self.is_heavy_tailed
        batches = iter_batches(
            points.point_count, floats_per_item, preferred_size=_POINTS_PER_BATCH
        )
        parts = [
            self._sample_batch(points.take_points(batch), sample_local, is_pilot)
            for batch in batches
        ]
        *arrays, units = zip(*parts, strict=True)
        return ImportanceSample._make(
            [
                *(np.concatenate(values, axis=-1) for values in arrays),
                UnitIntegrals._make(np.concatenate(v, axis=-1) for v in zip(*units, strict=True)),
            ]
        )

    def _sample_batch(
        self, points: SamplerPoints, sample_local: bool, is_pilot: bool
    ) -> ImportanceSample:
        model = self.model
        outer = self.proposal.sample_values(points.hyperparameters)
        z, log_volume, shared_control = sample_antithetic_pairs(
            points.crossed, points.dense, points.radius, is_heavy_tailed=self.is_heavy_tailed
        )
        features = self.proposal.compute_features(outer.values)
        y, log_jacobian = self.transport.transform_draws(z, features)
        hyperparameters = outer.values
        if self.is_heavy_tailed and model.family.has_dispersion:
            # The two draws of a pair differ in dispersion, so each has its own approximation.
            y, hyperparameters = y.reshape(model.q, 1, -1), np.tile(hyperparameters, 2)
        laplace = (
            self.approximation.refit_laplace(hyperparameters, y[-1, 0])
            if self.is_heavy_tailed
            else self.approximation.build_laplace(hyperparameters)
        )
        precision = laplace.precision

        family_axes = slice(-model.family_parameter_count, None)
        unmapped = y[family_axes].copy()
        y[family_axes], log_family_prior = self._map_family_axes(laplace, unmapped)
        paired = laplace.factor.solve_backward(laplace.whitened_mean + y.transpose(2, 0, 1))
        shared = np.ascontiguousarray(paired.transpose(1, 2, 0))

        prior_gradient = -precision.multiply_shared(shared)
        log_prior = log_family_prior + (prior_gradient * shared).sum(axis=0) / 2
        log_prior -= len(model.g_index) * LOG_ROOT_2PI + precision.log_det / 2
        is_excluded = (model.compute_slack(shared.reshape(model.q, -1)) <= 0).any(axis=0)
        log_prior[is_excluded.reshape(log_prior.shape)] = -np.inf

        centre, root = self.calibration.place_nodes(
            laplace.compute_local_offset(shared), laplace.root
        )
        conditioning = ConditioningValues(
            shared=shared,
            parameters=shared[family_axes],
            multipliers=model.compute_class_multipliers(hyperparameters)[:, None],
            diagonal=precision.local.diagonal[:, None],
            whitening=precision.local.whitening[:, :, None],
            centre=centre,
            root=root[..., None, :],
        )
        units, likelihood_gradient = integrate_units(
            self.unit_batches,
            conditioning,
            self.rule,
            points.shifts,
            sample_local=sample_local,
            is_pilot=is_pilot,
        )
        log_density = log_prior - laplace.factor.log_determinant - laplace.local_log_det / 2
        log_volume = log_volume + log_jacobian + self.calibration.log_determinant
        log_weight = log_density.reshape(2, -1) + units.log_likelihood
        log_weight += outer.log_prior_ratio + log_volume

        gradient = z[:0]
        if is_pilot:
            gradient = likelihood_gradient.reshape(shared.shape) + prior_gradient
            gradient = self._whiten_gradient(laplace, gradient, unmapped)
            gradient = self.transport.pull_gradient(gradient.reshape(z.shape), z, features) + z
        return ImportanceSample(
            log_weight=log_weight - model.log_null_evidence,
            shared_control=shared_control,
            hyperparameter_control=outer.control,
            log_prior_ratio=outer.log_prior_ratio,
            hyperparameters=outer.values,
            z=z,
            shared=shared.reshape(z.shape),
            gradient=gradient,
            units=units,
        )

    def _map_family_axes(self, laplace: LaplaceApproximation, y: Array) -> tuple[Array, Array]:
        """Map the family's whitened parameters `y` (P, 2, n) into their support.

        Also return their log prior density, with the map's log Jacobian.
        """
        model = self.model
        axes = slice(-model.family_parameter_count, None)
        lower = laplace.factor.corner[:, axes, axes]
        whitened_mean = laplace.whitened_mean[:, axes]
        values = solve_backward(lower, whitened_mean + y.transpose(2, 0, 1))
        mode = self.approximation.mean[0, axes]
        if model.scales is not None:  # the gaps between thresholds change with the scales
            mode = solve_backward(lower, whitened_mean)[..., 0]
        log_jacobian = model.family.map_to_support(values, mode)
        log_prior = model.family.compute_log_prior(np.moveaxis(values, 1, 0)) + log_jacobian
        return (lower.mT @ values - whitened_mean).transpose(1, 2, 0), log_prior.T

    def _whiten_gradient(
        self, laplace: LaplaceApproximation, gradient: Array, unmapped: Array
    ) -> Array:
        """Convert a `gradient` in the shared parameters to one in y, and add the family's prior."""
        whitened = laplace.factor.solve_forward(gradient.transpose(2, 0, 1)).transpose(1, 2, 0)
        family_gradient = whitened[-len(unmapped) :].copy()

        def compute_log_density(y: Array) -> Array:
            mapped, log_prior = self._map_family_axes(laplace, y)
            return np.asarray((family_gradient * mapped).sum(axis=0) + np.nan_to_num(log_prior))

        base = compute_log_density(unmapped)
        for axis, step in enumerate(_DIFFERENCE_STEP * np.eye(len(unmapped)), -len(unmapped)):
            change = compute_log_density(unmapped + step[:, None, None]) - base
            whitened[axis] = change.clip(-1, 1) / _DIFFERENCE_STEP
        return whitened
