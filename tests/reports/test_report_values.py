"""Each number in a report matches the result's methods, and its sign matches the wording."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from bayesfactor_py import anovaBF, generalTestBF, lmBF, rank_test, ttestBF
from bayesfactor_py.formatting import format_estimate
from tests.helpers import load_test_data, make_factor_grid, sample_cell_effects

NUMBER = r"-?[\d,]*\.?\d+(?:e-\d+)?(?: × 10\^-?\d+)?"
ESTIMATE = rf"({NUMBER}), 95% CrI \[({NUMBER}), ({NUMBER})\]"
SUMMARY_COLUMNS = ["mean", "lower", "upper"]
GRADE_THRESHOLDS = {"extreme": 100, "very strong": 30, "strong": 10, "moderate": 3, "weak": 1}
RANGE = (
    rf"was ({NUMBER}) for (\w+) = (\w+) and ({NUMBER}) for \w+ = (\w+)(?:, the two extremes)?, "
    "a difference of "
)
SENTENCE_PATTERNS = {
    "check_difference": r"was (?:higher|highest) for (\w+) = (\w+) (?:than|and lowest) for (\w+), "
    rf"(by|a difference of) {ESTIMATE}(?: \(odds ratio {ESTIMATE}\))?\.$",
    "check_slope": rf"^For each ([\d.,]+ )?units? of (\w+), .* (rose|fell|changed) by {ESTIMATE}"
    rf"(?: \(odds ratio {ESTIMATE}\))?\.$",
    "check_interaction": rf"^The effect of (\w+) \((\w+) minus (\w+)\) on .* {RANGE}{ESTIMATE}\.$",
    "check_slopes": rf"^The slope of .* on (\w+) {RANGE}{ESTIMATE}\.$",
    "check_inclusion": r"^There was ([a-z ]+) evidence (for|against) "
    rf"(?:an effect of (\w+)|the (.+) interaction), (in|ex)clusion BF = ({NUMBER})\.$",
    "check_best_model": rf"(\d+) alternatives.* the model with (.+), BF(10|01) = ({NUMBER})\.$",
}
FORMULAS = ["a*b", "a + x", "a*x + b", "a*b + x", "a*b + (1 | s)", "a + x + (1 | s)", "x + z + b"]


def get_report_text(result):
    return " ".join(result.report().split())


def assert_rounds_to(text, value):
    """Assert that `text` is `value` rounded, with at least two significant digits."""
    mantissa, _, power = text.replace(",", "").replace(" × 10^", "e").partition("e")
    digits = mantissa.lstrip("-0.").replace(".", "")
    assert len(digits) >= 2 or (float(mantissa) == pytest.approx(value, rel=0.005))
    last_digit_unit = 10.0 ** (int(power or 0) - len(mantissa.partition(".")[2]))
    printed = float(f"{mantissa}e{power or 0}")
    assert abs(printed - value) <= max(0.501 * last_digit_unit, 0.005 * abs(value)), (text, value)


def assert_all_round_to(texts, values):
    for text, value in zip(texts, values, strict=True):
        assert_rounds_to(text, value)


def simulate_result(seed):
    rng = np.random.default_rng(seed)
    data = make_factor_grid(s=8, a=rng.integers(2, 4), b=2, r=2).sample(frac=0.9, random_state=rng)
    data[["x", "z"]] = rng.normal(size=(len(data), 2)) * 10.0 ** rng.integers(-2, 3, 2)
    latent = rng.normal(size=len(data)) + sample_cell_effects(data, "s", 0.5, rng)
    for names in ("a", "b", "ab"):
        latent += sample_cell_effects(data, names, rng.choice([0, 0.7]), rng)
    latent += rng.choice([-1, 0, 1]) * data["x"] / data["x"].std()
    family = ["gaussian", "binomial", "ordinal"][seed % 3]
    data["y"] = {
        "gaussian": latent * 10.0 ** rng.integers(-3, 4),
        "binomial": np.where(latent > latent.median(), "hit", "miss"),
        "ordinal": pd.qcut(latent, 4, labels=["poor", "fair", "good", "best"]),
    }[family]
    return generalTestBF(f"y ~ {FORMULAS[seed % len(FORMULAS)]}", data, tolerance=0.05)


class ReportChecker:
    """Recompute a sentence's numbers. Each sentence must match one of SENTENCE_PATTERNS."""

    def __init__(self, result):
        self.result = result
        self.full = result[max(result.labels, key=len)]

    def check_sentence(self, sentence):
        sentence = re.sub(r", (at the mean of|averaged over) \w+\.$", ".", sentence)
        for name, pattern in SENTENCE_PATTERNS.items():
            if match := re.search(pattern, sentence):
                return getattr(self, name)(*match.groups())
        pytest.fail(f"No check for: {sentence}")

    def check_difference(self, factor, high, low, wording, *texts):
        row = self.full.contrasts(factor, {high: 1, low: -1}).iloc[0]
        means = self.full.means(factor, scale="response").set_index(factor)["mean"]
        assert (means.idxmax(), means.idxmin()) == (high, low)
        assert wording != "by" or row["lower"] > 0
        assert_all_round_to(texts[:3], row[SUMMARY_COLUMNS])
        assert (texts[3] is None) == ("odds_ratio" not in row)
        if texts[3]:
            assert_all_round_to(texts[3:], row[["odds_ratio", "odds_lower", "odds_upper"]])

    def check_slope(self, step, covariate, verb, *texts):
        row = self.full.slopes(covariate, []).iloc[0]
        step = float((step or "1").replace(",", ""))
        mean, lower, upper = row[SUMMARY_COLUMNS] * step
        if "odds_ratio" in row:
            assert_all_round_to(texts[3:], np.exp([row["median"] * step, lower, upper]))
        assert verb == ("rose" if lower > 0 else "fell" if upper < 0 else "changed")
        assert_all_round_to(
            texts[:3], [-mean, -upper, -lower] if verb == "fell" else [mean, lower, upper]
        )

    def check_interaction(
        self, factor, first_level, second_level, maximum, other, high, minimum, low, *texts
    ):
        simple = self.full.contrasts(
            factor, {first_level: 1, second_level: -1}, within=other
        ).set_index(other)["mean"]
        assert (simple.idxmin(), simple.idxmax()) == (low, high)
        assert_all_round_to([minimum, maximum], simple[[low, high]])
        weights = {
            (first_level, high): 1,
            (second_level, high): -1,
            (first_level, low): -1,
            (second_level, low): 1,
        }
        assert_all_round_to(
            texts, self.full.contrasts([factor, other], weights).loc[0, SUMMARY_COLUMNS]
        )

    def check_slopes(self, covariate, maximum, factor, high, minimum, low, *texts):
        slopes = self.full.slopes(covariate, factor).set_index(factor)["mean"]
        assert (slopes.idxmin(), slopes.idxmax()) == (low, high)
        assert_all_round_to([minimum, maximum], slopes[[low, high]])
        draws = self.full.posterior().to_frame()
        high_draws, low_draws = (
            draws.filter(regex=rf"^({factor}:{covariate}|{covariate}:{factor})-{level}").iloc[:, 0]
            for level in (high, low)
        )
        change = high_draws - low_draws
        assert_rounds_to(texts[0], slopes[high] - slopes[low])
        interval = [float(text) for text in texts[1:]]
        np.testing.assert_allclose(
            interval, change.quantile([0.025, 0.975]), atol=0.25 * change.std()
        )

    def check_inclusion(self, grade, side, main, interaction, prefix, text):
        term = main or interaction.replace(" × ", ":")
        log_bf = self.result.inclusion(matched=True).loc[term, "log_bf"]
        assert (side, prefix) == (("for", "in") if log_bf >= 0 else ("against", "ex"))
        assert grade == next(
            name for name, minimum in GRADE_THRESHOLDS.items() if abs(log_bf) >= math.log(minimum)
        )
        assert_rounds_to(text, math.exp(abs(log_bf)))

    def check_best_model(self, count, model_text, subscript, text):
        terms = re.sub(r"the (\w+) × (\w+) interaction", r"\1:\2", model_text)
        named = self.result[" + ".join(re.split(r",? and |, ", terms))]
        alternatives = self.result[
            [label != self.result.denominator for label in self.result.labels]
        ]
        assert int(count) == len(alternatives)
        assert named.labels == alternatives.max().labels
        assert (subscript == "10") == (named.log_bf[0] >= 0)
        assert_rounds_to(text, math.exp(abs(named.log_bf[0])))


@pytest.mark.parametrize("seed", range(21))
def test_report_numbers_recompute_from_result(seed):
    result = simulate_result(seed)
    findings, _, rest = get_report_text(result).partition(" Estimates are posterior means")
    checker = ReportChecker(result)
    for sentence in re.split(r"(?<=\.) (?=[A-Z])", findings):
        checker.check_sentence(sentence)
    row_count = int(re.search(r"There were (\d+) observations", rest)[1])
    assert row_count == result.descriptives()["observations"].sum()

    tables = result.report("markdown").split("**Table ")[1:]
    models, terms = (re.findall(r"^\| (.*) \|$", table, re.MULTILINE)[2:] for table in tables)
    powers = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
    for rows, column, get_value in [
        (models, 1, lambda name: float(result[name])),
        (terms, -1, lambda name: result.inclusion(matched=True).loc[name, "bf"]),
    ]:
        for cells in (row.split(" | ") for row in rows):
            text = cells[column].replace(" × 10", "e").translate(powers)
            assert_rounds_to(text, get_value(cells[0].replace(" × ", ":")))


def test_best_model_sentence_names_compared_models():
    result = generalTestBF("y ~ trt + lbase + lage + V4 + (1 | subject)", load_test_data("epil"))
    assert result.denominator == "subject"
    (sentence,) = re.findall(
        r"Of 15 alternatives to the null model.*?BF10 = .*?\.(?= )", get_report_text(result)
    )
    ReportChecker(result).check_sentence(sentence)
    step = result["trt + lbase + lage + V4"] / result["lbase + lage + V4"]
    assert f"(BF10 = {float(step):.3g})" in get_report_text(step)
    assert float(step) < 1


def test_added_factor_is_stated_against_same_covariates():
    result = generalTestBF("bwt ~ C(smoke) + lwt + age + ftv", load_test_data("birth_weights"))
    assert "that adds" not in get_report_text(result)
    step = result["smoke + lwt + age + ftv"] / result["lwt + age + ftv"]
    assert (
        "that adds smoke over the model with lwt, age, and ftv alone, BF10 = 3.34"
        in get_report_text(step)
    )


def test_reported_comparison_keeps_random_term_in_both_models():
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=40, a=2).eval("y = 2.0 * (a == 'a0')")
    result = generalTestBF("y ~ a + s", data.assign(y=data["y"] + rng.normal(size=80)), "s")
    assert result.max().labels == ["a"]
    (text,) = re.findall(
        rf"the null model was the model with a, BF10 = ({NUMBER})", get_report_text(result)
    )
    assert_rounds_to(text, float(result["a + s"] / result["s"]))


def test_null_covariate_is_compared_with_random_effects_model():
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=20, r=8).assign(x=rng.normal(size=160))
    data["y"] = rng.normal(size=160) + sample_cell_effects(data, "s", 2, rng)
    for result in (
        generalTestBF("y ~ x + (1 | s)", data),
        generalTestBF("y ~ x + s", data, "s"),
    ):
        assert result.labels[-1] == result.denominator
        assert result.bf[0] < 1
        assert (result / result[-1]).log_bf.tolist() == result.log_bf.tolist()
    assert (
        generalTestBF("y ~ x + s", data, "s", neverExclude="s", random_slopes=False).bf.min() > 1e9
    )


def test_footer_names_covariates_and_subjects():
    text = repr(generalTestBF("weight ~ Time*Diet + (1 | Chick)", load_test_data("ChickWeight")))
    assert "Diet is a covariate" in text
    assert "50 levels of Chick (within: Time; between: Diet)" in text


def test_posthoc_report_names_added_random_slope():
    data = make_factor_grid(block=6, geno=3, r=4)
    data["y"] = np.random.default_rng(0).integers(1, 5, len(data))
    without, with_slope = (
        get_report_text(
            anovaBF(
                f"y ~ geno + ({slopes} | block)", data, family="ordinal", tolerance=0.1
            ).posthoc("geno", iterations=500)
        )
        for slopes in ("1", "geno")
    )
    assert "each Bayes factor allows the effect to vary between units" in without
    assert "allows the effect to vary" not in with_slope


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((41.2, -0.37, 88.6), "41, 95% CrI [-0.37, 89]"),
        ((1.34, 0.0123, 171.2), "1.3, 95% CrI [0.012, 171]"),
        ((0.5, 0.0, 1.0), "0.50, 95% CrI [0.00, 1.00]"),
    ],
)
def test_estimates_keep_two_significant_digits(values, expected):
    assert format_estimate(*values) == expected


def test_direction_names_neutral_category():
    ratings = pd.Categorical(
        ["mid", "high", "high", "high", "low"] * 4, ["low", "mid", "high"], True
    )
    assert get_report_text(rank_test(ratings, mu="mid")).startswith(
        "The values tended to lie above mid"
    )


def test_report_attributes_direction_to_estimate_under_informed_prior():
    values = np.random.default_rng(0).normal(-0.5, 1, 10)
    text = get_report_text(ttestBF(values, prior=stats.norm(0.8, 0.05)))
    assert text.startswith("The estimated effect was positive")


def test_tables_and_plots_state_averaging_method(paper, pyplot):
    assert "all models" in repr(paper.inclusion())
    for table in (
        paper.inclusion(matched=True),
        paper.classical(),
        paper.sensitivity([1], matched=True),
    ):
        assert table.columns.name == "matched models"
    assert paper.classical()["bf_inclusion"].equals(
        paper.inclusion(matched=True)["bf"][paper.classical().index]
    )
    assert paper.means("a").columns.name == "averaged estimates"
    assert paper.max().means("a").columns.name == "one model"
    assert paper.plot_means("a").get_title("left") == "Averaged over 19 models"
    assert paper.max().plot_estimates().get_title("left") == "One model"


@pytest.mark.parametrize(
    ("fixed", "f_value", "df_error"),
    [("Variety*C(nitro)", 37.69, 45), ("Variety + C(nitro)", 41.05, 51)],
)
def test_classical_table_uses_strata_from_formula(fixed, f_value, df_error):
    table = generalTestBF(
        f"yield ~ {fixed} + (1 | Block/Variety)", load_test_data("Oats")
    ).classical()
    # R: aov(yield ~ ... + Error(Block/Variety))
    assert table.loc["nitro", ["F", "df", "df_error"]].tolist() == pytest.approx(
        [f_value, 3, df_error], abs=0.005
    )
    assert table.loc["Variety", ["F", "df_error"]].tolist() == pytest.approx([1.485, 10], abs=5e-4)


def test_mauchly_test_has_second_order_term():
    table = anovaBF(
        "y ~ t + s", make_factor_grid(s=10, t=8).assign(y=load_test_data("mauchly")["y"]), "s"
    ).classical()
    assert table["mauchly_p"].iloc[0] == pytest.approx(0.07813, abs=2e-4)  # R's mauchly.test


def test_two_level_slope_has_sd_of_difference():
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=200, a=2, r=10)
    differences = sample_cell_effects(data, "s", 3, rng)
    data["y"] = rng.normal(size=len(data)) + differences * np.where(data["a"] == "a1", 0.5, -0.5)
    row = lmBF("y ~ a + (a | s)", data).random_sds().loc["s:a"]
    assert row["median"] == pytest.approx(differences.std(), rel=0.03)
    assert row["sd_of"] == "a1 - a0"


def test_inclusion_errors_match_sd_over_seeds():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 4)), columns=list("abcd")).assign(
        y=rng.random(60) < 0.5
    )
    tables = [generalTestBF("y ~ a + b + c + d", data, seed=seed).inclusion() for seed in range(8)]
    seed_sd = np.sqrt(np.var([table["log_bf"] for table in tables], axis=0, ddof=1).mean())
    assert 0.8 < np.mean([table["error"] for table in tables]) / seed_sd < 2.5


def test_reports_escape_unicode_and_newlines():
    data = make_factor_grid(r=10, g=3).assign(y=np.random.default_rng(0).normal(size=30))
    table = anovaBF("y ~ g", data.assign(g=["H₂O ≈ ð", "two\nlines", "反"] * 10)).posthoc("g")
    markdown_rows = [line for line in table.report("markdown").splitlines() if "|" in line]
    assert all(line.startswith("| ") and line.endswith(" |") for line in markdown_rows)
    latex = table.report("latex")
    assert r"H$_{2}$O $\approx$ {\fontencoding{T1}\selectfont ð}" in latex
    assert r"\ifdefined\Umathcode 反\else{[}U+53CD]\fi{}" in latex


@pytest.mark.parametrize(
    ("terms", "prefix", "suffix"),
    [
        ("hp + I(hp^2)", "For each unit of hp", ", at the mean of hp"),
        ("hp*wt", "For each unit of hp", ", at the mean of wt"),
        ("hp*log(wt)", "For each unit of hp", ", at the mean of wt"),
        ("hp*log(wt)", "The coefficient of log", ", at the mean of hp"),
        ("hp*C(am)", "For each unit of hp", ", averaged over am"),
        ("hp*C(am)", "The estimated mean", ", at the mean of hp"),
        ("hp*C(am) + hp*wt", "For each unit of hp", ", at the mean of wt, averaged over am"),
        ("hp*C(am) + hp*wt", "The slope of", ", at the mean of wt"),
        ("hp + wt*C(am)", "For each unit of hp", ""),
    ],
)
def test_conditional_effect_states_its_conditions(terms, prefix, suffix):
    text = get_report_text(generalTestBF(f"mpg ~ {terms}", load_test_data("mtcars")))
    assert re.search(rf"{prefix}.*?CrI \[.*?\](.*?)\. ", text)[1] == suffix


@pytest.mark.parametrize(
    ("name", "formula", "term", "f_value", "df_error"),
    [
        ("Machines", "score ~ Machine + (1 | Worker)", "Machine", 87.80, 46),
        ("Machines", "score ~ Machine + (1 | Worker/Machine)", "Machine", 20.58, 10),
        ("Oats", "yield ~ C(nitro) + (1 | Block)", "nitro", 26.13, 63),
    ],
)
def test_classical_table_with_replicates_matches_lme4(name, formula, term, f_value, df_error):
    row = generalTestBF(formula, load_test_data(name)).classical().loc[term]
    assert [row["F"], row["df_error"]] == pytest.approx([f_value, df_error], abs=0.005)


def test_classical_table_with_unequal_replicates_tests_against_rows():
    data = load_test_data("Machines").drop(index=[0, 1, 20, 40])
    row = anovaBF("score ~ Machine + (1 | Worker)", data).classical().loc["Machine"]
    expected = anova_lm(ols("score ~ C(Worker) + Machine", data).fit())
    assert row["F"] == pytest.approx(expected.loc["Machine", "F"])
    assert row["df_error"] == expected.loc["Residual", "df"]


def test_classical_table_without_replicates_has_repeated_measures_strata():
    table = anovaBF("yield ~ Variety*nitro + (1 | Block)", load_test_data("Oats")).classical()
    # R: aov(yield ~ Variety*factor(nitro) + Error(Block/(Variety*factor(nitro))))
    assert table.loc["nitro", ["F", "df_error"]].tolist() == pytest.approx([55.98, 15], abs=0.005)
