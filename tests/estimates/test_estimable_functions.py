"""Quantities that are not estimable from the data or model set are omitted or rejected."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesfactor_py import (
    BayesFactorError,
    DataError,
    TooLargeError,
    anovaBF,
    correlation_matrix,
    correlationBF,
    generalTestBF,
    lmBF,
    regressionBF,
)
from tests.helpers import (
    assert_results_agree,
    load_test_data,
    make_factor_grid,
    sample_cell_effects,
)


@pytest.fixture(scope="module", params=["gaussian", "binomial"])
def three_cells(request):
    data = make_factor_grid(a=2, b=2, r=30).query("a != 'a1' or b != 'b1'")
    data["y"] = np.random.default_rng(0).normal(size=len(data)) + 1.5 * (data["a"] == "a1")
    if request.param == "binomial":
        data["y"] = data["y"] > 0.7
    return anovaBF("y ~ a*b", data)


@pytest.fixture(scope="module")
def control_beside_factorial():
    treated = make_factor_grid(form=3, conc=2, r=6).assign(treated="yes")
    control = make_factor_grid(r=6).assign(form="none", conc="none", treated="no")
    data = pd.concat([control, treated], ignore_index=True)
    return data.assign(y=np.random.default_rng(0).normal(size=42) + 4 * (data["treated"] == "yes"))


def test_contrast_in_slice_with_one_cell_is_omitted(three_cells):
    for method in (three_cells.contrast_test, three_cells.contrasts):
        with pytest.warns(UserWarning, match="a0 - a1 for b = b1"):
            assert method("a", within="b")["b"].tolist() == ["b0"]
    assert three_cells.posthoc("a", within="b")["b"].tolist() == ["b0"]


def test_means_over_empty_cell_are_omitted(three_cells, pyplot):
    with pytest.warns(UserWarning, match="a = a1 with b = b1"):
        assert len(three_cells.means()) == 3
    with pytest.warns(UserWarning, match="the mean for a = a1"):
        assert three_cells.means("a")["a"].tolist() == ["a0"]
    with pytest.warns(UserWarning, match="Not estimable"):
        assert sum(len(line.get_ydata()) for line in three_cells.plot_means().lines) == 3
    with pytest.warns(UserWarning, match="row 3"):
        assert three_cells.predict(make_factor_grid(a=2, b=2))["mean"].isna().tolist() == [
            0,
            0,
            0,
            1,
        ]


@pytest.mark.parametrize(
    "call",
    [
        lambda result: result.contrasts("a"),
        lambda result: result.contrast_test("a"),
        lambda result: result.posthoc("a"),
        lambda result: result.effects(),
        lambda result: result.plot_estimates(),
        lambda result: result["a + b"].plot_posterior("a"),
        lambda result: result["a + b"].restrict("a: a1 > a0"),
        lambda result: result["a + b"].equivalence("a"),
    ],
)
def test_rejects_marginal_effect_over_empty_cell(three_cells, call):
    with pytest.raises(DataError, match="Not estimable"):
        call(three_cells)


def test_additive_formula_makes_marginal_effect_estimable():
    data = make_factor_grid(a=2, b=2, r=200).query("a != 'a1' or b != 'b1'")
    data["y"] = np.random.default_rng(0).normal(size=len(data)) + (data["a"] == "a1")
    cell_means = data.query("b == 'b0'").groupby("a")["y"].mean()
    difference = lmBF("y ~ a + b", data).contrasts("a")["mean"][0]
    assert difference == pytest.approx(cell_means["a0"] - cell_means["a1"], abs=0.03)


def test_factorial_with_added_control_requires_nested_formula(control_beside_factorial):
    data = control_beside_factorial
    crossed = anovaBF("y ~ form*conc", data)
    weights = {"none": -1, "form0": 1 / 3, "form1": 1 / 3, "form2": 1 / 3}
    for call in (lambda: crossed.contrast_test("form", weights), lambda: crossed.means("form")):
        with pytest.raises(DataError, match=r"Not estimable.*treated/\(a\*b\)"):
            call()
    text = " ".join(crossed.report().split())
    assert "The size of the effect of form is not estimable" in text
    assert "none" not in text.partition("Of ")[0]

    nested = generalTestBF("y ~ treated/(form*conc)", data)
    row = nested.contrast_test("treated", {"yes": 1, "no": -1}).iloc[0]
    assert row["mean"] == pytest.approx(data.groupby("treated")["y"].mean().diff()["yes"], abs=0.2)
    assert row["bf"] > 1e6


def test_slope_in_group_with_one_covariate_value_is_omitted():
    rng = np.random.default_rng(0)
    data = make_factor_grid(g=3, r=10).assign(x=rng.normal(size=30), y=rng.normal(size=30))
    data.loc[data["g"] == "g0", "x"] = 0.5
    with pytest.warns(UserWarning, match="the slope for g = g0"):
        assert lmBF("y ~ g*x", data).slopes("x")["g"].tolist() == ["g1", "g2"]


def test_truncated_model_set_rejects_inclusion_and_averaging():
    data = load_test_data("Boston")
    capped = regressionBF("log(medv) ~ .", data, max_terms=3)
    for call in (capped.inclusion, capped.best_by_term, capped.effects, capped.plot_inclusion):
        with pytest.raises(BayesFactorError, match="max_terms=3"):
            call()
    assert "reach max_terms=3" in repr(capped)
    assert "larger ones may be better" in " ".join(capped.report().split())
    classical = regressionBF("log(medv) ~ .", data, equal_var=True)
    assert classical.inclusion().loc["nox", "bf"] == pytest.approx(2.8e4, rel=0.02)
    with pytest.raises(TooLargeError) as error:
        regressionBF("log(medv) ~ .", data, max_models=100)
    assert "max_terms" not in str(error.value)


def test_non_binding_max_terms_keeps_inclusion():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 7)), columns=list("yabcdef"))
    data["y"] += data["a"]
    capped, complete = (regressionBF("y ~ .", data, max_terms=cap).inclusion() for cap in (4, None))
    np.testing.assert_allclose(capped["posterior"], complete["posterior"], atol=0.01)


@pytest.mark.parametrize(
    ("random_terms", "dropped"),
    [
        ("(a*grp | s)", "s:grp and s:a:grp"),
        ("(a | s) + (1 | s:grp)", "s:grp"),
        ("(a | s) + (1 | copy)", "copy"),
    ],
)
def test_duplicate_random_terms_are_dropped_and_reported(random_terms, dropped):
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=12, a=2, r=4).assign(
        grp=lambda rows: rows["s"] < "s4", copy=lambda rows: rows["s"]
    )
    data["y"] = (
        rng.normal(size=96) + sample_cell_effects(data, "sa", 0.5, rng) + (data["a"] == "a0")
    )
    result = anovaBF(f"y ~ a*grp + {random_terms}", data)
    assert_results_agree(anovaBF("y ~ a*grp + (a | s)", data), result)
    assert f"repeat other random terms in these data: {dropped}" in " ".join(repr(result).split())


@pytest.mark.parametrize(
    ("event_count", "shared_count"), [(3, 1), (3, 3), (1, 1), (10, 3), (20, 6)]
)
def test_kendall_on_rare_events_obeys_likelihood_bound(event_count, shared_count):
    x = (np.arange(200) < event_count) * 1.0
    y = np.roll(x, event_count - shared_count)
    bound = 1 / stats.hypergeom.pmf(shared_count, 200, event_count, event_count)
    result = correlationBF(y, x, kind="kendall")
    assert 0.1 < float(result) < bound
    assert correlation_matrix(pd.DataFrame({"x": x, "y": y}), kind="kendall")["bf"][0] == float(
        result
    )


def test_kendall_on_rare_events_has_null_expectation_of_at_most_one():
    x = (np.arange(200) < 5) * 1.0
    values = [float(correlationBF(np.roll(x, 5 - k), x, kind="kendall")) for k in range(6)]
    assert stats.hypergeom.pmf(range(6), 200, 5, 5) @ values < 1.1


def test_pearson_on_rare_events_is_rejected_or_flagged():
    x = (np.arange(200) < 3) * 1.0
    with pytest.raises(DataError, match="contingencyTableBF"):
        correlationBF(np.roll(x, 2), x)
    with pytest.warns(UserWarning, match="could not be tested"):
        row = correlation_matrix(pd.DataFrame({"x": x, "y": np.roll(x, 2)})).iloc[0]
    assert math.isnan(row["bf"])
    assert "contingencyTableBF" in row["problem"]
