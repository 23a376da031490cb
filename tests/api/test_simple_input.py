"""Input forms of the simple tests, and R's odds and probability objects."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import bayesfactor_py as bf
from bayesfactor_py import BayesFactorError, contingencyTableBF, correlationBF, ttestBF
from tests.helpers import load_test_data

X = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
Y = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]


def make_long_data():
    return pd.DataFrame({"extra": X + Y, "drug": np.repeat([1, 2], 10), "id": [*range(10)] * 2})


def assert_same_log_bf(actual, expected):
    np.testing.assert_allclose(actual.log_bf, expected.log_bf, atol=1e-9)


def test_labels_match_r():
    result = ttestBF(X, mu=0.5, nullInterval=(np.inf, 0))
    assert result.labels == ["Alt., r=0.707 0<d<Inf", "Alt., r=0.707 !(0<d<Inf)"]
    assert result.denominator == "Null, mu = 0.5"
    assert (
        result["Alt., r=0.707 0<d<Inf"].log_bf == ttestBF(X, mu=0.5, alternative="greater").log_bf
    )
    assert len(ttestBF(X, nullInterval=(-np.inf, np.inf))) == 1
    assert bf.proportionBF(3, 9, 0.5, alternative="less").labels == ["Alt., p0=0.5, r=0.5 0<p<0.5"]
    assert ttestBF(X, prior=stats.norm(0.3, scale=0.1)).labels == [
        "Alt., prior=norm(0.3, scale=0.1)"
    ]


def test_formula_input_equals_vector_input():
    data = make_long_data().sample(frac=1, random_state=0)
    assert_same_log_bf(
        ttestBF("extra ~ drug", data, alternative="less"), ttestBF(X, Y, alternative="less")
    )
    assert_same_log_bf(ttestBF(formula="extra ~ 1", data=data, mu=1), ttestBF(X + Y, mu=1))
    paired = ttestBF(X, Y, paired=True, alternative="less")
    for formula, frame in [("extra ~ drug", data), ("extra ~ drug + id", pd.concat([data, data]))]:
        assert_same_log_bf(
            ttestBF(formula, frame, whichRandom="id", paired=True, alternative="less"), paired
        )
    incomplete = ttestBF("extra ~ drug", make_long_data()[1:], whichRandom="id")
    assert_same_log_bf(incomplete, ttestBF([np.nan, *X[1:]], Y, paired=True))
    assert "9 pairs by id, 1 - 2; 1 without both levels left out" in repr(incomplete)


@pytest.mark.parametrize(
    "convert",
    [
        tuple,
        lambda v: np.ma.masked_equal([*v, 99], 99),
        pd.Series,
        pl.Series,
        lambda v: pd.Series([*v, None], dtype="Float64"),
    ],
)
def test_accepts_any_vector_type(convert):
    assert_same_log_bf(ttestBF(convert(X), convert(Y)), ttestBF(X, Y))
    assert_same_log_bf(correlationBF(convert(X), convert(Y)), correlationBF(Y, X))


def make_dictionary_column(values):
    """Return `values` as a dictionary-encoded column of an Arrow table."""
    return pa.table({"column": pa.array(values).dictionary_encode()})["column"]


COLUMN_CONSTRUCTORS = [
    pl.Series,
    pa.array,
    lambda v: pa.chunked_array([v[:-1], v[-1:]]),
    make_dictionary_column,
]


@pytest.mark.parametrize("convert", COLUMN_CONSTRUCTORS)
def test_association_tests_drop_polars_and_arrow_nulls(convert):
    assert_same_log_bf(
        correlationBF(convert([None, *X[1:]]), convert([*Y[:-1], None])),
        correlationBF(X[1:9], Y[1:9]),
    )
    first, second = convert([*"uuuvvv", None, "u"]), convert([*"ppqqqqp", None])
    expected = contingencyTableBF([[2, 1], [0, 3]], "poisson")
    assert_same_log_bf(contingencyTableBF(first, "poisson", y=second), expected)
    assert_same_log_bf(
        bf.proportionBF(convert([3, 4]), convert([9, 8]), 0.3), bf.proportionBF(7, 17, 0.3)
    )
    with pytest.raises(BayesFactorError, match="nan at position 1"):
        bf.proportionBF(convert([3, None]), 9, 0.3)


@pytest.mark.parametrize("convert", COLUMN_CONSTRUCTORS[:3])
def test_t_test_drops_polars_and_arrow_nulls(convert):
    x, y = convert([None, *X[1:]]), convert(Y)
    assert_same_log_bf(ttestBF(x, y), ttestBF(X[1:], Y))
    assert_same_log_bf(ttestBF(x, y, paired=True), ttestBF(np.subtract(X, Y)[1:]))
    assert_same_log_bf(
        bf.meta_ttestBF(convert([2.0, 1.0]), convert([20, 30])), bf.meta_ttestBF([2, 1], [20, 30])
    )


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_log_bf_invariant_to_scale(factor):
    x = np.array(X) * factor
    assert_same_log_bf(ttestBF(x), ttestBF(X))
    assert_same_log_bf(correlationBF(x, Y), correlationBF(X, Y))


def test_ignores_unused_levels():
    data = load_test_data("chickwts", ["feed"]).query("feed in ['casein', 'soybean']")
    assert_same_log_bf(
        ttestBF("weight ~ feed", data), ttestBF("weight ~ feed", data.astype({"feed": str}))
    )
    data["heavy"] = data["weight"] > 280
    expected = contingencyTableBF(pd.crosstab(data["feed"].astype(str), data["heavy"]), "poisson")
    with_empty_rows = data.groupby(["feed", "heavy"], observed=False).size().unstack()
    assert len(with_empty_rows) == 6
    assert_same_log_bf(contingencyTableBF(with_empty_rows, "poisson"), expected)
    assert_same_log_bf(contingencyTableBF(data[["feed", "heavy"]], "poisson"), expected)
    assert_same_log_bf(contingencyTableBF(data["feed"], "poisson", y=data["heavy"] * 1), expected)


def test_race_dolls_matches_reference_value():
    dolls = bf.datasets.load("race_dolls")
    assert float(contingencyTableBF(dolls, "indepMulti", "cols")) == pytest.approx(1.814856)


@pytest.mark.parametrize("convert", [list, np.array, pd.DataFrame])
def test_drops_empty_rows_and_columns(convert):
    table = np.array([[20, 5], [8, 17], [0, 0]])
    for counts, note in [(table, "empty row"), (table.T, "empty column")]:
        result = contingencyTableBF(convert(counts), "jointMulti")
        assert_same_log_bf(result, contingencyTableBF(table[:2], "jointMulti"))
        assert float(result) == pytest.approx(171.5, abs=0.05)
        assert "2×2 table" in repr(result)
        assert note in repr(result)
    assert "Only one row" in repr(contingencyTableBF(convert(table[1:]), "jointMulti"))


@pytest.mark.parametrize("plan", ["poisson", "indepMulti"])
def test_large_table_posterior_has_bounded_memory_overhead(plan):
    result = contingencyTableBF(np.ones((100, 100)), plan, "rows")
    for model in (result, 1 / result):
        tracemalloc.start()
        draws = model.posterior(iterations=1000)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8 * len(draws) * len(draws.columns) + 25e6
    with pytest.raises(bf.TooLargeError, match="100×100 table"):
        result.posterior(iterations=10**9)


def test_repr_encodes_in_cp1252():
    for result in [
        ttestBF(X, Y, nullInterval=(-np.inf, -0.2)),
        ttestBF("extra ~ drug", make_long_data(), whichRandom="id"),
        bf.meta_ttestBF([-1, 2], 20, prior=stats.norm(-0.3, 1)),
        correlationBF(X, Y, alternative="less"),
        bf.proportionBF(3, 9, 0.5),
        contingencyTableBF([[20, 5], [8, 17], [0, 0]], "poisson"),
    ]:
        assert repr(result).encode("cp1252").decode("cp1252") == repr(result)


RNG = np.random.default_rng(0)
TWO_CODES, THREE_CODES = np.repeat([1.0, 2], 15), np.repeat([0.0, 1, 2], 10)
MEASUREMENTS, RATINGS = RNG.normal(size=30), RNG.integers(1, 4, 30)


@pytest.mark.parametrize(
    ("outcome", "codes"),
    [
        (make_long_data()["extra"], make_long_data()["drug"]),
        (RATINGS, TWO_CODES),
        (RATINGS, RNG.permutation(TWO_CODES - 1)),
        (RATINGS, THREE_CODES + 1),
        (RATINGS, np.tile([1, 2], 15)),
        (RATINGS > 1, TWO_CODES - 1),
        (MEASUREMENTS, np.r_[np.nan, np.nan, RNG.permutation(TWO_CODES)[2:]]),
        (RATINGS, np.r_[99, TWO_CODES[1:]]),
        (MEASUREMENTS, RNG.integers(1, 4, 30)),
        (RNG.integers(300, 900, 30), RNG.permutation(THREE_CODES)),
        (MEASUREMENTS, np.repeat([10, 20], [4, 26])),
    ],
)
def test_warns_when_sample_resembles_group_code(outcome, codes):
    with pytest.warns(UserWarning, match="^y .*group code.*formula") as caught:
        ttestBF(outcome, codes)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="^x .*group code"):
        ttestBF(codes, outcome)


@pytest.mark.parametrize("n", [8, 20, 100])
def test_group_code_warning_has_low_false_positive_rate(n):
    rng = np.random.default_rng(n)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(60):
            for trial_count in (2, 4, 6):
                ttestBF(
                    1 + rng.binomial(trial_count, 0.5, n), 1 + rng.binomial(trial_count, 0.7, n)
                )
            ttestBF(rng.poisson(0.7, n), rng.poisson(1.5, n))
            ttestBF(np.sort(rng.integers(1, 4, n)), np.sort(rng.integers(1, 4, n)))
    assert len(caught) <= 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ttestBF([1.0]), "no degrees of freedom"),
        (lambda: ttestBF([1.0], [2.0]), "no degrees of freedom"),
        (lambda: ttestBF([], [1, 2, 3]), "'x' has no values"),
        (lambda: ttestBF([0.1] * 5), "constant"),
        (lambda: ttestBF(np.array(X) + 0.1, X, paired=True), "constant"),
        (lambda: ttestBF([1, np.inf, 2]), "infinite"),
        (lambda: ttestBF(X, ["a", "b"] * 5), "formula"),
        (lambda: ttestBF(X, Y[1:], paired=True), "10 values and y has 9"),
        (lambda: ttestBF(pd.Series(X), pd.Series(Y)[::-1], paired=True), "different orders"),
        (lambda: correlationBF(pd.Series(X)[1:], pd.Series(Y)[:-1]), "some missing"),
        (lambda: bf.ttest_tstat(2, 9, alternative="less", complement=True), "needs a nullInterval"),
        (
            lambda: contingencyTableBF(make_long_data()[["drug", "drug"]].drop(3), "poisson"),
            "look like codes",
        ),
        (lambda: ttestBF("extra ~ drug", make_long_data(), paired=True), "whichRandom"),
        (lambda: ttestBF("extra ~ drug", make_long_data(), whichRandom="ID"), "Did you mean 'id'"),
        (lambda: ttestBF("extra ~ id", make_long_data()), "two levels, but 'id' has 10"),
        (lambda: ttestBF(X, nullInterval=(1, 1)), "two different numbers"),
        (lambda: ttestBF(X, nullInterval=(0, 1), alternative="less"), "not both"),
        (lambda: ttestBF(X, prior=stats.norm), "frozen"),
        (lambda: ttestBF(X, prior=stats.uniform(), alternative="less"), "no mass"),
        (lambda: ttestBF(X, rscael=1), "Did you mean 'rscale'"),
        (lambda: ttestBF(X, method="laplace", n_jobs=7), "Unknown argument.*'method'"),
        (lambda: ttestBF(X, n_jobs=7), "Unknown argument.*'n_jobs'"),
        (lambda: ttestBF(X, prior=stats.poisson(2)), "continuous"),
        (lambda: ttestBF(X, prior=stats.Normal), "frozen"),
        (lambda: correlationBF([1, 2, None], [1, 3, 2]), "3 complete pairs"),
        (lambda: correlationBF(X, [1] * 10), "x is constant"),
        (lambda: correlationBF(X, Y, nullInterval=(0, 2)), "from -1 to 1"),
        (lambda: bf.proportionBF(11, 10, 0.5), "at most N"),
        (lambda: bf.proportionBF(0.6, 10, 0.5), "whole number"),
        (lambda: bf.proportionBF(6, 10, 50), "below 1"),
        (lambda: bf.ttest_tstat([1, np.nan], 10), "nan at position 1"),
        (lambda: bf.ttest_tstat(1, 1), "degrees of freedom"),
        (lambda: bf.meta_ttestBF([1, 2], [10, 20, 30]), "shapes"),
        (lambda: bf.linearReg_R2stat(10, 2, 45), "proportion"),
        (lambda: contingencyTableBF([[1.5, 2], [3, 4]], "poisson"), "whole number.*1.5"),
        (lambda: contingencyTableBF([[1, 2], [3, 4]], "indepMulti"), "fixedMargin"),
        (lambda: contingencyTableBF([[1, 2, 3], [3, 4, 5]], "hypergeom"), "2×2"),
        (lambda: contingencyTableBF([[1, 2], [3, 4]], "poisson", None, 0.5), "1 or more"),
        (
            lambda: contingencyTableBF(make_long_data()[["drug", "drug"]], "poisson"),
            "look like codes",
        ),
        (
            lambda: contingencyTableBF(
                pd.crosstab(make_long_data()["drug"], make_long_data()["id"], margins=True),
                "poisson",
            ),
            "totals",
        ),
    ],
)
def test_rejects_invalid_arguments(call, message):
    with pytest.raises(BayesFactorError, match=message):
        call()


def test_rejects_ratio_of_results_on_different_data():
    with pytest.raises(BayesFactorError, match="different data"):
        ttestBF(X) / ttestBF(Y)


def test_odds_and_probability_objects_match_model_probabilities(paper):
    weights = np.arange(1.0, 19)
    odds = bf.newPriorOdds(paper, odds=weights) * paper
    assert "Posterior odds" in repr(odds)
    np.testing.assert_allclose(bf.extractOdds(odds, onlyodds=True), weights * paper.bf)
    probabilities = bf.as_BFprobability(odds)
    assert probabilities.labels[-1] == "s"
    np.testing.assert_allclose(np.exp(probabilities.log_probabilities), probabilities.probabilities)
    expected = paper.probabilities([*weights, 1])["posterior"]
    np.testing.assert_allclose(bf.extractProbabilities(probabilities)["probs"], expected)
    with_p = bf.filterBF(probabilities, r"\bp\b")
    assert with_p.sum() == pytest.approx(expected.filter(like="p").sum())
    assert (with_p / 1).sum() == pytest.approx(1)
    assert probabilities[:5][:4].sum() == pytest.approx(expected.iloc[:4].sum())
    assert bf.as_BFprobability(odds, normalize=0.5).sum() == pytest.approx(0.5)
    for invalid_call in (
        lambda: odds * paper,
        lambda: bf.newPriorOdds(paper) * paper.sort(),
        lambda: bf.filterBF(paper, "p"),
    ):
        with pytest.raises(BayesFactorError):
            invalid_call()


@pytest.mark.parametrize(
    "call",
    [
        lambda values, n: bf.meta_ttestBF(values, n),
        lambda values, n: bf.ttest_tstat(values, n),
        lambda values, n: bf.ttest_tstat(values, 20, n),
        lambda values, n: bf.ttest_tstat(values.to_frame().T, n),
        lambda values, n: bf.correlation_rstat(values / 10, n),
        lambda values, n: bf.oneWayAOV_Fstat(values, n, 3),
        lambda values, n: bf.linearReg_R2stat(n, 2, values / 10),
        lambda values, n: bf.proportionBF(values, n, 0.5),
    ],
)
def test_rejects_parallel_series_in_different_orders(call):
    values = pd.Series({"a": 2, "b": 3, "c": 1})
    sizes = pd.Series({"c": 200, "b": 20, "a": 10})
    with pytest.raises(BayesFactorError, match="share index labels"):
        call(values, sizes)
    assert_same_log_bf(call(values, sizes[values.index]), call(values, [10, 20, 200]))


def test_design_matrix_rejects_rows_in_different_order():
    with pytest.raises(BayesFactorError, match="share index labels"):
        bf.nWayAOV(pd.Series(Y), pd.DataFrame({"x": X})[::-1], [0], [0.5])
