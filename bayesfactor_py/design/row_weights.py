"""Read the `weights` argument: each row's relative precision."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesfactor_py.design.containers import InputTable
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.design.numeric import read_numeric_column
from bayesfactor_py.design.vectors import check_aligned, check_values, read_vector
from bayesfactor_py.errors import DataError
from bayesfactor_py.numerics.arrays import Array


def get_weights_column(weights: Any) -> str | None:
    """Return the name of the column that `weights` names, or None for a vector or no weights."""
    return clean_label(weights) if isinstance(weights, str) else None


def check_family_takes_weights(family: str) -> None:
    """Raise unless `family` is the normal one."""
    if family != "gaussian":
        raise DataError(
            f"weights are for normal outcomes, and this one is read as {family}. Omit weights, or "
            "pass family='gaussian'. For counts out of trials, write 'k | n' as the response."
        )


def add_weights(
    data: Dataset, weights: Any, table: InputTable, family: str = "gaussian"
) -> Dataset:
    """Add `weights` to `data`, which has every row of `table`. A weight of 0 becomes NaN."""
    if weights is None:
        return data
    check_family_takes_weights(family)
    column = get_weights_column(weights)
    values = (
        _read_weight_vector(weights, table)
        if column is None
        else read_numeric_column(table, column)
    )
    check_values(values, ~(values < 0), "Each of weights", "0 or more")
    if len(values) and not (values > 0).any():
        raise DataError("weights are 0 or missing in every row. Check the column, or omit weights.")
    return replace(
        data,
        precisions=np.where(values > 0, values, np.nan),
        weights_column=column,
        zero_weight_count=int(np.count_nonzero(values == 0)),
    )


def read_new_weights(table: InputTable, training_data: Dataset) -> Array | None:
    """Return the weights of new rows, or None if `table` lacks the fit's weights column."""
    column = training_data.weights_column
    if column is None or column not in table.variable_names:
        return None
    values = read_numeric_column(table, column)
    return check_values(values, values > 0, f"The weight {column!r} of a new row", "positive")


def _read_weight_vector(weights: Any, table: InputTable) -> Array:
    values = read_vector(weights, "weights")
    if len(values) != len(table.index):
        raise DataError(
            f"weights must be a column's name, or have a value for each of the data's "
            f"{len(table.index):,} rows, but it has {len(values):,}."
        )
    check_aligned(pd.DataFrame(index=table.index), weights, "data and weights")
    return values
