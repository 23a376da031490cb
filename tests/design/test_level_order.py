"""Order-dependent results use a declared order or one inferred from labels, and display it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bayesfactor_py import (
    BayesFactorError,
    DataError,
    anovaBF,
    contingencyTableBF,
    correlationBF,
    generalTestBF,
    many_outcomes,
    multinomial_test,
    rank_test,
    ttestBF,
)
from bayesfactor_py.design.categorical import read_factor
from bayesfactor_py.design.factor import LevelOrder

BLOOD = pd.DataFrame(
    {
        "type": ["O+", "A+", "B+", "AB+", "O-", "A-", "B-", "AB-"],
        "n": [75, 66, 18, 6, 15, 14, 4, 2],
        "expected": [38, 34, 9, 3, 7, 6, 2, 1],
    }
)


def make_doses(labels):
    step = np.tile([0, 1, 2], 20)
    noise = np.random.default_rng(0).normal(size=len(step))
    return pd.DataFrame({"dose": np.array(labels)[step], "y": 0.6 * step + noise})


def make_accuracy(labels):
    rng = np.random.default_rng(0)
    group = np.repeat(["control", "trained"], 100)
    is_correct = rng.random(200) < np.where(group == "trained", 0.85, 0.55)
    response = np.where(is_correct, *labels)
    return pd.DataFrame({"group": group, "y": response, "x": rng.normal(is_correct)})


@pytest.mark.parametrize(
    "labels",
    [
        ["500 mg", "1000 mg", "2000 mg"],
        ["0.25 mg", "0.5 mg", "2 mg"],
        ["day -7", "day -1", "day 3"],
        ["T-2", "T-10", "T-11"],
        ["1 week", "2 weeks", "12 weeks"],
        ["5-9", "10-19", "20+"],
        ["2024-01-31", "2024-02-01", "2025-01-01"],
        ["group A", "group B", "group C"],
        ["No", "Yes"],
    ],
)
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_level_order_is_inferred_from_labels(labels, dtype):
    factor = read_factor(pd.Series(labels[::-1], dtype=dtype), "x")
    assert (factor.levels, factor.order) == (tuple(labels), LevelOrder.STATED)


@pytest.mark.parametrize(
    "labels",
    [
        ["low", "medium", "high"],
        ["L", "M", "H"],
        ["500 mg", "1 g", "2 g"],
        ["500 mg", "1,000 mg", "2,000 mg"],
        ["31/01/2024", "01/02/2024", "15/03/2024"],
        ["baseline", "week 1", "week 2"],
    ],
)
@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize("weights", ["linear", [-1, 0, 1]])
def test_trend_on_sorted_levels_requires_declared_order(labels, dtype, weights):
    result = anovaBF("y ~ dose", make_doses(labels).astype({"dose": dtype}))
    for method in (result.contrasts, result.contrast_test):
        with pytest.raises(DataError, match=r"order of the levels of 'dose'.*ordered=True"):
            method("dose", weights)


@pytest.mark.parametrize("labels", [["500 mg", "1000 mg", "2000 mg"], ["low", "medium", "high"]])
def test_trend_follows_order_and_shows_weights(labels):
    data = make_doses(labels)
    if labels[0] == "low":
        data["dose"] = pd.Categorical(data["dose"], labels)
    table = anovaBF("y ~ dose", data).contrast_test("dose", "linear")
    expected = anovaBF("y ~ dose", make_doses([1, 2, 3])).contrast_test("dose", "linear")
    np.testing.assert_allclose(table[["mean", "log_bf"]], expected[["mean", "log_bf"]])
    assert table["mean"][0] > 0
    weights = f"{labels[0]}: -0.707, {labels[1]}: 0, {labels[2]}: 0.707"
    assert table["weights"][0] == weights
    assert weights in " ".join(table.report().split())


def test_rejects_trend_over_two_factors():
    result = anovaBF("y ~ dose*g", make_doses([1, 2, 3]).assign(g=["a", "b"] * 30))
    with pytest.raises(BayesFactorError, match="along one factor"):
        result.contrast_test(["dose", "g"], "linear")


@pytest.mark.parametrize("convert", [lambda data: data, lambda data: data[::-1], pl.from_pandas])
def test_multinomial_proportions_align_with_frame_rows(convert):
    data = convert(BLOOD)
    result = multinomial_test("n ~ type", data["expected"], data=data)
    assert float(result) == pytest.approx(6.24e-7, rel=1e-3)


def test_multinomial_list_requires_category_order():
    letters = pd.Series(np.repeat(["a", "b", "c"], [10, 30, 60]))
    words = letters.map({"a": "low", "b": "medium", "c": "high"})
    proportions = [0.1, 0.3, 0.6]
    assert float(multinomial_test(letters, proportions)) == pytest.approx(0.017, abs=5e-4)
    for counts in (letters.value_counts(), words, words.to_frame("w").groupby("w").size()):
        with pytest.raises(DataError, match="by label"):
            multinomial_test(counts, proportions)
    with pytest.raises(DataError, match="by label"):
        multinomial_test("n ~ type", BLOOD["expected"].tolist(), data=BLOOD)
    by_label = multinomial_test(letters.value_counts(), dict(zip("abc", proportions, strict=True)))
    assert float(by_label) == pytest.approx(0.017, abs=5e-4)


@pytest.mark.parametrize("suffix", ["", " mg"])
def test_rejects_ordered_numerals_in_lexical_order(suffix):
    data = make_doses([f"{number}{suffix}" for number in (10, 20, 100)])
    data["dose"] = pd.Categorical(data["dose"], ordered=True)
    data["g"] = ["a", "b"] * 30
    for call in (
        lambda: correlationBF(data["y"], data["dose"], kind="kendall"),
        lambda: rank_test("dose ~ g", data),
        lambda: anovaBF("dose ~ g", data),
        lambda: anovaBF("y ~ dose", data).contrasts("dose", "linear"),
    ):
        with pytest.raises(DataError, match=f"'10{suffix}' < '100{suffix}' < '20{suffix}'"):
            call()


@pytest.mark.parametrize("convert", [int, str])
def test_descending_numeric_categories_use_numeric_values(convert):
    rng = np.random.default_rng(0)
    ratings = np.r_[rng.integers(3, 6, 40), rng.integers(1, 5, 40)]
    data = pd.DataFrame({"g": np.repeat(["a", "b"], 40), "r": ratings})
    categories = [convert(number) for number in (5, 4, 3, 2, 1)]
    declared = data.assign(r=pd.Categorical(list(map(convert, ratings)), categories, ordered=True))
    result = anovaBF("r ~ g", declared)
    expected = data.groupby("g")["r"].mean()
    np.testing.assert_allclose(result.means(scale="response")["mean"], expected, atol=0.15)
    assert result.report() == anovaBF("r ~ g", data, family="ordinal").report()
    one_sided = (rank_test("r ~ g", rows, alternative="greater") for rows in (declared, data))
    assert float(next(one_sided)) == float(next(one_sided)) > 10


@pytest.mark.parametrize(
    "labels", [("correct", "error"), ("hit", "miss"), ("correct", "incorrect")]
)
def test_one_sided_test_requires_declared_success(labels):
    data = make_accuracy(labels)
    weights = {"trained": 1, "control": -1}
    undeclared = anovaBF("y ~ group", data)
    with pytest.raises(DataError, match=f"success='{labels[0]}'"):
        undeclared.contrast_test("group", weights, alternative="greater")
    with pytest.raises(DataError, match="success="):
        undeclared.restrict("group: trained > control")
    declared = anovaBF("y ~ group", data, success=labels[0])
    by_label, by_yes = (
        result.contrast_test("group", weights, alternative="greater")["bf"][0]
        for result in (declared, anovaBF("y ~ group", make_accuracy(("yes", "no"))))
    )
    assert by_label == by_yes > 100


@pytest.mark.parametrize(("success", "verb"), [(None, "fell"), ("correct", "rose")])
def test_reports_and_tables_name_success_level(success, verb):
    result = generalTestBF("y ~ group + x", make_accuracy(("correct", "error")), success=success)
    level = success or "error"
    text = " ".join(result.report().split())
    assert f"the logit of the probability that y is {level} {verb} by" in text
    assert f"The estimated probability that y is {level} was higher" in text
    for table in (result.means(), result.slopes("x"), result.effects(), result.descriptives()):
        assert f"P(y = {level})" in repr(table)


def test_success_must_be_level_of_binary_response():
    data = make_accuracy(("correct", "error"))
    with pytest.raises(BayesFactorError, match="Did you mean 'correct'"):
        anovaBF("y ~ group", data, success="Correct")
    with pytest.raises(DataError, match="read as gaussian"):
        anovaBF("x ~ group", data, success=1)
    table = many_outcomes("~ group", data, ["y"], success="correct")
    assert table["log_bf"][0] == pytest.approx(anovaBF("y ~ group", data).log_bf[0], abs=0.03)


def test_polars_enum_orders_contingency_table():
    data = pl.from_pandas(make_accuracy(("correct", "error")))
    data = data.cast({"y": pl.Enum(["error", "correct"])})
    options = {"sampleType": "jointMulti", "alternative": "greater"}
    by_columns = contingencyTableBF(data["group"], y=data["y"], **options)
    assert (
        by_columns.log_bf[0] == contingencyTableBF("group ~ y", data=data, **options).log_bf[0] > 5
    )


def test_unordered_arrow_dictionary_is_sorted_as_text():
    data = make_accuracy(("correct", "error"))
    expected = ttestBF("x ~ group", data, alternative="less").log_bf[0]
    for rows in (data, data[::-1]):
        table = pa.table({"x": rows["x"], "group": pa.array(rows["group"]).dictionary_encode()})
        assert ttestBF("x ~ group", table, alternative="less").log_bf[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    "labels",
    [
        ["1/8 dose", "1/4 dose", "1/2 dose"],
        ["1:1000", "1:100", "1:10"],
        ["1:40", "1:20", "1:10"],
        ["1 in 1000", "1 in 100", "1 in 10"],
        ["1/2 dose", "1 dose", "2 doses"],
    ],
)
def test_fractions_against_their_numerals_state_no_order(labels):
    assert read_factor(labels, "dose").order is LevelOrder.SORTED
    assert read_factor(pd.Categorical(labels, labels), "dose").order is LevelOrder.DECLARED


@pytest.mark.parametrize(
    "labels",
    [
        ["1/4", "2/4", "3/4"],
        ["1:1", "2:1", "10:1"],
        ["9:15", "9:30", "9:45"],
        ["1:00", "1:15", "1:30"],
        ["9:30", "10:30", "11:30"],
        ["2019/20", "2020/21", "2021/22"],
        ["1/1/2020", "1/2/2020", "1/3/2020"],
    ],
)
def test_increasing_fractions_times_and_dates_state_an_order(labels):
    factor = read_factor(labels[::-1], "dose")
    assert (list(factor.levels), factor.order) == (labels, LevelOrder.STATED)
