"""Class variances and correlated random terms, against dense matrices and reference values."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from bayesfactor_py import DataError, anovaBF, generalTestBF, lmBF, ttestBF
from tests.helpers import (
    assert_results_agree,
    load_test_data,
    make_factor_grid,
    sample_cell_effects,
)
from tests.oracles import covariance as dense

DRAW_COUNT = 30_000


def assert_matches_dense(result, numerator, denominator):
    (log_numerator, first_error), (log_denominator, second_error) = map(
        dense.compute_log_mean, (numerator, denominator)
    )
    error = np.sqrt(first_error**2 + second_error**2 + result.error[0] ** 2)
    assert error < 0.03
    assert result.log_bf[0] == pytest.approx(log_numerator - log_denominator, abs=4 * error)


@pytest.mark.parametrize(
    ("name", "formula", "expected"),
    [
        ("InsectSprays", "count ~ spray", 30.8368),
        ("warpbreaks", "breaks ~ wool + tension", 1.2597),
        ("warpbreaks", "breaks ~ wool*tension", 1.7131),
    ],
)
def test_class_variances_match_reference_values(name, formula, expected):
    result = lmBF(formula, load_test_data(name), equal_var=False)
    assert result.log_bf[0] == pytest.approx(expected, abs=0.01)


def test_two_classes_equal_the_unequal_variance_t_test():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(["a", "b"], [7, 25]), "y": rng.normal(size=32)})
    data.loc[:6, "y"] = 4 * data["y"][:7] + 3
    result = anovaBF("y ~ g", data, equal_var=False)
    expected = ttestBF("y ~ g", data, equal_var=False).log_bf[0]
    assert result.log_bf[0] == pytest.approx(expected, abs=4 * result.error[0])


@pytest.mark.parametrize("shift", [3, 30])
def test_errors_cover_the_truth_when_either_class_can_absorb_an_effect(shift):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": np.repeat(["a", "b"], 12)})
    data["y"] = rng.normal(size=24) + shift * (data["g"] == "b")
    expected = ttestBF("y ~ g", data, equal_var=False).log_bf[0]
    results = [anovaBF("y ~ g", data, equal_var=False, seed=seed) for seed in range(3)]
    assert max(abs(result.log_bf[0] - expected) / result.error[0] for result in results) < 4


def test_mixed_design_with_lost_cells_matches_dense_matrices():
    rng = np.random.default_rng(2)
    data = make_factor_grid(s=7, t=3).drop([4, 17])
    data["g"] = np.where(data["s"] < "s3", "a", "b")
    noise = sample_cell_effects(data, ["s"], 1, rng) + rng.normal(size=len(data))
    data["y"] = noise * np.where(data["g"] == "a", 2, 1) + 1.5 * (data["t"] == "t1")
    result = lmBF("y ~ g + t + s", data, "s", equal_var=False)

    residual, subject = (dense.sample_class_variances(data["g"], DRAW_COUNT, rng) for _ in "ab")
    null = residual[:, None] * np.eye(len(data))
    full = null + dense.sample_g(1, DRAW_COUNT, rng) * subject[:, None] * dense.match_rows(
        data["s"]
    )
    for name in ("g", "t"):
        columns = dense.build_contrast_columns(data[name])
        full += dense.sample_g(0.5, DRAW_COUNT, rng) * (columns @ columns.T)
    assert_matches_dense(
        result, *(dense.compute_log_likelihoods(v, data["y"]) for v in (full, null))
    )


def build_block_covariance(data, unit, columns, column_term, rng):
    g = 1 / rng.chisquare(1, (DRAW_COUNT, max(column_term) + 1))
    block = dense.sample_block_covariance(np.array(column_term), g, rng)
    return columns @ block @ columns.T * dense.match_rows(data[unit])


@pytest.mark.parametrize("level_count", [2, 3])
def test_correlated_slopes_on_a_factor_match_dense_matrices(level_count):
    rng = np.random.default_rng(3)
    data = make_factor_grid(s=3, a=level_count, r=2).drop(1)
    subject = sample_cell_effects(data, ["s"], 1.5, rng)
    data["y"] = subject * (1 + 0.7 * (data["a"] == "a1")) + rng.normal(size=len(data))
    result = lmBF("y ~ (a | s)", data, correlated=True, effect_unit="row")

    columns = np.column_stack([np.ones(len(data)), dense.build_contrast_columns(data["a"])])
    identity = np.eye(len(data))[None]
    full = identity + build_block_covariance(data, "s", columns, [0] + [1] * (level_count - 1), rng)
    assert_matches_dense(
        result, *(dense.compute_log_likelihoods(v, data["y"]) for v in (full, identity))
    )


@pytest.mark.parametrize("other", ["item", "school"])
def test_correlated_slopes_of_a_second_unit_match_dense_matrices(other):
    rng = np.random.default_rng(4)
    data = make_factor_grid(s=4, item=3)
    data["school"] = data["s"].map(lambda label: f"c{int(label[1]) // 2}")
    data["x"] = rng.normal(size=len(data))
    x = (data["x"] - data["x"].mean()) / data["x"].std()
    data["y"] = sample_cell_effects(data, [other], 0.8, rng) * (1 + x) + rng.normal(size=len(data))
    result = lmBF(f"y ~ (x | s) + (x | {other})", data, correlated=True, effect_unit="row")

    columns = np.column_stack([np.ones(len(data)), x])
    identity = np.eye(len(data))[None]
    full = identity + sum(
        build_block_covariance(data, u, columns, [0, 1], rng) for u in ("s", other)
    )
    assert_matches_dense(
        result, *(dense.compute_log_likelihoods(v, data["y"]) for v in (full, identity))
    )


def test_posterior_variances_match_dense_matrices():
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"g": np.repeat(["a", "b", "c"], [4, 6, 8])})
    data["y"] = rng.normal(size=18) * np.repeat([4, 1, 1], [4, 6, 8])
    draws = lmBF("y ~ g", data, equal_var=False, posterior=True).to_frame()

    variances = dense.sample_class_variances(data["g"], DRAW_COUNT, rng)
    columns = dense.build_contrast_columns(data["g"])
    full = variances[:, None] * np.eye(18) + dense.sample_g(0.5, DRAW_COUNT, rng) * (
        columns @ columns.T
    )
    weights = special.softmax(dense.compute_log_likelihoods(full, data["y"]))
    expected = weights @ np.log(variances[:, 0] / variances[:, -1])
    assert np.log(draws["sig2_a"] / draws["sig2_c"]).mean() == pytest.approx(expected, abs=0.04)


def test_results_do_not_depend_on_row_order_level_order_or_units():
    rng = np.random.default_rng(6)
    data = make_factor_grid(s=14, a=3, r=2)
    data["g"] = np.where(data["s"] < "s2", "x", "y")
    subject = sample_cell_effects(data, ["s"], 1, rng)
    data["y"] = subject * (1 + (data["a"] == "a0")) + rng.normal(size=len(data))
    options = {"equal_var": False, "correlated": True, "sphericity": True}
    changed = data.sample(frac=1, random_state=0).assign(y=lambda d: 5 - 1e6 * d["y"])
    changed["a"] = changed["a"].replace({"a0": "z"})
    assert_results_agree(
        *(anovaBF("y ~ g*a + (a | s)", frame, **options) for frame in (data, changed))
    )


def test_a_group_at_the_floor_has_a_finite_bayes_factor():
    rng = np.random.default_rng(7)
    data = make_factor_grid(g=3, r=10)
    data["y"] = rng.poisson(data["g"].map({"g0": 0, "g1": 3, "g2": 30}))
    result = anovaBF("y ~ g", data, equal_var=False)
    assert 10 < result.log_bf[0] < 100
    with pytest.raises(DataError, match="perfectly"):
        lmBF("y ~ g + x", data.assign(x=rng.normal(size=30)).eval("y = 2 * x"), equal_var=False)


def test_chick_growth_has_the_intervals_of_lme4_and_the_evidence_of_the_slopes():
    data = load_test_data("ChickWeight", ["Diet"])
    result = generalTestBF("weight ~ Time*Diet + (Time | Chick)", data, equal_var=True)
    assert result.inclusion(matched=True).loc["Time:Diet", "bf"] > 10
    for day, expected in [(0, 10), (21, 46)]:  # lme4's half-widths for diets 1 and 2
        contrast = result.max().contrasts("Diet", at={"Time": day}).iloc[0]
        assert (contrast["upper"] - contrast["lower"]) / 2 == pytest.approx(expected, rel=0.2)
