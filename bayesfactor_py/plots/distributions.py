"""Plots of the distributions of effects and of residuals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.plots import canvas
from bayesfactor_py.plots.canvas import BLUE, GREY, Axes, format_label

# Trim the extreme draws, so that one long tail does not compress every violin.
_VIOLIN_QUANTILES = np.linspace(0.002, 0.998, 500)
_INCHES_PER_VIOLIN = 0.28
_HORIZONTAL_MARGIN_INCHES = 1.5  # for the axis
_VERTICAL_MARGIN_INCHES = 1.1

_MAX_RESIDUALS = 3000  # additional points would only overlap


def plot_violins(
    labels: Sequence[str], draws: Array, quantity: str, ax: Axes | None, *, column_name: str
) -> Axes:
    """Plot a violin, quartiles and median for each column of `draws` (Dyjas et al., Figure 2)."""
    width = _HORIZONTAL_MARGIN_INCHES + _INCHES_PER_VIOLIN * len(labels)
    ax = canvas.prepare_axes(ax, width=max(width, 4.5), height=4.6)
    positions = np.arange(len(labels))
    trimmed_draws = np.quantile(draws, _VIOLIN_QUANTILES, axis=0)
    parts: dict[str, Any] = ax.violinplot(trimmed_draws, positions, widths=0.85, showextrema=False)
    for body in parts["bodies"]:
        body.set(facecolor=BLUE, alpha=0.4)
    lower, median, upper = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    ax.vlines(positions, lower, upper, color="black", linewidth=2.5)
    ax.scatter(positions, median, s=12, color="white", edgecolors="black", linewidths=0.6, zorder=3)
    ax.axhline(0, linestyle="--", **canvas.REFERENCE_LINE_STYLE)
    ax.set_xticks(
        positions, [format_label(label, width=22, max_lines=1) for label in labels], rotation=90
    )
    ax.set(xlabel=format_label(column_name), ylabel=quantity, xlim=(-0.7, len(labels) - 0.3))
    return ax


def plot_level_densities(
    name: str, grid: Array, priors: Array, posteriors: Mapping[str, Array], ax: Axes | None
) -> Axes:
    """Plot each level's posterior and its row of `priors`. Equal priors are drawn once."""
    ax = canvas.prepare_axes(ax, width=7.6)
    is_shared = np.allclose(priors, priors[0], atol=0)
    if is_shared:
        prior_options = canvas.label_prior(priors[0], np.array(list(posteriors.values())))
        ax.plot(grid, priors[0], color=GREY, linestyle="--", **prior_options)
    for (level, posterior), prior in zip(posteriors.items(), priors, strict=True):
        (line,) = ax.plot(grid, posterior, linewidth=2, label=format_label(level, width=26))
        if not is_shared:
            label = format_label(f"Prior of {level}", width=26)
            ax.plot(grid, prior, color=line.get_color(), linestyle="--", label=label)
    ax.set(xlabel=format_label(name), ylabel="Density", xlim=(grid[0], grid[-1]))
    ax.set_ylim(bottom=0)
    canvas.add_legend(ax, outside=True)
    return ax


def plot_intervals(
    labels: Sequence[str], table: pd.DataFrame, quantity: str, ax: Axes | None
) -> Axes:
    """Plot the mean and credible interval of each row of `table`, with the first on top."""
    tick_labels = [format_label(label, width=44, max_lines=2) for label in labels]
    height = _VERTICAL_MARGIN_INCHES + canvas.compute_rows_height(tick_labels, row_height=0.26)
    ax = canvas.prepare_axes(ax, width=6.8, height=height)
    positions = np.arange(len(labels))
    ax.axvline(0, linestyle="--", **canvas.REFERENCE_LINE_STYLE)
    ax.hlines(positions, table["lower"], table["upper"], color=BLUE, linewidth=2)
    ax.plot(table["mean"], positions, "o", color=BLUE, markersize=5)
    canvas.label_rows(ax, tick_labels)
    ax.set(xlabel=format_label(quantity), ylabel="Term and level")
    return ax


def _scale_residuals(residuals: Array, is_quantile: bool) -> tuple[Array, str]:
    """Return the values to plot, and their name. A quantile residual's spread is a diagnostic."""
    if is_quantile:
        return residuals, "Quantile residual"
    return (residuals - residuals.mean()) / (residuals.std() or 1), "Standardised residual"


def plot_normal_quantiles(residuals: Array, ax: Axes | None, *, is_quantile: bool) -> Axes:
    """Plot standardised residuals against normal quantiles, thinning a large sample's centre."""
    ax = canvas.prepare_axes(ax, width=4.8, height=4.6)
    residual_count = len(residuals)
    expected = ndtri((np.arange(residual_count) + 0.5) / residual_count)
    observed, name = _scale_residuals(np.sort(residuals), is_quantile)
    evenly_spaced = np.linspace(expected[0], expected[-1], _MAX_RESIDUALS)
    plotted_indices = np.unique(np.searchsorted(expected, evenly_spaced))
    ax.axline((0, 0), slope=1, **canvas.REFERENCE_LINE_STYLE)
    ax.plot(expected[plotted_indices], observed[plotted_indices], ".", color=BLUE, alpha=0.7)
    ax.set(xlabel="Normal quantile", ylabel=name)
    return ax


def plot_residuals_by_fitted(
    fitted: Array, residuals: Array, ax: Axes | None, *, is_quantile: bool
) -> Axes:
    """Plot standardised residuals against `fitted`, thinning a large sample's small residuals."""
    ax = canvas.prepare_axes(ax)
    standardised, name = _scale_residuals(residuals, is_quantile)
    evenly_spaced = np.linspace(0, len(fitted) - 1, _MAX_RESIDUALS).round().astype(int)
    plotted_indices = np.union1d(
        evenly_spaced, np.abs(standardised).argsort()[-_MAX_RESIDUALS // 30 :]
    )
    ax.axhline(0, **canvas.REFERENCE_LINE_STYLE)
    ax.plot(fitted[plotted_indices], standardised[plotted_indices], ".", color=BLUE, alpha=0.5)
    ax.set(xlabel="Fitted value", ylabel=name)
    return ax
