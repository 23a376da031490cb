"""Marginalise the dense terms' g's, so that only the groupings' g's need a proposal.

Given the groupings' g's, σ² is well determined and the dense terms are nearly independent. With a
the information on each of a term's p coefficients, and θ their estimates over σ::

    p(g | the groupings' g's) ≈ π(g) (1 + a·g)^(−p/2) exp(−a·θ'θ / 2(1 + a·g)) / T

This adapts to any value of the groupings' g's, including a mode at which a slope substitutes for a
fixed effect. It is tabulated at each point, on a lattice so fine that a sum over it is the
integral. It is used only as a proposal, so the approximation does not bias any result.

*Points* here have a row for each of a `ModelBatch`'s leading axes, which are the groupings'.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesfactor_py.models.g_prior import GPrior, compute_g_log_likelihood
from bayesfactor_py.models.linear.batch import ModelBatch
from bayesfactor_py.models.linear.elimination_tree import EliminationTree
from bayesfactor_py.models.linear.fixed_terms import build_graded_nodes
from bayesfactor_py.models.linear.likelihood import ABSENT_LOG_G, LinearLikelihood, SchurComplement
from bayesfactor_py.models.linear.surrogate import Surrogate
from bayesfactor_py.numerics.arrays import (
    SINGLE_ROW_INDEX,
    Array,
    Ints,
    Mask,
    iter_batches,
    log_sum_exp,
)
from bayesfactor_py.numerics.elimination import get_diagonal, solve_from_factor
from bayesfactor_py.numerics.mode import LogDensities, Mode

_DIFFUSE_LOG_G = 16.0  # a log g that shrinks no estimate, and yet keeps the matrix invertible
_TYPICAL_G = 3.0  # times scale² / (p + 1), for a term with no effect; tuned empirically
_LATTICE_TOLERANCE = 1e-5
_DEFENSIVE_WEIGHT = 3e-4  # the prior's weight in each g's proposal; a larger one adds variance
_MIN_LOG_MASS = -60.0  # exp is slow where it underflows

# Below these empirical thresholds, the models are integrated by the samplers of `batch`.
_MIN_UNIQUE_INFORMATION = 0.1  # with less, one term can substitute for another
_MIN_RESIDUAL_FRACTION = 1e-7  # of the variance
_ALIASING_TOLERANCE = 1e-9  # a smaller information is rounding error

_MATRIX_COPIES = 4  # of the matrix, among the working arrays
_LATTICE_FLOATS = 200
_PREFERRED_BATCH_SIZE = 128  # points are the innermost axis, and fewer make numpy's loops slow


class _ConditionalGPosterior(NamedTuple):
    """One dense axis: its prior, the terms that take their g from it, and p, a and θ'θ (n,)."""

    prior: GPrior
    terms: Mask
    column_count: Array
    information: Array
    squares: Array

    def compute_log_likelihood(self, log_g: Array) -> Array:
        chi2 = self.squares * self.information
        return compute_g_log_likelihood(np.exp(log_g) * self.information, self.column_count, chi2)

    def tabulate_mass(self) -> tuple[Array, Array, Array, Array]:
        """Return nodes of log g, log prior masses, posterior masses (nodes, n), and log T."""
        prior_mode = float(self.prior.mode)
        noise = (self.column_count > 0) / (self.information + _ALIASING_TOLERANCE)
        data_mode = np.maximum(self.squares / (self.column_count + 1), noise).max()
        max_mode = np.log(np.exp(prior_mode) + data_mode)
        column_count = int(self.column_count.max())
        nodes, log_width = build_graded_nodes(
            prior_mode, max_mode, column_count, _LATTICE_TOLERANCE
        )
        log_prior = self.prior.compute_log_density(nodes) + log_width
        log_mass = self.compute_log_likelihood(nodes[:, None]) + log_prior[:, None]
        maximum = log_mass.max(axis=0)
        mass = np.exp(np.maximum(log_mass - maximum, _MIN_LOG_MASS))
        total = mass.sum(axis=0)
        return nodes, log_prior, mass / total, maximum + np.log(total)


@dataclass(frozen=True, eq=False)
class MarginalPosterior:
    """Models that have the same scales and every grouping's terms.

    `source` eliminates the groupings: it is the batch's own likelihood, or a surrogate.
    """

    batch: ModelBatch
    source: LinearLikelihood | Surrogate

    def with_models(self, include: Mask) -> MarginalPosterior:
        return MarginalPosterior(self.batch.with_models(include), self.source)

    @property
    def is_exact(self) -> bool:
        return self.source is self.batch.likelihood

    @cached_property
    def leading_count(self) -> int:
        """The number of the groupings' axes."""
        return len(self.batch.likelihood.grouped.terms)

    @property
    def floats_per_point(self) -> int:
        """The size of the working arrays."""
        return _MATRIX_COPIES * (len(self.batch.dense_columns) + 1) ** 2 + _LATTICE_FLOATS

    def compute_log_g(self, points: Array) -> tuple[Array, Array]:
        """Return each term's log g (terms, n), with dense terms absent, and the log prior (n,)."""
        batch = self.batch
        padded = np.zeros((len(batch.axes), points.shape[1]))
        padded[: self.leading_count] = points
        axis_log_g = batch.transform_to_log_g(padded, SINGLE_ROW_INDEX)[: self.leading_count]
        terms = batch.axes[: self.leading_count]
        log_g = np.full((batch.include.shape[1], points.shape[1]), ABSENT_LOG_G)
        log_g[terms] = np.clip(axis_log_g, ABSENT_LOG_G / 2, batch.likelihood.max_log_g)
        return log_g, GPrior(batch.log_scale[0, terms, None]).compute_log_density(axis_log_g).sum(
            axis=0
        )

    # Smooth and approximate, to find modes

    @cached_property
    def densities(self) -> LogDensities:
        """An approximation to each model's posterior of the groupings' g's."""
        joint_densities = self.batch.densities
        leading = slice(self.leading_count)

        def log_f(points: Array, models: Ints) -> Array:
            batch_slices = iter_batches(
                len(models), self.floats_per_point, preferred_size=_PREFERRED_BATCH_SIZE
            )
            return np.concatenate(
                [
                    self._compute_log_density(points[:, batch_slice], models[batch_slice])
                    for batch_slice in batch_slices
                ]
            )

        return LogDensities(
            log_f=log_f,
            active=joint_densities.active[:, leading],
            prior_mode=joint_densities.prior_mode[:, leading],
            tail_rate=joint_densities.tail_rate[:, leading],
            leading_count=self.leading_count,
            competing_axes=joint_densities.competing_axes[leading],
        )

    def _compute_log_density(self, points: Array, models: Ints) -> Array:
        """Compute log B at a typical g for each dense term, plus log(T / its integrand there)."""
        log_g, log_f = self.compute_log_g(points)
        complement = self.source.compute_schur_complement(log_g, self.batch.dense_columns)
        included = self.batch.include[models].T
        for conditional in self._build_conditionals(complement, included):
            nodes, _, mass, log_t = conditional.tabulate_mass()
            typical_log_g = nodes @ mass
            log_f += np.where(
                conditional.column_count > 0,
                log_t - conditional.compute_log_likelihood(typical_log_g),
                0.0,
            )
            log_g[conditional.terms] = np.where(
                included[conditional.terms], typical_log_g, ABSENT_LOG_G
            )
        return log_f + self.batch.likelihood.compute_log_bf_from_complement(
            complement, self.batch.dense_columns, log_g
        )

    def is_near_perfect_fit(self, mode: Mode) -> bool:
        """Return whether a single model's residual at `mode` is too small to build a proposal."""
        batch = self.batch
        # A surrogate is built only after this check, and is indefinite at the precision limit.
        if self.is_exact and batch.exceeds_precision_limit(self.densities, mode):
            return True
        _, residual = self._solve_least_squares(
            self._compute_complement_at_mode(mode), batch.term_mask[:, None]
        )
        return not residual[0] > _MIN_RESIDUAL_FRACTION * batch.likelihood.row_count

    def is_confounded(self, mode: Mode) -> bool:
        """Return whether one model's dense terms are too collinear for independent proposals."""
        batch = self.batch
        if not len(batch.dense_columns):
            return False
        information = self._compute_complement_at_mode(mode).matrix[:-1, :-1, 0]
        axis = batch.g_of_term[batch.likelihood.dense_term[batch.dense_columns]]
        block_diagonal = information * (axis[:, None] == axis)
        block_diagonal += _ALIASING_TOLERANCE * (1 + block_diagonal.max()) * np.eye(len(axis))
        return bool(linalg.eigvalsh(information, block_diagonal)[0] < _MIN_UNIQUE_INFORMATION)

    def _compute_complement_at_mode(self, mode: Mode) -> SchurComplement:
        log_g, _ = self.compute_log_g(mode.location.T)
        return self.source.compute_schur_complement(log_g, self.batch.dense_columns)

    # Noisy and unbiased, to integrate

    @cached_property
    def _tree(self) -> EliminationTree:
        return EliminationTree.from_models(
            self.batch.likelihood, self.batch.include, self.batch.dense_columns
        )

    def compute_log_weights(self, points: Array, levels: Array) -> Array:
        """Estimate each model's log density (m, n) at the same `points`, for uniform `levels`.

        A dense term's g is the quantile of its conditional posterior at its row of `levels` (terms,
        n). The models must have the same covariates.
        """
        log_g, log_prior = self.compute_log_g(points)
        complement = self.source.compute_schur_complement(log_g, self.batch.dense_columns)
        included = self.batch.term_mask
        log_ratio = np.zeros_like(log_g)  # of the prior to the proposal
        for conditional in self._build_conditionals(complement, included[:, None]):
            term = np.argmax(conditional.terms & included)
            nodes, log_prior_mass, mass, _ = conditional.tabulate_mass()
            mass *= 1 - _DEFENSIVE_WEIGHT
            mass += (
                _DEFENSIVE_WEIGHT * np.exp(log_prior_mass - log_sum_exp(log_prior_mass))[:, None]
            )
            cumulative = np.tri(len(nodes) - 1, len(nodes)) @ mass  # far quicker than cumsum
            node = np.count_nonzero(cumulative < levels[term], axis=0)
            log_g[conditional.terms] = np.minimum(nodes[node], self.batch.likelihood.max_log_g)
            log_ratio[term] = log_prior_mass[node] - np.log(mass[node, np.arange(len(node))])
        return self._tree.compute_log_bf(complement, log_g, log_ratio) + log_prior

    def _solve_least_squares(
        self, complement: SchurComplement, included: Mask
    ) -> tuple[Array, Array]:
        """Return the coefficients (p, n) and residual (n,) of `included` terms (terms, n or 1)."""
        likelihood = self.batch.likelihood
        factor = complement.matrix.copy()
        diffuse_log_g = np.where(included, min(_DIFFUSE_LOG_G, likelihood.max_log_g), ABSENT_LOG_G)
        remainder, _ = likelihood.marginalize_dense_columns(
            factor, self.batch.dense_columns, diffuse_log_g
        )
        return solve_from_factor(factor), remainder[0, 0]

    def _build_conditionals(
        self, complement: SchurComplement, included: Mask
    ) -> list[_ConditionalGPosterior]:
        """Build each dense axis's conditional posterior, given `included` (terms, n or 1)."""
        batch = self.batch
        likelihood = batch.likelihood
        term = likelihood.dense_term[batch.dense_columns]
        is_included = included[term]
        coefficients, residual = self._solve_least_squares(complement, included)
        residual_df = np.maximum(likelihood.row_count - 1 - is_included.sum(axis=0), 1)
        sig2 = np.maximum(residual / residual_df, np.exp(-likelihood.max_log_g))
        estimates = coefficients * is_included / np.sqrt(sig2)

        # These have a row for each axis.
        axes = batch.axes[self.leading_count :]
        axis_indicator = (batch.g_of_term[term] == axes[:, None]).astype(float)
        precision = likelihood.prior_precision[np.ix_(batch.dense_columns, batch.dense_columns)]
        gram_diagonal = np.maximum(get_diagonal(complement.matrix)[:-1], _ALIASING_TOLERANCE)
        column_count = axis_indicator @ is_included
        information = axis_indicator @ (gram_diagonal * is_included / precision.diagonal()[:, None])
        information /= np.maximum(column_count, 1)
        unshrunk_squares = axis_indicator @ (estimates * (precision @ estimates))

        # At a typical g, the prior shrinks a term by θ / (1 + a·g). The shrinkage transfers to each
        # correlated column j of the other terms: θⱼ increases by Σₖ Aⱼₖ shrinkageₖ / Aⱼⱼ.
        excess = np.maximum(unshrunk_squares * information - column_count, 0)
        prior_signal = _TYPICAL_G * np.exp(2 * batch.log_scale[0, axes, None]) * information
        shrinkage = estimates / (
            axis_indicator.T @ (1 + (prior_signal + excess) / (column_count + 1))
        )
        is_other_axis = 1 - axis_indicator.T @ axis_indicator
        transferred = np.einsum(
            "ijn,ij,jn->in", complement.matrix[:-1, :-1], is_other_axis, shrinkage
        )
        estimates += is_included * transferred / gram_diagonal
        squares = axis_indicator @ (estimates * (precision @ estimates))

        return [
            _ConditionalGPosterior(
                GPrior(batch.log_scale[0, axis]), batch.g_of_term == axis, *statistics
            )
            for axis, *statistics in zip(axes, column_count, information, squares, strict=True)
        ]
