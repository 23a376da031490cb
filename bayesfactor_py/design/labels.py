"""Normalise labels and infer their order: "500 mg" before "1000 mg", "no" before "yes"."""

import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\u200b\ufeff"))
# A hyphen is a minus only where it cannot be joining two parts of a name.
_NUMERAL = re.compile(r"((?:(?<![^\s(=])[-−])?(?:[0-9]*\.)?[0-9]+(?:e[-+][0-9]{1,3})?)")
_DIGITS = re.compile(r"([0-9]+)")
_AMBIGUOUS_COMMA = re.compile(r"[0-9],[0-9]")  # a decimal comma, or grouped thousands
# A number, and its divisor if it is a fraction or a ratio. A leading zero marks a date or a time.
_QUOTIENT = re.compile(
    r"([0-9]*\.?[0-9]+)(?:\s*(?:[/⁄:]|in)\s*((?:0?\.0*)?[1-9][0-9]*(?:\.[0-9]+)?))?"
)
# Dates, and clock times other than 1:10 to 1:59, which are also dilutions.
_DATE_OR_TIME = re.compile(
    r"[0-9]/[0-9]+/[0-9]|(?<![0-9])(?:(?:19|20)[0-9]{2}/|(?!1:[1-5])[0-9]{1,2}:[0-5][0-9](?![0-9]))"
)
_CLOCK_OR_SLASH = re.compile(r"[0-9](?:/|:[0-5][0-9](?![0-9]))")
ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}(-[0-9]{2}([ T][0-9:.]+)?)?")
_NEGATIVE_POSITIVE = [("no", "yes"), ("n", "y"), ("false", "true")]
_FLOAT_DIGITS = 12  # later digits are rounding error, as in 0.1 + 0.2 or 10.1 - 10
_MAX_ROUNDED_FLOAT = 1e6  # a larger float may be an id or a timestamp, which needs every digit
_MAX_STATED_LEVELS = 2000  # more levels are ids, whose numerals are not parsed for an order


def clean_label(value: object) -> str:
    """Convert `value` to NFC text, without invisible characters or surrounding whitespace."""
    if isinstance(value, float) and abs(value) < _MAX_ROUNDED_FLOAT:
        value = float(f"{value:.{_FLOAT_DIGITS}g}")
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return unicodedata.normalize("NFC", str(value)).translate(_INVISIBLE_CHARACTERS).strip()


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Sort `labels` by their numerals if those define an order, otherwise by natural sort."""
    ordered = sorted(labels, key=_get_collation_key)
    return sort_by_numerals(ordered) or ordered


def _get_collation_key(label: str) -> tuple[list[tuple[int, str]], str, str]:
    """Return a natural sort key in which accents and letter case only break ties, as in R."""
    folded = unicodedata.normalize("NFD", label.casefold())
    unaccented = "".join(letter for letter in folded if not unicodedata.combining(letter))
    # Text and digits alternate. Without leading zeros, a longer numeral is a larger number.
    parts = [
        (len(part.lstrip("0")), part.lstrip("0")) if index % 2 else (0, part)
        for index, part in enumerate(_DIGITS.split(unaccented))
    ]
    return parts, folded, label.swapcase()


def sort_by_numerals(labels: Sequence[str]) -> list[str] | None:
    """Sort `labels` that differ only in consistently ordered numerals; otherwise return None."""
    if len(labels) > _MAX_STATED_LEVELS or any(map(_AMBIGUOUS_COMMA.search, labels)):
        return None
    if all(map(ISO_DATE.fullmatch, labels)):
        return sorted(labels)
    parts = [_NUMERAL.split(label) for label in labels]
    # A plural, as in "1 day" and "2 days", is the same unit.
    units = {"".join(filter(str.isalpha, "".join(p[::2]))).casefold().rstrip("s") for p in parts}
    numbers = [[Decimal(numeral.replace("−", "-")) for numeral in p[1::2]] for p in parts]
    if len(units) != 1 or not all(numbers) or len(set(map(tuple, numbers))) < len(labels):
        return None
    order = sorted(range(len(labels)), key=numbers.__getitem__)
    for position in range(1, max(map(len, numbers))):
        column = [numbers[index][position] for index in order if position < len(numbers[index])]
        if column != sorted(column):  # as in a date whose format is unknown
            return None
    ordered = [labels[index] for index in order]
    return None if _has_unsorted_quotients(ordered) else ordered


def _has_unsorted_quotients(labels: Sequence[str]) -> bool:
    """Return whether `labels` has fractions or ratios that are not in increasing order of value."""
    terms = [_QUOTIENT.findall(label) for label in labels]
    if not any(divisor for label_terms in terms for _, divisor in label_terms):
        return False
    # A time among dilutions, such as "1:00" or "2:15", shows that all of them are times.
    has_time = any(map(_DATE_OR_TIME.search, labels))
    if has_time and all(_CLOCK_OR_SLASH.search(label) for label in labels):
        return False
    values = [
        [Decimal(number) / Decimal(divisor or 1) for number, divisor in label_terms]
        for label_terms in terms
    ]
    return values != sorted(values)


def is_negative_positive(labels: Sequence[str]) -> bool:
    """Return whether `labels` is (no, yes), (n, y) or (false, true), ignoring case."""
    return tuple(label.casefold() for label in labels) in _NEGATIVE_POSITIVE


def is_letter_sequence(labels: Sequence[str]) -> bool:
    """Return whether `labels` is a, b, c and so on, with an optional common prefix."""
    parts = [re.fullmatch(r"(.*[\W_])?([a-z])", label.casefold()) for label in labels]
    matches = [match for match in parts if match]
    letters = "".join(match[2] for match in matches)
    has_one_prefix = len({match[1] for match in matches}) == 1
    return has_one_prefix and letters == string.ascii_lowercase[: len(labels)]
