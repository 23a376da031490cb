"""The base class of Bayes factors, odds and probabilities: row selection, sorting and printing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np
import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.comparison.selection import find_label, resolve_row_indices
from bayesfactor_py.numerics.arrays import Array, exp
from bayesfactor_py.progress import ProgressOwner
from bayesfactor_py.public import public
from bayesfactor_py.reports.display import DisplayTable
from bayesfactor_py.results.parameter_docs import PUZZLES_SETUP


def make_read_only_view(values: Array) -> Array:
    view = values.view()
    view.setflags(write=False)
    return view


def build_value_table(comparison: Comparison, name: str) -> pd.DataFrame:
    """Return the columns `name`, `log_<name>` and `error`, indexed by model label."""
    log_values = comparison.evidence.log_bf
    columns = {name: exp(log_values), f"log_{name}": log_values, "error": comparison.evidence.error}
    return pd.DataFrame(columns, pd.Index(list(comparison.labels), name="model"), copy=True)


@dataclass(frozen=True, eq=False, repr=False)
class ModelRows(ProgressOwner, ABC):
    """Models with one value each. The `comparison` attribute is internal to the package."""

    comparison: Comparison

    __array_ufunc__ = None  # makes numpy defer `1.0 / bf` to __rtruediv__

    @abstractmethod
    def _build_display_table(self) -> DisplayTable: ...

    @override
    def __progress_setting__(self) -> bool | None:
        return self.comparison.integration_options.progress

    def __repr__(self) -> str:
        return self._build_display_table().format_text()

    def _repr_html_(self) -> str:
        return self._build_display_table().format_html()

    @property
    def labels(self) -> list[str]:
        """The name of each row's model."""
        return list(self.comparison.labels)

    @property
    def error(self) -> Array:
        """The proportional error of each value, as one standard error."""
        return make_read_only_view(self.comparison.evidence.error)

    def __len__(self) -> int:
        return len(self.comparison)

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, label: object) -> bool:
        return isinstance(label, str) and find_label(label, self.comparison) is not None

    def __getitem__(self, key: Any) -> Self:
        return replace(
            self, comparison=self.comparison.take_rows(resolve_row_indices(key, self.comparison))
        )

    @abstractmethod
    def __truediv__(self, other: Any) -> Any: ...

    def __float__(self) -> float:
        self.comparison.require_single_model("float()")
        return float(exp(self.comparison.evidence.log_bf[0]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(exp(self.comparison.evidence.log_bf), dtype)

    @public(setup=PUZZLES_SETUP)
    def sort(self, decreasing: bool = False) -> Self:
        """Order the rows by their values.

        Parameters
        ----------
        decreasing : bool
            Sort in descending order instead of ascending.

        Returns
        -------
        The same kind of result

        Examples
        --------
        >>> bf.sort(decreasing=True).labels[0]
        'shape + color + ID'
        """
        sign = -1 if options.validate_flag(decreasing, "decreasing") else 1
        return self[np.argsort(sign * self.comparison.evidence.log_bf, kind="stable")]

    @public(setup=PUZZLES_SETUP)
    def head(self, n: int = 6) -> Self:
        """The best models, best first.

        Parameters
        ----------
        n : int
            The number of rows.

        Returns
        -------
        The same kind of result

        Examples
        --------
        >>> bf.head(2).labels
        ['shape + color + ID', 'shape + color + shape:color + ID']
        """
        return self.sort(decreasing=True)[: options.validate_count(n, "n", 0)]

    @public(setup=PUZZLES_SETUP)
    def tail(self, n: int = 6) -> Self:
        """The worst models, worst last.

        Parameters
        ----------
        n : int
            The number of rows.

        Returns
        -------
        The same kind of result

        Examples
        --------
        >>> bf.tail(2).bf.round(2)
        array([2.86, 2.86])
        """
        start = max(len(self) - options.validate_count(n, "n", 0), 0)
        return self.sort(decreasing=True)[start:]

    @public(setup=PUZZLES_SETUP)
    def max(self) -> Self:
        """The best model.

        Returns
        -------
        The same kind of result, with one row

        Examples
        --------
        >>> bf.max().labels
        ['shape + color + ID']
        """
        return self[self.which_max()]

    @public(setup=PUZZLES_SETUP)
    def min(self) -> Self:
        """The worst model.

        Returns
        -------
        The same kind of result, with one row

        Examples
        --------
        >>> round(float(bf.min()), 2)
        2.86
        """
        return self[self.which_min()]

    @public(setup=PUZZLES_SETUP)
    def which_max(self) -> int:
        """The index of the best model.

        Returns
        -------
        int

        Examples
        --------
        >>> bf.which_max()
        2
        """
        self.comparison.require_rows()
        return int(self.comparison.evidence.log_bf.argmax())

    @public(setup=PUZZLES_SETUP)
    def which_min(self) -> int:
        """The index of the worst model.

        Returns
        -------
        int

        Examples
        --------
        >>> bf[1:].which_min()
        0
        """
        self.comparison.require_rows()
        return int(self.comparison.evidence.log_bf.argmin())
