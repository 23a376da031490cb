"""A lower-triangular heatmap of the Bayes factors for pairs of variables."""

import numpy as np
import pandas as pd
lazy from matplotlib.colors import LinearSegmentedColormap

from bayesfactor_py.formatting import format_log
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.plots import canvas
from bayesfactor_py.plots.canvas import BLUE, ORANGE, Axes, format_label

# The colour map saturates here, so that weak evidence stays distinguishable.
_MAX_COLOUR_LOG10_BF = 2
_WHITE_TEXT_MIN_LOG10_BF = 1.3  # above this, white text has more contrast than black
_MAX_ANNOTATED_VARIABLES = 12  # with more, the cells are too small for numbers
_MAX_TICK_LABELS = 50
_INCHES_PER_CELL = 0.7
_MARGIN_INCHES = (3.0, 1.6)  # for the names and the colour bar
_MAX_SIDE_INCHES = 9.0


def plot_pair_heatmap(pairs: pd.DataFrame, estimate: Array, log_bf: Array, ax: Axes | None) -> Axes:
    """Plot a cell for each row of `pairs`, coloured by `log_bf` and annotated with `estimate`."""
    codes, names = pd.factorize(pairs.to_numpy().T.ravel())
    column, row = np.sort(codes.reshape(2, -1), axis=0)
    size = len(names) - 1  # the first variable has no row, and the last no column
    log10_bf = np.full((size, size), np.nan)
    log10_bf[row - 1, column] = log_bf / np.log(10)

    side = min(_INCHES_PER_CELL * max(size, 3), _MAX_SIDE_INCHES)
    ax = canvas.prepare_axes(ax, side + _MARGIN_INCHES[0], side + _MARGIN_INCHES[1])
    colours = LinearSegmentedColormap.from_list("evidence", [ORANGE, "#F2F2F2", BLUE])
    image = ax.imshow(log10_bf, cmap=colours, vmin=-_MAX_COLOUR_LOG10_BF, vmax=_MAX_COLOUR_LOG10_BF)
    colour_bar = ax.figure.colorbar(image, ax=ax, extend="both", shrink=0.7, label="Bayes factor")
    canvas.format_bayes_factor_axis(colour_bar.ax.yaxis)

    ticks = range(0, size, -(-size // _MAX_TICK_LABELS))
    labels = [format_label(name, width=22, max_lines=1) for name in names]
    ax.set_xticks(ticks, [labels[tick] for tick in ticks], rotation=90)
    ax.set_yticks(ticks, [labels[tick + 1] for tick in ticks])
    if len(names) <= _MAX_ANNOTATED_VARIABLES:
        ax.set_title("Correlation (Bayes factor)", fontsize="medium")
        for x, y, value, evidence in zip(column, row - 1, estimate, log_bf, strict=True):
            text = "–" if np.isnan(evidence) else f"{value:.2f}\n({_format_compact_bf(evidence)})"
            colour = "white" if abs(log10_bf[y, x]) > _WHITE_TEXT_MIN_LOG10_BF else "black"
            ax.text(x, y, text, ha="center", va="center", color=colour, fontsize="small")
    return ax


def _format_compact_bf(log_bf: float) -> str:
    """Format a Bayes factor with two digits, and with no exponent below 1,000."""
    return f"{np.exp(log_bf):.0f}" if 4 < log_bf < np.log(1000) else format_log(log_bf, 2)
