"""The rank-sum and signed-rank tests."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from bayesfactor_py import BayesFactorError, rank_test
from bayesfactor_py.models.ranks.ordering import RankOrdering
from bayesfactor_py.models.ranks.recursion import OrderLikelihood
from tests.helpers import load_reference_values

pytestmark = pytest.mark.filterwarnings("ignore:.*group code")

SIDES = {"two-sided": "log_bf", "greater": "log_bf_greater", "less": "log_bf_less"}
CASES = [case for case in load_reference_values("robust_tests") if "rank" in case["test"]]
RATINGS = ["never", "seldom", "sometimes", "often", "always"]
CAUCHY = stats.cauchy(0, np.sqrt(0.5))
X, Y = np.array(CASES[0]["x"]), np.array(CASES[0]["y"])


def compute_log_bf(*samples, **options):
    return rank_test(*samples, **options).log_bf[0]


def compute_log_likelihood_ratios(x, y, delta):
    ordering = RankOrdering.from_values(
        np.r_[x, y], np.arange(len(x) + len(y)) < len(x), is_signed=False
    )
    return OrderLikelihood(ordering).compute_log_ratio(np.array(delta, float))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["test"])
def test_log_bf_matches_reference_values(case):
    for side, key in SIDES.items():
        actual = compute_log_bf(case["x"], case.get("y"), alternative=side)
        assert actual == pytest.approx(case[key], abs=0.001)


def compute_trapezoid_log_likelihood(in_first, delta, points):
    """Evaluate the order-likelihood recursion by the trapezoid rule on one fine grid."""
    grid, step = np.linspace(-7 - abs(delta) / 2, 7 + abs(delta) / 2, points, retstep=True)
    densities = {sign > 0: stats.norm.pdf(grid, sign * delta / 2) for sign in (1, -1)}
    values, log_scale = np.ones(points), 0.0
    for is_first in in_first:
        values = integrate.cumulative_trapezoid(values * densities[is_first], dx=step, initial=0)
        log_scale += np.log(values[-1])
        values /= values[-1]
    return log_scale


@pytest.mark.parametrize(("shift", "delta"), [(0.5, 0.6), (0.5, -1), (4, 4), (4, 9)])
def test_long_ordering_matches_trapezoid_recursion(shift, delta):
    rng = np.random.default_rng(1)
    x, y = rng.normal(shift, 1, 140), rng.normal(0, 1, 110)
    x[0] = -50
    in_first = np.argsort(np.r_[x, y]) < len(x)
    coarse, fine = (
        compute_trapezoid_log_likelihood(in_first, delta, points) for points in (20_001, 40_001)
    )
    expected = fine + (fine - coarse) / 3 + special.gammaln(251)  # Richardson's extrapolation
    assert compute_log_likelihood_ratios(x, y, [delta, 0])[0] == pytest.approx(expected, abs=1e-4)


def test_small_overlap_is_accurate_far_from_likelihood_mode():
    in_first = np.repeat(np.arange(14) % 2 == 1, [20, 1, 85, 1, 1, 1, 2, 1, 1, 4, 1, 4, 1, 127])
    coarse, fine = (
        compute_trapezoid_log_likelihood(in_first, 10, points) for points in (20_001, 40_001)
    )
    expected = fine + (fine - coarse) / 3 + special.gammaln(251)
    actual = compute_log_likelihood_ratios(
        np.flatnonzero(in_first), np.flatnonzero(~in_first), [10, 0]
    )
    assert actual[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("digits", [9, 1, 0])
def test_large_samples_match_null_and_asymptotic_likelihood(digits):
    x, y = np.random.default_rng(2).normal([[0.1], [0]], 1, (2, 10_000)).round(digits)
    at_null, at_truth = compute_log_likelihood_ratios(x, y, [0, 0.1])
    assert at_null == pytest.approx(0, abs=2e-5)
    # Ranks of normal values keep nearly all Fisher information; rounding to integers keeps 92%.
    assert at_truth == pytest.approx((500 * (x - y).mean() - 25) / (1 + (not digits) / 12), abs=0.5)


@pytest.mark.parametrize(
    "counts",
    [[[3, 9], [8, 2]], [[4800, 5000], [5200, 5000]], [[0, 30], [40, 25]], [[0, 90], [70, 0]]],
)
def test_binary_data_match_integral_over_threshold(counts):
    """The second case has ties of about 10,000 values, and the last has complete separation."""
    (a, b), (c, d) = counts
    x, y = np.repeat([0, 1], [a, c]), np.repeat([0, 1], [b, d])
    width = 0.2 if a > 1000 else 14
    threshold = np.linspace(-width, width, 1401)[:, None]
    delta = np.linspace(-width, width, 1401)
    z, w = threshold - delta / 2, threshold + delta / 2
    below = a * special.log_ndtr(z) + b * special.log_ndtr(w)
    above = c * special.log_ndtr(-z) + d * special.log_ndtr(-w)
    rate = a * np.exp(stats.norm.logpdf(z) - special.log_ndtr(z))
    rate += b * np.exp(stats.norm.logpdf(w) - special.log_ndtr(w))
    log_likelihood = special.logsumexp(below + above, b=rate, axis=0)
    ratio = np.exp(log_likelihood - log_likelihood[700])
    tail = ratio[-1] * CAUCHY.sf(width)
    expected = np.log(integrate.simpson(ratio * CAUCHY.pdf(delta), x=delta) + tail)
    assert compute_log_bf(x, y) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("positive_count", "negative_count"), [(14, 5), (5200, 4800), (9, 0)])
@pytest.mark.parametrize("prior", [CAUCHY, stats.norm(0.6, 0.1)], ids=["cauchy", "normal"])
def test_equal_magnitudes_reduce_to_sign_test(positive_count, negative_count, prior):
    delta = np.linspace(-10, 10, 40_001)
    log_ratio = positive_count * stats.norm.logcdf(delta) + negative_count * stats.norm.logsf(delta)
    ratio = np.exp(log_ratio + (positive_count + negative_count) * np.log(2))
    mean = integrate.simpson(ratio * prior.pdf(delta), x=delta) + ratio[-1] * prior.sf(10)
    actual = compute_log_bf(
        np.repeat([2.5, -2.5], [positive_count, negative_count]),
        prior=None if prior is CAUCHY else prior,
    )
    assert actual == pytest.approx(np.log(mean), abs=1e-4)


def test_one_observation_per_group_matches_closed_form():
    """The likelihood ratio is 2Φ(δ/√2)."""

    def compute_prior_mean(low, high, power=0):
        def evaluate_integrand(delta):
            return delta**power * 2 * special.ndtr(delta / np.sqrt(2)) * CAUCHY.pdf(delta)

        return integrate.quad(evaluate_integrand, low, high)[0] / np.ptp(CAUCHY.cdf([low, high]))

    result = rank_test([1], [0], nullInterval=(-6, -3))
    assert result.log_bf[0] == pytest.approx(np.log(compute_prior_mean(-6, -3)), abs=1e-4)
    draws = result.posterior(0)["delta"]
    assert draws.mean() == pytest.approx(
        compute_prior_mean(-6, -3, 1) / compute_prior_mean(-6, -3), abs=1e-3
    )


samples = st.lists(st.integers(-6, 6), min_size=1, max_size=25).map(np.array)


@settings(max_examples=25)
@given(samples, samples)
def test_rank_sum_invariant_to_monotone_transform_and_reflection(x, y):
    assume(np.ptp(np.r_[x, y]))
    greater = compute_log_bf(x, y, alternative="greater")
    assert compute_log_bf(np.exp(x[::-1]), np.exp(y), alternative="greater") == greater
    assert compute_log_bf(-y, -x, alternative="greater") == pytest.approx(greater, abs=5e-5)
    less = compute_log_bf(y, x, alternative="greater")
    assert compute_log_bf(x, y) == pytest.approx(np.logaddexp(greater, less) - np.log(2), abs=5e-5)


@settings(max_examples=25)
@given(samples)
def test_signed_rank_invariant_to_odd_transform_and_shift(x):
    assume(x.any())
    expected = compute_log_bf(x)
    assert compute_log_bf(np.r_[x**3, 0, np.nan]) == expected
    assert compute_log_bf(-x) == pytest.approx(expected, abs=5e-5)
    # Floating-point subtraction makes equal differences unequal.
    base = 0.1 * np.arange(len(x)) ** 2
    assert compute_log_bf(base + 0.1 * x, base, paired=True) == expected
    assert compute_log_bf(0.3 + 0.1 * x, mu=0.3) == expected


def test_mu_shift_preserves_ties():
    x, y = np.array([[1, 2, 2, 3, 5, 7], [0, 1, 1, 2, 3, 4]])
    assert compute_log_bf(x / 10 + 0.7, y / 10, mu=0.7) == compute_log_bf(x, y)


def test_accepts_ordered_categories_and_long_format():
    x, y = (np.array(CASES[2][name], int) - 1 for name in "xy")
    rated = [pd.Categorical.from_codes(codes, RATINGS, ordered=True) for codes in (x, y, [*x, *y])]
    data = pd.DataFrame({"rating": rated[2], "group": ["a"] * len(x) + ["b"] * len(y)})
    data["id"] = np.r_[: len(x), : len(y)]
    original = data.copy()
    enum = pl.DataFrame(data.astype(str).to_dict("list")).cast({"rating": pl.Enum(RATINGS)})
    expected = compute_log_bf(x, y, alternative="greater")
    for arguments in [rated[:2], ("rating ~ group", data), ("rating ~ group", enum)]:
        assert compute_log_bf(*arguments, alternative="greater") == expected
    assert compute_log_bf("rating ~ group", data, whichRandom="id") == compute_log_bf(
        x[:20], y, paired=True
    )
    assert compute_log_bf(rated[0], mu="sometimes") == compute_log_bf(x, mu=2)
    pd.testing.assert_frame_equal(data, original)


def test_follow_up_methods_match_refits(pyplot):
    result = pickle.loads(pickle.dumps(rank_test(X, Y)))
    assert f"U = {stats.mannwhitneyu(X, Y).statistic:g}," in repr(result)
    assert "rank-sum test" in result.report()
    assert result.sensitivity([1.0])["log_bf"][0] == pytest.approx(compute_log_bf(X, Y, rscale=1))
    assert result.sequential()["log_bf"].iloc[-1] == result.log_bf[0]
    assert rank_test(X).sequential([5])["log_bf"][0] == compute_log_bf(X[:5])
    prior, posterior = result.plot_posterior().collections[-1].get_offsets()[:, 1]
    assert prior / posterior == pytest.approx(float(result), rel=1e-4)
    assert rank_test(X + 50, Y).plot_posterior().get_xlim()[1] < 50


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rank_test([1, 1], [1, 1, 1]), "All the values are tied"),
        (lambda: rank_test(X, X, paired=True), "no signs to rank"),
        (lambda: rank_test(X, [np.nan]), "'y' has no values"),
        (lambda: rank_test(RATINGS, RATINGS), "ordered=True"),
        (lambda: rank_test(pd.Categorical(RATINGS, RATINGS, True)), "mu='sometimes'"),
        (lambda: rank_test(pd.Categorical(RATINGS, RATINGS, True), mu="ofen"), "mean 'often'"),
        (lambda: rank_test(pd.Categorical(RATINGS, RATINGS, True), X), "same ordered categories"),
        (lambda: rank_test(X, Y, nullInterval=(-50, 50)), "in SDs"),
    ],
)
def test_rejects_invalid_input(call, message):
    with pytest.raises(BayesFactorError, match=message):
        call()
