"""Formulas and frames as users of R, patsy and pandas write them."""

import numpy as np
import pandas as pd
import pytest

import bayesfactor_py as bf
from bayesfactor_py import BayesFactorError, anovaBF, generalTestBF, lmBF


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.lognormal(9, 0.3, 60), "g": np.tile(["a", "b", "c"], 20)})
    noise = rng.normal(size=60)
    return frame.assign(y=(frame["x"] / 4000) ** 2 + (frame["g"] == "c") + noise, h=["u", "v"] * 30)


@pytest.mark.parametrize("call", ["poly(x, 3)", "poly(x, degree=3)", "poly(x, 3, raw=TRUE)"])
def test_polynomial_equals_its_powers(data, call):
    result, expected = (lmBF(f"y ~ {terms}", data) for terms in (call, "x + I(x^2) + I(x^3)"))
    assert result.log_bf == pytest.approx(expected.log_bf)
    new_rows = pd.DataFrame({"x": [5000.0, 12000.0]})
    predictions = [model.predict(new_rows)["mean"] for model in (result, expected)]
    np.testing.assert_allclose(*predictions, atol=0.03)


def test_polynomial_terms_are_orthogonal(data):
    result = generalTestBF("y ~ poly(x, 2)", data, equal_var=True)
    assert result.labels == ["x", "poly(x,2)", "x + poly(x,2)"]
    curve = data["x"] ** 2 - np.polyval(np.polyfit(data["x"], data["x"] ** 2, 1), data["x"])
    assert result["poly(x,2)"].log_bf == pytest.approx(lmBF("y ~ q", data.assign(q=curve)).log_bf)


def test_quoted_names_equal_backticks(data):
    renamed = data.rename(columns={"y": "my score", "x": "it's (x)"})
    result = lmBF("""Q('my score') ~ log(Q("it's (x)"))""", renamed)
    assert result.log_bf == pytest.approx(lmBF("y ~ log(x)", data).log_bf)


@pytest.mark.parametrize(
    "coding", ['Treatment("b")', "Treatment(reference='b')", "Treatment(1)", "Sum"]
)
def test_coding_sets_only_the_reference(data, coding):
    result = anovaBF(f"y ~ C(g, {coding})", data)
    assert result.log_bf == pytest.approx(anovaBF("y ~ g", data).log_bf)
    expected = ["b - a", "c - a"] if coding == "Sum" else ["a - b", "c - b"]
    assert result.contrasts("g", "treatment")["contrast"].tolist() == expected


def test_comparison_is_a_factor_that_keeps_missing_values(data):
    incomplete = data.assign(x=data["x"].mask(data.index == 3))
    result = anovaBF("y ~ I(x >= 8000)", incomplete)
    expected = anovaBF("y ~ high", data.assign(high=data["x"] >= 8000).drop(3))
    assert result.log_bf == pytest.approx(expected.log_bf)
    assert result.means()["I(x>=8000)"].tolist() == ["False", "True"]
    assert len(result.predict(data.head(2))) == 2
    response = lmBF("I(y > 5) ~ x", data)
    assert response.log_bf == pytest.approx(lmBF("z ~ x", data.assign(z=data["y"] > 5)).log_bf)


def test_index_levels_are_variables_but_not_in_the_dot(data):
    indexed = data.set_index(["g", "h"])
    result = anovaBF("y ~ g*h", indexed)
    assert result.log_bf == pytest.approx(anovaBF("y ~ g*h", data).log_bf)
    assert result.predict(indexed.head(3)).index.equals(indexed.index[:3])
    assert lmBF("y ~ .", indexed).labels == ["x"]
    assert bf.ttestBF(formula="y ~ h", data=indexed).log_bf == pytest.approx(
        bf.ttestBF(formula="y ~ h", data=data).log_bf
    )


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (bf.anovaBF, "y ~ g"),
        (bf.regressionBF, "y ~ x"),
        (bf.ttestBF, "y ~ h"),
        (bf.rank_test, "y ~ h"),
        (bf.correlationBF, "y ~ x"),
    ],
)
def test_frame_can_be_piped(data, function, formula):
    expected = function(formula=formula, data=data).log_bf
    assert data.pipe(function, formula).log_bf == pytest.approx(expected)
    assert data.pipe(function, formula=formula).log_bf == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ poly(x)", "degree from 1"),
        ("y ~ poly(I(x > 8000), 2)", "3 distinct values"),
        ('y ~ C(g, Treatment("z"))', "level of 'g'"),
        ("y ~ C(g, levels=[1, 2])", "pandas.Categorical"),
        ('y ~ I(g == "a")', "add a column"),
        ("y ~ I(1 < x < 2)", "Cannot read"),
        ("""y ~ Q("__import__('os').getcwd()")""", "column"),
    ],
)
def test_invalid_call_is_rejected(data, formula, message):
    with pytest.raises(BayesFactorError, match=message):
        generalTestBF(formula, data)
