"""Each unit's own effect, and the test that everyone has it."""

import numpy as np
import pytest
from scipy import stats

from bayesfactor_py import BayesFactorError, anovaBF, datasets, generalTestBF, lmBF
from bayesfactor_py.hypotheses.unit_signs import compute_prior_probability
from tests.helpers import load_test_data, make_factor_grid, sample_cell_effects
from tests.oracles.units import integrate_all_positive

SCALES = {"effect_unit": "row", "rscaleEffects": {"s:a": 0.3}}


def simulate_trials(subjects=16, trials=8, effect=0.8, seed=0):
    rng = np.random.default_rng(seed)
    data = make_factor_grid(s=subjects, a=2, r=trials)
    slopes = effect + sample_cell_effects(data, "s", 0.4, rng)
    signal = sample_cell_effects(data, "s", 1, rng) + slopes * ((data["a"] == "a1") - 0.5)
    return data.assign(y=signal + rng.normal(size=len(data)))


@pytest.fixture(scope="module")
def sleep():
    return generalTestBF("Reaction ~ Days + (Days | Subject)", load_test_data("sleepstudy"))


def test_slopes_match_lme4(sleep):
    # coef(lmer(Reaction ~ Days + (Days | Subject), sleepstudy))
    table = sleep.unit_effects("Days").set_index("Subject")
    assert table.columns.tolist() == ["mean", "sd", "median", "lower", "upper"]
    expected = {"308": 19.67, "309": 1.85, "310": 5.02, "335": -0.28, "337": 19.10}
    np.testing.assert_allclose(table.loc[list(expected), "mean"], [*expected.values()], atol=0.5)


def test_effects_equal_differences_of_predictions():
    data = datasets.load("priming")
    result = lmBF("correct ~ prime*frequency + (frequency | subject)", data)
    cells = data[["subject", "frequency", "prime"]].drop_duplicates()
    cells = cells.assign(mean=result.predict(cells, scale="link", iterations=2000)["mean"])
    means = cells.pivot_table("mean", "subject", "frequency")
    table = result.unit_effects("frequency")
    np.testing.assert_allclose(table["mean"], means["low"] - means["high"], atol=1e-9)
    assert table.columns.name.endswith("low - high")


def test_plot_shows_sorted_estimates_beside_observed_effects(pyplot):
    data = simulate_trials()
    result = anovaBF("y ~ a + s", data, "s")
    ax = result.plot_units("a")
    estimates, observed = (line.get_ydata() for line in ax.lines[:2])
    np.testing.assert_allclose(estimates, np.sort(result.unit_effects("a")["mean"]))
    differences = data.pivot_table("y", "s", "a").eval("a1 - a0")
    labels = [label.get_text() for label in ax.get_xticklabels()]
    np.testing.assert_allclose(observed, differences[labels])


def test_several_levels_are_compared_with_the_first(pyplot):
    data = load_test_data("Machines")
    result = anovaBF("score ~ Machine + Worker", data, "Worker")
    table = result.unit_effects("Machine").pivot_table("mean", "Worker", "contrast")
    means = data.pivot_table("score", "Worker", "Machine")
    np.testing.assert_allclose(table, means[["B", "C"]].sub(means["A"], axis=0), atol=0.3)
    assert result.plot_units("Machine").get_xlabel() == "Worker, ranked by the estimate"
    with pytest.raises(BayesFactorError, match="one number for each unit"):
        result.test_units("Machine")


@pytest.mark.parametrize("family", ["ordinal", "count"])
def test_effects_follow_the_data_in_other_families(family, pyplot):
    data = simulate_trials(trials=30)
    observed = data.pivot_table("y", "s", "a").eval("a1 - a0")
    data["y"] = np.digitize(data["y"], [-1, 0, 1, 2])
    result = anovaBF("y ~ a + s", data, "s", family=family, tolerance=0.05)
    effects = result.unit_effects("a").set_index("s")["mean"]
    assert effects.corr(observed) > 0.6
    assert np.isfinite(result.plot_units("a").lines[1].get_ydata()).all()


def test_prior_probability_matches_simulation():
    rng = np.random.default_rng(0)
    effect = rng.standard_cauchy(400_000) / 6
    sd = 0.1 / np.abs(rng.normal(size=len(effect)))
    expected = np.mean(stats.norm.cdf(effect / sd) ** 121)
    assert compute_prior_probability(121, 10 / 6) == pytest.approx(expected, abs=0.0015)


@pytest.mark.parametrize(("subjects", "effect"), [(16, 0.8), (6, 0.3), (16, -0.8)])
def test_posterior_probability_matches_quadrature(subjects, effect):
    data = simulate_trials(subjects, effect=effect)
    row = anovaBF("y ~ a + s", data, "s", **SCALES).test_units("a").loc["all positive"]
    expected = integrate_all_positive(data, 0.5, 0.3)
    assert np.log(row["posterior"]) == pytest.approx(expected, abs=2 * row["error"])
    assert row["bf"] == pytest.approx(row["posterior"] / row["prior"])


def test_simpler_models_match_refits():
    data = simulate_trials()
    table = anovaBF("y ~ a + s", data, "s", **SCALES).test_units("a")
    full = lmBF("y ~ a + s + s:a", data, "s", **SCALES)
    for name, terms in {"no effect": "s", "common effect": "a + s"}.items():
        expected = lmBF(f"y ~ {terms}", data, "s", effect_unit="row") / full
        assert table.loc[name, "log_bf"] == pytest.approx(expected.log_bf[0], abs=0.005)
    assert table["share"].sum() == pytest.approx(1)


def test_groups_with_their_own_effects_match_posterior_draws():
    data = simulate_trials(18)
    data["g"] = np.where(data["s"].factorize()[0] % 3, "u", "v")
    result = lmBF("y ~ a*g + s + s:a", data, "s", **SCALES)
    row = result.test_units("a").loc["all positive"]
    draws = result.posterior().to_frame()
    is_positive = [
        draws["a-a1"] + draws[f"a:g-a1.&.{g}"] + draws[f"a:s-a1.&.{s}"] > 0
        for s, g in data[["s", "g"]].drop_duplicates().to_numpy()
    ]
    assert row["posterior"] == pytest.approx(np.all(is_positive, axis=0).mean(), abs=0.03)
    assert row["prior"] < compute_prior_probability(18, 0.5 / 0.3)


def test_missing_slope_and_unknown_term_are_rejected():
    result = anovaBF("y ~ a + (1 | s)", simulate_trials())
    with pytest.raises(BayesFactorError, match=r"fit them with \(a \|"):
        result.unit_effects("a")
    with pytest.raises(BayesFactorError, match="variable"):
        result.test_units("aa")
