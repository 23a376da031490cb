"""A caterpillar plot: each unit's estimated effect and interval, beside its observed one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
lazy from matplotlib.ticker import MaxNLocator

from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.plots import canvas
from bayesfactor_py.plots.canvas import GREY, Axes, format_label

_MAX_LABELLED_UNITS = 40  # more labels would overlap
_MAX_PLOTTED_UNITS = 500  # evenly spaced ranks then show the same curve
_OBSERVED_QUANTILES = (0.01, 0.99)  # a few noisy units would otherwise set the axis


def plot_caterpillar(
    table: pd.DataFrame,
    observed: Array,
    contrast_names: Sequence[str],
    *,
    unit_name: str,
    quantity: str,
    ax: Axes | None,
) -> Axes:
    """Plot `table`, whose rows are by unit and then by contrast. Each contrast is sorted alone.

    The last column before the contrasts and the summaries has the units' labels.
    """
    ax = canvas.prepare_axes(ax, width=7.4)
    contrast_count = len(contrast_names)
    unit_count = len(table) // contrast_count
    ranks = np.unique(np.linspace(0, unit_count - 1, _MAX_PLOTTED_UNITS).round().astype(int))
    for index, name in enumerate(contrast_names):
        order = table["mean"].to_numpy()[index::contrast_count].argsort(kind="stable")
        rows = index + contrast_count * order[ranks]
        summary, x = table.iloc[rows], ranks + 1 + 0.6 * index / contrast_count
        label = format_label(name, width=26) if contrast_count > 1 else "Estimate"
        (points,) = ax.plot(x, summary["mean"], "o", markersize=3, label=label, zorder=3)
        ax.vlines(x, summary["lower"], summary["upper"], color=points.get_color(), alpha=0.35)
        color = points.get_color() if contrast_count > 1 else GREY
        label = "Observed" if index == contrast_count - 1 else "_observed"
        ax.plot(x, observed[rows], "x", color=color, markersize=4, alpha=0.7, label=label)
    if unit_count > _MAX_LABELLED_UNITS and np.isfinite(observed).any():
        bounds = [
            *np.nanquantile(observed, _OBSERVED_QUANTILES),
            *table[["lower", "upper"]].stack(),
        ]
        margin = 0.05 * np.ptp(bounds)
        ax.set_ylim(min(bounds) - margin, max(bounds) + margin)
    if any(contrast_names):
        ax.axhline(0, linestyle="--", **canvas.REFERENCE_LINE_STYLE)
    if contrast_count == 1 and unit_count <= _MAX_LABELLED_UNITS:
        labels = table.iloc[rows, list(table.columns).index("mean") - 1]
        ax.set_xticks(x, [format_label(text, 16, 1) for text in labels], rotation=90)
        ax.set_xlabel(format_label(unit_name))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xlabel(format_label(f"{unit_name}, ranked by the estimate"))
    ax.set_ylabel(format_label(quantity))
    canvas.add_legend(ax, outside=True)
    return ax
