"""Parse order restrictions, such as "d: 1 = 2 > (3, 4) & a: old > young & x > 0.1"."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import islice, pairwise, product
from typing import NamedTuple

import numpy as np

from bayesfactor_py.errors import FormulaError, build_unknown_name_error
from bayesfactor_py.numerics.arrays import has_zero_sum

Cell = tuple[str, ...]
"""A level of each factor."""
CellWeights = dict[Cell, float]
"""The coefficients of a linear combination of cell means."""

_QUOTED = r"""`[^`]*`|"[^"]*\""""
_COMPARISON = "[<>]=?|=+"
_SPACED_SIGN = r"\s[-+]\s"
_WEIGHTED_CELL = re.compile(r"(?P<size>[0-9]{1,9}(?:\.[0-9]+)?)\s*\*\s*(?P<cell>.*)", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,9}\.?[0-9]*|\.[0-9]+)")
_MAX_LENGTH = 5000  # characters; the number of comparisons between two lists is quadratic in this
_MAX_CELLS_SEARCHED = 500  # when suggesting the closest match to a misspelt name
_USAGE_HINT = (
    "as in 'd: 1 > 2 > 3', 'a*d: old:1 - old:2 > young:1 - young:2' or, for slopes, 'x > z > 0'"
)


class RestrictionClause(NamedTuple):
    """Linear combinations of cell means, constrained to be positive or zero.

    With no `variables`, a cell is a covariate's name and denotes its standardised slope. The
    empty cell then denotes the constant 1.
    """

    variables: tuple[str, ...]
    inequalities: list[CellWeights]
    equalities: list[CellWeights]


def parse_restriction(
    text: object, levels: Mapping[str, Sequence[str]], covariates: Collection[str]
) -> list[RestrictionClause]:
    """Parse `text` into clauses on the factors in `levels` and on `covariates`."""
    if not isinstance(text, str) or len(text) > _MAX_LENGTH:
        raise FormulaError(
            f"A restriction is text of at most {_MAX_LENGTH} characters, {_USAGE_HINT}."
        )
    return [_parse_clause(part, levels, covariates) for part in _split_outside_quotes(text, "&+|;")]


def _find_separators(text: str, pattern: str) -> list[re.Match[str]]:
    """Return the matches of `pattern` that are outside quotes."""
    matches = re.finditer(f"{_QUOTED}|(?P<separator>{pattern})", text)
    return [match for match in matches if match["separator"] is not None]


def _split_outside_quotes(text: str, pattern: str) -> list[str]:
    """Split `text` at the matches of `pattern` that are outside quotes."""
    separators = _find_separators(text, pattern)
    starts = [0, *(match.end() for match in separators)]
    ends = [*(match.start() for match in separators), len(text)]
    return [text[start:end].strip() for start, end in zip(starts, ends, strict=True)]


def _strip_quotes(text: str) -> str:
    return text[1:-1].strip() if re.fullmatch(_QUOTED, text) else text


def _parse_clause(
    text: str, levels: Mapping[str, Sequence[str]], covariates: Collection[str]
) -> RestrictionClause:
    """Parse one chain of comparisons, such as "d: 1 > 2 > 3" or "x > 0"."""
    operators = [match[0] for match in _find_separators(text, _COMPARISON)]
    head, *later_sides = _split_outside_quotes(text, _COMPARISON)
    slopes = [_parse_slope_side(side, covariates) for side in [head, *later_sides]]
    if (
        operators
        and all(slopes)
        and any(_strip_quotes(side) in covariates for side in [head, *later_sides])
    ):
        return _build_clause((), slopes, operators, text)
    # The factors end at the first colon that a space follows, or else at the first colon.
    colons = _find_separators(head, r":\s") or _find_separators(head, ":")
    if not operators or not colons:
        raise FormulaError(
            f"Cannot read the restriction {text!r}. Name the factor first, {_USAGE_HINT}."
        )
    factors = _parse_factor_names(head[: colons[0].start()], levels)
    first_side = head[colons[0].end() :].strip()
    factor_levels = [levels[name] for name in factors]
    sides = [_parse_side(side, factor_levels) for side in [first_side, *later_sides]]
    return _build_clause(factors, sides, operators, text)


def _build_clause(
    variables: Cell, sides: list[list[CellWeights]], operators: list[str], text: str
) -> RestrictionClause:
    clause = RestrictionClause(variables, [], [])
    for operator, (left, right) in zip(operators, pairwise(sides), strict=True):
        pairs = product(right, left) if operator.startswith("<") else product(left, right)
        differences = [
            _build_contrast(high, low, text, is_mean_contrast=bool(variables))
            for high, low in pairs
        ]
        (clause.equalities if operator.startswith("=") else clause.inequalities).extend(differences)
    return clause


def _parse_slope_side(text: str, covariates: Collection[str]) -> list[CellWeights]:
    """Parse one side of a comparison as a covariate or a number; otherwise return []."""
    if _strip_quotes(text) in covariates:
        return [{(_strip_quotes(text),): 1.0}]
    return [{(): float(text)}] if _NUMBER.fullmatch(text) else []


def _parse_factor_names(text: str, known_factors: Collection[str]) -> tuple[str, ...]:
    factors = tuple(map(_strip_quotes, _split_outside_quotes(text, "[*:]")))
    for name in factors:
        if name not in known_factors:
            raise build_unknown_name_error(name, known_factors, "fixed factor in this model:")
        if factors.count(name) > 1:
            raise FormulaError(f"{text!r} names the factor {name!r} twice. Name it once.")
    return factors


def _build_contrast(
    high: CellWeights, low: CellWeights, clause: str, *, is_mean_contrast: bool
) -> CellWeights:
    """Return the weights of `high` − `low`, which must be a contrast."""
    weights = {cell: high.get(cell, 0.0) - low.get(cell, 0.0) for cell in high | low}
    is_unbalanced = is_mean_contrast and not has_zero_sum(np.array(list(weights.values())))
    if is_unbalanced or not any(weight for cell, weight in weights.items() if cell):
        raise FormulaError(
            f"In {clause!r}, each comparison must set different means, or differences, "
            "against each other: its weights must sum to zero."
        )
    return {cell: weight for cell, weight in weights.items() if weight}


def _parse_side(text: str, levels: Sequence[Sequence[str]]) -> list[CellWeights]:
    """Parse one side of a comparison: one sum, or several separated by commas."""
    if cell := _parse_cell(text, levels):  # a level's own name may contain commas or brackets
        return [{cell: 1.0}]
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1]
    return [_parse_sum(part, levels) for part in _split_outside_quotes(text, ",")]


def _parse_sum(text: str, levels: Sequence[Sequence[str]]) -> CellWeights:
    """Parse cells, each with an optional coefficient, joined by + or -."""
    if cell := _parse_cell(text, levels):
        return {cell: 1.0}
    if text == "0":
        return {}
    # If some signs have spaces around them, the others are hyphens within names.
    pattern = _SPACED_SIGN if _find_separators(text, _SPACED_SIGN) else "[-+]"
    signs = ["+", *(match[0].strip() for match in _find_separators(text, pattern))]
    weights: CellWeights = {}
    for sign, summand in zip(signs, _split_outside_quotes(text, pattern), strict=True):
        cell, coefficient = _parse_weighted_cell(summand, levels)
        weights[cell] = weights.get(cell, 0.0) + (coefficient if sign == "+" else -coefficient)
    return weights


def _parse_weighted_cell(text: str, levels: Sequence[Sequence[str]]) -> tuple[Cell, float]:
    """Parse "2 * old", or plain "old", into its cell and coefficient."""
    coefficient = 1.0
    if match := _WEIGHTED_CELL.fullmatch(text):
        coefficient = float(match["size"])
        text = match["cell"]
    if cell := _parse_cell(text, levels):
        return cell, coefficient
    cells = islice(product(*levels), _MAX_CELLS_SEARCHED)
    raise build_unknown_name_error(text, map(":".join, cells), "level")


def _parse_cell(text: str, levels: Sequence[Sequence[str]]) -> Cell | None:
    """Return the cell that `text` names, or None."""
    parts = _split_outside_quotes(text, ":") if len(levels) > 1 else [text]
    if len(parts) != len(levels):
        return None
    cell = tuple(map(_strip_quotes, parts))
    is_known = all(level in known_levels for level, known_levels in zip(cell, levels, strict=True))
    return cell if is_known else None
