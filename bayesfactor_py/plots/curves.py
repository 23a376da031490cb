"""Curves: a prior with its posterior, and evidence against a prior scale or a sample size."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
lazy from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.plots import canvas
from bayesfactor_py.plots.canvas import BLUE, GREY, ORANGE, Axes, format_label

_Y_LIMIT_FACTOR = 1.08
# Relative to the posterior's maximum. A higher prior peak would compress the posterior curve.
_MAX_PRIOR_HEIGHT_RATIO = 3
_MAX_CURVES = 15  # the capacity of a legend
_COLOUR_COUNT = 10  # in matplotlib's cycle; later curves are dashed
# With this many points, a curve looks smooth and needs no markers.
_MIN_UNMARKED_EVIDENCE_POINTS = 8
_MIN_UNMARKED_PROBABILITY_POINTS = 12
# In multiples of the y range. Including a more distant line at BF = 1 would compress the curves.
_MAX_BASELINE_DISTANCE = 2
_LINE_WIDTH = 1.5  # in points
_OVERLAP_FRACTION = 0.005  # of the axis: about the width of a line
_TICK_MARGIN = 0.1  # in powers of ten
_WIDE_SCALE_RATIO = 300  # over a wider range of scales, ticks at 2 and 5 would overlap


def plot_prior_and_posterior(
    name: str,
    grid: Array,
    prior: Array,
    posterior: Array,
    null: float,
    heights_at_null: tuple[float, float],
    interval: tuple[float, float],
    ax: Axes | None,
) -> Axes:
    """Plot two densities, each marked at the `null` value (Figure 3 of Dyjas et al., 2012)."""
    ax = canvas.prepare_axes(ax)
    ax.plot(grid, prior, color=GREY, linestyle="--", **canvas.label_prior(prior, posterior))
    ax.plot(grid, posterior, color=BLUE, linewidth=2, label="Posterior")
    lower, upper = interval
    is_in_interval = (grid >= lower) & (grid <= upper)
    label = f"95%: {lower:.3g} to {upper:.3g}"
    ax.fill_between(
        grid[is_in_interval],
        posterior[is_in_interval],
        color=BLUE,
        label=label,
        **canvas.BAND_STYLE,
    )
    if np.isfinite(heights_at_null).all():
        ax.scatter(
            [null, null],
            heights_at_null,
            c=[GREY, BLUE],
            edgecolors="black",
            zorder=3,
            clip_on=False,
        )
    ax.set(xlabel=format_label(name), ylabel="Density", xlim=(grid[0], grid[-1]))
    prior_height = min(prior.max(), _MAX_PRIOR_HEIGHT_RATIO * posterior.max())
    ax.set_ylim(0, _Y_LIMIT_FACTOR * max(posterior.max(), prior_height))
    canvas.add_legend(ax)
    return ax


def plot_evidence_curves(
    table: pd.DataFrame,
    ax: Axes | None,
    *,
    fitted_settings: Mapping[str, float] | None = None,
    secondary_table: pd.DataFrame | None = None,
) -> Axes:
    """Plot `log_bf` against the first column of `table` (Figure 4B of Rouder et al., 2017).

    The other columns before `bf` identify the curves. If `fitted_settings` is given, the x axis is
    logarithmic and the fitted scales are marked. `secondary_table` has the same curves along a
    second scale, and is drawn dotted.
    """
    x, *settings, group = table.columns[: table.columns.get_loc("bf")]
    curves = list(table.groupby([group, *settings], sort=False))
    has_multiple_curves = len(curves) > 1
    ax = canvas.prepare_axes(ax, width=7.6 if has_multiple_curves else 6.4)
    mean_log_bf = pd.Series([rows["log_bf"].mean() for _, rows in curves])
    plotted_curves = [curves[index] for index in sorted(mean_log_bf.nlargest(_MAX_CURVES).index)]
    cover_counts = _count_covering_curves([rows["log_bf"] for _, rows in plotted_curves])
    for index, ((name, *values), rows) in enumerate(plotted_curves):
        rows = rows.sort_values(x)
        details = [f"{key} = {value:g}" for key, value in zip(settings, values, strict=True)]
        (line,) = ax.plot(
            rows[x],
            rows["log_bf"] / np.log(10),
            linestyle="-" if index < _COLOUR_COUNT else "--",
            linewidth=_LINE_WIDTH * (1 + cover_counts[index]),
            marker="o" if len(rows) < _MIN_UNMARKED_EVIDENCE_POINTS else "",
            label=format_label(", ".join([name, *details]), width=28),
        )
        if secondary_table is not None:
            rows = secondary_table[secondary_table[group] == name]
            ax.plot(rows.iloc[:, 0], rows["log_bf"] / np.log(10), ":", color=line.get_color())
    if len(plotted_curves) < len(curves):
        ax.set_title(f"The strongest {len(plotted_curves)} of {len(curves)}", fontsize="medium")
    if fitted_settings is None:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        for curve_table in [table] if secondary_table is None else [table, secondary_table]:
            _format_prior_scale_axis(
                ax, curve_table.iloc[:, 0], fitted_settings[curve_table.columns[0]]
            )
    _format_evidence_axis(ax)
    ax.set_xlabel(
        format_label(
            x if secondary_table is None else f"{x} (solid), {secondary_table.columns[0]} (dotted)"
        )
    )
    ax.set_ylabel("Inclusion Bayes factor" if group == "term" else "Bayes factor")
    canvas.add_legend(ax, outside=has_multiple_curves)
    return ax


def _count_covering_curves(curves: Sequence[pd.Series]) -> list[int]:
    """Count the later curves that would hide each one. It is drawn wider, so that it shows."""
    values = pd.DataFrame([curve.to_numpy() for curve in curves])
    tolerance = _OVERLAP_FRACTION * (values.max(axis=None) - values.min(axis=None))
    distances = ((values[i + 1 :] - values.iloc[i]).abs().max(axis=1) for i in range(len(values)))
    return [int((distance <= tolerance).sum()) for distance in distances]


def _format_prior_scale_axis(ax: Axes, scales: pd.Series, fitted_scale: float) -> None:
    """Use a logarithmic x axis with decimal labels, and draw a line at `fitted_scale`."""
    if scales.min() <= fitted_scale <= scales.max():
        ax.axvline(fitted_scale, color=GREY, linestyle=":", linewidth=1)
    ax.set_xscale("log")
    is_wide = scales.max() > _WIDE_SCALE_RATIO * scales.min()
    ax.xaxis.set_major_locator(LogLocator(subs=[1] if is_wide else [1, 2, 5]))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())


def _format_evidence_axis(ax: Axes) -> None:
    """Label the y axis in Bayes factors, and draw a line at 1 if it is near the y range."""
    low, high = ax.get_ylim()
    max_distance = _MAX_BASELINE_DISTANCE * (high - low)
    if low - max_distance < 0 < high + max_distance:
        ax.axhline(0, **canvas.REFERENCE_LINE_STYLE)
    elif canvas.has_too_few_ticks(low, high):
        ax.set_ylim(np.floor(low) - _TICK_MARGIN, np.ceil(high) + _TICK_MARGIN)
    canvas.format_bayes_factor_axis(ax.yaxis)


def plot_probability_curves(table: pd.DataFrame, unit: str, quantity: str, ax: Axes | None) -> Axes:
    """Plot the rates of compelling and misleading evidence against n, ± 2 Monte Carlo errors."""
    ax = canvas.prepare_axes(ax, width=7.8)
    for truth, column, label in [
        ("effect", "evidence_for", "True effect: evidence for it"),
        ("null", "evidence_against", "No effect: evidence against"),
        ("effect", "misleading", "True effect: misleading"),
        ("null", "misleading", "No effect: misleading"),
    ]:
        rows = table[table["truth"] == truth]
        probability = rows[column]
        margin = canvas.ERROR_BAR_MULTIPLE * rows[f"{column}_se"]
        color = BLUE if truth == "effect" else ORANGE
        ax.plot(
            rows["n"],
            probability,
            color=color,
            linestyle="--" if column == "misleading" else "-",
            marker="o" if len(rows) < _MIN_UNMARKED_PROBABILITY_POINTS else "",
            markersize=4,
            label=label,
        )
        ax.fill_between(
            rows["n"], probability - margin, probability + margin, color=color, **canvas.BAND_STYLE
        )
    ax.set(xlabel=unit, ylabel=quantity, ylim=(-0.02, 1.02))
    canvas.add_legend(ax, outside=True)
    return ax
