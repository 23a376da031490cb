"""The t test with unequal variances, and the test of the variances themselves."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from bayesfactor_py import BayesFactorError, ttestBF, variance_test
from tests.helpers import load_reference_values

SIDES = {"two-sided": "log_bf", "greater": "log_bf_greater", "less": "log_bf_less"}
CASES = [
    case for case in load_reference_values("robust_tests") if case["test"] == "unequal variances"
]
X, Y = np.array(CASES[0]["x"][:8]) + 1, np.array(CASES[0]["y"][:14])
CAUCHY = stats.cauchy(0, np.sqrt(0.5))


def run_welch_test(*arguments, **options):
    return ttestBF(*arguments, equal_var=False, **options)


@pytest.mark.parametrize("case", CASES)
def test_log_bf_matches_reference_values(case):
    x, y = case["x"], case["y"]
    for side, key in SIDES.items():
        assert run_welch_test(x, y, alternative=side).log_bf[0] == pytest.approx(
            case[key], abs=0.001
        )
    assert variance_test(x, y).log_bf[0] == pytest.approx(case["log_bf_variances"], abs=0.001)


def build_gauss_legendre_rule(low, high, count=60):
    nodes, weights = special.roots_legendre(count)
    return low + (high - low) * (nodes + 1) / 2, weights * (high - low) / 2


def compute_likelihood(delta, log_ratio):
    """Return the likelihood of X and Y on a grid (δ, log SD ratio, log σ), and σ.

    The midpoint of the two means is integrated out.
    """
    sigma = np.exp(np.linspace(-1.5, 4, 120))
    variance_fraction = special.expit(2 * log_ratio)[:, None]
    variances = 2 * variance_fraction * sigma**2, 2 * (1 - variance_fraction) * sigma**2
    error = np.sqrt(variances[0] / len(X) + variances[1] / len(Y))
    values = stats.norm.pdf(X.mean() - Y.mean(), delta[:, None, None] * sigma, error)
    for sample, variance in zip((X, Y), variances, strict=True):
        values *= variance ** ((1 - len(sample)) / 2) * np.exp(
            -sample.var() * len(sample) / 2 / variance
        )
    return values, sigma


def compute_log_ratio_prior(log_ratio):
    variance_fraction = special.expit(2 * log_ratio)
    return (
        stats.beta(1.5, 1.5).pdf(variance_fraction)
        * 2
        * variance_fraction
        * (1 - variance_fraction)
    )


@pytest.mark.parametrize(
    ("prior", "interval"), [(None, (0.2, 3)), (None, (-6, -4)), (stats.norm(3, 0.2), (1, 5))]
)
def test_welch_test_and_draws_match_quadrature(prior, interval):
    delta, weights = build_gauss_legendre_rule(*interval)
    weights *= (prior or CAUCHY).pdf(delta)
    log_ratio = np.linspace(-4, 6, 161)
    values, sigma = compute_likelihood(np.r_[0, delta], log_ratio)
    values *= compute_log_ratio_prior(log_ratio)[:, None]
    joint = values[1:] * (weights / weights.sum())[:, None, None]
    result = run_welch_test(X, Y, prior=prior, nullInterval=interval)
    assert result.log_bf[0] == pytest.approx(np.log(joint.sum() / values[0].sum()), abs=1e-5)

    draws = result.posterior(0, 4000)
    for samples, grid_values in [
        (np.log(draws["sd_ratio"]), log_ratio[:, None]),
        (np.log(draws["sig2"]), 2 * np.log(sigma)),
        (draws["beta (x - y)"], delta[:, None, None] * sigma),
    ]:
        mean = (joint * grid_values).sum() / joint.sum()
        assert samples.mean() == pytest.approx(mean, abs=4 * stats.sem(samples))


@pytest.mark.parametrize("prior", [None, stats.lognorm(0.3, scale=2), stats.uniform(0, 3)])
def test_variance_test_matches_quadrature(prior):
    levels, weights = build_gauss_legendre_rule(0, 1, 200)
    log_ratio, steps = build_gauss_legendre_rule(0, np.log(3))
    ratio = np.exp(log_ratio)
    steps *= prior.pdf(ratio) * ratio if prior else compute_log_ratio_prior(log_ratio)
    by_ratio = weights @ compute_likelihood(CAUCHY.ppf(levels), np.r_[0, log_ratio])[0].sum(axis=2)
    expected = np.log(by_ratio[1:] @ steps / steps.sum() / by_ratio[0])
    result = variance_test(X, Y, prior=prior, nullInterval=(1, 3))
    assert result.log_bf[0] == pytest.approx(expected, abs=1e-5)


@settings(max_examples=20)
@given(st.integers(2, 3000), st.integers(2, 40), st.floats(-8, 8), st.floats(-30, 30))
def test_log_bf_invariant_to_affine_transform_and_sample_order(x_size, y_size, log_ratio, shift):
    rng = np.random.default_rng(x_size)
    x, y = rng.normal(shift, np.exp(log_ratio), x_size), rng.normal(0, 1, y_size)
    for test in (run_welch_test, variance_test):
        two_sided = test(x, y).log_bf[0]
        one_sided = [test(*pair, alternative="greater").log_bf[0] for pair in [(x, y), (y, x)]]
        assert two_sided == pytest.approx(np.logaddexp(*one_sided) - np.log(2), abs=1e-5)
        assert test(-1e150 * (x + 7), -1e150 * (y + 7)).log_bf[0] == pytest.approx(
            two_sided, abs=1e-5
        )
    assert run_welch_test(x + 2, y, mu=2).log_bf == pytest.approx(
        run_welch_test(x, y).log_bf, abs=1e-5
    )


@pytest.mark.parametrize("test", [run_welch_test, variance_test])
def test_follow_up_methods_match_refits(test, pyplot):
    data = pd.DataFrame({"score": np.r_[X, Y], "group": ["a"] * len(X) + ["b"] * len(Y)})
    result = test("score ~ group", data)
    assert result.log_bf == pytest.approx(test(X, Y).log_bf)
    assert "Beta(1.5, 1.5)" in result.report()
    assert result.sensitivity([1.0])["log_bf"][0] == pytest.approx(test(X, Y, rscale=1).log_bf[0])
    assert result.sequential()["log_bf"].iloc[0] == pytest.approx(test(X, Y[:2]).log_bf[0])
    prior, posterior = result.plot_posterior().collections[-1].get_offsets()[:, 1]
    assert prior / posterior == pytest.approx(float(result), rel=1e-4)


def test_printout_includes_welch_statistic():
    classical = stats.ttest_ind(X, Y, equal_var=False)
    assert f"t({classical.df:.1f}) = {classical.statistic:.3f}" in repr(run_welch_test(X, Y))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run_welch_test(X), "two independent samples"),
        (lambda: run_welch_test(X, Y[:8], paired=True), "two independent samples"),
        (lambda: run_welch_test(X, [2]), "'y' do not vary"),
        (lambda: variance_test(X, [2, 2, 2]), "'y' do not vary"),
        (lambda: run_welch_test(X, Y) / ttestBF(X, Y), "different kinds"),
        (lambda: run_welch_test(X, Y, nullInterval=(-1e6, 1e6)), "in SDs"),
        (lambda: variance_test(X), "two independent samples"),
        (lambda: variance_test([], Y), "'x' do not vary"),
        (lambda: variance_test(X, Y, nullInterval=(-1, 1)), "from 0 to inf"),
    ],
)
def test_rejects_invalid_input(call, message):
    with pytest.raises(BayesFactorError, match=message):
        call()


def test_group_of_two_matches_integral_over_untruncated_range():
    rng = np.random.default_rng(223)
    x, y = rng.normal(-4, 1, 223), rng.normal(0, 1, 2)
    # The means and σ² are integrated analytically, given s = log(σ₁/σ₂) and δ ~ N(0, g).
    s = np.arange(-15, 15, 0.02)[:, None]
    g = np.exp(np.arange(-10, 30, 0.1))
    first, second = 2 * special.expit(2 * s), 2 * special.expit(-2 * s)
    residual_ss = len(x) * x.var() / first + len(y) * y.var() / second

    def compute_log_joint(g):
        variance = first / len(x) + second / len(y) + g
        total_ss = residual_ss + (x.mean() - y.mean()) ** 2 / variance
        log_determinant = (len(x) - 1) * np.log(first) + (len(y) - 1) * np.log(second)
        log_likelihood = (
            log_determinant + np.log(variance) + (len(x) + len(y) - 1) * np.log(total_ss)
        )
        return 1.5 * np.log(first * second) - log_likelihood / 2

    log_g_weights = stats.invgamma.logpdf(g, 0.5, scale=0.25) + np.log(0.1 * g)
    expected = special.logsumexp(compute_log_joint(g) + log_g_weights)
    expected -= special.logsumexp(compute_log_joint(0))
    assert run_welch_test(x, y).log_bf[0] == pytest.approx(expected, abs=1e-6)
    one_sided = [
        run_welch_test(*pair, alternative="greater").log_bf[0] for pair in [(x, y), (y, x)]
    ]
    assert np.logaddexp(*one_sided) - np.log(2) == pytest.approx(expected, abs=1e-6)
