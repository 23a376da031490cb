"""Input frames with varied dtypes, missing values and data-entry errors."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bayesfactor_py import (
    BayesFactorError,
    DataError,
    anovaBF,
    datasets,
    generalTestBF,
    lmBF,
    nle_test,
    ttestBF,
)
from bayesfactor_py.design.categorical import read_factor
from bayesfactor_py.design.containers import InputTable
from bayesfactor_py.design.numeric import read_numeric_column
from tests.helpers import assert_results_agree, load_test_data


def fit_anova(data):
    return anovaBF("RT ~ shape*color + ID", data, whichRandom="ID")


def load_puzzles():
    return datasets.load("puzzles").astype({"ID": int, "shape": object, "color": object})


def pad_with_whitespace(data):
    return data.assign(
        shape=[f"{' ' * (i % 2)}{v}{chr(160) * (i % 3)}" for i, v in enumerate(data["shape"])]
    )


EQUIVALENT_CONVERSIONS = {
    "object": lambda d: d.astype(object),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "float32": lambda d: d.astype({"RT": "float32", "ID": "float32"}),
    "boolean": lambda d: d.assign(shape=d["shape"] == "round"),
    "nullable boolean": lambda d: d.assign(shape=(d["shape"] == "round").astype("boolean")),
    "numeric codes": lambda d: d.assign(shape=(d["shape"] == "round") * 0.5),
    "text ids": lambda d: d.astype({"ID": str}),
    "mixed ids": lambda d: d.assign(ID=[str(v) if i % 2 else v for i, v in enumerate(d["ID"])]),
    "unused level": lambda d: d.assign(
        shape=pd.Categorical(d["shape"], ["x", "square", "round"], True)
    ),
    "dates": lambda d: d.assign(
        shape=pd.to_datetime(d["shape"].map({"round": "2020-01-01", "square": "2021-01-01"}))
    ),
    "spaces": pad_with_whitespace,
    "spaces in a category": lambda d: pad_with_whitespace(d).astype({"shape": "category"}),
    "spaces in names": lambda d: d.rename(columns=lambda name: f" {name} "),
    "two ways to type an accent": lambda d: d.assign(
        shape=[v + ("é", "e\u0301")[i % 2] for i, v in enumerate(d["shape"])]
    ),
    "repeated index": lambda d: d.set_axis([0] * len(d)),
    "multi-level index": lambda d: d.set_index(["ID", "shape"], drop=False),
    "other odd columns": lambda d: pd.concat(
        [d, pd.DataFrame(np.nan, d.index, [0, 0, "x"])], axis=1
    ),
    "polars": pl.from_pandas,
    "lazy polars": lambda d: pl.from_pandas(d).lazy(),
    "polars categories": lambda d: pl.from_pandas(d).cast(
        {"shape": pl.Categorical, "color": pl.Enum(sorted(set(d["color"])))}
    ),
}


@pytest.mark.parametrize("transform", EQUIVALENT_CONVERSIONS.values(), ids=EQUIVALENT_CONVERSIONS)
def test_result_invariant_to_data_representation(transform):
    assert_results_agree(fit_anova(load_puzzles()), fit_anova(transform(load_puzzles())))


@pytest.mark.parametrize("column", ["RT", "shape", "ID"])
@pytest.mark.parametrize("missing_value", [None, np.nan, pd.NA, "", "  "], ids=repr)
def test_drops_rows_with_missing_values(column, missing_value):
    data = load_puzzles().astype({column: object})
    data.loc[[2, 30], column] = missing_value
    result = fit_anova(data)
    np.testing.assert_allclose(
        result.log_bf, fit_anova(load_puzzles().drop([2, 30])).log_bf, atol=0.003
    )
    assert "46 rows used; 2 with missing values left out" in repr(result)


def test_polars_nulls_and_nans_are_both_missing():
    data = pl.from_pandas(load_puzzles()).cast({"RT": pl.Float64})
    data[0, "RT"], data[1, "RT"], data[2, "shape"] = None, float("nan"), None
    assert "45 rows used" in repr(fit_anova(data))


def read_levels_and_labels(data, name="x"):
    factor = read_factor(InputTable(data).get_column(name), name)
    return factor.levels, [factor.levels[code] if code >= 0 else None for code in factor.codes]


ARROW_FRAMES = {
    "pyarrow": lambda table: table,
    "pandas on pyarrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
}


@pytest.mark.parametrize("frame", ARROW_FRAMES.values(), ids=ARROW_FRAMES)
@pytest.mark.parametrize("null_encoding", ["mask", "encode"])
def test_arrow_dictionary_nulls_are_missing(frame, null_encoding):
    chunks = [["a", None, "b"], ["c", "b", None]]
    column = pa.chunked_array(pa.array(chunk).dictionary_encode(null_encoding) for chunk in chunks)
    assert read_levels_and_labels(frame(pa.table({"x": column}))) == (
        ("a", "b", "c"),
        chunks[0] + chunks[1],
    )


def test_reads_numeric_dictionary_with_nulls_as_response():
    table = InputTable(pa.table({"y": pa.array([1.5, None, 2.5]).dictionary_encode()}))
    np.testing.assert_array_equal(read_numeric_column(table, "y"), [1.5, np.nan, 2.5])


TIMES = pd.DataFrame({"y": [1.0, 2, 3, 5, 6, 8], "x": ["pre"] * 3 + ["post"] * 3})


def make_categorical_times(ordered):
    return TIMES.astype({"x": pd.CategoricalDtype(["pre", "post"], ordered)})


@pytest.mark.parametrize(
    ("data", "ordered"),
    [
        (make_categorical_times(True), True),
        (pa.table(make_categorical_times(True)), True),
        (pa.table(make_categorical_times(False)), False),
        (pa.table(make_categorical_times(True)).to_pandas(types_mapper=pd.ArrowDtype), True),
        (pl.from_pandas(TIMES).cast({"x": pl.Enum(["pre", "post"])}), True),
        (pl.from_pandas(TIMES).lazy().cast({"x": pl.Enum(["pre", "post"])}), True),
    ],
)
def test_categories_keep_declared_order(data, ordered):
    assert InputTable(data).get_column("x").cat.ordered is ordered
    expected = ttestBF(TIMES["y"][:3].to_numpy(), TIMES["y"][3:], nullInterval=(0, np.inf))
    result = ttestBF("y ~ x", data, nullInterval=(0, np.inf))
    np.testing.assert_allclose(result.log_bf, expected.log_bf)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns, dtype=object),
        pa.table,
        lambda columns: pl.DataFrame(columns, {"x": pl.Categorical}),
    ],
)
def test_level_sort_ignores_case_and_accents(frame):
    levels, _ = read_levels_and_labels(frame({"x": ["Drug", "zinc", "control", "Éther", "fish"]}))
    assert levels == ("control", "Drug", "Éther", "fish", "zinc")


def test_letter_case_does_not_reverse_one_sided_test():
    data = TIMES.assign(x=["Drug"] * 3 + ["control"] * 3)
    expected = ttestBF([5, 6, 8], [1, 2, 3], alternative="greater")
    assert float(ttestBF("y ~ x", data, alternative="greater")) == pytest.approx(float(expected))


@pytest.mark.parametrize("frame", ARROW_FRAMES.values(), ids=ARROW_FRAMES)
@pytest.mark.parametrize("first_id", [2**60, 2**63])
def test_large_integer_ids_stay_distinct_with_nulls(frame, first_id):
    table = pa.table({"x": pa.array([first_id + 1, None, first_id], pa.uint64())})
    assert read_levels_and_labels(frame(table)) == (
        (str(first_id), str(first_id + 1)),
        [str(first_id + 1), None, str(first_id)],
    )


def test_rejects_large_ids_rounded_by_pandas():
    data = pd.read_csv(io.StringIO(f"x,y\n{2**60},1\n{2**60 + 1},2\n,3"))
    with pytest.raises(DataError, match=r"'x'.*merged.*dtype="):
        read_levels_and_labels(data)


def test_failing_lazy_column_raises_only_when_used():
    data = pl.from_pandas(load_puzzles()).lazy().with_columns(broken=pl.col("shape").cast(pl.Int64))
    assert_results_agree(fit_anova(load_puzzles()), fit_anova(data))
    with pytest.raises(DataError, match="cannot compute 'broken'"):
        anovaBF("broken ~ shape", data)


def test_lazy_frame_columns_stay_aligned():
    rows = pl.LazyFrame({"a": range(500), "b": range(500), "text": "x"})
    table = InputTable(rows.unique().with_columns(pl.col("text").cast(pl.Int64)))
    np.testing.assert_array_equal(read_numeric_column(table, "a"), read_numeric_column(table, "b"))


def make_dose_data(*text_cells):
    doses = [*text_cells, *["0", "10", "20"] * 12]
    return pd.DataFrame({"dose": doses, "y": np.sin(np.arange(len(doses)))})


@pytest.mark.parametrize("test", [anovaBF, generalTestBF])
@pytest.mark.parametrize(
    "cells",
    [["#DIV/0!"], ["#WERT!"] * 12, ["about 4"], ["<5", "<5"], ["1O", "n.d.", "tbc"], ["10,0"]],
)
def test_rejects_text_in_numeric_column(test, cells):
    with pytest.raises(DataError, match=f"'dose'.*'{cells[0]}'"):
        test("y ~ dose", make_dose_data(*cells))


def test_accepts_frequent_or_declared_text_level_among_numbers():
    common = make_dose_data(*["placebo"] * 5)
    assert_results_agree(anovaBF("y ~ dose", common), anovaBF("y ~ C(dose)", common))
    rare = make_dose_data("placebo")
    assert_results_agree(
        anovaBF("y ~ C(dose)", rare), anovaBF("y ~ dose", rare.astype({"dose": "category"}))
    )


def make_first_cell_setter(column, value):
    return lambda data: data.assign(**{column: [value, *data[column][1:]]})


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (make_first_cell_setter("shape", "Round"), r"'Round' and 'round'.*letter case"),
        (make_first_cell_setter("RT", "1,5"), r"'RT'.*'1,5'.*decimal="),
        (make_first_cell_setter("RT", np.inf), r"'RT'.*inf.*row 0.*NaN"),
        (make_first_cell_setter("shape", [1]), "'shape' holds lists"),
        (lambda d: d.assign(RT=0.1), "'RT' is constant"),
        (lambda d: d.assign(color="red"), "'color' has only one level"),
        (lambda d: d.assign(color=np.nan), "No complete rows: 'color'"),
        (lambda d: d[:0], "No complete rows"),
        (lambda d: d.assign(color=d.index / 7), r"'color' is numeric.*C\(color\).*generalTestBF"),
        (lambda d: d.assign(color=(d.index / 7).map("{:.2f}".format)), "numbers stored as text"),
        (lambda d: pd.concat([d, d["RT"]], axis=1), "More than one column is called 'RT'"),
        (lambda d: d.to_dict(), "DataFrame"),
        (make_first_cell_setter("ID", "#REF!"), "'ID' holds '#REF!'"),
        (make_first_cell_setter("shape", "nan"), "looks like a missing value"),
        (make_first_cell_setter("shape", "round."), "how they were typed"),
        (make_first_cell_setter("shape", "<b>round</b>&nbsp;"), "how they were typed"),
        (make_first_cell_setter("shape", "**round**"), "how they were typed"),
        (make_first_cell_setter("shape", "\x1b[32mround\x1b[0m"), "how they were typed"),
    ],
)
def test_data_error_states_cause_and_remedy(transform, message):
    with pytest.raises(DataError, match=message):
        fit_anova(transform(load_puzzles()))


def test_categorical_column_skips_label_checks():
    data = load_puzzles()
    data["shape"] = data["shape"].map({"round": "x", "square": "X"}).astype("category")
    assert_results_agree(fit_anova(load_puzzles()), fit_anova(data))


def test_rejects_covariate_stored_as_text():
    data = load_test_data("ToothGrowth")
    text = data.assign(dose=data["dose"].astype(str).str.replace(".", ","))
    with pytest.raises(DataError, match=r"'dose'.*'0,5'.*C\(dose\)"):
        generalTestBF("len ~ supp*dose", text)
    assert_results_agree(
        generalTestBF("len ~ supp*C(dose)", text), anovaBF("len ~ supp*dose", data)
    )


def test_rejects_undefined_transform():
    with pytest.raises(DataError, match=r"log\(RT-45\) is .* RT = 4"):
        lmBF("log(RT - 45) ~ shape", load_puzzles())


def test_result_and_input_frame_share_no_state():
    data = load_puzzles().astype({"RT": float})
    copy = data.copy()
    result = fit_anova(data)
    pd.testing.assert_frame_equal(data, copy)
    data.iloc[:24, 0] = 0.0
    np.testing.assert_array_equal(result.recompute().log_bf, fit_anova(copy).log_bf)
    assert result.posterior(0, 20).to_frame().equals(fit_anova(copy).posterior(0, 20).to_frame())


def test_printout_reveals_ids_reused_across_groups():
    data = datasets.load("less_than_five")
    assert "50 levels of s (within: d; between: a)" in repr(anovaBF("rt ~ a*d + s", data, "s"))
    data["s"] = data.groupby("a", observed=True)["s"].transform(lambda s: pd.factorize(s)[0])
    assert "25 levels of s (within: a, d)" in repr(anovaBF("rt ~ a*d + s", data, "s"))


def test_dataset_descriptions_cite_source():
    for name in datasets.names():
        assert len(datasets.load(name)) > 1
        assert any(marker in datasets.describe(name) for marker in ["(19", "(20", "Simulated"])


CSV_ANALYSES = {
    "anovaBF": lambda data: anovaBF("score ~ group", data),
    "generalTestBF": lambda data: generalTestBF("score ~ group + rate", data),
    "ttestBF": lambda data: ttestBF("score ~ group", data),
    "nle_test": lambda data: nle_test("hits | tries ~ rate + group", data, "group"),
}
CSV_DATA = pd.DataFrame(
    {
        "score": [1.5, 2.25, 3.0, 2.5, 4.75, 5.5],
        "rate": [0.1, 0.3, 0.2, 0.25, 0.15, 0.35],
        "hits": [3, 9, 4, 12, 8, 15],
        "tries": 30,
        "group": ["früh"] * 3 + ["spät"] * 3,
    }
)
CSV = CSV_DATA.to_csv(index=False, lineterminator="\n")


@pytest.mark.parametrize("test", CSV_ANALYSES.values(), ids=CSV_ANALYSES)
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CSV.replace(",", " , "), None),
        ("\ufeff" + CSV.replace("\n", "\r\n"), None),
        (CSV.replace("\n", "\n,,,,\n"), None),
        (CSV.replace("\n", ",\n"), None),
        (CSV.replace(",", ";"), "sep=';'"),
        (CSV.replace(",", "\t"), "one column"),
        (CSV_DATA.to_csv(index=False, decimal=","), "decimal="),
        (CSV.replace("früh", "Früh", 1), "letter case"),
        (CSV.upper(), "Did you mean"),
        ("My study,,,,\n" + CSV, "title above its header"),
        (CSV + "19.5,0.2,51,180,Total\n", "row of totals"),
        (CSV.split("\n")[0], "No complete rows"),
    ],
)
def test_csv_variants_are_read_or_diagnosed(test, text, cause):
    data = pd.read_csv(io.StringIO(text))
    if cause is None:
        assert_results_agree(test(CSV_DATA), test(data))
    else:
        with pytest.raises(BayesFactorError, match=cause):
            test(data)


def test_accepts_non_string_column_names():
    data = load_puzzles().set_axis([0, 1, 2.5, ("a", "b")], axis=1)
    result = anovaBF("`0` ~ .", data, whichRandom=1)
    np.testing.assert_allclose(result.log_bf, fit_anova(load_puzzles()).log_bf)
    assert result["1 + 2.5"].labels == ["2.5 + 1"]


def test_accepts_names_with_spaces_dots_accents_and_colons():
    names = {"RT": "Zeit (ms)", "shape": "for:me", "color": "côté.1", "ID": "a + b"}
    data = load_puzzles().rename(columns=names)
    call = ("`Zeit (ms)` ~ `for:me`*côté.1 + `a + b`", data, "a + b")
    result = anovaBF(*call, rscaleEffects={"for:me": 0.5, "côté.1:`for:me`": 0.5})
    np.testing.assert_allclose(result.log_bf, fit_anova(load_puzzles()).log_bf)
    assert result["`a + b` + `for:me`"].labels == ["`for:me` + `a + b`"]
    assert result[0].restrict("`for:me`: round > square").bf[0] > 1
