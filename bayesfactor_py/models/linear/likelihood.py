"""B(g): the Bayes factor against the intercept-only model when every g is known.

With V = X'X + G⁻¹, for centred X and y (Rouder, Morey, Speckman and Province, 2012)::

    −2 log B(g) = log|G| + log|V| + (N − 1) log(1 − y'X V⁻¹ X'y / y'y)

Both the determinant and the residual come from one elimination: first of the groupings' columns
(`GroupedStatistics`), and then of the dense ones. The intercept is a column with a very large g, in
place of centring.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from bayesfactor_py.models.linear.covariates import CovariateQR
from bayesfactor_py.models.linear.group_elimination import GroupedStatistics, marginalize_columns
from bayesfactor_py.models.linear.layout import INTERCEPT, Layout
from bayesfactor_py.models.linear.projection import Projection
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, find_runs, iter_batches
from bayesfactor_py.numerics.elimination import extract_submatrices

ABSENT_LOG_G = -200.0
"""The log g of a term that a model does not have. It lets different models share one batch."""

FLAT_PRIOR_LOG_G = 200.0  # the log g of the intercept
_MAX_VARIANCE_RATIO = 1e14  # the limit on N·g: 1/g is then 100 times the rounding error of X'X
_ZERO_CORRELATION_TOLERANCE = 1e-12  # a smaller correlation between two columns is rounding error
_MIN_RESIDUAL_FRACTION = 1e-16  # of the total sum of squares; a smaller residual is rounding error

_DENSE_COPIES = 4  # working arrays of a block's size
_PREFERRED_BATCH_SIZE = 32  # points are the innermost axis, and fewer make numpy's loops slow


class SchurComplement(NamedTuple):
    """A matrix (q, q, n) over dense columns and the response, and the accumulated log|V|."""

    matrix: Array
    log_det: Array

    @classmethod
    def concatenate(cls, parts: list[SchurComplement]) -> SchurComplement:
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    def assign_points(self, is_assigned: Mask, other: SchurComplement) -> None:
        """Overwrite the points in `is_assigned` (n,) with those of `other`."""
        self.matrix[..., is_assigned] = other.matrix
        self.log_det[is_assigned] = other.log_det


@dataclass(frozen=True, eq=False)
class LinearLikelihood:
    """The sufficient statistics of B(g) for every model of an analysis. It stores no rows.

    The response must have mean 0 and variance 1.
    """

    row_count: float
    grouped: GroupedStatistics
    dense_term: Ints
    prior_precision: Array  # (p, p): the identity, but X'X / N among the covariates

    @classmethod
    def from_projection(
        cls, projection: Projection, response: Array, covariates: CovariateQR
    ) -> LinearLikelihood:
        """Reduce a response to its sufficient statistics."""
        grouped = GroupedStatistics.from_projection(
            projection, projection.project_responses(response[:, None])
        )
        return cls.from_statistics(grouped, projection.layout, covariates, len(response))

    @classmethod
    def from_statistics(
        cls, grouped: GroupedStatistics, layout: Layout, covariates: CovariateQR, row_count: float
    ) -> Self:
        """Add the prior of the dense columns to `grouped`."""
        dense_term = layout.dense_term
        precision = np.eye(len(dense_term))
        precision[np.ix_(covariates.column_indices, covariates.column_indices)] = (
            covariates.precision
        )
        return cls(row_count, grouped, dense_term, precision)

    def get_column_mask(self, terms: Mask) -> Mask:
        """Return a mask of the dense columns of `terms` and of the intercept."""
        return np.r_[terms, True][self.dense_term]  # the intercept's term index is −1

    def select_columns(self, column_mask: Mask) -> LinearLikelihood:
        """Return the likelihood restricted to the dense columns in `column_mask`."""
        if column_mask.all():  # which keeps the cached tensor
            return self
        return replace(
            self,
            grouped=self.grouped.select_dense_columns(column_mask),
            dense_term=self.dense_term[column_mask],
            prior_precision=self.prior_precision[np.ix_(column_mask, column_mask)],
        )

    @property
    def max_log_g(self) -> float:
        """The log g above which 1/g is lost in the rounding error of X'X."""
        return float(np.log(_MAX_VARIANCE_RATIO / self.row_count))

    @cached_property
    def blocks(self) -> list[Ints]:
        """Sets of dense columns that do not interact, each followed by the response's column."""
        # A generic point of g has the sparsity pattern that holds at every point.
        term_count = self.grouped.parameter_rows.max(initial=0) + 1
        complement, _ = self.grouped.eliminate_groupings(np.cos(np.arange(term_count))[:, None])
        matrix = np.abs(complement[:-1, :-1, 0])
        column_norm = np.sqrt(matrix.diagonal())
        is_correlated = np.tril(
            matrix > _ZERO_CORRELATION_TOLERANCE * column_norm * column_norm[:, None]
        )
        adjacency = is_correlated | (self.prior_precision != 0)
        block_count, block_of_column = connected_components(adjacency, directed=False)
        response_column = len(matrix)
        return [
            np.r_[np.flatnonzero(block_of_column == block), response_column]
            for block in range(block_count)
        ]

    def compute_log_bf(self, log_g: Array) -> Array:
        """Compute log B at `log_g` (terms, n), excluding the covariates' ½ log|X'X / N|.

        A *run* of consecutive points with equal g's for the groupings shares their elimination.
        """
        log_g = np.minimum(log_g, self.max_log_g)
        point_count = log_g.shape[1]
        starts, run_of_point = find_runs(log_g[self.grouped.parameter_rows])
        bounds = np.r_[starts, point_count]

        dense_floats = _DENSE_COPIES * max(map(len, self.blocks)) ** 2
        run_floats = self.grouped.floats_per_point
        result = np.empty(point_count)
        for run_slice in iter_batches(
            len(bounds) - 1, run_floats, preferred_size=_PREFERRED_BATCH_SIZE
        ):
            matrix, log_det = self.grouped.eliminate_groupings(log_g[:, bounds[run_slice]])
            first = bounds[run_slice.start]
            for batch in iter_batches(bounds[run_slice.stop] - first, dense_floats):
                points = slice(first + batch.start, first + batch.stop)
                run = run_of_point[points] - run_slice.start
                result[points] = (
                    self._eliminate_dense_blocks(matrix, run, log_g[:, points]) - log_det[run] / 2
                )
        return result

    def _eliminate_dense_blocks(self, matrix: Array, run: Ints, log_g: Array) -> Array:
        """Compute log B, excluding the groupings' determinant, from each run's Schur complement."""
        total = matrix[-1, -1, run]
        residual = total.copy()
        log_det = np.full(
            len(run), -FLAT_PRIOR_LOG_G - np.log(self.row_count)
        )  # less the intercept-only model's
        for block in self.blocks:
            submatrix = extract_submatrices(matrix, block, run)
            submatrix[-1, -1] = 0  # so that what remains is minus the block's fitted sum of squares
            remainder, block_log_det = self.marginalize_dense_columns(submatrix, block[:-1], log_g)
            residual += remainder[0, 0]
            log_det += block_log_det
        residual = np.maximum(residual, _MIN_RESIDUAL_FRACTION * np.abs(total) + 1e-300)
        return self.compute_residual_term(residual) - log_det / 2

    def compute_residual_term(self, residual: Array) -> Array:
        """Compute the term of log B that depends on the residual sum of squares."""
        df = self.row_count - 1  # which is also y'y
        return np.asarray(-df / 2 * np.log(residual / df))

    def eliminate_groupings(self, log_g: Array, columns: Ints) -> SchurComplement:
        """Eliminate the groupings from dense `columns`, at `log_g` (terms, n)."""
        rows = np.r_[columns, len(self.dense_term)]
        parts = []
        floats_per_point = self.grouped.floats_per_point
        for batch_slice in iter_batches(
            log_g.shape[1], floats_per_point, preferred_size=_PREFERRED_BATCH_SIZE
        ):
            matrix, log_det = self.grouped.eliminate_groupings(log_g[:, batch_slice])
            parts.append(
                SchurComplement(
                    matrix[np.maximum.outer(rows, rows), np.minimum.outer(rows, rows)], log_det
                )
            )
        return SchurComplement.concatenate(parts)

    def compute_schur_complement(self, log_g: Array, columns: Ints) -> SchurComplement:
        """Eliminate the groupings and the intercept from dense `columns`, at `log_g` (terms, n)."""
        matrix, grouping_log_det = self.eliminate_groupings(log_g, np.r_[0, columns])
        lower, log_det = marginalize_columns(matrix, np.full((1, log_g.shape[1]), FLAT_PRIOR_LOG_G))
        row, column = np.triu_indices(len(lower), 1)
        lower[row, column] = lower[column, row]
        return SchurComplement(
            lower, grouping_log_det + log_det - FLAT_PRIOR_LOG_G - np.log(self.row_count)
        )

    def compute_log_bf_from_complement(
        self, complement: SchurComplement, columns: Ints, log_g: Array
    ) -> Array:
        """Compute log B from `complement` over the dense `columns`, overwriting its matrix."""
        remainder, log_det = self.marginalize_dense_columns(complement.matrix, columns, log_g)
        return (
            self.compute_residual_term(np.maximum(remainder[0, 0], 1e-300))
            - (complement.log_det + log_det) / 2
        )

    def marginalize_dense_columns(
        self, matrix: Array, columns: Ints, log_g: Array
    ) -> tuple[Array, Array]:
        """Apply `marginalize_columns` to the dense `columns`, under their prior."""
        term = self.dense_term[columns]
        column_log_g = log_g[term]
        column_log_g[term == INTERCEPT] = FLAT_PRIOR_LOG_G
        if self._has_covariates:
            # `marginalize_columns` adds I/g, so add only the rest of the covariates' precision.
            excess = self.prior_precision[columns[:, None], columns] - np.eye(len(columns))
            covariate_indices = np.flatnonzero(excess.any(axis=0))
            is_included = column_log_g[covariate_indices] > ABSENT_LOG_G
            root = np.where(is_included, np.exp(-column_log_g[covariate_indices] / 2), 0.0)
            matrix[covariate_indices[:, None], covariate_indices] += (
                excess[covariate_indices[:, None], covariate_indices, None] * root * root[:, None]
            )
        return marginalize_columns(matrix, column_log_g)

    @cached_property
    def _has_covariates(self) -> bool:
        return not np.array_equal(self.prior_precision, np.eye(len(self.dense_term)))
