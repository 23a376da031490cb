"""Follow-up methods of binary and ordinal models."""

import numpy as np
import pytest
from scipy import special

from bayesfactor_py import BayesFactorError, anovaBF, generalTestBF, lmBF
from tests.helpers import load_test_data, make_factor_grid
from tests.oracles.glmm import compute_log_mean, sample_prior


@pytest.fixture(scope="module")
def wine():
    return anovaBF("rating ~ temp*contact + (1 | judge)", load_test_data("wine"), family="ordinal")


@pytest.mark.parametrize(
    "y", [[0, 1, 1, 1, 0, 0, 1, 1, 1, 1, 0, 1], [1, 0, 0, 0, 1, 1, 0, 0, 0, 0, 1, 0]]
)
@pytest.mark.slow
def test_predictions_match_prior_monte_carlo(y):
    data = make_factor_grid(s=3, a=2, r=2).assign(y=y, x=np.arange(12.0) % 5)
    scales = {"a": 0.5, "x": 2**-1.5, "s": 1, "s:a": 1}
    eta, weights = sample_prior(data, scales, ["s"], draws=2_000_000)
    predicted = lmBF("y ~ a + x + (a | s)", data, effect_unit="row").predict(
        data, iterations=20_000
    )
    expected = np.average(special.expit(eta), axis=1, weights=weights)
    np.testing.assert_allclose(predicted["mean"], expected, atol=0.015)


def test_estimates_agree_with_glmer_and_clmm(wine):
    # lme4 1.1-31: cbind(incidence, size - incidence) ~ period + (1 | herd).
    cbpp = lmBF("incidence | size ~ C(period) + (1 | herd)", load_test_data("cbpp"), rscaleFixed=5)
    by_period = cbpp.means("period", scale="link")["mean"]
    np.testing.assert_allclose(by_period, [-1.398, -2.390, -2.527, -2.978], atol=0.15)
    # ordinal's clmm: rating ~ temp + contact + (1 | judge). Our prior shrinks by a tenth.
    best = wine["temp + contact"]
    assert np.log(best.contrasts("temp")["odds_ratio"][0]) == pytest.approx(-3.063, rel=0.15)
    draws = best.posterior().to_frame().filter(like="threshold")
    np.testing.assert_allclose(np.diff(draws.mean()), [3.137, 2.715, 1.860], rtol=0.12)


@pytest.mark.parametrize("reverse", [False, True])
def test_means_match_observed_category_proportions(reverse):
    data = make_factor_grid(a=2, b=2, r=400)
    latent = (
        (data["a"] == "a1") + 2 * (data["b"] == "b1") + np.random.default_rng(0).logistic(size=1600)
    )
    data["y"] = np.digitize(-latent if reverse else latent, [-1, 0.5, 2])
    result = anovaBF("y ~ a*b", data, family="ordinal")
    means = result.means("a")
    proportions = data.groupby("a")["y"].value_counts(normalize=True).sort_index()
    assert means["category"].tolist() == ["0", "1", "2", "3"] * 2
    np.testing.assert_allclose(means["mean"], proportions, atol=0.02)
    ratings = result.means("a", scale="response")["mean"]
    np.testing.assert_allclose(ratings, means["mean"].to_numpy().reshape(2, 4) @ np.arange(4))
    predicted = result.predict(make_factor_grid(a=2, b=2), iterations=10_000)["mean"].to_numpy()
    np.testing.assert_allclose(predicted.reshape(2, 2, 4).mean(axis=1).ravel(), means["mean"])
    new_observations = result.predict(make_factor_grid(a=2, b=2), observation=True)["mean"]
    np.testing.assert_allclose(new_observations, predicted.reshape(4, 4) @ np.arange(4), atol=0.05)
    by_category = result.contrasts("a", scale="categories")["mean"]
    np.testing.assert_allclose(by_category, means["mean"][:4].to_numpy() - means["mean"][4:])


def test_contrasts_give_differences_and_odds_ratios(pyplot):
    counts = make_factor_grid(a=2).assign(k=[900, 600], n=1000)
    result = anovaBF("k | n ~ a", counts)
    contrast = result.contrasts("a").iloc[0]
    assert contrast["mean"] == pytest.approx(0.3, abs=0.005)
    assert contrast["odds_ratio"] == pytest.approx(6, rel=0.03)
    woolf = np.sqrt(1 / 900 + 1 / 100 + 1 / 600 + 1 / 400)
    width = np.log(contrast["odds_upper"] / contrast["odds_lower"])
    assert width == pytest.approx(2 * 1.96 * woolf, rel=0.05)
    assert "odds_ratio" not in anovaBF("k | n ~ a", counts, link="probit").contrasts("a")
    axes = result.plot_means(observed=True)
    np.testing.assert_allclose(axes.lines[0].get_ydata(), [0.9, 0.6])
    assert axes.get_ylabel() == "P(k)"


def test_null_model_has_beta_posterior():
    counts = make_factor_grid(a=2).assign(k=[7, 7], n=10)
    null = (1 / generalTestBF("k | n ~ a", counts)).means([], averaged=False)
    assert null["mean"][0] == pytest.approx(15 / 22, abs=0.005)


def test_posthoc_equals_refit_on_level_pair(wine):
    cbpp = load_test_data("cbpp", ["period"])
    options = {"link": "probit", "overdispersion": False}
    result = anovaBF("incidence | size ~ period", cbpp, **options)
    pairs = result.posthoc("period")
    np.testing.assert_allclose(pairs["difference"], result.contrasts("period")["mean"])
    refit = anovaBF("incidence | size ~ period", cbpp[cbpp["period"].isin([2, 4])], **options)
    assert pairs["log_bf"][4] == pytest.approx(refit.log_bf[0], abs=0.03)
    assert wine.posthoc("temp")["difference"][0] == pytest.approx(wine.contrasts("temp")["mean"][0])


def test_restrictions_match_prior_monte_carlo_in_tail():
    data = make_factor_grid(a=3, r=7).assign(y=[0] * 7 + [0, 0, 0, 1, 1, 1, 1] + [1] * 7)
    eta, weights = sample_prior(data, {"a": 0.5}, draws=1_000_000)
    low, middle, high = eta[::7]
    model = lmBF("y ~ a", data)
    regions = {
        "a: a0 < a1 < a2": (low < middle) & (middle < high),
        "a: a0 > a1 > a2": (low > middle) & (middle > high),
    }
    for text, region_mask in regions.items():
        for against, complement_mask in (("null", None), ("complement", ~region_mask)):
            expected, error = compute_log_mean(weights[region_mask])
            if complement_mask is not None:
                expected -= compute_log_mean(weights[complement_mask])[0]
            actual = model.restrict(text, against)
            assert abs(actual.log_bf[0] - expected) < 4 * np.hypot(error + 0.01, actual.error[0])
    is_equivalent = np.ptp(eta[::7], axis=0) < 0.3 * np.pi / np.sqrt(3)
    assert model.equivalence("a", 0.3, "null").log_bf[0] == pytest.approx(
        compute_log_mean(weights[is_equivalent])[0], abs=0.08
    )


def test_sensitivity_and_sequential_equal_refits(wine):
    data = load_test_data("wine")
    call = {"formula": "rating ~ temp*contact + (1 | judge)", "family": "ordinal"}
    wide_prior = anovaBF(data=data, rscaleFixed=1, **call)
    curve = wine.sensitivity([0.05, 1])[len(wine) :]
    errors = np.hypot(curve["error"], wide_prior.error)
    assert (np.abs(curve["log_bf"] - wide_prior.log_bf) < 3 * errors).all()
    first_judges = anovaBF(data=data[data["judge"] <= 4], **call)
    np.testing.assert_allclose(wine.sequential([4])["log_bf"], first_judges.log_bf)


def test_gaussian_only_methods_reject_ordinal_model(wine):
    for method in (wine.r_squared, wine.classical):
        with pytest.raises(BayesFactorError, match="no meaning for cumulative ordinal models"):
            method()
    assert list(wine.random_sds().index) == ["judge"]
    assert "with a logit link" in " ".join(wine.report().split())
