"""Restrictions give accurate values and calibrated errors, even for very small probabilities."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesfactor_py import BayesFactorError, anovaBF, lmBF, ttestBF
from tests.helpers import load_test_data, make_factor_grid


def simulate_one_way(levels, n, step, seed=0):
    level = np.arange(levels).repeat(n)
    noise = np.random.default_rng(seed).normal(size=len(level))
    return pd.DataFrame({"a": level, "y": noise + step * level})


def compute_log_posterior_probability(data, compute_conditional):
    """Integrate over a grid of g and σ, for a balanced one-way layout.

    Given those, the standardised effects are independent normals less their mean, which no order
    or range depends on. `compute_conditional` maps their means (levels,) and SD to a log
    probability.
    """
    means = data.groupby("a")["y"].mean().to_numpy() - data["y"].mean()
    n, row_count = len(data) // len(means), len(data)
    between = n * means @ means
    within = data["y"].var() * (row_count - 1) - between
    log_g, log_sig2 = np.meshgrid(np.arange(-8, 8, 0.4), np.arange(-1.5, 3.5, 0.07))
    shrinkage_factor = 1 / (1 + 1 / (n * np.exp(log_g)))
    log_f = (
        (len(means) - 1) * np.log1p(-shrinkage_factor)
        - log_g
        - 0.25 * np.exp(-log_g)
        - (row_count - 1) * log_sig2
    )
    log_f = (log_f - (within + (1 - shrinkage_factor) * between) * np.exp(-log_sig2)) / 2
    log_conditional = [
        compute_conditional(k * means * np.exp(-s / 2), np.sqrt(k / n))
        for k, s in zip(shrinkage_factor.ravel(), log_sig2.ravel(), strict=True)
    ]
    return special.logsumexp(log_f.ravel() + log_conditional) - special.logsumexp(log_f)


def compute_log_p_descending(means, sd):
    """Return the log probability that the effects descend, by a recursion on a fine grid."""
    x, step = np.linspace(-4, 4, 801, retstep=True)
    log_below = np.zeros(len(x))
    for mean in means[::-1] / sd:
        log_mass = log_below - (x - mean) ** 2 / 2 + math.log(step / math.sqrt(2 * math.pi))
        total = np.logaddexp.accumulate(log_mass)
        log_below = total + np.log1p(-np.exp(log_mass - total) / 2)
    return total[-1]


def test_contradicted_order_matches_quadrature():
    data = simulate_one_way(10, 6, 0.7)
    result = anovaBF("y ~ a", data).restrict("a: " + " > ".join(map(str, range(10))))
    expected = compute_log_posterior_probability(data, compute_log_p_descending) + math.lgamma(11)
    assert expected < -30
    assert result.log_bf[0] == pytest.approx(expected, abs=0.03)
    assert result.posterior_odds().probabilities().probabilities[0] < 1e-13
    with pytest.raises(BayesFactorError, match="too small to sample"):
        result.posterior()


def test_twelve_level_order_is_stable_over_seeds():
    result = lmBF("y ~ C(a)", simulate_one_way(12, 20, 0.1))
    order = "a: " + " < ".join(map(str, range(12)))
    values = [result.restrict(order, iterations=2000, seed=seed) for seed in range(3)]
    assert np.ptp([value.log_bf for value in values]) < 0.04
    assert max(value.error[0] for value in values) < 0.02


def test_eight_level_equivalence_matches_quadrature():
    data = simulate_one_way(8, 30, 0)

    def compute_log_p_range(means, sd, bound=0.1):
        """Sum over which level is the minimum, with all others within `bound` above it."""
        x, step = np.linspace(-6 * sd, 6 * sd, 121, retstep=True)
        low = np.exp(-(((x[:, None] - means) / sd) ** 2) / 2) / (sd * math.sqrt(2 * math.pi))
        inside = special.ndtr((x[:, None] + bound - means) / sd) - special.ndtr(
            (x[:, None] - means) / sd
        )
        return np.log(
            (low * inside.prod(axis=1, keepdims=True) / (inside + 1e-300)).sum() * step + 1e-300
        )

    log_g = np.arange(-9, 12, 0.2)
    log_prior = stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=0.125) + log_g + np.log(0.2)
    prior = special.logsumexp(
        log_prior + [compute_log_p_range(np.zeros(8), np.exp(v / 2)) for v in log_g]
    )
    result = anovaBF("y ~ a", data).equivalence("a", 0.1, "unrestricted", iterations=2000)
    assert result.log_bf[0] == pytest.approx(
        compute_log_posterior_probability(data, compute_log_p_range) - prior, abs=0.02
    )


@pytest.mark.parametrize("against", ["unrestricted", "complement", "null"])
@pytest.mark.parametrize("side", [0, 1])
def test_two_level_restriction_equals_one_sided_t_test_in_tail(against, side):
    data = simulate_one_way(2, 200, 2)
    sides = ttestBF("y ~ a", data, nullInterval=(0, np.inf))
    denominators = {"unrestricted": ttestBF("y ~ a", data), "complement": sides[1 - side]}
    expected = sides[side] / denominators[against] if against in denominators else sides[side]
    actual = anovaBF("y ~ a", data).restrict(
        ["a: 0 > 1", "a: 0 < 1"][side], against, iterations=500
    )
    assert actual.log_bf[0] == pytest.approx(expected.log_bf[0], abs=4 * actual.error[0] + 1e-6)
    assert actual.error[0] < 0.02


def test_integration_matches_counting_in_mixed_model_with_covariates():
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=10, a=3, b=2)[3:].assign(x=rng.normal(size=57), z=rng.normal(size=57))
    data["y"] = rng.normal(size=57) + 0.3 * data["x"]
    result = lmBF("y ~ a*b + x + z + (a | s)", data)
    for restrict in (
        lambda **n: result.restrict("a*b: a0:b0 > a1:b0 > a2:b1 & x > 0 & z < 0", **n),
        lambda **n: result.equivalence("a:b", 0.3, **n),
        lambda **n: result.equivalence("x", 0.2, **n),
    ):
        counted, integrated = restrict(iterations=100_000), restrict(iterations=200)
        tolerance = 3.5 * np.hypot(counted.error[0], integrated.error[0])
        assert counted.log_bf[0] == pytest.approx(integrated.log_bf[0], abs=tolerance)


@pytest.mark.parametrize(
    "restrict",
    [
        lambda model, **options: model.equivalence("shape", 0.5, "null", **options),
        lambda model, **options: model.restrict("shape: round < square", "null", **options),
    ],
    ids=["equivalence", "order"],
)
def test_restriction_ratio_error_matches_sd_over_seeds(restrict):
    result = anovaBF("RT ~ shape*color + ID", load_test_data("puzzles"), "ID")
    ratios = []
    for seed in range(12):
        numerator, denominator = (
            restrict(result[row], iterations=20_000, seed=seed) for row in (2, 3)
        )
        ratios.append(numerator / denominator)
    seed_sd = np.std([ratio.log_bf[0] for ratio in ratios], ddof=1)
    assert 0.5 < seed_sd / np.mean([ratio.error[0] for ratio in ratios]) < 1.7


def test_slope_equivalence_bound_defaults_to_0_1_sd():
    data = simulate_one_way(40, 1, 0)
    result = lmBF("y ~ a", data)
    draws = result.posterior(iterations=50_000)
    inside = np.abs(draws["a"] * data["a"].std() / np.sqrt(draws["sig2"])) < 0.1
    prior = 2 * stats.cauchy.cdf(0.1, scale=np.sqrt(2) / 4 * np.sqrt(40 / 39)) - 1
    actual = result.equivalence("a", against="unrestricted")
    assert float(actual) == pytest.approx(inside.mean() / prior, rel=0.03)


def test_order_complement_contains_all_other_rankings():
    result = anovaBF("y ~ a", simulate_one_way(3, 10, 0.3))
    order = "`a-0` < `a-1` < `a-2`"
    proportion = result.posterior(iterations=50_000).to_frame().eval(order).mean()
    actual = result.restrict("a: 0 < 1 < 2", "complement")
    assert float(actual) == pytest.approx(5 * proportion / (1 - proportion), rel=0.05)
    assert not (1 / actual).posterior(iterations=200).to_frame().eval(order).any()


def test_counting_error_propagates_to_odds_and_probabilities():
    result = anovaBF("y ~ a", simulate_one_way(2, 10, 0))
    unrestricted, odds = (
        result.restrict("a: 0 > 1", against, iterations=40_000)
        for against in ("unrestricted", "complement")
    )
    proportion = float(unrestricted) / 2
    # By the delta method: d log odds = d log p / (1 − p).
    assert odds.error[0] == pytest.approx(unrestricted.error[0] / (1 - proportion))
    probabilities = odds.posterior_odds().probabilities()
    np.testing.assert_allclose(
        probabilities.error, np.array([1 - proportion, proportion]) * odds.error[0]
    )


def test_restriction_supports_sensitivity_and_sequential():
    data = load_test_data("ToothGrowth").sample(frac=1, random_state=0)
    result = anovaBF("len ~ supp", data).restrict("supp: OJ > VC", "null", iterations=2000)
    expected = ttestBF("len ~ supp", data, alternative="greater", rscale=2**0.5).log_bf[0]
    assert result.sensitivity([1])["log_bf"][0] == pytest.approx(expected, abs=0.01)
    expected = ttestBF("len ~ supp", data[:30], alternative="greater").log_bf[0]
    assert result.sequential([30])["log_bf"][0] == pytest.approx(expected, abs=0.01)
