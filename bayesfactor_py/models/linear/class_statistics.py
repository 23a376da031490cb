"""A linear model's sufficient statistics, kept apart for each variance class."""

from dataclasses import dataclass, replace

import numpy as np

from bayesfactor_py.design.cells import split_by_cell
from bayesfactor_py.models.covariance.rounding import TIE_TOLERANCE, compute_rounding_variance
from bayesfactor_py.models.linear.group_elimination import GroupedStatistics
from bayesfactor_py.models.linear.layout import Layout
from bayesfactor_py.models.linear.projection import Projection
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import combine_codes, find_representatives


@dataclass(frozen=True, eq=False)
class ClassStatistics:
    """`grouped`, with patterns that each lie in one class, and its `within` split by class."""

    grouped: GroupedStatistics
    within: Array  # (classes, parents, q, q)
    class_of_pattern: Ints
    row_counts: Array  # (classes,)
    group_counts: Array  # (classes,): of the first grouping

    @classmethod
    def from_layout(cls, layout: Layout, response: Array, class_of_cell: Ints) -> ClassStatistics:
        """Compute them for a standardised `response`. A class is a set of first-grouping groups."""
        projection = Projection.from_layout(layout)
        projected = projection.project_responses(response[:, None])
        grouped = GroupedStatistics.from_projection(projection, projected)
        class_of_row = class_of_cell[layout.cell_of_row]
        _, squares = split_by_cell(response[:, None], layout.cell_of_row, layout.row_precisions)
        class_squares = np.bincount(class_of_row, squares[:, 0])
        class_squares += _compute_rounding_squares(layout, response, class_of_row)

        def compute_within(index: int) -> Array:
            is_member = class_of_cell == index
            part = Projection.from_layout(replace(layout, precisions=layout.precisions * is_member))
            own = projected._replace(
                within=projected.within * is_member[:, None],
                within_cell_squares=class_squares[[index]],
            )
            return GroupedStatistics.from_projection(part, own).within

        class_count = len(class_squares)
        within = [grouped.within] if class_count == 1 else map(compute_within, range(class_count))
        group_of_cell = layout.nested[0].codes if layout.nested else np.zeros_like(class_of_cell)
        group_count = len(grouped.pattern)
        class_of_group = class_of_cell[find_representatives(group_of_cell, group_count)]
        pattern, pattern_count = combine_codes([grouped.pattern, class_of_group], group_count)
        groups = find_representatives(pattern, pattern_count)
        return cls(
            grouped=replace(grouped, pattern=pattern, root=grouped.root[grouped.pattern[groups]]),
            within=np.array(list(within)),
            class_of_pattern=class_of_group[groups],
            row_counts=np.bincount(class_of_row).astype(float),
            group_counts=np.bincount(class_of_group, minlength=class_count).astype(float),
        )


def _compute_rounding_squares(layout: Layout, response: Array, class_of_row: Ints) -> Array:
    """Return the sum of squares that rounding hides in each class whose rows do not vary.

    Without it such a class, as at a floor or a ceiling, would have an infinite likelihood.
    """
    codes = [class_of_row]
    if layout.nested:
        codes.append(layout.nested[0].codes[layout.cell_of_row])
    group, group_count = combine_codes(codes, len(response))
    first_rows = find_representatives(group, group_count)
    is_different = np.abs(response - response[first_rows[group]]) > TIE_TOLERANCE
    varies = np.bincount(class_of_row, is_different) > 0
    df = np.bincount(class_of_row) - np.bincount(class_of_row[first_rows])
    if (varies | (df == 0)).all():
        return np.zeros(len(df))
    return np.asarray(~varies * df * compute_rounding_variance(response))
