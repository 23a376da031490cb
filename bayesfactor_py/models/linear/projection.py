"""Split every column into what the first grouping can fit, and what is left within its groups.

This is the split of an ANOVA into between and within subjects, for any design. For each group,
with Z its own m columns and X the q others (one row for each cell, weighted by √precision)::

    root = (Z'Z)^½                      (m, m)
    between = root⁺ Z'X                 (m, q): X in an orthonormal basis of the group's columns
    within = X'X − between'between      (q, q): what no coefficients of the group can fit

None of them depends on g, and `group_elimination` builds the likelihood from these alone. Groups
with the same Z'Z have the same *pattern*, and share all the work that does depend on g.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from bayesfactor_py.design.cells import split_by_cell
from bayesfactor_py.models.linear.layout import Grouping, Layout
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import build_sparse_design, find_representatives

_ZERO_SQUARES_TOLERANCE = 1e-11  # a smaller relative sum of squares is rounding error
_CONFOUNDING_TOLERANCE = 1e-8  # the same, after an eigendecomposition
_PATTERN_DECIMALS = 10  # groups whose Z'Z agree to this precision differ only in summation order


class ProjectedResponses(NamedTuple):
    """k responses, split like the columns."""

    between: Array  # (groups, m, k)
    within: Array  # (cells, k)
    within_cell_squares: Array  # (k,): the sum of squares about the cell means


@dataclass(frozen=True, eq=False)
class Projection:
    """The part of the sufficient statistics that does not depend on the response.

    The q other columns are, in order: the crossed groupings; the own columns of the outer nested
    groupings; the margins that a sum-to-zero constraint removes; and the dense columns. *Parents*
    are the groups of the second nested grouping, or the whole data if there is none.

    A *margin* belongs to a fixed grouping. It is one of that grouping's m columns taken over all
    its groups at once: the direction in which the coefficients must sum to zero.
    """

    layout: Layout
    first_columns: sparse.csr_array  # (cells, groups × m)
    crossed: sparse.csr_array  # (cells, c)
    other_columns: Array  # (cells, q − c)
    margin_term: Ints  # (margins,)
    margin_levels: int  # the groups of the fixed grouping
    pattern: Ints  # (groups,)
    root: Array  # (patterns, m, m)
    inverse_root: Array  # (patterns, m, m)
    parent_of_cell: Ints  # (cells,)
    parent: Ints  # (groups,)
    between: Array  # (groups, m, q)
    within: Array  # (parents, q, q)

    @classmethod
    def from_layout(cls, layout: Layout) -> Projection:
        """Split the columns of a layout."""
        weight = np.sqrt(layout.precisions)[:, None]
        empty_grouping = _make_empty_grouping(len(weight))
        first, *outer = layout.nested or [empty_grouping]
        parents = outer[0] if outer else empty_grouping
        fixed = next(
            (grouping for grouping in layout.nested if grouping.sums_to_zero), empty_grouping
        )

        # A main effect's margin is the intercept, whose flat prior already absorbs it.
        has_margin = np.ptp(fixed.values, axis=0) > 0
        margins = fixed.values[:, has_margin]
        # Margins enter through the prior; see `GroupedStatistics.eliminate_groupings`.
        if fixed is not first:
            margins = np.zeros_like(margins)
        other_columns = np.hstack([*(grouping.values for grouping in outer), margins, layout.dense])
        other_columns *= weight
        crossed = _build_crossed_columns(layout, weight)

        first_values = first.values * weight
        first_columns = build_sparse_design(first.codes, first.group_count, first_values)
        group_shape = (first.group_count, len(first.term), -1)
        pattern, root, inverse_root = _find_patterns(
            (first_columns.T @ first_values).reshape(group_shape)
        )
        products = first_columns.T @ other_columns
        gram = compute_grouped_gram(other_columns[:, None], parents.codes, parents.group_count)
        if layout.crossed:  # then there is one parent
            products = np.hstack([(first_columns.T @ crossed).toarray(), products])
            border = crossed.T @ other_columns
            gram = np.block([[(crossed.T @ crossed).toarray(), border], [border.T, gram[0]]])[None]
        between = inverse_root[pattern] @ products.reshape(group_shape)

        parent = parents.codes[find_representatives(first.codes, first.group_count)]
        within = gram - compute_grouped_gram(between, parent, parents.group_count)
        # Zero the columns that the groups fit exactly: a large g amplifies any rounding error.
        has_variance = np.einsum("pii->pi", within) > _ZERO_SQUARES_TOLERANCE * np.einsum(
            "pii->pi", gram
        )
        within *= has_variance[:, :, None] & has_variance[:, None]
        return cls(
            layout=layout,
            first_columns=first_columns,
            crossed=crossed,
            other_columns=other_columns,
            margin_term=fixed.term[has_margin],
            margin_levels=fixed.group_count,
            pattern=pattern,
            root=root,
            inverse_root=inverse_root,
            parent_of_cell=parents.codes,
            parent=parent,
            between=between,
            within=within,
        )

    def project_responses(self, responses: Array) -> ProjectedResponses:
        """Reduce responses of shape (rows, k). This is the only pass over the rows."""
        layout = self.layout
        means, squares = split_by_cell(responses, layout.cell_of_row, layout.row_precisions)
        weighted = means * np.sqrt(layout.precisions)[:, None]
        inverse_root = self.inverse_root[self.pattern]
        group_count, m, _ = inverse_root.shape
        between = inverse_root @ (self.first_columns.T @ weighted).reshape(group_count, m, -1)
        fitted = self.first_columns @ (inverse_root @ between).reshape(group_count * m, -1)
        return ProjectedResponses(
            between=between,
            within=weighted - fitted,
            within_cell_squares=squares.sum(axis=0),
        )

    def find_confounded_columns(self) -> Array:
        """Find columns (cells, k) that the first grouping and a crossed one both fit exactly.

        Those that the dense columns span are left out. Examples are a fixed effect that is not in
        the formula though its slopes are, and the lists of a Latin square.
        """
        crossed_count = self.crossed.shape[1]
        column_norm = np.sqrt((self.crossed**2).sum(axis=0)) + np.finfo(float).tiny ** 0.25
        within = self.within[0, :crossed_count, :crossed_count] / np.outer(column_norm, column_norm)
        _, fitted = linalg.eigh(within, subset_by_value=(-np.inf, _CONFOUNDING_TOLERANCE))
        columns = self.crossed @ (fitted / column_norm[:, None])
        dense = self.other_columns[:, -len(self.layout.dense_term) :]
        columns -= dense @ np.linalg.lstsq(dense, columns)[0]
        squares, directions = np.linalg.eigh(columns.T @ columns)
        weighted = columns @ directions[:, squares > _CONFOUNDING_TOLERANCE]
        return np.asarray(weighted * np.sqrt(len(weighted) / self.layout.precisions)[:, None])


def _make_empty_grouping(cell_count: int) -> Grouping:
    """Return one group with one zero column, so that ungrouped designs need no special case."""
    return Grouping(
        factors=(),
        codes=np.zeros(cell_count, np.intp),
        group_count=1,
        values=np.zeros((cell_count, 1)),
        term=np.zeros(1, np.intp),
        sums_to_zero=False,
    )


def _build_crossed_columns(layout: Layout, weight: Array) -> sparse.csr_array:
    if not layout.crossed:
        return sparse.csr_array((len(weight), 0))
    blocks = [
        build_sparse_design(grouping.codes, grouping.group_count, grouping.values * weight)
        for grouping in layout.crossed
    ]
    return sparse.hstack(blocks, format="csr")


def compute_grouped_gram(
    rows: Array, group: Ints, group_count: int, right: Array | None = None
) -> Array:
    """Compute Σ A'B over each group, for stacks A = `rows` and B = `right` (n, m, q).

    `right` defaults to `rows`.
    """
    right = rows if right is None else right
    width = rows.shape[-1]
    if group_count == 1:
        return (rows.reshape(-1, width).T @ right.reshape(-1, width))[None]
    group_sizes = np.bincount(group, minlength=group_count)
    order = group.argsort(kind="stable")
    starts = group_sizes.cumsum() - group_sizes
    gram = np.empty((group_count, width, width))
    for group_size in np.unique(group_sizes):  # groups of one size make one batched product
        group_indices = np.flatnonzero(group_sizes == group_size)
        member_indices = order[starts[group_indices, None] + np.arange(group_size)]
        shape = (len(group_indices), -1, width)
        gram[group_indices] = rows[member_indices].reshape(shape).mT @ right[
            member_indices
        ].reshape(shape)
    return gram


def _find_patterns(grams: Array) -> tuple[Ints, Array, Array]:
    """Return each group's pattern, and each pattern's symmetric root and its pseudo-inverse."""
    rounded = np.round(grams.reshape(len(grams), -1), _PATTERN_DECIMALS)
    rounded += 0.0  # turns −0 into 0, since rows are compared as bytes
    keys = rounded.view(f"V{rounded[0].nbytes}").ravel()
    _, first, pattern = np.unique(keys, return_index=True, return_inverse=True)
    values, vectors = np.linalg.eigh(grams[first])
    # A group may lack the cells for some columns.
    is_nonzero = values > _ZERO_SQUARES_TOLERANCE * values[:, -1:]
    roots = np.sqrt(np.where(is_nonzero, values, 1.0))
    root = (vectors * np.where(is_nonzero, roots, 0.0)[:, None]) @ vectors.mT
    inverse_root = (vectors * np.where(is_nonzero, 1 / roots, 0.0)[:, None]) @ vectors.mT
    return pattern, root, inverse_root
