"""Read one column as a factor, from any supported container and dtype."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from bayesfactor_py.design.containers import check_no_extra_header, read_column
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.label_checks import check_text_labels
from bayesfactor_py.design.labels import clean_label, sort_by_numerals, sort_labels
from bayesfactor_py.design.numeric import is_numeric_column, read_numbers
from bayesfactor_py.design.precision import FLOAT64_EPSILON, get_epsilon, widen_floats
from bayesfactor_py.errors import DataError
from bayesfactor_py.numerics.arrays import Array, Ints

_ZERO_TOLERANCE = 4 * FLOAT64_EPSILON  # the error of a few additions, relative to their terms
_MAX_ID = 2.0**64  # a larger float cannot be a rounded 64-bit integer id


def read_factor(values: Any, name: str) -> Factor:
    """Read a vector as a factor. Levels are sorted unless a categorical dtype orders them."""
    column = read_column(values)
    check_no_extra_header(column)
    codes, unique_values = _factorize(column, name)
    labels = [clean_label(value) for value in unique_values]
    levels = list(dict.fromkeys(filter(None, labels)))
    is_text = any(isinstance(value, str) for value in unique_values)
    is_ordinal = not is_text and len(levels) > 2  # two numbers are usually codes
    is_declared = not is_text  # numbers, booleans and dates have an intrinsic order
    if isinstance(column.dtype, pd.CategoricalDtype):
        # astype("category") sorts text implicitly, so sorted categories declare no order.
        is_sorted_text = is_text and levels in (sorted(levels), sort_labels(levels))
        is_ordinal |= bool(column.dtype.ordered)
        is_declared = column.dtype.ordered or not is_sorted_text
        if not is_declared:
            levels = sort_by_numerals(levels) or levels
    elif is_text:
        check_text_labels(codes, labels, name)
        levels = sort_labels(levels)
    elif is_numeric_column(column):
        read_numbers(column, name)  # raises on an infinite value, reporting its row
        _check_id_precision(unique_values, get_epsilon(column), name)
        levels = sorted((level for level in levels if level != "nan"), key=Decimal)
    elif column.dtype == object:
        levels = sort_labels(levels)
        is_declared = False
    level_codes = _remap_codes(codes, labels, levels)
    return Factor(level_codes, tuple(levels), is_declared=is_declared, is_ordinal=is_ordinal)


def _factorize(column: pd.Series, name: str) -> tuple[Ints, list[Any]]:
    """Return each row's index into the unique values (-1 if missing), and those values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, values = column.cat.codes.to_numpy(), column.cat.categories
    elif get_epsilon(column) > FLOAT64_EPSILON:
        codes, values = pd.factorize(read_numbers(column, name), sort=True)
    else:
        try:
            # Objects of mixed types may have no order.
            codes, values = pd.factorize(column, sort=column.dtype != object)
        except TypeError, NotImplementedError:
            raise DataError(
                f"{name!r} holds lists or other containers. Give each row one label."
            ) from None
    if get_epsilon(values) > FLOAT64_EPSILON:
        values = widen_floats(values.to_numpy())
    if values.dtype.kind == "f":
        values = _merge_rounded_zeros(np.asarray(values, float))
    return codes, values.tolist()


def _merge_rounded_zeros(values: Array) -> Array:
    """If `values` has 0, replace by 0 any cancellation residue, such as 0.1 + 0.2 - 0.3."""
    magnitudes = np.abs(values)
    if magnitudes.all():
        return values
    return np.where(magnitudes < _ZERO_TOLERANCE * min(magnitudes.max(), 1), 0.0, values)


def _remap_codes(codes: Ints, labels: Sequence[str], levels: Sequence[str]) -> Ints:
    """Map indices into `labels` to indices into `levels`, or to -1 for labels not in `levels`."""
    code_by_level = {level: code for code, level in enumerate(levels)}
    new_codes = [code_by_level.get(label, -1) for label in labels]
    new_codes.append(-1)  # the last element, so that an input code of -1 maps to -1
    return np.array(new_codes, np.intp)[codes]


def _check_id_precision(values: Sequence[Any], epsilon: float, name: str) -> None:
    """Reject float ids with a spacing of 2 or more, since distinct ids may have collided."""
    for value in values:
        if isinstance(value, float) and 2 / epsilon <= abs(value) <= _MAX_ID:
            dtype_description = "a float" if epsilon == FLOAT64_EPSILON else "a float32 or narrower"
            raise DataError(
                f"{name!r} holds {value:.0f} as {dtype_description}, which exceeds its integer "
                f"precision, so labels may have merged. Read the file again with dtype={{{name!r}: "
                "str}; if the values are right, use .astype('category')."
            )
