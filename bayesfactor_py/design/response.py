"""Read a formula's response: numeric, binary, counts, binomial counts, or ordered categories."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesfactor_py.design.categorical import read_factor
from bayesfactor_py.design.containers import InputTable, read_column
from bayesfactor_py.design.counts import (
    COUNT_FAMILIES,
    add_offset,
    read_counts,
    resolve_count_family,
)
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.formula_data import (
    add_predictors,
    evaluate_in_table,
    read_variable_column,
)
from bayesfactor_py.design.label_checks import check_not_numbers
from bayesfactor_py.design.labels import clean_label, is_negative_positive
from bayesfactor_py.design.missing_codes import check_no_minus_one_code, check_no_missing_codes
from bayesfactor_py.design.numeric import (
    is_numeric_column,
    is_parsed_as_number,
    read_numbers,
)
from bayesfactor_py.design.ordered import read_ordered_factor
from bayesfactor_py.design.row_weights import add_weights
from bayesfactor_py.design.unit_counts import (
    NamedColumn,
    build_count_constraints,
    check_row_constraints,
)
from bayesfactor_py.design.vectors import read_vector
from bayesfactor_py.errors import DataError, FormulaError, build_unknown_name_error
from bayesfactor_py.formatting import join_truncated
from bayesfactor_py.formula.expressions import Expression
from bayesfactor_py.formula.formula import Formula
from bayesfactor_py.numerics.arrays import Array

_MAX_CATEGORIES = 25  # each needs a threshold parameter; a finer scale is treated as continuous
_MAX_LEVELS_SHOWN = 4


class ResponseValues(NamedTuple):
    """A family name, and values in the encoding of `Dataset`, with NaN for missing values."""

    family: str
    values: Array
    trials: Array | None = None
    categories: tuple[str, ...] = ()
    is_success_assumed: bool = False


def read_outcome_data(
    formula: Formula,
    table: InputTable,
    family: str | None,
    success: object = None,
    *,
    only_factors: bool = False,
    weights: Any = None,
) -> tuple[str, Dataset]:
    """Return the family, inferred from the response if `family` is None, and the complete rows."""
    family = resolve_count_family(formula, family)
    first_response, *other_responses = formula.responses
    if other_responses:
        response = _set_success_level(
            _read_binomial_counts(formula.responses, table, family), success, first_response.name
        )
    else:
        response = read_response(
            read_variable_column(first_response, table), first_response.name, family, success
        )
    response_data = Dataset(
        first_response.name,
        response.values,
        {},
        {},
        trials=response.trials,
        categories=response.categories,
        is_success_assumed=response.is_success_assumed,
    )
    response_data = add_offset(response_data, formula, table)
    response_data = add_weights(response_data, weights, table, response.family)
    return response.family, add_predictors(response_data, formula, table, only_factors=only_factors)


def read_response(
    values: pd.Series | np.ndarray, name: str, family: str | None, success: object = None
) -> ResponseValues:
    """Read one value per row. `success` is the level whose probability a binomial model fits."""
    return _set_success_level(_read_values(values, name, family), success, name)


def _read_values(values: pd.Series | np.ndarray, name: str, family: str | None) -> ResponseValues:
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
        return _read_numeric_response(read_vector(values, name), name, family)
    column = read_column(values)
    is_ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered
    if family in ("gaussian", *COUNT_FAMILIES) or (
        not is_ordered and _is_numeric_ignoring_blanks(column)
    ):
        return _read_numeric_response(read_numbers(column, name), name, family)

    factor = read_factor(column, name)
    if is_ordered and read_ordered_factor(column, name) is None:
        factor = _sort_numeric_levels(factor)
    used_codes = np.unique(factor.codes[factor.codes >= 0])
    labels = [factor.levels[code] for code in used_codes]
    if not isinstance(column.dtype, pd.CategoricalDtype):
        if len(used_codes) > 2 and any(label[-1].isdigit() for label in labels):
            read_numbers(column, name)  # raises, with the remedy for numbers read as text
        check_not_numbers(factor, name, could_be_covariate=True)
    if len(used_codes) > 2 and not is_ordered:
        raise DataError(
            f"{name!r} must be numeric, have two values, or be an ordered category, but it holds "
            f"{join_truncated(list(map(repr, labels)), _MAX_LEVELS_SHOWN)}. For numbers, use "
            "pandas.to_numeric; for ratings, pandas.Categorical(..., categories, ordered=True)."
        )
    family = _resolve_family(
        family, "ordinal" if len(used_codes) > 2 else "binomial", len(used_codes), name
    )
    codes = np.searchsorted(used_codes, factor.codes) if family == "binomial" else factor.codes
    is_stated = is_negative_positive(labels) or is_parsed_as_number(labels).all()
    return ResponseValues(
        family,
        np.where(factor.codes < 0, np.nan, codes),
        categories=tuple(labels) if family == "binomial" else factor.levels,
        is_success_assumed=not (factor.is_declared or is_stated),
    )


def _sort_numeric_levels(factor: Factor) -> Factor:
    """Put ordered numeric categories in increasing order, whichever way they were declared."""
    if float(factor.levels[0]) <= float(factor.levels[-1]):
        return factor
    codes = np.where(factor.codes < 0, -1, len(factor.levels) - 1 - factor.codes)
    return Factor(codes, factor.levels[::-1], is_declared=True)


def _set_success_level(response: ResponseValues, success: object, name: str) -> ResponseValues:
    """Recode `response` so that `success` is its second category."""
    if success is None:
        return response
    if response.family != "binomial" or not response.categories:
        raise DataError(
            f"success names one of a response's two values, but {name!r} is read as "
            f"{'counts' if response.trials is not None else response.family}. Leave success out."
        )
    label = clean_label(success)
    if label not in response.categories:
        raise build_unknown_name_error(
            label, response.categories, f"level of {name!r} for success:"
        )
    if label != response.categories[-1]:
        response = response._replace(
            values=1 - response.values, categories=response.categories[::-1]
        )
    return response._replace(is_success_assumed=False)


def _is_numeric_ignoring_blanks(column: pd.Series) -> bool:
    """Return whether every non-blank value of `column` is a number."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return is_numeric_column(column.cat.categories.to_series())
    if column.dtype == object:
        column = column[[not isinstance(value, str) or bool(value.strip()) for value in column]]
    return is_numeric_column(column) or bool(column.isna().all())


def _read_numeric_response(values: Array, name: str, family: str | None) -> ResponseValues:
    observed = values[~np.isnan(values)]
    if family == "gaussian" or not len(observed):
        return ResponseValues(family or "gaussian", values)
    if family in COUNT_FAMILIES:
        return ResponseValues(family, read_counts(values, name))
    remedy = "pass family='gaussian', or declare ordered categories"
    check_no_missing_codes(values, name, remedy=remedy)
    if family is None:
        check_no_minus_one_code(values, name, remedy)
    extremes = np.array([observed.min(), observed.max()])
    is_binary = (
        extremes[0] < extremes[1] and ((observed == extremes[0]) | (observed == extremes[1])).all()
    )
    if family is None and not is_binary:
        return ResponseValues("gaussian", values)
    family = _resolve_family(family, "binomial", len(np.unique(observed)), name)
    if family == "ordinal" or not is_binary:
        return ResponseValues(family, values)
    successes = np.where(np.isnan(values), np.nan, values == extremes[1])
    return ResponseValues(family, successes, None, tuple(f"{value:.12g}" for value in extremes))


def _resolve_family(family: str | None, default: str, distinct_count: int, name: str) -> str:
    family = family or default
    if family == "binomial" and distinct_count > 2:
        raise DataError(
            f"family='binomial' needs two values, but {name!r} has {distinct_count:,}. For counts "
            f"write '{name} | trials', for proportions 'round({name} * trials) | trials', and for "
            "ratings family='ordinal'."
        )
    if distinct_count > _MAX_CATEGORIES:
        raise DataError(
            f"{name!r} has {distinct_count:,} distinct values, and an ordinal outcome may have "
            f"{_MAX_CATEGORIES}. Merge adjacent values, or use family='gaussian'."
        )
    return family


def _read_binomial_counts(
    expressions: Sequence[Expression], table: InputTable, family: str | None
) -> ResponseValues:
    """Read successes and trials as proportions. A row with 0 trials is missing."""
    if len(expressions) > 2:
        raise FormulaError("Write counts as 'correct | trials', with one bar.")
    if family not in (None, "binomial"):
        raise FormulaError(
            f"Counts of trials are binomial, not {family}. Leave family out, or give one column."
        )
    count, trials = (
        NamedColumn(expression.name, evaluate_in_table(expression, table))
        for expression in expressions
    )
    check_row_constraints(
        build_count_constraints(count, trials), lambda row: f"row {row} (counting from 0)"
    )
    rounded_trials = np.round(trials.values)
    rates = np.round(count.values) / np.where(rounded_trials > 0, rounded_trials, np.nan)
    return ResponseValues("binomial", rates, rounded_trials)
