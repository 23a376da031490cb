"""Arithmetic on columns, such as log(rt) or round(proportion * population).

The text is never passed to `eval`. Names are replaced by placeholders, `ast.parse` builds the tree,
and only the operations in `_OPERATIONS` are executed.
"""

import ast
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np
from scipy.special import expit, logit

from bayesfactor_py.errors import FormulaError, build_unknown_name_error
from bayesfactor_py.numerics.arrays import Array

# The characters that end a name. A number followed by other characters, like 2nd, is a name.
_DELIMITERS = r"""\s`~+\-*/^:()|,%=<>!&;'"{}\[\]\\@$#"""
_TOKEN = re.compile(
    rf"""\s*(?: `(?P<quoted>[^`]+)`
    | Q\(\s*(?P<mark>["'])(?P<called>.+?)(?P=mark)\s*\)
    | (?P<string>"[^"]*"|'[^']*')(?=\s*[,)])
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?![^{_DELIMITERS}])
    | (?P<name>[^{_DELIMITERS}]+)
    | (?P<symbol>\*\*|%in%|[<>=!]=|\S) )""",
    re.VERBOSE,
)
# Parsing is recursive, so these limits keep it well below Python's recursion limit.
_MAX_DEPTH = 50
_MAX_TOKENS = 200
_ARITHMETIC_SYMBOLS = ("+", "-", "*", "/", "^", "**", "(", ")", "<", "<=", ">", ">=", "==", "!=")


def _centre_values(values: Array) -> Array:
    return values - np.nanmean(values)


def _standardise_values(values: Array) -> Array:
    return _centre_values(values) / np.nanstd(values, ddof=1)


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "I": np.positive,
    "abs": np.abs,
    "asin": np.arcsin,
    "atanh": np.arctanh,
    "center": _centre_values,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "logit": logit,
    "round": np.round,
    "scale": _standardise_values,
    "sqrt": np.sqrt,
}
_INVERSES: dict[str, Callable[[Array], Array]] = {
    "atanh": np.tanh,
    "log": np.exp,
    "log10": lambda values: 10**values,
    "log1p": np.expm1,
    "log2": np.exp2,
    "logit": expit,
    "sqrt": lambda values: np.maximum(values, 0) ** 2,
}
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_COMPARISONS: dict[str, np.ufunc] = {
    "Lt": np.less,
    "LtE": np.less_equal,
    "Gt": np.greater,
    "GtE": np.greater_equal,
    "Eq": np.equal,
    "NotEq": np.not_equal,
}


def _compare_values(comparison: np.ufunc, left: Array, right: Array) -> Array:
    return np.where(np.isnan(left) | np.isnan(right), np.nan, comparison(left, right))


_OPERATIONS: dict[str, Callable[..., Array]] = {
    **_FUNCTIONS,
    **{name: partial(_compare_values, function) for name, function in _COMPARISONS.items()},
    **{operator.__name__: function for operator, function in _OPERATORS.items()},
}

type ExpressionTree = str | float | tuple[ExpressionTree, ...]
"""A column name, a number, or an operation's name followed by its operands."""


@dataclass(frozen=True, slots=True)
class Token:
    """A lexical token, whose `kind` is "quoted", "string", "number", "name" or "symbol"."""

    kind: str
    text: str

    @property
    def source_text(self) -> str:
        """The text, with its backticks if it had any."""
        return f"`{self.text}`" if self.kind == "quoted" else self.text

    def is_symbol(self, symbol: str) -> bool:
        """Return whether the token is `symbol`, and not a quoted name with the same text."""
        return self.kind == "symbol" and self.text == symbol


def tokenize(text: str) -> list[Token]:
    """Split text into names, numbers and symbols, and check that its brackets match."""
    tokens = []
    for match in _TOKEN.finditer(unicodedata.normalize("NFC", text).strip()):
        kind = str(match.lastgroup)
        content = match[kind][1:-1] if kind == "string" else match[kind]
        tokens.append(Token("quoted" if kind == "called" else kind, content.strip()))
    depths = [0, *iter_bracket_depths(tokens)]
    if min(depths) < 0 or depths[-1] != 0:
        raise FormulaError(f"The brackets in {text!r} do not match. Add or remove one.")
    if max(depths) > _MAX_DEPTH:
        raise FormulaError(f"Brackets nest more than {_MAX_DEPTH} deep. Simplify the text.")
    return tokens


def iter_bracket_depths(tokens: list[Token]) -> Iterator[int]:
    """Yield the bracket depth after each token."""
    depth = 0
    for token in tokens:
        if token.is_symbol("("):
            depth += 1
        elif token.is_symbol(")"):
            depth -= 1
        yield depth


def split_tokens(tokens: list[Token], symbol: str) -> list[list[Token]]:
    """Split `tokens` at each `symbol` that is outside brackets."""
    parts: list[list[Token]] = [[]]
    for token, depth in zip(tokens, iter_bracket_depths(tokens), strict=True):
        if depth == 0 and token.is_symbol(symbol):
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


@dataclass(frozen=True, slots=True)
class Expression:
    """A column, or arithmetic on columns, with its display name."""

    name: str
    tree: ExpressionTree
    source: str = field(default="", compare=False)

    @property
    def text(self) -> str:
        """The expression in formula syntax."""
        if self.source:
            return self.source
        token = _TOKEN.fullmatch(self.name)
        is_plain = token is not None and token["name"] == self.name
        return self.name if is_plain else f"`{self.name}`"

    @property
    def columns(self) -> list[str]:
        """The names of the columns that the expression reads."""
        return list(dict.fromkeys(_iter_column_names(self.tree)))

    @property
    def is_condition(self) -> bool:
        """Whether it is a comparison such as I(x > 0), whose values are 0 and 1."""
        tree = self.tree
        while isinstance(tree, tuple) and tree[0] == "I":
            tree = tree[1]
        return isinstance(tree, tuple) and tree[0] in _COMPARISONS

    @property
    def is_polynomial(self) -> bool:
        return isinstance(self.tree, tuple) and self.tree[0] == "poly"

    def invert_transform(self, values: Array) -> Array:
        """Map `values` of a transform such as log(rt) back to the scale of its column."""
        tree = self.tree
        if isinstance(tree, str):
            return values
        if isinstance(tree, tuple) and tree[0] in _INVERSES and isinstance(tree[1], str):
            return _INVERSES[str(tree[0])](values)
        raise FormulaError(
            f"{self.name} cannot be inverted to its original scale. That requires one of "
            f"{', '.join(_INVERSES)}, applied to a column."
        )

    def freeze_statistics(self, read_column: Callable[[str], Array]) -> Expression:
        """Fix center(), scale() and poly() at these data's statistics, for use on new rows."""
        with np.errstate(all="ignore"):
            return replace(self, tree=_freeze_tree(self.tree, read_column))

    def evaluate(self, read_column: Callable[[str], Array]) -> Array:
        """Evaluate on numeric columns from `read_column`. Undefined results are NaN or ±inf."""
        with np.errstate(all="ignore"):
            return np.asarray(_evaluate_tree(self.tree, read_column))


def parse_expression(tokens: list[Token]) -> Expression:
    """Parse `tokens` as arithmetic, with ^ as exponentiation."""
    symbols = {token.text for token in tokens if token.kind == "symbol"}
    if any(token.kind == "string" for token in tokens):
        raise FormulaError(
            'Text in quotes cannot be computed with. For a column\'s name, write Q("name"); for a '
            "comparison with a label, add a column to the data."
        )
    if len(tokens) > _MAX_TOKENS or not symbols.issubset(_ARITHMETIC_SYMBOLS):
        raise _make_syntax_error(tokens)
    source, operands = _substitute_placeholders(tokens)
    try:
        tree = _convert_ast(ast.parse(source, mode="eval").body, operands)
    except SyntaxError:
        raise _make_syntax_error(tokens) from None
    name = tree if isinstance(tree, str) else "".join(token.text for token in tokens)
    return Expression(name, tree, "".join(token.source_text for token in tokens))


def _make_syntax_error(tokens: list[Token]) -> FormulaError:
    return FormulaError(
        f"Cannot read {' '.join(token.text for token in tokens)!r}. "
        "Use column names (in `backticks` if they hold spaces or symbols), "
        f"numbers, + - * / ^, comparisons, and the one-argument functions {', '.join(_FUNCTIONS)}."
    )


def _substitute_placeholders(tokens: list[Token]) -> tuple[str, dict[str, ExpressionTree]]:
    """Return Python source with placeholders for all names and numbers, and their values."""
    pieces = []
    operands: dict[str, ExpressionTree] = {}
    for token in tokens:
        if token.kind == "symbol":
            pieces.append(token.text.replace("^", "**"))
        else:
            placeholder = f"v{len(operands)}"
            operands[placeholder] = float(token.text) if token.kind == "number" else token.text
            pieces.append(placeholder)
    return " ".join(pieces), operands


def _convert_ast(node: ast.expr, operands: dict[str, ExpressionTree]) -> ExpressionTree:
    """Convert a Python AST to an `ExpressionTree`. Raise SyntaxError for unlisted operations."""
    match node:
        case ast.Name(id=placeholder):
            return operands[placeholder]
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return (
                type(operator).__name__,
                _convert_ast(left, operands),
                _convert_ast(right, operands),
            )
        case ast.Compare(left, [comparison], [right]) if type(comparison).__name__ in _COMPARISONS:
            return (
                type(comparison).__name__,
                _convert_ast(left, operands),
                _convert_ast(right, operands),
            )
        case ast.UnaryOp(operator, operand):
            return (type(operator).__name__, _convert_ast(operand, operands))
        case ast.Call(ast.Name(id=placeholder), [argument], []):
            function = str(operands[placeholder]).removeprefix("np.")
            if function not in _FUNCTIONS:
                raise FormulaError(str(build_unknown_name_error(function, _FUNCTIONS, "function")))
            return (function, _convert_ast(argument, operands))
    raise SyntaxError


def _iter_column_names(tree: ExpressionTree) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    elif isinstance(tree, tuple):
        for operand in tree[1:]:
            yield from _iter_column_names(operand)


def _evaluate_tree(tree: ExpressionTree, read_column: Callable[[str], Array]) -> Array | float:
    if isinstance(tree, str):
        return read_column(tree)
    if not isinstance(tree, tuple):
        return tree
    if tree[0] == "poly":
        return _evaluate_tree(_freeze_tree(tree, read_column), read_column)
    operands = [_evaluate_tree(operand, read_column) for operand in tree[1:]]
    return _OPERATIONS[str(tree[0])](*operands)


def _freeze_tree(tree: ExpressionTree, read_column: Callable[[str], Array]) -> ExpressionTree:
    if not isinstance(tree, tuple):
        return tree
    operation = tree[0]
    operands = [_freeze_tree(operand, read_column) for operand in tree[1:]]
    if operation == "poly":
        return _freeze_polynomial(operands[0], int(cast(float, operands[1])), read_column)
    if operation not in ("center", "scale"):
        return (operation, *operands)
    values = _evaluate_tree(operands[0], read_column)
    centred = ("Sub", operands[0], float(np.nanmean(values)))
    if operation == "center":
        return centred
    return ("Div", centred, float(np.nanstd(values, ddof=1)))


def _freeze_polynomial(
    operand: ExpressionTree, degree: int, read_column: Callable[[str], Array]
) -> ExpressionTree:
    """Return the polynomial of `degree` that is orthogonal to lower ones and has variance 1."""
    standardised = _freeze_tree(("scale", operand), read_column)
    values = np.asarray(_evaluate_tree(standardised, read_column))
    values = values[np.isfinite(values)]
    if len(np.unique(values)) <= degree:
        raise FormulaError(
            f"poly(x, {degree}) needs {degree + 1} distinct values of x. Use a lower degree."
        )
    r_factor = np.linalg.qr(np.vander(values, degree + 1, increasing=True), mode="r")
    coefficients = np.linalg.inv(r_factor)[:, -1] * np.sign(r_factor[-1, -1]) * len(values) ** 0.5
    tree: ExpressionTree = 0.0
    for coefficient in coefficients[::-1].tolist():  # Horner's rule
        tree = ("Add", ("Mult", tree, standardised), coefficient)
    return tree
