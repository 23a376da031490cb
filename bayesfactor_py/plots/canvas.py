"""Shared plotting utilities: axes, colours, label escaping and the Bayes factor axis."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

lazy import matplotlib.axes
lazy from matplotlib import pyplot
lazy from matplotlib.axis import Axis
lazy from matplotlib.ticker import FixedLocator, FuncFormatter, Locator, MaxNLocator

from bayesfactor_py.numerics.arrays import Array

# A type alias is evaluated on first use, so reading a signature does not import matplotlib.
type Axes = matplotlib.axes.Axes

# Okabe and Ito's blue and orange, which colour-blind readers can tell apart.
BLUE = "#0072B2"
ORANGE = "#D55E00"
GREY = "#666666"

REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "black", "linewidth": 0.8}
BAND_STYLE: dict[str, Any] = {"alpha": 0.15, "linewidth": 0}
ERROR_BAR_MULTIPLE = 2  # standard errors on each side, for about 95%

_MIN_VISIBLE_FRACTION = 0.01  # of the axis; a lower curve merges with its spine
_LINE_FILL_FRACTION = 0.85  # mean for text that wraps between words
_ELLIPSIS = " … "
_INCHES_PER_EXTRA_LINE = 0.16
_ROW_MARGIN = 0.6  # in rows: half a row, plus padding

# In log10 units. Bayes factors above 1,000 are labelled as powers of ten, so their ticks must be at
# integer exponents.
_MAX_DECIMAL_LOG10 = 3.5
_NARROW_SPAN = 2.5  # a narrower axis may contain only two integer exponents


def prepare_axes(ax: Axes | None, width: float = 6.4, height: float = 4.2) -> Axes:
    """Return `ax`, or new axes of `width` by `height` inches, without top and right spines."""
    if ax is None:
        _, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def format_label(text: object, width: int = 48, max_lines: int = 3) -> str:
    """Abbreviate and wrap `text`, and escape it so that matplotlib does not parse mathtext."""
    text = str(text)
    max_length = int(_LINE_FILL_FRACTION * width * max_lines)
    if len(text) > max(max_length, width):
        # Similar labels usually differ at the end, so keep more of the tail than of the head.
        head_length = max_length // 3
        tail_length = 2 * max_length // 3 - len(_ELLIPSIS)
        text = text[:head_length] + _ELLIPSIS + text[-tail_length:]
    wrapped = textwrap.fill(text, width).replace("$", r"\$")
    # A legend would skip a label that starts with an underscore.
    return f" {wrapped}" if wrapped.startswith("_") else wrapped


def compute_rows_height(texts: Sequence[str], row_height: float) -> float:
    """Return the height in inches of a row per label, given `row_height` for a one-line row."""
    extra_lines = max((text.count("\n") for text in texts), default=0)
    return len(texts) * (row_height + _INCHES_PER_EXTRA_LINE * extra_lines)


def label_rows(ax: Axes, texts: Sequence[str]) -> None:
    """Label the rows at y = 0, 1, 2, ..., with the first on top."""
    ax.set_yticks(range(len(texts)), texts)
    ax.set_ylim(len(texts) - 1 + _ROW_MARGIN, -_ROW_MARGIN)


def annotate_rows(ax: Axes, texts: Sequence[str]) -> None:
    """Write `texts` in the right margin, beside the rows at y = 0, 1, 2, ..."""
    right_axis = ax.secondary_yaxis("right")
    right_axis.set_yticks(range(len(texts)), texts)
    right_axis.tick_params(length=0, labelsize="small")
    right_axis.spines["right"].set_visible(False)


def format_bayes_factor_axis(axis: Axis) -> None:
    """Label an axis whose coordinates are log10 Bayes factors, which cannot overflow."""
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(_make_tick_locator(low, high))
    axis.set_major_formatter(FuncFormatter(lambda power, _: _format_tick_label(power)))


def has_too_few_ticks(low: float, high: float) -> bool:
    """Return whether the log10 range `low` to `high` needs integer ticks but has too few."""
    return high - low < _NARROW_SPAN and max(-low, high) > _MAX_DECIMAL_LOG10


def _make_tick_locator(low: float, high: float) -> Locator:
    if high - low >= _NARROW_SPAN or max(-low, high) >= _MAX_DECIMAL_LOG10:
        return MaxNLocator(nbins=7, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
    above_one = [
        power + math.log10(multiple)
        for power in range(math.ceil(_MAX_DECIMAL_LOG10))
        for multiple in _select_tick_multiples(high - low)
    ]
    ticks = {*above_one, *(-tick for tick in above_one)}
    visible_ticks = sorted(tick for tick in ticks if low <= tick <= high)
    return FixedLocator(visible_ticks) if len(visible_ticks) > 1 else MaxNLocator(nbins=4)


def _select_tick_multiples(span: float) -> Sequence[float]:
    """Return the tick multiples per decade that give about five ticks over `span` decades."""
    if span > 1.2:
        return (1, 3)
    if span > 0.5:
        return (1, 2, 3, 5)
    return (1, 1.2, 1.5, 2, 3, 4, 5, 7)


def _format_tick_label(power: float) -> str:
    if abs(power) > _MAX_DECIMAL_LOG10:
        return f"$10^{{{power:.0f}}}$"
    if power < 0:
        return f"1/{_format_tick_label(-power)}"
    return f"{10**power:.3g}".replace("1e+03", "1000")


def add_legend(ax: Axes, *, outside: bool = False, title: str | None = None) -> None:
    """Add a frameless legend, beside the axes if `outside`, so that it covers no curves."""
    location_options: dict[str, Any] = (
        {"loc": "upper left", "bbox_to_anchor": (1, 1)} if outside else {}
    )
    ax.legend(frameon=False, fontsize="small", title=title, **location_options)


def label_prior(prior: Array, posterior: Array) -> dict[str, Any]:
    """Return a prior curve's options, which keep it visible where it lies along the axis."""
    is_flat = prior.max() < _MIN_VISIBLE_FRACTION * posterior.max()
    label = "Prior (near zero)" if is_flat else "Prior"
    return {"label": label, "zorder": 3, "clip_on": not is_flat, "linewidth": 2 if is_flat else 1.5}


def add_caption(ax: Axes, text: str) -> Axes:
    """Add `text`, the source of the plotted values, in small type above any title."""
    title_gap = "\n\n" if ax.get_title() else ""
    ax.set_title(text.capitalize() + title_gap, loc="left", fontsize="small", color=GREY)
    return ax
