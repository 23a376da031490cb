"""Extract lme4-style random effects, such as (1 + a | s), from right-hand side tokens."""

from typing import NamedTuple

from bayesfactor_py.errors import FormulaError
from bayesfactor_py.formula.expressions import Token, iter_bracket_depths, split_tokens

_PLUS = Token("symbol", "+")
_MINUS = Token("symbol", "-")
_ONE = Token("number", "1")
_ZERO = Token("number", "0")
_USAGE_HINT = (
    "Add each random effect in its own brackets, as in 'y ~ a + (1 + a | s) + (1 | item)'."
)


class RandomEffectTokens(NamedTuple):
    """(slopes | grouping), or with `is_independent` (slopes || grouping)."""

    slopes: list[Token]
    grouping: list[Token]
    has_intercept: bool
    is_independent: bool


def extract_random_effects(tokens: list[Token]) -> tuple[list[Token], list[RandomEffectTokens]]:
    """Return `tokens` with each bracketed random effect replaced by 1, and those effects."""
    depths = list(iter_bracket_depths(tokens))
    remaining: list[Token] = []
    bars = []
    start = 0
    while start < len(tokens):
        end = depths.index(0, start) + 1
        segment = tokens[start:end]
        if not any(token.is_symbol("|") for token in segment):
            remaining += segment
        elif is_summand(tokens[:start], tokens[end:]) and segment[0].is_symbol("("):
            bars.append(_parse_random_effect(segment[1:-1]))
            remaining.append(_ONE)
        else:
            raise FormulaError(f"Cannot read the | among the predictors. {_USAGE_HINT}")
        start = end
    return remaining, bars


def is_summand(before: list[Token], after: list[Token]) -> bool:
    """Return whether the tokens between `before` and `after` are added to the rest."""
    return before[-1:] in ([], [_PLUS]) and after[:1] in ([], [_PLUS], [_MINUS])


def _parse_random_effect(tokens: list[Token]) -> RandomEffectTokens:
    slopes, *right_parts = split_tokens(tokens, "|")
    is_independent = right_parts[:1] == [[]]  # the empty part inside ||
    if is_independent:
        right_parts = right_parts[1:]
    if not slopes or len(right_parts) != 1 or not right_parts[0]:
        raise FormulaError(
            f"A bar needs terms on its left and a factor on its right. {_USAGE_HINT}"
        )
    has_intercept = True
    slope_tokens: list[Token] = []
    for sign, summand in split_summands(slopes):
        if summand in ([_ZERO], [_ONE]):  # as in R, the last of these decides
            has_intercept = (summand == [_ONE]) == (sign != [_MINUS])
        else:
            slope_tokens += [*(sign or [_PLUS]), *summand]
    return RandomEffectTokens([_ONE, *slope_tokens], right_parts[0], has_intercept, is_independent)


def split_summands(tokens: list[Token]) -> list[tuple[list[Token], list[Token]]]:
    """Return (signs, operand) for each top-level summand. A + before another sign is dropped."""
    summands: list[tuple[list[Token], list[Token]]] = [([], [])]
    for token, depth in zip(tokens, iter_bracket_depths(tokens), strict=True):
        signs, operand = summands[-1]
        if depth or token not in (_PLUS, _MINUS):
            operand.append(token)
        elif operand:
            summands.append(([token], []))
        else:
            signs[:] = [*(sign for sign in signs if sign != _PLUS), token]
    return summands
