"""Low-precision floats, missing-value codes, extra header rows and other libraries' dtypes."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bayesfactor_py import (
    DataError,
    anovaBF,
    contingencyTableBF,
    correlation_matrix,
    correlationBF,
    generalTestBF,
    many_outcomes,
    multinomial_test,
    rank_test,
    regressionBF,
    ttestBF,
    variance_test,
)

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"g": ["a", "b"] * 40, "x": RNG.normal(size=80), "y": RNG.normal(size=80)})


def test_rejects_float32_ids_beyond_integer_precision():
    ids = np.repeat(np.arange(20240001, 20240013), 2).astype(np.float32)
    with pytest.raises(DataError, match="labels may have merged"):
        anovaBF("y ~ g + s", DATA[:24].assign(s=ids), "s")


def test_float32_decimals_keep_ties_and_labels():
    values = np.array([0.4, 0.6, 0.6, 0.6, 0.7, 0.3, 0.7, 0.6, 0.4, 0.8])
    assert float(rank_test(values.astype(np.float32), mu=0.5)) == float(rank_test(values, mu=0.5))
    data = DATA.assign(dose=np.float32([0.1, 0.3] * 40))
    for rows in (data, data.astype({"dose": "category"}), data.astype({"dose": "Float32"})):
        assert anovaBF("y ~ dose", rows).means()["dose"].tolist() == ["0.1", "0.3"]


def test_float32_differences_tie_within_rounding_error():
    steps = RNG.integers(-2, 4, 80) / 3
    expected = rank_test(DATA["x"] + steps, DATA["x"], paired=True)
    actual = rank_test(np.float32(DATA["x"] + steps), np.float32(DATA["x"]), paired=True)
    assert float(actual) == pytest.approx(float(expected))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: regressionBF("line ~ x", data), "perfectly"),
        (lambda data: generalTestBF("shifted ~ g + x", data), "perfectly"),
        (lambda data: regressionBF("y ~ x + line", data), "collinear"),
        (lambda data: correlationBF("line ~ x", data), "perfect"),
        (lambda data: correlationBF("y ~ line", data, partial="x"), "determine x"),
        (lambda data: ttestBF(data["moved"], data["x"], paired=True), "constant|vary"),
    ],
)
def test_rejects_exact_relation_at_any_precision(dtype, call, message):
    data = DATA.eval("line = 100 + x/3").eval("moved = x + 1/3").eval("shifted = x/7 + (g == 'a')")
    with pytest.raises(DataError, match=message):
        call(data.astype(dict.fromkeys(data.columns[1:], dtype)))


def test_batch_calls_flag_exact_float32_relation():
    data = DATA.eval("line = 100 + x/3").astype(dict.fromkeys(["x", "y", "line"], np.float32))
    with pytest.warns(UserWarning, match="could not be"):
        outcomes = many_outcomes("~ x", data, ["y", "line"]).query("kind == 'model'")
    with pytest.warns(UserWarning, match="could not be"):
        pairs = correlation_matrix(data[["x", "y", "line"]])
    assert outcomes["bf"].isna().tolist() == [False, True]
    assert pairs["bf"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("code", [-99, 9, 999])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (1, 5), (1, 7)])
@pytest.mark.parametrize("family", [None, "ordinal"])
def test_rejects_missing_value_code_in_response(code, low, high, family):
    values = np.random.default_rng(0).integers(low, high + 1, 80)
    values[[3, 40]] = code
    with pytest.raises(DataError, match=f"the value {code} in row 3"):
        anovaBF("y ~ g", DATA.assign(y=values), family=family)


@pytest.mark.parametrize(
    "call",
    [
        lambda data: ttestBF("rating ~ g", data),
        lambda data: ttestBF(data["rating"][:40], data["rating"][40:]),
        lambda data: rank_test("rating ~ g", data),
        lambda data: correlationBF(data["y"], data["rating"]),
        lambda data: correlation_matrix(data[["y", "rating"]]),
        lambda data: regressionBF("y ~ rating", data),
    ],
)
def test_all_tests_reject_missing_value_code(call):
    ratings = np.r_[-99, np.random.default_rng(0).integers(1, 6, 79)]
    with pytest.raises(DataError, match="the value -99 in row 0"):
        call(DATA.assign(rating=ratings))


def test_poisson_counts_are_not_flagged_as_missing_value_codes():
    rng = np.random.default_rng(0)
    counts = np.hstack([rng.poisson(mean, (80, 100)) for mean in (0.5, 2, 3, 5)])
    assert (many_outcomes("~ g", DATA, counts)["problem"] == "").all()


@pytest.mark.parametrize(
    "call",
    [
        lambda data: contingencyTableBF("Q1 ~ Q2", "jointMulti", data=data),
        lambda data: contingencyTableBF(data[["Q1", "Q2"]], "jointMulti"),
        lambda data: multinomial_test(data["Q1"]),
        lambda data: ttestBF("Q3 ~ Q1", data),
    ],
)
def test_rejects_qualtrics_header_rows(call):
    ids = ",".join(f'"{{""ImportId"":""QID{number}""}}"' for number in (1, 2, 3))
    text = f"Q1,Q2,Q3\nSmoker?,Sex?,Age?\n{ids}\n" + "yes,f,20\nno,m,31\nno,f,44\n" * 5
    with pytest.raises(DataError, match=r"skiprows=\[1, 2\]"):
        call(pd.read_csv(io.StringIO(text)))
    assert len(call(pd.read_csv(io.StringIO(text), skiprows=[1, 2]))) == 1


@pytest.mark.parametrize("test", [ttestBF, rank_test, variance_test])
def test_arrow_dictionary_nulls_are_missing(test):
    values = [None if index % 4 == 0 else value for index, value in enumerate(DATA["x"])]
    encoded = pa.array(values).dictionary_encode()
    for column in (encoded, pa.chunked_array([encoded])):
        assert float(test(column, DATA["y"])) == float(test(values, DATA["y"]))


@pytest.mark.parametrize(
    "data",
    [
        pa.table(pl.from_pandas(DATA).cast({"g": pl.Categorical})),
        pl.from_pandas(DATA).with_columns(g=(pl.col("g") == "b").cast(pl.Int128)),
        DATA.assign(
            g=pd.arrays.ArrowExtensionArray(pa.array(DATA["g"].tolist(), pa.string_view()))
        ),
    ],
)
def test_reads_uncommon_label_dtypes(data):
    assert float(anovaBF("y ~ g", data)) == float(anovaBF("y ~ g", DATA))


@pytest.mark.parametrize("column", [pl.struct("x", "y"), pl.concat_arr("x", "y")])
@pytest.mark.parametrize("formula", ["y ~ nested", "nested ~ g"])
def test_rejects_nested_polars_dtypes(column, formula):
    with pytest.raises(DataError, match="'nested'"):
        generalTestBF(formula, pl.from_pandas(DATA).with_columns(nested=column))


def test_reads_outcomes_from_arrow_table():
    outcomes = DATA[["x", "y"]]
    assert many_outcomes("~ g", DATA, pa.table(outcomes)).equals(
        many_outcomes("~ g", DATA, outcomes)
    )


@pytest.mark.parametrize("convert", [lambda t: t, lambda t: t - t[0], lambda t: t.astype(str)])
def test_rejects_high_cardinality_timestamp(convert):
    times = convert(pd.date_range("2024-01-01", periods=80, freq="7h"))
    with pytest.raises(DataError, match=r"80 distinct dates or times.*total_seconds"):
        generalTestBF("y ~ when", DATA.assign(when=times))


def insert_code(values, code):
    return np.where(np.isin(np.arange(len(values)), [3, 40]), code, values)


@pytest.mark.parametrize(
    ("values", "code"),
    [
        *((DATA["x"], code) for code in (-999, -99, 999)),
        (np.resize(np.arange(18, 60), 80), 999),
        (np.resize(np.arange(1, 5.1, 0.25), 80), 99),
    ],
)
@pytest.mark.parametrize("formula", ["coded ~ y", "y ~ coded"])
def test_rejects_code_far_from_continuous_values(values, code, formula):
    with pytest.raises(DataError, match=f"the value {code} in row 3"):
        generalTestBF(formula, DATA.assign(coded=insert_code(values, code)))


def test_rejects_rare_minus_one_in_binary_response():
    data = DATA.assign(y=insert_code(DATA["y"] > 0, -1))
    with pytest.raises(DataError, match="the value -1 in row 3"):
        anovaBF("y ~ g", data)
    assert np.isfinite(anovaBF("y ~ g", data, family="gaussian").log_bf).all()
    assert np.isfinite(anovaBF("y ~ g", DATA.assign(y=np.resize([-1, 0, 0, 1, 1], 80))).log_bf)


@pytest.mark.parametrize("code", [-99, 9, 999])
@pytest.mark.parametrize(
    "call",
    [
        lambda data: anovaBF("y ~ group", data),
        lambda data: generalTestBF("y ~ C(group)", data),
        lambda data: contingencyTableBF("g ~ group", "jointMulti", data=data),
        lambda data: multinomial_test("~ group", data=data),
    ],
)
def test_rejects_code_in_numeric_labels_unless_categorical(call, code):
    data = DATA.assign(group=insert_code(np.repeat([1, 2], 40), code))
    with pytest.raises(DataError, match=f"the value {code} in row 3.*category"):
        call(data)
    assert np.isfinite(call(data.astype({"group": "category"})).log_bf).all()


@pytest.mark.parametrize("levels", [range(1, 121), [0, 1, 3, 9]])
def test_accepts_ids_and_doses_that_equal_codes(levels):
    labels = np.resize(levels, 241)
    assert np.isfinite(contingencyTableBF(labels, "poisson", y=np.arange(241) % 2).log_bf).all()


@pytest.mark.parametrize(
    "values",
    [
        [0] * 20 + [1] * 10 + [2, 2, 3, 5, 8, 13, 99],
        [*range(10, 40), 55, 70, 120, 999],
        [*range(300, 600, 10), 999, 999],
        [100] * 20 + [99, 98, 97],
    ],
)
def test_accepts_skewed_values_that_equal_codes(values):
    assert ttestBF(values).log_bf == pytest.approx(ttestBF(np.array(values) / 1000).log_bf)


@pytest.mark.parametrize(
    ("computed", "exact"),
    [
        (0.1 + 0.2, 0.3),
        (10.1 - 10, 0.1),
        (1 - 2 / 3, 1 / 3),
        (0.1 * 3 * 10, 3),
        (0.1 + 0.2 - 0.3, 0),
    ],
)
def test_float_levels_equal_up_to_rounding_are_one_level(computed, exact):
    actual = anovaBF("y ~ dose", DATA.assign(dose=[computed, exact, 0.5, 0.5] * 20))
    expected = anovaBF("y ~ dose", DATA.assign(dose=["a", "a", "b", "b"] * 20))
    assert actual.log_bf == pytest.approx(expected.log_bf)
