"""Read the variables of a correlation: two of them with any covariates, or many."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesfactor_py.design.categorical import read_factor
from bayesfactor_py.design.containers import InputTable, is_frame, read_column
from bayesfactor_py.design.dataset import format_rows_note
from bayesfactor_py.design.label_checks import check_not_numbers
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.design.missing_codes import check_no_missing_codes
from bayesfactor_py.design.numeric import is_numeric_column
from bayesfactor_py.design.ordered import get_ordered_labels
from bayesfactor_py.design.precision import get_epsilon, restore_linear_dependence
from bayesfactor_py.design.vectors import (
    check_aligned,
    check_same_length,
    read_vector,
    select_complete_pairs,
)
from bayesfactor_py.errors import DataError
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.memory import require_memory

ColumnReader = Callable[[Any, str], Array]
"""A function that converts a column and its name to floats."""

_ARRAYS_PER_DESIGN = 6  # copies of the covariates, while they are regressed out


class CorrelationData(NamedTuple):
    """Complete rows of y and x (2, n) and of any covariates (k, n), with footnotes."""

    values: Array
    covariates: Array | None
    notes: tuple[str, ...]


def read_pearson_values(values: Any, name: str) -> Array:
    """Read a numeric vector. Reject ordered categories, suggesting kind='kendall'."""
    try:
        return read_vector(values, name)
    except DataError:
        if not get_ordered_labels(values, name):
            raise
    raise DataError(f"{name!r} holds ordered categories, not numbers. Use kind='kendall'.")


def read_correlation_data(
    y: Any, x: Any, covariates: Sequence[tuple[str, Any]], read: ColumnReader
) -> CorrelationData:
    """Read the rows in which `y`, `x` and every named covariate are non-missing."""
    y_values = read(y, _get_column_name(y, "y"))
    x_values = read(x, _get_column_name(x, "x"))
    check_no_missing_codes(y_values, _get_column_name(y, "y"))
    check_no_missing_codes(x_values, _get_column_name(x, "x"))
    check_same_length(y=y_values, x=x_values)
    check_aligned(y, x, "y and x")
    epsilon = max(map(get_epsilon, [y, x, *(column for _, column in covariates)]))
    if not covariates:
        pairs, note = select_complete_pairs(y_values, x_values)
        pairs[0] = restore_linear_dependence(pairs[0], pairs[1:], epsilon)
        return CorrelationData(pairs, None, (note,))

    blocks = [np.array([y_values, x_values])]
    for name, column in covariates:
        blocks.append(encode_covariate(column, name))
        check_same_length(y=y_values, partial=blocks[-1].T)
        check_aligned(y, column, "y and partial")
        check_aligned(x, column, "x and partial")
    rows = np.vstack(blocks)
    is_complete = ~np.isnan(rows).any(axis=0)
    note = format_rows_note(int(is_complete.sum()), int((~is_complete).sum()))
    covariate_note = f"Controlling for {join_with_and([name for name, _ in covariates])}"
    rows = rows[:, is_complete]
    for index in reversed(range(len(rows))):  # each covariate given the later ones, then x and y
        rows[index] = restore_linear_dependence(rows[index], rows[max(index + 1, 2) :], epsilon)
    rows[0] = restore_linear_dependence(rows[0], rows[1:], epsilon)
    return CorrelationData(rows[:2], rows[2:], (note, covariate_note))


def list_named_covariates(partial: Any) -> list[tuple[str, Any]]:
    """Return (name, column) pairs from a frame, a matrix, a list of columns, or one column."""
    if is_frame(partial):
        table = InputTable(partial)
        return list(zip(table.names, table.get_columns(), strict=True))
    if isinstance(partial, np.ndarray) and partial.ndim == 2:
        columns = list(partial.T)
    elif isinstance(partial, list | tuple) and all(np.ndim(item) == 1 for item in partial):
        columns = list(partial)
    else:
        columns = [partial]
    numbered = enumerate(columns, start=1)
    return [
        (_get_column_name(column, f"covariate {number}"), column) for number, column in numbered
    ]


def _get_column_name(values: Any, default: str) -> str:
    name = getattr(values, "name", None)
    return default if name in (None, "") else clean_label(name)


def encode_covariate(values: Any, name: str) -> Array:
    """Return numeric values, or indicators of each level except the first; shape (k, n)."""
    column = read_column(values)
    if is_numeric_column(column):
        numbers = read_vector(column, name)
        check_no_missing_codes(numbers, name)
        return numbers[None]
    factor = read_factor(column, name)
    if not isinstance(column.dtype, pd.CategoricalDtype):
        check_not_numbers(factor, name, could_be_covariate=True)
    levels = np.arange(1, max(len(factor.levels), 2))
    require_memory(
        _ARRAYS_PER_DESIGN * len(levels) * len(column), f"The covariate {name!r}", "Is it an id?"
    )
    return np.where(factor.codes < 0, np.nan, factor.codes == levels[:, None])
