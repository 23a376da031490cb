"""Follow-ups stand on the chosen covariance."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bayesfactor_py import anovaBF, generalTestBF, many_outcomes, ttestBF

DATA_DIRECTORY = Path(__file__).parent.parent / "data"
GROUP_SDS = np.array([1.0, 2.5])
VISIT_COUNT = 4


def simulate_trial(subject_count, seed, *, is_linear=False, trial_count=1):
    """Two groups whose spread grows over the visits, by a random walk or by a random slope."""
    rng = np.random.default_rng(seed)
    shape = (2, subject_count, VISIT_COUNT)
    if is_linear:
        intercepts, slopes = rng.normal(size=(2, 2, subject_count, 1))
        scores = 0.3 * intercepts + slopes * np.arange(VISIT_COUNT) + rng.normal(0, 0.4, shape)
    else:
        scores = (rng.normal(size=shape) * [0.4, 1, 1.5, 2]).cumsum(axis=2)
    group, subject, visit = np.indices(shape).reshape(3, -1).repeat(trial_count, axis=1)
    y = scores[group, subject, visit] + (trial_count > 1) * rng.normal(0, 2, len(group))
    subject = [f"{seed}-{code}" for code in subject + subject_count * group]
    y = GROUP_SDS[group] * y + 0.3 * visit + 0.5 * group
    return pd.DataFrame({"y": y, "g": np.array(["a", "b"])[group], "t": visit, "s": subject})


def fit_trial(frame, structure, **arguments):
    if structure == "unstructured":
        return anovaBF(
            "y ~ g*t + s", frame, whichRandom="s", sphericity=False, equal_var=False, **arguments
        )
    return generalTestBF("y ~ g*t + (t | s)", frame, correlated=True, equal_var=False, **arguments)


@cache
def get_fit(structure):
    return fit_trial(simulate_trial(150, 1, is_linear=structure == "correlated"), structure)


def compute_coverage(fit, frame):
    table = fit.predict(frame, observation=True, iterations=1000)
    return frame["y"].between(table["lower"], table["upper"])


@pytest.mark.parametrize("structure", ["unstructured", "correlated"])
def test_predictions_cover_new_subjects_in_each_class_and_visit(structure):
    held_out = simulate_trial(500, 2, is_linear=structure == "correlated")
    is_covered = compute_coverage(get_fit(structure), held_out)
    assert is_covered.groupby([held_out["g"], held_out["t"]]).mean().between(0.9, 0.99).all()


def test_predictions_cover_new_trials_of_fitted_subjects():
    frame = simulate_trial(60, 3, trial_count=3)
    is_held_out = np.arange(len(frame)) % 3 == 0
    fit = fit_trial(frame[~is_held_out], "unstructured", random_slopes=True)
    assert compute_coverage(fit, frame[is_held_out]).mean() == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("structure", ["unstructured", "correlated"])
def test_one_new_label_takes_the_variance_of_each_rows_class(structure):
    new_rows = pd.DataFrame({"g": ["a", "b"], "t": 3, "s": "new"})
    frame = simulate_trial(150, 1, is_linear=structure == "correlated")
    expected = frame.query("t == 3").groupby("g")["y"].std()
    table = get_fit(structure).predict(new_rows, observation=True)
    np.testing.assert_allclose(table["sd"], expected, rtol=0.08)


@pytest.mark.parametrize("structure", ["unstructured", "correlated"])
def test_residuals_have_one_sd_in_each_class(structure):
    frame = simulate_trial(150, 1)
    ax = get_fit(structure).plot_residuals()
    residuals = pd.Series(max((line.get_ydata() for line in ax.lines), key=len))
    keys = [frame["g"], frame["t"]] if structure == "unstructured" else frame["g"]
    np.testing.assert_allclose(residuals.groupby(keys).std(), 1, atol=0.1)


def test_random_sds_of_an_unstructured_covariance_are_point_estimates():
    totals = get_fit("unstructured").random_sds().loc["Total"]
    expected = simulate_trial(150, 1).groupby(["t", "g"])["y"].std()
    np.testing.assert_allclose(totals["median"], expected, rtol=0.06)
    assert totals["group"].tolist() == ["a", "b"] * VISIT_COUNT
    assert totals[["sd", "lower", "upper"]].isna().all(axis=None)


def test_random_sds_have_classes_and_correlations():
    table = get_fit("correlated").random_sds()
    np.testing.assert_allclose(table.loc["Residual", "median"], 0.4 * GROUP_SDS, rtol=0.1)
    np.testing.assert_allclose(table.loc["s:t", "median"], GROUP_SDS, rtol=0.15)
    assert table.loc["cor(s, s:t)", "median"] == pytest.approx(1.5 / np.hypot(1.5, 0.3), abs=0.02)


@pytest.mark.parametrize("sign", [1, -1])
def test_correlation_has_the_sign_of_the_described_difference(sign):
    rng = np.random.default_rng(4)
    subject, level, _ = np.indices((40, 2, 5)).reshape(3, -1)
    y = rng.normal(size=40)[subject] * (2 + sign * level) + rng.normal(0, 0.5, len(level))
    frame = pd.DataFrame({"y": y, "a": np.array(["p", "q"])[level], "s": subject})
    table = generalTestBF("y ~ a + (a | s)", frame, correlated=True).random_sds()
    assert table["sd_of"].iloc[1] == "q - p"
    assert sign * table["median"].iloc[2] > 0.7


def test_posthoc_does_not_pool_unequal_variances():
    frame = pd.read_csv(DATA_DIRECTORY / "InsectSprays.csv")
    fit = anovaBF("count ~ spray", frame, equal_var=False)
    row = fit.posthoc("spray").set_index(["level_1", "level_2"]).loc["C", "D"]
    expected = ttestBF("count ~ spray", frame.query("spray in ['C', 'D']"), equal_var=False)
    assert row["log_bf"] == pytest.approx(expected.log_bf[0])
    assert [row["lower"], row["upper"]] == pytest.approx([-4.7, -0.9], abs=0.4)
    assert fit.random_sds()["group"].tolist() == list("ABCDEF")


@pytest.mark.parametrize(
    "arguments",
    [
        {"equal_var": False, "sphericity": True},
        {"equal_var": True, "sphericity": False},
        {"equal_var": False, "sphericity": False},
    ],
)
def test_restrictions_agree_with_the_table_and_with_draws(arguments):
    frame = simulate_trial(15, 5).drop(index=[3, 7, 70])
    fit = pickle.loads(pickle.dumps(anovaBF("y ~ g*t + s", frame, whichRandom="s", **arguments)))
    model = fit["g + t + s"]
    expected = (model / fit["t + s"]).log_bf[0]
    assert model.contrast_test("g", [1, -1])["log_bf"].iloc[0] == pytest.approx(expected, abs=0.05)
    probability = (model.posterior(iterations=20_000)["g-a"] < 0).mean()
    restricted = model.restrict("g: a < b")
    assert float(restricted) == pytest.approx(2 * probability, rel=0.03)


def test_many_outcomes_equal_single_calls():
    frame = simulate_trial(12, 6)
    frame["noise"] = np.random.default_rng(6).normal(size=len(frame))
    frame["scaled"] = frame["noise"] * np.where(frame["g"] == "a", 1, 4)
    frame["walk"] = frame["y"] / np.where(frame["g"] == "a", 1, 2.5)
    names = ["y", "noise", "scaled", "walk"]
    table = many_outcomes("~ g*t + s", frame, names, whichRandom="s")
    for name in names:
        expected = anovaBF(f"{name} ~ g*t + s", frame, whichRandom="s").inclusion()["log_bf"]
        actual = table.query("outcome == @name and kind == 'term'")["log_bf"]
        np.testing.assert_allclose(actual, expected, atol=0.03)
