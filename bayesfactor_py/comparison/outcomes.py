"""Run one design's test on thousands of outcomes, in chunks, and build one long-format table."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesfactor_py.comparison.evidence import warn_if_above_tolerance
from bayesfactor_py.comparison.responses import ResponseTable, SharedDesign
from bayesfactor_py.design.response import ResponseValues
from bayesfactor_py.errors import DataError, emit_warning
from bayesfactor_py.formatting import join_truncated
from bayesfactor_py.numerics.arrays import Array, Ints, exp
from bayesfactor_py.numerics.memory import require_memory
from bayesfactor_py.numerics.parallel import LazyTasks, run_tasks

_FLOATS_PER_TASK = 2**21  # 16 MB
_FLOATS_PER_WEIGHT = 20  # each model's weight in each term, with its replicates
_FLOATS_PER_TABLE_ROW = 12
# Outcomes per task: enough to amortise the task overhead, and few enough for load balancing and
# progress reports.
_MAX_BATCHED_OUTCOMES = 1024
_MAX_UNBATCHED_OUTCOMES = 16
_MAX_OUTCOMES_IN_WARNING = 10


def build_outcome_table(
    get_design: Callable[[str], SharedDesign],
    names: Sequence[Any],
    read_response: Callable[[int], ResponseValues],
) -> pd.DataFrame:
    """Return a table with a row for each model and term of each outcome.

    `read_response(index)` returns an outcome aligned with the design's rows, and
    `get_design(family)` returns the test for that family.
    """
    default_family = _find_first_family(len(names), read_response)
    design = get_design(default_family)
    analysis = design.candidates.classical
    rows_per_outcome = analysis.models.row_count + len(design.term_labels)
    require_memory(
        _FLOATS_PER_TABLE_ROW * len(names) * rows_per_outcome,
        "The table of results",
        "Pass fewer outcomes at a time, or use whichModels='top'.",
    )
    max_chunk_size = (
        _MAX_BATCHED_OUTCOMES
        if analysis.can_batch_responses(design.integration_options)
        else _MAX_UNBATCHED_OUTCOMES
    )
    floats_per_outcome = len(design.data) + _FLOATS_PER_WEIGHT * rows_per_outcome * max(
        len(design.term_labels), 1
    )
    chunk_size = int(np.clip(_FLOATS_PER_TASK / floats_per_outcome, 1, max_chunk_size))
    rows_used = np.empty(len(names), np.intp)
    read_errors: dict[int, str] = {}

    def make_task(task_index: int) -> tuple[dict[str, SharedDesign], list[str], Array]:
        indices = range(len(names))[task_index * chunk_size : (task_index + 1) * chunk_size]
        responses = np.full((len(indices), len(design.data)), np.nan)
        families = [default_family] * len(indices)
        for row, index in enumerate(indices):
            try:
                families[row], responses[row], *_ = read_response(index)
            except DataError as error:
                read_errors[index] = str(error)
        rows_used[indices] = (~np.isnan(responses)).sum(axis=1)
        return (
            {family: get_design(family) for family in dict.fromkeys(families)},
            families,
            responses.T,
        )

    tasks = LazyTasks(-(-len(names) // chunk_size), make_task)
    integration_options = design.integration_options
    results = run_tasks(
        _fit_families,
        tasks,
        n_jobs=integration_options.n_jobs,
    )
    tables = [
        _reindex_responses(table, np.arange(chunk_size) + task_index * chunk_size)
        for task_index, result in enumerate(results)
        for table in result
    ]
    problems = {
        key: reason for table in tables for key, reason in table.problems.items()
    } | read_errors
    if problems:
        failed_names = join_truncated(
            [repr(names[index]) for index in sorted(problems)], _MAX_OUTCOMES_IN_WARNING
        )
        emit_warning(
            f"{len(problems)} of {len(names)} outcomes could not be analysed: {failed_names}. "
            "The 'problem' column gives the reasons."
        )
    for tolerance in sorted({table.tolerance for table in tables}):
        errors = [
            t.error[:, : len(t.model_labels)].ravel() for t in tables if t.tolerance == tolerance
        ]
        target_options = replace(integration_options, tolerance=tolerance)
        warn_if_above_tolerance(np.concatenate(errors), target_options, is_sampled=lambda: True)
    return _build_long_table(tables, names, rows_used, problems).rename_axis(columns=design.caption)


def _find_first_family(outcome_count: int, read_response: Callable[[int], ResponseValues]) -> str:
    """Return the family of the first outcome that is read without a `DataError`."""
    for index in range(outcome_count):
        with suppress(DataError):
            return read_response(index).family
    return "gaussian"


def _fit_families(
    designs: dict[str, SharedDesign], families: list[str], responses: Array
) -> list[ResponseTable]:
    tables = []
    for family, design in designs.items():
        columns = np.flatnonzero(np.array(families) == family)
        tables += [
            _reindex_responses(table, columns)
            for table in design.fit_responses(responses[:, columns])
        ]
    return tables


def _reindex_responses(table: ResponseTable, response_indices: Ints) -> ResponseTable:
    problems = {int(response_indices[index]): reason for index, reason in table.problems.items()}
    return table._replace(
        response_indices=response_indices[table.response_indices], problems=problems
    )


def _build_long_table(
    tables: Sequence[ResponseTable], names: Sequence[Any], rows_used: Ints, problems: dict[int, str]
) -> pd.DataFrame:
    # Encode each distinct (kind, label) as an integer, so that strings are processed once and not
    # once per row.
    label_codes: dict[tuple[str, str], int] = {}
    outcomes = []
    rows = []
    for table in tables:
        keys = [("model", label) for label in table.model_labels]
        keys += [("term", label) for label in table.term_labels]
        table_codes = [label_codes.setdefault(key, len(label_codes)) for key in keys]
        outcomes.append(table.response_indices.repeat(len(table_codes)))
        rows.append(np.tile(table_codes, len(table.response_indices)))
    order = np.concatenate(outcomes).argsort(kind="stable")
    outcome = np.concatenate(outcomes)[order]
    row = np.concatenate(rows)[order]
    log_bf = np.concatenate([table.log_bf.ravel() for table in tables])[order]
    problem = [problems.get(index, "") for index in range(len(names))]
    return pd.DataFrame(
        {
            "outcome": pd.Index(names, tupleize_cols=False)[outcome],
            "kind": pd.Index([kind for kind, _ in label_codes])[row],
            "label": pd.Index([label for _, label in label_codes])[row],
            "bf": exp(log_bf),
            "log_bf": log_bf,
            "error": np.concatenate([table.error.ravel() for table in tables])[order],
            "rows": rows_used[outcome],
            "problem": pd.Index(problem)[outcome],
        }
    )
