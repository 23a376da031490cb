"""Expand a right-hand side of placeholders into terms. Only this module imports formulaic.

formulaic can execute code in a formula while parsing it, so it receives only v0, v1, ...
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode

from bayesfactor_py.errors import FormulaError, TooLargeError

_PARSER = DefaultFormulaParser(include_intercept=False)
_MAX_TERMS = 2_047  # the full factorial of 11 variables
_MAX_PRODUCTS = 20_000  # formulaic computes this many term products in about a second


class TermExpansion(NamedTuple):
    """Terms as sorted variable indices, and the (outer, inner) index pairs of each a/b."""

    terms: list[list[int]]
    nestings: list[tuple[int, int]]


def format_placeholder(index: int) -> str:
    """Return the name that formulaic receives for the variable at `index`."""
    return f"v{index}"


def expand_terms(source: str) -> TermExpansion:
    """Expand `source`, a sum of placeholders, into terms, without the intercept."""
    nestings: list[tuple[int, int]] = []
    try:
        terms = [
            _get_variable_indices([term])
            for term in _evaluate_ast(_PARSER.get_ast(source), nestings)
        ]
    except FormulaicError, SyntaxError, TypeError, AttributeError, RecursionError:
        raise FormulaError(
            "Cannot read the predictors: an operator (+ - * : / ^) or a name beside one is missing."
        ) from None
    return TermExpansion([term for term in terms if term], nestings)


def _get_variable_indices(terms: Iterable[Any]) -> list[int]:
    """Return the sorted indices of the variables in formulaic `terms`."""
    names = {factor.expr for term in terms for factor in term.factors}
    if names == {"1"}:
        return []
    if not all(name.startswith("v") for name in names):
        raise FormulaError("A number is not a predictor. Put arithmetic inside I(), as in I(2*x).")
    return sorted(int(name.removeprefix("v")) for name in names)


def _evaluate_ast(root: Any, nestings: list[tuple[int, int]]) -> Iterable[Any]:
    """Apply formulaic's operators one at a time, to enforce the size limits at each step."""
    left_spine = []
    while isinstance(root, ASTNode):  # iterate, since a long sum is a deep left branch
        left_spine.append(root)
        root = next(iter(root.args))
    terms = root.to_terms()
    for node in reversed(left_spine):
        right_operands = [_evaluate_ast(argument, nestings) for argument in list(node.args)[1:]]
        if node.operator.symbol == "/":
            nestings += [
                (a, b)
                for a in _get_variable_indices(terms)
                for b in _get_variable_indices(right_operands[0])
                if a != b
            ]
        if node.operator.symbol in ("^", "**"):
            terms = _expand_power(terms, right_operands[0])
        else:
            terms = _apply_operator(node.operator, terms, *right_operands)
    return terms


def _apply_operator(operator: Any, *operands: Any) -> Any:
    is_product = operator.symbol in ("*", ":")
    if is_product and len(operands[0]) * len(operands[-1]) > _MAX_PRODUCTS:
        raise _make_term_limit_error()
    terms = operator.to_terms(*operands)
    if len(terms) > _MAX_TERMS:
        raise _make_term_limit_error()
    return terms


def _make_term_limit_error() -> TooLargeError:
    return TooLargeError(
        f"The formula expands to more than {_MAX_TERMS:,} terms. Use fewer variables, or "
        "limit the interactions, as in (a + b + c)^2."
    )


def _expand_power(terms: Any, exponent: Any) -> Any:
    text = "".join(map(str, exponent))
    if not text.isdigit() or int(text) < 1:
        raise FormulaError("^ takes a positive whole number. For a power of a column, use I(x^2).")
    interaction_operator = _PARSER.operator_resolver.operator_table[":"][0]
    result = terms
    for _ in range(int(text) - 1):
        previous = result
        result = _apply_operator(interaction_operator, previous, terms)
        if len(result) == len(previous):
            break
    return result
