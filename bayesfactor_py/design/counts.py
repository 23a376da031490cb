"""Read a response of counts, and the offset that holds its log exposure."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesfactor_py.design.containers import InputTable
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.formula_data import evaluate_expression
from bayesfactor_py.design.missing_codes import check_no_missing_codes
from bayesfactor_py.design.numeric import read_numeric_column
from bayesfactor_py.design.unit_counts import NamedColumn, check_row_constraints, is_invalid_count
from bayesfactor_py.errors import DataError, FormulaError, emit_warning
from bayesfactor_py.formula.expressions import Expression
from bayesfactor_py.formula.formula import Formula
from bayesfactor_py.formula.parser import OFFSET_USAGE
from bayesfactor_py.numerics.arrays import Array

COUNT_FAMILIES = ("negative_binomial", "poisson")
"""The first is the default."""

_MAX_COUNT = 1e12  # a log likelihood's rounding error is about 4e-15 times the count
_MAX_OFFSET_RANGE = 35.0  # exposures that differ 1e15-fold: the log was left out
_MAX_ABS_OFFSET = 100.0  # keeps rates and their squares finite
_EXPOSURE_REMEDY = "An exposure must be above 0. Correct or remove such rows."

# A normal model of whole numbers gets a hint if all of these hold.
_MIN_HINT_ROWS = 10
_MAX_MEAN_IN_SDS = 2.0  # the normal then puts over 2% of its mass below 0
_MAX_MINIMUM_IN_SDS = 0.25  # excludes ratings from 1
_MIN_SKEWNESS = 0.5  # that of a Poisson count with a mean of 4


def resolve_count_family(formula: Formula, family: str | None) -> str | None:
    """Return `family`, or the default for counts if it is None and `formula` has an offset."""
    if formula.offset is None:
        return family
    if family not in (None, *COUNT_FAMILIES) or len(formula.responses) > 1:
        raise FormulaError(OFFSET_USAGE)
    return family or COUNT_FAMILIES[0]


def read_counts(values: Array, name: str) -> Array:
    """Return `values` as exact integers, with NaN where missing. Reject any that is not a count."""
    column = NamedColumn(name, values)
    description = (
        "a whole number, 0 or more. For a rate, give its count as the response and add "
        "offset(log(exposure)); for a measurement, use family='gaussian' and no offset."
    )
    check_row_constraints(
        [
            (column, is_invalid_count(values), description),
            (column, values > _MAX_COUNT, f"at most {_MAX_COUNT:g}. Use log({name}) as normal."),
        ],
        lambda row: f"row {row} (counting from 0)",
    )
    try:
        check_no_missing_codes(values, name, remedy="ignore this warning")
    except DataError as error:  # any count is possible, and its unit cannot be changed
        emit_warning(str(error))
    return np.round(values)


def evaluate_offset(variable: Expression, table: InputTable) -> Array:
    """Return each row's offset, with NaN where it is missing."""
    offset = evaluate_expression(variable, partial(read_numeric_column, table), _EXPOSURE_REMEDY)
    low, high = np.fmin.reduce(offset, initial=np.inf), np.fmax.reduce(offset, initial=-np.inf)
    if high - low > _MAX_OFFSET_RANGE or max(high, -low) > _MAX_ABS_OFFSET:
        raise DataError(
            f"offset({variable.name}) runs from {low:g} to {high:g}, but an offset is the log of "
            "an exposure. Write offset(log(exposure))."
        )
    return offset


def add_offset(data: Dataset, formula: Formula, table: InputTable) -> Dataset:
    """Return `data`, which has all the rows of `table`, with any offset of `formula`."""
    if formula.offset is None:
        return data
    variable = formula.offset.freeze_statistics(partial(read_numeric_column, table))
    return replace(data, offset=evaluate_offset(formula.offset, table), offset_variable=variable)


def read_new_offset(table: InputTable, training_data: Dataset) -> Array | None:
    """Read the offset of new rows, if the fit has one."""
    variable = training_data.offset_variable
    if variable is None:
        return None
    for name in variable.columns:
        if name not in table.variable_names:
            raise DataError(
                f"The new data need the column {name!r}, for offset({variable.name}). An exposure "
                "of 1 gives rates."
            )
    offset = evaluate_offset(variable, table)
    if np.isnan(offset).any():
        raise DataError(
            f"{variable.name} is missing in row {np.isnan(offset).argmax()} of the new data. "
            "Fill it in, or drop the row."
        )
    return offset


def is_skewed_count(values: Array) -> bool:
    """Return whether `values` are whole numbers that lie near 0 and are skewed away from it."""
    if len(values) < _MIN_HINT_ROWS or values.min() < 0 or values.max() > _MAX_COUNT:
        return False
    if (values != np.round(values)).any():
        return False
    mean, sd = values.mean(), values.std()
    is_near_zero = mean < _MAX_MEAN_IN_SDS * sd and values.min() <= _MAX_MINIMUM_IN_SDS * sd
    is_skewed = is_near_zero and np.mean((values - mean) ** 3) > _MIN_SKEWNESS * sd**3
    return bool(is_skewed and len(np.unique(values)) > 2)
