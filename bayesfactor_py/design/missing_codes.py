"""Reject sentinel codes for missing values, such as −99, in a numeric column."""

import numpy as np
import pandas as pd

from bayesfactor_py.design.numeric import is_numeric_column, read_numbers
from bayesfactor_py.errors import DataError
from bayesfactor_py.numerics.arrays import Array

_DISTANT_CODES = (-9999, -999, -99, -98, -88, -77, 77, 88, 97, 98, 99, 888, 998, 999, 9999)
_NEARBY_CODES = (-9, 9)  # which counts and difference scores can also reach
_MAX_CODE_FRACTION = 0.25  # of the rows: a value that is more common is a measurement
_MIN_ROW_COUNT = 10  # with fewer rows, the range of the other values is unreliable
_MIN_SCALE_ROWS = 30  # with fewer rows, 1 in 50 samples of small counts is a false positive
_MAX_RATING = 10
_MIN_ENDPOINT_COUNT = 4  # rows at a rating scale's endpoint; a count's tail has only one or two
# The gap from the other values to a code, in multiples of their range. A normal or exponential
# sample almost never has a gap of 5; a power law's maximum often does, but is seldom tied.
_MIN_GAP_RATIO = 5
_MIN_LONG_TAIL_GAP_RATIO = 50
_LONG_TAIL_FRACTION = 0.75  # of the range, from the median to the endpoint; 0.5 if symmetric
_MIN_MAGNITUDE_RATIO = 3  # of a code to the other values: 97 is a real score among 99.5s and 100s
_MIN_SIGN_RATIO = 4  # of the 1s to the −1s: a difference of two binary scores has many of each
_MAX_MINUS_ONE_FRACTION = 0.1  # of the rows: a more common −1 is a category, such as "worse"


def check_no_missing_codes(values: Array, name: str, *, remedy: str = "") -> None:
    """Reject `_DISTANT_CODES` and, given a `remedy` for real values, `_NEARBY_CODES` too."""
    codes = _DISTANT_CODES + _NEARBY_CODES if remedy else _DISTANT_CODES
    _check_codes(values, codes, name, remedy or "change the unit, as in x / 10")


def _check_codes(values: Array, codes: tuple[int, ...], name: str, remedy: str) -> None:
    if not np.fmax.reduce(np.abs(values), initial=0) >= min(map(abs, codes)):
        return
    is_candidate = np.isin(values, codes)
    if not is_candidate.any():
        return
    other_values = values[~is_candidate & ~np.isnan(values)]
    candidate_count = np.count_nonzero(is_candidate)
    row_count = len(other_values) + candidate_count
    if row_count < _MIN_ROW_COUNT or candidate_count > _MAX_CODE_FRACTION * row_count:
        return
    for code in sorted(np.unique(values[is_candidate]).tolist(), key=abs, reverse=True):
        is_other = ~np.isnan(values) & ~np.isin(values, (code, *_DISTANT_CODES))
        if _is_out_of_range(code, int(np.count_nonzero(values == code)), values[is_other]):
            raise _build_code_error(values, code, other_values, name, remedy)


def check_no_missing_levels(column: pd.Series, name: str) -> None:
    """Reject missing-value codes in a numeric `column` that is read as a factor."""
    if not is_numeric_column(column):
        return
    values = read_numbers(column, name)
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(levels) < 2 or np.ptp(counts) == 0:  # the levels of a balanced design are all real
        return
    # 9 is a plausible level after 1 and 3, but not after consecutive group codes.
    is_consecutive = (np.diff(levels[~np.isin(levels, _DISTANT_CODES + _NEARBY_CODES)]) == 1).all()
    codes = _DISTANT_CODES + _NEARBY_CODES if is_consecutive else _DISTANT_CODES
    _check_codes(values, codes, name, "use .astype('category')")


def check_no_minus_one_code(values: Array, name: str, remedy: str) -> None:
    """Reject a rare −1 in a response whose other values are 0 and 1, or 1 and 2."""
    if np.fmin.reduce(values, initial=0) != -1:
        return
    other_values = values[values > -1]
    code_count = np.count_nonzero(values == -1)
    if (
        np.unique(other_values).tolist() in ([0, 1], [1, 2])
        and code_count <= _MAX_MINUS_ONE_FRACTION * (code_count + len(other_values))
        and np.count_nonzero(other_values) >= _MIN_SIGN_RATIO * code_count
    ):
        raise _build_code_error(values, -1, other_values, name, remedy)


def _build_code_error(
    values: Array, code: float, other_values: Array, name: str, remedy: str
) -> DataError:
    row = int(np.argmax(values == code))
    return DataError(
        f"{name!r} has the value {code:g} in row {row} (counting from 0), outside the range of its "
        f"other values ({other_values.min():g} to {other_values.max():g}), so it looks like a code "
        f"for a missing value. Use .replace({code:g}, numpy.nan), or read the file again with "
        f"na_values=; if it is real, {remedy}."
    )


def _is_isolated(code: float, code_count: int, other_values: Array) -> bool:
    """Return whether `code` is too far from `other_values` to belong to their tail."""
    if abs(code) <= _MIN_MAGNITUDE_RATIO * np.abs(other_values).max():
        return False
    endpoint = other_values.max() if code > 0 else other_values.min()
    span = np.ptp(other_values)
    has_long_tail = abs(endpoint - np.median(other_values)) > _LONG_TAIL_FRACTION * span
    min_ratio = _MIN_LONG_TAIL_GAP_RATIO if has_long_tail and code_count == 1 else _MIN_GAP_RATIO
    return bool(abs(code - endpoint) > min_ratio * span)


def _is_out_of_range(code: float, code_count: int, other_values: Array) -> bool:
    low, high = other_values.min(), other_values.max()
    is_rating = (other_values == np.rint(other_values)).all() and max(-low, high) <= _MAX_RATING
    if code in _DISTANT_CODES:
        return bool(is_rating or code < 0 <= low or _is_isolated(code, code_count, other_values))
    endpoint = high if code > 0 else low
    gap = np.sign(code) * (code - endpoint)
    if not is_rating or np.count_nonzero(other_values == endpoint) < _MIN_ENDPOINT_COUNT:
        return False
    # A count may skip a few values by chance, but seldom where it has no 0 and skips no others.
    is_complete_scale = (
        low == 1 and len(np.unique(other_values)) == high and len(other_values) >= _MIN_SCALE_ROWS
    )
    return bool(gap > high - low or (is_complete_scale and gap >= 2))
