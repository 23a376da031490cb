"""Products over the units of each parent.

If all the crossed terms belong to one factor in which the units are nested, as pupils are in
schools, its levels are the *parents*. A unit then depends only on its own parent's r coefficients
and on the p dense parameters. Otherwise there is one parent, with all the crossed coefficients.

One parent has few, large matrices, for BLAS. Many have tiny ones, which are fast only as one sparse
matrix that all the n points share.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import build_sparse_design, sum_by_code


@dataclass(frozen=True, eq=False)
class Parents:
    """`columns` (P, k) has each parent's k = r + p indices among the shared parameters."""

    unit_parent: Ints
    columns: Ints
    block_size: int

    @classmethod
    def from_counts(cls, unit_parent: Ints, crossed_count: int, dense_count: int) -> Parents:
        """Build for crossed coefficients that are ordered by parent."""
        count = int(unit_parent.max()) + 1
        own = np.arange(crossed_count).reshape(count, crossed_count // count)
        dense = np.tile(crossed_count + np.arange(dense_count), (count, 1))
        return cls(unit_parent, np.hstack([own, dense]), own.shape[1])

    @property
    def count(self) -> int:
        return len(self.columns)

    @property
    def width(self) -> int:
        return self.columns.shape[1]

    def find_owners(self, shared_indices: Ints) -> Ints:
        """Return the parent of each shared parameter; for a dense one, the last."""
        return np.minimum(shared_indices // max(self.block_size, 1), self.count - 1)

    def find_positions(self, shared_indices: Ints) -> Ints:
        """Return the position of each shared parameter among its parent's `columns`."""
        crossed_count = self.count * self.block_size
        within_block = shared_indices % max(self.block_size, 1)
        is_crossed = shared_indices < crossed_count
        return np.where(is_crossed, within_block, shared_indices - crossed_count + self.block_size)

    def collect_shared(self, values: Array) -> Array:
        """Sum the parents' `values` (n, P, k) for each shared parameter, to shape (n, q)."""
        own, dense = np.split(values, [self.block_size], axis=2)
        return np.hstack([own.reshape(len(own), self.count * self.block_size), dense.sum(axis=1)])

    def sum_squares(self, root: Array, rows: Array) -> Array:
        """Sum the squares of root'·rows over each parent's units, to shape (n, P, k, k).

        `root` has shape (m, m, U, n), and `rows` (n or 1, U, m, k).
        """
        m, _, unit_count, count = root.shape
        width = rows.shape[3]
        if self.count == 1:
            transposed = np.ascontiguousarray(root.transpose(3, 2, 1, 0))
            whitened = transposed * rows if m == 1 else transposed @ rows
            stacked = whitened.reshape(count, 1, unit_count * m, width)
            return stacked.mT @ stacked
        inverse = np.einsum("acun,bcun->uabn", root, root, order="C")
        if len(rows) == 1:
            products = np.einsum("uai,ubj->uabij", rows[0], rows[0]).reshape(-1, width**2)
            tensor = build_sparse_design(self.unit_parent.repeat(m * m), self.count, products)
            sums = tensor.T @ inverse.reshape(-1, count)
        else:
            products = np.einsum("nuai,uabn,nubj->uijn", rows, inverse, rows, order="C")
            sums = sum_by_code(self.unit_parent, self.count, products.reshape(unit_count, -1))
        return np.moveaxis(sums.reshape(self.count, width, width, count), 3, 0)

    def multiply_rows(self, rows: Array, values: Array) -> Array:
        """Multiply each unit's `rows` (n or 1, U, m, k) by its parent's `values` (P, k, j, n)."""
        count, unit_count, m, width = rows.shape
        if count > 1:
            return np.asarray(np.einsum("nuak,ukjn->uajn", rows, values[self.unit_parent]))
        matrix: Array | sparse.csr_array = rows.reshape(unit_count * m, width)
        if self.count > 1:
            matrix = build_sparse_design(
                self.unit_parent.repeat(m), self.count, rows.reshape(-1, width)
            )
        product = matrix @ values.reshape(self.count * width, -1)
        return np.asarray(product).reshape(unit_count, m, *values.shape[2:])
