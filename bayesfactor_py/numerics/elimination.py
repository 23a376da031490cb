"""Partial Cholesky factorisation of many small matrices at once.

Matrices have shape (q, q, ...): the batch is last, so that each step is one long vector
operation. Only lower triangles are read, and only they are meaningful afterwards. The functions
that only call LAPACK take *stacks* instead, whose batch is first.
"""

from contextlib import suppress

import numpy as np
from scipy.linalg import lapack

from bayesfactor_py.numerics.arrays import Array, Ints, Mask

MIN_LAPACK_COLUMNS = 36  # for fewer columns, vectorising over the batch is faster
_MIN_LAPACK_INVERSE_COLUMNS = 14  # the same threshold for inversion; tuned empirically
_RELATIVE_ROUNDING_ERROR = 4e-16  # relative: two units in the last place
LARGE_PIVOT = 1e200  # larger than any actual entry, and far from overflow


def get_diagonal(matrix: Array) -> Array:
    """Return a writable view of the diagonals, shape (q, ...)."""
    return np.einsum("ii...->i...", matrix)


def extract_submatrices(matrix: Array, rows: Ints, batch_indices: Ints) -> Array:
    """Copy the principal submatrices `rows` of the matrices (q, q, n) at `batch_indices`.

    The memory layout of the copy is the one that `eliminate_columns` is fastest on.
    """
    if len(rows) <= MIN_LAPACK_COLUMNS:
        return matrix[rows[:, None], rows].take(batch_indices, axis=2)
    stack = np.moveaxis(matrix, 2, 0).take(rows, axis=1).take(rows, axis=2)
    return np.moveaxis(stack[batch_indices], 0, 2)


def eliminate_columns(matrix: Array, column_count: int) -> Array:
    """Factorise the first `column_count` columns in place; return that block's log determinant.

    Those columns then hold the Cholesky factor, and the trailing block its Schur complement.
    A pivot that is smaller than its rounding error is clamped to that error.
    """
    if column_count >= MIN_LAPACK_COLUMNS:
        return _eliminate_with_lapack(matrix, column_count)
    min_pivot = _RELATIVE_ROUNDING_ERROR * np.abs(get_diagonal(matrix)[:column_count])
    for column in range(len(matrix)):
        factorised_count = min(column, column_count)
        lower_column = matrix[column:, column]
        if factorised_count:
            lower_column -= np.einsum(
                "ik...,k...->i...",
                matrix[column:, :factorised_count],
                matrix[column, :factorised_count],
            )
        if column < column_count:
            lower_column[0] = np.sqrt(np.maximum(lower_column[0], min_pivot[column]))
            lower_column[1:] *= 1 / lower_column[0]
    return 2 * np.log(get_diagonal(matrix)[:column_count]).sum(axis=0)


def invert_augmented(matrix: Array, diagonal_shift: Array | float) -> tuple[Array, Array, Array]:
    """Return L'⁻¹, −A⁻¹ and log|A|, for A = matrix + diag(diagonal_shift) = LL'.

    `matrix` (m, m, ...) and `diagonal_shift` (m, ...) broadcast over the batch.
    """
    size = len(matrix)
    batch_shape = np.broadcast_shapes(matrix.shape[2:], np.shape(diagonal_shift)[1:])
    if size >= _MIN_LAPACK_INVERSE_COLUMNS:
        return _invert_with_lapack(matrix, diagonal_shift, batch_shape)
    lower = np.empty((size, size, *batch_shape))
    lower[...] = matrix
    get_diagonal(lower)[...] += diagonal_shift
    log_det = eliminate_columns(lower, size)
    inverse_factor = invert_factor(lower)
    for row in range(size):  # the inverse overwrites L
        np.einsum(
            "k...,kj...->j...",
            -inverse_factor[row:, row],
            inverse_factor[row:, : row + 1],
            out=lower[row, : row + 1],
        )
    return inverse_factor.swapaxes(0, 1), lower, log_det


def invert_factor(lower: Array) -> Array:
    """Invert lower triangular matrices (m, m, ...) by forward substitution."""
    inverse = np.zeros(lower.shape)
    reciprocal = 1 / get_diagonal(lower)
    get_diagonal(inverse)[...] = reciprocal
    for row in range(1, len(lower)):
        solved = inverse[row, :row]
        np.einsum("k...,kj...->j...", lower[row, :row], inverse[:row, :row], out=solved)
        solved *= -reciprocal[row]
    return inverse


def _invert_with_lapack(
    matrix: Array, diagonal_shift: Array | float, batch_shape: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    size = len(matrix)
    stack = np.empty((*batch_shape[::-1], size, size))
    stack.T[...] = matrix.swapaxes(0, 1)
    get_diagonal(stack.T)[...] += diagonal_shift
    get_diagonal(stack.T)[...] *= 1 + size * _RELATIVE_ROUNDING_ERROR
    lower = np.linalg.cholesky(stack).astype(float, copy=False)
    log_det = 2 * np.log(get_diagonal(lower.T)).sum(axis=0)
    invert_lower_triangular(lower)
    return lower.T, -(lower.mT @ lower).T, log_det


def factorise_stack(stack: Array) -> Mask:
    """Overwrite contiguous symmetric matrices (n, q, q) with their Cholesky factors.

    Returns which are positive definite. Each of the others is replaced by the identity.
    """
    if stack.shape[1] < _MIN_LAPACK_INVERSE_COLUMNS:
        with suppress(np.linalg.LinAlgError):  # which any one matrix of the stack can raise
            stack[...] = np.linalg.cholesky(stack)
            return np.ones(len(stack), bool)
    status_codes = [lapack.dpotrf(matrix.T, overwrite_a=True)[1] for matrix in stack]
    is_positive_definite = np.equal(status_codes, 0)
    stack[~is_positive_definite] = np.eye(stack.shape[1])
    return is_positive_definite


def invert_lower_triangular(stack: Array) -> None:
    """Invert contiguous lower triangular matrices (..., q, q) in place. The batch is first."""
    assert stack.flags.c_contiguous  # or LAPACK would work on a copy
    if stack.shape[-1] < _MIN_LAPACK_INVERSE_COLUMNS:
        batch_last = np.moveaxis(stack, (-2, -1), (0, 1))
        batch_last[...] = invert_factor(np.ascontiguousarray(batch_last))
        return
    for lower in stack.reshape(-1, *stack.shape[-2:]):
        lapack.dtrtri(lower.T, overwrite_c=True)


def solve_from_factor(factor: Array) -> Array:
    """Return A⁻¹b, shape (q − 1, ...), from [[A, ·], [b', ·]] with all of A eliminated."""
    solution = factor[-1, :-1].copy()
    for row in reversed(range(len(solution))):
        solution[row] /= factor[row, row]
        solution[:row] -= factor[row, :row] * solution[row]
    return solution


def solve_backward(lower: Array, rhs: Array) -> Array:
    """Solve lower' x = rhs, for stacks (n, q, q) and (n, q, k) whose batch axis is first."""
    if lower.shape[1] >= MIN_LAPACK_COLUMNS:
        return np.array(
            [lapack.dtrtrs(factor.T, b)[0] for factor, b in zip(lower, rhs, strict=True)]
        )
    solution = np.array(rhs)
    for row in reversed(range(lower.shape[1])):
        solved_part = lower[:, None, row + 1 :, row] @ solution[:, row + 1 :]
        solution[:, row] = (solution[:, row] - solved_part[:, 0]) / lower[:, row, row, None]
    return solution


def solve_forward(lower: Array, rhs: Array) -> Array:
    """Solve lower x = rhs, for stacks (n, q, q) and (n, q, k) whose batch axis is first."""
    if lower.shape[1] >= MIN_LAPACK_COLUMNS:
        pairs = zip(lower, rhs, strict=True)
        return np.array([lapack.dtrtrs(factor.T, b, trans=1)[0] for factor, b in pairs])
    # Reversing both axes turns the forward solve into a backward one.
    return solve_backward(lower.mT[:, ::-1, ::-1], rhs[:, ::-1])[:, ::-1]


def _eliminate_with_lapack(matrix: Array, column_count: int) -> Array:
    stack = np.moveaxis(matrix, (0, 1), (-2, -1))
    trailing = stack[..., column_count:, column_count:].copy()
    # LAPACK factorises whole matrices only. The first columns do not depend on the trailing
    # block, so a large diagonal there prevents failure on a singular Schur complement.
    get_diagonal(matrix)[column_count:] = LARGE_PIVOT
    get_diagonal(matrix)[:column_count] *= 1 + column_count * _RELATIVE_ROUNDING_ERROR
    stack[...] = np.linalg.cholesky(stack)
    border = stack[..., column_count:, :column_count]
    stack[..., column_count:, column_count:] = trailing - border @ border.swapaxes(-1, -2)
    return 2 * np.log(get_diagonal(matrix)[:column_count]).sum(axis=0)
