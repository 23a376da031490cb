"""Formula semantics match those of lme4 and R."""

import numpy as np
import pandas as pd
import pytest

from bayesfactor_py import FormulaError, anovaBF, enumerateGeneralModels, generalTestBF, lmBF
from tests.helpers import (
    assert_results_agree,
    make_factor_grid,
    parse_model_terms,
    sample_cell_effects,
)


@pytest.fixture(scope="module")
def visits():
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=20, visit=5, r=3).assign(
        time=lambda rows: rows["visit"].str[-1].astype(float)
    )
    data["y"] = data["time"] * (1 + sample_cell_effects(data, "s", 1, rng)) + rng.normal(
        0, 0.5, len(data)
    )
    return data


@pytest.mark.parametrize(
    "grouping", ["(1 | s/{})", "(1 | s) + (1 | s:{})", "(time | s) + (1 | {})"]
)
def test_covariate_right_of_bar_is_factor(visits, grouping):
    by_number, by_label = (
        lmBF(f"y ~ time + {grouping.format(name)}", visits) for name in ("time", "visit")
    )
    assert by_number.labels[0] == by_label.labels[0].replace("visit", "C(time)")
    assert by_number.log_bf[0] == pytest.approx(by_label.log_bf[0], abs=0.005)
    predictions = (result.predict(visits[:9])["mean"] for result in (by_number, by_label))
    np.testing.assert_allclose(*predictions, atol=0.05)


def test_slope_without_intercept_pivots_at_zero(visits):
    result = lmBF("y ~ time + (0 + time | s)", visits)
    assert result.random_sds().loc["Residual", "median"] == pytest.approx(0.5, abs=0.04)
    at_zero = result.predict(pd.DataFrame({"s": ["s0", "s1", "s2"], "time": 0.0}))
    assert np.ptp(at_zero["mean"]) < 1e-9
    residuals = visits["y"] - result.predict(visits)["mean"]
    assert residuals.std() < 0.52
    assert "slopes pivot at time = 0" in " ".join(repr(result).split())


def test_binary_slope_without_intercept_pivots_at_zero(visits):
    binary = visits.assign(y=visits["y"] > 0.5)
    result = lmBF("y ~ time + (0 + time | s)", binary, tolerance=0.1)
    fitted = result.predict(binary, iterations=500)["mean"]
    assert np.ptp(fitted[binary["time"] == 0]) < 1e-9
    assert np.mean((fitted > 0.5) == binary["y"]) > 0.85


def test_printout_states_where_slope_and_intercept_are_uncorrelated(visits):
    result = generalTestBF("y ~ time + (time || s)", visits)
    assert "uncorrelated at the mean of time" in " ".join(repr(result).split())


@pytest.mark.parametrize(
    ("rhs", "expected"),
    [
        ("a + b + -a", "a + b"),
        ("a + -a:b + b", "a + b"),
        ("c:(a + -b) + b", "c:a + b"),
        ("a + I(b + -c)", "a + I(b + -c)"),
        ("a + b - a", "b"),
        ("-a + b", "b"),
        ("a + (0 + 1 + x | s)", "a + (1 | s) + (0 + x | s)"),
        ("a + (x - 1 + 1 | s)", "a + (1 | s) + (0 + x | s)"),
        ("a + (1 + x + 0 | s)", "a + (0 + x | s)"),
        ("a + (-1 + x | s)", "a + (0 + x | s)"),
        ("a + (x*z - x:z - 1 | s)", "a + (0 + x | s) + (0 + z | s)"),
    ],
)
def test_signs_and_intercepts_follow_r(rhs, expected):
    assert enumerateGeneralModels(f"y ~ {rhs}") == enumerateGeneralModels(f"y ~ {expected}")


@pytest.mark.parametrize("rhs", ["a + (0 + b)", "(0 + a)*b", "a + (b - 1)", "a + -1", "a - -b"])
def test_rejects_removed_intercept_or_repeated_sign(rhs):
    with pytest.raises(FormulaError, match=r"has an intercept|Two signs"):
        enumerateGeneralModels(f"y ~ {rhs}")


@pytest.mark.parametrize("random_terms", ["(1 | s:a:b) + (1 | s)", "(1 | s/a/b)", "(a:b | s)"])
def test_cell_grouping_implies_all_lower_order_slopes(random_terms):
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=8, a=2, b=2, r=3)
    data["y"] = rng.normal(size=len(data)) + sample_cell_effects(data, "sab", 1, rng)
    result = anovaBF(f"y ~ a*b + {random_terms}", data)
    assert parse_model_terms(result.denominator) == parse_model_terms("s + s:a + s:b + s:a:b")
    assert_results_agree(anovaBF("y ~ a*b + (a*b | s)", data), result)


def test_offset_error_does_not_advise_subtracting_exposure():
    with pytest.raises(FormulaError, match="is for counts, with family="):
        enumerateGeneralModels("y ~ a + offset(log(x))")


def test_anova_adds_no_fixed_term_for_random_slope(visits):
    data = visits.assign(g=np.where(visits["s"].factorize()[0] % 2, "odd", "even"))
    result = anovaBF("y ~ g + (visit | s)", data)
    assert list(result.inclusion().index) == ["g"]
    assert list(result.classical().index) == ["g"]
    assert_results_agree(result, generalTestBF("y ~ g + (visit | s)", data)[result.labels])
    with pytest.raises(FormulaError, match="needs a fixed factor"):
        anovaBF("y ~ (visit | s)", data)


@pytest.mark.parametrize(
    ("terms", "equivalent_terms"),
    [
        ("C(time) + (1 | s/time)", "visit + (1 | s/visit)"),
        ("C(time) + (1 | time:s)", "visit + (1 | visit:s)"),
        ("time + (1 | s/C(time))", "time + (1 | s/visit)"),
    ],
)
def test_factor_call_is_optional_right_of_bar(visits, terms, equivalent_terms):
    actual, expected = (lmBF(f"y ~ {text}", visits) for text in (terms, equivalent_terms))
    assert actual.log_bf[0] == pytest.approx(expected.log_bf[0], abs=0.005)


def test_level_count_names_combined_grouping(visits):
    result = anovaBF("y ~ visit + (1 | s:visit)", visits)
    assert "100 levels of s:visit" in repr(result)
    assert "100 levels of s. The levels of s were nested in visit" in " ".join(
        result.report().split()
    )
