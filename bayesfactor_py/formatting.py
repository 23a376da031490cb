"""Format numbers and lists as text. This is the only module that rounds values."""

import math
from collections.abc import Iterable, Sequence

_MAX_FIXED_POINT_LOG = 9  # values from about 0.0001 to 8,000 are written without an exponent
_MIN_FIXED_POINT_WIDTH = 1e-9  # the bounds of a narrower interval use general (.3g) format
_MAX_EXTRA_DECIMALS = 5  # a value that needs more decimals beyond the interval's uses an exponent
_MIN_DISPLAYED_ERROR = 5e-5  # a smaller error would round to 0.00%


def format_log(log_value: float, digits: int = 4) -> str:
    """Format exp(log_value) to `digits` significant digits.

    Examples of the output are "10.51", "3.184e+16" and "4.545e+357346".
    """
    if not math.isfinite(log_value):
        return "0" if log_value < 0 else str(log_value)
    if abs(log_value) < _MAX_FIXED_POINT_LOG:
        return f"{math.exp(log_value):.{digits}g}"
    log10_value = log_value / math.log(10)
    exponent = math.floor(log10_value)
    # A mantissa of 9.9999 rounds up to 1.000e+01, and carries into the exponent.
    mantissa, carry = f"{10 ** (log10_value - exponent):.{digits - 1}e}".split("e")
    return f"{mantissa}e{exponent + int(carry):+03d}"


def format_error(error: float) -> str:
    """Format a proportional error as a percentage."""
    if math.isnan(error):
        return "±NA"
    if error == 0:
        return "±0%"
    if error < _MIN_DISPLAYED_ERROR:
        return "±<0.01%"
    return f"±{100 * error:.2f}%"


def join_truncated(items: Sequence[str], max_items: int, *, separator: str = ", ") -> str:
    """Join the first `max_items` items, and append an ellipsis if any are omitted."""
    joined = separator.join(items[:max_items])
    return f"{joined}{separator}..." if len(items) > max_items else joined


def join_with_and(items: Sequence[str]) -> str:
    """Join items as an English list: "a", "a and b", "a, b, and c"."""
    if len(items) <= 2:
        return " and ".join(items)
    return f"{', '.join(items[:-1])}, and {items[-1]}"


def format_estimate(
    value: float, lower: float, upper: float, *, level: float = 0.95, unit: str = ""
) -> str:
    """Format an estimate and its credible interval, such as "0.45, 95% CrI [0.12, 0.79]"."""
    value_text, lower_text, upper_text = format_to_common_precision(
        [value, lower, upper], upper - lower
    )
    value_text = f"{value_text} {unit}".rstrip()
    return f"{value_text}, {100 * level:g}% CrI [{lower_text}, {upper_text}]"


def format_to_common_precision(values: Iterable[float], width: float) -> list[str]:
    """Format `values` to the decimal places at which `width` has two or three digits.

    `width` is the width of an interval. A value that is small relative to it keeps two significant
    digits.
    """
    if not _MIN_FIXED_POINT_WIDTH < width < 1 / _MIN_FIXED_POINT_WIDTH:
        return [f"{value:.3g}" for value in values]
    decimals = max(1 - math.floor(math.log10(width / 2)), 0)
    texts = []
    for value in values:
        value_decimals = (
            decimals if not value else max(decimals, 1 - math.floor(math.log10(abs(value))))
        )
        needs_exponent = value_decimals > decimals + _MAX_EXTRA_DECIMALS
        texts.append(f"{value:.1e}" if needs_exponent else f"{value + 0.0:.{value_decimals}f}")
    return texts
