"""Read the variables of a formula from a frame, for fitting and for prediction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayesfactor_py.design.categorical import read_factor
from bayesfactor_py.design.containers import InputTable
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.label_checks import MAX_NUMERIC_LEVELS, check_not_numbers
from bayesfactor_py.design.labels import ISO_DATE
from bayesfactor_py.design.missing_codes import check_no_missing_codes, check_no_missing_levels
from bayesfactor_py.design.numeric import is_numeric_column, read_numeric_column
from bayesfactor_py.design.precision import get_epsilon
from bayesfactor_py.errors import DataError, FormulaError, build_unknown_name_error
from bayesfactor_py.formula.expressions import Expression
from bayesfactor_py.formula.formula import Formula
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.codes import combine_codes, find_representatives


def evaluate_expression(
    expression: Expression,
    read: Callable[[str], Array],
    remedy: str = "Correct or remove such rows, or use another transformation.",
) -> Array:
    """Evaluate `expression`: NaN where an input is missing. Reject other non-finite results."""
    columns = {name: read(name) for name in expression.columns}
    if not columns:
        raise FormulaError(f"{expression.name!r} uses no column. Remove it from the formula.")
    values = expression.evaluate(columns.__getitem__)
    is_missing = np.logical_or.reduce([np.isnan(column) for column in columns.values()])
    is_undefined = ~(np.isfinite(values) | is_missing)
    if is_undefined.any():
        row = int(is_undefined.argmax())
        inputs = ", ".join(f"{name} = {column[row]:g}" for name, column in columns.items())
        raise DataError(
            f"{expression.name} is {values[row]} in row {row} (counting from 0), where {inputs}. "
            f"{remedy}"
        )
    return np.where(is_missing, np.nan, values)


def evaluate_in_table(expression: Expression, table: InputTable) -> Array:
    """Apply `evaluate_expression` to the columns of `table`."""
    return evaluate_expression(expression, partial(read_numeric_column, table))


def read_dataset(formula: Formula, table: InputTable, *, only_factors: bool = False) -> Dataset:
    """Read the complete rows for a formula with one numeric response."""
    if len(formula.responses) != 1:
        raise FormulaError("This test takes one response. For 'count | trials', use anovaBF.")
    (response,) = formula.responses
    values = evaluate_in_table(response, table)
    check_no_missing_codes(values, response.name)
    response_data = Dataset(response.name, values, {}, {})
    return add_predictors(response_data, formula, table, only_factors=only_factors)


def add_predictors(
    response: Dataset, formula: Formula, table: InputTable, *, only_factors: bool
) -> Dataset:
    """Add the formula's predictors to `response`, and drop the incomplete rows."""
    factors = {}
    covariates = {}
    sources: dict[str, Array] = {}
    for name, variable in formula.variables.items():
        column = read_variable_column(variable, table)
        is_declared = name in formula.random or name in formula.declared_factors
        if only_factors and variable.is_polynomial:
            raise FormulaError(
                f"{name} is a covariate, but this test takes factors. Use generalTestBF; or write "
                f"C({variable.columns[0]}), and test its trends with contrast_test()."
            )
        if is_declared:
            factors[name] = _set_reference(read_factor(column, name), name, formula)
        elif only_factors or not is_numeric_column(column):
            factors[name] = _read_undeclared_factor(
                column, name, could_be_covariate=not only_factors
            )
        else:
            sources |= {source: read_numeric_column(table, source) for source in variable.columns}
            covariates[name] = evaluate_expression(variable, sources.__getitem__)
        if name in factors and name not in formula.random:  # any number is a valid id
            check_no_missing_levels(column, name)
    for source, values in sources.items():
        check_no_missing_codes(values, source)
    numeric_columns = [*sources, *(name for expr in formula.responses for name in expr.columns)]
    epsilon = max(
        [response.epsilon, *(get_epsilon(table.get_column(name)) for name in numeric_columns)]
    )
    data = replace(response, factors=factors, covariates=covariates, source_columns=sources)
    data = replace(data, random=formula.random, epsilon=epsilon, row_labels=table.index)
    data = data.drop_incomplete_rows()
    data.check_variation()
    variables = {
        name: variable.freeze_statistics(partial(read_numeric_column, table))
        for name, variable in formula.variables.items()
    }
    return replace(data, variables=variables)


def _set_reference(factor: Factor, name: str, formula: Formula) -> Factor:
    """Record the formula's reference level. As in patsy, a number that is no level is an index."""
    reference = formula.reference_levels.get(name, "")
    if reference and reference not in factor.levels:
        if not (reference.isdecimal() and int(reference) < len(factor.levels)):
            raise build_unknown_name_error(reference, factor.levels, f"level of {name!r}:")
        reference = factor.levels[int(reference)]
    return replace(factor, reference=reference)


def has_continuous_predictor(formula: Formula, table: InputTable) -> bool:
    """Return whether an undeclared numeric predictor exceeds `MAX_NUMERIC_LEVELS` values."""
    undeclared = formula.variables.keys() - formula.random - formula.declared_factors
    columns = (read_variable_column(formula.variables[name], table) for name in undeclared)
    return any(
        is_numeric_column(column) and column.nunique() > MAX_NUMERIC_LEVELS for column in columns
    )


def read_variable_column(variable: Expression, table: InputTable) -> pd.Series:
    """Return the column that `variable` names, or its evaluated expression."""
    if isinstance(variable.tree, str):
        return table.get_column(variable.tree)
    values = pd.Series(evaluate_in_table(variable, table))
    return values.astype("boolean") if variable.is_condition else values


def _read_undeclared_factor(column: pd.Series, name: str, *, could_be_covariate: bool) -> Factor:
    """Read `column` as a factor, and reject it if it appears to be continuous."""
    if not is_numeric_column(column):
        factor = read_factor(column, name)
        if not isinstance(column.dtype, pd.CategoricalDtype):
            if could_be_covariate:
                _check_not_temporal(column, factor, name)
            check_not_numbers(factor, name, could_be_covariate=could_be_covariate)
        return factor
    if column.nunique() > MAX_NUMERIC_LEVELS:
        raise DataError(
            f"This test needs categorical predictors, but {name!r} is numeric "
            f"({column.nunique()} distinct values). Write C({name}) to treat it as a factor, "
            "name it in whichRandom if it identifies subjects, or use generalTestBF to keep "
            "it as a covariate."
        )
    return read_factor(column, name)


def _check_not_temporal(column: pd.Series, factor: Factor, name: str) -> None:
    """Reject dates or durations with more than `MAX_NUMERIC_LEVELS` distinct values."""
    if len(factor.levels) <= MAX_NUMERIC_LEVELS:
        return
    if column.dtype.kind == "m":
        elapsed = f"data[{name!r}]"
    elif column.dtype.kind == "M" or all(map(ISO_DATE.fullmatch, factor.levels)):
        times = (
            f"data[{name!r}]" if column.dtype.kind == "M" else f"pandas.to_datetime(data[{name!r}])"
        )
        elapsed = f"({times} - {times}.min())"
    else:
        return
    raise DataError(
        f"{name!r} holds {len(factor.levels):,} distinct dates or times. To use it as a covariate, "
        f"make it a number, as in {elapsed}.dt.total_seconds() / 86400 for days; or write "
        f"C({name}) to treat it as a factor."
    )


def combine_factors(factors: Sequence[Factor]) -> Factor:
    """Combine `factors` into one, with a level such as "control:3" per observed combination."""
    codes, level_count = combine_codes((factor.codes for factor in factors), len(factors[0].codes))
    rows = find_representatives(codes, level_count)
    parts = [np.array(factor.levels, object)[factor.codes[rows]] for factor in factors]
    return Factor(codes, tuple(":".join(labels) for labels in zip(*parts, strict=True)))


def read_new_rows(
    table: InputTable, training_data: Dataset
) -> tuple[dict[str, Factor], dict[str, Array]]:
    """Read a fit's predictors from new rows. Random factors may be absent, or have new levels."""
    factors = {}
    covariates = {}
    for name, variable in training_data.variables.items():
        if name in training_data.covariates:
            covariates[name] = evaluate_in_table(variable, table)
            _check_no_missing(np.isnan(covariates[name]), name)
        elif name not in training_data.random or set(variable.columns) <= set(table.variable_names):
            factor = read_factor(read_variable_column(variable, table), name)
            _check_no_missing(factor.codes < 0, name)
            factors[name] = factor.select_rows(slice(None))
    _check_known_levels(factors, training_data)
    for name, parents in training_data.nested_in.items():
        if name in training_data.random and name in factors:
            factors[name] = combine_factors([factors[component] for component in (*parents, name)])
    return factors, covariates


def _check_no_missing(is_missing: np.ndarray, name: str) -> None:
    if is_missing.any():
        raise DataError(
            f"{name!r} is missing in row {is_missing.argmax()} of the new data. "
            "Fill it in, or drop the row."
        )


def _check_known_levels(factors: Mapping[str, Factor], training_data: Dataset) -> None:
    for name in factors.keys() - training_data.random:
        levels = training_data.factors[name].levels
        if unseen := set(factors[name].levels) - set(levels):
            raise build_unknown_name_error(min(unseen), levels, f"level of {name!r}:")
