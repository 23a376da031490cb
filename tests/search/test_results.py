"""Spaces that are too large to enumerate, and the methods of a searched result."""

import pickle

import numpy as np
import pandas as pd
import pytest

from bayesfactor_py import BayesFactorError, anovaBF, regressionBF
from tests.oracles.search import simulate_factorial, simulate_regression


@pytest.fixture(scope="module")
def wide_data():
    return simulate_regression(np.random.default_rng(0), 100, 150, [2, 2, 1.5])


@pytest.fixture(scope="module")
def wide_search(wide_data):
    return regressionBF("y ~ .", wide_data, whichModels="search")


def test_more_predictors_than_rows(wide_search):
    inclusion = wide_search.inclusion()
    assert list(inclusion.index[inclusion.posterior > 0.9]) == ["x0", "x1", "x2"]
    assert np.isfinite(inclusion[["log_bf", "error"]]).all(axis=None)
    assert inclusion.log_bf["x0"] > 20
    assert inclusion.posterior_error.max() < 0.005


def test_result_is_independent_of_workers_and_survives_pickling(wide_data, wide_search):
    parallel = regressionBF("y ~ .", wide_data, whichModels="search", n_jobs=2)
    for other in (parallel, pickle.loads(pickle.dumps(wide_search))):
        pd.testing.assert_frame_equal(other.inclusion(), wide_search.inclusion(), check_exact=True)


def test_outputs_say_that_the_space_was_searched(wide_search):
    assert "best models of a search" in str(wide_search)
    assert "by search" in wide_search.plot_inclusion().get_title()
    report = " ".join(wide_search.report().split())
    assert "A search over the models of 150 terms gave 3 of them" in report
    assert "beta-binomial(1, 1)" in report
    assert "The 40 most probable of 150 terms" in report


def test_sorting_and_division_keep_the_search(wide_search):
    expected = wide_search.probabilities().posterior
    divided = (wide_search / wide_search.max()).sort()
    pd.testing.assert_frame_equal(divided.inclusion(), wide_search.inclusion())
    np.testing.assert_allclose(divided.probabilities().posterior[expected.index], expected)
    assert 0 < expected.sum() < 1


def test_recompute_reduces_errors(wide_search):
    errors = [
        result.inclusion().posterior_error.max()
        for result in (wide_search, wide_search.recompute(tolerance=0.0003))
    ]
    assert errors[1] < min(errors[0], 0.00015)


def test_methods_that_need_a_complete_table_say_so(wide_search):
    for call in (wide_search.best_by_term, lambda: wide_search.sensitivity(inclusion=True)):
        with pytest.raises(BayesFactorError, match="needs a complete table"):
            call()
    with pytest.raises(BayesFactorError, match="needs a named prior"):
        wide_search.inclusion(prior={"x0": 0.2})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "whichModels='search'"),
        ({"whichModels": "search", "max_terms": 2}, "Leave max_terms out"),
        ({"whichModels": "bottom", "model_prior": "wilson"}, "pass prior='wilson'"),
        ({"whichModels": "search", "model_prior": "wilsn"}, "wilson"),
    ],
)
def test_argument_errors_name_the_remedy(wide_data, arguments, message):
    with pytest.raises(BayesFactorError, match=message):
        regressionBF("y ~ .", wide_data, **arguments)


@pytest.mark.slow
def test_noise_predictors_stay_improbable():
    rng = np.random.default_rng(1)
    for _ in range(5):
        data = simulate_regression(rng, 400, 200)
        search = regressionBF("y ~ .", data, whichModels="search", tolerance=0.05)
        assert search.inclusion().posterior.max() < 0.9


@pytest.mark.slow
def test_six_factors_find_an_interaction_without_main_effects():
    data = simulate_factorial(np.random.default_rng(2), 6, 10)
    search = anovaBF("y ~ a*b*c*d*e*f", data, whichModels="search", equal_var=True)
    inclusion = search.inclusion(matched=True)
    assert len(inclusion) == 63
    assert inclusion.bf["d:e"] > 100
    # The highest interaction has one matched pair of models, which can be fitted directly.
    top = anovaBF("y ~ a*b*c*d*e*f", data, whichModels="top", equal_var=True)
    expected = -top.log_bf[0]
    assert top.comparison.format_row_label(0) == "Omit a:b:c:d:e:f"
    row = inclusion.loc["a:b:c:d:e:f"]
    assert row.log_bf == pytest.approx(expected, abs=3 * row.error + 1e-3)


@pytest.mark.parametrize("never_exclude", [None, "x140"])
def test_duplicate_predictor_is_refused(wide_data, never_exclude):
    data = wide_data.assign(copy=2 * wide_data.x140)
    with pytest.raises(BayesFactorError, match="'copy' is collinear with the intercept, x140"):
        regressionBF("y ~ .", data, whichModels="search", neverExclude=never_exclude)
