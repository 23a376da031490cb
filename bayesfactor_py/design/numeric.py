"""Read one column as numbers, from any supported container and dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesfactor_py.design.containers import InputTable, check_no_extra_header, read_column
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.design.precision import widen_floats
from bayesfactor_py.errors import DataError
from bayesfactor_py.numerics.arrays import Array, Mask

NUMBERS_REMEDY = (
    "Convert the column with pandas.to_numeric, or read the file again with the right decimal=, "
    "thousands= or na_values="
)
_NUMERIC_KINDS = ("integer", "floating", "mixed-integer-float", "decimal")


def is_numeric_column(column: pd.Series) -> bool:
    """Return whether the values of `column` are numbers, including in an object dtype."""
    if column.dtype == object:
        return types.infer_dtype(column, skipna=True) in _NUMERIC_KINDS
    return bool(types.is_numeric_dtype(column) and not types.is_bool_dtype(column))


def read_numbers(values: Any, name: str) -> Array:
    """Copy a vector to a float array, with NaN for missing or blank values."""
    column = read_column(values)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(np.asarray(column))
    if types.is_complex_dtype(column):
        raise DataError(f"{name!r} holds complex numbers. Take their real part or their modulus.")
    if not (is_numeric_column(column) or types.is_bool_dtype(column)):
        column = _mask_blanks(column, name)
    dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
    numbers = widen_floats(column.to_numpy(dtype if dtype.kind == "f" else float, na_value=np.nan))
    if np.isinf(numbers).any():
        row = int(np.isinf(numbers).argmax())
        raise DataError(
            f"{name!r} holds an infinite value, {numbers[row]}, in row {row} (counting from 0). "
            "Correct it, or replace it by NaN to leave that row out."
        )
    return numbers


def read_numeric_column(table: InputTable, name: str) -> Array:
    """Read the column `name` of `table` as floats."""
    return read_numbers(table.get_column(name), name)


def _mask_blanks(column: pd.Series, name: str) -> pd.Series:
    """Replace blank strings in `column` with NaN, and reject any other text."""
    check_no_extra_header(column)
    is_blank = np.array([isinstance(value, str) and not value.strip() for value in column], bool)
    column = column.astype(object).mask(is_blank)
    is_boolean = types.infer_dtype(column, skipna=True) == "boolean"
    if is_numeric_column(column) or is_boolean or column.isna().all():
        return column
    value = find_non_number(list(dict.fromkeys(map(clean_label, column.dropna()))))
    raise DataError(
        f"{name!r} must be numeric, but it holds text or dates, such as {value!r}. "
        f"{NUMBERS_REMEDY}."
    )


def is_parsed_as_number(labels: Sequence[str]) -> Mask:
    """Return a mask of the `labels` that pandas parses as numbers."""
    return pd.to_numeric(pd.Series(labels), errors="coerce").notna().to_numpy()


def find_non_number(labels: Sequence[str]) -> str:
    """Return the first label that pandas cannot parse as a number, or else the first label."""
    return labels[int(is_parsed_as_number(labels).argmin())]
