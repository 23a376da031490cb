import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.interpolate import CubicSpline

from bayesfactor_py import (
    BayesFactorError,
    DataError,
    FormulaError,
    nle_meta,
    nle_same_effect,
    nle_test,
)
from tests.helpers import assert_uniform_ranks, load_reference_values, load_test_data
from tests.oracles import name_letter as oracle

FORMULA = "matches | population ~ baseline + name"
SIDES = {"two-sided": "log_bf", "greater": "log_bf_positive", "less": "log_bf_negative"}


def fit_nle(data, **settings):
    data = load_test_data(data) if isinstance(data, str) else data
    return nle_test(FORMULA, data, whichRandom="name", **settings)


def simulate_counts(effects, rng, trials=400, link=special.ndtr, inverse=special.ndtri):
    data = pd.DataFrame({"baseline": rng.uniform(0.1, 0.3, len(effects)), "population": trials})
    data["matches"] = rng.binomial(trials, link(inverse(data["baseline"]) + effects))
    return data.assign(name=data.index)


def simulate_heterogeneous_units(seed, mean=0.2):
    """Simulate eight units with effects from `mean` − 0.7 to `mean` + 0.7."""
    return simulate_counts(mean + np.linspace(-0.7, 0.7, 8), np.random.default_rng(seed))


@pytest.mark.parametrize("alternative", SIDES)
@pytest.mark.parametrize("case", load_reference_values("name_letter"), ids=lambda case: case["id"])
def test_log_bf_matches_reference_values(case, alternative):
    data = (
        load_test_data(case["data"])
        if isinstance(case["data"], str)
        else pd.DataFrame(case["data"])
    )
    result = nle_test(
        "matches | population ~ baseline", data, alternative=alternative, **case["args"]
    )
    assert result.log_bf[0] == pytest.approx(case[SIDES[alternative]], abs=2e-5)
    assert 0 < result.error[0] < 1e-4


@pytest.mark.parametrize(
    ("name", "alternative", "interval"),
    [
        ("saint_cities", "two-sided", (-0.247, 0.750)),
        ("saint_cities", "greater", (0.020, 0.770)),
        ("surname_cities", "two-sided", (0.260, 1.075)),
    ],
)
def test_credible_intervals_match_published_values(name, alternative, interval):
    summary = fit_nle(name, alternative=alternative).posterior(units=False).summary()
    np.testing.assert_allclose(summary.loc["delta", ["lower", "upper"]], interval, atol=0.005)


def test_sensitivity_matches_corrected_published_table():
    result = fit_nle("surname_cities")
    table = result.sensitivity(rscale=[0.303, 0.6, 1], sigma_max=[2, 5, 10])
    assert list(table.columns[:3]) == ["rscale", "sigma_max", "model"]
    np.testing.assert_allclose(table["bf"], np.repeat([22.27, 41.22, 36.89], 3), atol=0.005)
    assert float(result.posterior_odds(0.01)) == pytest.approx(0.3689, abs=1e-4)


def test_classical_tables_match_chi_square_tests():
    saints, surnames = fit_nle("saint_cities"), fit_nle("surname_cities")
    assert [(result.classical()["p"] < 0.05).sum() for result in (saints, surnames)] == [11, 12]
    pooled = saints.classical(pooled=True).iloc[0]
    np.testing.assert_allclose(
        pooled[["count", "expected", "chi2"]], [3956, 3476.2, 66.6], atol=0.05
    )
    smith = surnames.classical().loc["Smith"]
    expected = stats.chisquare([822, 66582 - 822], [665.82, 66582 - 665.82])
    np.testing.assert_allclose(smith[["chi2", "p"]], expected)


@pytest.mark.parametrize("name", ["saint_cities", "surname_cities"])
def test_savage_dickey_estimates_match_exact_value(name):
    table = fit_nle(name).savage_dickey()
    assert table.loc["exact", "log_bf"] == fit_nle(name, alternative="greater").log_bf[0]
    assert (np.abs(table["log_bf"] - table.loc["exact", "log_bf"]) <= 3 * table["error"]).all()
    assert table["error"].max() < 0.1


def test_savage_dickey_estimates_use_alternative_and_prior_scale():
    data = simulate_heterogeneous_units(0)
    values, null = oracle.compute_marginal_likelihoods(data)
    assert fit_nle(data, alternative="less").savage_dickey()["log_bf"].tolist() == pytest.approx(
        [np.log(oracle.compute_prior_mean(values, -np.inf, 0) / null)] * 3, abs=0.1
    )
    narrow = fit_nle(data, rscale=0.5).savage_dickey()["log_bf"]
    np.testing.assert_allclose(narrow, narrow["exact"], atol=0.1)


@pytest.mark.parametrize(
    "model", [{"link": "logit"}, {"df": 1}, {"df": 4, "link": "logit"}, {"df": 40}]
)
def test_link_and_df_options_match_quadrature(model):
    data = simulate_heterogeneous_units(0)
    values, null = oracle.compute_marginal_likelihoods(data, **model)
    for alternative, limits in [("two-sided", ()), ("greater", (0,)), ("less", (-np.inf, 0))]:
        expected = np.log(oracle.compute_prior_mean(values, *limits) / null)
        assert fit_nle(data, alternative=alternative, **model).log_bf[0] == pytest.approx(
            expected, abs=1e-4
        )


def test_rows_of_same_unit_share_effect():
    data = pd.concat(
        [
            simulate_heterogeneous_units(1),
            simulate_heterogeneous_units(2)[:5],
            simulate_heterogeneous_units(1)[:2],
        ],
        ignore_index=True,
    )
    values, null = oracle.compute_marginal_likelihoods(data)
    assert fit_nle(data).log_bf[0] == pytest.approx(
        np.log(oracle.compute_prior_mean(values) / null), abs=1e-4
    )


@pytest.mark.slow
def test_multi_study_tests_match_quadrature():
    studies = [
        simulate_heterogeneous_units(3),
        simulate_heterogeneous_units(4, 0.6),
        simulate_heterogeneous_units(5, -0.1),
    ]
    values = np.array([oracle.compute_marginal_likelihoods(data)[0] for data in studies])
    values /= values.max(axis=1, keepdims=True)
    expected = np.log(
        oracle.compute_prior_mean(values.prod(axis=0)) / oracle.compute_prior_mean(values.T).prod()
    )
    assert nle_same_effect(*map(fit_nle, studies)).log_bf[0] == pytest.approx(expected, abs=1e-4)
    meta = nle_meta(
        {name: fit_nle(data, sigma_max=2) for name, data in zip("ABC", studies, strict=True)}
    )
    assert meta.log_bf[0] == pytest.approx(oracle.compute_meta_log_bf(studies, 2), abs=1e-4)
    assert meta.posterior(iterations=50).columns[3:] == ["alpha[A]", "alpha[B]", "alpha[C]"]
    with pytest.raises(BayesFactorError, match="different rscale"):
        nle_same_effect(fit_nle(studies[0]), fit_nle(studies[1], rscale=2))


def make_zero_count_data(unit_count, trials, baseline):
    """Return the data, a grid of the effect at which a first success occurs, and log weights."""
    data = pd.DataFrame({"name": range(unit_count), "matches": 0, "population": trials})
    minimum = np.arange(-9, 3, 0.001)  # the minimum of `trials` standard normal values
    log_weight = stats.norm.logpdf(minimum) + (trials - 1) * special.log_ndtr(-minimum)
    threshold = minimum - special.ndtri(baseline)
    return data.assign(baseline=baseline), threshold, special.log_softmax(log_weight)


@pytest.mark.parametrize(("rscale", "sigma_max"), [(20, 10), (1, 0.05), (20, 0.05)])
def test_zero_count_under_extreme_priors_matches_quadrature(rscale, sigma_max):
    """With one unit, δ integrates out: its effect is N(0, σ²(1 + rscale²))."""
    data, threshold, log_weight = make_zero_count_data(1, 10**6, 0.5)
    breakpoints = np.r_[np.geomspace(1e-3, 0.5, 12), 1 - np.geomspace(0.4, 1e-5, 14), 1]
    sigma, weight = oracle.build_gauss_legendre_rule(sigma_max * breakpoints)

    def compute_log_marginal(effect_sd):
        by_sigma = special.logsumexp(
            log_weight + special.log_ndtr(threshold / effect_sd[:, None]), 1
        )
        return special.logsumexp(by_sigma, b=weight)

    expected = compute_log_marginal(sigma * np.hypot(1, rscale)) - compute_log_marginal(sigma)
    result = fit_nle(data, rscale=rscale, sigma_max=sigma_max)
    assert abs(result.log_bf[0] - expected) < result.error[0] < 1e-4


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.slow
def test_meta_analysis_with_zero_count_study_matches_quadrature(mirrored):
    typical = simulate_heterogeneous_units(3)
    zero_counts, threshold, log_weight = make_zero_count_data(5, 30, 0.03)
    mu = np.sinh(np.linspace(-5.5, 5.5, 331)) / 5
    sigma, weight = oracle.build_gauss_legendre_rule(np.r_[0, np.geomspace(0.01, 2, 7)], 8)
    one_unit = [special.ndtr((threshold - mu[:, None]) / s) @ np.exp(log_weight) for s in sigma]
    likelihood_grid = oracle.compute_likelihood_grid(
        typical, np.tile(mu, (len(sigma) - 8, 1)), sigma[8:], step=0.008
    )
    z = np.arange(-14, 14, 0.01)
    kernel = stats.norm.pdf(z[:, None] - np.r_[oracle.DELTA, 0])
    joint = 1.0
    for table in (weight @ np.array(one_unit) ** 5, weight[8:] @ likelihood_grid):
        spline = CubicSpline(mu, np.log(table / table.max() + 1e-40))
        joint = joint * (np.exp(spline(np.clip(sigma[:, None] * z, mu[0], mu[-1]))) @ kernel)
    values = weight @ joint
    expected = np.log(oracle.compute_prior_mean(values[:-1]) / values[-1])

    formula = "population - matches | population ~ I(1 - baseline)"
    formula = formula if mirrored else "matches | population ~ baseline"
    result = nle_meta([nle_test(formula, data, sigma_max=2) for data in (zero_counts, typical)])
    assert result.log_bf[0] == pytest.approx(expected, abs=1e-4)
    assert result.error[0] < 1e-3


def test_repr_encodes_in_cp1252():
    saints = fit_nle("saint_cities", alternative="less")
    for result in (saints, nle_same_effect(saints, saints)):
        assert "delta ~ N(0, 1^2)" in repr(result).encode("cp1252").decode("cp1252")


def test_log_bf_is_accurate_for_3000_units():
    rng = np.random.default_rng(0)
    data = simulate_counts(rng.normal(0.03, 0.2, 3000), rng, trials=5000)
    expected = oracle.compute_large_sample_log_bf(
        data, np.arange(0.02, 0.28, 0.015), np.arange(0.182, 0.222, 0.002)
    )
    assert fit_nle(data).log_bf[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("df", [None, 3])
@pytest.mark.slow
def test_posterior_passes_simulation_based_calibration(df):
    rng, ranks = np.random.default_rng(1), []
    for seed in range(150 if df is None else 40):
        delta, sigma = rng.normal(), rng.uniform(0, 1.5)
        effects = sigma * (delta + (rng.normal(size=4) if df is None else rng.standard_t(df, 4)))
        result = fit_nle(simulate_counts(effects, rng, trials=30), sigma_max=1.5, df=df)
        draws = result.posterior(iterations=100, seed=seed).to_frame()
        ranks.append((draws < [delta, delta * sigma, sigma, *effects]).mean())
    assert_uniform_ranks(np.array(ranks))


def test_posterior_means_equal_quadrature():
    data = simulate_heterogeneous_units(6)
    mu = oracle.SIGMA[:, None] * oracle.DELTA
    weight = oracle.compute_likelihood_grid(data, mu, oracle.SIGMA) * oracle.SIGMA_WEIGHT[:, None]
    weight *= oracle.DELTA_WEIGHT * stats.norm.pdf(oracle.DELTA)
    alpha = np.arange(-2, 2, 0.004)
    conditional = stats.norm.pdf(alpha, mu[..., None], oracle.SIGMA[:, None, None])
    conditional = conditional * oracle.compute_unit_likelihoods(data, alpha)[0] + 1e-300
    exact = {
        "delta": oracle.DELTA,
        "mu": mu,
        "sigma": oracle.SIGMA[:, None],
        "alpha[0]": conditional @ alpha / conditional.sum(axis=2),
    }
    summary = fit_nle(data).posterior(iterations=20_000).summary()
    for name, values in exact.items():
        tolerance = 4 * summary.loc[name, "sd"] / np.sqrt(20_000)
        assert summary.loc[name, "mean"] == pytest.approx(
            (weight * values).sum() / weight.sum(), abs=tolerance
        )


def test_equivalent_formulas_give_same_log_bf():
    data = load_test_data("saint_cities").sample(frac=1, random_state=0)
    expected = fit_nle("saint_cities")
    for formula in [
        "cbind(matches, population - matches) ~ baseline",
        "round(proportion * population) | population ~ I(100 * baseline / 100)",
    ]:
        assert nle_test(formula, data).log_bf[0] == pytest.approx(expected.log_bf[0], abs=1e-6)
    mirrored = nle_test(
        "population - matches | population ~ I(1 - baseline)", data, alternative="less"
    )
    ratio = fit_nle(data, alternative="greater") / pickle.loads(pickle.dumps(expected))
    assert ratio.log_bf[0] == pytest.approx(mirrored.log_bf[0] - expected.log_bf[0], abs=1e-5)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("matches", -1, r"matches is -1 in row 2 .*'Bernard'"),
        ("matches", 2.5, r"2.5 in row 2 .*whole number"),
        ("matches", 9999, r"9999 in row 2 .*at most population"),
        ("population", 10.5, r"population is 10.5 in row 2"),
        ("baseline", 0, r"baseline is 0 in row 2 .*between 0 and 1\.$"),
        ("baseline", 1.5, r"row 2 .*percentages: write I\(baseline / 100\)"),
    ],
)
def test_invalid_value_error_names_row(column, value, message):
    data = load_test_data("saint_cities").astype({column: float})
    data.loc[2, column] = value
    with pytest.raises(DataError, match=message):
        fit_nle(data)


@pytest.mark.parametrize("formula", ["matches ~ baseline", FORMULA, "matches | population ~ 1"])
def test_rejects_malformed_formula(formula):
    with pytest.raises(FormulaError, match=r"count \| trials ~ baseline"):
        nle_test(formula, load_test_data("saint_cities"))


def test_plots_show_units_and_savage_dickey_ratio(pyplot):
    result = fit_nle("saint_cities", alternative="greater")
    assert result.plot_units().get_xticklabels()[17].get_text() == "Louis"
    ax = result.plot_posterior()
    prior, posterior = ax.collections[-1].get_offsets()[:, 1]
    assert prior == pytest.approx(2 * stats.norm.pdf(0))
    assert prior / posterior == pytest.approx(float(result))
    assert np.trapezoid(*ax.lines[1].get_data()[::-1]) == pytest.approx(1, abs=0.01)
