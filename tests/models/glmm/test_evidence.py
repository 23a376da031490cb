"""Bayes factors and response parsing for binary and ordinal outcomes."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesfactor_py import (
    BayesFactorError,
    anovaBF,
    generalTestBF,
    lmBF,
    many_outcomes,
    regressionBF,
)
from tests.helpers import (
    assert_results_agree,
    load_reference_values,
    load_test_data,
    make_factor_grid,
)
from tests.oracles.glmm import compute_log_mean, sample_prior
from tests.oracles.repeated_measures import (
    ONE_FACTOR,
    RepeatedMeasuresDesign,
    compute_false_positive_rate,
    simulate_outcomes,
)

REFERENCE_ROWS = [(case, row) for case in load_reference_values("latent") for row in case["rows"]]


def fit_reference_row(case, row, **options):
    data = load_test_data(case["data"].removesuffix(".csv"), case["factors"])
    return lmBF(
        f"{case['response']} ~ {row['model']}", data, **_build_arguments(case, row), **options
    )


def _build_arguments(case, row):
    random = [name for name in case["args"].get("whichRandom", []) if name in row["model"]]
    return case["args"] | {"whichRandom": random}


@pytest.mark.parametrize(
    ("case", "row"), REFERENCE_ROWS, ids=[f"{c['id']}: {r['model']}" for c, r in REFERENCE_ROWS]
)
def test_log_bf_matches_reference_values(case, row):
    result = fit_reference_row(case, row)
    assert result.error[0] <= 0.01
    assert result.log_bf[0] == pytest.approx(row["log_bf"], abs=0.03)


@pytest.mark.slow
def test_errors_are_calibrated_and_meet_smaller_tolerance():
    fast_rows = [
        pair
        for pair in REFERENCE_ROWS
        if pair[0]["id"] in ("cbpp", "wine", "separation", "admissions")
    ]
    z_scores = []
    for case, row in fast_rows:
        for seed in range(6):
            result = fit_reference_row(case, row, seed=seed, tolerance=0.01 if seed else 0.002)
            assert seed or result.error[0] <= 0.002
            z_scores.append(
                (result.log_bf[0] - row["log_bf"]) / np.hypot(result.error[0], row["se"])
            )
    assert np.mean(np.abs(z_scores) < 3) >= 0.95
    assert 0.6 < np.std(z_scores) < 1.4


def simulate_small_dataset(category_count, seed, **levels):
    data = make_factor_grid(**levels)
    rng = np.random.default_rng(seed)
    return data.assign(y=rng.integers(category_count, size=len(data)), x=rng.normal(size=len(data)))


CROSSED_SCALES = {"a": 0.5, "s": 1, "i": 1, "s:a": 1, "i:a": 1}
BRUTE_FORCE_CASES = {
    "crossed, with slopes": (simulate_small_dataset(2, 1, s=3, i=2, a=2), CROSSED_SCALES, "logit"),
    "crossed ratings": (simulate_small_dataset(3, 2, s=3, i=2, a=2), CROSSED_SCALES, "probit"),
    "a covariate's slope": (
        simulate_small_dataset(3, 3, s=3, r=3),
        {"x": 2**-1.5, "s": 1, "s:x": 1},
        "logit",
    ),
    "nested": (simulate_small_dataset(2, 4, s=2, i=3, r=2), {"s": 1, "s:i": 1}, "logit"),
    "subjects with no failures": (
        make_factor_grid(s=5, a=2, r=2).assign(y=[1] * 16 + [0, 1, 0, 0]),
        {"a": 0.5, "s": 1, "s:a": 1},
        "probit",
    ),
    "separation": (make_factor_grid(a=2, r=6).assign(y=[0] * 6 + [1] * 6), {"a": 0.5}, "logit"),
    "separated ratings": (
        make_factor_grid(a=3, r=3).assign(y=np.arange(9) // 3),
        {"a": 0.5},
        "logit",
    ),
}


@pytest.mark.parametrize("name", BRUTE_FORCE_CASES)
def test_log_bf_matches_prior_sampling(name):
    data, scales, link = BRUTE_FORCE_CASES[name]
    random = [unit for unit in ("s", "i") if unit in data]
    expected, error = compute_log_mean(sample_prior(data, scales, random, link, 1_500_000)[1])
    result = lmBF("y ~ " + " + ".join(scales), data, random, family="ordinal", link=link)
    assert error < 0.04
    assert abs(result.log_bf[0] - expected) < 4 * np.hypot(error, result.error[0])


def expand_counts_to_trials(counts):
    rows = counts.loc[counts.index.repeat(counts["n"])]
    return rows.assign(y=(rows.groupby(level=0).cumcount() < rows["k"]).astype(int))


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
@pytest.mark.slow
def test_log_bf_invariant_to_binary_response_format(seed):
    rng = np.random.default_rng(seed)
    counts = make_factor_grid(s=8, a=2)
    counts["x"] = rng.normal(size=16)
    counts["n"] = rng.integers(5, 20, 16)
    counts["k"] = rng.binomial(counts["n"], 0.6)
    counts["wrong"] = counts["n"] - counts["k"]
    rows = expand_counts_to_trials(counts).sample(frac=1, random_state=seed)
    rows["answer"] = np.where(rows["y"], "correct", "incorrect")
    data_by_response = {"k | n": counts, "cbind(wrong, k)": counts, "y": rows, "answer": rows}
    first, *rest = (
        generalTestBF(f"{response} ~ a + x + s", data, "s", "top", tolerance=0.05)
        for response, data in data_by_response.items()
    )
    for other_result in rest:
        np.testing.assert_allclose(other_result.log_bf, first.log_bf, atol=1e-4)


def test_mean_unit_scales_only_random_slopes():
    counts = make_factor_grid(s=10, a=2).assign(
        n=16, k=np.random.default_rng(0).binomial(16, 0.7, 20)
    )
    table = anovaBF("k | n ~ a + s", counts, "s", effect_unit="mean")
    assert table.denominator == "s + s:a"
    explicit_models = [
        lmBF(f"k | n ~ {fixed}s + s:a", counts, "s", rscaleEffects={"s:a": 0.25})
        for fixed in ("a + ", "")
    ]
    assert_results_agree(table, explicit_models[0] / explicit_models[1])
    explicit_scale = anovaBF(
        "k | n ~ a + s", counts, "s", effect_unit="mean", rscaleEffects={"s:a": 0.25}
    )
    assert explicit_scale.log_bf == pytest.approx(table.log_bf)


@pytest.mark.slow
def test_random_slopes_control_false_positive_rate():
    design = RepeatedMeasuresDesign(12, ONE_FACTOR, 100, 0.6)
    data, y = simulate_outcomes(design, 40, 0.5, 2, np.random.default_rng(0))
    assert compute_false_positive_rate(design.compute_log_bf(data, y, tolerance=0.2)) <= 0.03
    assert (
        compute_false_positive_rate(
            design.compute_log_bf(data, y, tolerance=0.2, random_slopes=False)
        )
        > 0.2
    )


def test_family_is_inferred_from_response():
    wine = load_test_data("wine")
    labels = np.array(["awful", "poor", "fair", "good", "superb"])
    declared = [*labels[:2], "never chosen", *labels[2:]]
    wine["word"] = pd.Categorical(labels[wine["rating"] - 1], declared, ordered=True)
    numeric_result = anovaBF("rating ~ temp", wine, family="ordinal")
    labelled_result = anovaBF("word ~ temp", wine)
    assert labelled_result.log_bf == numeric_result.log_bf
    assert "unused and left out: never chosen" in str(labelled_result)
    assert "BFlinearModel" in str(anovaBF("rating ~ temp", wine))
    as_enum = pl.DataFrame({"word": pl.Series(list(wine["word"]), dtype=pl.Enum(declared))})
    assert (
        anovaBF("word ~ temp", as_enum.with_columns(temp=wine["temp"].to_numpy(str))).log_bf
        == labelled_result.log_bf
    )

    wine["liked"] = wine["rating"] > 2
    binary = anovaBF("liked ~ temp", wine)
    assert "P(liked = True)" in str(binary)
    assert "BFlinearModel" in str(anovaBF("liked ~ temp", wine, family="gaussian"))
    for column in (wine["liked"] + 1, wine["liked"].astype("boolean"), wine["liked"].astype(str)):
        assert anovaBF("liked ~ temp", wine.assign(liked=column)).log_bf == binary.log_bf
    with pytest.raises(BayesFactorError):
        binary / anovaBF("liked ~ temp", wine, family="gaussian")


def test_drops_rows_with_zero_or_missing_trials():
    cbpp = load_test_data("cbpp", ["period"])
    extended_data = pd.concat(
        [cbpp, cbpp[:1].assign(size=0, incidence=0), cbpp[:1].assign(size=np.nan)]
    )
    result = anovaBF("incidence | size ~ period", extended_data)
    assert result.log_bf == anovaBF("incidence | size ~ period", cbpp).log_bf
    assert "2 with missing values left out" in str(result)


@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        ("n | k", {}, "n is 5 in row 0 .* at most k"),
        ("n | n", {}, "constant .no failures"),
        ("I(k / n) | n", {}, "a whole number"),
        ("k | n", {"family": "gaussian"}, "Counts of trials are binomial"),
        ("k", {"family": "binomial"}, "needs two values, but 'k' has 3"),
        ("k", {"link": "probit"}, "link is for binary and ordered"),
        ("k", {"family": "binomail"}, "binomial"),
        ("same", {}, "constant .'yes'"),
        ("word", {"family": "ordinal"}, "ordered=True"),
    ],
)
def test_invalid_response_error_names_cause(response, options, message):
    data = make_factor_grid(a=2, r=3).assign(
        n=5, k=[1, 2, 3] * 2, same="yes", word=["low", "mid", "high"] * 2
    )
    with pytest.raises(BayesFactorError, match=message):
        anovaBF(f"{response} ~ a", data, **options)


def test_binary_regression_matches_reference_and_rejects_collinearity():
    births = load_test_data("birthwt")
    table = regressionBF("low ~ age + lwt", births)
    np.testing.assert_allclose(table[["lwt", "age + lwt"]].log_bf, [1.1571, 0.4976], atol=0.03)
    with pytest.raises(BayesFactorError, match="collinear"):
        regressionBF("low ~ age + twice", births.eval("twice = 2 * age"))


def test_many_outcomes_infers_family_per_outcome():
    wine = load_test_data("wine").eval("liked = rating > 2")
    wine["ordered"] = pd.Categorical(wine["rating"], ordered=True)
    names = ["rating", "liked", "ordered"]
    table = many_outcomes("~ temp*contact", wine, names).query("kind == 'model'")
    for name in names:
        expected = anovaBF(f"{name} ~ temp*contact", wine)
        rows = table.query("outcome == @name")
        errors = np.hypot(rows["error"], expected.error)
        assert (np.abs(rows["log_bf"] - expected.log_bf) <= 3 * errors + 1e-9).all()


def test_results_consistent_across_workers_pickling_and_seeds():
    call = ("rating ~ temp*contact + (1 | judge)", load_test_data("wine"))
    serial = anovaBF(*call, family="ordinal", n_jobs=1)
    assert (anovaBF(*call, family="ordinal", n_jobs=2).log_bf == serial.log_bf).all()
    restored = pickle.loads(pickle.dumps(serial))
    pd.testing.assert_frame_equal(restored.means(iterations=200), serial.means(iterations=200))
    other_result = serial.recompute(seed=5)
    assert (other_result.log_bf != serial.log_bf).all()
    assert_results_agree(serial, other_result)
