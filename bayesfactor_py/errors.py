"""The errors and warnings that the package raises."""

import os
import re
import warnings
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

from bayesfactor_py.formatting import join_truncated

MAX_SUGGESTION_CANDIDATES = 200  # difflib is too slow for every label of a large table

_MAX_CHOICES_SHOWN = 12
_MIN_SIMILARITY = 0.45  # difflib's default of 0.6 would miss a typo in a two-letter name
_MAX_COMPARED_LENGTH = 200  # characters; the comparison takes quadratic time


class BayesFactorError(ValueError):
    """Base class of every error raised for bad input."""


class FormulaError(BayesFactorError):
    """A formula or a restriction cannot be parsed."""


class DataError(BayesFactorError):
    """The data are invalid for the requested analysis."""


class TooLargeError(BayesFactorError):
    """The job has too many models, or cannot fit in memory."""


class UnknownNameError(BayesFactorError, KeyError):
    """A column, term, level, label or option does not exist."""

    __str__ = BayesFactorError.__str__  # KeyError would put the whole message in quotes


class UnknownArgumentError(UnknownNameError, TypeError):
    """A function received an unexpected keyword argument."""


class AccuracyWarning(UserWarning):
    """A result did not reach the requested tolerance; it reports the error actually achieved."""


def build_unknown_name_error(
    name: object, valid_names: Iterable[object], description: str
) -> UnknownNameError:
    """Build the error for a `name` that is not in `valid_names`, suggesting the closest match."""
    names = [str(candidate) for candidate in valid_names]
    closest_match = _find_closest_match(str(name), names)
    hint = "" if closest_match is None else f" Did you mean {closest_match!r}?"
    choices = join_truncated([repr(candidate) for candidate in names], _MAX_CHOICES_SHOWN) or "none"
    return UnknownNameError(f"Unknown {description} {name!r}.{hint} The choices are: {choices}.")


def _find_closest_match(name: str, candidates: Sequence[str]) -> str | None:
    """Return the candidate most similar to `name`, ignoring case, or None if none is similar."""
    candidates_by_key = {candidate.casefold().strip(): candidate for candidate in candidates}
    query = name.casefold().strip()[:_MAX_COMPARED_LENGTH]
    matches = get_close_matches(query, candidates_by_key, n=1, cutoff=_MIN_SIMILARITY)
    return candidates_by_key[matches[0]] if matches else None


def build_unknown_column_error(name: str, columns: Sequence[str]) -> UnknownNameError:
    """Build the error for an unknown column, with a hint if the file appears to be misparsed."""
    message = str(build_unknown_name_error(name, columns, "column"))
    is_one_column = len(columns) == 1
    unnamed_count = sum(
        column.startswith("Unnamed: ") for column in columns
    )  # pandas' name for a blank header
    if is_one_column and (separator := re.search(r"[;\t|,]", columns[0])):
        message += f" The file was read as one column: read it again with sep={separator[0]!r}."
    elif is_one_column or unnamed_count >= len(columns) / 2:
        message += " If the file has a title above its header, read it again with skiprows=."
    return UnknownNameError(message)


def emit_warning(message: str, category: type[Warning] = UserWarning) -> None:
    """Emit a warning attributed to the first stack frame outside this package."""
    warnings.warn(message, category, skip_file_prefixes=(f"{Path(__file__).parent}{os.sep}",))
