"""Calls with several arguments: C(x, Treatment("a")) and poly(x, 2)."""

from bayesfactor_py.errors import FormulaError
from bayesfactor_py.formula.expressions import Expression, Token, parse_expression, split_tokens

_MAX_DEGREE = 10  # a higher polynomial is not a trend, and loses digits
_TREATMENT_CODINGS = ("Treatment", "contr.treatment")
_OTHER_CODINGS = ("Sum", "Helmert", "Poly", "Diff", "contr.sum", "contr.helmert", "contr.poly")
_REFERENCE_KEYWORDS = ("reference", "base", "ref")
_RAW_BY_ARGUMENT = {"raw=TRUE": True, "raw=True": True, "raw=FALSE": False, "raw=False": False}


def parse_factor_call(arguments: list[Token]) -> tuple[Expression, str]:
    """Return the variable of C(`arguments`), and its reference level or "".

    The default priors treat the levels alike, so a coding changes no Bayes factor.
    """
    variable, *options = split_tokens(arguments, ",")
    match [[token.text for token in option] for option in options]:
        case []:
            reference = ""
        case [[coding] | [coding, "(", ")"]] if coding in (*_TREATMENT_CODINGS, *_OTHER_CODINGS):
            reference = ""
        case [[coding, "(", level, ")"]] if coding in _TREATMENT_CODINGS:
            reference = level
        case [[coding, "(", keyword, "=", level, ")"]] if (
            coding in _TREATMENT_CODINGS and keyword in _REFERENCE_KEYWORDS
        ):
            reference = level
        case _:
            raise FormulaError(
                'Write C(x), or C(x, Treatment("level")) to name a reference level. To order the '
                "levels, use pandas.Categorical."
            )
    return parse_expression(variable), reference


def parse_polynomial_call(arguments: list[Token]) -> list[Expression]:
    """Return the variables of poly(`arguments`): x itself, and one for each higher degree."""
    operand, *options = split_tokens(arguments, ",")
    texts = ["".join(token.text for token in option) for option in options]
    is_raw = _RAW_BY_ARGUMENT[texts.pop()] if texts and texts[-1] in _RAW_BY_ARGUMENT else False
    degree = texts[0].removeprefix("degree=") if len(texts) == 1 else ""
    if not (degree.isdecimal() and 1 <= int(degree) <= _MAX_DEGREE):
        raise FormulaError(f"Write poly(x, degree), with a degree from 1 to {_MAX_DEGREE}.")
    x = parse_expression(operand)
    powers = [
        Expression(
            f"I({x.name}^{power})", ("I", ("Pow", x.tree, float(power))), f"I({x.text}^{power})"
        )
        if is_raw
        else Expression(
            f"poly({x.name},{power})", ("poly", x.tree, float(power)), f"poly({x.text},{power})"
        )
        for power in range(2, int(degree) + 1)
    ]
    return [x, *powers]
