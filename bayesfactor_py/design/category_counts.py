"""Read a one-way table: from counts, or from a column of labels."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesfactor_py.design.categorical import read_factor
from bayesfactor_py.design.containers import is_column, read_column
from bayesfactor_py.design.crosstab import is_probably_codes
from bayesfactor_py.design.dataset import format_rows_note
from bayesfactor_py.design.factor import Factor, LevelOrder
from bayesfactor_py.design.label_checks import TOTAL_LABELS
from bayesfactor_py.design.labels import clean_label, is_negative_positive
from bayesfactor_py.design.numeric import is_numeric_column
from bayesfactor_py.design.vectors import read_counts, read_vector
from bayesfactor_py.errors import DataError, build_unknown_name_error, emit_warning
from bayesfactor_py.formatting import join_truncated
from bayesfactor_py.numerics.arrays import Array, Ints

_MAX_LABELS_SHOWN = 8


class CategoryCounts(NamedTuple):
    """A count and a label for each category.

    Attributes
    ----------
    observation_codes : ndarray or None
        Each observation's category, if the input had one row per observation.
    row_categories : ndarray or None
        Each row's category, if the input was a frame with one row per category.
    has_order : bool
        Whether the user specified the category order, so that a list can be matched by position.
    """

    counts: Array
    labels: tuple[str, ...]
    note: str
    observation_codes: Ints | None = None
    row_categories: Ints | None = None
    has_order: bool = True

    @classmethod
    def from_factor(cls, factor: Factor, weights: Array | None = None) -> CategoryCounts:
        """Count the rows at each level of `factor`, with optional frequency `weights`."""
        is_observed = factor.codes >= 0
        row_weights = np.ones(len(is_observed)) if weights is None else weights
        codes = factor.codes[is_observed]
        counts = np.bincount(codes, row_weights[is_observed], len(factor.levels)).astype(float)
        note = format_rows_note(int(counts.sum()), int(row_weights[~is_observed].sum()), "counts")
        has_order = _has_positional_order(factor)
        if weights is None:
            return cls(counts, factor.levels, note, observation_codes=codes, has_order=has_order)
        level_indices = np.arange(len(counts))
        is_permutation = np.array_equal(np.sort(factor.codes), level_indices)
        # A list may be in row order or level order. If they differ, a declared order is required.
        has_order = np.array_equal(factor.codes, level_indices) or (
            has_order and (factor.is_declared or not is_permutation)
        )
        row_categories = codes if is_permutation else None
        return cls(counts, factor.levels, note, None, row_categories, has_order)

    def take_first_observations(self, count: int) -> CategoryCounts:
        """Return the counts of the first `count` observations."""
        if self.observation_codes is None:
            return self
        return CategoryCounts.from_factor(Factor(self.observation_codes[:count], self.labels))

    def add_empty_categories(self, labelled_values: Any) -> CategoryCounts:
        """Add zero counts for extra labels in `labelled_values`, if it has all existing labels."""
        labels = list(self._index_by_label(labelled_values) or ())
        if not set(self.labels) < set(labels):
            return self
        unseen = [label for label in labels if label not in self.labels]
        counts = np.r_[self.counts, np.zeros(len(unseen))]
        return self._replace(counts=counts, labels=(*self.labels, *unseen))

    def align_values(self, values: Any, name: str) -> Array:
        """Return one number per category, matched by label, by frame row, or by position."""
        labels_text = join_truncated(self.labels, _MAX_LABELS_SHOWN)
        if (by_label := self._index_by_label(values)) is not None:
            if unknown := by_label.keys() - set(self.labels):
                raise build_unknown_name_error(min(unknown), self.labels, f"category in {name}:")
            values = [by_label[label] for label in self.labels if label in by_label]
        numbers = read_vector(values, name)
        if len(numbers) != len(self.labels):
            raise DataError(
                f"{name} has {len(numbers)} values, but there are {len(self.labels)} categories: "
                f"{labels_text}. Give one for each."
            )
        if by_label is None and not self.has_order and np.ptp(numbers) > 0:
            raise DataError(
                f"{name} has no labels, and the order of the categories ({labels_text}) is not one "
                f"that you gave. Pass {name} by label, as a dict such as "
                f"{{{self.labels[0]!r}: ...}}."
            )
        return numbers

    def _index_by_label(self, values: Any) -> dict[str, Any] | None:
        """Convert a mapping, a labelled series, or a column of the counts' frame to a dict."""
        if isinstance(values, Mapping):
            return {clean_label(label): value for label, value in values.items()}
        if not is_column(values):
            return None
        column = read_column(values)
        numbers = read_vector(column, "p")
        labels = list(map(clean_label, column.index))
        is_labelled = not _is_unlabelled(column.index)
        codes = self.row_categories
        has_category_labels = is_labelled and set(labels) == set(self.labels)
        if codes is not None and len(column) == len(codes) and not has_category_labels:
            labels = [self.labels[code] for code in codes]
        elif not is_labelled:
            return None
        return dict(zip(labels, numbers, strict=True))


def _has_positional_order(factor: Factor) -> bool:
    """Return whether a list can be matched to the levels of `factor` by position."""
    if factor.order is LevelOrder.STATED:
        # "no" < "yes" gives an effect its sign, but a list is as often written with "yes" first.
        return not is_negative_positive(factor.levels)
    return factor.order is LevelOrder.DECLARED


def _is_unlabelled(index: pd.Index) -> bool:
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


def read_category_counts(values: Any) -> CategoryCounts:
    """Read numeric `values` as counts, and other values as one label per observation."""
    if not (isinstance(values, Mapping) or is_column(values) or np.ndim(values) == 1):
        raise DataError(
            "counts must be one row of counts, or one column of labels. For a two-way table, "
            "use contingencyTableBF."
        )
    column = read_column(dict(values) if isinstance(values, Mapping) else values)
    if not is_numeric_column(column):
        return CategoryCounts.from_factor(read_factor(column, str(column.name or "counts")))

    counts = read_counts(column, "Each count")
    could_be_codes = not isinstance(values, Mapping) and len(np.unique(counts)) > 1
    if could_be_codes and is_probably_codes(counts, column.index):
        emit_warning(
            f"These {len(counts):,} numbers are being treated as the counts of as many categories. "
            "If they are codes, one for each observation, pass pandas.Categorical(codes)."
        )
    is_unlabelled = _is_unlabelled(column.index) and not isinstance(values, Mapping)
    labels = tuple(map(clean_label, column.index + 1 if is_unlabelled else column.index))
    if len(set(labels)) < len(labels):
        raise DataError("Some counts share a label. Add them up, or pass .to_numpy().")
    if (
        labels
        and labels[-1].casefold() in ("all", *TOTAL_LABELS)
        and counts[-1] == counts[:-1].sum()
    ):
        raise DataError(f"The counts include their total, {labels[-1]!r}. Drop it.")
    note = format_rows_note(int(counts.sum()), 0, "counts")
    has_order = isinstance(values, Mapping) or is_unlabelled or _has_explicit_order(column, labels)
    return CategoryCounts(counts, labels, note, has_order=has_order)


def _has_explicit_order(counts: pd.Series, labels: tuple[str, ...]) -> bool:
    """Return False if `value_counts` sorted `counts` by size, or `groupby` by its labels."""
    index = read_factor(counts.index.to_flat_index(), "counts")
    if index.levels == labels:
        is_from_pandas = counts.index.name is not None or counts.name == "count"
        return _has_positional_order(index) or not is_from_pandas
    return not (counts.name == "count" and counts.is_monotonic_decreasing)
