"""Read the vectors and matrices that some tests accept instead of a frame."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from bayesfactor_py.design.containers import InputTable, is_column, is_frame
from bayesfactor_py.design.dataset import format_rows_note
from bayesfactor_py.design.numeric import read_numbers
from bayesfactor_py.design.precision import widen_floats
from bayesfactor_py.errors import DataError
from bayesfactor_py.numerics.arrays import Array

_NUMERIC_DTYPE_KINDS = "fiub"  # numpy's floats, integers and booleans, which need no parsing
_MAX_FAST_PATH_SCALAR = 1e300  # a larger Python number may be infinite, or too large for a float


def read_array(values: Any, name: str) -> Array:
    """Copy `values` to a float array of any shape, with NaN for missing values."""
    if isinstance(values, int | float) and abs(values) < _MAX_FAST_PATH_SCALAR:
        return np.array(values, float)
    if is_column(values):
        return read_numbers(values, name)
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, read_array(values.filled(0), name))
    if not isinstance(values, np.ndarray | list) and is_frame(values):
        columns = [read_numbers(column, name) for column in InputTable(values).get_columns()]
        return np.array(columns).T
    if values is None or isinstance(values, str):
        raise DataError(f"{name} must be numbers, not {values!r}.")
    try:
        array = np.asarray(values)
    except ValueError:
        raise DataError(f"The rows of {name} differ in length. Give a rectangular array.") from None
    if array.dtype.kind in _NUMERIC_DTYPE_KINDS and not np.isinf(array).any():
        return widen_floats(array)
    return read_numbers(array.ravel(), name).reshape(array.shape)


def read_vector(values: Any, name: str) -> Array:
    """Read `values` as a one-dimensional float array, with NaN for missing values."""
    array = read_array(values, name)
    if array.ndim == 1:
        return array
    if array.squeeze().ndim > 1 and array.size:
        raise DataError(f"{name} must be one column of numbers, but its shape is {array.shape}.")
    return array.ravel()


def read_counts(values: Any, name: str, minimum: int = 0) -> Array:
    """Read an array of any shape whose values must be integers of at least `minimum`."""
    array = read_array(values, name)
    is_valid = (array >= minimum) & (array == np.rint(array))
    return check_values(array, is_valid, name, f"a whole number, {minimum} or more")


def check_values(values: Array, is_valid: Any, name: str, requirement: str) -> Array:
    """Return `values` if `is_valid` is all true; otherwise raise for the first invalid value."""
    if is_valid.all():
        return values
    index = int(np.argmin(is_valid))
    value = np.broadcast_to(values, np.shape(is_valid)).flat[index]
    location = f" at position {index}" if np.size(is_valid) > 1 else ""
    raise DataError(f"{name} must be {requirement}, but it is {value:g}{location}.")


def check_aligned(first: Any, second: Any, names: str) -> None:
    """Reject pandas objects with conflicting indexes, since rows are matched by position."""
    first_index = getattr(first, "index", None)
    second_index = getattr(second, "index", None)
    if not (isinstance(first_index, pd.Index) and isinstance(second_index, pd.Index)):
        return
    if (
        not first_index.equals(second_index)
        and first_index.nlevels == second_index.nlevels
        and first_index.isin(second_index).any()
    ):
        raise DataError(
            f"{names} share index labels, but in different orders or with some missing. Align "
            "them, keeping missing values in place; or, to match by position, pass .to_numpy()."
        )


def check_broadcast_aligned(**arguments: Any) -> None:
    """Apply `check_aligned` to each pair of pandas axes that broadcasting matches by position."""
    axes_by_name = {
        name: values.axes[::-1]
        for name, values in arguments.items()
        if isinstance(values, pd.Series | pd.DataFrame)
    }
    for first, second in combinations(axes_by_name, 2):
        for axes in zip(axes_by_name[first], axes_by_name[second], strict=False):
            if min(map(len, axes)) > 1:  # a single value is repeated, whatever its label
                first_labels, second_labels = (pd.DataFrame(index=axis) for axis in axes)
                check_aligned(first_labels, second_labels, f"{first} and {second}")


def check_same_length(**vectors: Array) -> None:
    """Reject two vectors of different lengths."""
    (first_name, first), (second_name, second) = vectors.items()
    if len(first) != len(second):
        raise DataError(
            f"{first_name} has {len(first)} values and {second_name} has {len(second)}, "
            "so they cannot be paired. Keep missing values in place, as NaN."
        )


def select_complete_pairs(first: Array, second: Array) -> tuple[Array, str]:
    """Return the complete pairs, shape (2, n), and a footnote with the used and dropped counts."""
    pairs = np.array([first, second])
    is_incomplete = np.isnan(first + second)
    dropped_count = int(np.count_nonzero(is_incomplete))
    if dropped_count:
        pairs = pairs[:, ~is_incomplete]
    return pairs, format_rows_note(pairs.shape[1], dropped_count, "pairs")
