"""Compare each structured path with the dense formula, and the integrators with each other."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import special, stats

from bayesfactor_py import DataError, anovaBF, generalTestBF, lmBF, nWayAOV, regressionBF
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.linear.fixed_terms import compute_orthogonal_log_t
from bayesfactor_py.models.linear.likelihood import ABSENT_LOG_G
from bayesfactor_py.models.routes import Route
from tests.helpers import (
    assert_results_agree,
    load_test_data,
    make_factor_grid,
    sample_cell_effects,
)
from tests.oracles.dense_linear import DenseModel
from tests.oracles.experiments import simulate_experiment, simulate_latin_square
from tests.oracles.linear_designs import (
    DESIGNS,
    simulate_design,
)

WITH_SURROGATE = ~Route.STRATA
WITHOUT_SURROGATE = WITH_SURROGATE & ~Route.SURROGATE


def refit_with_routes(result, routes, **settings):
    integration_options = IntegrationOptions(routes=routes, **settings)
    return replace(result, comparison=result.comparison.refit_models(integration_options))


def get_routes(result):
    return Route(int(np.bitwise_or.reduce(result.comparison.evidence.route)))


@pytest.mark.parametrize("name", DESIGNS)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 10**6), missing_fraction=st.sampled_from([0, 0.05, 0.2]), choices=st.data()
)
def test_structured_likelihood_matches_dense_formula(name, seed, missing_fraction, choices):
    data, terms, random = simulate_design(name, seed, missing_fraction)
    fit = lmBF("y ~ " + " + ".join(terms), data, whichRandom=random, method="laplace")
    analysis = fit.comparison.denominator.analysis
    engine, labels = analysis.engine, analysis.term_labels
    assert DESIGNS[name][4](engine.likelihood.grouped)
    include_strategy = st.lists(
        st.sampled_from([True, True, False]), min_size=len(labels), max_size=len(labels)
    )
    include = np.array(choices.draw(include_strategy))
    assume(include.any())
    dense = DenseModel(data, np.array(labels)[include], random)
    log_g = np.random.default_rng(seed).uniform(-6, 6, (3, len(dense.blocks)))
    by_term = np.full((len(labels), 3), ABSENT_LOG_G)
    by_term[include] = log_g.T[dense.g_of_term]
    actual = engine.likelihood.select_columns(
        engine.likelihood.get_column_mask(include)
    ).compute_log_bf(by_term)
    actual += engine.covariates.fit_models(include[None]).log_det / 2
    np.testing.assert_allclose(actual, dense.compute_log_bf_given_g(log_g), atol=1e-6, rtol=0)


SMALL_WORKLOADS = {
    "paper": ("a d p a:d a:p d:p a:d:p s", (8, {"d": 3, "p": 2}, {"a": 2}), {}),
    "between": (
        "a b c a:b a:c b:c a:b:c",
        (60, {}, {"a": 2, "b": 3, "c": 2}),
        {"equal_groups": False},
    ),
    "five_factors": (
        "a b c d e a:b c:d a:e a:b:c s",
        (8, dict.fromkeys("cde", 2), dict.fromkeys("ab", 2)),
        {},
    ),
    "unequal_groups": (
        "a b c a:b b:c s",
        (11, {"b": 3, "c": 3}, {"a": 2}),
        {"equal_groups": False},
    ),
    "slopes": ("a b c a:b s s:a s:b s:c s:a:b", (7, dict.fromkeys("abc", 2), {}), {"slopes": 0.5}),
    "lost_cells": (
        "a b c b:c s s:b s:c",
        (10, {"b": 2, "c": 3}, {"a": 2}),
        {"equal_groups": False, "lost": 0.1, "slopes": 0.5},
    ),
    "trials": (
        "a b a:b s s:a s:b s:a:b",
        (6, {"a": 2, "b": 3}, {}),
        {"trials": 8, "lost": 0.1, "slopes": 0.2},
    ),
    "crossed": ("a b a:b s item", (12, {"a": 2, "b": 2}, {}), {"items": 8, "lost": 0.1}),
    "million_rows": (
        "a b c a:b s",
        (30, {"b": 2, "c": 2}, {"a": 3}),
        {"equal_groups": False, "trials": 5, "lost": 0.1},
    ),
}


@pytest.mark.parametrize("name", SMALL_WORKLOADS)
def test_small_workloads_match_independent_integral(name):
    terms, shape, options = SMALL_WORKLOADS[name]
    data, terms = simulate_experiment(5, *shape, **options), terms.split()
    random = [name for name in ("s", "item") if name in terms]
    actual = lmBF("y ~ " + " + ".join(terms), data, whichRandom=random)
    expected, se = DenseModel(data, terms, random).estimate_log_bf_by_sampling()
    assert se < 0.02
    assert actual.log_bf[0] == pytest.approx(expected, abs=4 * se)


def simulate_multimodal_design(seed):
    """Simulate few subjects and large effects, which give the posterior of g several modes."""
    rng = np.random.default_rng(seed)
    data = make_factor_grid(
        s=rng.choice([3, 5, 12]), a=rng.integers(2, 5), b=2, r=rng.choice([1, 3])
    )
    effect_sds = {"a": rng.choice([1, 10, 30]), "b": 1, "ab": rng.choice([0, 5]), "s": 2, "sa": 0.5}
    noise = rng.normal(size=len(data))
    return data.assign(
        y=noise + sum(sample_cell_effects(data, names, sd, rng) for names, sd in effect_sds.items())
    )


@pytest.mark.slow
def test_sampling_matches_quadrature_on_multimodal_designs():
    z_scores = []
    for seed in range(24):
        formula = "y ~ a*b + s + s:a + s:b + s:a:b" if seed % 2 else "y ~ a*b + s + s:a"
        call = (formula, simulate_multimodal_design(seed), "s")
        exact, sampled = anovaBF(*call), anovaBF(*call, method="importance", seed=seed)
        np.testing.assert_allclose(sampled.log_bf, exact.log_bf, atol=0.005, rtol=0)
        z_scores.extend((sampled.log_bf - exact.log_bf) / sampled.error)
    assert np.mean(np.abs(z_scores) <= 3) >= 0.95


def test_unbalanced_random_slope_model_matches_dense_grid():
    data = load_test_data("Machines").astype({"Worker": str}).drop([0, 7, 8, 30])
    terms = ["Machine", "Worker", "Worker:Machine"]
    expected = DenseModel(data, terms, ["Worker"], "score").compute_log_bf_by_grid(0.45, 15)
    actual = lmBF("score ~ " + " + ".join(terms), data, whichRandom="Worker")
    assert actual.log_bf[0] == pytest.approx(expected, abs=4 * actual.error[0])


def test_confounded_terms_match_dense_grid():
    rng = np.random.default_rng(1)
    data = make_factor_grid(a=4, r=6)
    data["b"] = data["a"].map({"a0": "u", "a1": "u", "a2": "v", "a3": "v"})
    data["y"] = 60.0 * (data["b"] == "u") + rng.normal(size=len(data))
    dense = DenseModel(data, ["a", "b"])
    actual = nWayAOV(data["y"], np.hstack(dense.blocks), [0, 0, 0, 1], dense.scales)
    expected = dense.compute_log_bf_by_grid(0.3, 22)
    assert actual.log_bf[0] == pytest.approx(expected, abs=4 * actual.error[0])


@pytest.mark.parametrize("terms", ["a", "s", "a:b", "x:a", "a s", "x z", "x s s:x", "a:b s"])
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_atypical_term_sets_match_dense_grid(terms, missing_fraction):
    rng = np.random.default_rng(3)
    data = make_factor_grid(s=4, a=3, b=2).assign(x=rng.normal(size=24), z=rng.normal(size=24))
    data = data.assign(y=rng.normal(size=24) + data["x"])[rng.random(24) >= missing_fraction]
    random = ["s"] if "s" in terms else []
    actual = lmBF("y ~ " + terms.replace(" ", " + "), data, whichRandom=random)
    expected = DenseModel(data, terms.split(), random).compute_log_bf_by_grid(0.5, 21)
    assert actual.log_bf[0] == pytest.approx(expected, abs=4 * actual.error[0] + 1e-6)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 10**6),
    missing_fraction=st.sampled_from([0, 0.15]),
    shift=st.sampled_from([0, -3, 1e6]),
    factor=st.sampled_from([1, -2, 1e-9, 1e150]),
)
def test_log_bf_invariant_to_order_labels_and_scale(seed, missing_fraction, shift, factor):
    data, _, _ = simulate_design("mixed", seed, missing_fraction)
    original = anovaBF("y ~ a*b + s + s:b", data, whichRandom="s")
    transformed = data.sample(frac=1, random_state=seed).iloc[:, ::-1]
    transformed = transformed.assign(y=(transformed["y"] + shift) * factor)
    transformed["b"] = transformed["b"].map({"b0": "BD", "b1": "é: +", "b2": "AC"})
    assert_results_agree(original, anovaBF("y ~ b:s + s + b*a", transformed, whichRandom="s"))


def test_log_bf_invariant_to_large_response_offset(puzzles):
    call = {"formula": "RT ~ shape*color + ID", "whichRandom": "ID"}
    data = puzzles.drop([3, 17])
    assert_results_agree(
        anovaBF(data=data, **call), anovaBF(data=data.assign(RT=data["RT"] + 1e9), **call)
    )


def test_rejects_factor_with_one_row_per_level():
    data = make_factor_grid(id=45).assign(y=np.random.default_rng(0).normal(size=45))
    for random in (None, "id"):
        with pytest.raises(DataError, match="Each level of 'id' has one row"):
            lmBF("y ~ id", data, whichRandom=random)


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a + b", "y ~ x", "y ~ x + b", "y ~ a + s"])
@pytest.mark.parametrize("rows", [slice(None), slice(1, None)])
def test_rejects_perfect_fit(formula, rows):
    data = make_factor_grid(s=4, a=3, b=2)
    data["x"] = data["y"] = data["a"].str[1].astype(float)
    with pytest.raises(DataError, match="perfectly"):
        lmBF(formula, data[rows], whichRandom="s" if "s" in formula else None)


def test_collinearity_error_names_covariates():
    data = load_test_data("attitude").eval("total = learning + raises")
    with pytest.raises(DataError, match=r"'total' is collinear with .*learning, raises"):
        regressionBF("rating ~ learning + raises + total", data)


def test_regression_with_strong_evidence_matches_dense_grid():
    rng = np.random.default_rng(0)
    data = make_factor_grid(r=10_000).assign(x=rng.normal(size=10_000))
    data["y"] = data["x"] + rng.normal(0, 0.1, 10_000)
    expected = DenseModel(data, ["x"]).compute_log_bf_by_grid(0.2, 25)
    assert regressionBF("y ~ x", data).log_bf[0] == pytest.approx(expected, abs=1e-5)


def test_design_matrix_input_matches_formula_input():
    data, _, _ = simulate_design("covariates", 1, 0.1)
    dense = DenseModel(data, ["a", "s"], ["s"])
    matrix = np.column_stack([*dense.blocks, 100 * data["x"], data["z"]])
    groups = np.array([0] * 2 + [1] * 7 + [2] * 2)
    matrix_result = nWayAOV(data["y"], matrix, groups, [0.5, 1, 2**0.5 / 4], continuous=groups == 2)
    formula_result = generalTestBF("y ~ a + s + x + z", data, "s", random_slopes=False)[-1]
    assert matrix_result.log_bf[0] == pytest.approx(formula_result.log_bf[0], abs=0.003)
    draws = nWayAOV(
        data["y"],
        matrix,
        groups,
        [0.5, 1, 2**0.5 / 4],
        continuous=groups == 2,
        posterior=True,
        ignoreCols=groups == 1,
    )
    assert draws.columns == [
        "mu",
        "beta_1",
        "beta_2",
        "beta_10",
        "beta_11",
        "sig2",
        "g_1",
        "g_2",
        "g_3",
    ]
    expected = formula_result.posterior().summary()
    for column, name, unit in [("beta_10", "x-x", 100), ("sig2", "sig2", 1)]:
        assert unit * draws[column].mean() == pytest.approx(
            expected.loc[name, "mean"], abs=0.06 * expected.loc[name, "sd"]
        )


@pytest.mark.parametrize("item_sd", [0.05, 0.5, 0.62, 1.2])
@pytest.mark.parametrize("routes", [WITH_SURROGATE, WITHOUT_SURROGATE])
def test_crossed_slopes_with_omitted_effect_match_dense_grid(item_sd, routes):
    rng = np.random.default_rng(2)
    data = make_factor_grid(s=40, i=34, a=2)
    data["y"] = rng.normal(size=len(data)) + 5 * (data["a"] == "a0")
    data["y"] += np.where(data["a"] == "a0", 1, -1) * (
        sample_cell_effects(data, "s", 0.6, rng) + sample_cell_effects(data, "i", item_sd, rng)
    )
    data = data[rng.random(len(data)) > 0.1]
    actual = refit_with_routes(
        lmBF("y ~ s:a + i:a", data, whichRandom=["s", "i"], tolerance=0.1), routes
    )
    expected = DenseModel(data, ["s:a", "i:a"], ["s", "i"]).compute_log_bf_by_grid(0.16, 5)
    assert actual.log_bf[0] == pytest.approx(expected, abs=4 * actual.error[0])


@pytest.mark.parametrize("missing_fraction", [0.1, 0.7])
def test_surrogate_matches_exact_likelihood(missing_fraction):
    data = simulate_experiment(1, 30, {"a": 2}, {}, items=20, lost=missing_fraction, slopes=0.3)
    data["y"] += data["a"] == "a0"
    call = {"formula": "y ~ a + s + item", "whichRandom": ["s", "item"], "random_slopes": True}
    direct = refit_with_routes(anovaBF(data=data, **call), WITHOUT_SURROGATE)
    by_surrogate = refit_with_routes(direct, WITH_SURROGATE)
    assert Route.SURROGATE not in get_routes(direct)
    assert Route.SURROGATE in get_routes(by_surrogate)
    assert by_surrogate.error[0] <= 0.001
    assert_results_agree(direct, by_surrogate)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_unequal_groups_use_quadrature_and_match_sampling(seed):
    between = [{"a": 3}, {"a": 2, "e": 2}][seed % 2]
    data = simulate_experiment(
        seed, 17, {"b": 3}, between, equal_groups=False, trials=1 + seed % 3, slopes=0.5
    )
    data["y"] += seed * (data["b"] == "b0") * (data["a"] == "a1")
    call = ("y ~ " + "*".join([*between, "b"]) + " + s", data, "s")
    exact = anovaBF(*call, random_slopes=len(between) == 1, equal_var=True, sphericity=True)
    assert not exact.comparison.evidence.point_count.any()
    finer = exact.recompute(tolerance=3e-5)
    assert (np.abs(exact.log_bf - finer.log_bf) <= exact.error).all()
    assert_results_agree(exact[[0, 2, -1]], exact[[0, 2, -1]].recompute(1024, method="importance"))


def sample_separately(result):
    """Return the same rows from a proposal for each model."""
    assert Route.COMMON_RANDOM_NUMBERS in get_routes(result)
    separate = refit_with_routes(result, Route.QUADRATURE, seed=1)
    assert Route.COMMON_RANDOM_NUMBERS not in get_routes(separate)
    return separate


def test_common_random_numbers_match_separate_sampling_in_large_table():
    data = simulate_experiment(
        3, 24, {"b": 2, "c": 3}, {"a": 2, "d": 2}, equal_groups=False, lost=0.1
    )
    table = anovaBF("y ~ a*b*c*d + s", data, "s", random_slopes=False)
    assert table.error.max() <= 0.001
    assert_results_agree(table[::15], sample_separately(table[::15]))


@pytest.mark.parametrize("routes", [WITH_SURROGATE, WITHOUT_SURROGATE])
@pytest.mark.parametrize(("effect_size", "trials"), [(0, 1), (3, 4), (60, 4)])
def test_common_random_numbers_match_when_slope_absorbs_effect(routes, effect_size, trials):
    data = simulate_experiment(
        8, 9, {"b": 3}, {"a": 2}, equal_groups=False, trials=trials, lost=0.1
    )
    data["y"] += effect_size * (data["b"] == "b0")
    table = refit_with_routes(anovaBF("y ~ a*b + s", data, "s", random_slopes=trials > 1), routes)
    assert table.error.max() <= 0.001
    assert_results_agree(table, sample_separately(table))


def test_common_random_numbers_use_each_covariate_set_prior():
    rng = np.random.default_rng(6)
    data = simulate_experiment(6, 14, {"b": 3}, {}, lost=0.1)
    data["x"] = rng.normal(size=len(data))
    data["z"] = data["x"] + rng.normal(size=len(data))
    table = generalTestBF("y ~ b*x + z + (1 | s)", data.eval("y = y + x"), sphericity=True)
    table = refit_with_routes(table, WITHOUT_SURROGATE)
    assert_results_agree(table, sample_separately(table))


@settings(max_examples=60)
@given(
    columns=st.sampled_from([1, 2, 6, 60, 400]),
    f=st.sampled_from([0, 0.01, 1, 5, 1e4]),
    log_scale=st.floats(-7, 5),
)
def test_single_term_quadrature_meets_tolerance(columns, f, log_scale):
    log_h = np.arange(-30, 80, 0.01)
    h = np.exp(log_h)
    log_prior = stats.invgamma.logpdf(h, 0.5, scale=np.exp(2 * log_scale) / 2) + log_h
    log_likelihood = -columns * (np.log1p(h) + f / (1 + h)) / 2
    expected = special.logsumexp(log_prior + log_likelihood) + np.log(0.01)
    actual = compute_orthogonal_log_t(
        np.array([f * columns], float), np.array([log_scale]), columns, 1e-6
    )
    assert actual[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("effect_size", [0.3, 0.6, 3])
@pytest.mark.slow
def test_common_random_numbers_match_separate_sampling_on_ridge(effect_size):
    data = simulate_experiment(5, 16, {"a": 2}, {}, items=14, lost=0.1, slopes=0.1)
    data["y"] += 2 * effect_size * (data["a"] == "a0")
    table = refit_with_routes(anovaBF("y ~ a + s + item", data, ["s", "item"]), WITHOUT_SURROGATE)
    assert table.error.max() <= 0.001
    assert_results_agree(table, sample_separately(table))


def test_small_clusters_are_sampled_separately():
    data = simulate_experiment(6, 14, {"b": 3}, {}, lost=0.1)
    data["x"], data["z"] = np.random.default_rng(6).normal(size=(2, len(data)))
    table = generalTestBF("y ~ b + x + z + (1 | s)", data, sphericity=True)
    assert Route.COMMON_RANDOM_NUMBERS not in get_routes(table)
    clustered = refit_with_routes(table, WITHOUT_SURROGATE)
    assert Route.COMMON_RANDOM_NUMBERS in get_routes(clustered)
    assert_results_agree(table, clustered)


def test_unimodal_ridge_matches_reference_value():
    """A product proposal alone misses 0.7% of the first model's mass, with an error of 0.07%."""
    rng = np.random.default_rng(207)
    data = simulate_latin_square(207)
    data["y"] += rng.choice([0, 0.2, 0.4, 1, 8]) * (data["a"] == "a0")
    data["y"] += rng.choice([0, 0.3, 0.6]) * (data["b"] == "b0")
    actual = anovaBF("y ~ a*b + s + item", data, ["s", "item"], effect_unit="mean")
    # From a million points of a mixture on all the axes, with an error of 0.0005.
    assert actual.log_bf[0] == pytest.approx(-1.4132, abs=0.002)


def test_surrogate_matches_exact_likelihood_with_empty_cell():
    data = simulate_experiment(2, 14, {"a": 2, "b": 3}, {}, trials=3, lost=0.1, slopes=0.3)
    data = data.query("a != 'a0' or b != 'b0'")
    direct = refit_with_routes(anovaBF("y ~ a*b + s", data, "s"), WITHOUT_SURROGATE)
    by_surrogate = refit_with_routes(direct, WITH_SURROGATE)
    assert (
        by_surrogate.comparison.evidence.point_count.max()
        < direct.comparison.evidence.point_count.min()
    )
    assert_results_agree(direct, by_surrogate)


@pytest.mark.parametrize("formula", ["y ~ x + (x || s) + (1 | i)", "y ~ x + (1 | s) + (1 | i)"])
def test_sparsely_crossed_likelihood_matches_dense_formula(formula):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.choice(["low", "high"], 1200), "y": rng.normal(size=1200)})
    frame = frame.assign(s=rng.integers(400, size=1200), i=rng.integers(300, size=1200))
    random = ["s", "i"]
    fit = lmBF(formula, frame, method="laplace")
    analysis = fit.comparison.denominator.analysis
    likelihood = analysis.engine.likelihood
    whitening_products = likelihood.grouped.between.size * likelihood.grouped.between.shape[2]
    assert likelihood.grouped.sum_products < whitening_products / 10
    dense = DenseModel(frame, analysis.term_labels, random)
    log_g = rng.uniform(-3, 2, (2, len(dense.blocks)))
    actual = likelihood.compute_log_bf(log_g.T[dense.g_of_term])
    include = np.ones((1, len(analysis.terms)), bool)
    actual += analysis.engine.covariates.fit_models(include).log_det / 2
    np.testing.assert_allclose(actual, dense.compute_log_bf_given_g(log_g), atol=1e-6, rtol=0)
