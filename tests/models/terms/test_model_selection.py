"""A model is identified by its terms, whether or not it was enumerated."""

import pickle

import numpy as np
import pandas as pd
import pytest

from bayesfactor_py import BayesFactorError, anovaBF, lmBF, ttestBF
from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.models.integration_options import IntegrationOptions


def select_models(analysis, *labels):
    include = [np.isin(analysis.term_labels, label.split(" + ")) for label in labels]
    return analysis.select_models(np.array(include))


def get_analysis(result):
    return result.comparison.denominator.analysis


@pytest.mark.parametrize(
    ("family", "predictor_count", "labels"),
    [
        ("gaussian", 40, ["x1 + x17 + x38", "x0 + x3 + x9 + x21 + x22 + x39"]),
        ("binomial", 4, ["x1 + x3", "x0"]),
    ],
)
def test_models_that_were_not_enumerated_match_lmbf(family, predictor_count, labels):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, predictor_count))).add_prefix("x")
    data["y"] = 0.5 * data["x3"] - 0.4 * data["x1"] + rng.normal(size=200)
    if family == "binomial":
        data["y"] = (data["y"] > 0).astype(int)
    settings = {"family": family, "tolerance": 0.02}
    analysis = get_analysis(lmBF("y ~ .", data, family=family, tolerance=0.2))
    assert (len(analysis.terms), len(analysis.models)) == (predictor_count, 2)

    *models, null = select_models(analysis, *labels, "")
    assert models[0].terms == tuple((name,) for name in labels[0].split(" + "))
    actual = Comparison.fit_models(models, null, IntegrationOptions(tolerance=0.02, n_jobs=1))
    assert list(actual.labels) == labels
    for row, label in enumerate(labels):
        expected = lmBF(f"y ~ {label}", data, **settings)
        tolerance = 4 * np.hypot(actual.evidence.error[row], expected.error[0]) + 1e-9
        assert actual.evidence.log_bf[row] == pytest.approx(expected.log_bf[0], abs=tolerance)
        assert models[row] == expected.comparison.models[0]


@pytest.fixture
def table(puzzles):
    return anovaBF("RT ~ shape*color + ID", puzzles[1:], whichRandom="ID", random_slopes=False)


def test_equality_and_hash_follow_terms_and_priors(table):
    analysis = get_analysis(table)
    enumerated = table["shape + ID"].comparison.models[0]
    first, other, duplicate = select_models(analysis, "shape + ID", "color + ID", "ID + shape")
    assert first == duplicate == enumerated == pickle.loads(pickle.dumps(first))
    assert (first != enumerated, first != other) == (False, True)
    assert len({first, other, duplicate, enumerated}) == 2
    assert table.comparison.models.index(first) == table.labels.index("shape + ID")
    assert select_models(analysis.replace_priors(rscaleFixed=1), "shape + ID") != [first]


def test_denominator_from_another_analysis_is_matched_by_terms(table):
    models = table.comparison.models
    (denominator,) = select_models(get_analysis(table), "shape + ID")
    comparison = Comparison.fit_models(models, denominator, IntegrationOptions(method="importance"))
    is_denominator = np.array(table.labels) == "shape + ID"
    np.testing.assert_array_equal(comparison.evidence.log_bf == 0, is_denominator)
    np.testing.assert_array_equal(comparison.evidence.error == 0, is_denominator)
    assert len(comparison.model_space.models) == len(models)


def test_same_terms_with_other_priors_are_not_the_denominator(table):
    analysis = get_analysis(table)
    models = select_models(analysis.replace_priors(rscaleFixed=1), "shape + ID")
    (denominator,) = select_models(analysis, "shape + ID")
    assert Comparison.fit_models(models, denominator, IntegrationOptions()).evidence.log_bf[0] < 0


def test_selected_models_share_the_linear_engine(table):
    analysis = get_analysis(table)
    (model,) = select_models(analysis, "shape:color")
    assert model.analysis.engine is analysis.engine


def test_rejects_mask_of_wrong_shape(table):
    with pytest.raises(ValueError, match=r"shape \(models, 4\), not \(1, 3\)"):
        get_analysis(table).select_models(np.ones((1, 3), bool))


def test_model_of_simple_test_has_no_terms():
    (model,) = ttestBF([1.0, 2.0, 4.0]).comparison.models
    with pytest.raises(BayesFactorError, match="has no terms"):
        _ = model.terms
