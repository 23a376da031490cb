"""Parse a formula. Its names and calls are replaced by placeholders, and are never executed."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from bayesfactor_py.errors import FormulaError, UnknownNameError, build_unknown_column_error
from bayesfactor_py.formula import algebra
from bayesfactor_py.formula.calls import parse_factor_call, parse_polynomial_call
from bayesfactor_py.formula.expressions import (
    Expression,
    Token,
    iter_bracket_depths,
    parse_expression,
    split_tokens,
    tokenize,
)
from bayesfactor_py.formula.formula import Bar, Formula
from bayesfactor_py.formula.random_effects import (
    RandomEffectTokens,
    extract_random_effects,
    is_summand,
)
from bayesfactor_py.formula.terms import Term, deduplicate_terms, format_term_label

OFFSET_USAGE = (
    "offset() is for counts, with family='count' or 'poisson' in anovaBF, generalTestBF, "
    "regressionBF, lmBF or many_outcomes. For a normal response, subtract it: I(y - x) ~ ... For "
    "successes out of trials, write 'count | trials'."
)

_FACTOR_FUNCTIONS = ("C", "factor", "as.factor")
_UNSUPPORTED_SYNTAX = {
    "%in%": "Write a/b for b nested in a, in place of %in%.",
    "offset": "Add offset() as a term of its own, as in 'y ~ a*b + offset(log(exposure))'.",
    "Error": 'Error() is not needed. Add the subject as a term, "+ s", and pass whichRandom="s".',
}


def parse_formula(
    text: object,
    columns: Sequence[str] | None,
    *,
    one_sided: bool = False,
    is_covariate: Callable[[Expression], bool] = lambda _: False,
    non_predictors: Collection[str] = (),
    allows_offset: bool = False,
) -> Formula:
    """Parse "response ~ terms", checking its names against `columns` unless that is None.

    `is_covariate` returns whether a variable would be read as a number, if not declared a factor.
    "." leaves out `non_predictors`.
    """
    if not isinstance(text, str):
        raise FormulaError(
            f"The formula must be text such as 'y ~ a*b', not a {type(text).__name__}. "
            "It comes first, and the data frame second."
        )
    sides = split_tokens(tokenize(text), "~")
    if len(sides) != 2 or not sides[1] or not (sides[0] or one_sided):
        raise FormulaError(f"Cannot read {text!r}: write the formula as 'response ~ predictors'.")
    try:
        responses = () if one_sided else _parse_responses(sides[0])
        _check_columns(responses, columns)
        formula = _parse_predictors(sides[1], responses, columns, is_covariate, non_predictors)
    except (FormulaError, UnknownNameError) as error:
        raise type(error)(f"{error}{_format_backtick_hint(text, columns or ())}") from None
    if formula.offset is not None and not allows_offset:
        raise FormulaError(OFFSET_USAGE)
    for response in responses:
        if response.name in formula.variables or not response.columns:
            raise FormulaError(
                f"The response {response.name!r} must be a column that is not also a predictor."
            )
    return formula


def _check_columns(expressions: Iterable[Expression], columns: Sequence[str] | None) -> None:
    if columns is None:
        return
    for expression in expressions:
        for name in expression.columns:
            if name not in columns:
                raise build_unknown_column_error(name, columns)


def _format_backtick_hint(text: str, columns: Sequence[str]) -> str:
    for name in columns:
        needs_backticks = re.search(r"[^\w.]|^[0-9.]+$", name)
        if (
            needs_backticks
            and name in text
            and not re.search(f"[`\"']{re.escape(name)}[`\"']", text)
        ):
            return f" Put the column's name in backticks: `{name}`."
    return ""


def _parse_responses(tokens: list[Token]) -> tuple[Expression, ...]:
    if tokens[0] != Token("name", "cbind") or _find_call_end(tokens, 0) != len(tokens):
        return tuple(parse_expression(part) for part in split_tokens(tokens, "|"))
    parts = [parse_expression(part) for part in split_tokens(tokens[2:-1], ",")]
    if len(parts) != 2:
        raise FormulaError("cbind takes two counts: cbind(successes, failures).")
    successes, failures = parts
    name = f"{successes.name} + {failures.name}"
    return successes, Expression(name, ("Add", successes.tree, failures.tree))


def _find_call_end(tokens: list[Token], start: int) -> int:
    """Return the index after the call, or the single token, that begins at `start`."""
    if tokens[start].kind != "name" or tokens[start + 1 : start + 2] != [Token("symbol", "(")]:
        return start + 1
    remaining = tokens[start + 1 :]
    closing_offset = next(
        offset for offset, depth in enumerate(iter_bracket_depths(remaining)) if depth == 0
    )
    return start + closing_offset + 2


def _extract_offset(tokens: list[Token]) -> tuple[list[Token], Expression | None]:
    """Return `tokens` with each summand offset(x) replaced by 1, and the sum of those x."""
    depths = list(iter_bracket_depths(tokens))
    remaining: list[Token] = []
    arguments: list[Token] = []
    start = 0
    while start < len(tokens):
        end = _find_call_end(tokens, start)
        is_offset = tokens[start] == Token("name", "offset") and end > start + 1
        if is_offset and not depths[start] and is_summand(tokens[:start], tokens[end:]):
            arguments += [Token("symbol", "+"), *tokens[start + 2 : end - 1]]
            remaining.append(Token("number", "1"))
        else:
            remaining += tokens[start:end]
        start = end
    return remaining, parse_expression(arguments[1:]) if arguments else None


def _parse_predictors(
    tokens: list[Token],
    responses: tuple[Expression, ...],
    columns: Sequence[str] | None,
    is_covariate: Callable[[Expression], bool],
    non_predictors: Collection[str],
) -> Formula:
    tokens, offset = _extract_offset(tokens)
    offsets = [] if offset is None else [offset]
    _check_columns(offsets, columns)
    plain_tokens, bars = extract_random_effects(tokens)
    used_columns = {column for part in (*responses, *offsets) for column in part.columns}
    used_columns |= {token.text for bar in bars for token in bar.grouping}
    used_columns |= set(non_predictors)
    parser = _TermParser(dot_columns=[name for name in columns or () if name not in used_columns])
    plain_terms = parser.parse_terms(plain_tokens)
    nested_in = {inner: tuple(outer) for inner, outer in parser.nested_in.items()}

    fixed_names = {name for term in plain_terms for name in term}
    groupings = [parser.parse_terms(bar.grouping, is_grouping=True) for bar in bars]
    slopes = [[()] * bar.has_intercept + parser.parse_terms(bar.slopes) for bar in bars]
    _check_columns(parser.variables.values(), columns)  # even a subtracted name must exist
    non_grouping_names = (
        fixed_names.union(*(term for terms in slopes for term in terms)) - parser.declared
    )
    groupings = [
        parser.code_as_factors(terms, non_grouping_names, is_covariate) for terms in groupings
    ]
    parsed_bars, random = _combine_bars(bars, slopes, groupings, fixed_names, nested_in)
    bar_terms = [term for bar in parsed_bars for term in bar.terms]
    terms = deduplicate_terms([*plain_terms, *bar_terms])
    used_names = {name for term in terms for name in term}
    return Formula(
        responses=responses,
        terms=tuple(terms),
        variables={
            name: variable for name, variable in parser.variables.items() if name in used_names
        },
        declared_factors=frozenset(parser.declared),
        random=frozenset(random),
        bar_terms=tuple(deduplicate_terms(bar_terms)),
        bars=tuple(parsed_bars),
        nested_in=nested_in,
        offset=offset,
        reference_levels=parser.reference_levels,
    )


def _combine_bars(
    tokens: list[RandomEffectTokens],
    bar_slopes: list[list[Term]],
    groupings: list[list[Term]],
    fixed_names: set[str],
    nested_in: dict[str, tuple[str, ...]],
) -> tuple[list[Bar], set[str]]:
    """Return the bars and the random factors. A fixed factor in a grouping stays fixed."""
    bars = []
    random: set[str] = set()
    for bar, slopes, bar_groupings in zip(tokens, bar_slopes, groupings, strict=True):
        if not (slopes and bar_groupings):
            raise FormulaError("A bar holds no term. For a random intercept, write (1 | s).")
        random_groupings = [
            grouping for grouping in bar_groupings if not fixed_names.issuperset(grouping)
        ]
        if not random_groupings:
            raise FormulaError(
                f"{format_term_label(bar_groupings[0])!r} is both a fixed term and to the right of "
                "a bar. Keep one of the two."
            )
        for grouping in random_groupings:
            units = tuple(name for name in grouping if name not in fixed_names)
            outer = tuple(name for name in grouping if name in fixed_names)
            random.update(units)
            terms = (tuple(dict.fromkeys([*units, *outer, *slope])) for slope in slopes)
            bars.append(Bar(tuple(terms), bar.is_independent))
            # (1 | group:s) with no (1 | s) means that the ids restart in each group.
            if outer and not any(units in other_groupings for other_groupings in groupings):
                nested_in[units[-1]] = outer
    return bars, random


class _TermParser:
    """Parses sums of tokens into terms, and collects the variables that they use."""

    def __init__(self, dot_columns: Sequence[str]) -> None:
        self.dot_columns = dot_columns
        self.variables: dict[str, Expression] = {}
        self.declared: set[str] = set()
        self.reference_levels: dict[str, str] = {}
        self.nested_in: dict[str, list[str]] = defaultdict(list)
        self._undeclared: set[str] = set()
        self._index_by_name: dict[str, int] = {}

    def parse_terms(self, tokens: list[Token], *, is_grouping: bool = False) -> list[Term]:
        """Parse a sum into terms, sorted by degree. `is_grouping` marks the right side of a bar."""
        tokens = _bracket_unary_minus(tokens)
        pieces = []
        start = 0
        while start < len(tokens):
            end = _find_call_end(tokens, start)
            pieces.append(self._translate_tokens(tokens[start:end], is_grouping=is_grouping))
            start = end
        source = " ".join(pieces)
        if re.search(r"(^|[+(] )0|- 1\b", source):
            raise FormulaError("Every model has an intercept. Remove the '- 1' or '0 +'.")
        if re.search(r"- [-+]", source):
            raise FormulaError("Two signs follow each other. Write one + or - between terms.")
        if conflicting_names := self.declared & self._undeclared:
            name = min(conflicting_names)
            raise FormulaError(
                f"{name!r} is written both with C() and without. Write C({name}) everywhere or, to "
                "use it as a factor and as a number, copy the column."
            )
        expansion = algebra.expand_terms(source)
        names = list(self.variables)
        for outer, inner in expansion.nestings:
            self.nested_in[names[inner]].append(names[outer])
        by_degree = sorted(expansion.terms, key=len)
        return [tuple(names[index] for index in term) for term in by_degree]

    def code_as_factors(
        self,
        groupings: list[Term],
        non_grouping_names: set[str],
        is_covariate: Callable[[Expression], bool],
    ) -> list[Term]:
        """Replace each covariate x in `groupings`, where all variables are factors, with C(x)."""
        renamed = {}
        for name in non_grouping_names.intersection(name for term in groupings for name in term):
            if is_covariate(self.variables[name]):
                renamed[name] = f"C({name})"
                self._register_variable(Expression(renamed[name], self.variables[name].tree))
        ordered = (sorted(term, key=renamed.__contains__) for term in groupings)
        return [tuple(renamed.get(name, name) for name in term) for term in ordered]

    def _translate_tokens(self, tokens: list[Token], *, is_grouping: bool) -> str:
        """Translate one token or one call into source text for formulaic."""
        token = tokens[0]
        is_call = len(tokens) > 1
        if token.text in _UNSUPPORTED_SYNTAX and (token.kind == "symbol" or is_call):
            raise FormulaError(_UNSUPPORTED_SYNTAX[token.text])
        if token == Token("name", "."):
            if not self.dot_columns:
                raise FormulaError("'.' stands for the other columns, but the data have none.")
            placeholders = [
                self._register_variable(Expression(name, name)) for name in self.dot_columns
            ]
            return f"({' + '.join(placeholders)})"
        if token.kind in ("symbol", "number", "string"):
            return _validate_symbol(token)
        is_declared = is_call and token.text in _FACTOR_FUNCTIONS
        if is_declared:
            variable, reference = parse_factor_call(tokens[2:-1])
            self.reference_levels |= {variable.name: reference} if reference else {}
            variables = [variable]
        elif is_call and token.text == "poly":
            variables = parse_polynomial_call(tokens[2:-1])
        else:
            variables = [parse_expression(tokens)]
        if not is_grouping:  # a grouping variable is a factor with or without C()
            (self.declared if is_declared else self._undeclared).update(v.name for v in variables)
        return f"({' + '.join(map(self._register_variable, variables))})"

    def _register_variable(self, variable: Expression) -> str:
        if self.variables.setdefault(variable.name, variable) != variable:
            raise FormulaError(f"{variable.name!r} is both a column and a call. Rename the column.")
        return algebra.format_placeholder(
            self._index_by_name.setdefault(variable.name, len(self._index_by_name))
        )


def _bracket_unary_minus(tokens: list[Token]) -> list[Token]:
    """Rewrite "a + -b" as "a + (-b)": R adds nothing to a, whereas formulaic would subtract b."""
    plus, minus, close = (Token("symbol", symbol) for symbol in "+-)")
    result: list[Token] = []
    open_depths: list[int] = []
    call_end = 0
    for index, (token, depth) in enumerate(zip(tokens, iter_bracket_depths(tokens), strict=True)):
        if index >= call_end:  # arithmetic inside a call is not rewritten
            call_end = _find_call_end(tokens, index)
            depth_before = depth + (token == close)
            if open_depths[-1:] == [depth_before] and token in (plus, minus, close):
                result.append(close)
                open_depths.pop()
            if token == minus and result[-1:] == [plus]:
                result.append(Token("symbol", "("))
                open_depths.append(depth)
        result.append(token)
    return result + [close] * len(open_depths)


def _validate_symbol(token: Token) -> str:
    if token.kind == "number" and not token.text.isdigit():
        raise FormulaError(
            f"The number {token.text} is not a predictor. Put a constant in a column, arithmetic "
            "inside I(), and a column with this name inside `backticks`."
        )
    if token.kind == "string" or not re.fullmatch(r"[-+*/^:()]|\*\*|[0-9]{1,3}", token.text):
        raise FormulaError(
            f"{token.text!r} has no meaning among the predictors. Join them with + - * : / ^, "
            "put arithmetic inside I(), and column names with symbols inside `backticks`."
        )
    return token.text
