import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest

from bayesfactor_py import BayesFactorError, anovaBF, generalTestBF, many_outcomes
from tests.helpers import make_factor_grid, sample_cell_effects
from tests.oracles.experiments import simulate_experiment

DESIGN = make_factor_grid(s=8, a=2, b=2)


def simulate_responses(outcome_count, seed=0):
    rng = np.random.default_rng(seed)
    components = [
        np.array([sample_cell_effects(DESIGN, n, 1, rng) for _ in range(8)]).T
        for n in ("s", "a", "ab")
    ]
    signal = sum(
        component[:, rng.integers(8, size=outcome_count)] * rng.choice([0, 1, 20], outcome_count)
        for component in components
    )
    return signal + rng.normal(size=(len(DESIGN), outcome_count))


def assert_matches_single_call(rows, values, design=DESIGN, matched=False, **settings):
    single_call = anovaBF("y ~ a*b + s", design.assign(y=values), "s", **settings)
    by_term = [] if settings.get("whichModels") == "top" else [single_call.inclusion(matched)]
    expected = pd.concat([single_call.to_frame(), *by_term])
    assert rows["label"].tolist() == expected.index.tolist()
    tolerance = 3 * np.hypot(rows["error"].to_numpy(), expected["error"]) + 1e-9
    assert (np.abs(rows["log_bf"].to_numpy() - expected["log_bf"]) <= tolerance).all()
    assert rows["error"].max() <= 0.001


@pytest.mark.parametrize(
    ("dropped_count", "settings"),
    [
        (0, {}),
        (0, {"random_slopes": True, "matched": True}),
        (3, {"rscaleFixed": 1}),
        (0, {"whichModels": "top"}),
    ],
)
def test_each_outcome_matches_single_call(dropped_count, settings):
    values, design = (
        simulate_responses(6)[dropped_count:] * np.geomspace(1e-6, 1e6, 6),
        DESIGN[dropped_count:],
    )
    table = many_outcomes("~ a*b + s", design, values, "s", **settings)
    for outcome, rows in table.groupby("outcome"):
        assert_matches_single_call(rows, values[:, outcome], design, **settings)


def test_requested_slope_is_dropped_for_outcome_without_replicates():
    design = make_factor_grid(s=8, a=2, b=2, trial=2)
    values = np.random.default_rng(0).normal(size=(64, 2))
    values[design["trial"] == "trial1", 1] = np.nan
    table = many_outcomes("~ a*b + s", design, values, "s", random_slopes=True)
    for outcome, rows in table.groupby("outcome"):
        assert ("s:a:b" in rows["label"].iloc[0]) == (outcome == 0)
        assert_matches_single_call(rows, values[:, outcome], design, random_slopes=True)


def test_invalid_outcomes_are_flagged_without_affecting_others():
    outcomes = pd.DataFrame(simulate_responses(3), columns=["fine", "gaps", "infinite"])
    outcomes = outcomes.assign(
        flat=2.0,
        empty=np.nan,
        text=list("xyz") * (len(DESIGN) // 3) + ["x"] * (len(DESIGN) % 3),
        copy=(DESIGN["a"] == "a0") + 2.0 * (DESIGN["b"] == "b0"),
    )
    outcomes.loc[[1, 9], "gaps"], outcomes.loc[4, "infinite"] = np.nan, np.inf
    with pytest.warns(UserWarning, match="5 of 7 .*'infinite', 'flat', 'empty', 'text', 'copy'"):
        table = many_outcomes("~ a*b + s", DESIGN.join(outcomes), list(outcomes), "s")
    with pytest.warns(UserWarning, match="5 of 7"):
        assert table.equals(many_outcomes("~ a*b + s", DESIGN, outcomes, "s"))
    for name in ("fine", "gaps"):
        assert_matches_single_call(table[table["outcome"] == name], outcomes[name])
    first = table.groupby("outcome").first()
    assert first.loc[["fine", "gaps"], "rows"].tolist() == [32, 30]
    for name, cause in [
        ("flat", "constant"),
        ("empty", "missing"),
        ("text", "numeric"),
        ("copy", "perfectly"),
    ]:
        assert cause in first.loc[name, "problem"]
        assert np.isnan(first.loc[name, "bf"])


@pytest.mark.slow
def test_results_identical_across_n_jobs_and_dask(dask_client):
    def run_analysis(**settings):
        values = simulate_responses(2500)
        return many_outcomes("~ a*b + s", DESIGN, values, "s", random_slopes=False, **settings)

    serial = run_analysis(n_jobs=1)
    assert run_analysis(n_jobs=2).equals(serial)
    with joblib.parallel_config(backend="dask"):
        assert run_analysis().equals(serial)


@pytest.mark.slow
def test_peak_memory_independent_of_outcome_count():
    design, peaks = make_factor_grid(s=10, a=2, r=200), []
    for count in (1000, 4000):
        values = np.random.default_rng(0).standard_normal((len(design), count), np.float32)
        tracemalloc.start()
        many_outcomes("~ a + s", design, values, "s", n_jobs=1, random_slopes=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(
    ("formula", "outcomes", "message"),
    [
        ("y ~ a", simulate_responses(2), "right side alone"),
        ("~ a", simulate_responses(2).T, "32 rows"),
        ("~ a", ["z"], "outcome column"),
    ],
)
def test_rejects_invalid_arguments(formula, outcomes, message):
    with pytest.raises(BayesFactorError, match=message):
        many_outcomes(formula, DESIGN, outcomes)


@pytest.mark.parametrize("formula", ["a*x + s", "a + x + z + s", "a*x", "x + z"])
def test_outcomes_with_shared_points_match_single_calls(formula):
    rng = np.random.default_rng(4)
    design = simulate_experiment(4, 24, {"a": 2, "b": 3}, {}, lost=0.1, slopes=0.2)
    design = design.assign(x=rng.normal(size=len(design)), z=rng.normal(size=len(design)))
    signal = (design["y"] + design["x"] / 2).to_numpy()[:, None]
    values = signal * rng.uniform(0, 2, 40) + rng.normal(size=(len(design), 40))
    values[:, 0] += 300 * (design["a"] == "a0")  # an outlying outcome
    settings = {"whichRandom": "s" if "s" in formula else None, "random_slopes": False}
    table = many_outcomes(f"~ {formula}", design, values, **settings)
    z_scores = []
    for outcome in range(0, 40, 4):
        single_call = generalTestBF(
            f"y ~ {formula}", design.assign(y=values[:, outcome]), **settings
        )
        rows = (
            table[table["outcome"] == outcome]
            .set_index("label")
            .iloc[: len(single_call)]
            .loc[single_call.labels]
        )
        assert rows["error"].max() <= 0.001
        z_scores += list(
            (rows["log_bf"] - single_call.log_bf) / np.hypot(rows["error"], single_call.error)
        )
    assert np.abs(z_scores).max() < 4


def test_slope_selection_with_missing_cells_matches_single_calls():
    rng = np.random.default_rng(5)
    design = simulate_experiment(5, 24, {"a": 2, "b": 3}, {}, lost=0.05, slopes=0.8)
    values = design[["y"]].to_numpy() * np.linspace(0, 2, 12) + rng.normal(size=(len(design), 12))
    table = many_outcomes("~ a*b + s", design, values, "s")
    assert 0 < table["label"].str.contains("s:").mean() < 0.5
    for outcome, rows in table.groupby("outcome"):
        assert_matches_single_call(rows, values[:, outcome], design)
