"""Plots of means by cell or along a covariate, with the observed data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib import pyplot
lazy from matplotlib.collections import LineCollection
lazy from matplotlib.ticker import FuncFormatter, MaxNLocator

from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.plots import canvas
from bayesfactor_py.plots.canvas import Axes, format_label

_MARKERS = "osD^v"
# Horizontal offsets between lines, in units of the level spacing, so that their intervals do not
# overlap.
_DODGE = 0.05
_DODGE_WITH_POINTS = 0.22
_MAX_TOTAL_DODGE = 0.6
# With more levels, only some are labelled, and the means are not joined by lines.
_MAX_TICKS = 20
_MAX_LEGEND_ENTRIES = 24
_MAX_PANELS = 12
_MAX_PANEL_COLUMNS = 3
_MAX_POINTS_PER_LINE = 2000  # additional points would only overlap
_TOTAL_MARKER_AREA = 1500  # in square points, divided among a line's markers
_GOLDEN_RATIO_CONJUGATE = (
    0.618034  # Its multiples modulo 1 give deterministic, low-discrepancy jitter.
)
# In characters. Up to four level labels divide _TOTAL_LABEL_WIDTH, and labels that together exceed
# _AXIS_WIDTH are rotated by 90 degrees.
_TOTAL_LABEL_WIDTH = 60
_MAX_LABEL_WIDTH_DIVISOR = 4
_AXIS_WIDTH = 64


class ObservedPoints(NamedTuple):
    """Observed values, with the same columns of labels as the means."""

    labels: pd.DataFrame
    values: Array
    subjects: Ints | None  # those points of a line that have one subject are joined

    def take_rows(self, rows: Ints) -> ObservedPoints:
        subjects = None if self.subjects is None else self.subjects[rows]
        return ObservedPoints(self.labels.iloc[rows], self.values[rows], subjects)


def plot_means(
    labels: pd.DataFrame,
    table: pd.DataFrame,
    quantity: str,
    points: ObservedPoints | None,
    ax: Axes | None,
    *,
    joins_means: bool,
) -> Axes:
    """Plot means against the first column of `labels`, with a line per level of the second.

    Further columns define panels, of which the first is returned. If `ax` is given, they define
    additional lines instead.
    """
    x, *group_columns = labels.columns
    panels = _group_rows(labels, group_columns[1:])
    if ax is not None or not 1 < len(panels) <= _MAX_PANELS:
        ax = canvas.prepare_axes(ax, width=7.4 if group_columns else 6.0)
        _plot_lines(ax, labels, table, points, pd.unique(labels[x]), _AXIS_WIDTH, joins_means)
        ax.set(xlabel=format_label(x), ylabel=format_label(quantity))
        _add_line_legend(ax, group_columns)
        return ax

    column_count = 2 if len(panels) == 4 else min(len(panels), _MAX_PANEL_COLUMNS)
    row_count = -(-len(panels) // column_count)
    figure_size = (1.6 + 2.6 * column_count, 0.9 + 2.7 * row_count)
    figure, grid = pyplot.subplots(
        row_count, column_count, figsize=figure_size, sharey=True, layout="constrained"
    )
    point_rows = {} if points is None else _group_rows(points.labels, group_columns[1:])
    for panel, (cell, rows) in zip(grid.flat, panels.items(), strict=False):
        panel_points = None
        if points is not None and cell in point_rows:
            panel_points = points.take_rows(point_rows[cell])
        panel_labels = labels.iloc[rows][[x, group_columns[0]]]
        canvas.prepare_axes(panel)
        _plot_lines(
            panel,
            panel_labels,
            table.iloc[rows],
            panel_points,
            pd.unique(labels[x]),
            _AXIS_WIDTH // column_count,
            joins_means,
        )
        title = ", ".join(
            f"{name} = {level}" for name, level in zip(group_columns[1:], cell, strict=True)
        )
        panel.set_title(format_label(title, width=30), fontsize="medium")
        panel.set_xlabel(format_label(x))
    for panel in grid.flat[len(panels) :]:
        figure.delaxes(panel)
    for panel in grid.flat[::column_count]:
        panel.set_ylabel(format_label(quantity))
    _add_line_legend(grid.flat[column_count - 1], group_columns[:1])
    return grid.flat[0]


def _group_rows(labels: pd.DataFrame, names: Sequence[str]) -> dict[tuple, np.ndarray]:
    """Return the row indices of each combination of the columns `names`, in order of appearance."""
    if not names:
        return {(): np.arange(len(labels))}
    groups = labels.groupby(list(names), sort=False).indices
    sorted_groups = sorted(groups.items(), key=lambda pair: pair[1][0])
    return {cell if isinstance(cell, tuple) else (cell,): rows for cell, rows in sorted_groups}


def _plot_lines(
    ax: Axes,
    labels: pd.DataFrame,
    table: pd.DataFrame,
    points: ObservedPoints | None,
    levels: np.ndarray,
    width: int,
    joins_means: bool,
) -> None:
    """Plot means with error bars at a factor's levels, or with bands along a covariate."""
    x, *group_columns = labels.columns
    is_covariate = pd.api.types.is_float_dtype(labels[x])
    lines = _group_rows(labels, group_columns)
    point_rows = {} if points is None else _group_rows(points.labels, group_columns)
    step = _DODGE if points is None else _DODGE_WITH_POINTS
    dodge = 0 if is_covariate else min(step, _MAX_TOTAL_DODGE / len(lines))

    def compute_x_coordinates(values: pd.Series) -> Array:
        return np.asarray(values if is_covariate else pd.Index(levels).get_indexer(values), float)

    for index, (cell, rows) in enumerate(lines.items()):
        shift = dodge * (index - (len(lines) - 1) / 2)
        line_x = compute_x_coordinates(labels[x].iloc[rows]) + shift
        summary = table.iloc[rows]
        (line,) = ax.plot(
            line_x,
            summary["mean"],
            linestyle="-" if is_covariate or (joins_means and len(levels) <= _MAX_TICKS) else "",
            marker="" if is_covariate else _MARKERS[index % len(_MARKERS)],
            markersize=5,
            label=format_label(", ".join(cell), width=26),
        )
        color = line.get_color()
        if "lower" in summary and is_covariate:
            ax.fill_between(
                line_x, summary["lower"], summary["upper"], color=color, **canvas.BAND_STYLE
            )
        elif "lower" in summary:
            ax.vlines(line_x, summary["lower"], summary["upper"], color=color, linewidth=1.5)
        if points is not None and cell in point_rows:
            own_points = points.take_rows(point_rows[cell])
            point_x = compute_x_coordinates(own_points.labels[x]) + shift
            _plot_points(ax, point_x, own_points, jitter_width=0.7 * dodge, color=color)
    if not is_covariate:
        _label_levels(ax, list(levels), width)


def _plot_points(
    ax: Axes, x: Array, points: ObservedPoints, *, jitter_width: float, color: Any
) -> None:
    """Scatter `points` at `x`. Each subject's have one jitter, and a thin line through them."""
    owners = np.arange(len(x)) if points.subjects is None else pd.factorize(points.subjects)[0]
    stride = 1 + len(x) // _MAX_POINTS_PER_LINE
    rows = np.flatnonzero(owners % stride == 0)
    jitter = jitter_width * (owners[rows] // stride * _GOLDEN_RATIO_CONJUGATE % 1 - 0.5)
    coordinates = np.column_stack([x[rows] + jitter, points.values[rows]])
    size = np.clip(_TOTAL_MARKER_AREA / len(x), 5, 20)
    ax.scatter(coordinates[:, 0], coordinates[:, 1], s=size, color=color, alpha=0.4, linewidths=0)
    if points.subjects is not None:
        order = np.lexsort([x[rows], owners[rows]])
        paths = np.split(coordinates[order], np.flatnonzero(np.diff(owners[rows][order])) + 1)
        ax.add_collection(LineCollection(paths, colors=color, linewidths=0.5, alpha=0.25, zorder=1))


def _add_line_legend(ax: Axes, names: Sequence[str]) -> None:
    if 1 < len(ax.get_legend_handles_labels()[0]) <= _MAX_LEGEND_ENTRIES and names:
        canvas.add_legend(ax, outside=True, title=format_label(", ".join(names), width=26))


def _label_levels(ax: Axes, levels: Sequence[str], axis_width: int) -> None:
    """Label the levels at x = 0, 1, 2, ..., or as many of them as fit."""
    width = _TOTAL_LABEL_WIDTH // min(len(levels), _MAX_LABEL_WIDTH_DIVISOR)
    names = [format_label(level, width=width) for level in levels]

    def format_tick(x: float, _: object) -> str:
        return names[round(x)] if 0 <= x < len(names) else ""

    ax.xaxis.set_major_locator(MaxNLocator(_MAX_TICKS, integer=True))
    ax.xaxis.set_major_formatter(FuncFormatter(format_tick))
    max_label_length = max(len(line) for name in names for line in name.split("\n"))
    labels_overlap = min(len(names), _MAX_TICKS) * max_label_length > axis_width
    ax.tick_params(axis="x", labelrotation=90 if labels_overlap else 0)
    ax.set_xlim(-0.5, len(names) - 0.5)
