"""The values that a test of one or two groups compares, from vectors or from long data."""

from typing import Literal, NamedTuple

import numpy as np

from bayesfactor_py.design.dataset import Dataset, format_rows_note
from bayesfactor_py.design.precision import FLOAT64_EPSILON
from bayesfactor_py.design.vectors import select_complete_pairs
from bayesfactor_py.errors import DataError
from bayesfactor_py.numerics.arrays import Array, Mask

_ROUNDING_ULPS = 4.5  # the range of equal differences after rounding, in ULPs of the values
_NO_GROUPS: Mask = np.zeros(0, bool)
_NO_PAIRS: Array = np.zeros(0)


class GroupSamples(NamedTuple):
    """Non-missing values in input order; for a paired design, the differences.

    `is_first_group` and `names` identify two samples, and are empty for the other designs.
    `magnitudes` has each pair's larger absolute value, which bounds its difference's rounding.
    `epsilon` is the relative spacing of the input floats. If the values are offsets among ordered
    categories, `categories` has their labels, and `origin` the label coded as 0, if any.
    """

    design: Literal["one-sample", "paired", "two-sample"]
    values: Array
    notes: tuple[str, ...]
    is_first_group: Mask = _NO_GROUPS
    names: tuple[str, ...] = ()
    magnitudes: Array = _NO_PAIRS
    categories: tuple[str, ...] = ()
    origin: str | None = None
    epsilon: float = FLOAT64_EPSILON

    def take_first_observations(self, count: int) -> GroupSamples:
        """Return the first `count` values."""
        return self._replace(
            values=self.values[:count],
            is_first_group=self.is_first_group[:count],
            magnitudes=self.magnitudes[:count],
            notes=(),
        )

    def format_direction(self, is_above: bool, mu: float) -> str:
        """Format the report sentence that states the direction of the effect relative to `mu`."""
        side = "above" if is_above else "below"
        if self.design == "one-sample":
            return f"The values tended to lie {side} {self.origin or f'{mu:g}'}"
        if self.design == "paired":
            return f"The differences tended to lie {side} {mu:g}"
        shift = f" plus {mu:g}" if mu else ""
        return f"The values of {self.names[0]} tended to lie {side} those of {self.names[1]}{shift}"

    def require_both_groups(self, test_name: str) -> None:
        """Raise if either of the two samples is empty."""
        first_size = np.count_nonzero(self.is_first_group)
        if first_size in (0, len(self.values)):
            empty_name = self.names[1] if first_size else self.names[0]
            raise DataError(f"{empty_name!r} has no values. {test_name} needs some in each group.")


def build_one_sample(x: Array, epsilon: float) -> GroupSamples:
    """Build a one-sample design from the non-missing values of `x`."""
    values = x[~np.isnan(x)]
    note = format_rows_note(len(values), len(x) - len(values), "values")
    return GroupSamples("one-sample", values, (note,), epsilon=epsilon)


def build_paired_samples(x: Array, y: Array, epsilon: float) -> GroupSamples:
    """Build a paired design from x − y over the complete pairs."""
    pairs, note = select_complete_pairs(x, y)
    return _build_paired_differences(pairs, (note,), epsilon)


def build_two_samples(x: Array, y: Array) -> GroupSamples:
    """Build a two-sample design from non-missing values, interleaved by relative position."""
    first = x[~np.isnan(x)]
    second = y[~np.isnan(y)]
    relative_positions = np.concatenate(
        [np.arange(len(sample)) / len(sample) for sample in (first, second)]
    )
    order = relative_positions.argsort(kind="stable")
    note = format_rows_note(len(order), len(x) + len(y) - len(order), "values")
    values = np.concatenate([first, second])[order]
    return GroupSamples(
        "two-sample", values, (note,), is_first_group=order < len(first), names=("x", "y")
    )


def extract_group_samples(data: Dataset, factor: str | None, subject: str | None) -> GroupSamples:
    """Extract the samples at the two levels of `factor`, or one sample if it is None.

    Rows are averaged for each subject and level. If any subject has both levels the values are
    paired, and subjects with only one are dropped.
    """
    level_codes = data.factors[factor].codes if factor else np.zeros(len(data), np.intp)
    names = data.factors[factor].levels if factor else ()
    contrast = " - ".join(names)
    notes = [data.format_rows_note()]
    values = data.response
    is_first_group = level_codes == 0
    if subject:
        subjects = data.factors[subject].reorder_by_appearance()
        cell_codes = 2 * subjects.codes + level_codes
        cell_count = 2 * len(subjects.levels)
        counts = np.bincount(cell_codes, minlength=cell_count).reshape(-1, 2)  # (subjects, levels)
        means = np.bincount(cell_codes, values, cell_count).reshape(-1, 2) / np.maximum(counts, 1)
        if counts.max() > 1:
            notes.append(f"Averaged for each level of {subject} first")
        has_both = counts.all(axis=1)
        if has_both.any():
            note = f"{has_both.sum():,} pairs by {subject}, {contrast}"
            if not has_both.all():
                note += f"; {(~has_both).sum():,} without both levels left out"
            return _build_paired_differences(means[has_both].T, (*notes, note), data.epsilon)
        values = means.sum(axis=1)  # the level that a subject lacks adds 0
        is_first_group = counts[:, 0] > 0
    if not factor:
        return GroupSamples("one-sample", values, tuple(notes), epsilon=data.epsilon)
    notes.append(f"Two samples, {contrast}")
    return GroupSamples(
        "two-sample",
        values,
        tuple(notes),
        is_first_group=is_first_group,
        names=names,
        epsilon=data.epsilon,
    )


def _build_paired_differences(pairs: Array, notes: tuple[str, ...], epsilon: float) -> GroupSamples:
    """Subtract `pairs` (2, n). Differences that vary only by rounding error are made constant."""
    differences = pairs[0] - pairs[1]
    magnitudes = np.abs(pairs).max(axis=0)
    if pairs.size and np.ptp(differences) <= _ROUNDING_ULPS * epsilon * magnitudes.max():
        differences[:] = differences[0]
    return GroupSamples("paired", differences, notes, magnitudes=magnitudes, epsilon=epsilon)
