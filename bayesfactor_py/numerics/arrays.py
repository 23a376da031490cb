"""Array types and small helpers."""

from collections.abc import Iterator
from typing import overload

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]

SINGLE_ROW_INDEX = np.zeros(1, np.intp)
"""The row indices of a batch of size 1."""

BATCH_FLOATS = 2**19  # 4 MB: amortises numpy's overhead, and stays in cache
_ZERO_SUM_TOLERANCE = 1e-9  # relative; accepts weights such as 1/3 typed to ten digits

# glibc returns freed memory to the system above a threshold, which it raises to twice the largest
# block yet freed, up to 32 MB. Freeing one such untouched block stops each batch's working arrays
# from being page-faulted again, which can take longer than the arithmetic on them.
np.empty(7 * BATCH_FLOATS)


def log_sum_exp(log_terms: Array, axis: int = 0) -> Array:
    """Compute log(sum(exp(log_terms))), at a tenth of the overhead of scipy's logsumexp."""
    maximum = log_terms.max(axis=axis, keepdims=True)
    maximum = np.where(np.isfinite(maximum), maximum, 0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(log_terms - maximum).sum(axis=axis)) + maximum.squeeze(axis)


def softmax(log_mass: Array) -> Array:
    """Return exp(log_mass), normalised to sum to 1 along the last axis."""
    return np.exp(log_mass - log_sum_exp(log_mass, axis=-1)[..., None])


@overload
def exp(log_values: float) -> float: ...
@overload
def exp(log_values: Array) -> Array: ...
def exp(log_values: Array | float) -> Array | float:
    """Compute exp(log_values) for display. Overflow returns inf without a warning."""
    with np.errstate(over="ignore", under="ignore"):
        return np.exp(log_values)


def has_zero_sum(weights: Array) -> bool:
    """Return whether each row of `weights`, which may be sparse, sums to zero at its own scale."""
    magnitude = abs(weights).sum(axis=-1)
    return bool(np.all(abs(weights.sum(axis=-1)) <= _ZERO_SUM_TOLERANCE * magnitude))


def iter_batches(count: int, floats_per_item: float, *, preferred_size: int = 1) -> Iterator[slice]:
    """Yield slices of `count` items whose working arrays fit in `BATCH_FLOATS`.

    To reach `preferred_size` items, a slice may exceed that limit by up to that factor.
    """
    capacity = BATCH_FLOATS / max(floats_per_item, 1)
    if capacity < preferred_size:
        capacity = min(capacity * preferred_size, preferred_size)
    size = max(1, int(capacity))
    for start in range(0, count, size):
        yield slice(start, min(start + size, count))


def find_unique_rows(mask: Mask) -> tuple[Mask, Ints]:
    """Return the unique rows of a boolean matrix, and each row's index into them."""
    # Sorting each row as one string of bytes is much faster than np.unique(axis=0).
    packed = np.ascontiguousarray(np.packbits(mask, axis=1))
    if not packed.size:
        return mask[:1], np.zeros(len(mask), np.intp)
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first_index, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return mask[first_index], inverse


def find_runs(points: Array) -> tuple[Ints, Ints]:
    """Return the start index of each run of equal points (d, n), and each point's run index."""
    is_run_start = np.r_[True, (points[:, 1:] != points[:, :-1]).any(axis=0)]
    return np.flatnonzero(is_run_start), is_run_start.cumsum() - 1
