"""Integrate out the g's of a stratum's fixed terms, given σ² and the stratum's variance v.

Terms that are not orthogonal to each other form a *block*, such as b and a:b when the groups a are
of unequal size. With X'X = R'R over its columns, and z = R'⁻¹X'y::

    T = ∫ Π dgₜ π(gₜ) |M|^(−1/2) exp(−z'M⁻¹z / 2v),        M = I + R H R',    H = diag(σ²·g / v)

For an orthogonal term with X'X = a·I, that is one-dimensional (`compute_orthogonal_log_t`). For a
block it is a sum over a grid of h = σ²·g / v (`BlockQuadratureRule`). Either way the log integrand
is linear in 1, 1/v and σ²/v, so one matrix product evaluates it for every v and σ².
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesfactor_py.models.g_prior import LOG_ROOT_2PI, GPrior, evaluate_likelihood_basis
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches
from bayesfactor_py.numerics.elimination import invert_augmented
from bayesfactor_py.numerics.quadrature import compute_truncation_depth

# Initial step sizes, tuned empirically against finer grids.
_STEP_FACTOR = 3.28
_STEP_EXPONENT = 0.6
_TAIL_START = 1  # in log g past the peak
# For one term, the rule's error is at most 1/20 of the requested tolerance.
_ORTHOGONAL_TOLERANCE_FACTOR = 10
_ORTHOGONAL_FLOATS = 200  # for each value, so that its nodes stay in the cache
_MIN_LOG_FRACTION = -100.0  # exp is slow where it underflows
_GRADING_START = 1.5  # in log g past the highest mode; a block's steps grow from here
_PRUNING_POINTS = 5  # values of each of v and σ²/v at which a node's mass is evaluated
_PRUNED_MASS_FRACTION = 0.1  # of the tolerance, for all the nodes that are dropped
_MATRIX_COPIES = 6  # of a block's matrix, while it is factorised


class FixedTermBlock(NamedTuple):
    """Terms, their columns among the dense ones, each column's term, and R (rank, columns)."""

    terms: Ints
    columns: Ints
    term_of_column: Ints
    root: Array


class IntegrationBounds(NamedTuple):
    """The logs of the minimum and maximum v, and of the minimum σ²/v, that have any mass."""

    min_log_variance: float
    max_log_variance: float
    min_log_ratio: float


def compute_trapezoid_step(column_count: int, tolerance: float) -> float:
    """Return a step that resolves the posterior of a log variance with `column_count` columns.

    With L = −log(tolerance), a normal curve needs a step of SD × L^(−1/2), and the skewed log of
    a gamma tends to L^(−1). The exponent lies between those.
    """
    inverse_sd = math.sqrt((column_count + 3) / 2)  # about 1/SD, and a little more for few columns
    return _STEP_FACTOR / (-math.log(tolerance)) ** _STEP_EXPONENT / inverse_sd


def compute_tail_length(column_count: int, tolerance: float) -> float:
    """Return how far past its mode to integrate log g, whose density decays as g^(−(p + 1)/2)."""
    return _TAIL_START + 2 * compute_truncation_depth(tolerance) / (column_count + 1)


def compute_orthogonal_log_t(
    chi2: Array, log_scale: Array, column_count: int, tolerance: float
) -> Array:
    """Compute log ∫ (1 + h)^(−p/2) exp(−χ²/2(1 + h)) π(h) dh, for each χ² and scale of h."""
    log_scale = log_scale.ravel()
    prior = GPrior(log_scale)
    ones, squared_scale = prior.coefficients
    coefficients = np.stack([ones, chi2.ravel(), squared_scale])

    result = np.empty(chi2.size)
    for batch in iter_batches(chi2.size, _ORTHOGONAL_FLOATS):
        batch_coefficients = coefficients[:, batch]
        min_prior_mode = 2 * log_scale[batch].min()
        max_mode = math.log(
            max(batch_coefficients[1].max() / (column_count + 1), batch_coefficients[2].max(), 1)
        )
        log_h, log_width = build_graded_nodes(
            min_prior_mode, max_mode, column_count, _ORTHOGONAL_TOLERANCE_FACTOR * tolerance
        )
        column_count_basis, chi2_basis = evaluate_likelihood_basis(np.exp(log_h))
        constant_basis, squared_scale_basis = prior.evaluate_basis(log_h)
        basis = [
            constant_basis + log_width + column_count * column_count_basis,
            chi2_basis,
            squared_scale_basis,
        ]
        result[batch] = _log_sum_exp_nodes(np.array(basis).T @ batch_coefficients)
    return (result + prior.log_constant).reshape(chi2.shape)


def _log_sum_exp_nodes(values: Array) -> Array:
    """Compute `log_sum_exp` of finite `values` (..., nodes, n) in place. This is the hot path."""
    maximum = values.max(axis=-2, keepdims=True)
    values -= maximum
    np.maximum(values, _MIN_LOG_FRACTION, out=values)
    np.exp(values, out=values)
    return np.asarray(np.log(np.ones(values.shape[-2]) @ values) + maximum[..., 0, :])


def build_block_axes(
    block: FixedTermBlock,
    scores: Array,
    log_scale: Array,
    bounds: IntegrationBounds,
    tolerance: float,
) -> list[Array]:
    """Build each term's nodes of log h and their log widths (2, nodes), to cover all k cases.

    `scores` (k, rank) are z, and `log_scale` has shape (k, all terms).
    """
    axes = []
    for term in block.terms.tolist():
        term_root = block.root[:, block.term_of_column == term]
        column_count = term_root.shape[1]
        # The term may have to explain all that the block does, whichever others a model has.
        information = np.linalg.svdvals(term_root) ** 2
        max_chi2 = (scores**2).sum(axis=1).max() * math.exp(-bounds.min_log_variance)
        data_mode = math.log(
            max(max_chi2 / (column_count + 1), 1) / np.median(information[information > 1e-9])
        )
        min_prior_mode = 2 * log_scale[:, term].min() + bounds.min_log_ratio
        max_mode = max(data_mode, 2 * log_scale[:, term].max())
        axes.append(build_graded_nodes(min_prior_mode, max_mode, column_count, tolerance))
    return axes


def build_graded_nodes(
    prior_mode: float, max_mode: float, column_count: int, tolerance: float
) -> Array:
    """Build nodes of log g and their log widths (2, nodes), with steps that grow in the tail.

    `max_mode` must be at least log(1 / information), where the likelihood starts to vary. Below
    that, the posterior decays only as slowly as the prior.
    """
    # The prior cuts g off sharply: scale²/g is at most a χ² with df = column_count + 1.
    depth = compute_truncation_depth(tolerance)
    max_chi_square = column_count + 2 * math.sqrt(column_count * depth) + 2 * depth
    low = prior_mode - math.log(max_chi_square)
    grading_start = max_mode + _GRADING_START
    high = grading_start + math.log(compute_tail_length(column_count, tolerance))
    step = compute_trapezoid_step(column_count, tolerance)
    uniform_nodes = np.arange(low, high + step / 2, step)
    offset = np.exp(uniform_nodes - grading_start)
    return np.array([uniform_nodes + offset, np.log(step * (1 + offset))])


@dataclass(frozen=True, eq=False)
class BlockQuadratureRule:
    """T for some terms of a block, in k cases. `basis` (k, 3, nodes) multiplies 1, 1/v and σ²/v."""

    basis: Array
    term_count: int

    @classmethod
    def from_block(
        cls,
        block: FixedTermBlock,
        included: Mask,
        axes: list[Array],
        *,
        scores: Array,
        log_scale: Array,
        bounds: IntegrationBounds,
        tolerance: float,
    ) -> BlockQuadratureRule:
        terms = block.terms[included]
        included_axes = [
            axis for axis, is_included in zip(axes, included, strict=True) if is_included
        ]
        shape = [axis.shape[1] for axis in included_axes]
        node_indices = np.indices(shape).reshape(len(shape), math.prod(shape))
        grid = np.array(
            [axis[:, indices] for axis, indices in zip(included_axes, node_indices, strict=True)]
        )
        log_h, log_width = grid.reshape(len(terms), 2, node_indices.shape[1]).swapaxes(0, 1)

        term_indicator = block.term_of_column[:, None] == terms
        by_term = (block.root[:, None] * block.root) @ term_indicator  # (rank, rank, terms)
        basis = np.empty((len(scores), 3, node_indices.shape[1]))
        for node_slice in iter_batches(
            node_indices.shape[1], _MATRIX_COPIES * len(by_term) * (len(by_term) + len(scores))
        ):
            whitener, _, log_det = invert_augmented(
                by_term @ np.exp(log_h[:, node_slice]), diagonal_shift=1.0
            )
            whitened = np.tensordot(scores, whitener, axes=1)
            basis[:, 0, node_slice] = -log_det / 2
            basis[:, 1, node_slice] = -np.einsum("krn,krn->kn", whitened, whitened) / 2
        constant_basis, squared_scale_basis = GPrior.evaluate_basis(log_h)
        term_log_scale = log_scale[:, terms]
        basis[:, 0] += (constant_basis + log_width).sum(axis=0)
        basis[:, 0] += (term_log_scale - LOG_ROOT_2PI).sum(axis=1, keepdims=True)
        basis[:, 2] = np.exp(2 * term_log_scale) @ squared_scale_basis
        return cls(basis, len(terms))._prune_nodes(bounds, tolerance)

    def _prune_nodes(self, bounds: IntegrationBounds, tolerance: float) -> BlockQuadratureRule:
        """Drop the nodes whose mass is negligible at every v and σ² within `bounds`."""
        if self.term_count < 2:
            return self
        log_variance = np.linspace(
            bounds.min_log_variance, bounds.max_log_variance, _PRUNING_POINTS
        )
        log_ratio = np.unique(np.linspace(bounds.min_log_ratio, 0, _PRUNING_POINTS))
        max_mass_fraction = np.zeros(self.basis.shape[2])
        for probe_log_ratio in log_ratio:
            probes = [
                np.ones(_PRUNING_POINTS),
                np.exp(-log_variance),
                np.full(_PRUNING_POINTS, np.exp(probe_log_ratio)),
            ]
            values = np.transpose(probes) @ self.basis
            np.exp(values - values.max(axis=2, keepdims=True), out=values)
            values /= values.sum(axis=2, keepdims=True)
            np.maximum(max_mass_fraction, values.max(axis=(0, 1)), out=max_mass_fraction)
        order = max_mass_fraction.argsort()
        kept_indices = order[max_mass_fraction[order].cumsum() > _PRUNED_MASS_FRACTION * tolerance]
        return BlockQuadratureRule(
            np.ascontiguousarray(self.basis[..., kept_indices]), self.term_count
        )

    def compute_log_t(self, log_variance: Array, log_ratio: Array) -> Array:
        """Compute log T at n values of log v and of log σ²/v; shape (n, k)."""
        case_count, _, node_count = self.basis.shape
        points = np.column_stack(
            [np.ones(len(log_ratio)), np.exp(-log_variance), np.exp(log_ratio)]
        )
        result = np.empty((case_count, len(points)))
        for case_slice in iter_batches(case_count, 4 * node_count * len(points)):
            for point_slice in iter_batches(len(points), 4 * node_count):
                basis, batch_points = self.basis[case_slice], points[point_slice]
                # The longer axis goes innermost in memory, where numpy's loops are quick.
                values = (
                    (batch_points @ basis).mT
                    if node_count > len(batch_points)
                    else basis.mT @ batch_points.T
                )
                result[case_slice, point_slice] = _log_sum_exp_nodes(values)
        return result.T + self.term_count * log_ratio[:, None] / 2
