"""Read the estimates and standard errors of a meta-analysis, from vectors or from a frame."""

from typing import Any, NamedTuple

import numpy as np

from bayesfactor_py.design.containers import InputTable, read_column
from bayesfactor_py.design.formula_data import evaluate_in_table
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.design.missing_codes import check_no_missing_codes
from bayesfactor_py.design.numeric import read_numeric_column
from bayesfactor_py.design.vectors import (
    check_aligned,
    check_same_length,
    check_values,
    read_vector,
)
from bayesfactor_py.errors import BayesFactorError, DataError, FormulaError
from bayesfactor_py.formula.parser import parse_formula
from bayesfactor_py.numerics.arrays import Array

# Squares of z scores within these limits stay far below the largest float.
_MAX_MAGNITUDE = 1e30
_MIN_STANDARD_ERROR = 1e-30
_MIN_RELATIVE_STANDARD_ERROR = 1e-11  # of the estimate; floats must resolve the pooled likelihood


class StudyEstimates(NamedTuple):
    """The complete studies, and the number that were dropped for missing values."""

    estimates: Array
    standard_errors: Array
    labels: tuple[str, ...]
    dropped_count: int


def read_study_vectors(estimates: Any, standard_errors: Any, labels: Any) -> StudyEstimates:
    """Read one value for each study from each vector. `labels` may be None."""
    if standard_errors is None or isinstance(standard_errors, str):
        raise BayesFactorError(
            f"standard_errors must have one number for each estimate, not {standard_errors!r}. To "
            "name columns, give a formula and a frame: meta_analysis('d | se ~ 1', frame)."
        )
    check_aligned(estimates, standard_errors, "estimates and standard_errors")
    check_aligned(estimates, labels, "estimates and labels")
    return _select_complete_studies(
        read_vector(estimates, "estimates"), read_vector(standard_errors, "standard_errors"), labels
    )


def read_study_frame(formula: str, data: Any, standard_errors: Any, labels: Any) -> StudyEstimates:
    """Read "estimate | se ~ 1", or "estimate ~ 1" with the column `standard_errors`."""
    table = InputTable(data)
    parsed = parse_formula(formula, table.variable_names)
    if parsed.terms:
        raise FormulaError(
            f"meta_analysis tests one mean effect, so {formula!r} cannot have predictors. Write "
            "'estimate | se ~ 1', and name the studies in labels."
        )
    columns = [evaluate_in_table(response, table) for response in parsed.responses]
    if isinstance(standard_errors, str):
        columns.append(read_numeric_column(table, standard_errors))
    if len(columns) != 2 or not isinstance(standard_errors, str | None):
        raise FormulaError(
            "Name the column of standard errors once: either as 'estimate | se ~ 1', or as "
            "'estimate ~ 1' with standard_errors='se'."
        )
    label_values = table.get_column(labels) if isinstance(labels, str) else labels
    return _select_complete_studies(columns[0], columns[1], label_values)


def _select_complete_studies(
    estimates: Array, standard_errors: Array, labels: Any
) -> StudyEstimates:
    check_same_length(estimates=estimates, standard_errors=standard_errors)
    names = _read_labels(labels, len(estimates))
    check_no_missing_codes(estimates, "estimates")
    is_missing = np.isnan(estimates + standard_errors)
    for values, is_valid, name, requirement in (
        (estimates, np.abs(estimates) < _MAX_MAGNITUDE, "estimate", "below 1e30 in magnitude"),
        (standard_errors, standard_errors > 0, "standard error", "positive"),
        (
            standard_errors,
            (standard_errors > _MIN_STANDARD_ERROR) & (standard_errors < _MAX_MAGNITUDE),
            "standard error",
            "between 1e-30 and 1e30",
        ),
        (
            standard_errors,
            standard_errors > _MIN_RELATIVE_STANDARD_ERROR * np.abs(estimates),
            "standard error",
            f"over {_MIN_RELATIVE_STANDARD_ERROR:g} times its estimate",
        ),
    ):
        check_values(values, is_valid | is_missing, f"Each {name}", requirement)
    rows = np.flatnonzero(~is_missing)
    if len(rows) < 2:
        raise DataError(
            "A meta-analysis needs at least 2 studies with an estimate and a standard error, but "
            f"there are {len(rows)}. For one study, use ttest_tstat."
        )
    return StudyEstimates(
        estimates[rows],
        standard_errors[rows],
        tuple(names[row] for row in rows),
        int(is_missing.sum()),
    )


def _read_labels(labels: Any, study_count: int) -> list[str]:
    """Return a name for each study. One without a label is named by its position, from 1."""
    names = [f"Study {row + 1}" for row in range(study_count)]
    if labels is None:
        return names
    column = read_column(labels)
    if len(column) != study_count:
        raise DataError(
            f"labels has {len(column)} values, but there are {study_count} studies. Give one label "
            "for each study or, with a formula, the name of a column."
        )
    return [
        name if is_missing else clean_label(label)
        for name, label, is_missing in zip(names, column, column.isna(), strict=True)
    ]
