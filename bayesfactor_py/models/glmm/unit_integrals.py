"""The likelihood of the units, with their local coefficients integrated out.

This is the inner level of nested importance sampling, and dominates the run time. Arrays have shape
(units, m, nodes, draws) or (observations, nodes, draws).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesfactor_py.models.families.generalised import GeneralisedFamily, Observations
from bayesfactor_py.models.families.scaled_ordinal import ScaledOrdinal
from bayesfactor_py.models.glmm.lattice_rules import LatticeRule
from bayesfactor_py.models.glmm.prior_precision import GroupPrecision
from bayesfactor_py.models.glmm.sparse_model import SparseGlmm
from bayesfactor_py.numerics.arrays import Array, Ints, iter_batches
from bayesfactor_py.numerics.codes import build_sparse_design

_OBSERVATIONS_PER_BATCH = 192  # keeps a batch's arrays in the CPU cache
_WORKING_COPIES = 1.5  # float64 arrays over observations and nodes, for the memory estimate
_NODE_VARIANCE_LIMITS = (0.5, 2.5)  # of one update of a unit's nodes; few nodes give noisy moments
_DIFFERENCE_FACTOR = 3  # times √ε: a forward difference, of values that are far above 1


class ConditioningValues(NamedTuple):
    """The values that the units' integrals are conditional on. The last axes index the draws."""

    shared: Array  # (q, ...)
    parameters: Array  # (P, ...): the family's
    multipliers: Array  # of `SparseGlmm.compute_class_multipliers`
    diagonal: Array  # this and the next are the fields of the units' `GroupPrecision`
    whitening: Array
    centre: Array  # (U, m, ...)
    root: Array  # (U, m, m, ...)


class UnitIntegrals(NamedTuple):
    """Results for each draw, whose axes are last. Those that were not requested have no units.

    `log_likelihood` omits the priors' normalising constants and the determinant of `root`.
    """

    log_likelihood: Array
    local: Array  # (U, m, ...): a draw from each unit's conditional posterior
    node_moments: Array  # (U, m, m + 1, ...): the posterior mean of z·[z', 1], less a normal's


class NodeCalibration(NamedTuple):
    """Each unit's posterior mean (U, m) and Cholesky factor (U, m, m), in whitened coordinates."""

    mean: Array
    factor: Array

    @classmethod
    def from_model(cls, model: SparseGlmm) -> NodeCalibration:
        """Return the identity."""
        factor = np.tile(np.eye(model.m), (model.unit_count, 1, 1))
        return cls(np.zeros((model.unit_count, model.m)), factor)

    @property
    def log_determinant(self) -> float:
        return float(np.log(np.einsum("uii->ui", self.factor)).sum())

    def place_nodes(self, offset: Array, root: Array) -> tuple[Array, Array]:
        """Return the nodes' centre (U, m, 2, n) and root (U, m, m, n), from Laplace's."""
        centre = np.einsum("abun,ubjn->uajn", root, offset + self.mean[..., None, None], order="C")
        return centre, np.einsum("abun,ubc->uacn", root, self.factor, order="C")

    def refit(self, moments: Array) -> NodeCalibration:
        """Match `moments` (U, m, m + 1), the average of `UnitIntegrals.node_moments`."""
        mean = moments[..., -1:]
        values, vectors = np.linalg.eigh(np.eye(mean.shape[1]) + moments[..., :-1] - mean * mean.mT)
        covariance = vectors * values.clip(*_NODE_VARIANCE_LIMITS)[:, None] @ vectors.mT
        factor = self.factor @ np.linalg.cholesky(covariance)
        return NodeCalibration(self.mean + (self.factor @ mean)[..., 0], factor)


def integrate_units(
    batches: list[UnitBatch],
    conditioning: ConditioningValues,
    rule: LatticeRule,
    shifts: np.ndarray,
    *,
    sample_local: bool,
    is_pilot: bool,
) -> tuple[UnitIntegrals, Array]:
    """Integrate at draws with shape (2, n), given the lattice `shifts` (U, m, n) of each pair.

    If `is_pilot`, also return the log likelihood's gradient (q, 2, n) in the shared parameters.
    """
    unit_count, m, point_count = shifts.shape
    draw_count = 2 * point_count
    draw_shape = conditioning.shared.shape[1:]  # or (1, 2n), if a pair has two approximations

    def flatten_draws(values: Array) -> Array:
        flat = np.empty((*values.shape[:-2], *draw_shape), batches[0].sum_matrix.dtype)
        flat[...] = values
        return flat.reshape(*values.shape[:-2], draw_count)

    conditioning = ConditioningValues._make(map(flatten_draws, conditioning))
    shifts = rule.pair_shifts(shifts).reshape(unit_count, m, draw_count)
    results = UnitIntegrals(
        np.zeros(draw_count),
        np.empty((unit_count * sample_local, m, draw_count)),
        np.empty((unit_count * is_pilot, m, m + 1, draw_count)),
    )
    gradient = np.zeros((len(conditioning.shared) * is_pilot, draw_count))
    for batch in batches:
        units, members, positions = batch.units, batch.members, batch.positions
        floats_per_draw = _WORKING_COPIES * len(batch.classes) * (rule.node_count if m else 1)
        for draws in iter_batches(draw_count, floats_per_draw, preferred_size=8):
            values = ConditioningValues._make(array[..., draws] for array in conditioning)
            values = values._replace(centre=values.centre[units], root=values.root[units])
            nodes = batch.evaluate_nodes(values, rule, shifts[units, :, draws])
            results.log_likelihood[draws] += batch.multiplicity @ nodes.log_integral
            if sample_local and m:
                results.local[members, :, draws] = nodes.select_local(
                    positions, shifts[members, 0, draws]
                )
            if is_pilot:
                results.node_moments[members, ..., draws] = nodes.compute_moments()[positions]
                gradient[:, draws] += batch.compute_gradient(values, nodes)

    def split_pairs(values: Array) -> Array:
        return values.reshape(*values.shape[:-1], 2, point_count)

    return UnitIntegrals._make(map(split_pairs, results)), split_pairs(gradient)


class NodeValues(NamedTuple):
    """A batch's nodes, whitened and not, with their t and their unnormalised `mass`."""

    z: Array
    log_volume: Array
    local: Array
    t: Array
    mass: Array
    log_integral: Array

    @property
    def probability(self) -> Array:
        return np.asarray(self.mass / self.mass.sum(axis=1, keepdims=True))

    def select_local(self, positions: Ints, shifts: np.ndarray) -> Array:
        """Select a node (positions, m, draws) by its mass, with a generator seeded by `shifts`."""
        uniform = np.random.default_rng(shifts.ravel()[:64].tolist()).random(shifts.shape)
        # Each unit and draw has its own unit interval, so that one search serves them all.
        cumulative = self.probability.transpose(0, 2, 1).cumsum(axis=2, dtype=float).clip(max=1)
        unit_count, draw_count, node_count = cumulative.shape
        starts = np.arange(unit_count * draw_count).reshape(unit_count, draw_count)
        flat = np.searchsorted(
            (cumulative + starts[..., None]).ravel(), starts[positions] + uniform
        )
        node = (flat - node_count * starts[positions]).clip(0, node_count - 1)
        return self.local[positions[:, None], :, node, np.arange(draw_count)].mT

    def compute_moments(self) -> Array:
        """Return `UnitIntegrals.node_moments`.

        Subtracting the same nodes' estimate for a normal removes most of the noise and the bias.
        """
        normal_mass = np.exp(self.log_volume - np.einsum("uisd,uisd->usd", self.z, self.z) / 2)
        excess = self.probability - normal_mass / normal_mass.sum(axis=1, keepdims=True)
        weighted = self.z * excess[:, None]
        products = np.einsum("uisd,ujsd->uijd", weighted, self.z)
        return np.concatenate([products, weighted.sum(axis=2, keepdims=True)], axis=2)


@dataclass(frozen=True, eq=False)
class UnitBatch:
    """Some `units` and their observations, in the family's order.

    Attributes
    ----------
    members, positions : ndarray
        All the units that equal these, and the index in `units` of each one's equal.
    local_design, shared_design : sparse matrix
        Map these units' local parameters, and the shared ones, to each observation's t.
    classes : ndarray
        The variance class of each observation.
    sum_matrix : sparse matrix, shape (units, observations)
        Sums observations by unit, weighted by their frequencies.
    """

    family: GeneralisedFamily
    units: Ints
    members: Ints
    positions: Ints
    local_design: sparse.csr_array
    shared_design: sparse.csr_array
    observations: Observations
    classes: Ints
    sum_matrix: sparse.csr_array

    @classmethod
    def from_model(
        cls, model: SparseGlmm, dtype: type, equal_units: Ints | None = None
    ) -> list[UnitBatch]:
        """Partition the units of `model` into batches that compute in `dtype`.

        Each unit's integral is that of its entry in `equal_units`, which by default is itself.
        """
        representative = np.arange(model.unit_count) if equal_units is None else equal_units
        is_distinct = representative == np.arange(model.unit_count)
        row_counts = np.bincount(model.unit) * is_distinct
        unit_batch = ((row_counts.cumsum() - row_counts) // _OBSERVATIONS_PER_BATCH)[representative]
        distinct_rows = np.flatnonzero(is_distinct[model.unit])
        local_design = model.local_design.astype(dtype)
        shared_design = model.shared_design.astype(dtype)
        parts = []
        for members, rows in zip(
            _split_by_key(np.arange(model.unit_count), unit_batch),
            _split_by_key(distinct_rows, unit_batch[model.unit[distinct_rows]]),
            strict=True,
        ):
            units, positions = np.unique(representative[members], return_inverse=True)
            columns = (units[:, None] * model.m + np.arange(model.m)).ravel()
            frequency: Array = model.observations.frequency[rows, None].astype(dtype)
            row_unit = np.searchsorted(units, model.unit[rows])
            part = cls(
                family=model.family,
                units=units,
                members=members,
                positions=positions,
                local_design=local_design[rows][:, columns],
                shared_design=shared_design[rows],
                observations=model.observations.take_rows(rows),
                classes=model.form_class[rows],
                sum_matrix=build_sparse_design(row_unit, len(units), frequency).T.tocsr(),
            )
            parts.append(part)
        return parts

    @cached_property
    def multiplicity(self) -> Array:
        return np.bincount(self.positions).astype(float)

    def evaluate_nodes(
        self, conditioning: ConditioningValues, rule: LatticeRule, shifts: np.ndarray
    ) -> NodeValues:
        """Evaluate the integrand at the nodes for `shifts` (units, m, draws)."""
        unit_count, m, draw_count = shifts.shape
        t = (self.shared_design @ conditioning.shared)[:, None]
        if not m:
            log_likelihood = self._sum_by_unit(self._compute_log_likelihood(t, conditioning))
            no_nodes = np.empty((1, 0, 1, draw_count))
            mass = np.ones_like(log_likelihood)
            return NodeValues(no_nodes, mass, no_nodes, t, mass, log_likelihood[:, 0])

        z, log_volume = rule.build_nodes(shifts, t.dtype)
        local = np.einsum("uijd,ujsd->uisd", conditioning.root, z)
        local += conditioning.centre[:, :, None]
        precision = GroupPrecision(conditioning.diagonal, conditioning.whitening)
        log_mass = log_volume - precision.compute_half_squares(local)
        t_at_nodes = self.local_design @ local.reshape(unit_count * m, -1)
        t_at_nodes = t_at_nodes.reshape(len(t), -1, draw_count)
        t_at_nodes += t
        log_mass += self._sum_by_unit(self._compute_log_likelihood(t_at_nodes, conditioning))
        maximum = log_mass.max(axis=1)
        log_mass -= maximum[:, None]
        mass = np.exp(log_mass, out=log_mass)
        log_integral = np.log(mass.sum(axis=1)) + (maximum - math.log(rule.node_count))
        return NodeValues(z, log_volume, local, t_at_nodes, mass, log_integral)

    def compute_gradient(self, conditioning: ConditioningValues, nodes: NodeValues) -> Array:
        """Return the gradient (q, draws) of the log integrals, by forward differences."""
        step = _DIFFERENCE_FACTOR * math.sqrt(np.finfo(nodes.t.dtype).eps)
        probability = nodes.probability
        probability *= self.multiplicity[:, None, None].astype(probability.dtype)
        weights = self.sum_matrix.T @ probability.reshape(len(probability), -1)
        base = self._compute_log_likelihood(nodes.t, conditioning)

        def compute_slopes(t: Array, values: ConditioningValues) -> Array:
            change = self._compute_log_likelihood(t, values)
            change -= base
            return np.asarray(np.einsum("osd,osd->od", change, weights.reshape(t.shape)) / step)

        gradient = self.shared_design.T @ compute_slopes(nodes.t + step, conditioning)
        # One parameter is the intercept, which t includes. More may also act directly.
        parameter_count = len(conditioning.parameters)
        for index in range(parameter_count if parameter_count > 1 else 0):
            parameters = conditioning.parameters.copy()
            parameters[index] += step
            slopes = compute_slopes(nodes.t, conditioning._replace(parameters=parameters))
            gradient[index - parameter_count] += slopes.sum(axis=0)
        return np.asarray(gradient)

    def _compute_log_likelihood(self, t: Array, conditioning: ConditioningValues) -> Array:
        parameters = conditioning.parameters
        if isinstance(self.family, ScaledOrdinal):
            multipliers = conditioning.multipliers[self.classes]
            return self.family.compute_scaled_log_likelihood(
                self.observations.value, t, parameters, multipliers
            )
        return self.family.compute_log_likelihood(self.observations, t, parameters)

    def _sum_by_unit(self, values: Array) -> Array:
        sums = self.sum_matrix @ values.reshape(len(values), -1)
        return np.asarray(sums).reshape(-1, *values.shape[1:])


def _split_by_key(values: Ints, keys: Ints) -> list[Ints]:
    """Group `values` by their `keys`, in order, and keep the order within each group."""
    order = keys.argsort(kind="stable")
    return np.split(values[order], np.flatnonzero(np.diff(keys[order])) + 1)
