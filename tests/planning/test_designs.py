"""Design analyses for unequal groups, trials, items, covariates and binary outcomes."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from bayesfactor_py import (
    BayesFactorError,
    anovaBF,
    datasets,
    design_analysis,
    generalTestBF,
    linearReg_R2stat,
    ttest_tstat,
)
from tests.helpers import load_test_data

TWO_MEANS = pd.DataFrame({"a": ["x", "y"], "mean": [0, 0.6]})


def compute_t_test_power(delta, *sizes, df=None):
    """Return the exact probability that a t test's Bayes factor exceeds 10."""
    critical = optimize.brentq(lambda t: ttest_tstat(t, *sizes).log_bf - np.log(10), 0, 10)
    noncentrality = delta / np.sqrt(sum(1 / size for size in sizes))
    return stats.nct.sf(critical, df or sum(sizes) - len(sizes), noncentrality)


def assert_power(plan, expected, extra_tolerance=0.0):
    row = plan.to_frame().iloc[0]
    assert abs(row["evidence_for"] - expected) < 3.5 * row["evidence_for_se"] + extra_tolerance


def test_unequal_allocation_matches_t_test_power():
    expected = compute_t_test_power(0.6, 30, 75)
    assert_power(design_analysis("two-sample", 0.6, n=30, allocation=[5, 2]), expected)
    plan = design_analysis("factorial", means=TWO_MEANS, sd=1, n=30, allocation=[1, 2.5])
    assert_power(plan, expected)
    assert "n in the smallest group" in str(plan)


@pytest.mark.slow
def test_negative_correlation_and_trial_noise_reduce_power():
    within = {"means": TWO_MEANS, "within": "a", "n": 60}
    plan = design_analysis("factorial", sd=1, correlation=-0.4, **within)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"s": np.arange(60).repeat(2), "a": ["x", "y"] * 60})
    studies = rng.multivariate_normal([0, 0.6], [[1, -0.4], [-0.4, 1]], (200, 60)).reshape(200, -1)
    manual = [anovaBF("y ~ a + s", rows.assign(y=y), "s").log_bf[0] for y in studies]
    planned = plan.runs().query("truth == 'effect'")["log_bf"]
    assert stats.ks_2samp(manual, planned).pvalue > 0.01
    trials = design_analysis("factorial", sd=1, correlation=0.5, trials=4, trial_sd=2, **within)
    assert_power(trials, compute_t_test_power(0.6 / np.sqrt(3), 60), extra_tolerance=0.05)
    with pytest.raises(BayesFactorError, match=r"at least -0\.5"):
        design_analysis("factorial", 0.2, levels={"a": 3}, within="a", correlation=-0.6, n=20)


@pytest.mark.slow
def test_item_slope_variance_limits_evidence():
    design = {"means": TWO_MEANS, "within": "a", "sd": 0.3, "correlation": 0.9, "trial_sd": 0.5}
    design |= {"items": 8, "item_sd": 0.5, "n": 16, "simulations": 10}
    without_slopes, with_slopes = (
        design_analysis("factorial", item_slope_sd=sd, **design).runs()["log_bf"][:10].median()
        for sd in (0, 1)
    )
    assert without_slopes > np.log(10) > with_slopes


def test_covariate_and_regression_designs_match_expected_power():
    plan = design_analysis("factorial", means=TWO_MEANS, sd=1, covariate_correlation=0.6, n=30)
    assert_power(plan, compute_t_test_power(0.6 / 0.8, 30, 30), extra_tolerance=0.03)
    regression = design_analysis("regression", slopes={"x": 0.4}, n=60)
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 5000, 60))
    r = stats.pearsonr(x, 0.4 * x + noise, axis=1).statistic
    assert_power(regression, np.mean(linearReg_R2stat(60, 1, r**2).log_bf > np.log(10)), 0.03)


def test_binary_design_matches_manual_simulation():
    rates = TWO_MEANS.assign(mean=[0.3, 0.55])
    plan = design_analysis("factorial", means=rates, family="binomial", n=70, simulations=100)
    counts = np.random.default_rng(0).binomial(70, [0.3, 0.55], (100, 2))
    manual = [anovaBF("k | n ~ a", rates.assign(k=k, n=70)).log_bf[0] for k in counts]
    assert stats.ks_2samp(manual, plan.runs()["log_bf"][:100]).pvalue > 0.01
    assert plan.to_frame()["evidence_for"][1] < 0.04


@pytest.mark.slow
def test_accepts_pilots_with_covariates_items_and_ratings():
    cars = generalTestBF("mpg ~ am + wt", load_test_data("mtcars", ["am"]))
    trials = datasets.load("priming").astype({"subject": int, "item": int})
    subset = trials.query("subject <= 8 and item % 6 == 0")
    crossed = anovaBF("rt ~ frequency + (1 | subject) + (1 | item)", subset)
    ratings = anovaBF("rating ~ temp + (1 | judge)", load_test_data("wine"), family="ordinal")
    probabilities = design_analysis(cars, term="wt", n=16, simulations=10).to_frame()
    assert probabilities["evidence_for"].tolist() == [1, 0]
    # Nine judges leave small effects plausible, so the power is below 1.
    runs = design_analysis(ratings, term="temp", n=16, simulations=10).runs()
    effect_log_bf, null_log_bf = runs["log_bf"].to_numpy().reshape(2, -1)
    assert np.median(effect_log_bf) > 10
    assert null_log_bf.max() < np.log(3)
    assert np.isfinite(design_analysis(crossed, n=12, simulations=4).runs()["log_bf"]).all()


def test_one_sided_stopping_rule_ignores_other_threshold():
    rule = {"max_n": 60, "step": 5, "simulations": 500}
    upper_only = design_analysis("paired", 0.3, threshold=(0, 6), **rule).runs()
    assert (upper_only.query("log_bf < 1.79")["n"] == 60).all()
    assert upper_only["n"].min() == 10
    lower_only = design_analysis("paired", 0.3, threshold=(1 / 3, np.inf), **rule)
    assert (lower_only.runs().query("log_bf > -1.09")["n"] == 60).all()
    assert "Thresholds 1/3;" in str(lower_only)


def test_effect_size_accepts_mixture_and_histogram():
    exact = compute_t_test_power(0.6, 40, 40) / 2 + compute_t_test_power(0.2, 40, 40) / 2
    mixture = stats.Mixture([stats.Normal(mu=size, sigma=1e-3) for size in (0.2, 0.6)])
    histogram = stats.rv_histogram(([1, 0, 1], [0.199, 0.201, 0.599, 0.601]), density=False)
    for effects in (mixture, histogram):
        assert_power(design_analysis("two-sample", effects, n=40), exact)
