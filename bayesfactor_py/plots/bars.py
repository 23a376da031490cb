"""Bayes factors as horizontal bars (Figure 8 of Rouder et al., 2017)."""

from collections.abc import Sequence

import numpy as np

from bayesfactor_py.formatting import format_log
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.plots import canvas
from bayesfactor_py.plots.canvas import BLUE, ORANGE, Axes, format_label

_VERTICAL_MARGIN_INCHES = 1.3  # for the title and the axis
_DOT_PLOT_MIN_LOG10_BF = 4
_MIN_LOG10_AXIS_EXTENT = 0.1  # separates the line at BF = 1 from the axes border


def plot_evidence_bars(
    labels: Sequence[str],
    log_bf: Array,
    error: Array,
    title: str,
    ax: Axes | None,
    *,
    row_name: str,
) -> Axes:
    """Plot bars from BF = 1, or dots if all values are far from 1, with the first row on top.

    Error bars extend two standard errors on each side.
    """
    tick_labels = [format_label(label) for label in labels]
    height = _VERTICAL_MARGIN_INCHES + canvas.compute_rows_height(tick_labels, row_height=0.34)
    ax = canvas.prepare_axes(ax, width=7.6, height=height)
    log10_bf = log_bf / np.log(10)
    error_half_width = canvas.ERROR_BAR_MULTIPLE * np.nan_to_num(error) / np.log(10)
    # Bars from 1 are indistinguishable if their lengths are much larger than their range.
    span = np.ptp(log10_bf) if len(log10_bf) > 1 else np.inf
    if np.abs(log10_bf).min(initial=np.inf) > max(_DOT_PLOT_MIN_LOG10_BF, span):
        color = BLUE if log10_bf[0] > 0 else ORANGE
        ax.errorbar(
            log10_bf,
            range(len(tick_labels)),
            xerr=error_half_width,
            fmt="o",
            color=color,
            capsize=2,
        )
        ax.grid(axis="y", linewidth=0.4)
        ax.set_xlim(
            np.floor(log10_bf.min() - 0.1 * span - 0.1), np.ceil(log10_bf.max() + 0.1 * span + 0.1)
        )
    else:
        ax.barh(
            range(len(tick_labels)),
            log10_bf,
            xerr=error_half_width,
            color=[BLUE if value >= 0 else ORANGE for value in log10_bf],
            height=0.7,
            error_kw={"elinewidth": 1, "capsize": 2},
        )
        ax.axvline(0, **canvas.REFERENCE_LINE_STYLE)
        low, high = ax.get_xlim()
        ax.set_xlim(min(low, -_MIN_LOG10_AXIS_EXTENT), max(high, _MIN_LOG10_AXIS_EXTENT))
    canvas.label_rows(ax, tick_labels)
    canvas.annotate_rows(ax, [format_log(value, digits=3) for value in log_bf])
    canvas.format_bayes_factor_axis(ax.xaxis)
    ax.set(xlabel="Bayes factor", ylabel=row_name)
    ax.set_title(format_label(title, width=50), fontsize="medium")
    return ax
