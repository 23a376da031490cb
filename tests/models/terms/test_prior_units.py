"""Prior scales in SDs of unit-level scores."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from bayesfactor_py import (
    DataError,
    anovaBF,
    design_analysis,
    generalTestBF,
    lmBF,
    many_outcomes,
    ttestBF,
)
from tests.helpers import (
    assert_results_agree,
    load_test_data,
    make_factor_grid,
    sample_cell_effects,
)
from tests.oracles.clusters import ClusterDesign
from tests.oracles.dense_linear import DenseModel

LOG_TWO = np.log(2)


def simulate_data(kind, unit_count, row_count, unit_sd, seed=0, **options):
    design = ClusterDesign(kind, unit_count, row_count, unit_sd, **options)
    return design.simulate(True, np.random.default_rng(seed))[0]


def get_inclusion(result, term):
    return result.inclusion(matched=True).loc[term, "bf"]


def get_units(result):
    units = result.prior_scales()["unit"]
    return {frozenset(label.split(":")): unit for label, unit in units.items()}


@pytest.mark.parametrize(
    "design",
    [
        ClusterDesign("clusters", 6, 300, 2),
        ClusterDesign("clusters", 12, 200, 0.05),
        ClusterDesign("clusters", 200, 5, 0),
        ClusterDesign("covariate", 20, 30, 0.3, min_rows=5),
        ClusterDesign("nested", 12, 40, 0.2),
        ClusterDesign("crossed", 16, 20, 0.1),
        ClusterDesign("within", 20, 40, 0.3),
        ClusterDesign("growth", 30, 8, 0.5),
        ClusterDesign("binary", 20, 100, 0.15),
        ClusterDesign("ordinal", 16, 30, 1),
    ],
    ids=str,
)
def test_bayes_factor_within_twofold_of_t_test_on_scores(design):
    studies = design.run_studies(10 if design.is_latent else 20, True, seed=0)
    assert abs((studies["log_bf"] - studies["reference_log_bf"]).median()) < LOG_TWO


def test_null_cluster_trials_have_low_false_positive_rate():
    data = simulate_data("clusters", 12, 50, 0)
    rng = np.random.default_rng(1)
    unit_sds = np.repeat([0, 0.1, 2], 200)
    outcomes = rng.normal(size=(len(data), 600)) + rng.normal(0, unit_sds, (12, 600))[data["s"]]
    table = many_outcomes("~ g + (1 | s)", data, outcomes).query("kind == 'term'")
    assert (table["bf"].to_numpy() > 10).reshape(3, -1).mean(axis=1).max() <= 0.03


def test_small_cluster_sd_is_not_overestimated():
    studies = (simulate_data("clusters", 12, 200, 0.05, seed) for seed in range(40))
    results = (anovaBF("y ~ g + (1 | s)", data) for data in studies)
    medians = [result.random_sds(iterations=500).loc["s", "median"] for result in results]
    assert np.median(medians) == pytest.approx(0.05, abs=0.02)


def test_trial_level_design_has_power_of_mean_level_design():
    means = pd.DataFrame({"g": ["a", "b"], "mean": [0, 0.1]})
    with_trials, with_means = (
        design_analysis("factorial", means=means, n=20, simulations=300, **options).to_frame()
        for options in (
            {"sd": 0.05, "trials": 200, "trial_sd": 1},
            {"sd": (0.05**2 + 0.005) ** 0.5},
        )
    )
    assert with_means["evidence_for"][0] > 0.5
    assert with_trials["evidence_for"][0] == pytest.approx(with_means["evidence_for"][0], abs=0.1)


def test_units_equal_mean_square_ratios_of_balanced_design():
    data = simulate_data("within", 12, 20, 0.6)
    cell_means = data.pivot_table("y", ["g", "s"], "a")
    row_variance = data.groupby(["s", "a"])["y"].var().mean()
    mean_variance = cell_means.mean(axis=1).groupby("g").var().mean() / row_variance
    contrast_variance = (cell_means["a"] - cell_means["b"]).groupby("g").var().mean() / 2
    contrast_variance /= row_variance
    inflation = 1 + 6 / 10
    expected = {
        "g": inflation * mean_variance,
        "a": contrast_variance,
        "g:a": contrast_variance,
        "s": 0.3 / 20 + inflation * (mean_variance - 1 / 20),
        "s:a": 0.3 / 10 + 2 * (contrast_variance - 1 / 10),
    }
    units = anovaBF("y ~ g*a + s", data, "s").prior_scales()["unit"]
    assert (units**2).to_dict() == pytest.approx(expected)


def test_covariate_terms_with_separate_g_match_dense_model():
    data = simulate_data("growth", 8, 6, 0.5, min_rows=4).astype({"s": str})
    data["time"] = (data["time"] - data["time"].mean()) / data["time"].std()
    result = lmBF("y ~ g*time + (time | s)", data)
    dense = DenseModel(data, ["g", "s"], ["s"])
    time = data[["time"]].to_numpy()
    group, unit = np.where(data[["g"]] == "a", 1, -1) / 2**0.5, pd.get_dummies(data["s"]) * 1.0
    blocks = {"g": group, "time": time, "g:time": group * time, "s": unit, "s:time": unit * time}
    dense.blocks = [np.asarray(block - block.mean(axis=0)) for block in blocks.values()]
    dense.scales = result.prior_scales()["scale_per_row"][list(blocks)].to_numpy()
    expected, error = dense.estimate_log_bf_by_sampling()
    assert result.log_bf[0] == pytest.approx(expected, abs=4 * error)
    assert {"g_time", "g_g:time"} <= set(result.posterior(iterations=10).columns)


def test_chick_growth_interaction_is_robust_to_common_trend():
    data = load_test_data("ChickWeight", ["Diet"])
    results = [
        generalTestBF(f"{response} ~ Time*Diet {extra} + (Time | Chick)", data)
        for response, extra in [
            ("weight", ""),
            ("I(weight - 8.5*Time)", ""),
            ("weight", "+ I(Time^2)"),
        ]
    ]
    baseline, detrended, quadratic = (get_inclusion(result, "Time:Diet") for result in results)
    assert min(baseline, quadratic) > 10  # lme4: p = .002
    assert detrended == pytest.approx(baseline, rel=0.2)


@pytest.mark.parametrize(
    "formulas",
    [
        ["y ~ a + s + i", "y ~ a + i + s", "y ~ i + a + s"],
        ["y ~ a*g + (1 | s) + (a | i)", "y ~ (a | i) + g*a + (1 | s)"],
    ],
)
@pytest.mark.parametrize("effect_unit", [None, "mean", "stratum"])
def test_units_invariant_to_order_of_terms_and_rows(formulas, effect_unit):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(np.indices((12, 12)).reshape(2, -1).T, columns=["s", "i"])
    data = data.eval("a = (s + i) % 2").eval("g = s // 6").astype(str)
    data["y"] = (
        rng.normal(size=144)
        + sample_cell_effects(data, "sa", 1, rng)
        + sample_cell_effects(data, "i", 2, rng)
    )
    first, *others = (
        anovaBF(formula, data.sample(frac=1, random_state=rng), ["s", "i"], effect_unit=effect_unit)
        for formula in formulas
    )
    for other in others:
        assert get_units(other) == pytest.approx(get_units(first))
        assert_results_agree(first, other)


def test_units_invariant_to_fixed_effects_and_response_scale():
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=10, i=8, a=2).sample(frac=0.7, random_state=0)
    data["x"] = rng.normal(size=len(data))
    data["z"] = sample_cell_effects(data, "s", 1, rng)
    data["y"] = (
        rng.normal(size=len(data))
        + sample_cell_effects(data, "s", 2, rng)
        + sample_cell_effects(data, "i", 1, rng)
    )
    shifted = data.assign(y=1e-6 * data.eval("y + 1e4 + 50*x - 30*z + 80*(a == 'a0')"))
    baseline, other = (
        lmBF("y ~ a + x + z + (a + x | s) + (1 | i)", rows, method="laplace")
        for rows in (data, shifted)
    )
    assert get_units(other) == pytest.approx(get_units(baseline), rel=1e-6)


def test_item_variance_does_not_change_unit_of_between_subject_term():
    data = simulate_data("crossed", 20, 20, 1)
    with_items = data.assign(
        y=data["y"] + sample_cell_effects(data, ["row"], 10, np.random.default_rng(0))
    )
    baseline, other = (anovaBF("y ~ g + (1 | s) + (1 | row)", rows) for rows in (data, with_items))
    assert get_units(other)[frozenset("g")] == pytest.approx(get_units(baseline)[frozenset("g")])


def test_cluster_trial_is_robust_to_one_crossover_row():
    data = simulate_data("clusters", 12, 200, 0.05)
    crossed_over = data.assign(g=data["g"].mask(data.index == 0, "b"))
    expected = anovaBF("y ~ g + s", data, "s", whichModels="withmain").log_bf[0]
    assert anovaBF("y ~ g + s", crossed_over, "s").log_bf[0] == pytest.approx(expected, abs=LOG_TWO)


@pytest.mark.parametrize(
    ("kind", "full", "reduced"),
    [
        ("clusters", "g + (1 | s)", "(1 | s)"),
        ("binary", "g + (1 | s)", "(1 | s)"),
        ("within", "a + (a | s)", "(a | s)"),
        ("within", "g*a + (a | s)", "a + (a | s)"),
        ("growth", "g*time + (time | s)", "g + time + (time | s)"),
    ],
)
def test_ratio_of_mixed_models_equals_table_ratio(kind, full, reduced):
    data = simulate_data(kind, 12, 20, 0.3)
    ratio = lmBF(f"y ~ {full}", data) / lmBF(f"y ~ {reduced}", data)
    table = generalTestBF(f"y ~ {full}", data)
    assert_results_agree(ratio, table[ratio.labels[0]] / table[ratio.denominator])
    assert ratio.sequential([12])["log_bf"][0] == pytest.approx(ratio.log_bf[0], abs=0.05)


def test_ratio_of_mixed_models_keeps_row_unit_without_replicates(paper):
    data = load_test_data("less_than_five")
    full, reduced, null = (
        lmBF(f"rt ~ {fixed}(1 | s)", data) for fixed in ("a*d*p + ", "a*d + ", "")
    )
    assert_results_agree(reduced.concat(full) / null, paper)


def test_ratio_of_mixed_models_detects_slope_variance():
    def compute_log_bf(unit_sd):
        data = simulate_data("within", 100, 100, unit_sd)
        return (lmBF("y ~ a + (a | s)", data) / lmBF("y ~ a + (1 | s)", data)).log_bf[0]

    assert compute_log_bf(0) < 0 < np.log(100) < compute_log_bf(0.1)


def test_stratum_unit_applies_to_one_row_in_each_cell():
    data = simulate_data("within", 20, 2, 0)
    data["y"] += sample_cell_effects(data, "s", 10, np.random.default_rng(1)) + 15 * (
        data["g"] == "a"
    )
    expected = float(ttestBF("y ~ g", data.groupby(["s", "g"], as_index=False)["y"].mean()))
    by_row, by_stratum = (
        get_inclusion(anovaBF("y ~ g*a + s", data, "s", effect_unit=unit), "g")
        for unit in (None, "stratum")
    )
    assert by_row < expected / 2 < by_stratum < 2 * expected


def test_many_outcomes_use_units_of_single_calls():
    data = simulate_data("nested", 10, 12, 0.5, min_rows=6)
    rng = np.random.default_rng(0)
    outcomes = np.column_stack(
        [data["y"] + sample_cell_effects(data, "s", sd, rng) for sd in (0, 1, 20)]
    )
    table = many_outcomes("~ g + (1 | s/form)", data, outcomes).query("kind == 'model'")
    expected = [anovaBF("y ~ g + (1 | s/form)", data.assign(y=y)).log_bf[0] for y in outcomes.T]
    np.testing.assert_allclose(table["log_bf"], expected, atol=0.005)


def test_rejects_collinear_covariates_with_separate_g():
    data = simulate_data("covariate", 10, 5, 0.5).eval("w = 2*z + 1")
    with pytest.raises(DataError, match="'w' is collinear with the intercept, z"):
        generalTestBF("y ~ z + w + (1 | s)", data)


def test_default_sensitivity_varies_influential_random_scale():
    data = simulate_data("clusters", 12, 200, 0.05)
    result = anovaBF("y ~ g + (1 | s)", data, effect_unit="row")
    table = result.sensitivity()
    assert table.columns[:3].tolist() == ["rscaleFixed", "rscaleRandom", "model"]
    assert (table["rscaleRandom"][:20] == 1).all()
    assert (table["rscaleFixed"][20:] == 0.5).all()
    row = table.iloc[20]
    refit = anovaBF("y ~ g + (1 | s)", data, effect_unit="row", rscaleRandom=row["rscaleRandom"])
    assert row["log_bf"] == pytest.approx(refit.log_bf[0], abs=0.01)
    ax = result.plot_sensitivity()
    assert ax.get_xlabel() == "rscaleFixed (solid), rscaleRandom (dotted)"
    np.testing.assert_allclose(ax.lines[1].get_ydata(), table["log_bf"][20:] / np.log(10))
    pyplot.close(ax.figure)


@pytest.fixture(scope="module")
def clustered_trials():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"s": np.repeat(range(20), 40), "x": rng.normal(size=800)})
    data["g"] = np.where(data["s"] < 10, "a", "b")
    noise = 0.1 * rng.normal(size=20)[data["s"]] + rng.normal(size=800)
    return data.assign(y=noise + 0.33 * (data["g"] == "b"))


@pytest.mark.parametrize(
    ("numerator", "denominator"),
    [("y ~ g + (1 | s)", "y ~ s"), ("y ~ g + s", "y ~ (1 | s)")],
)
def test_ratio_aligns_units_across_formula_styles(clustered_trials, numerator, denominator):
    def fit_model(formula):
        return lmBF(formula, clustered_trials, None if "|" in formula else "s")

    expected = anovaBF("y ~ g + s", clustered_trials, "s")
    ratio = fit_model(numerator) / fit_model(denominator)
    assert ratio.log_bf[0] == pytest.approx(expected.log_bf[0], abs=0.005)
    assert "scores" in str(ratio)


@pytest.mark.parametrize("covariate", ["a", "x"])
def test_non_nested_ratio_uses_units_of_combined_formula(clustered_trials, covariate):
    data = clustered_trials.rename(columns={"x": covariate})
    table = generalTestBF(f"y ~ g + {covariate} + (1 | s)", data)
    expected = table["g + s"] / table[f"{covariate} + s"]
    ratio = lmBF("y ~ g + (1 | s)", data) / lmBF(f"y ~ {covariate} + (1 | s)", data)
    assert ratio.log_bf[0] == pytest.approx(expected.log_bf[0], abs=0.005)
