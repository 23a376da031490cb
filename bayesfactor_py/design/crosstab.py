"""Read a two-way table: from counts, or from two columns of labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesfactor_py.design.categorical import read_factor
from bayesfactor_py.design.containers import InputTable, is_column, is_frame, read_column
from bayesfactor_py.design.dataset import format_rows_note
from bayesfactor_py.design.label_checks import TOTAL_LABELS
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.design.missing_codes import check_no_missing_levels
from bayesfactor_py.design.numeric import is_numeric_column
from bayesfactor_py.design.vectors import check_aligned, read_counts, read_vector
from bayesfactor_py.errors import DataError
from bayesfactor_py.formatting import join_truncated
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.memory import require_memory

_MAX_ROWS_ASSUMED_COUNTS = 8  # a frame up to this length is read as counts, whatever its values
_ARRAYS_PER_TABLE = 12  # temporary arrays of the table's size needed to compute its Bayes factor
_MAX_LABELS_SHOWN = 5


class Crosstab(NamedTuple):
    """Counts without their empty rows and columns, and footnotes for the result.

    Attributes
    ----------
    first_labels : tuple of str
        The labels of the first row and the first column, if they have any.
    observation_codes : ndarray or None
        Each observation's index in the flattened table, if the input had one row per observation.
    """

    counts: Array
    notes: tuple[str, ...]
    first_labels: tuple[str, ...] = ()
    observation_codes: Ints | None = None


def read_crosstab(x: Any, y: Any = None) -> Crosstab:
    """Read a table from counts, a frame of two label columns, or label vectors `x` and `y`."""
    if y is not None:
        if not all(is_column(labels) or np.ndim(labels) == 1 for labels in (x, y)):
            raise DataError("With y, x must be one column of labels, and so must y.")
        check_aligned(x, y, "x and y")
        return _tabulate_labels(read_column(x), read_column(y))
    if not is_frame(x):
        return _drop_empty_categories(read_counts(x, "Each count"))
    table = InputTable(x)
    columns = table.get_columns()
    if len(columns) == 2 and not all(map(is_numeric_column, columns)):
        return _tabulate_labels(*columns)
    return _read_count_frame(table.names, columns)


def _tabulate_labels(row_labels: pd.Series, column_labels: pd.Series) -> Crosstab:
    if len(row_labels) != len(column_labels):
        raise DataError(
            f"x has {len(row_labels)} labels and y has {len(column_labels)}. "
            "Give one of each for every observation."
        )
    check_no_missing_levels(row_labels, str(row_labels.name or "x"))
    check_no_missing_levels(column_labels, str(column_labels.name or "y"))
    row_factor = read_factor(row_labels, str(row_labels.name or "x"))
    column_factor = read_factor(column_labels, str(column_labels.name or "y"))
    is_complete = (row_factor.codes >= 0) & (column_factor.codes >= 0)
    row_factor = row_factor.select_rows(is_complete)
    column_factor = column_factor.select_rows(is_complete)
    row_count = len(row_factor.levels)
    col_count = len(column_factor.levels)
    require_memory(
        _ARRAYS_PER_TABLE * row_count * col_count,
        "This table",
        "Are these columns really categories?",
    )
    observation_codes = row_factor.codes * col_count + column_factor.codes
    table = (
        np.bincount(observation_codes, minlength=row_count * col_count)
        .reshape(row_count, col_count)
        .astype(float)
    )
    labels = (row_factor.levels, column_factor.levels)
    crosstab = _drop_empty_categories(table, labels=labels, missing_count=int((~is_complete).sum()))
    return crosstab._replace(observation_codes=observation_codes)


def _read_count_frame(names: Sequence[str], columns: Sequence[pd.Series]) -> Crosstab:
    if not columns:
        raise DataError("The table has no columns. Check how it was built.")
    for name, column in zip(names, columns, strict=True):
        if not is_numeric_column(column):
            raise DataError(
                f"{name!r} holds labels, not counts. Make it the index: set_index({name!r})."
            )
    values = np.column_stack([read_vector(column, "Each count") for column in columns])
    counts = read_counts(values, "Each count")
    index = columns[0].index
    if counts.shape[1] == 2 and is_probably_codes(counts, index):
        raise DataError(
            "These two numeric columns look like codes, not counts. For codes, pass the columns as "
            "x and y=; for counts, pass .to_numpy()."
        )
    if _includes_totals(counts, last_labels=[names[-1], *map(str, index[-1:])]):
        raise DataError(
            "The table includes its totals. Drop them, or use crosstab(..., margins=False)."
        )
    return _drop_empty_categories(counts, labels=(index, names))


def is_probably_codes(counts: Array, index: pd.Index) -> bool:
    """Return whether `counts` has many unlabelled rows and few distinct values."""
    is_unlabelled = index.name is None and index.dtype.kind == "i"
    if not is_unlabelled:
        return False
    return len(counts) > max(_MAX_ROWS_ASSUMED_COUNTS, 2 * len(np.unique(counts)))


def _includes_totals(counts: Array, last_labels: Sequence[str]) -> bool:
    if not len(counts) or not any(
        label.casefold() in ("all", *TOTAL_LABELS) for label in last_labels
    ):
        return False
    has_total_row = (counts[:-1].sum(axis=0) == counts[-1]).all()
    has_total_column = (counts[:, :-1].sum(axis=1) == counts[:, -1]).all()
    return bool(has_total_row or has_total_column)


def _drop_empty_categories(
    counts: Array, *, labels: tuple[Any, Any] | None = None, missing_count: int = 0
) -> Crosstab:
    """Drop empty rows and columns, which carry no evidence on independence but widen the prior."""
    if counts.ndim != 2 or min(counts.shape) < 2 or not counts.any():
        raise DataError(
            "The table needs at least two rows, two columns and one observation, but its shape is "
            f"{counts.shape} and its total {counts.sum():g}."
        )
    notes = []
    first_indices = [0, 0]
    if not counts.all():
        for axis, axis_name in enumerate(("row", "column")):
            is_kept = np.count_nonzero(counts, axis=1 - axis) > 0
            if is_kept.sum() == 1:  # each axis needs two categories: keep an empty one
                is_kept[is_kept.argmin()] = True
                notes.append(f"Only one {axis_name} has any observations")
            if not is_kept.all():
                empty_indices = np.flatnonzero(~is_kept)
                notes.append(
                    _format_omission_note(
                        axis_name, empty_indices, labels[axis] if labels else None
                    )
                )
                counts = counts.compress(is_kept, axis=axis)
                first_indices[axis] = int(is_kept.argmax())
    row_count, col_count = counts.shape
    size_note = (
        f"{row_count}×{col_count} table; "
        f"{format_rows_note(int(counts.sum()), missing_count, 'counts')}"
    )
    first_labels = (
        [clean_label(labels[axis][first_indices[axis]]) for axis in (0, 1)] if labels else []
    )
    return Crosstab(counts, (size_note, *notes), tuple(first_labels))


def _format_omission_note(axis_name: str, indices: Ints, labels: Any) -> str:
    """Format a note listing the omitted rows or columns, by label if `labels` is given."""
    noun = axis_name if len(indices) == 1 else f"{axis_name}s"
    if labels is None:
        numbers = join_truncated([str(index) for index in indices], _MAX_LABELS_SHOWN)
        return f"Left out the empty {noun} {numbers} (counting from 0)"
    names = join_truncated(
        [repr(clean_label(labels[index])) for index in indices], _MAX_LABELS_SHOWN
    )
    return f"Left out the empty {noun} {names}"
