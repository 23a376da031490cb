"""Every public call gives the same result for any library's containers.

The calls are captured from the docstring examples, so a new one is covered without being listed.
"""

import copy
import doctest
import inspect
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayesfactor_py
from bayesfactor_py import BayesFactorError, datasets
from tests.public_names import find_public_routines

FLOAT32_TOLERANCE = 2e-4  # float32 inputs have about seven significant digits
MIN_ROWS_TO_PERTURB = 8  # a shorter vector is a list of options or a table of counts
OPTION_PARAMETERS = {
    "nullInterval",
    "scales",
    "steps",
    "n",
    "threshold",
    "allocation",
    "prior_odds",
}
POSITIONAL_CALLS = {"predict", "proportionBF"}  # each row is a separate query or study
PRIMING = datasets.load("priming")[:288]  # six subjects
RATINGS = pd.Categorical.from_codes(
    np.arange(len(PRIMING)) ** 2 % 7 % 3, ["low", "mid", "high"], True
)
DATA = PRIMING.assign(rating=RATINGS, x=np.arange(len(PRIMING)) % 11 / 10).reset_index(drop=True)

# Alternative signatures of the calls that accept either vectors or a formula.
ALTERNATIVE_CALLS = [
    ("ttestBF", ("rt ~ prime + (1 | subject)", DATA), {"alternative": "less"}),
    ("ttestBF", (DATA["x"], DATA["rt"] / 1000), {"paired": True}),
    ("rank_test", ("rating ~ prime", DATA), {"alternative": "less"}),
    ("rank_test", (DATA["rating"],), {"mu": "mid"}),
    ("rank_test", (DATA["x"],), {"mu": 0.5}),
    ("variance_test", ("rt ~ prime", DATA), {"alternative": "less"}),
    ("correlationBF", (DATA["rt"], DATA["rating"]), {"kind": "kendall"}),
    ("correlationBF", (DATA["rt"], DATA["x"]), {"partial": DATA[["prime", "correct"]]}),
    ("correlationBF", ("rt ~ x", DATA), {"partial": "rating"}),
    (
        "contingencyTableBF",
        (DATA["prime"], "poisson"),
        {"y": DATA["correct"], "alternative": "less"},
    ),
    ("contingencyTableBF", (DATA[["prime", "rating"]], "poisson"), {}),
    ("multinomial_test", (DATA["rating"], [0.5, 0.3, 0.2]), {}),
    ("proportionBF", (DATA["correct"], DATA["correct"] * 0 + 1, 0.9), {}),
    ("meta_analysis", ("I(rt / 1000) | I(x + 0.1) ~ 1", DATA), {"labels": "subject"}),
    ("correlation_rstat", ([0.1, 0.3], [50, 20]), {}),
    ("linearReg_R2stat", ([50, 20], [2, 3], [0.1, 0.3]), {}),
    ("oneWayAOV_Fstat", ([2.5, 0.3], [20, 10], [3, 4]), {}),
    ("generalTestBF", ("rating ~ prime + x", DATA), {}),
    ("many_outcomes", ("~ prime", DATA, DATA[["rt", "x"]]), {}),
]


def capture_calls(owner, name, routine):
    """Return the arguments with which the docstring example of `routine` calls it."""
    calls = []

    def record_call(*arguments, **keywords):
        calls.append((routine, copy.copy(arguments), keywords))
        return routine(*arguments, **keywords)

    example = doctest.DocTestParser().get_doctest(routine.__doc__, {}, name, None, 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, record_call)
        namespace = {}
        for line in example.examples:
            exec(line.source, namespace)
    return calls


def convert_data_argument(name, value):
    """Return a DataFrame or Series if the argument holds data, and otherwise None."""
    if name == "self":
        return None
    if isinstance(value, pd.DataFrame) and value.index.dtype.kind == "i":
        return value.reset_index(drop=True)
    is_vector = isinstance(value, list | np.ndarray | pd.Series) and np.ndim(value) == 1
    is_labelled = isinstance(value, pd.Series) and value.index.dtype.kind != "i"
    if not is_vector or is_labelled or name in OPTION_PARAMETERS:
        return None
    column = pd.Series(value).reset_index(drop=True)
    is_names = isinstance(value, list) and not pd.api.types.is_numeric_dtype(column)
    return None if is_names else column


def declare_reversed_order(column):
    if not pd.api.types.is_string_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return column.astype(pd.CategoricalDtype(sorted(column.dropna().unique())[::-1], ordered=True))


def map_columns(data, function):
    if isinstance(data, pd.Series):
        return function(data)
    return pd.DataFrame({name: function(column) for name, column in data.items()})


def append_nulls(data):
    return data.reindex(range(len(data) + 2))


def shuffle_rows(data):
    return data.sample(frac=1, random_state=0).reset_index(drop=True)


def convert_to_arrow(data):
    if isinstance(data, pd.Series):
        return pa.array(data, from_pandas=True)
    return pa.table({name: convert_to_arrow(column) for name, column in data.items()})


def convert_to_polars(data):
    if isinstance(data, pd.DataFrame):
        return pl.DataFrame({name: convert_to_polars(column) for name, column in data.items()})
    values = data.astype(object).where(data.notna(), None).tolist()
    if isinstance(data.dtype, pd.CategoricalDtype):
        kind = pl.Enum(map(str, data.cat.categories)) if data.cat.ordered else pl.Categorical
        return pl.Series([value if value is None else str(value) for value in values], dtype=kind)
    return pl.Series(values)


def convert_to_arrow_backed(data):
    return map_columns(
        data, lambda column: pd.Series(pd.arrays.ArrowExtensionArray(convert_to_arrow(column)))
    )


def convert_to_float32(data):
    """Downcast numeric columns, except those that reach 2**24, where float32 loses integers."""

    def downcast_column(column):
        is_exact = column.dtype.kind in "if" and column.abs().max() < 2**24
        return column.astype(np.float32) if is_exact else column

    return map_columns(data, downcast_column)


def get_outcome(routine, bound, convert):
    """Return the labels and numeric values of a call's result, or the type of its exception."""
    converted = copy.copy(bound)
    converted.arguments = {
        name: value if (data := convert_data_argument(name, value)) is None else convert(data)
        for name, value in bound.arguments.items()
    }
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            result = routine(*converted.args, **converted.kwargs)
        except BayesFactorError as error:
            return type(error), np.zeros(0)
    if hasattr(result, "to_frame"):
        result = result.to_frame()
    if isinstance(result, pd.DataFrame):
        numbers = result.select_dtypes("number").drop(columns=["bf", "error"], errors="ignore")
        return (
            list(result.index),
            result.select_dtypes(exclude="number").to_numpy().tolist(),
        ), numbers
    if isinstance(result, bayesfactor_py.Statistic | np.ndarray):
        return None, np.asarray(getattr(result, "bf", result))
    if hasattr(result, "texts"):
        return [text.get_text() for text in result.texts], np.zeros(0)
    return result, np.zeros(0)


def assert_same_outcome(actual, expected, tolerance):
    assert actual[0] == expected[0]
    np.testing.assert_allclose(actual[1], expected[1], rtol=tolerance, atol=tolerance)


def get_data_lengths(bound):
    return [
        len(data)
        for item in bound.arguments.items()
        if (data := convert_data_argument(*item)) is not None
    ]


def return_unchanged(data):
    return data


def add_nulls_and_orders(data):
    return append_nulls(map_columns(data, declare_reversed_order))


@pytest.fixture(scope="module")
def calls():
    """Return each call that takes data, with its bound arguments."""
    captured = [call for entry in find_public_routines() for call in capture_calls(*entry)]
    captured += [(getattr(bayesfactor_py, name), *rest) for name, *rest in ALTERNATIVE_CALLS]
    bound = [
        (f, inspect.signature(f).bind(*arguments, **keywords))
        for f, arguments, keywords in captured
    ]
    return [(routine, arguments) for routine, arguments in bound if get_data_lengths(arguments)]


def test_captures_all_calls_that_require_data(calls):
    expected = {
        routine
        for _, _, routine in find_public_routines()
        for parameter in inspect.signature(routine).parameters.values()
        if parameter.name in ("data", "y", "counts", "outcomes")
        and parameter.default is parameter.empty
    }
    assert len(expected) >= 10
    assert expected <= {routine for routine, _ in calls}


@pytest.mark.parametrize("prepare", [return_unchanged, add_nulls_and_orders])
@pytest.mark.parametrize(
    "convert", [convert_to_polars, convert_to_arrow, convert_to_arrow_backed, convert_to_float32]
)
def test_result_invariant_to_container(calls, prepare, convert, subtests, pyplot):
    tolerance = FLOAT32_TOLERANCE if convert is convert_to_float32 else 1e-9
    for routine, bound in calls:
        with subtests.test(routine.__qualname__):
            expected = get_outcome(routine, bound, prepare)
            actual = get_outcome(routine, bound, lambda data: convert(prepare(data)))
            assert prepare is not return_unchanged or not isinstance(expected[0], type)
            assert_same_outcome(actual, expected, tolerance)


@pytest.mark.parametrize(
    "convert", [return_unchanged, convert_to_polars, convert_to_arrow, convert_to_float32]
)
def test_evidence_invariant_to_null_rows_and_row_order(calls, convert, subtests, pyplot):
    tolerance = FLOAT32_TOLERANCE if convert is convert_to_float32 else 1e-6
    for routine, bound in calls:
        has_row_data = min(get_data_lengths(bound)) >= MIN_ROWS_TO_PERTURB
        if has_row_data and routine.__name__ not in POSITIONAL_CALLS:
            with subtests.test(routine.__qualname__):
                expected = get_outcome(routine, bound, return_unchanged)
                actual = get_outcome(
                    routine, bound, lambda data: convert(shuffle_rows(append_nulls(data)))
                )
                assert_same_outcome(actual, expected, tolerance)
