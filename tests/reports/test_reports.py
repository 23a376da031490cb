"""The sentences and numbers of reports and printouts match their result."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesfactor_py as bf
from bayesfactor_py import anovaBF, concat, lmBF, regressionBF, ttestBF
from tests.helpers import load_test_data, make_factor_grid

PUZZLES = load_test_data("puzzles")
X = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]


def get_report_text(result, **settings):
    return " ".join(result.report(**settings).split())


def parse_table_rows(text, number):
    """Return the cells in the body of plain-text table `number`."""
    body = re.split(r"\n-+\n", text.split(f"Table {number}\n")[1])[2]
    return [re.split(r"\s{2,}", line) for line in body.splitlines()]


def parse_scales_by_model(result):
    """Return the model and the fixed-effect scale of each "For ...:" sentence."""
    return re.findall(r"For (the .*?): .*? scale was ([\d.]+) for fixed", get_report_text(result))


def parse_estimate(prefix, text):
    """Return the estimate and interval that follow `prefix` in `text`."""
    match = re.search(re.escape(prefix) + r" (\S+), 95% CrI \[(\S+), (\S+?)\]", text)
    return [float(number) for number in match.groups()]


def fit_shape_model(scale):
    return lmBF("RT ~ shape", PUZZLES, rscaleFixed=scale)


@pytest.fixture(scope="module")
def no_effects():
    return anovaBF("RT ~ shape*color", PUZZLES)


@pytest.fixture(scope="module")
def regressions():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(40, 9)), columns=list("yabcdefgh"))
    return regressionBF("y ~ .", data.eval("y = y + h"))


def test_ratio_report_states_prior_of_each_model():
    ratio = fit_shape_model(0.5) / fit_shape_model(1)
    assert parse_scales_by_model(ratio) == [
        ("the model with shape", "0.5"),
        ("the model of comparison", "1"),
    ]
    assert (
        f"BF10 = {float(fit_shape_model(0.5)) / float(fit_shape_model(1)):.3g}."
        in get_report_text(ratio)
    )
    text = get_report_text(ttestBF(X, rscale=1) / ttestBF(X, rscale=0.2))
    assert re.findall(r"with scale ([\d.]+) ", text) == ["1", "0.2"]


def test_concat_report_states_prior_of_each_row():
    color = lmBF("RT ~ color", PUZZLES, rscaleFixed=1)
    expected = [("the model with color", "1"), ("the model with shape", "0.2")]
    assert parse_scales_by_model(concat(color, fit_shape_model(0.2))) == expected


def test_report_names_no_best_model_when_null_is_favoured(no_effects):
    text = get_report_text(no_effects)
    assert "favoured the null model over each of the 4 alternatives" in text
    assert f"BF01 = {1 / no_effects.bf.max():.3g}." in text
    assert "the best was" not in text
    exclusion_bf = 1 / no_effects.inclusion(matched=True)["bf"]["shape"]
    assert f"weak evidence against an effect of shape, exclusion BF = {exclusion_bf:.3g}" in text


def test_reported_effects_match_full_model():
    result = anovaBF("len ~ supp*dose", load_test_data("ToothGrowth"))
    text = get_report_text(result)
    full = result[3]
    columns = ["mean", "lower", "upper"]
    supp = parse_estimate("higher for supp = OJ than for VC, by", text)
    np.testing.assert_allclose(supp, full.contrasts("supp")[columns].iloc[0], atol=0.05)
    dose = parse_estimate("highest for dose = 2 and lowest for 0.5, a difference of", text)
    np.testing.assert_allclose(dose, full.contrasts("dose", [-1, 0, 1])[columns].iloc[0], atol=0.05)
    change = full.contrasts(["supp", "dose"], [0, 1, -1, 0, -1, 1])[columns].iloc[0]
    np.testing.assert_allclose(
        parse_estimate("for dose = 2, the two extremes, a difference of", text), change, atol=0.05
    )
    assert not re.search(r"Intercept only|~|supp:dose| \+ ", text.split("Table 1")[0])


def test_reported_main_effect_excludes_interaction_evidence():
    data = make_factor_grid(a=2, b=2, r=50)
    data["y"] = 3.0 * (data["a"].str[1] == data["b"].str[1]) + np.tile(np.linspace(-1, 1, 50), 4)
    result = anovaBF("y ~ a*b", data)
    assert result.inclusion()["bf"]["a"] > 1e50
    for matched in (True, False):
        assert "evidence against an effect of a," in get_report_text(result, matched=matched)


def test_report_baseline_has_only_never_excluded_terms():
    cars = load_test_data("mtcars", ["am"])
    ancova = bf.generalTestBF("mpg ~ am + wt", cars, neverExclude="wt")
    added = float(ancova["am + wt"] / ancova["wt"])
    text = get_report_text(ancova)
    assert text.startswith("The estimated mean mpg was")
    assert "favoured the model with wt alone" in text
    assert f"BF01 = {1 / added:.3g}" in text
    assert "alternatives" not in text
    assert "For each unit of wt" not in text  # only tested terms are described
    assert "Every model included wt." in text
    text = get_report_text(bf.generalTestBF("mpg ~ am + wt", cars))
    assert "Of 3 alternatives to the null model" in text
    slope = ancova["am + wt"].slopes("wt", [])[["mean", "upper", "lower"]].iloc[0]
    np.testing.assert_allclose(parse_estimate("mpg fell by", text), -slope, atol=0.05)
    steps = regressionBF("mpg ~ wt + hp", cars, neverExclude="wt")
    step = steps["wt + hp"] / steps["wt"]
    assert f"adds hp over the model with wt alone, BF10 = {float(step):.3g}" in get_report_text(
        step
    )
    assert "In the sample R² rose from 0.75 to 0.83" in get_report_text(step)
    assert (
        "The only alternative to the model with wt alone was the model that adds hp, "
        f"BF10 = {float(step):.3g}"
    ) in get_report_text(steps)


def test_correlation_report_states_r_and_estimate():
    result = bf.correlationBF(X, -np.arange(10), alternative="less")
    text = get_report_text(result)
    assert text.startswith("The correlation was negative")
    assert f"r = {np.corrcoef(X, -np.arange(10))[0, 1]:.3f}" in text
    draws = bf.correlationBF(X, -np.arange(10)).posterior()["rho"]
    reported = parse_estimate("the correlation rho of", text)
    np.testing.assert_allclose(reported, np.quantile(draws, [0.5, 0.025, 0.975]), atol=0.006)
    assert "that rho is below 0 over the null" in text
    assert "r=" not in text


def test_report_tables_list_best_models_and_term_probabilities(no_effects):
    text = no_effects[::-1].report(models=3)
    shape_only, color_only, additive, full = no_effects.bf
    listed = {label: float(value) for label, value, _ in parse_table_rows(text, 1)}
    expected = {"shape": shape_only, "color": color_only, "shape + color": additive}
    assert listed == pytest.approx(expected, rel=2e-3)
    assert "The best 3 of 4 models" in text
    total = 1 + no_effects.bf.sum()
    term, *numbers = parse_table_rows(text, 2)[2]
    assert term == "shape × color"
    expected = [0.2, 0.2, full / total, additive / total, full / additive]
    np.testing.assert_allclose(np.array(numbers, float), expected, atol=5e-4)
    _, *numbers = parse_table_rows(no_effects.report(matched=False), 2)[2]
    expected = [0.2, full / total, 4 * full / (total - full)]
    np.testing.assert_allclose(np.array(numbers, float), expected, atol=5e-4)


def test_report_tables_list_random_terms_once_and_fit_88_columns(regressions):
    text = anovaBF("RT ~ shape*color + ID", PUZZLES, "ID", random_slopes=True).report()
    assert not [row for row in parse_table_rows(text, 1) if "ID" in row[0]]
    assert "All models include the random effects" in " ".join(text.split())
    long_names = load_test_data("attitude").add_suffix("_of_the_whole_department")
    text = regressionBF("rating_of_the_whole_department ~ .", long_names).report(models=63)
    assert max(map(len, text.splitlines())) <= 88


def test_report_text_names_strongest_of_many_terms(regressions):
    named = re.findall(r"an effect of (\w),", get_report_text(regressions))
    assert set("abcdefgh") - set(named) == {regressions.inclusion()["bf"].idxmin()}
    assert "evidence for an effect of h," in get_report_text(regressions)


def test_extreme_values_use_scientific_notation():
    result = ttestBF(np.add(X, 30))
    digits, power = f"{float(result):.2e}".split("e")
    assert power == "+09"
    assert f"BF10 = {digits} × 10^9" in get_report_text(result)
    assert f"BF01 = {digits} × 10^9" in get_report_text(1 / result)
    assert f"BF₁₀ = {digits} × 10⁹" in result.report("markdown")
    assert rf"BF\textsubscript{{10}} = {digits} $\times$ 10\textsuperscript{{9}}" in result.report(
        "latex"
    )


def test_probabilities_never_round_to_zero_or_one():
    result = regressionBF("mpg ~ wt + hp", load_test_data("mtcars"))
    assert parse_table_rows(result.report(), 2)[0][:5] == ["wt", ".500", ".500", "> .999", "< .001"]


def test_errors_are_reported_as_percentages():
    def parse_errors(text):
        return [float(percent) / 100 for percent in re.findall(r"(?:±|at most )([\d.]+)%", text)]

    result = anovaBF("mpg ~ cyl*am", load_test_data("mtcars"), method="simple", tolerance=0.05)
    assert result.error[2:].min() > 0.001
    assert parse_errors(repr(result[2:])) == pytest.approx(result.error[2:], abs=5e-5)
    assert parse_errors(get_report_text(result[3])) == pytest.approx(result.error[3:], abs=5e-5)
    column = " ".join(row[-1] for row in parse_table_rows(result.report(), 1))
    shown = result.head().to_frame().query("error > 5e-5")["error"]  # the others are "<0.01%"
    assert parse_errors(column) == pytest.approx(shown.tolist(), abs=5e-5)


def test_restriction_report_states_prior_and_posterior_probability():
    order = "dose: 0.5 < 1 < 2"
    result = anovaBF("len ~ dose", load_test_data("ToothGrowth")[::3]).restrict(
        order, iterations=500
    )
    reported = re.search(
        r"prior probability (\S+), and posterior probability (?:> )?([\d.]*\d)",
        get_report_text(result),
    )
    expected = [1 / 6, float(result) / 6]
    np.testing.assert_allclose(np.array(reported.groups(), float), expected, atol=1e-3)
    assert f"the restriction “{order}” over the unrestricted model" in get_report_text(result)


def test_posthoc_contrast_and_design_reports_match_values():
    result = anovaBF("len ~ supp*dose", load_test_data("ToothGrowth"))
    pairs = result.posthoc("supp", within="dose")
    text = get_report_text(pickle.loads(pickle.dumps(pairs)))
    reported = parse_estimate("“OJ - VC” of supp, for dose = 1, was", text)
    np.testing.assert_allclose(reported, pairs[["difference", "lower", "upper"]].iloc[1], atol=0.05)
    assert f"for a difference over no difference, BF10 = {pairs['bf'][1]:.3g}" in text
    assert f"for no difference over a difference, BF01 = {1 / pairs['bf'][2]:.3g}" in text
    assert "90% CrI" in result.contrasts("dose", "linear", level=0.9).report("markdown")
    plan = bf.design_analysis("paired", 0.5, n=40, simulations=200)
    assert (
        f"{plan.to_frame()['evidence_for'][0]:.1%} of the studies with the effect"
        in get_report_text(plan)
    )


def test_html_repr_lists_each_model_with_value(no_effects):
    rows = re.findall(r">([^<>]+)</td><td>([\d.]+)</td>", no_effects._repr_html_())
    shown = {label: float(value) for label, value in rows}
    assert shown == pytest.approx(no_effects.to_frame()["bf"].to_dict(), rel=1e-3)


def test_truncated_repr_keeps_first_and_last_rows(regressions):
    text = repr(regressions)
    rows = re.findall(r"^\[(\d+)\] +(.*?) +: (\S+)", text, re.MULTILINE)
    assert f"... {255 - len(rows)} more rows" in text
    assert [rows[0][0], rows[-1][0]] == ["0", "254"]
    for index, label, value in rows:
        assert label == regressions.labels[int(index)]
        assert float(value) == pytest.approx(regressions.bf[int(index)], rel=1e-3)


def fit_name_letter():
    formula = "matches | population ~ baseline + name"
    return bf.nle_test(
        formula, load_test_data("saint_cities"), whichRandom="name", alternative="less"
    )


@pytest.mark.parametrize(
    "fit",
    [
        lambda: ttestBF(X, nullInterval=(-np.inf, -0.2)),
        lambda: bf.meta_ttestBF([-1, 2], 20, prior=stats.norm(-0.3, 1)),
        lambda: bf.correlationBF(X, range(10), alternative="less"),
        lambda: bf.proportionBF(3, 9, 0.5),
        lambda: bf.contingencyTableBF([[20, 5], [8, 17]], "poisson"),
        lambda: anovaBF("RT ~ shape*color + ID", PUZZLES, "ID"),
        lambda: fit_shape_model(0.5).restrict("shape: round > square"),
        fit_name_letter,
    ],
)
def test_text_report_encodes_in_cp1252(fit):
    text = fit().report()
    assert text.encode("cp1252", "replace").decode("cp1252") == text
