"""Convert the key of `result[key]` to row indices."""

from itertools import compress
from typing import Any

import numpy as np

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.errors import (
    MAX_SUGGESTION_CANDIDATES,
    BayesFactorError,
    build_unknown_name_error,
)
from bayesfactor_py.formula.terms import parse_model_label
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Ints


def resolve_row_indices(key: Any, comparison: Comparison) -> Ints:
    """Return the row indices for an index, slice, label, mask, or list of indices and labels."""
    if isinstance(key, slice):
        return np.arange(len(comparison))[key]
    if isinstance(key, np.ndarray) and key.ndim == 1 and key.dtype.kind == "i":
        return np.arange(len(comparison))[key]
    items = [key] if np.ndim(key) == 0 else list(key)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != len(comparison):
            raise IndexError(
                f"The mask has {len(items)} entries, but there are {len(comparison)} rows."
            )
        return np.flatnonzero(items)
    return np.array([_resolve_row_index(item, comparison) for item in items], np.intp)


def _resolve_row_index(item: object, comparison: Comparison) -> int:
    if isinstance(item, str):
        index = find_label(item, comparison)
        if index is None:
            raise build_unknown_name_error(
                item, _find_similar_labels(item, comparison.labels), "model"
            )
        return index
    if not isinstance(item, int | np.integer):
        raise BayesFactorError(f"Choose rows by position, label, slice or mask, not by {item!r}.")
    if not -len(comparison) <= item < len(comparison):
        raise IndexError(f"There is no row {item}: positions run from 0 to {len(comparison) - 1}.")
    return int(item) % len(comparison)


def find_label(label: str, comparison: Comparison) -> int | None:
    """Return the index of the row that `label` names, or None.

    The label may omit the nuisance and random terms that all rows have.
    """
    if not comparison.models or not all(
        isinstance(analysis, TermAnalysis) for analysis in comparison.analyses
    ):
        return _find_label_by_text(label, comparison.labels)
    table = comparison.term_table
    terms = [frozenset(term) for term in table.terms]
    requested_terms = (
        {frozenset([label])} if frozenset([label]) in terms else parse_model_label(label)
    )
    is_named = np.array([term in requested_terms for term in terms], bool)
    if is_named.sum() < len(requested_terms):
        return None
    is_random = np.array([kind == "random" for kind in table.kinds], bool)
    is_implied = table.include.all(axis=0) & (table.nuisance | is_random) & bool(requested_terms)
    matches = (table.include == (is_named | is_implied)).all(axis=1)
    return next(compress(range(len(comparison)), matches), None)


def _find_label_by_text(label: str, labels: tuple[str, ...]) -> int | None:
    if label in labels:
        return labels.index(label)
    requested_terms = parse_model_label(label)
    return next(
        (
            row
            for row, candidate in enumerate(labels)
            if parse_model_label(candidate) == requested_terms
        ),
        None,
    )


def _find_similar_labels(label: str, labels: tuple[str, ...]) -> list[str]:
    def split_terms(text: str) -> set[str]:
        return set(text.replace(" ", "").split("+"))

    requested_terms = split_terms(label)
    return sorted(labels, key=lambda text: len(requested_terms ^ split_terms(text)))[
        :MAX_SUGGESTION_CANDIDATES
    ]
