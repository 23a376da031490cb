"""Planned contrasts, equalities, slopes and hierarchical regression."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from bayesfactor_py import (
    BayesFactorError,
    anovaBF,
    generalTestBF,
    lmBF,
    many_outcomes,
    regressionBF,
)
from tests.helpers import load_test_data, make_factor_grid


@pytest.fixture(scope="module")
def doses():
    data = make_factor_grid(dose=3, r=12)[3:]
    noise = np.random.default_rng(1).normal(size=len(data))
    return data.assign(y=noise + (data["dose"] == "dose2"))


def estimate_conditional_log_bf(data, basis, is_in_region=lambda effects: True):
    """Return the log mean likelihood of prior draws conditioned on the span of `basis`."""
    rng = np.random.default_rng(0)
    constraint_count = 2 - basis.shape[1]
    g = 0.25 / rng.chisquare(1 + constraint_count, 400_000)
    effects = basis @ rng.normal(size=(basis.shape[1], len(g))) * np.sqrt(g)
    effects = effects[:, is_in_region(effects) & np.ones(len(g), bool)]
    x = effects[data["dose"].str[-1].astype(int)]
    x -= x.mean(axis=0)
    y = (data["y"] - data["y"].mean()).to_numpy()
    # With μ integrated out, 1/σ is a scaled χ variable.
    precision = np.sqrt(stats.chi2.ppf((np.arange(60) + 0.5) / 60, len(y) - 1) / (y @ y))
    return np.log(np.exp(np.outer(precision, y @ x) - (x**2).sum(axis=0) / 2).mean())


def test_contrasts_and_equalities_match_conditional_prior(doses):
    model = anovaBF("y ~ dose", doses, equal_var=True)
    quadratic_basis = np.array([[1], [-2], [1]]) / 6**0.5
    step_basis = np.array([[-1], [-1], [2]]) / 6**0.5
    linear = model.contrast_test("dose", "linear")
    assert linear["log_bf"][0] == pytest.approx(
        model.log_bf[0] - estimate_conditional_log_bf(doses, quadratic_basis), abs=0.03
    )
    ascending = model.restrict("dose: dose0 = dose1 < dose2", "null")
    expected = estimate_conditional_log_bf(doses, step_basis, lambda effects: effects[2] > 0)
    assert ascending.log_bf[0] == pytest.approx(expected, abs=0.05)
    assert model.restrict("dose: dose0 = dose1 = dose2", "null").log_bf[0] == pytest.approx(
        0, abs=0.02
    )
    greater_bf, less_bf = (
        model.contrast_test("dose", [-1, 0, 1], alternative=a)["bf"][0] for a in ("greater", "less")
    )
    assert (greater_bf + less_bf) / 2 == pytest.approx(linear["bf"][0], rel=0.02)
    p_greater = model.posterior().to_frame().eval("`dose-dose2` > `dose-dose0`").mean()
    assert greater_bf / (greater_bf + less_bf) == pytest.approx(p_greater, abs=0.02)


@pytest.mark.parametrize("outcome", ["y", "passed"])
def test_two_level_contrast_equals_posthoc_test(doses, outcome):
    two_levels = doses[doses["dose"] != "dose1"].eval("passed = y > 0.3")
    model = anovaBF(f"{outcome} ~ dose", two_levels)
    assert model.contrast_test("dose")["log_bf"][0] == pytest.approx(
        model.posthoc("dose")["log_bf"][0], abs=0.02 if outcome == "y" else 0.06
    )


def test_trend_contrasts_handle_large_effects_and_uneven_spacing():
    teeth = load_test_data("ToothGrowth")
    table = anovaBF("len ~ supp*dose", teeth)
    trends = table.contrast_test("dose", ["linear", "quadratic"], within="supp")
    assert trends["contrast"].tolist() == ["linear", "quadratic"] * 2
    centred = np.array([0.5, 1, 2]) - 3.5 / 3
    cells = table[3].means(["supp", "dose"])["mean"].to_numpy().reshape(2, 3)
    np.testing.assert_allclose(trends["mean"][::2], cells @ centred / np.linalg.norm(centred))
    assert trends["log_bf"][2] > trends["log_bf"][0] > 10
    additive = table["supp + dose"]
    assert additive.contrast_test("supp")["log_bf"][0] == pytest.approx(
        (additive / table["dose"]).log_bf[0], abs=0.02
    )
    with pytest.raises(BayesFactorError, match="sum to zero"):
        table.contrast_test("dose", [1, 1, 0])
    with pytest.raises(BayesFactorError, match="already holds"):
        table["dose"].contrast_test("supp")


def test_slope_restrictions_match_proportion_of_draws():
    data = load_test_data("attitude")
    model = lmBF("rating ~ complaints + learning", data)
    draws = model.posterior(iterations=100_000).to_frame()
    slope = draws[["complaints", "learning"]] * data[["complaints", "learning"]].std()
    slope = slope.div(np.sqrt(draws["sig2"]), axis=0)
    p_greater = (slope["complaints"] > slope["learning"]).mean()
    assert float(model.restrict("complaints > learning")) == pytest.approx(2 * p_greater, rel=0.01)
    scale = 2**-1.5 * np.sqrt(30 / 29 / (1 - data["complaints"].corr(data["learning"]) ** 2))
    ratio = (slope["learning"] > 0.1).mean() / stats.cauchy.sf(0.1, scale=scale)
    assert float(model.restrict("learning > 0.1")) == pytest.approx(ratio, rel=0.02)
    assert float(model.restrict("0.1 < learning")) == float(model.restrict("learning > 0.1"))


def test_group_slopes_approximate_least_squares():
    cars = load_test_data("mtcars", ["am"])
    slopes = lmBF("mpg ~ wt*am", cars, rscaleCont=20, rscaleFixed=20).slopes("wt")
    fitted = smf.ols("mpg ~ am / wt", cars).fit()
    np.testing.assert_allclose(slopes["mean"], fitted.params[2:], rtol=0.02)
    np.testing.assert_allclose(slopes["sd"], fitted.bse[2:], rtol=0.1)


def test_hierarchical_regression_matches_separate_fits():
    cars = load_test_data("mtcars", ["am"]).eval("wt2 = (wt - 3) ** 2")
    table = regressionBF("mpg ~ wt + am + wt2 + hp", cars, neverExclude=["wt", "am"])
    assert len(table) == 4
    step = table["wt2 + hp"] / table["wt + am"]
    separate_fits = lmBF("mpg ~ wt + am + wt2 + hp", cars) / lmBF("mpg ~ wt + am", cars)
    assert step.log_bf == pytest.approx(separate_fits.log_bf, abs=0.005)
    change = step.r_squared_change()
    r_squared = [
        smf.ols(f"mpg ~ wt + am{added_terms}", cars).fit().rsquared
        for added_terms in ("", "+ wt2 + hp")
    ]
    np.testing.assert_allclose(change["observed"], [*r_squared, r_squared[1] - r_squared[0]])
    assert change["mean"]["after"] == pytest.approx(step.r_squared()["mean"].iloc[0], abs=0.005)
    assert change["lower"]["change"] < r_squared[1] - r_squared[0] < change["upper"]["change"]
    assert len(regressionBF("mpg ~ wt + wt2 + hp", cars, neverExclude="^wt")) == 2
    with pytest.raises(BayesFactorError, match="only some of its terms"):
        (table["hp"] / table["wt2"]).r_squared_change()


def test_max_terms_limits_models_and_matched_inclusion():
    data = load_test_data("attitude")
    capped = regressionBF("rating ~ .", data, max_terms=2)
    complete = regressionBF("rating ~ .", data)
    assert len(capped) == 6 + 15
    np.testing.assert_allclose(capped.log_bf, complete[capped.labels].log_bf)
    others = [name for name in data if name not in ("rating", "learning")]
    pairs = complete[["learning", *(f"learning + {x}" for x in others)]].bf.sum()
    matched = capped.inclusion(matched=True)["bf"]["learning"]
    assert matched == pytest.approx(pairs / (1 + complete[others].bf.sum()))


def test_many_outcomes_accepts_covariates():
    cars = load_test_data("mtcars", ["am"])
    table = many_outcomes("~ am + wt", cars, ["mpg", "hp"], neverExclude="wt")
    single_call = generalTestBF("hp ~ am + wt", cars, neverExclude="wt")
    actual = table.query("outcome == 'hp'")["log_bf"]
    np.testing.assert_allclose(
        actual, [*single_call.log_bf, *single_call.inclusion()["log_bf"]], atol=0.003
    )
