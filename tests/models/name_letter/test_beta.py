import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesfactor_py import BayesFactorError, DataError, nle_meta, nle_same_effect, nle_test
from bayesfactor_py.models.name_letter.beta import BetaHierarchy
from bayesfactor_py.models.name_letter.units import BinomialUnits
from tests.helpers import assert_uniform_ranks, get_texts, load_test_data
from tests.oracles import beta_binomial as oracle
from tests.oracles.name_letter import LINKS, integrate_study_likelihoods

FORMULA = "matches | population ~ baseline + name"


def fit_beta(data, **settings):
    data = load_test_data(data) if isinstance(data, str) else data
    return nle_test(FORMULA, data, whichRandom="name", distribution="beta", **settings)


def make_data(matches, population, baseline):
    data = pd.DataFrame({"matches": matches, "population": population, "baseline": baseline})
    return data.assign(name=data.index)


def make_hierarchy(count, trials, baseline, link="probit"):
    """Return a hierarchy of one unit."""
    count, trials, baseline = np.array([[count], [trials], [baseline]], float)
    units = BinomialUnits(
        count=count, trials=trials, baseline=baseline, unit=np.zeros(1, int), link=link
    )
    return BetaHierarchy(units)


STUDIES = [
    make_data([61, 95, 130, 88, 170, 102], 400, 0.2),
    make_data([12, 30, 21, 44, 9], [100, 150, 120, 200, 90], 0.1),
]
EDGE_CASES = {
    "all zero": (make_data([0] * 5, 30, 0.03), {}),
    "zero of a million": (make_data([0] * 3, 10**6, 1e-3), {}),
    "zero with wide prior": (make_data([0], 10**6, 0.5), {"rscale": 5}),
    "all successes": (make_data([50] * 3, 50, 0.3), {}),
    "both extremes": (make_data([0, 10**6, 0], 10**6, 0.2), {}),
    "no trials in one unit": (make_data([0, 3, 9], [0, 10, 20], 0.2), {}),
    "millions": (make_data([1_700_000, 2_600_000, 3_900_000], 10**7, 0.2), {}),
    "millions, sigma near 0": (make_data([2_000_900, 1_999_700, 2_001_500], 10**7, 0.2), {}),
    "millions, large sigma": (make_data([900, 9_800_000, 4_000_000], 10**7, 0.3), {}),
    "tiny baseline": (make_data([0, 4, 9], 10**8, 1e-8), {}),
    "large sigma_max": (make_data([20, 500, 310], 1000, 0.2), {"sigma_max": 300}),
    "logit": (make_data([900, 9_800_000, 0], 10**7, 0.3), {"link": "logit"}),
}


@pytest.mark.parametrize(
    ("name", "alternative", "expected"),
    [
        ("saint_cities", "two-sided", 1.56429),
        ("saint_cities", "greater", 3.04445),
        ("surname_cities", "two-sided", 467.131),
        ("surname_cities", "greater", 934.226),
    ],
)
def test_bf_matches_reference_values(name, alternative, expected):
    assert float(fit_beta(name, alternative=alternative)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("case", EDGE_CASES)
def test_log_bf_matches_quadrature(case):
    data, settings = EDGE_CASES[case]
    for alternative, expected in oracle.compute_log_bfs(data, **settings).items():
        result = fit_beta(data, alternative=alternative, **settings)
        assert abs(result.log_bf[0] - expected) < result.error[0] < 1e-4


@pytest.mark.parametrize("sigma", [1e-12, 1e-6, 1e-3, 0.3, 10, 1e4])
@pytest.mark.parametrize(("count", "trials"), [(0, 40), (7, 40), (40, 40), (3000, 20_000)])
def test_unit_likelihood_matches_polya_urn_product(count, trials, sigma):
    means = np.array([-15, -3, 0, 0.4, 12])
    expected = []
    for a, b in zip(*oracle.compute_shapes(0.15, means, sigma), strict=True):
        numerators = np.r_[a + np.arange(count), b + np.arange(trials - count)]
        expected.append(math.fsum(np.log(numerators / (a + b + np.arange(trials)))))
    saturated = -trials * special.entr([count / trials, 1 - count / trials]).sum()
    hierarchy = make_hierarchy(count, trials, 0.15)
    values = hierarchy.compute_log_likelihood(means[None], np.array([sigma]))[0]
    np.testing.assert_allclose(values + saturated, expected, rtol=1e-11, atol=1e-11)


def test_log_bf_is_accurate_for_1000_units():
    rng = np.random.default_rng(0)
    baseline = rng.uniform(0.05, 0.3, 1000)
    rates = rng.beta(*oracle.compute_shapes(baseline, 0.02, 0.2))
    data = make_data(rng.binomial(5000, rates), 5000, baseline)
    delta, sigma = np.arange(-0.15, 0.35, 0.025), np.arange(0.17, 0.24, 0.0035)[:, None]
    log_likelihood = oracle.compute_log_likelihood(data, sigma * np.r_[delta, 0], sigma)
    log_marginal = special.logsumexp(log_likelihood, axis=0)
    log_ratio = log_marginal[:-1] - log_marginal[-1]
    expected = special.logsumexp(log_ratio, b=0.025 * stats.norm.pdf(delta))
    assert fit_beta(data).log_bf[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(("count", "mu", "sigma"), [(7, 0.2, 0.3), (0, -1, 3), (0, 0.1, 1e-4)])
def test_conditional_effects_follow_conjugate_beta(count, mu, sigma, link):
    effects = make_hierarchy(count, 40, 0.15, link).sample_effects(
        np.full(4000, mu), np.full(4000, sigma), np.random.default_rng(0)
    )
    a, b = oracle.compute_shapes(0.15, mu, sigma, link)
    rates = LINKS[link].cdf(LINKS[link].ppf(0.15) + effects[:, 0])
    assert stats.kstest(rates, stats.beta(a + count, b + 40 - count).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    "case", ["zero with wide prior", "both extremes", "large sigma_max", "logit"]
)
def test_posterior_is_finite_where_rates_underflow(case):
    data, settings = EDGE_CASES[case]
    draws = fit_beta(data, **settings).posterior(iterations=2000).to_frame()
    assert np.isfinite(draws.to_numpy()).all()


def test_posterior_means_match_quadrature():
    data, _ = EDGE_CASES["millions"]
    delta, sigma, log_delta_weight, log_sigma_weight = oracle.build_grid()
    log_likelihood = oracle.compute_log_likelihood(data, delta * sigma, sigma)
    weight = special.softmax(log_likelihood + log_delta_weight + log_sigma_weight)
    summary = fit_beta(data).posterior(iterations=20_000).summary()
    for name, values in {"delta": delta, "mu": delta * sigma, "sigma": sigma}.items():
        tolerance = 4 * summary.loc[name, "sd"] / np.sqrt(20_000)
        assert summary.loc[name, "mean"] == pytest.approx((weight * values).sum(), abs=tolerance)


@pytest.mark.slow
def test_posterior_passes_simulation_based_calibration():
    rng, ranks = np.random.default_rng(1), []
    for seed in range(100):
        delta, sigma = rng.normal(), rng.uniform(0, 0.5)
        rates = rng.beta(*oracle.compute_shapes(0.3, delta * sigma, sigma), 4)
        effects = special.ndtri(rates) - special.ndtri(0.3)
        result = fit_beta(make_data(rng.binomial(30, rates), 30, 0.3), sigma_max=0.5)
        draws = result.posterior(iterations=100, seed=seed).to_frame()
        ranks.append((draws < [delta, delta * sigma, sigma, *effects]).mean())
    assert_uniform_ranks(np.array(ranks))


def test_sensitivity_and_sequential_match_refits():
    data = STUDIES[0]
    result = pickle.loads(pickle.dumps(fit_beta(data)))
    table = result.sensitivity(rscale=[0.3], sigma_max=[0.5])
    expected = oracle.compute_log_bfs(data, rscale=0.3, sigma_max=0.5)["two-sided"]
    assert table["log_bf"].item() == pytest.approx(expected, abs=1e-5)
    expected_sequence = [fit_beta(data[:count]).log_bf[0] for count in range(1, 7)]
    np.testing.assert_allclose(result.sequential()["log_bf"], expected_sequence, atol=1e-5)


def test_same_effect_matches_quadrature():
    (_, log_weight, first), (*_, second) = map(oracle.compute_log_ratios, STUDIES)
    shared, *separate = special.logsumexp(log_weight + np.array([first + second, first, second]), 1)
    result = nle_same_effect(*map(fit_beta, STUDIES))
    assert result.log_bf[0] == pytest.approx(shared - sum(separate), abs=1e-5)


@pytest.mark.parametrize("case", ["all zero", "millions", "tiny baseline"])
def test_meta_analysis_matches_quadrature(case):
    studies = [*STUDIES, EDGE_CASES[case][0]]
    mu = np.sinh(np.linspace(-5.5, 5.5, 661)) / 5
    _, sigma, _, log_sigma_weight = oracle.build_grid(sigma_max=2, min_sigma=1e-3)
    log_likelihoods = [oracle.compute_log_likelihood(data, mu, sigma) for data in studies]
    tables = [special.softmax(values + log_sigma_weight).sum(axis=0) for values in log_likelihoods]
    result = nle_meta([fit_beta(data, sigma_max=2) for data in studies])
    assert result.log_bf[0] == pytest.approx(integrate_study_likelihoods(mu, tables, 2), abs=1e-4)
    assert "3 beta-binomial studies" in repr(result)


def test_one_sided_result_divides_by_two_sided_result():
    ratio = fit_beta("saint_cities", alternative="greater") / fit_beta("saint_cities")
    assert float(ratio) == pytest.approx(3.04445 / 1.56429, rel=1e-5)


def test_rejects_mixed_distributions():
    beta, normal = fit_beta(STUDIES[0]), nle_test(FORMULA, STUDIES[0], whichRandom="name")
    for combine in (nle_same_effect, nle_meta):
        with pytest.raises(BayesFactorError, match="Use one distribution for all"):
            combine(beta, normal)
    with pytest.raises(BayesFactorError, match=r"\(beta-binomial; hierarchical binomial\)"):
        beta / normal


def test_rows_of_one_unit_need_one_baseline():
    data = make_data([3, 5, 9], [20, 30, 40], 0.1).assign(name=["a", "b", "b"])
    assert fit_beta(data).log_bf[0] == fit_beta(make_data([3, 14], [20, 70], 0.1)).log_bf[0]
    with pytest.raises(DataError, match="Unit 'b' has 2 different baselines"):
        fit_beta(data.assign(baseline=[0.1, 0.1, 0.2]))


def test_rejects_invalid_arguments():
    with pytest.raises(BayesFactorError, match=r"df=4 .* distribution='beta'"):
        fit_beta(STUDIES[0], df=4)
    with pytest.raises(BayesFactorError, match="distribution"):
        nle_test(FORMULA, STUDIES[0], whichRandom="name", distribution="gamma")


def test_report_and_plots_describe_beta_model(pyplot):
    result = fit_beta("saint_cities")
    report = " ".join(str(result.report()).split())
    assert "BF10 = 1.56" in report
    assert "beta-binomial" in report
    assert "normal effects" not in report
    assert get_texts(result.plot_units().get_xticklabels())[17] == "Louis"
    prior, posterior = result.plot_posterior().collections[-1].get_offsets()[:, 1]
    assert prior / posterior == pytest.approx(float(result))
