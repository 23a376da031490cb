"""Correlated random terms for binary and ordinal outcomes."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

from bayesfactor_py import anovaBF, lmBF
from tests.helpers import load_test_data, make_factor_grid
from tests.oracles.glmm import compute_log_mean
from tests.oracles.glmm_covariance import compute_log_null_evidence, sample_prior


def sample_term_draws(result, count):
    model = result.comparison.models[0]
    batches = list(
        model.analysis.sample_term_draws(
            model.model_index, count, np.random.default_rng(0), random_effects=True
        )
    )
    return model.analysis, type(batches[0]).concatenate(batches)


def simulate_study(subject_count, level_count, trial_count, correlation):
    """Simulate counts whose first random slope is correlated with the random intercept."""
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(subject_count, level_count))
    effects[:, 1] = correlation * effects[:, 0] + np.sqrt(1 - correlation**2) * effects[:, 1]
    eta = 0.4 + effects[:, :1] + 0.7 * effects[:, 1:] @ linalg.helmert(level_count)
    successes = rng.binomial(trial_count, 1 / (1 + np.exp(-eta.ravel())))
    return make_factor_grid(s=subject_count, a=level_count).assign(k=successes, n=trial_count)


# In each data set the units differ more at one level, so the correlation changes the evidence.
BRUTE_FORCE_CASES = {
    "two columns": (
        make_factor_grid(s=4, a=2, r=2).assign(y=[1, 1, 1, 0, 0, 0, 0, 1] * 2),
        "a + (a | s)",
        {"s": ["s", "s:a"]},
    ),
    "three levels, ordinal": (
        make_factor_grid(s=2, a=3).assign(y=[2, 2, 1, 0, 0, 1]),
        "(a | s)",
        {"s": ["s", "s:a"]},
    ),
    "four columns": (
        make_factor_grid(s=2, a=2, b=2).assign(y=[1, 1, 1, 0, 0, 0, 0, 1]),
        "(a * b | s)",
        {"s": ["s", "s:a", "s:b", "s:a:b"]},
    ),
    "crossed": (
        make_factor_grid(s=2, i=2, a=2).assign(y=[1, 1, 0, 1, 1, 0, 0, 0]),
        "a + (a | s) + (a | i)",
        {"s": ["s", "s:a"], "i": ["i", "i:a"]},
    ),
    "beside an independent slope": (
        make_factor_grid(s=2, a=2, r=2).assign(y=[1, 1, 1, 0, 0, 0, 0, 1], x=np.sin(np.arange(8))),
        "(a | s) + (0 + x | s)",
        {"s": ["s", "s:a"]},
    ),
}


@pytest.mark.parametrize("name", BRUTE_FORCE_CASES)
def test_evidence_and_covariances_match_prior_sampling(name):
    data, terms, blocks = BRUTE_FORCE_CASES[name]
    options = {"family": "ordinal", "effect_unit": "row", "rscaleRandom": 0.7}
    result = lmBF(f"y ~ {terms}", data, correlated=True, **options)
    analysis, draws = sample_term_draws(result, 8000)
    scales = {label: 0.7 if label[0] in "si" else 0.5 for label in analysis.term_labels}
    prior = sample_prior(data, scales, blocks, draws=300_000)
    expected, error = compute_log_mean(prior.likelihood)
    expected -= compute_log_null_evidence(data["y"])
    assert error < 0.025
    assert result.log_bf[0] == pytest.approx(expected, abs=4 * np.hypot(error, result.error[0]))

    for unit, labels in blocks.items():
        (covariance,) = draws.covariances[tuple(map(analysis.term_labels.index, labels))]
        summaries = []
        for values, weights in [(covariance.T, None), (prior.covariances[unit], prior.likelihood)]:
            sd = np.sqrt(np.einsum("nii->ni", values))
            # The norm of the mean correlations does not depend on the coding of the levels.
            correlations = np.average(values[:, 0, 1:] / sd[:, :1] / sd[:, 1:], 0, weights)
            summaries.append([linalg.norm(correlations), np.average(np.log(sd[:, 0]), 0, weights)])
        np.testing.assert_allclose(*summaries, atol=0.06)
        np.testing.assert_allclose(draws.g[analysis.term_labels.index(unit)], covariance[0, 0])


def test_evidence_is_invariant_to_level_order():
    data = simulate_study(20, 3, 20, 0.9)
    reordered = data.assign(a=pd.Categorical(data["a"], ["a2", "a0", "a1"]))
    first, second = (lmBF("k | n ~ (a | s)", frame, correlated=True) for frame in (data, reordered))
    assert first.log_bf[0] != second.log_bf[0]
    assert first.log_bf[0] == pytest.approx(
        second.log_bf[0], abs=4 * np.hypot(*first.error[[0, 0]])
    )


@pytest.mark.parametrize("level_count", [2, 4])
@pytest.mark.slow
def test_stated_errors_match_spread_over_seeds(level_count):
    data = simulate_study(30, level_count, 50, 0.95)
    first = lmBF("k | n ~ (a | s)", data, correlated=True)
    results = [first.recompute(seed=seed) for seed in range(24)]
    log_bf, errors = np.array([[result.log_bf[0], result.error[0]] for result in results]).T
    assert errors.max() <= 0.01
    assert 0.4 < log_bf.std(ddof=1) / errors.mean() < 1.7


@pytest.mark.slow
def test_covariance_matches_glmer():
    """The values are from glmer(r2 ~ btype + situ + (situ | id) + (1 | item)), with sum coding."""
    data = load_test_data("VerbAgg", ["id", "item"])
    formula = "r2 ~ btype + situ + (situ | id) + (1 | item)"
    analysis, draws = sample_term_draws(lmBF(formula, data, correlated=True, tolerance=0.1), 300)
    (covariance,) = draws.covariances.values()
    covariance = covariance[0].mean(axis=-1) * analysis.family.scale**2
    sd = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(sd / [1, np.sqrt(2)], [1.432, 0.453], atol=0.06)
    assert draws.parameters["cor_id.&.id:situ"].mean() == pytest.approx(0.374, abs=0.08)


@pytest.mark.slow
def test_rare_order_restriction_is_consistent_with_the_effect():
    """The contradicted side has less evidence than no effect, whose boundary it shares."""
    data = simulate_study(20, 2, 20, 0.9)
    data["k"] = np.where(data["a"] == "a0", np.minimum(data["k"] + 6, 20), data["k"])
    result = anovaBF("k | n ~ a + (a | s)", data, correlated=True, tolerance=0.05)
    supported, contradicted = (result.restrict(f"a: a0 {sign} a1").log_bf[0] for sign in "><")
    assert supported == pytest.approx(np.log(2), abs=0.01)
    assert -4 < contradicted + result.log_bf[0] < -1
