"""Default random effects: slopes, lme4's bar syntax, and the unit of the prior scales."""

import numpy as np
import pandas as pd
import pytest

from bayesfactor_py import (
    BayesFactorError,
    DataError,
    FormulaError,
    anovaBF,
    design_analysis,
    enumerateGeneralModels,
    generalTestBF,
    lmBF,
    many_outcomes,
    ttestBF,
)
from tests.helpers import (
    assert_results_agree,
    load_test_data,
    make_factor_grid,
    parse_model_terms,
    sample_cell_effects,
)
from tests.oracles.repeated_measures import (
    ONE_FACTOR,
    TWO_BY_TWO,
    RepeatedMeasuresDesign,
    compute_false_positive_rate,
)


def simulate_trials(seed=0, slope=0.3, **levels):
    rng = np.random.default_rng(seed)
    data = make_factor_grid(**{"s": 12, "a": 2, "b": 2, "trial": 10} | levels)
    noise = (
        rng.normal(size=len(data))
        + sample_cell_effects(data, "s", 1, rng)
        + sample_cell_effects(data, "sa", slope, rng)
    )
    return data.assign(x=rng.normal(size=len(data)), y=noise + 0.3 * (data["a"] == "a0"))


def get_matched_inclusion_bf(result, term):
    return result.inclusion(matched=True).loc[term, "bf"]


def test_trial_level_datasets_agree_with_classical_tests():
    stroop = anovaBF("rt ~ condition*congruency + pno", load_test_data("stroop_trials"), "pno")
    assert 1 / 3 < get_matched_inclusion_bf(stroop, "condition") < 1.5  # p = .21
    words = anovaBF(
        "log(rt) ~ frequency + id + item", load_test_data("lexical_decision"), ["id", "item"]
    )
    assert get_matched_inclusion_bf(words, "frequency") > 50  # t = 4.6
    assert words.denominator == "id + item + id:frequency"
    sleep = generalTestBF("Reaction ~ Days + Subject", load_test_data("sleepstudy"), "Subject")
    assert 100 < get_matched_inclusion_bf(sleep, "Days") < 1e5  # t = 6.8 on 17 df


@pytest.mark.parametrize(
    "setting",
    [
        RepeatedMeasuresDesign(30, TWO_BY_TWO, trial_count=50, slope_sd=0.3),
        RepeatedMeasuresDesign(12, ONE_FACTOR, trial_count=100, slope_sd=0.5),
        RepeatedMeasuresDesign(20, {"a": 2, "b": 6}, slope_sd=1.5, slope_factors=("a",)),
    ],
    ids=str,
)
def test_default_slopes_control_false_positives_unlike_intercept_only_model(setting):
    rng = np.random.default_rng(1)
    data = setting.build_rows(rng)
    null = setting.simulate_responses(data, 200, False, rng)
    assert compute_false_positive_rate(setting.compute_log_bf(data, null)) <= 0.03
    assert (
        compute_false_positive_rate(setting.compute_log_bf(data, null, random_slopes=False)) > 0.06
    )
    if setting.trial_count > 1:
        assert setting.compute_cell_means_distance(data, null[:, :40]) < 0.2
        assert (
            setting.compute_cell_means_distance(
                data, setting.simulate_responses(data, 40, True, rng)
            )
            < 0.2
        )


def test_slopes_are_selected_from_data_without_replicates(paper):
    assert paper.denominator == "s"
    assert "no sign of slopes" in " ".join(repr(paper).split())
    data = load_test_data("obrien_kaiser", ["hour"])
    selected = anovaBF("value ~ phase*hour + id", data, "id")
    assert selected.denominator == "id + id:phase + id:hour"
    assert_results_agree(
        selected, anovaBF("value ~ phase*hour + id", data, "id", random_slopes=True)
    )
    other_priors = anovaBF("value ~ phase*hour + id", data, "id", rscaleRandom=1e4, seed=1)
    assert other_priors.denominator == selected.denominator


def test_robust_to_duplicate_row_and_missing_trials(puzzles):
    duplicated = anovaBF("RT ~ shape*color + ID", pd.concat([puzzles, puzzles[:1]]), "ID")
    assert duplicated.denominator == "ID"
    assert "one row" in " ".join(repr(duplicated).split())
    data = simulate_trials(trial=40)
    complete, incomplete = (
        anovaBF("y ~ a*b + s", rows, "s") for rows in (data, data.drop(data.index[::97]))
    )
    np.testing.assert_allclose(complete.prior_scales(), incomplete.prior_scales(), rtol=0.1)
    np.testing.assert_allclose(complete.log_bf, incomplete.log_bf, atol=0.3)


def test_effect_unit_is_residual_sd_of_cell_means():
    data = simulate_trials(slope=1)
    means = data.pivot_table("y", "s", "a")
    residual = (means["a0"] - means["a1"]).var() / 2
    unit = np.sqrt(residual / data.groupby(["s", "a"])["y"].var().mean())
    slope_scale = np.sqrt(2 * unit**2 - 1 / 20)
    scales = {
        "rscaleFixed": 0.5 * unit,
        "rscaleRandom": unit,
        "rscaleEffects": {"s:a": slope_scale},
    }
    by_mean = anovaBF("y ~ a + s", data, "s", effect_unit="mean")
    assert "cell mean of 20 rows" in " ".join(repr(by_mean).split())
    assert_results_agree(
        by_mean, anovaBF("y ~ a + s + s:a", data, "s", random_slopes=False, **scales)
    )
    full, null = (lmBF(f"y ~ {a}(a | s)", data, effect_unit="mean") for a in ("a + ", ""))
    assert_results_agree(by_mean, full / null)
    by_row = anovaBF("y ~ a + s", data, "s", effect_unit="row")
    assert_results_agree(by_row, anovaBF("y ~ a + s + s:a", data, "s", random_slopes=False))
    assert_results_agree(
        by_row, lmBF("y ~ a + s + s:a", data, "s") / lmBF("y ~ s + s:a", data, "s")
    )
    no_slopes = anovaBF("y ~ a + (1 | s)", data, effect_unit="mean")
    mean_scales = {"rscaleFixed": 0.5 / 20**0.5, "rscaleRandom": 20**-0.5}
    assert_results_agree(
        no_slopes, anovaBF("y ~ a + s", data, "s", random_slopes=False, **mean_scales)
    )


@pytest.mark.parametrize(
    ("bar_terms", "terms"),
    [
        ("(1 | s)", "s"),
        ("(a*b | s)", "s + s:a + s:b + s:a:b"),
        ("(1 + a || s)", "s + s:a"),
        ("(x - 1 | s) + (1|s)", "s + s:x"),
        ("(0 + a | s)", "s + s:a"),
        ("(1 | s) + (1 | s:a)", "s + s:a"),
        ("(1 | s/a)", "s + s:a"),
        ("(1 | s/trial)", "s + s:trial"),
        ("(a | s) + (1 | trial)", "s + s:a + trial"),
    ],
)
def test_bar_syntax_expands_to_random_terms(bar_terms, terms):
    data = simulate_trials(s=5, trial=3)
    result = generalTestBF(f"y ~ a + {bar_terms}", data, method="laplace")
    assert parse_model_terms(result.labels[-1]) == parse_model_terms(terms)
    random = [name for name in ("s", "trial") if name in terms]
    explicit = lmBF(f"y ~ a + {terms}", data, random, method="laplace")
    with_bars = lmBF(f"y ~ a + {bar_terms}", data, effect_unit="row", method="laplace")
    assert with_bars.log_bf == pytest.approx(explicit.log_bf, abs=1e-3)


def test_bar_syntax_works_in_t_test_enumeration_and_anova(puzzles):
    assert float(ttestBF("RT ~ shape + (1 | ID)", puzzles)) == pytest.approx(3.53, abs=0.005)
    assert enumerateGeneralModels("y ~ a + (a | s)") == [
        "y ~ a + (1 | s) + (0 + a | s)",
        "y ~ (1 | s) + (0 + a | s)",
    ]
    assert "uncorrelated" in repr(anovaBF("RT ~ shape*color + (shape | ID)", puzzles))


def test_nested_grouping_disambiguates_reused_ids():
    data = simulate_trials(s=6, trial=2)
    unique_ids = anovaBF("y ~ a*b + (1 | id)", data.assign(id=data["a"] + data["s"]))
    for grouping in ("(1 | a:s)", "(1 | a/s)"):
        result = anovaBF(f"y ~ a*b + {grouping}", data)
        np.testing.assert_allclose(result.log_bf, unique_ids.log_bf, atol=1e-6)
    new_data = data.assign(id=data["a"] + data["s"])[::5]
    np.testing.assert_allclose(
        result.predict(new_data)["mean"], unique_ids.predict(new_data)["mean"], atol=0.03
    )


@pytest.mark.parametrize(
    ("rhs", "message"),
    [
        ("a + 1 | s", "its own brackets"),
        ("a:(1 | s)", "its own brackets"),
        ("a + (1 | )", "a factor on its right"),
        ("a + (0 | s)", "no term"),
        ("a + (1 | a)", "both a fixed term"),
    ],
)
def test_rejects_invalid_bar_syntax(rhs, message):
    with pytest.raises(FormulaError, match=message):
        anovaBF(f"y ~ {rhs}", simulate_trials())


def test_label_lookup_allows_omitting_common_terms():
    result = anovaBF("y ~ a*b + s", simulate_trials(), "s")
    full_label = "a + s + s:a + s:b + s:a:b"
    assert [result[label].labels for label in ("a + s", "a", full_label)] == [[full_label]] * 3
    assert "b + a" in result
    assert "a:b" not in result
    assert "b" not in result[2:]
    general = generalTestBF("y ~ a + s", simulate_trials(), "s")
    assert general["s"].labels == ["s + s:a"]
    assert "Intercept only" not in general


def test_within_unit_covariates_get_random_slopes():
    data = simulate_trials(s=6).assign(age=lambda d: d["s"].str[1:].astype(float))
    result = generalTestBF("y ~ a*x + age + s", data, "s", method="laplace")
    assert parse_model_terms(result.labels[-1]) == parse_model_terms("s + s:a + s:x + s:a:x")
    two_times = data.groupby(["s", "a"], as_index=False)["y"].mean().eval("t = 1.0 * (a == 'a0')")
    assert generalTestBF("y ~ t + s", two_times, "s").labels == ["t", "s", "t + s"]


def test_random_structure_is_reported_and_reused_in_refits():
    data = simulate_trials()
    result = anovaBF("y ~ a + s", data, "s")
    assert (
        "The random terms are s and s:a (uncorrelated), since the levels of s have repeated "
        "rows in their cells, and prior scales are in SDs of the scores that each s has for"
    ) in " ".join(repr(result).split())
    assert "random_slopes=False" in repr(result)
    assert (
        "intercepts and slopes of a by s, with no correlations; the slopes were added since each "
        "condition had repeated observations"
    ) in " ".join(result.report().split())
    assert result.sensitivity([0.5])["log_bf"][0] == pytest.approx(result.log_bf[0], abs=1e-3)
    assert result.sequential([12])["log_bf"][0] == pytest.approx(result.log_bf[0], abs=1e-3)
    assert_results_agree(result, result.recompute(method="importance"))


def test_random_sds_match_lme4():
    # lme4: (I(Days - 4.5) | Subject), and (1 | Worker/Machine)
    sleep = generalTestBF(
        "Reaction ~ Days + Subject", load_test_data("sleepstudy"), "Subject"
    ).random_sds()
    correlation = sleep.loc["cor(Subject, Subject:Days)"]
    assert correlation["lower"] < 0.75 < correlation["upper"]
    sds = sleep.loc[["Subject", "Subject:Days", "Residual"], "median"]
    np.testing.assert_allclose(sds, [37.5, 5.92, 25.6], rtol=0.05)
    assert (sleep["lower"] < sleep["median"]).all()
    machines = anovaBF(
        "score ~ Machine + Worker", load_test_data("Machines"), "Worker"
    ).random_sds()
    slope, residual = machines.iloc[1], machines.iloc[2]
    # The SD of one level's deviation from the worker's mean; six workers give a wide interval.
    assert slope["lower"] < 3.73 * np.sqrt(2 / 3) < slope["median"] < 3.73
    assert residual["median"] == pytest.approx(0.962, rel=0.03)


def test_many_outcomes_selects_slopes_and_unit_per_outcome():
    data = make_factor_grid(s=14, a=2, b=3)
    rng = np.random.default_rng(2)
    values = np.column_stack(
        [rng.normal(size=84) + sample_cell_effects(data, "sa", sd, rng) for sd in (0, 3)]
    )
    replicated = simulate_trials(slope=1).assign(z=lambda d: d["y"].where(d["trial"] == "trial0"))
    for design, outcomes in [(data, values), (replicated, replicated[["y", "x", "z"]].to_numpy())]:
        table = many_outcomes("~ a*b + s", design, outcomes, "s").query("kind == 'model'")
        assert table["label"].nunique() == 8
        for outcome, rows in table.groupby("outcome"):
            single_call = anovaBF("y ~ a*b + s", design.assign(y=outcomes[:, outcome]), "s")
            assert rows["label"].tolist() == single_call.labels
            np.testing.assert_allclose(rows["log_bf"], single_call.log_bf, atol=0.002)


def test_design_analysis_from_trial_level_pilot_is_calibrated():
    pilot = anovaBF("y ~ a + s", simulate_trials(slope=0.5, trial=20), "s")
    null = design_analysis(pilot, n=20, simulations=200).to_frame().iloc[1]
    assert null["misleading"] <= 0.03


@pytest.mark.parametrize(
    "options", [{"effect_unit": "cell"}, {"random_slopes": "yes"}, {"effect_unit": "mean"}]
)
def test_rejects_invalid_random_effect_options(options):
    with pytest.raises(BayesFactorError, match=next(iter(options))):
        anovaBF("y ~ a", simulate_trials(), **options)


def test_rejects_random_factor_with_one_row_per_level():
    with pytest.raises(DataError, match="needed only for repeated"):
        anovaBF("y ~ a + (1 | id)", simulate_trials().assign(id=range(480)))
