"""Read counts, their trials and their baseline rates, and aggregate them by unit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesfactor_py.design.categorical import read_factor
from bayesfactor_py.design.containers import InputTable
from bayesfactor_py.design.dataset import format_rows_note
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.formula_data import evaluate_in_table
from bayesfactor_py.errors import DataError
from bayesfactor_py.formula.expressions import Expression
from bayesfactor_py.numerics.arrays import Array, Ints, Mask

_INTEGER_TOLERANCE = 1e-12  # relative distance within which a computed count is an integer
_MIN_ROWS_WITH_TOTAL = 4  # with fewer rows, the last is often the sum of the others by chance


@dataclass(frozen=True, eq=False, kw_only=True)
class UnitCounts:
    """One row for each unit and baseline, with the units in their order of appearance."""

    count: Array
    trials: Array
    baseline: Array
    unit: Ints
    names: tuple[str, ...]
    note: str


class NamedColumn(NamedTuple):
    """The values of an expression in the complete rows."""

    name: str
    values: Array


RowConstraint = tuple[NamedColumn, Mask, str]
"""A column, the mask of rows that violate the constraint, and its description."""


def read_unit_counts(
    table: InputTable, expressions: Sequence[Expression], unit_column: str | None
) -> UnitCounts:
    """Read the count, trials and baseline `expressions`. Without `unit_column`, a row is a unit."""
    values = np.array([evaluate_in_table(expression, table) for expression in expressions])
    if unit_column is None:
        row_count = values.shape[1]
        units = Factor(np.arange(row_count), tuple(map(str, range(row_count))))
    else:
        units = read_factor(table.get_column(unit_column), unit_column)
    is_complete = ~np.isnan(values).any(axis=0) & (units.codes >= 0)
    count, trials, baseline = (
        NamedColumn(expression.name, column[is_complete])
        for expression, column in zip(expressions, values, strict=True)
    )
    _check_table(count.values, trials.values)

    def format_location(index: int) -> str:
        row = np.flatnonzero(is_complete)[index]
        name = "" if unit_column is None else f", {units.levels[units.codes[row]]!r}"
        return f"row {row} (counting from 0{name})"

    check_row_constraints(
        [*build_count_constraints(count, trials), _build_baseline_constraint(baseline)],
        format_location,
    )

    units = units.select_rows(is_complete).reorder_by_appearance()
    keys, key_indices = np.unique(
        np.column_stack([units.codes, baseline.values]), axis=0, return_inverse=True
    )
    return UnitCounts(
        count=np.bincount(key_indices.ravel(), np.round(count.values)).astype(float),
        trials=np.bincount(key_indices.ravel(), np.round(trials.values)).astype(float),
        baseline=keys[:, 1],
        unit=keys[:, 0].astype(np.intp),
        names=units.levels,
        note=format_rows_note(int(is_complete.sum()), int((~is_complete).sum())),
    )


def _check_table(count: Array, trials: Array) -> None:
    if not trials.any():
        raise DataError(
            "No complete rows with any trials. Check how the data were read or filtered."
        )
    has_total_row = count[:-1].sum() == count[-1] and trials[:-1].sum() == trials[-1]
    if has_total_row and len(count) >= _MIN_ROWS_WITH_TOTAL:
        raise DataError(
            "The last row is the sum of the others. Drop that row of totals: data[:-1]."
        )


def check_row_constraints(
    constraints: Sequence[RowConstraint], format_location: Callable[[int], str]
) -> None:
    """Reject the first value that violates a constraint. `format_location` describes its row."""
    for column, is_invalid, description in constraints:
        if is_invalid.any():
            index = int(is_invalid.argmax())
            raise DataError(
                f"{column.name} is {column.values[index]:.12g} in {format_location(index)}, "
                f"but it must be {description}"
            )


def build_count_constraints(count: NamedColumn, trials: NamedColumn) -> list[RowConstraint]:
    """Build the constraints that both columns are integers, with 0 ≤ `count` ≤ `trials`."""
    integer_description = "a whole number, 0 or more."
    proportion_hint = f"For a proportion, write round(proportion * {trials.name})."
    excess_hint = "Is it a percentage times the trials, or are the two columns swapped?"
    exceeds_trials = np.round(count.values) > np.round(trials.values)
    return [
        (trials, is_invalid_count(trials.values), integer_description),
        (count, is_invalid_count(count.values), f"{integer_description} {proportion_hint}"),
        (count, exceeds_trials, f"at most {trials.name}. {excess_hint}"),
    ]


def _build_baseline_constraint(baseline: NamedColumn) -> RowConstraint:
    description = "a proportion strictly between 0 and 1."
    if 1 < baseline.values.max() <= 100:
        description += f" These look like percentages: write I({baseline.name} / 100)."
    return baseline, (baseline.values <= 0) | (baseline.values >= 1), description


def is_invalid_count(values: Array) -> Mask:
    """Return which `values` are negative or fractional."""
    return (values < 0) | (np.abs(values - np.round(values)) > _INTEGER_TOLERANCE * np.abs(values))
