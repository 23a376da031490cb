"""Search against complete tables, with the shortcut for small spaces turned off."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from bayesfactor_py import anovaBF, generalTestBF, regressionBF
from bayesfactor_py.comparison.model_priors import ModelPrior
from tests.oracles.search import simulate_factorial, simulate_regression


@cache
def simulate_cases():
    rng = np.random.default_rng(0)
    duplicates = simulate_regression(rng, 100, 11, [3, 0, 1, 0, 0.25])
    duplicates["x1"] = duplicates.x0 + 1e-3 * rng.normal(size=100)
    duplicates["x3"] = duplicates.x2 + 0.3 * rng.normal(size=100)
    rows = simulate_regression(rng, 200, 6, [0.5, 0.2])
    rows["s"] = np.repeat(np.arange(20), 10).astype(str)
    rows["g"] = rng.choice(list("uvw"), 200)
    rows["y"] += 0.4 * (rows.g == "u") + rng.normal(size=20).repeat(10)
    rows["b"] = rows.y > 0
    rows["k"] = rng.poisson(np.exp(rows.y / 2))
    rows["o"] = pd.cut(rows.y, 4)
    predictors = "x0 + x1 + x2 + x3 + x4 + x5 + g"
    return {
        "duplicates": (regressionBF, "y ~ .", duplicates, {"equal_var": True}),
        "five factors": (anovaBF, "y ~ a*b*c*d*e", simulate_factorial(rng, 5, 4), {}),
        "mixed": (generalTestBF, f"y ~ {predictors} + (1 | s)", rows, {}),
        "logistic": (regressionBF, f"b ~ {predictors}", rows, {}),
        "count": (regressionBF, "k ~ x0 + x1 + x2 + g", rows, {"family": "count"}),
        "ordinal": (generalTestBF, "o ~ x0*g + x1 + x2", rows, {"neverExclude": "x2"}),
        "kept covariate": (regressionBF, "y ~ x0 + x1 + x2 + x3", rows, {"neverExclude": "x0"}),
        "tested random": (generalTestBF, "y ~ x0*x1 + s", rows, {"whichRandom": "s"}),
    }


@cache
def fit_case(name, which):
    function, formula, data, arguments = simulate_cases()[name]
    return function(formula, data, whichModels=which, **arguments)


def sample_inclusion(name, prior, seed, *, matched=False):
    search = fit_case(name, "search").comparison.search
    options = replace(search.exact.integration_options, seed=seed)
    sampled = replace(search.repeat(search.tolerance, options), max_listed=0)
    summary = sampled.get_summary(ModelPrior.from_arguments(prior, {}))
    return summary.build_inclusion_table(matched=matched)


@pytest.mark.parametrize("name", list(simulate_cases()))
def test_search_matches_complete_table(name):
    table, search = fit_case(name, "withmain"), fit_case(name, "search")
    for matched in (False, True):
        expected = table.inclusion(matched, "beta-binomial")
        sampled = sample_inclusion(name, "beta-binomial", 1, matched=matched)
        for actual in (search.inclusion(matched), sampled):
            assert list(actual.index) == list(expected.index)
            np.testing.assert_allclose(actual.prior, expected.prior, atol=0.01)
            np.testing.assert_allclose(actual.posterior, expected.posterior, atol=0.01)
            error = np.hypot(actual.error, expected.error + 1e-3)
            assert (abs(actual.log_bf - expected.log_bf) < 4 * error).all()
    for label, log_bf, error in zip(search.labels, search.log_bf, search.error, strict=True):
        row = table[label]
        assert log_bf == pytest.approx(row.log_bf[0], abs=4 * (error + row.error[0]) + 1e-9)
    assert search.max().labels == table.max().labels
    probabilities = search.probabilities()
    expected = table.probabilities("beta-binomial").loc[probabilities.index]
    np.testing.assert_allclose(probabilities.prior, expected.prior, rtol=1e-9)
    np.testing.assert_allclose(probabilities.posterior, expected.posterior, atol=0.01)


@pytest.mark.parametrize(
    ("name", "prior"), [("duplicates", "beta-binomial"), ("five factors", "uniform")]
)
@pytest.mark.slow
def test_errors_cover_complete_table_over_20_seeds(name, prior):
    expected = fit_case(name, "withmain").inclusion(prior=prior)
    tables = [sample_inclusion(name, prior, seed) for seed in range(20)]
    z_scores = [(t.log_bf - expected.log_bf) / np.hypot(t.error, 1e-4) for t in tables]
    assert np.mean(np.abs(z_scores) < 3) >= 0.95
    distances = [abs(table.posterior - expected.posterior).max() for table in tables]
    assert np.mean(np.array(distances) < 0.01) >= 0.95


def test_certain_term_with_substitutes_gets_its_bayes_factor():
    # Without x0, three other terms together recover nearly all of it.
    rng = np.random.default_rng(3)
    data = simulate_regression(rng, 400, 16)
    data["x0"] = data.x1 + data.x2 + data.x3 + 0.3 * data.x0
    data["y"] += 2 * data.x0
    table = regressionBF("y ~ .", data, equal_var=True, max_models=2**16)
    expected = table.inclusion(prior="beta-binomial").loc["x0", "log_bf"]
    search = regressionBF("y ~ .", data, whichModels="search", equal_var=True)
    actual = search.inclusion().loc["x0"]
    assert expected > 30
    assert actual.log_bf == pytest.approx(expected, abs=3 * actual.error)
    assert actual.error < 0.5


def test_averaged_estimates_match_complete_table():
    table, search = fit_case("mixed", "withmain"), fit_case("mixed", "search")
    rows = simulate_cases()["mixed"][2].head(20)
    expected = table.predict(rows, prior="beta-binomial")
    actual = search.predict(rows)
    assert (abs(actual["mean"] - expected["mean"]) < 0.08 * expected.sd).all()
    np.testing.assert_allclose(actual.sd, expected.sd, rtol=0.06)
    assert "searched" in actual.columns.name


@pytest.mark.parametrize("predictor_count", [16, 100])
def test_pair_that_matters_only_together_gets_its_bayes_factor(predictor_count):
    rng = np.random.default_rng(4)
    data = simulate_regression(rng, 150, predictor_count)
    data["y"] += data.x1
    data["x1"] = data.x0 + 0.1 * data.x1
    actual = regressionBF("y ~ .", data, whichModels="search", equal_var=True).inclusion().loc["x0"]
    columns = [*data.columns[:16], "y"]
    table = regressionBF("y ~ .", data[columns], equal_var=True, max_models=2**16)
    expected = table.inclusion(prior="beta-binomial").loc["x0", "log_bf"]
    assert expected > 30
    # With 100 predictors, the prior odds of the pair against neither are (100/16)² times smaller.
    multiplicity = 2 * np.log(predictor_count / 16)
    slack = 3 * actual.error + multiplicity / 2
    assert actual.log_bf == pytest.approx(expected - multiplicity, abs=slack)


def test_nearly_perfect_fit_matches_complete_table():
    data = simulate_regression(np.random.default_rng(5), 60, 6, [1e6, 5e5])
    expected = regressionBF("y ~ .", data, equal_var=True).inclusion(prior="beta-binomial")
    actual = regressionBF("y ~ .", data, whichModels="search", equal_var=True).inclusion()
    np.testing.assert_allclose(actual.log_bf, expected.log_bf, atol=0.01)
