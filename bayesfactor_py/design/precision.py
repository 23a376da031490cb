"""Widen floats narrower than 64 bits, as from `read_stata`, and bound their rounding error."""

from typing import Any

import numpy as np

from bayesfactor_py.design.containers import is_column, read_column
from bayesfactor_py.numerics.arrays import Array

FLOAT64_EPSILON = float(np.finfo(float).eps)

_MAX_EXACT_EXPONENT = 22  # 10²² is the largest power of ten that a float represents exactly
_ROUNDING_ULPS = 2  # of the largest value: the error of the few operations that compute a column
_MAX_RELATIVE_ROUNDING = 1e-3  # in SDs; above this, precision is too low to detect a perfect fit


def get_epsilon(values: Any) -> float:
    """Return the machine epsilon of a vector's floats, or that of float64 for other dtypes."""
    dtype = read_column(values).dtype if is_column(values) else getattr(values, "dtype", None)
    dtype = getattr(dtype, "numpy_dtype", dtype)
    is_float = isinstance(dtype, np.dtype) and dtype.kind == "f"
    return max(float(np.finfo(dtype).eps), FLOAT64_EPSILON) if is_float else FLOAT64_EPSILON


def widen_floats(values: np.ndarray) -> Array:
    """Copy `values` to float64, mapping each narrow float to a short decimal that round-trips."""
    wide = values.astype(float)
    if values.dtype.kind != "f" or values.dtype.itemsize >= wide.dtype.itemsize:
        return wide
    info = np.finfo(values.dtype)
    is_pending = np.isfinite(wide) & (wide != 0)
    exponent = np.floor(np.log10(np.abs(wide), out=np.zeros_like(wide), where=is_pending))
    for digits in (info.precision, info.precision + 1):
        decimals = np.clip(digits - 1 - exponent, 0, _MAX_EXACT_EXPONENT)
        rounded = np.rint(wide * 10.0**decimals) / 10.0**decimals
        round_trips = is_pending & (rounded.astype(values.dtype) == values)
        wide = np.where(round_trips, rounded, wide)
        is_pending &= ~round_trips
    finite = wide[np.isfinite(wide)]
    if len(finite) and np.ptp(finite) <= _ROUNDING_ULPS * float(info.eps) * np.abs(finite).max():
        wide[np.isfinite(wide)] = np.median(finite)  # constant to within rounding error
    return wide


def compute_relative_rounding(values: Array, epsilon: float) -> Array:
    """Compute the rounding error of each column of `values`, in its SDs; 0 for float64."""
    if epsilon <= FLOAT64_EPSILON:
        return np.zeros(values.shape[1:])
    error = _ROUNDING_ULPS * epsilon * np.abs(values).max(axis=0)
    sd = np.maximum(values.std(axis=0), np.finfo(float).tiny)
    return np.asarray(np.minimum(error, _MAX_RELATIVE_ROUNDING * sd) / sd)


def restore_linear_dependence(values: Array, predictors: Array, epsilon: float) -> Array:
    """Return the fit of `values` (n,) on `predictors` (k, n) if it is exact up to rounding.

    Otherwise return `values` unchanged.
    """
    if epsilon <= FLOAT64_EPSILON or len(values) <= len(predictors) + 1:
        return values
    columns = np.column_stack([values, *predictors])
    rounding = compute_relative_rounding(columns, epsilon).sum()
    centred = columns - columns.mean(axis=0)
    fitted = centred[:, 1:] @ np.linalg.lstsq(centred[:, 1:], centred[:, 0])[0]
    is_exact = (centred[:, 0] - fitted).std() <= rounding * values.std()
    return fitted if is_exact else values
