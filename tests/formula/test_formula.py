import builtins
import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesfactor_py import BayesFactorError, FormulaError, TooLargeError, generalTestBF, lmBF
from bayesfactor_py.formula.parser import parse_formula
from tests.helpers import load_test_data

COLUMNS = ["y", "a", "b", "c", "Sepal.Length", "my x", "C", "log", "yield", "größe"]


@pytest.mark.parametrize(
    ("rhs", "expected"),
    [
        ("a*b", "a, b, a:b"),
        ("b + a + a:b", "b, a, b:a"),
        ("a*b*c - b:a - a:b:c", "a, b, c, a:c, b:c"),
        ("(a + b + c)^2", "a, b, c, a:b, a:c, b:c"),
        ("(a + b)**99", "a, b, a:b"),
        ("a/b", "a, a:b"),
        ("(a + b)/c", "a, b, a:b:c"),
        ("1 + a + a", "a"),
        ("1", ""),
        ("Sepal.Length*`my x`", "Sepal.Length, my x, Sepal.Length:my x"),
        ("C + log + C(a) + factor(b) + log(log)", "C, log, a, b, log(log)"),
        ("np.log(Sepal.Length) + I(a^2)", "np.log(Sepal.Length), I(a^2)"),
        ("yield +\n größe", "yield, größe"),
    ],
)
def test_formula_operators_expand_to_terms(rhs, expected):
    assert ", ".join(map(":".join, parse_formula(f"y ~ {rhs}", COLUMNS).terms)) == expected


def test_dot_expands_to_non_response_columns():
    terms = parse_formula("log(y.1) ~ .^2", ["y.1", "a", "7"]).terms
    assert terms == (("a",), ("7",), ("a", "7"))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a*(1|b)", "its own brackets"),
        ("y ~ a + Error(b/a)", "whichRandom"),
        ("y ~ b %in% a", "a/b"),
        ("y ~ a - 1", "intercept"),
        ("y ~ 0 + a", "intercept"),
        ("y ~ a + offset(b)", "offset"),
        ("y ~ y + a", "not also a predictor"),
        ("y ~", "response ~ predictors"),
        ("y = a", "response ~ predictors"),
        ("y ~ a +", "missing"),
        ("y ~ a b", "missing"),
        ("y ~ (a", "brackets"),
        ("y ~ 2*a", "not a predictor"),
        ("y ~ a^b", "whole number"),
        ("y ~ lgo(a)", "Did you mean 'log'"),
        ("y ~ C(a) + a:b", "both with C"),
        ("y ~ my x", "`my x`"),
    ],
)
def test_rejects_invalid_formula_with_hint(formula, message):
    with pytest.raises(FormulaError, match=message):
        parse_formula(formula, COLUMNS)


def test_hyphenated_name_error_suggests_backticks():
    with pytest.raises(BayesFactorError, match="`pre-test`"):
        parse_formula("y ~ a + pre-test", ["y", "a", "pre-test"])


def test_rejects_formula_with_too_many_terms():
    names = [f"x{i}" for i in range(40)]
    for rhs in ("*".join(names), f"({'+'.join(names)})^9"):
        with pytest.raises(TooLargeError):
            parse_formula(f"y ~ {rhs}", None)


def test_transforms_equal_computed_columns():
    data = load_test_data("mtcars")
    computed = data.assign(y=np.log(data["mpg"]), u=data["wt"] ** 2, v=np.sqrt(data["hp"] / 2))
    written = lmBF("log(mpg) ~ I(wt^2) + sqrt(hp / 2)", data)
    assert written.log_bf[0] == pytest.approx(lmBF("y ~ u + v", computed).log_bf[0], abs=1e-9)


def test_formula_text_is_never_evaluated(monkeypatch):
    calls = []
    monkeypatch.setattr(builtins, "f", lambda *a: calls.append(a), raising=False)
    data = load_test_data("mtcars")[["mpg", "wt", "hp"]].rename(
        columns={"wt": "f()", "hp": "`+f()+`"}
    )
    for formula in [
        "mpg ~ f(mpg)",
        "I(f().sum()) ~ mpg",
        "mpg ~ {f()}",
        "mpg ~ I(__import__('os'))",
    ]:
        with pytest.raises(BayesFactorError):
            lmBF(formula, data)
    assert generalTestBF("mpg ~ .", data).labels[0] == "f()"
    assert not calls


TOKENS = [*COLUMNS, *"~+-*/:^()|`.,01 '{%", "**", "C(", "I(", "log(", "cbind(", "2", "1e999"]


@settings(max_examples=1500)
@given(
    st.sampled_from(["", "y ~ ", "y ~ a"]),
    st.lists(st.sampled_from(TOKENS), max_size=12).map("".join) | st.text(max_size=20),
)
def test_any_formula_parses_or_raises_package_error(prefix, suffix):
    with contextlib.suppress(BayesFactorError):
        formula = parse_formula(prefix + suffix, COLUMNS)
        assert {name for term in formula.terms for name in term} == set(formula.variables)
