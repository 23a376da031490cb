"""Integrate out the coefficients of the groupings, at many values of g at once.

Integrating out normal coefficients with prior variances G is Gaussian elimination. Add G⁻¹ to
their block of the cross-products [Z X y]'[Z X y], and take its Schur complement. What is left is
the cross-products of the other columns, and the pivots give the log determinant
(`marginalize_columns`).

The first grouping has m columns in each of its many groups, and q other columns remain, with the
response last. In the notation of `projection`, the complement is a sum of positive parts, so
nothing cancels however large g is::

    S = within + Σ_groups between' M⁻¹ between,        M = I + root G root

M depends only on a group's pattern, so the cost scales with the number of patterns, not of groups
or rows. Each further `EliminationStage` then eliminates its own columns, and sums its groups into
their parents. At the end there is one small matrix over the dense columns and the response.

A fixed factor with L levels is eliminated as if it were random, with covariance g·I. Its real
covariance is g·(I − 11'/L). The difference is one more column, the sum of its indicators, with the
negative variance −g/L. Such a column is a *margin*, and the margins are eliminated last.

n points of log g have shape (terms, n). Matrices have shape (q, q, groups, n), as `elimination`
requires, and only their lower triangles are meaningful.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bayesfactor_py.models.linear.layout import Layout
from bayesfactor_py.models.linear.projection import (
    ProjectedResponses,
    Projection,
    compute_grouped_gram,
)
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, find_runs
from bayesfactor_py.numerics.codes import (
    build_sparse_design,
    combine_codes,
    find_representatives,
    sum_by_code,
)
from bayesfactor_py.numerics.elimination import (
    MIN_LAPACK_COLUMNS,
    eliminate_columns,
    get_diagonal,
    invert_augmented,
)

_SMALL_TENSOR_FLOATS = 2e6  # floats (16 MB): always worth building
_MAX_TENSOR_FLOATS = 5e7  # floats (400 MB): worth building only if it halves the products
_ZERO_PRODUCT_TOLERANCE = 1e-14  # relative to two columns' norms, a smaller product is rounding
_SPARSE_PENALTY = 100  # a multiply-add in a sparse product, over one in a dense product
_BLOCK_SPARSE_PENALTY = 20  # the same, for a matrix of dense blocks


class EliminationStage(NamedTuple):
    """Columns that are eliminated together, in each of several groups that are then summed."""

    term: Ints  # (columns,)
    parent: Ints  # (groups,)
    sums_to_zero: bool = False


class _Tensor(NamedTuple):
    """A `matrix` whose rows are (parent, q, q), and whose columns are (pattern, entry of M⁻¹).

    A dense one has only `rows`: those of the lower triangle that are not zero.
    """

    matrix: Array | sparse.bsr_array | sparse.csc_array
    rows: Ints | None = None


def marginalize_columns(matrix: Array, log_g: Array) -> tuple[Array, Array]:
    """Integrate out the first columns, whose prior variances are exp(log_g), shape (k, ...).

    Returns the remaining block and log|I + G S|. `matrix` keeps the Cholesky factor.
    """
    column_count = len(log_g)
    get_diagonal(matrix)[:column_count] += np.exp(-log_g)
    log_det = eliminate_columns(matrix, column_count) + log_g.sum(axis=0)
    return matrix[column_count:, column_count:], log_det


@dataclass(frozen=True, eq=False)
class GroupedStatistics:
    """Sufficient statistics of one response, which is the last of the q columns.

    The sum over groups is linear in each pattern's M⁻¹. Where many groups share few patterns, that
    linear map is stored as a *tensor*, and the sum is one matrix product. Otherwise each group's
    `between` is whitened at every point.
    """

    rank: int  # of the first grouping's columns
    first_term: Ints  # (m,)
    root: Array  # (patterns, m, m)
    pattern: Ints  # (groups,)
    parent: Ints  # (groups,)
    between: Array  # (groups, m, q)
    within: Array  # (parents, q, q)
    stages: tuple[EliminationStage, ...]
    margin_term: Ints  # (margins,): see `Projection`
    margin_levels: int

    @classmethod
    def from_projection(
        cls, projection: Projection, response: ProjectedResponses
    ) -> GroupedStatistics:
        """Combine the design's statistics in `projection` with those of `response`."""
        layout = projection.layout
        pattern_rank = (projection.root * projection.inverse_root).sum(axis=(1, 2))  # a trace
        return cls(
            rank=round(pattern_rank[projection.pattern].sum()),
            first_term=layout.nested[0].term if layout.nested else np.zeros(0, np.intp),
            root=projection.root,
            pattern=projection.pattern,
            parent=projection.parent,
            between=np.concatenate([projection.between, response.between], axis=2),
            within=_append_response_row(projection, response),
            stages=_build_stages(layout),
            margin_term=projection.margin_term,
            margin_levels=projection.margin_levels,
        )

    @cached_property
    def first_terms(self) -> Ints:
        """The terms of the first grouping."""
        return np.unique(self.first_term)

    @cached_property
    def terms(self) -> Ints:
        """The terms that are integrated out here."""
        return np.unique(np.concatenate([self.first_term, *(stage.term for stage in self.stages)]))

    @cached_property
    def last_term_information(self) -> float:
        """The variance that the first grouping's last term adds to a row, for g = 1."""
        information = (self.root[self.pattern, :, -1] ** 2).sum(axis=1)
        return float(information.mean())

    @cached_property
    def score(self) -> Array:
        """−Z'X for each group of the first grouping, shape (groups, m, q)."""
        return -self.root[self.pattern] @ self.between

    @cached_property
    def covariance_rows(self) -> Ints:
        """The rows of a point, after those of the terms, that a covariance structure adds."""
        return np.zeros(0, np.intp)

    @cached_property
    def parameter_rows(self) -> Ints:
        """The rows of a point on which this elimination depends."""
        return np.r_[self.terms, self.covariance_rows]

    def find_kept_columns(self, column_mask: Mask) -> Ints:
        """Return the indices of all q columns but the dense ones outside `column_mask`."""
        dense_offset = self.within.shape[1] - len(column_mask) - 1
        return np.flatnonzero(np.r_[np.ones(dense_offset, bool), column_mask, True])

    def select_dense_columns(self, column_mask: Mask) -> Self:
        """Return the statistics of only the dense columns in `column_mask`."""
        columns = self.find_kept_columns(column_mask)
        within = self.within[:, columns[:, None], columns]
        return replace(self, between=self.between[:, :, columns], within=within)

    @property
    def floats_per_point(self) -> int:
        """The size of the working arrays."""
        pattern_count, m, _ = self.root.shape
        inverses = 3 * pattern_count * m * m
        whitened = 0 if self.uses_tensor else self.between.size
        return self.within.size + inverses + whitened

    @property
    def sum_products(self) -> float:
        """The cost of one point's sum over the groups, in dense multiply-adds."""
        group_count, m, q = self.between.shape
        if self._is_sparse:
            return _SPARSE_PENALTY * self._sparse_tensor_size
        if len(self.within) > 1:
            pair_count = min(group_count, len(self.within) * len(self.root))
            return _BLOCK_SPARSE_PENALTY * pair_count * m * (m + 1) / 2 * q * q
        return self._dense_tensor_size * (m + 1) / m if self.uses_tensor else self.between.size * q

    @property
    def _dense_tensor_size(self) -> int:
        _, m, q = self.between.shape
        return len(self.root) * (m * q) ** 2

    @cached_property
    def _sparse_tensor_size(self) -> float:
        """Bound the tensor's nonzero entries. A subject often has only a few of many items."""
        if len(self.within) > 1 or self._dense_tensor_size < _SMALL_TENSOR_FLOATS:
            return np.inf
        return float((np.count_nonzero(self.between, axis=(1, 2)) ** 2).sum())

    @cached_property
    def _is_sparse(self) -> bool:
        """Whether a sparse tensor is cheaper than a dense one or, failing that, than whitening."""
        whitening_products = self.between.size * self.between.shape[2]
        dense_products = self._dense_tensor_size if self._prefers_tensor else whitening_products
        size = self._sparse_tensor_size
        return size < _MAX_TENSOR_FLOATS and _SPARSE_PENALTY * size < dense_products

    @property
    def _prefers_tensor(self) -> bool:
        """Whether a dense tensor is better than whitening, which cannot sum by parent."""
        group_count, m, _ = self.between.shape
        size = self._dense_tensor_size
        if len(self.within) > 1 or size < _SMALL_TENSOR_FLOATS:
            return True
        return size < _MAX_TENSOR_FLOATS and len(self.root) * m < group_count

    @cached_property
    def uses_tensor(self) -> bool:
        """Whether the sum over groups is one product."""
        return self._prefers_tensor or self._is_sparse

    @cached_property
    def is_diagonal(self) -> bool:
        """Whether every M is diagonal, as when each group is complete and balanced."""
        off_diagonal = self.root * (1 - np.eye(self.root.shape[1]))
        return bool(np.abs(off_diagonal).max() <= _ZERO_PRODUCT_TOLERANCE * self.root.max())

    @cached_property
    def _inverse_entries(self) -> tuple[Ints, Ints]:
        """The rows and the columns of the entries of M⁻¹ that the tensor needs."""
        m = self.root.shape[1]
        rows, columns = np.diag_indices(m) if self.is_diagonal else np.tril_indices(m)
        return rows, columns

    @cached_property
    def _tensor(self) -> _Tensor:
        """The map from `_inverse_entries` of all M⁻¹ to the sum over each parent's groups."""
        group_count, _, q = self.between.shape
        parent_count = len(self.within)
        if self._is_sparse:
            return _Tensor(self._build_sparse_tensor())
        # Groups with the same parent and pattern are a *pair*, and are summed beforehand.
        pair, pair_count = combine_codes([self.parent, self.pattern], group_count)
        entries = np.transpose(self._inverse_entries).tolist()
        blocks = np.empty((pair_count, len(entries), q * q))
        for entry, (row, column) in enumerate(entries):
            # An entry off the diagonal also represents its transpose.
            indices = [row] if row == column else [row, column]
            left = self.between[:, indices]
            blocks[:, entry] = compute_grouped_gram(
                left, pair, pair_count, right=left[:, ::-1]
            ).reshape(pair_count, -1)
        if parent_count == 1:
            tensor = blocks.reshape(-1, q * q)
            norm = np.linalg.norm(self.between, axis=(0, 1))
            magnitude = np.maximum(tensor.max(axis=0), -tensor.min(axis=0)).reshape(q, q)
            is_nonzero = magnitude > _ZERO_PRODUCT_TOLERANCE * np.outer(norm, norm)
            rows = np.flatnonzero(np.tril(is_nonzero))
            return _Tensor(tensor.take(rows, axis=1).T, rows)
        representative = find_representatives(pair, pair_count)
        starts = np.searchsorted(self.parent[representative], np.arange(parent_count + 1))
        return _Tensor(
            sparse.bsr_array(
                (blocks.mT, self.pattern[representative], starts),
                shape=(parent_count * q * q, len(self.root) * len(entries)),
            )
        )

    def _build_sparse_tensor(self) -> sparse.csc_array:
        _, m, q = self.between.shape
        pattern_count = len(self.root)
        rows = [sparse.coo_array(self.between[:, row]) for row in range(m)]
        blocks = []
        for row, column in np.transpose(self._inverse_entries).tolist():
            # An entry off the diagonal also represents its transpose.
            products = sparse.csr_array((pattern_count * q, q))
            for left, right in {(row, column), (column, row)}:
                group, index = rows[left].coords
                by_pattern = (rows[left].data, (self.pattern[group] * q + index, group))
                shape = (pattern_count * q, len(self.pattern))
                products += sparse.csr_array(by_pattern, shape=shape) @ rows[right]
            entries = products.tocoo()
            entries.data *= entries.row % q >= entries.col
            entries.eliminate_zeros()
            blocks.append(entries.reshape((pattern_count, q * q)))
        return sparse.csc_array(sparse.hstack(blocks).reshape((-1, q * q)).T)

    @cached_property
    def _covariance_of_term(self) -> Array:
        """Maps the g of the first grouping's terms to root G root, shape (m·m·patterns, terms)."""
        term_indicator = (self.first_term[:, None] == self.first_terms).astype(float)
        by_term = (self.root[:, None] * self.root[:, :, None]) @ term_indicator
        return np.moveaxis(by_term, 0, 2).reshape(-1, len(self.first_terms))

    def eliminate_groupings(
        self, log_g: Array, factors: list[Array] | None = None
    ) -> tuple[Array, Array]:
        """Return the Schur complement (q, q, n) over dense columns and response, and the log det.

        `log_g` has shape (terms, n). Each stage's Cholesky factor is appended to `factors`.
        """
        starts, run = find_runs(log_g[np.r_[self.first_terms, self.covariance_rows]])
        if self.stages and len(starts) < len(run):  # points that differ only in later stages
            matrix, log_det = self._eliminate_first_grouping(log_g[:, starts])
            matrix = np.moveaxis(np.moveaxis(matrix, 3, 0)[run], 0, 3)  # keeps LAPACK's order
            log_det = log_det[run]
        else:
            matrix, log_det = self._eliminate_first_grouping(log_g)
        for stage_index, stage in enumerate(self.stages):
            log_det += self._add_stage_prior(matrix, log_g, stage_index)
            if factors is not None:
                factors.append(matrix)  # which `marginalize_columns` factorises in place
            matrix, stage_log_det = marginalize_columns(matrix, log_g[stage.term, None])
            log_det += stage_log_det.sum(axis=0)
            matrix = _sum_by_parent(matrix, stage.parent)
        matrix = matrix[:, :, 0]
        if len(self.margin_term):
            # Summing to zero takes g/levels off the variance along each margin. Negating the
            # matrix turns that negative variance into an ordinary one.
            log_variance = log_g[self.margin_term] - np.log(self.margin_levels)
            negated, margin_log_det = marginalize_columns(-matrix, log_variance)
            matrix = -negated
            log_det += margin_log_det
        return matrix, log_det

    def _add_stage_prior(self, matrix: Array, log_g: Array, stage_index: int) -> Array | float:
        """Add what a stage's prior has beyond g·I, in place. Return its part of the log det."""
        if self.stages[stage_index].sums_to_zero:
            self._set_margin_prior(matrix, log_g, stage_index)
        return 0.0

    def _set_margin_prior(self, matrix: Array, log_g: Array, stage_index: int) -> None:
        """Encode a stage's margins as the prior means of its own columns, in place.

        A margin equals its term's column. Shifting that column's prior mean is equivalent, and
        avoids a cancellation that would square the rounding error.
        """
        constrained_columns = np.flatnonzero(
            np.isin(self.stages[stage_index].term, self.margin_term)
        )
        first_margin = sum(len(stage.term) for stage in self.stages[stage_index:])
        margin = first_margin + np.arange(len(constrained_columns))
        precision = np.exp(-log_g[self.margin_term, None])
        matrix[margin, margin] = precision
        matrix[margin, constrained_columns] = -precision

    def _eliminate_first_grouping(self, log_g: Array) -> tuple[Array, Array]:
        """Return S for each parent, shape (q, q, parents, n), and Σ_groups log|M|."""
        point_count = log_g.shape[1]
        if not len(self.first_term):
            within = np.moveaxis(self.within, 0, 2)
            return within[..., None].repeat(point_count, axis=3), np.zeros(point_count)
        group_counts = np.bincount(self.pattern)
        if self.is_diagonal and self.uses_tensor:
            diagonal = self._compute_diagonals(log_g)
            return self._sum_by_tensor(1 / diagonal), group_counts @ np.log(diagonal).sum(axis=0)
        inverse_factor, negative_inverse, pattern_log_det = self._invert_patterns(log_g)
        log_det = group_counts @ pattern_log_det
        if self.uses_tensor:
            return self._sum_by_tensor(-negative_inverse[self._inverse_entries]), log_det
        return self._sum_by_whitening(inverse_factor), log_det

    def _compute_diagonals(self, log_g: Array) -> Array:
        """Compute each pattern's M if `is_diagonal`, shape (m, patterns, n)."""
        information = np.einsum("pii->ip", self.root)[..., None] ** 2
        return np.asarray(1 + information * np.exp(log_g[self.first_term, None]))

    def _invert_patterns(self, log_g: Array) -> tuple[Array, Array, Array]:
        """Apply `invert_augmented` to each pattern's M."""
        pattern_count, m, _ = self.root.shape
        covariance = self._covariance_of_term @ np.exp(log_g[self.first_terms])
        return invert_augmented(covariance.reshape(m, m, pattern_count, -1), diagonal_shift=1.0)

    def compute_first_conditional(self, log_g: Array) -> tuple[Array, Array]:
        """Return H (m, m, patterns, n), and the residual SD over σ (patterns, n).

        With w that SD's square, H·H' = (Z'Z + w·G⁻¹)⁻¹ for a group of the first grouping.
        """
        gram = np.moveaxis(self.root @ self.root, 0, 2)[..., None]
        precision = np.exp(-log_g[self.first_term, None])
        return invert_augmented(gram, diagonal_shift=precision)[0], np.ones((len(self.root), 1))

    def compute_pattern_inverses(self, log_g: Array) -> Array:
        """Compute each pattern's M⁻¹, shape (n, patterns, m, m)."""
        if not len(self.first_term):
            return np.zeros((log_g.shape[1], 1, 1, 1))
        inverse_factor = self._invert_patterns(log_g)[0].T
        return inverse_factor.mT @ inverse_factor

    def _sum_by_tensor(self, inverse: Array) -> Array:
        """Compute S from `_inverse_entries` of M⁻¹, shape (entries, patterns, n)."""
        parent_count, q, _ = self.within.shape
        point_count = inverse.shape[2]
        weights = inverse.swapaxes(0, 1).reshape(-1, point_count)
        tensor, rows = self._tensor
        if parent_count > 1:
            summed = (tensor @ weights).reshape(parent_count, q, q, point_count)
            summed += self.within[..., None]
            return np.moveaxis(summed, 0, 2)
        # LAPACK needs each large matrix to be contiguous.
        uses_lapack = q >= MIN_LAPACK_COLUMNS
        summed = np.empty((q * q, point_count), order="F" if uses_lapack else "C")
        within = self.within.reshape(-1, 1)
        if rows is None:
            for point in range(point_count):
                np.add(tensor @ weights[:, point], within[:, 0], out=summed[:, point])
        else:
            summed[...] = within
            if uses_lapack:
                summed.T[:, rows] = weights.T @ tensor.T + within[rows, 0]
            else:
                summed[rows] = tensor @ weights + within[rows]
        return summed.reshape(q, q, 1, point_count)

    def _sum_by_whitening(self, inverse_factor: Array) -> Array:
        """Compute S from the inverse Cholesky factors of M, shape (m, m, patterns, n)."""
        whitener = np.ascontiguousarray(inverse_factor.T)[:, self.pattern]  # (n, groups, m, m)
        whitened = (whitener @ self.between).reshape(len(whitener), -1, self.between.shape[2])
        summed = whitened.mT @ whitened + self.within
        return np.moveaxis(summed, 0, 2)[:, :, None]


def _append_response_row(projection: Projection, response: ProjectedResponses) -> Array:
    """Return `projection.within` with a last row appended for `response`."""
    parent_count, width, _ = projection.within.shape
    residual = response.within
    by_parent = build_sparse_design(projection.parent_of_cell, parent_count, residual).T
    products = by_parent @ projection.other_columns
    if projection.layout.crossed:
        products = np.hstack([(projection.crossed.T @ residual).T, products])
    has_variance = np.einsum("pii->pi", projection.within) > 0  # other products are rounding error
    within = np.zeros((parent_count, width + 1, width + 1))
    within[:, :-1, :-1] = projection.within
    within[:, -1, :-1] = np.where(has_variance, products, 0.0)
    # Only the total over parents is used, so the within-cell sum of squares is split equally.
    within[:, -1, -1] = by_parent @ residual[:, 0] + response.within_cell_squares / parent_count
    return within


def _build_stages(layout: Layout) -> tuple[EliminationStage, ...]:
    """Build a stage for each outer nested grouping, then one for all the crossed groupings."""
    stages = []
    for grouping, parent_grouping in zip_longest(layout.nested[1:], layout.nested[2:]):
        if parent_grouping is None:
            parent = np.zeros(grouping.group_count, np.intp)
        else:
            parent = parent_grouping.codes[
                find_representatives(grouping.codes, grouping.group_count)
            ]
        stages.append(EliminationStage(grouping.term, parent, grouping.sums_to_zero))
    if layout.crossed:
        terms = [np.tile(grouping.term, grouping.group_count) for grouping in layout.crossed]
        stages.append(EliminationStage(np.concatenate(terms), parent=np.zeros(1, np.intp)))
    return tuple(stages)


def _sum_by_parent(matrix: Array, parent: Ints) -> Array:
    """Add the groups of a (q, q, groups, n) matrix into their parents."""
    parent_count = int(parent.max()) + 1
    if parent_count == 1:
        return matrix.sum(axis=2, keepdims=True)
    by_group = np.moveaxis(matrix, 2, 0)
    summed = sum_by_code(parent, parent_count, by_group.reshape(len(parent), -1))
    return np.moveaxis(summed.reshape(parent_count, *by_group.shape[1:]), 0, 2)
