"""Groups given as integer codes."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from bayesfactor_py.numerics.arrays import Array, Ints

_MAX_CODES = 2**62  # within a 64-bit integer
_MAX_LOOKUP_CODES_PER_ROW = 8  # for sparser codes, sorting is faster than a lookup table


def combine_codes(codes: Iterable[Ints], row_count: int) -> tuple[Ints, int]:
    """Return a code for each row's combination of `codes`, in sorted order, and the code count."""
    combined = np.zeros(row_count, np.intp)
    code_count = 1
    for column in codes:
        level_count = int(column.max()) + 1
        if code_count * level_count > _MAX_CODES:
            combined, code_count = _compact_codes(combined, code_count)
        combined = combined * level_count + column
        code_count *= level_count
    return _compact_codes(combined, code_count)


def _compact_codes(codes: Ints, code_count: int) -> tuple[Ints, int]:
    if code_count > _MAX_LOOKUP_CODES_PER_ROW * len(codes):
        unique_codes, codes = np.unique(codes, return_inverse=True)
        return codes, len(unique_codes)
    rank = (np.bincount(codes, minlength=code_count) > 0).cumsum()
    return rank[codes] - 1, int(rank[-1])


def find_representatives(codes: Ints, code_count: int) -> Ints:
    """Return, for each code, the index of one row that has it."""
    indices = np.zeros(code_count, np.intp)
    indices[codes] = np.arange(len(codes))
    return indices


def is_nested(inner: Ints, outer: Ints | Array) -> bool:
    """Return whether each `inner` code occurs with only one `outer` value."""
    outer_of_code = outer[find_representatives(inner, int(inner.max()) + 1)]
    return bool((outer_of_code[inner] == outer).all())


def build_sparse_design(codes: Ints, code_count: int, values: Array) -> sparse.csr_array:
    """Build a sparse matrix with each row of `values` (n, m) in the m columns of its code."""
    row_count, column_count = values.shape
    columns = (codes[:, None] * column_count + np.arange(column_count)).ravel()
    row_offsets = np.arange(row_count + 1) * column_count
    return sparse.csr_array(
        (values.ravel(), columns, row_offsets), shape=(row_count, code_count * column_count)
    )


def sum_by_code(codes: Ints, code_count: int, values: Array) -> Array:
    """Sum the rows of `values` (n, k) by code; shape (code_count, k)."""
    return np.asarray(build_sparse_design(codes, code_count, np.ones((len(codes), 1))).T @ values)
