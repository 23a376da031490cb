"""Bayes factors for simple slopes, for groups at a covariate's value, and for named contrasts."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesfactor_py import BayesFactorError, anovaBF, lmBF
from tests.helpers import load_test_data


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": ["a"] * 25 + ["b"] * 15, "x": rng.normal(5, 2, 40)})
    return frame.assign(y=0.3 * frame["x"] * (frame["g"] == "b") + rng.normal(size=40))


def integrate_savage_dickey(data, weights):
    """Return the log Bayes factor against `weights` of the effects of g, x and g:x being 0."""
    sign = np.where(data["g"] == "a", 1, -1) / np.sqrt(2)
    x = (data["x"] - data["x"].mean()).to_numpy()
    design = np.column_stack([sign, x, sign * x])
    design -= design.mean(axis=0)
    y, row_count = (data["y"] - data["y"].mean()).to_numpy(), len(data)
    log_g = np.stack(np.meshgrid(*[np.linspace(-8, 16, 97)] * 2), axis=-1).reshape(-1, 2)
    g = np.exp(log_g)
    log_prior = (stats.invgamma.logpdf(g, 0.5, scale=[0.5**2 / 2, 1 / 16]) + log_g).sum(axis=1)
    prior = np.zeros((len(g), 3, 3))
    prior[:, 0, 0] = g[:, 0]
    prior[:, 1:, 1:] = g[:, 1, None, None] * np.linalg.inv(np.cov(design[:, 1:].T, ddof=0))

    def compute_log_likelihood(covariance):
        shrinkage = np.eye(3) + design.T @ design @ covariance
        explained = (y @ design) @ (covariance @ np.linalg.inv(shrinkage)) @ (y @ design)
        log_det = np.linalg.slogdet(shrinkage).logabsdet
        return -log_det / 2 - (row_count - 1) / 2 * np.log(y @ y - explained)

    loading = prior @ weights
    variance = loading @ weights
    conditional = prior - loading[:, :, None] * loading[:, None] / variance[:, None, None]
    log_null_prior = special.log_softmax(log_prior - np.log(variance) / 2)
    full = special.logsumexp(special.log_softmax(log_prior) + compute_log_likelihood(prior))
    return full - special.logsumexp(log_null_prior + compute_log_likelihood(conditional))


def test_simple_slopes_match_quadrature(data):
    table = lmBF("y ~ g*x", data).slopes("x")
    expected = [integrate_savage_dickey(data, np.array([0, 1, s / 2**0.5])) for s in (1, -1)]
    np.testing.assert_allclose(table["log_bf"], expected, atol=0.03)


def test_groups_at_a_value_match_quadrature(data):
    table = lmBF("y ~ g*x", data).contrast_test("g", at={"x": [0, 8]})
    offsets = table["x"] - data["x"].mean()
    expected = [integrate_savage_dickey(data, np.array([1, 0, offset])) for offset in offsets]
    np.testing.assert_allclose(table["log_bf"], expected, atol=0.03)


@pytest.mark.parametrize("response", ["y", "I(y > 0.5)"])
def test_only_slope_matches_its_model(data, response):
    result = lmBF(f"{response} ~ x", data)
    row = result.slopes("x").iloc[0]
    assert row["log_bf"] == pytest.approx(result.log_bf[0], abs=0.05)
    if response != "y":
        assert row["odds_ratio"] == pytest.approx(np.exp(row["median"]))
    sides = [result.slopes("x", alternative=side)["bf"].item() for side in ("greater", "less")]
    assert np.mean(sides) == pytest.approx(row["bf"], rel=0.05)


def test_slopes_match_emmeans():
    # emtrends(lm(mpg ~ wt*hp, mtcars), ~ hp, var = "wt", at = list(hp = c(100, 200)))
    result = lmBF("mpg ~ wt*hp", load_test_data("mtcars"), rscaleCont=3)
    table = result.slopes("wt", at={"hp": [100, 200]})
    np.testing.assert_allclose(table["mean"], [-5.432, -2.647], rtol=0.02)
    assert "The slope of mpg on wt, for hp = 200, was -2.6" in " ".join(table.report().split())


def test_slope_of_a_curve_changes_with_its_covariate(data):
    curved = data.assign(y=data["y"] + (data["x"] - 5) ** 2)
    table = lmBF("y ~ g + poly(x, 2)", curved).slopes("x", [], at={"x": [3, 7]})
    np.testing.assert_allclose(table["mean"], [-4, 4], atol=0.5)


def test_link_scale_gives_d_prime_and_criterion():
    counts = pd.DataFrame({"item": ["new", "old"], "yes": [300, 800], "n": 1000})
    result = anovaBF("yes | n ~ item", counts, link="probit")
    false_alarms, hits = stats.norm.ppf([0.3, 0.8])
    row = result.contrast_test("item", "treatment", scale="link").iloc[0]
    assert row["mean"] == pytest.approx(hits - false_alarms, abs=0.01)
    assert row["log_bf"] == pytest.approx(result.log_bf[0], abs=0.06)
    criterion = result.contrasts("item", [-0.5, -0.5], scale="link")["mean"].item()
    assert criterion == pytest.approx(-(hits + false_alarms) / 2, abs=0.01)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("treatment", {"1 - 0.5": [-1, 1, 0], "2 - 0.5": [-1, 0, 1]}),
        ("successive", {"1 - 0.5": [-1, 1, 0], "2 - 1": [0, -1, 1]}),
        ("helmert", {"1 - 0.5": [-1, 1, 0], "2 - mean(0.5, 1)": [-0.5, -0.5, 1]}),
    ],
)
def test_named_contrasts_equal_their_weights(name, expected):
    result = anovaBF("len ~ supp*dose", load_test_data("ToothGrowth"), equal_var=True)[-1]
    pd.testing.assert_frame_equal(*(result.contrasts("dose", w) for w in (name, expected)))


def test_product_of_contrasts_is_an_interaction_contrast():
    result = anovaBF("len ~ supp*dose", load_test_data("ToothGrowth"), equal_var=True)[-1]
    table = result.contrast_test(["supp", "dose"], {"dose": "successive", "supp": [1, -1]})
    assert table["contrast"].tolist() == ["(OJ - VC) × (1 - 0.5)", "(OJ - VC) × (2 - 1)"]
    expected = result.contrast_test(["supp", "dose"], [0, -1, 1, 0, 1, -1])
    np.testing.assert_allclose(table[["mean", "log_bf"]][1:], expected[["mean", "log_bf"]])
    with pytest.raises(BayesFactorError, match="depends on the order"):
        anovaBF("weight ~ feed", load_test_data("chickwts")).contrasts("feed", "helmert")
