"""The Cholesky factors of n block arrowhead matrices.

Such a matrix has P diagonal blocks of size r, and then a dense border of p rows and columns. It is
given as the sum of P matrices of size r + p, each over its own block and the border. With P = 1 it
is any symmetric matrix. The batch is the first axis.
"""

from dataclasses import dataclass

import numpy as np

from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.elimination import solve_backward, solve_forward


@dataclass(frozen=True, eq=False)
class ArrowheadFactor:
    """The lower triangular L = [[diag(`blocks`), 0], [`border`', `corner`]], of size q = P·r + p.

    Attributes
    ----------
    blocks : ndarray, shape (n, P, r, r)
    border : ndarray, shape (n, P·r, p)
    corner : ndarray, shape (n, p, p)
    """

    blocks: Array
    border: Array
    corner: Array

    @classmethod
    def from_parts(cls, parts: Array, block_size: int) -> ArrowheadFactor:
        """Factorise the sum of `parts` (n, P, r + p, r + p), where r is `block_size`."""
        own, dense = slice(block_size), slice(block_size, None)
        blocks = np.asarray(np.linalg.cholesky(parts[..., own, own]), float)
        border = _solve_blocks(blocks, parts[..., own, dense], is_transposed=False)
        corner = np.linalg.cholesky(parts[..., dense, dense].sum(axis=1) - border.mT @ border)
        return cls(blocks, border, np.asarray(corner, float))

    @property
    def log_determinant(self) -> Array:
        """The log determinant (n,) of L, which is half that of the matrix."""
        block_part = np.log(np.einsum("nbii->nbi", self.blocks)).sum(axis=(1, 2))
        return np.asarray(block_part + np.log(np.einsum("nii->ni", self.corner)).sum(axis=1))

    def solve_forward(self, rhs: Array) -> Array:
        """Solve L x = `rhs` (n, q, k)."""
        own, dense = np.split(rhs, [self.border.shape[1]], axis=1)
        own = _solve_blocks(self.blocks, own, is_transposed=False)
        return np.hstack([own, solve_forward(self.corner, dense - self.border.mT @ own)])

    def solve_backward(self, rhs: Array) -> Array:
        """Solve L' x = `rhs` (n, q, k)."""
        own, dense = np.split(rhs, [self.border.shape[1]], axis=1)
        dense = solve_backward(self.corner, dense)
        own = _solve_blocks(self.blocks, own - self.border @ dense, is_transposed=True)
        return np.hstack([own, dense])

    def invert_first(self) -> Array:
        """Return the first matrix's inverse (P, r + p, r + p), over each block and the border."""
        block_count, block_size, _ = self.blocks[0].shape
        border_size = self.corner.shape[1]
        own, dense = slice(block_size), slice(block_size, None)
        root = np.zeros((block_count, block_size + border_size, block_size + border_size))
        root[:, own, own] = np.linalg.inv(self.blocks[0]).mT
        root[:, dense, dense] = np.linalg.inv(self.corner[0]).T
        border = self.border[0].reshape(block_count, block_size, border_size)
        root[:, own, dense] = -root[:, own, own] @ border @ root[:, dense, dense]
        return root @ root.mT


def _solve_blocks(blocks: Array, rhs: Array, *, is_transposed: bool) -> Array:
    """Solve with each of `blocks`, for `rhs` (n, P·r, k) or (n, P, r, k). Return (n, P·r, k)."""
    count, block_count, block_size, _ = blocks.shape
    stack_shape = (count * block_count, block_size)
    solve = solve_backward if is_transposed else solve_forward
    solution = solve(
        blocks.reshape(*stack_shape, block_size), rhs.reshape(*stack_shape, rhs.shape[-1])
    )
    return solution.reshape(count, block_count * block_size, rhs.shape[-1])
