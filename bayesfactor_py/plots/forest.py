"""A forest plot: each study's estimate and interval, above the pooled estimates."""

import numpy as np
import pandas as pd

from bayesfactor_py.formatting import format_to_common_precision
from bayesfactor_py.plots import canvas
from bayesfactor_py.plots.canvas import BLUE, GREY, Axes, format_label

_MAX_LABELLED_STUDIES = 60  # the most that are legible in one figure
_UNLABELLED_ROWS = 15  # the height of more studies than that, in rows
_VERTICAL_MARGIN_INCHES = 1.1  # for the title and the axis
_ROW_INCHES = 0.26
_MARKER_AREAS = (8, 70)  # in square points: the minimum, and that of the most precise study
_DIAMOND_HALF_HEIGHT = 0.3  # in rows


def plot_forest(
    studies: pd.DataFrame, pooled: pd.DataFrame, *, axis_label: str, title: str, ax: Axes | None
) -> Axes:
    """Plot two tables, each indexed by label, with the columns estimate, lower and upper.

    Too many studies to label are sorted by their estimates.
    """
    is_labelled = len(studies) <= _MAX_LABELLED_STUDIES
    if is_labelled:
        study_labels = [format_label(label, width=60, max_lines=1) for label in studies.index]
        study_texts = _format_intervals(studies)
    else:
        studies = studies.sort_values("estimate")
        study_labels = [""] * _UNLABELLED_ROWS
        study_labels[_UNLABELLED_ROWS // 2] = f"{len(studies):,} studies, sorted"
        study_texts = [""] * _UNLABELLED_ROWS
    labels = [*study_labels, "", *pooled.index]
    height = _VERTICAL_MARGIN_INCHES + canvas.compute_rows_height(labels, _ROW_INCHES)
    ax = canvas.prepare_axes(ax, width=9, height=height)

    rows = np.linspace(0, len(study_labels) - 1, len(studies))
    estimate, lower, upper = studies.to_numpy().T
    if is_labelled:
        relative_precision = ((upper - lower).min() / (upper - lower)) ** 2
        areas = np.maximum(_MARKER_AREAS[1] * relative_precision, _MARKER_AREAS[0])
    else:
        areas = np.ones(len(studies))
    ax.hlines(rows, lower, upper, color=GREY, linewidth=1 if is_labelled else 0.2)
    ax.scatter(estimate, rows, areas, color="black", marker="s", linewidths=0, zorder=3)
    for row, (centre, low, high) in enumerate(pooled.to_numpy(), len(study_labels) + 1):
        corner_rows = row + _DIAMOND_HALF_HEIGHT * np.array([0, -1, 0, 1])
        ax.fill([low, centre, high, centre], corner_rows, color=BLUE)
    ax.axvline(0, **canvas.REFERENCE_LINE_STYLE)

    canvas.label_rows(ax, labels)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    canvas.annotate_rows(ax, [*study_texts, "", *_format_intervals(pooled)])
    ax.set(xlabel=axis_label, ylabel="Study")
    ax.set_title(title, fontsize="medium")
    return ax


def _format_intervals(table: pd.DataFrame) -> list[str]:
    width = float((table["upper"] - table["lower"]).median())
    return [
        "{} [{}, {}]".format(*format_to_common_precision(row, width)) for row in table.to_numpy()
    ]
