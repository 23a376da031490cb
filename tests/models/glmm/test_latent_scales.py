"""A latent scale for each group of an ordinal outcome."""

import pickle

import numpy as np
import pandas as pd
import pytest

from bayesfactor_py import BayesFactorError, anovaBF, lmBF
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.models.terms.prediction import GridClasses, ReferenceGrid
from tests.helpers import load_test_data, make_factor_grid
from tests.oracles.glmm import compute_log_mean
from tests.oracles.glmm_covariance import sample_prior

OPTIONS = {"family": "ordinal", "equal_var": False}


def simulate_ratings(group_size, seed):
    """Simulate two groups that differ only in latent spread, with off-centre thresholds."""
    data = make_factor_grid(a=2, r=group_size)
    noise = np.random.default_rng(seed).logistic(size=len(data))
    latent = np.where(data["a"] == "a0", 0.5, 1.3) * noise
    return data.assign(y=np.digitize(latent, [0.3, 0.9, 1.6, 2.6]))


BRUTE_FORCE_CASES = {
    "two groups": (make_factor_grid(a=2, r=6).assign(y=[1] * 5 + [2, 0, 0, 0, 2, 2, 3]), "a", {}),
    "a constant group": (make_factor_grid(a=3, r=4).assign(y=[1] * 4 + [0, 2] * 4), "a", {}),
    "correlated slopes": (
        make_factor_grid(s=4, b=2).assign(a=["a0"] * 4 + ["a1"] * 4, y=[1, 1, 1, 1, 0, 2, 2, 2]),
        "a + (b | s)",
        {"s": ["s", "s:b"]},
    ),
}


@pytest.mark.parametrize("name", BRUTE_FORCE_CASES)
def test_evidence_and_scales_match_prior_sampling(name):
    data, terms, blocks = BRUTE_FORCE_CASES[name]
    result = lmBF(f"y ~ {terms}", data, correlated=bool(blocks), effect_unit="row", **OPTIONS)
    scales = {"a": 0.5} | dict.fromkeys(blocks.get("s", []), 1)
    prior = sample_prior(data, scales, blocks, "a", draws=800_000)
    null_prior = sample_prior(data, {}, classes="a")
    (log_evidence, error), (log_null, null_error) = (
        compute_log_mean(sample.likelihood) for sample in (prior, null_prior)
    )
    error = np.linalg.norm([error, null_error, result.error[0]])
    assert error < 0.04
    assert result.log_bf[0] == pytest.approx(log_evidence - log_null, abs=4 * error)
    draws = result.posterior(iterations=10_000)
    expected = np.average(prior.scales[:, 0], weights=prior.likelihood)
    assert draws["scale_a0"].mean() == pytest.approx(expected, abs=0.025)


def test_averaged_probabilities_match_prior_sampling():
    """The average includes the intercept-only model, whose groups differ in scale."""
    data, _, _ = BRUTE_FORCE_CASES["two groups"]
    priors = [sample_prior(data, scales, classes="a") for scales in ({"a": 0.5}, {})]
    expected = np.average(
        np.vstack([prior.probabilities for prior in priors]),
        axis=0,
        weights=np.concatenate([prior.likelihood for prior in priors]),
    )
    table = anovaBF("y ~ a", data, **OPTIONS).means("a", scale="categories", iterations=20_000)
    probabilities = table["mean"].to_numpy().reshape(2, -1)
    np.testing.assert_allclose(probabilities[[0] * 6 + [1] * 6, data["y"]], expected, atol=0.01)


def test_estimates_match_clm():
    """The values are from ordinal::clm(y ~ a, scale = ~a)."""
    draws = lmBF("y ~ a", simulate_ratings(2000, 0), **OPTIONS).posterior(iterations=4000)
    log_ratio = np.log(draws["scale_a1"] / draws["scale_a0"])
    shift = (draws["a-a1"] - draws["a-a0"]) / draws["scale_a0"]
    for values, (estimate, se) in [(log_ratio, (0.9689, 0.0551)), (shift, (-0.1835, 0.1437))]:
        assert values.mean() == pytest.approx(estimate, abs=0.25 * se)
        assert values.std() == pytest.approx(se, rel=0.1)


def test_unequal_spread_is_not_evidence_for_a_shift():
    studies = [simulate_ratings(300, seed) for seed in range(20)]
    classical, scaled = np.array(
        [
            [
                anovaBF("y ~ a", data, family="ordinal", equal_var=equal_var, tolerance=0.05).bf[0]
                for data in studies
            ]
            for equal_var in (True, False)
        ]
    )
    assert np.mean(classical > 10) > 0.5
    assert scaled.max() < 10
    assert np.median(scaled) < 1 / 3


def test_predictions_use_the_scale_of_each_row():
    data = simulate_ratings(2000, 0)
    result = pickle.loads(pickle.dumps(anovaBF("y ~ a", data, **OPTIONS)))
    observed = data.groupby("a")["y"].agg(["mean", "std"])
    np.testing.assert_allclose(
        result.means("a", scale="response")["mean"], observed["mean"], atol=0.03
    )
    assert result.means([], scale="response")["mean"][0] == pytest.approx(
        data["y"].mean(), abs=0.03
    )
    assert "odds_ratio" not in result.contrasts("a")
    new_rows = result.predict(pd.DataFrame({"a": ["a1", "a0"]}), observation=True)
    np.testing.assert_allclose(new_rows[["mean", "sd"]], observed[::-1], atol=0.08)


def test_grid_classes_average_over_omitted_factors_and_empty_cells():
    data = make_factor_grid(a=2, b=2, r=3)[:9].assign(y=[0, 1, 2] * 3)
    cells = lmBF("y ~ a + b", data).comparison.denominator.analysis.cells
    a = Factor(np.array([1, 0, 0]), ("a1", "a0"))
    b = Factor(np.array([1, 0, 1]), ("b0", "b1"))
    complete, partial = (
        GridClasses.from_grid(("a", "b"), cells, ReferenceGrid(3, factors, {}))
        for factors in ({"a": a, "b": b}, {"a": a})
    )
    np.testing.assert_allclose(complete.weights, [[0, 1, 0], [0, 0, 1], [1 / 3] * 3])
    np.testing.assert_allclose(partial.weights, [[0.5, 0.5, 0], [0, 0, 1], [0, 0, 1]])
    indices = partial.sample_indices(4000, np.random.default_rng(0))
    np.testing.assert_allclose(indices.mean(axis=1), [0.5, 2, 2], atol=0.03)


def test_two_categories_raise_error_with_remedy():
    wine = load_test_data("wine").eval("liked = rating > 2")
    with pytest.raises(BayesFactorError, match=r"at least 3 observed categories.*equal_var=True"):
        anovaBF("liked ~ temp", wine, **OPTIONS)
