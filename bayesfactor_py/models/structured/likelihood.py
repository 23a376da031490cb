"""The likelihood of a linear model at known variances and correlations.

It is the elimination of `models.linear`, in the response's units and not those of σ. A point has
one row for each term, its log variance, and then the coordinates of `CovarianceAxes`. For a group
of the first grouping in class k, with residual variance wₖ and covariance Gₖ::

    M = wₖ·I + root Gₖ root,        S = Σₖ withinₖ / wₖ + Σ_groups between' M⁻¹ between
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self, override

import numpy as np

from bayesfactor_py.models.linear.class_statistics import ClassStatistics
from bayesfactor_py.models.linear.group_elimination import GroupedStatistics
from bayesfactor_py.models.linear.likelihood import LinearLikelihood
from bayesfactor_py.models.structured.axes import CovarianceAxes
from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.elimination import get_diagonal, invert_augmented, invert_factor

# Of a residual variance, over the response's. Below it a class is fitted to rounding error.
MIN_LOG_RESIDUAL = -30.0


@dataclass(frozen=True, eq=False)
class StructuredStatistics(GroupedStatistics):
    """`GroupedStatistics` with a covariance structure. Its own `within` is 0.

    Attributes
    ----------
    stage_columns : tuple of dict
        For each stage, and each correlated block in it, that block's columns (groups, size).
    """

    axes: CovarianceAxes
    term_count: int
    class_within: Array  # (classes, parents, q, q)
    class_of_pattern: Ints
    row_counts: Array  # (classes,)
    within_df: Array  # (classes,): rows, less the first grouping's columns
    stage_columns: tuple[dict[int, Ints], ...]

    @classmethod
    def from_classes(cls, classes: ClassStatistics, axes: CovarianceAxes, term_count: int) -> Self:
        grouped = classes.grouped
        stage_columns = tuple(
            {
                index: np.flatnonzero(is_own).reshape(-1, len(block.column_term))
                for index, block in enumerate(axes.blocks)
                if (is_own := np.isin(stage.term, block.terms)).any()
            }
            for stage in grouped.stages
        )
        inherited = {item.name: getattr(grouped, item.name) for item in fields(grouped)}
        inherited["within"] = np.zeros_like(grouped.within)
        return cls(
            **inherited,
            axes=axes,
            term_count=term_count,
            class_within=classes.within,
            class_of_pattern=classes.class_of_pattern,
            row_counts=classes.row_counts,
            within_df=classes.row_counts - len(grouped.first_term) * classes.group_counts,
            stage_columns=stage_columns,
        )

    @cached_property
    @override
    def covariance_rows(self) -> Ints:
        return self.term_count + np.arange(self.axes.count)

    @override
    def select_dense_columns(self, column_mask: Mask) -> Self:
        columns = self.find_kept_columns(column_mask)
        class_within = self.class_within[:, :, columns[:, None], columns]
        return replace(super().select_dense_columns(column_mask), class_within=class_within)

    def _get_log_residual(self, log_g: Array) -> Array:
        return np.maximum(log_g[self.term_count + self.axes.residual], MIN_LOG_RESIDUAL)

    def _build_factor(self, log_g: Array, column_term: Ints) -> Array:
        return self.axes.build_factor(log_g[self.term_count :], log_g, column_term)

    def _get_pattern_factors(self, log_g: Array) -> Array:
        """Return the Cholesky factor of each pattern's G, shape (patterns, m, m, n)."""
        factor = self._build_factor(log_g, self.first_term)
        return factor[np.minimum(self.class_of_pattern, len(factor) - 1)]

    @cached_property
    @override
    def is_diagonal(self) -> bool:
        is_correlated = any(block.terms[0] in self.first_term for block in self.axes.blocks)
        return not is_correlated and super().is_diagonal

    @override
    def _compute_diagonals(self, log_g: Array) -> Array:
        points = log_g[self.term_count :]
        variances = np.exp(self.axes.compute_log_variances(points, log_g, self.first_term))
        variances = variances[np.minimum(self.class_of_pattern, len(variances) - 1)]
        information = np.einsum("pii->ip", self.root)[..., None] ** 2
        residual = np.exp(self._get_log_residual(log_g))[self.class_of_pattern]
        return np.asarray(residual + information * variances.swapaxes(0, 1))

    @override
    def _invert_patterns(self, log_g: Array) -> tuple[Array, Array, Array]:
        pattern_count, m, _ = self.root.shape
        factor = self._get_pattern_factors(log_g)
        loadings = (self.root @ factor.reshape(pattern_count, m, -1)).reshape(factor.shape)
        covariance = np.einsum("pikn,pjkn->ijpn", loadings, loadings)
        residual = np.exp(self._get_log_residual(log_g))[self.class_of_pattern]
        return invert_augmented(covariance, diagonal_shift=residual[None])

    @override
    def _eliminate_first_grouping(self, log_g: Array) -> tuple[Array, Array]:
        log_residual = self._get_log_residual(log_g)
        matrix, log_det = super()._eliminate_first_grouping(log_g)
        (parent, row, column), values = self._within_entries
        matrix[row, column, parent] += values @ np.exp(-log_residual)
        return matrix, log_det + self.within_df @ log_residual

    @cached_property
    def _within_entries(self) -> tuple[tuple[Ints, ...], Array]:
        """The indices and the values (entries, classes) of `class_within`'s nonzero triangle."""
        indices = np.nonzero(np.tril(self.class_within.any(axis=0)))
        return indices, np.moveaxis(self.class_within, 0, -1)[indices]

    @override
    def _add_stage_prior(self, matrix: Array, log_g: Array, stage_index: int) -> Array | float:
        """Add what a block's precision has beyond its terms' own, and return its log det."""
        log_det = np.zeros(log_g.shape[1])
        for index, columns in self.stage_columns[stage_index].items():
            column_term = self.axes.blocks[index].column_term
            (factor,) = self._build_factor(log_g, column_term)
            precision = _invert_from_factor(factor)
            get_diagonal(precision)[...] -= np.exp(-log_g[column_term])
            matrix[columns[:, :, None], columns[:, None]] += precision[:, :, None]
            log_ratio = 2 * np.log(get_diagonal(factor)) - log_g[column_term]
            log_det += len(columns) * matrix.shape[2] * log_ratio.sum(axis=0)
        return log_det

    @override
    def compute_first_conditional(self, log_g: Array) -> tuple[Array, Array]:
        residual = np.exp(self._get_log_residual(log_g))[self.class_of_pattern]
        factor = np.moveaxis(self._get_pattern_factors(log_g), 0, 2)
        gram = np.moveaxis(self.root @ self.root, 0, 2)[..., None]
        precision = gram + residual * _invert_from_factor(factor)
        return invert_augmented(precision, diagonal_shift=0.0)[0], np.sqrt(residual)


def _invert_from_factor(factor: Array) -> Array:
    """Return (L·L')⁻¹ for lower triangular L of shape (m, m, ...)."""
    inverse = invert_factor(factor)
    return np.asarray(np.einsum("ki...,kj...->ij...", inverse, inverse))


class StructuredLikelihood(LinearLikelihood):
    """The likelihood at a known σ², over that of the classical intercept-only model."""

    @override
    def compute_residual_term(self, residual: Array) -> Array:
        shape = (self.row_count - 1) / 2
        log_null = math.lgamma(shape) - shape * math.log(shape)
        return -residual / 2 - log_null
