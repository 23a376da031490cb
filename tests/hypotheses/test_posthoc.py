"""Post hoc tests adjust for the other terms of the fitted model."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesfactor_py import DataError, anovaBF, generalTestBF, lmBF, ttest_tstat, ttestBF
from tests.helpers import load_test_data, make_factor_grid, sample_cell_effects

PAPER_DATA = load_test_data("less_than_five")


def test_equals_t_test_without_adjustment():
    chicks = load_test_data("chickwts")
    row = anovaBF("weight ~ feed", chicks).posthoc("feed", rscale=1).iloc[0]
    two_levels = chicks.query("feed < 'i'")
    assert row["bf"] == pytest.approx(float(ttestBF("weight ~ feed", two_levels, rscale=1)))
    assert row[["test", "n"]].tolist() == ["two samples", 22]
    casein, horsebean = (rows["weight"] for _, rows in two_levels.groupby("feed"))
    assert row["t"] == pytest.approx(stats.ttest_ind(casein, horsebean)[0])
    means = PAPER_DATA.pivot_table("rt", "s", "d", observed=True)
    table = anovaBF("rt ~ d*p + s", PAPER_DATA, "s").posthoc("d").set_index(["level_1", "level_2"])
    assert table.loc[("2", "4"), "bf"] == pytest.approx(float(ttestBF(means[2] - means[4])))
    assert table.loc[("2", "4"), "t"] == pytest.approx(stats.ttest_rel(means[2], means[4])[0])
    np.testing.assert_allclose(table["prior_odds"], 2**0.5 - 1)
    np.testing.assert_allclose(table["posterior_odds"], table["prior_odds"] * table["bf"])


def test_simple_effect_equals_t_test_within_level(paper):
    means = PAPER_DATA.pivot_table("rt", ["a", "s"], "d", observed=True)
    simple = paper.posthoc("a", within="d", null_control=False).iloc[2]
    assert simple[["d", "test", "n", "prior_odds"]].tolist() == ["3", "two samples", 50, 1]
    assert simple["bf"] == pytest.approx(float(ttestBF(means[3]["old"], means[3]["young"])))
    assert len(paper.posthoc("d", ["a", "p"])) == 24


def test_equals_type_3_test_in_mixed_design():
    data = PAPER_DATA[(PAPER_DATA["s"].astype(int) > 9) & PAPER_DATA["d"].isin([1, 2])]
    result = anovaBF("rt ~ a*d*p + s", data, "s")
    f = result.classical()["F"]
    for factor in "adp":
        assert result.posthoc(factor)["t"][0] ** 2 == pytest.approx(f[factor])
    n = 4 / (1 / 16 + 1 / 25)  # of the unweighted mean of the two groups' differences
    expected = ttest_tstat(f["d"] ** 0.5, 40, rscale=np.sqrt(n / 40 / 2))  # on 39 df
    assert result.posthoc("d")["bf"][0] == pytest.approx(expected.bf)


def test_between_subject_comparison_adjusts_for_other_factors():
    from statsmodels.formula.api import ols

    rng = np.random.default_rng(0)
    data = make_factor_grid(a=2, b=2, s=6, trial=2)[8:].eval("s = a + b + s")
    data["y"] = (
        rng.normal(size=40)
        + sample_cell_effects(data, "s", 1, rng)
        + sample_cell_effects(data, "ab", 3, rng)
    )
    means = data.groupby(["a", "b", "s"], as_index=False)["y"].mean()
    expected = ols("y ~ C(a, Sum) * C(b, Sum)", means).fit().tvalues["C(a, Sum)[S.a0]"]
    row = lmBF("y ~ a*b + s", data, "s", tolerance=0.05).posthoc("a", iterations=100).iloc[0]
    assert row[["test", "t"]].tolist() == ["two samples", pytest.approx(expected)]


def test_adjusts_for_covariate():
    data = load_test_data("Baumann")
    result = generalTestBF("post.test.1 ~ pretest.1 + group", data)
    table = result.posthoc("group")
    np.testing.assert_allclose(table["bf"][:2], [1600, 2.9], rtol=0.02)
    two_levels = data.query("group != 'Strat'")
    refit = lmBF("post.test.1 ~ pretest.1 + group", two_levels) / lmBF(
        "post.test.1 ~ pretest.1", two_levels
    )
    assert table["bf"][0] == pytest.approx(float(refit), rel=0.005)


def test_refit_uses_posthoc_scale_for_factor_and_model_scales_otherwise():
    data = load_test_data("Baumann")
    formula = "post.test.1 ~ pretest.1 + group"
    result = lmBF(formula, data, rscaleCont=3, rscaleEffects={"group": 0.1})
    row = result.posthoc("group", rscale=2**0.5, iterations=100).iloc[0]
    two_levels = data.query("group != 'Strat'")
    full = lmBF(formula, two_levels, rscaleCont=3, rscaleFixed=1)
    refit = full / lmBF("post.test.1 ~ pretest.1", two_levels, rscaleCont=3)
    assert row["bf"] == pytest.approx(float(refit), rel=0.005)
    assert row[["test", "n"]].tolist() == ["refit", 44]


@pytest.mark.parametrize("levels", [2, 3, 6])
def test_prior_odds_give_global_null_probability_one_half(levels):
    data = make_factor_grid(a=levels, r=4).assign(
        y=np.random.default_rng(0).normal(size=4 * levels)
    )
    odds = anovaBF("y ~ a", data).posthoc("a", iterations=100)["prior_odds"]
    # Each level joins the common mean with probability τ, so a pair is equal with probability τ².
    tau = (1 + odds) ** -0.5
    np.testing.assert_allclose(tau**levels, 0.5)


def test_t_test_and_refit_rows_stay_aligned_with_pairs():
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=10, a=3).assign(y=rng.normal(size=30))[1:]
    table = anovaBF("y ~ a + s", data, "s").posthoc("a", iterations=100)
    assert table["test"].tolist() == ["refit", "refit", "paired"]
    wide = data.pivot_table("y", "s", "a")
    assert table["bf"][2] == pytest.approx(float(ttestBF(wide["a1"] - wide["a2"])))


def test_simple_effect_is_tested_at_grand_mean_of_covariate():
    rng = np.random.default_rng(0)
    data = make_factor_grid(g=2, s=8, a=2).eval("s = g + s")
    data["age"] = sample_cell_effects(data, "s", 3, rng) + 10 * (data["g"] == "g0")
    data["y"] = rng.normal(size=32) + 0.3 * data["age"] * (data["a"] == "a0")
    result = lmBF("y ~ a*g + a*age + s", data, "s", tolerance=0.05)
    wide = data.query("g == 'g0'").pivot_table("y", "age", "a")
    regression = stats.linregress(wide.index - data["age"].mean(), wide["a0"] - wide["a1"])
    row = result.posthoc("a", "g", iterations=100).iloc[0]
    assert row["t"] == pytest.approx(regression.intercept / regression.intercept_stderr)


def test_cells_have_equal_weight_for_unequal_trial_counts():
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=24, list=2, congruency=2, trial=40)
    is_common = data["list"].str[-1] == data["congruency"].str[-1]
    data = data[is_common | (data["trial"].str[5:].astype(int) < 10)]
    congruency = 1.0 * (data["congruency"] == "congruency0")
    data = data.assign(
        y=rng.normal(size=len(data)) + sample_cell_effects(data, "s", 1, rng) + congruency
    )
    row = anovaBF("y ~ list*congruency + s", data, "s").posthoc("list").iloc[0]
    means = data.groupby(["list", "s", "congruency"])["y"].mean().groupby(["list", "s"]).mean()
    assert row["bf"] == pytest.approx(float(ttestBF(means["list0"] - means["list1"])))
    assert row["bf"] < 1


def test_missing_cells_do_not_confound_effects():
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=30, a=2, b=2)
    data["y"] = (
        rng.normal(size=120) + sample_cell_effects(data, "s", 1, rng) + 8 * (data["b"] == "b0")
    )
    is_dropped = (data["a"] == "a0") & (data["b"] == "b1") & (data.index < 24)
    complete, result = (anovaBF("y ~ a*b + s", rows, "s") for rows in (data, data[~is_dropped]))
    row = result.posthoc("a").iloc[0]
    assert row[["test", "n"]].tolist() == ["refit", 30]
    assert row["difference"] == result.contrasts("a")["mean"][0]
    assert row["log_bf"] == pytest.approx(complete.posthoc("a")["log_bf"][0], abs=0.7)


def test_refit_adds_subject_slopes_absent_from_model():
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=8, a=2, trial=6).assign(x=rng.normal(size=96))
    data["y"] = rng.normal(size=96) + sample_cell_effects(data, "sa", 2, rng) + (data["a"] == "a0")
    row = lmBF("y ~ a + x + s", data, "s").posthoc("a").iloc[0]
    # As in a paired t test, the prior's scale is in SDs of the subjects' means.
    full, null = (lmBF(f"y ~ {rhs} + (a | s)", data) for rhs in ("a + x", "x"))
    refit = full / null
    assert row["test"] == "refit"
    assert row["log_bf"] == pytest.approx(refit.log_bf[0], abs=0.005)


def test_refit_keeps_effect_unit():
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=8, a=2, trial=6).assign(x=rng.normal(size=96))
    data["y"] = rng.normal(size=96) + sample_cell_effects(data, "sa", 1, rng)
    full, null = (
        lmBF(f"y ~ {rhs} + s + s:a", data, "s", effect_unit="row") for rhs in ("a + x", "x")
    )
    row = full.posthoc("a", iterations=100).iloc[0]
    assert row["log_bf"] == pytest.approx((full / null).log_bf[0], abs=0.005)


def test_adjusts_for_crossed_subjects_and_items():
    data = load_test_data("priming")
    result = anovaBF("rt ~ prime + subject + item", data, ["subject", "item"])
    assert result.posthoc("prime")["log_bf"][0] == pytest.approx(result.log_bf[0], abs=0.005)
    by_subjects = anovaBF("rt ~ frequency + subject", data, "subject").posthoc("frequency")
    crossed = anovaBF("rt ~ frequency + subject + item", data, ["subject", "item"]).posthoc(
        "frequency"
    )
    assert crossed["log_bf"][0] < by_subjects["log_bf"][0] - 2


def test_partly_overlapping_ids_use_refit_on_all_subjects():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.r_[0:40, 37:77], "group": ["a"] * 40 + ["b"] * 40})
    data["y"] = rng.normal(size=80) + (data["group"] == "a")
    row = anovaBF("y ~ group + id", data, "id").posthoc("group").iloc[0]
    assert row[["test", "n"]].tolist() == ["refit", 77]
    assert row["bf"] > 10


def test_rejects_pair_with_insufficient_data():
    data = pd.DataFrame({"a": list("uvwww"), "y": [1.0, 2, 3, 5, 4]})
    with pytest.raises(DataError, match="'u' and 'v' cannot be compared"):
        anovaBF("y ~ a", data).posthoc("a")


def test_factor_names_may_collide_with_output_columns(puzzles):
    data = puzzles.rename(columns={"shape": "contrast", "color": "level_1"})
    result = anovaBF("RT ~ contrast*level_1 + ID", data, "ID")
    assert result.posthoc("contrast", "level_1")["level_1_"].tolist() == ["color", "monochromatic"]
    table = result.contrasts("level_1", within="contrast")
    assert table["contrast_"].tolist() == ["round", "square"]
    assert table["contrast"].tolist() == ["color - monochromatic"] * 2
