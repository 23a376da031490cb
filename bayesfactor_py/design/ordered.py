"""Read ordinal data: numbers, or ordered categories."""

from typing import Any

import numpy as np
import pandas as pd

from bayesfactor_py.design.categorical import read_factor
from bayesfactor_py.design.containers import InputTable, is_column, read_column
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.formula_data import add_predictors, read_dataset, read_variable_column
from bayesfactor_py.design.missing_codes import check_no_missing_codes
from bayesfactor_py.design.numeric import is_parsed_as_number
from bayesfactor_py.design.vectors import read_vector
from bayesfactor_py.errors import DataError
from bayesfactor_py.formula.formula import Formula
from bayesfactor_py.numerics.arrays import Array


def read_ordered_factor(values: Any, name: str) -> Factor | None:
    """Return a factor if `values` are ordered, non-numeric categories; otherwise None."""
    column = read_column(values) if is_column(values) else None
    if column is None or not (isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered):
        return None
    factor = read_factor(column, name)
    factor.require_order(name, "This test")
    if not is_parsed_as_number(factor.levels).all():
        return factor
    differences = np.diff(pd.to_numeric(pd.Series(factor.levels)).to_numpy(float))
    if not ((differences > 0).all() or (differences < 0).all()):
        raise DataError(
            f"The categories of {name!r} are numbers, in the order {' < '.join(factor.levels)}. "
            "Convert the column with pandas.to_numeric, or give the categories labels."
        )
    return None


def get_ordered_labels(values: Any, name: str) -> tuple[str, ...]:
    """Return the categories that `read_ordinal_values` indexes, or () for numbers."""
    factor = read_ordered_factor(values, name)
    return () if factor is None else factor.levels


def read_ordinal_values(values: Any, name: str) -> Array:
    """Read numbers, or indices into ordered categories, with NaN for missing values."""
    factor = read_ordered_factor(values, name)
    if factor is not None:
        return np.where(factor.codes < 0, np.nan, factor.codes)
    if is_column(values) and getattr(read_column(values).dtype, "ordered", False):
        return read_category_numbers(read_factor(values, name))
    try:
        return read_vector(values, name)
    except DataError as error:
        if "must be numeric" not in str(error):
            raise
        raise DataError(
            f"{error} For ratings, use pandas.Categorical(..., categories, ordered=True)."
        ) from None


def read_category_numbers(factor: Factor) -> Array:
    """Return each row's level parsed as a number, with NaN for missing values."""
    numbers = pd.to_numeric(pd.Series(factor.levels)).to_numpy(float)
    return np.r_[numbers, np.nan][factor.codes]


def read_ordered_dataset(formula: Formula, table: InputTable) -> Dataset:
    """Read the complete rows for a formula with factors and one ordinal response."""
    if len(formula.responses) != 1:
        return read_dataset(formula, table)  # raises FormulaError
    (response,) = formula.responses
    column = read_variable_column(response, table)
    values = read_ordinal_values(column, response.name)
    check_no_missing_codes(values, response.name)
    response_data = Dataset(
        response.name, values, {}, {}, categories=get_ordered_labels(column, response.name)
    )
    return add_predictors(response_data, formula, table, only_factors=True)
