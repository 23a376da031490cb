"""Reject labels that are probably misread numbers, missing values or duplicates."""

import html
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.numeric import NUMBERS_REMEDY, find_non_number, is_parsed_as_number
from bayesfactor_py.errors import DataError
from bayesfactor_py.numerics.arrays import Ints, Mask

MAX_NUMERIC_LEVELS = 10  # a numeric column with more distinct values is treated as continuous
TOTAL_LABELS = ("total", "totals", "grand total", "sum")

# A number as a spreadsheet may show it: with a currency, a decimal comma or grouped thousands.
_NUMBER = re.compile(r"[-+−]?[$€£]?\s?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?\s?[%$€£]?")
_INTEGER = re.compile(r"[-+]?\d+")
# "#DIV/0!", "#NAME?" and their translations; "Err:502"; a cell too narrow for its number.
_SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[A-ZÀ-ÞА-Я/0_]{3,}[!?]|#N/[AD]|#NV|Err:\d{3}|#{4,}")
# Markup in pasted labels: ANSI colour codes, HTML style tags and Markdown bold.
_MARKUP = re.compile(r"\x1b\[[\d;]*m|</?(?:b|i|u|p|br|em|strong|span|div)\b[^<>]*>")
_BOLD = re.compile(r"\*\*([^*]+)\*\*")
_MISSING_MARKERS = (".", "-", "?", "NA", "N/A", "n/a", "NaN", "NULL", "null")
_STRINGIFIED_NULLS = ("nan", "<NA>")  # missing values after .astype(str)

# In a column of numbers, a non-numeric label is a typo if it occurs in one row, or in up to
# _MAX_TYPO_ROWS rows when the median numeric level is _LEVEL_TO_TYPO_RATIO times as frequent.
_MAX_TYPO_ROWS = 3
_LEVEL_TO_TYPO_RATIO = 5
_MAX_NON_NUMERIC_FRACTION = 1 / 3  # of the levels


def check_text_labels(codes: Ints, labels: Sequence[str], name: str) -> None:
    """Validate the `labels` of a text column; `codes` has each row's index into them."""
    levels = list(dict.fromkeys(filter(None, labels)))
    _check_spreadsheet_errors(levels, name)
    _check_near_duplicates(levels, name)
    _check_total_row(codes, labels, name)


def _check_spreadsheet_errors(levels: Sequence[str], name: str) -> None:
    if error := next(filter(_SPREADSHEET_ERROR.fullmatch, levels), None):
        raise DataError(
            f"{name!r} holds {error!r}, which is a spreadsheet's error. Correct it, or read the "
            "file again with na_values=; if it is a level, use .astype('category')."
        )


def _check_near_duplicates(levels: Sequence[str], name: str) -> None:
    """Reject two labels that are equal after `_normalise_label`."""
    level_by_key: dict[str, str] = {}
    for level in levels:
        first_variant = level_by_key.setdefault(_normalise_label(level), level)
        if first_variant != level:
            difference = (
                "letter case"
                if first_variant.casefold() == level.casefold()
                else "how they were typed"
            )
            raise DataError(
                f"{name!r} has the labels {first_variant!r} and {level!r}, which differ only by "
                f"{difference}. If they mean the same, use .str.lower() or .replace(); if not, "
                ".astype('category')."
            )


def _normalise_label(label: str) -> str:
    """Normalise `label`'s markup, letter case, whitespace and trailing full stop."""
    plain = _BOLD.sub(r"\1", _MARKUP.sub("", label)) or label
    folded = unicodedata.normalize("NFKC", html.unescape(plain)).casefold()
    return " ".join(folded.removesuffix(".").split())


def _check_total_row(codes: Ints, labels: Sequence[str], name: str) -> None:
    last_code = codes[-1]
    if (
        last_code >= 0
        and labels[last_code].casefold() in TOTAL_LABELS
        and np.count_nonzero(codes == last_code) == 1
    ):
        raise DataError(
            f"The last row has {labels[last_code]!r} under {name!r}, so it looks like a row of "
            "totals. Drop it with data[:-1]; if it is real, use .astype('category')."
        )


def check_not_numbers(factor: Factor, name: str, *, could_be_covariate: bool) -> None:
    """Reject text labels that appear to be numbers accidentally read as text."""
    is_number = np.array([bool(_NUMBER.fullmatch(level)) for level in factor.levels], bool)
    non_numeric = [
        level for level, number in zip(factor.levels, is_number, strict=True) if not number
    ]
    _check_missing_markers(non_numeric, int(is_number.sum()), name)
    _check_typos(factor, is_number, name)
    # Among plain numbers, one with a decimal comma is also a typo.
    _check_typos(factor, is_parsed_as_number(factor.levels), name)
    is_mostly_numeric = len(non_numeric) <= _MAX_NON_NUMERIC_FRACTION * len(factor.levels)
    if is_mostly_numeric and _is_probably_continuous(factor, could_be_covariate=could_be_covariate):
        raise DataError(
            f"{name!r} holds numbers stored as text, such as {find_non_number(factor.levels)!r}. "
            f"{NUMBERS_REMEDY}; or write C({name}) if they are labels."
        )


def _check_missing_markers(non_numeric: Sequence[str], numeric_level_count: int, name: str) -> None:
    markers = [label for label in non_numeric if label in _STRINGIFIED_NULLS]
    # With other non-numeric labels present, "-" or "NA" may be a real level.
    if len(non_numeric) == 1 and non_numeric[0] in _MISSING_MARKERS and numeric_level_count > 1:
        markers.append(non_numeric[0])
    if markers:
        raise DataError(
            f"{name!r} has the label {markers[0]!r}, which looks like a missing value. Replace it "
            f"by NaN, or read the file again with na_values=; if it is a level, write C({name})."
        )


def _check_typos(factor: Factor, is_number: Mask, name: str) -> None:
    """Reject a rare non-numeric label among numbers. A frequent one, like "placebo", is a level."""
    row_counts = np.bincount(factor.codes[factor.codes >= 0], minlength=len(factor.levels))
    if row_counts[is_number].sum() <= row_counts[~is_number].sum():
        return
    max_typo_rows = np.clip(
        np.median(row_counts[is_number]) / _LEVEL_TO_TYPO_RATIO, 1, _MAX_TYPO_ROWS
    )
    is_typo = ~is_number & (row_counts <= max_typo_rows)
    if is_typo.any():
        code = int(is_typo.argmax())
        row = int(np.argmax(factor.codes == code))
        raise DataError(
            f"{name!r} holds numbers, but has {factor.levels[code]!r} in row {row} (counting from "
            f"0). Correct it, or replace it by NaN; if it is a level, write C({name})."
        )


def _is_probably_continuous(factor: Factor, *, could_be_covariate: bool) -> bool:
    """Return whether numeric labels appear to be measurements, rather than codes or ids."""
    if len(factor.levels) <= MAX_NUMERIC_LEVELS:
        return could_be_covariate and any("," in level for level in factor.levels)
    if not all(map(_INTEGER.fullmatch, factor.levels)):
        return True
    is_mostly_unique = 2 * len(factor.levels) > len(factor.codes)
    has_blank = bool(factor.codes.min() < 0)  # enough to make pandas read integers as text
    return could_be_covariate and (is_mostly_unique or has_blank)
