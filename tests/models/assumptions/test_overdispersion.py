"""The check for overdispersed counts."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

from bayesfactor_py import BayesFactorError, anovaBF, generalTestBF, lmBF
from bayesfactor_py.design.row_regression import RowRegression, WeightedFit
from bayesfactor_py.models.assumptions.check import CheckedResponses
from bayesfactor_py.models.assumptions.overdispersion import (
    OverdispersionCheck,
    compute_dispersion_evidence,
)
from tests.helpers import make_factor_grid


def simulate_counts(data, trials, row_sd, seed=0):
    rng = np.random.default_rng(seed)
    probability = special.expit(rng.normal(0, row_sd, len(data)))
    return data.assign(k=rng.binomial(trials, probability), n=trials)


def get_analysis(formula, data):
    return lmBF(formula, data, tolerance=0.3).comparison.largest_analysis


def measure_departure(analysis, counts):
    """Check each column of `counts` in the design of `analysis`."""
    checked = CheckedResponses(analysis, counts / analysis.data.trials[:, None])
    return OverdispersionCheck(setting="auto").measure_departure(checked)


@pytest.mark.parametrize(("chi_square", "df"), [(0.5, 1), (3, 10), (25, 10), (300, 200)])
def test_evidence_matches_quadrature(chi_square, df):
    prior = stats.expon(scale=2 * np.sqrt(2 / df))

    def compute_integrand(log_ratio):
        log_likelihood = stats.chi2.logpdf(chi_square, df, scale=np.exp([log_ratio, 0]))
        return np.exp(log_likelihood[0] - log_likelihood[1]) * prior.pdf(log_ratio)

    expected = np.log(integrate.quad(compute_integrand, 0, 30, points=[0.5, 2])[0])
    log_bf = compute_dispersion_evidence(np.array([chi_square]), np.array([df]))
    assert log_bf[0] == pytest.approx(expected, abs=1e-6)


def test_regression_matches_dense_hat_matrix():
    rng = np.random.default_rng(0)
    data = simulate_counts(make_factor_grid(s=5, i=3, a=2).assign(x=rng.normal(size=30)), 9, 0)
    analysis = get_analysis("k | n ~ a + x + (x | s) + (1 | i)", data)
    weights, response = rng.uniform(1, 9, (2, len(data)))
    subjects, items, levels = (pd.get_dummies(data[name], dtype=float) for name in "sia")
    columns = np.hstack([subjects, subjects.mul(data["x"], axis=0), items, levels])
    weighted = columns * np.sqrt(weights)[:, None]
    hat = weighted @ np.linalg.pinv(weighted)

    design = RowRegression.from_terms(analysis.cells, analysis.terms)
    regression = WeightedFit(design, weights, 1e-6)
    np.testing.assert_allclose(regression.compute_leverages(), np.diag(hat), atol=1e-4)
    expected = hat @ (response * np.sqrt(weights)) / np.sqrt(weights)
    np.testing.assert_allclose(regression.compute_fitted_values(response), expected, atol=1e-4)


def test_size_is_pearson_dispersion_for_many_trials():
    data = simulate_counts(make_factor_grid(g=2, row=20), 5000, 0.1)
    fitted = data.groupby("g")["k"].transform("mean")
    expected = ((data["k"] - fitted) ** 2 / (fitted * (1 - fitted / 5000))).sum() / 38
    size = anovaBF("k | n ~ g", data).assumptions().loc["binomial variance", "size"]
    assert size == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize(("trials", "intercept"), [(2, 0), (5, -3), (50, -5), (500, 1)])
def test_binomial_counts_keep_the_classical_model(trials, intercept):
    rng = np.random.default_rng(1)
    data = make_factor_grid(s=12, a=3)
    analysis = get_analysis("k | n ~ a + (1 | s)", simulate_counts(data, trials, 0))
    subject_effects = rng.normal(size=(12, 100))[pd.factorize(data["s"])[0]]
    predictor = intercept + subject_effects + pd.factorize(data["a"])[0][:, None] / 2
    departure = measure_departure(analysis, rng.binomial(trials, special.expit(predictor)))
    assert departure.is_decisive.mean() <= 0.05


def test_overdispersed_counts_are_detected():
    rng = np.random.default_rng(2)
    analysis = get_analysis("k | n ~ g", simulate_counts(make_factor_grid(g=2, row=20), 50, 0))
    counts = rng.binomial(50, rng.beta(3, 3, (40, 50)))
    assert measure_departure(analysis, counts).is_decisive.all()


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_separated_counts_keep_the_classical_model(link):
    data = make_factor_grid(g=2, row=8).assign(n=20, x=np.arange(16.0))
    data["k"] = 20 * pd.factorize(data["g"])[0]
    for formula in ("k | n ~ g", "k | n ~ x"):
        result = generalTestBF(formula, data, link=link, tolerance=0.3)
        assert not result.assumptions()["relaxed"].any()


@pytest.mark.parametrize(
    ("formula", "trials"),
    [
        ("k | n ~ a + s", 20),  # the slope s:a is added
        ("k | n ~ a + (1 | row)", 20),
        ("k | n ~ a + (1 | s)", 1),
    ],
)
def test_check_needs_rows_that_no_term_fits(formula, trials):
    data = simulate_counts(make_factor_grid(s=8, a=2).assign(row=range(16)), trials, 1)
    options = {"whichRandom": None if "(" in formula else "s", "tolerance": 0.3}
    assert "binomial variance" not in anovaBF(formula, data, **options).assumptions().index
    with pytest.raises(BayesFactorError, match="overdispersion=True needs counts"):
        anovaBF(formula, data, overdispersion=True, **options)


def test_auto_is_classical_in_lmbf_and_without_random_slopes():
    data = simulate_counts(make_factor_grid(g=2, row=10), 50, 1)
    expected = anovaBF("k | n ~ g", data, overdispersion=False).log_bf
    assert anovaBF("k | n ~ g", data, random_slopes=False).log_bf == expected
    assert lmBF("k | n ~ g", data).log_bf == expected
    assert anovaBF("k | n ~ g", data).log_bf != expected


def test_row_effects_do_not_count_as_missing_slopes():
    data = simulate_counts(make_factor_grid(s=12, a=2, block=2), 50, 1)
    caution = "contradict the random terms"
    assert caution in str(anovaBF("k | n ~ a + (1 | s)", data, overdispersion=False))
    assert caution not in str(anovaBF("k | n ~ a + (1 | s)", data, tolerance=0.1))
