"""Read other libraries' vectors and frames, preserving nulls, category order and precision."""

import re
from collections import Counter
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from bayesfactor_py.design.labels import clean_label, sort_labels
from bayesfactor_py.errors import DataError, build_unknown_column_error

# Qualtrics writes the question and then {"ImportId": ...} under each column's name.
_QUALTRICS_HEADER = re.compile(r'\{"+ImportId"+:')
_QUALTRICS_HEADER_ROWS = 2


def is_frame(values: Any) -> bool:
    """Return whether `InputTable` can read `values`."""
    if isinstance(values, pd.DataFrame):  # narwhals rejects repeated column names
        return True
    return isinstance(nw.from_native(values, pass_through=True), nw.DataFrame | nw.LazyFrame)


def is_column(values: Any) -> bool:
    """Return whether `values` is a library's typed vector, and not a list or a numpy array."""
    pandas_types = pd.Series | pd.Index | pd.api.extensions.ExtensionArray
    return (
        isinstance(values, pandas_types)
        or _is_arrow(values)
        or nw.dependencies.is_into_series(values)
    ) and not isinstance(values, np.ndarray)


def read_column(values: Any) -> pd.Series:
    """Convert a one-dimensional container to a series, preserving nulls and precision.

    Floats keep their width. Categorical types become pandas categoricals, with any declared order.
    """
    if not is_column(values):
        return pd.Series(values)
    if _is_arrow(values):
        return _read_arrow(values)
    if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _read_narwhals(nw.from_native(values, series_only=True))
    column = values if isinstance(values, pd.Series) else pd.Series(values)
    if isinstance(column.dtype, pd.ArrowDtype):
        converted = _read_arrow(column.array.__arrow_array__())
        return converted.set_axis(column.index).rename(column.name)
    return column


def _is_arrow(values: Any) -> bool:
    pyarrow = nw.dependencies.get_pyarrow()  # None unless the caller has imported it
    return pyarrow is not None and isinstance(values, pyarrow.Array | pyarrow.ChunkedArray)


def _read_arrow(values: Any) -> pd.Series:
    pyarrow = nw.dependencies.get_pyarrow()
    chunked = pyarrow.chunked_array([values]) if isinstance(values, pyarrow.Array) else values
    if pyarrow.types.is_floating(chunked.type):
        return pd.Series(chunked.to_numpy())
    if not pyarrow.types.is_dictionary(chunked.type):
        return _read_narwhals(nw.from_native(chunked, series_only=True))
    # The chunks may have different dictionaries, which may contain nulls.
    entries = [value for chunk in chunked.chunks for value in chunk.dictionary.to_pylist()]
    categories = pd.Index(entries, dtype=object).dropna().unique().tolist()
    if not chunked.type.ordered:  # then the dictionary is in order of first appearance
        is_text = all(isinstance(category, str) for category in categories)
        categories = sort_labels(categories) if is_text else sorted(categories)
    row_values = np.array(chunked.to_pylist(), object)
    return pd.Series(pd.Categorical(row_values, categories, ordered=chunked.type.ordered))


def _read_narwhals(column: nw.Series) -> pd.Series:
    dtype = column.dtype
    name = column.name or None
    if isinstance(dtype, nw.Enum):
        return pd.Series(pd.Categorical(column.to_list(), dtype.categories, True), name=name)
    if dtype == nw.Categorical:  # polars declares no order for these
        labels = sort_labels(column.drop_nulls().unique().to_list())
        return pd.Series(pd.Categorical(column.to_list(), labels), name=name)
    is_integer = dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
    # numpy would round integers with nulls to floats.
    is_exact = (is_integer or dtype == nw.Boolean) and not column.null_count()
    if is_exact or dtype.is_float() or dtype in (nw.Date, nw.Datetime, nw.Duration):
        return pd.Series(column.to_numpy(), name=name)
    return pd.Series(column.to_list(), dtype=object, name=name)


def check_no_extra_header(column: pd.Series) -> None:
    """Reject a column whose first rows are the extra header rows of a Qualtrics export."""
    for row, value in enumerate(column.iloc[:_QUALTRICS_HEADER_ROWS].tolist()):
        if isinstance(value, str) and _QUALTRICS_HEADER.match(value):
            raise DataError(
                f"Row {row} (counting from 0) holds {value!r}, which is a header row of a "
                "Qualtrics export. Read the file again with skiprows=[1, 2]."
            )


class InputTable:
    """A pandas or narwhals-supported frame, with columns indexed by their names as strings."""

    def __init__(self, data: Any) -> None:
        frame = data if isinstance(data, pd.DataFrame) else nw.from_native(data, pass_through=True)
        if not isinstance(frame, pd.DataFrame | nw.DataFrame | nw.LazyFrame):
            raise DataError(
                f"data must be a pandas or polars DataFrame, not {type(data).__name__}. "
                "Build one with pandas.DataFrame(...) or pandas.read_csv(...)."
            )
        self._errors: dict[str, Exception] = {}
        if isinstance(frame, nw.LazyFrame):
            self.keys = frame.collect_schema().names()
            frame, self._errors = _collect_columns(frame, self.keys)
        else:
            self.keys = list(frame.columns)
        self._frame = frame
        self.names = [clean_label(key) for key in self.keys]
        self._index_by_name = {name: index for index, name in enumerate(self.names)}
        self._name_counts = Counter(self.names)

    @property
    def index(self) -> pd.Index:
        """The row labels: the pandas index, or a `RangeIndex` for other frames."""
        if isinstance(self._frame, pd.DataFrame):
            return self._frame.index
        return pd.RangeIndex(len(self._frame))

    @cached_property
    def index_levels(self) -> dict[str, int]:
        """The position of each named level of the index, unless a column has its name."""
        names = self._frame.index.names if isinstance(self._frame, pd.DataFrame) else []
        levels = {clean_label(name): level for level, name in enumerate(names) if name is not None}
        return {name: level for name, level in levels.items() if name not in self._index_by_name}

    @property
    def variable_names(self) -> list[str]:
        """The names that `get_column` takes."""
        return [*self.names, *self.index_levels]

    def get_column(self, name: str) -> pd.Series:
        """Return the column or the level of the index `name`, converted by `read_column`."""
        if name not in self._index_by_name:
            if name not in self.index_levels:
                raise build_unknown_column_error(name, self.variable_names)
            values = self.index.get_level_values(self.index_levels[name])
            return read_column(pd.Series(values, self.index))
        if self._name_counts[name] > 1:
            raise DataError(f"More than one column is called {name!r}. Rename or drop the others.")
        return self.get_column_at(self._index_by_name[name])

    def get_column_at(self, index: int) -> pd.Series:
        """Return the column at `index`, converted by `read_column`."""
        if isinstance(self._frame, pd.DataFrame):
            return read_column(self._frame.iloc[:, index])
        key = self.keys[index]
        if key in self._errors:
            raise DataError(
                f"The lazy frame cannot compute {key!r}. Fix its query, which failed with: "
                f"{self._errors[key]}"
            ) from self._errors[key]
        column = self._frame.get_column(key).to_native()
        if key in self._pandas_categories:
            column = column.to_pandas()
        return read_column(column).rename(key)

    @cached_property
    def _pandas_categories(self) -> set[str]:
        """The Arrow dictionary columns converted from pandas, whose order counts as declared."""
        if not self._frame.implementation.is_pyarrow():
            return set()
        columns = (self._frame.to_native().schema.pandas_metadata or {}).get("columns", [])
        return {column["name"] for column in columns if column["pandas_type"] == "categorical"}

    def get_columns(self) -> list[pd.Series]:
        """Return all columns in order."""
        return [self.get_column_at(index) for index in range(len(self.names))]


def _collect_columns(
    frame: nw.LazyFrame, keys: list[str]
) -> tuple[nw.DataFrame, dict[str, Exception]]:
    """Return a frame of the computable columns, and the exception raised by each other column.

    The columns are collected together, because a query's row order may differ between runs.
    """
    try:
        return frame.collect(), {}
    except Exception:  # each library has its own exception classes
        errors = {key: error for key in keys if (error := _find_collect_error(frame.select(key)))}
        if len(errors) == len(keys):
            raise
    return frame.drop(list(errors)).collect(), errors


def _find_collect_error(frame: nw.LazyFrame) -> Exception | None:
    try:
        frame.collect()
    except Exception as error:
        return error
    return None
