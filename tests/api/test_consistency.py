"""On random unbalanced designs, follow-up methods agree mutually and with direct formulas."""

import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesfactor_py import BayesFactorError, anovaBF, concat, generalTestBF, lmBF, regressionBF
from bayesfactor_py.models.linear.sampler import sample_posterior
from tests.helpers import load_test_data, make_factor_grid, sample_cell_effects

FIT_OPTIONS = {"tolerance": 0.02}
SAMPLING_OPTIONS = {"iterations": 500}


@st.composite
def generate_study(draw):
    """Return (result, data) for an unbalanced between or mixed design, with optional covariate."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    data = make_factor_grid(
        s=6, a=draw(st.integers(2, 3)), b=draw(st.integers(2, 3)), r=draw(st.integers(1, 2))
    )
    if draw(st.booleans()):
        data["s"] += data["a"]
    data["x"] = rng.gamma(3, size=len(data))
    data["y"] = rng.normal(size=len(data)) + 0.3 * data["x"]
    data["y"] += sum(sample_cell_effects(data, names, 0.7, rng) for names in ("a", "b", "s"))
    data = data[rng.random(len(data)) > 0.1]
    rhs = "a*b" + draw(st.sampled_from(["", " + x", " + log(x)"]))
    rhs += draw(st.sampled_from(["", " + (1 | s)"]))
    return generalTestBF(f"y ~ {rhs}", data, **FIT_OPTIONS), data


@settings(max_examples=12)
@given(generate_study(), st.sampled_from([None, "a"]))
def test_posthoc_differences_equal_contrasts(study, within):
    result, _ = study
    pairs = result.posthoc("b", within, **SAMPLING_OPTIONS)
    contrasts = result.contrasts("b", within=within, **SAMPLING_OPTIONS)
    assert (pairs["level_1"] + " - " + pairs["level_2"]).tolist() == contrasts["contrast"].tolist()
    np.testing.assert_allclose(
        pairs[["difference", "lower", "upper"]], contrasts[["mean", "lower", "upper"]]
    )
    assert np.isfinite(pairs["log_bf"]).all()


@settings(max_examples=12)
@given(generate_study())
def test_marginal_means_equal_averaged_predictions(study):
    result, data = study
    cells = data[["a", "b"]].drop_duplicates().assign(x=data["x"].mean())
    predicted = result.predict(cells, **SAMPLING_OPTIONS)["mean"].groupby(cells["a"]).mean()
    means = result.means("a", **SAMPLING_OPTIONS)["mean"]
    np.testing.assert_allclose(means, predicted)
    first_contrast = result.contrasts("a", **SAMPLING_OPTIONS)["mean"][0]
    assert first_contrast == pytest.approx(means[0] - means[1], abs=1e-12)


@settings(max_examples=8)
@given(generate_study())
def test_follow_ups_invariant_to_sort_pickle_division_and_concat(study):
    result, _ = study
    copy = pickle.loads(pickle.dumps(result))
    half = len(result) // 2
    variants = [result.sort(), copy, result / copy[1], concat(result[half:], result[:half])]
    expected = [
        result.inclusion(matched=True),
        result.means("a", **SAMPLING_OPTIONS)[["mean", "sd"]],
    ]
    for variant in variants:
        inclusion = variant.inclusion(matched=True).loc[expected[0].index]
        np.testing.assert_allclose(inclusion["log_bf"], expected[0]["log_bf"], atol=1e-9)
        posterior = variant.probabilities()["posterior"].sort_index()
        np.testing.assert_allclose(posterior, result.probabilities()["posterior"].sort_index())
    for variant in (variants[0], copy, variants[3], result / result[1]):
        np.testing.assert_allclose(
            variant.means("a", **SAMPLING_OPTIONS)[["mean", "sd"]], expected[1]
        )


@pytest.mark.parametrize("rhs", ["x + I(x^2)", "center(x) + I(center(x)^2)", "x + I(x^2) + log(x)"])
def test_means_at_covariate_value_update_all_its_terms(rhs):
    data = make_factor_grid(a=2, r=50).assign(x=np.tile(np.linspace(0.5, 10, 50), 2))
    data["y"] = (data["x"] - 5) ** 2 + np.random.default_rng(0).normal(0, 0.1, 100)
    result = lmBF(f"y ~ a + {rhs}", data)
    np.testing.assert_allclose(
        result.means([], at={"x": [1, 5, 10]})["mean"], [16, 0, 25], atol=0.1
    )
    assert result.means([])["mean"][0] == pytest.approx(0.25**2, abs=0.1)


def test_at_accepts_transform_only_if_sole_term_of_covariate():
    cars = load_test_data("mtcars")
    log_only = lmBF("mpg ~ log(wt)", cars)
    assert log_only.means(at={"log(wt)": 0})["mean"][0] == log_only.means(at={"wt": 1})["mean"][0]
    with pytest.raises(BayesFactorError, match="Give values of 'wt'"):
        lmBF("mpg ~ wt + log(wt)", cars).means(at={"log(wt)": 0})
    with pytest.raises(BayesFactorError, match="undefined"):
        log_only.means(at={"wt": 0})


def test_sensitivity_varies_priors_of_tested_terms():
    cars = load_test_data("mtcars", ["am"])

    def compute_ratio(scale):
        return lmBF("mpg ~ am + wt", cars, rscaleCont=scale) / lmBF("mpg ~ am", cars)

    curve = compute_ratio("medium").sensitivity()
    assert curve.columns[:2].tolist() == ["rscaleCont", "model"]
    assert curve["log_bf"][0] == pytest.approx(
        compute_ratio(curve["rscaleCont"][0]).log_bf[0], abs=0.02
    )
    joint_curve = generalTestBF("mpg ~ am + wt", cars).sensitivity(inclusion=True)
    np.testing.assert_allclose(joint_curve["rscaleFixed"] / joint_curve["rscaleCont"], 2**0.5)
    np.testing.assert_allclose(joint_curve["rscaleFixed"].iloc[[0, -1]], [0.109, 1.516], atol=1e-3)


def test_type_1_sums_of_squares_follow_formula_order():
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    cars = load_test_data("mtcars")
    actual = anovaBF("mpg ~ am*cyl", cars).classical(1)
    expected = anova_lm(ols("mpg ~ C(am)*C(cyl)", cars).fit(), typ=1)
    np.testing.assert_allclose(actual["ss"], expected["sum_sq"][:3])
    partial_eta2 = expected["sum_sq"][:3] / (expected["sum_sq"][:3] + expected["sum_sq"].iloc[3])
    np.testing.assert_allclose(actual["partial_eta2"], partial_eta2)
    np.testing.assert_allclose(actual["ms"], expected["mean_sq"][:3])


def test_summary_notes_centring_of_slopes_in_interaction():
    summary = lmBF("mpg ~ wt*hp", load_test_data("mtcars")).posterior(iterations=200).summary()
    assert summary["note"][:4].tolist() == ["", "at the mean of hp", "at the mean of wt", ""]
    assert (
        "note"
        not in lmBF("mpg ~ wt + hp", load_test_data("mtcars")).posterior(iterations=200).summary()
    )


def test_covariate_names_may_collide_with_parameter_names():
    cars = load_test_data("mtcars").rename(columns={"wt": "draw", "hp": "mu", "qsec": "g"})
    draws = lmBF("mpg ~ draw + mu + g", cars).posterior(iterations=40)
    assert draws.columns == ["mu", "draw", "mu_", "g_", "sig2", "g"]
    np.testing.assert_array_equal(np.ravel(draws.to_arviz().posterior["draw_"]), draws["draw"])


def test_averaged_estimates_use_model_prior_parameters(puzzles):
    result = anovaBF("RT ~ shape + ID", puzzles, "ID")
    conditional_mean = result.contrasts("shape")["mean"][0]
    for q in (0.2, 0.8):  # consecutive calls, so that the second could reuse cached draws
        posterior_probability = q * float(result) / (q * float(result) + 1 - q)
        averaged = result.contrasts("shape", averaged=True, prior="bernoulli", q=q)["mean"][0]
        assert averaged == pytest.approx(posterior_probability * conditional_mean, abs=0.02)


@pytest.mark.slow
def test_model_average_samples_all_of_thousands_of_models():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(50, 11)), columns=list("yabcdefghij"))
    result = regressionBF("y ~ .", data)
    actual = result.effects(iterations=40_000).set_index("term")
    # Given g, a slope's mean is g·n/(1 + g·n) times its least-squares estimate, in any model.
    log_g = np.linspace(-12, 12, 400)[:, None]
    centred = data - data.mean()
    expected = pd.Series(0.0, actual.index)
    for label, probability in result.probabilities()["posterior"][:-1].items():
        names = label.split(" + ")
        slopes, residual, _, _ = np.linalg.lstsq(centred[names], centred["y"])
        g = 50 * np.exp(log_g)
        unexplained = residual / (centred["y"] ** 2).sum()
        log_weight = (49 - len(names)) * np.log1p(g) - 49 * np.log1p(g * unexplained)
        weight = np.exp((log_weight - log_g - np.exp(-log_g) / 8) / 2)
        expected[names] += probability * slopes * (weight * g / (1 + g)).sum() / weight.sum()
    np.testing.assert_allclose((actual["mean"] - expected) / actual["sd"], 0, atol=0.02)
    other_seed = result.effects(iterations=40_000, seed=1)
    np.testing.assert_allclose(
        (actual["upper"] - other_seed["upper"].values) / actual["sd"], 0, atol=0.12
    )


def test_ess_accounts_for_draws_with_shared_variances():
    from bayesfactor_py.estimates.summaries import compute_diagnostics

    rng = np.random.default_rng(0)
    source = rng.permutation(np.arange(500).repeat(40))
    shared, independent = rng.normal(size=500)[source], rng.normal(size=20_000)
    values = np.array([shared, shared + independent, independent])
    actual = compute_diagnostics(values, source)
    np.testing.assert_allclose(actual["ess"][:3], [500, 20_000 / 20.5, 20_000], rtol=0.15)
    assert actual["r_hat"].max() < 1.02
    few_sources = source % 8
    assert compute_diagnostics(values[2:] + shared[few_sources], few_sources)["r_hat"][0] > 1.1


def test_r_hat_compares_total_and_within_segment_variance():
    from bayesfactor_py.estimates.summaries import compute_diagnostics

    # With two values, any bounded score is a linear function of the draws.
    proportions = np.linspace(0.1, 0.9, 8)
    segments = np.array([np.arange(1000) < 1000 * proportion for proportion in proportions], float)
    variance = segments.var(axis=1).mean() + segments.mean(axis=1).var(ddof=1)
    expected = np.sqrt(variance / segments.var(axis=1, ddof=1).mean())
    actual = compute_diagnostics(segments.reshape(1, -1), None)["r_hat"][0]
    assert actual == pytest.approx(expected)


def test_ess_matches_variance_between_seeds(puzzles, monkeypatch):
    sample_with_reuse = partial(sample_posterior, draws_per_point=100)
    monkeypatch.setattr("bayesfactor_py.models.linear.analysis.sample_posterior", sample_with_reuse)
    result = lmBF("RT ~ shape + (shape | ID)", puzzles)
    runs = [result.posterior(iterations=2000, seed=seed) for seed in range(25)]
    ess = np.mean([run.summary().loc["g_ID", "ess"] for run in runs])
    log_g = np.log([run["g_ID"] for run in runs])
    assert ess < 300
    assert ess == pytest.approx(log_g.var() / log_g.mean(axis=1).var(ddof=1), rel=0.6)


@pytest.mark.parametrize("method", ["predict", "means"])
def test_peak_memory_is_bounded_for_many_output_rows(method):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: rng.choice(list("uvw"), 200) for name in "abcdefghi"})
    result = lmBF("y ~ .", data.assign(y=rng.normal(size=200)), tolerance=0.05)
    tracemalloc.start()
    if method == "predict":
        table = result.predict(data.sample(19_683, replace=True), iterations=1000)
    else:
        table = result.means(iterations=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(table) == 19_683
    assert peak < 19_683 * 1000 * 8 / 3


def test_results_independent_of_numpy_errstate(paper):
    with np.errstate(all="raise"):
        result = anovaBF("rt ~ a*d + s", load_test_data("less_than_five")[3:], "s")
        large_bf = generalTestBF(
            "y ~ x + z", make_factor_grid(r=3000).eval("x = index\nz = x % 7\ny = x + z % 2")
        )
        assert np.isfinite(result.inclusion()["log_bf"]).all()
        assert (1 / large_bf[0]).bf[0] == float(1 / large_bf[0]) == 0
        assert "e+" in repr(large_bf / large_bf.min())
        assert len(large_bf.probabilities()) == len(large_bf.posterior_odds().probabilities()) == 4
