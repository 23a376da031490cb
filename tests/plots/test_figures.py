"""Figures of means, descriptives and the classical table's corrections."""

import numpy as np
import pytest
from scipy import stats

from bayesfactor_py import BayesFactorError, anovaBF, generalTestBF, lmBF
from tests.helpers import load_test_data, make_factor_grid

DATA = load_test_data("less_than_five")


@pytest.fixture(scope="module")
def paper():
    return anovaBF("rt ~ a*d*p + s", DATA, "s")


def get_half_widths(bars):
    return np.ptp(np.array(bars.get_segments())[:, :, 1], axis=1) / 2


def test_third_factor_creates_panels_with_subject_points(paper, pyplot):
    digits, words = paper.plot_means(["d", "a", "p"], points=True).figure.axes
    assert (digits.get_title(), words.get_title()) == ("p = digit", "p = word")
    means = paper.means(["d", "a", "p"]).query("a == 'young' and p == 'word'")
    np.testing.assert_allclose(words.lines[1].get_ydata(), means["mean"])
    rows = DATA.query("a == 'young' and p == 'word'")
    np.testing.assert_allclose(
        np.sort(words.collections[4].get_offsets()[:, 1]), np.sort(rows["rt"])
    )
    paths = words.collections[5].get_segments()
    expected = rows.sort_values("d").groupby("s", observed=True)["rt"].agg(tuple)
    np.testing.assert_allclose(sorted(tuple(path[:, 1]) for path in paths), sorted(expected))


def test_within_subject_error_bars_match_paired_t_interval(pyplot):
    puzzles = load_test_data("puzzles")
    result = anovaBF("RT ~ shape*color + ID", puzzles, "ID")
    by_shape = puzzles.pivot_table("RT", "ID", "shape", observed=True)
    margin = stats.t.ppf(0.975, 11) * stats.sem(by_shape["round"] - by_shape["square"])
    observed = result.plot_means("shape", observed=True, within_subject=True)
    np.testing.assert_allclose(get_half_widths(observed.collections[0]), margin / np.sqrt(2))
    difference = result[3].contrasts("shape").iloc[0]
    estimated = result[3].plot_means("shape", within_subject=True)
    expected = (difference["upper"] - difference["lower"]) / 2 / np.sqrt(2)
    np.testing.assert_allclose(get_half_widths(estimated.collections[0]), expected)
    with pytest.raises(BayesFactorError, match="varies within subjects"):
        anovaBF("RT ~ shape", puzzles).plot_means(within_subject=True)


def test_covariate_lines_equal_predictions(pyplot):
    cars = load_test_data("mtcars", ["am"])
    result = generalTestBF("mpg ~ am*wt", cars)
    ax = result.plot_means(["wt", "am"], points=True)
    x, y = ax.lines[1].get_data()
    assert (x[0], x[-1]) == (cars["wt"].min(), cars["wt"].max())
    at_ends = result.means("am", at={"wt": [x[0], x[-1]]}).query("am == '1'")
    np.testing.assert_allclose(y[[0, -1]], at_ends["mean"])
    assert ax.collections[2].get_paths()[0].vertices[:, 1].min() == pytest.approx(
        at_ends["lower"].min()
    )
    np.testing.assert_allclose(
        ax.collections[3].get_offsets(), cars.query("am == 1")[["wt", "mpg"]]
    )


def test_log_response_means_back_transform_to_original_scale(pyplot):
    teeth = load_test_data("ToothGrowth")
    result = anovaBF("log(len) ~ dose", teeth, equal_var=True)
    geometric = teeth.groupby("dose")["len"].apply(stats.gmean)
    np.testing.assert_allclose(result.means(scale="original")["mean"], geometric, rtol=0.02)
    ax = result.plot_means(observed=True, scale="original")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), geometric)
    assert ax.get_ylabel() == "len"
    with pytest.raises(BayesFactorError, match="original scale"):
        anovaBF("I(len^2) ~ dose", teeth).means(scale="original")


def test_residuals_are_plotted_against_fitted_values(pyplot):
    cars = load_test_data("mtcars")
    model = lmBF("mpg ~ wt", cars)
    fitted, residual = model.plot_residuals().lines[1].get_data()
    np.testing.assert_allclose(fitted, model.predict(cars)["mean"], atol=0.15)
    np.testing.assert_allclose(residual, stats.zscore(cars["mpg"] - fitted))


def test_plot_estimates_shows_at_most_50_effects(pyplot):
    data = make_factor_grid(a=70, r=4)
    data["y"] = np.random.default_rng(0).normal(size=280) + 6 * (data["a"] == "a9")
    names = [
        label.get_text() for label in anovaBF("y ~ a", data).plot_estimates().get_yticklabels()
    ]
    assert (len(names), names[-1]) == (50, "a = a69")


def test_descriptives_summarise_subjects_or_observations(paper):
    by_subject = DATA.groupby(["d", "s"], observed=True)["rt"].mean().groupby("d", observed=True)
    expected = by_subject.agg(["size", "mean", "std", "sem", "min", "max"])
    table = paper.descriptives("d")
    np.testing.assert_allclose(table[["n", "mean", "sd", "se", "min", "max"]], expected)
    assert table["observations"].tolist() == [100] * 4
    counts = anovaBF("k | n ~ a", make_factor_grid(a=2).assign(k=[3, 10], n=10)).descriptives()
    np.testing.assert_allclose(counts["sd"], [np.std([1] * 3 + [0] * 7, ddof=1), 0])
    assert counts["min"].tolist() == [0, 1]


def test_sphericity_corrections_agree_with_afex():
    data = load_test_data("obrien_kaiser")
    row = anovaBF("value ~ treatment*phase + id", data, "id").classical().loc["treatment:phase"]
    actual = row[["mauchly_p", "epsilon_gg", "p_gg", "epsilon_hf", "p_hf"]].astype(float)
    np.testing.assert_allclose(actual, [0.38119, 0.87071, 0.0043013, 0.9939, 0.0026408], rtol=1e-4)


def test_classical_table_drops_incomplete_subjects_with_warning():
    puzzles = load_test_data("puzzles")
    with pytest.warns(UserWarning, match="1 of 12 levels of 'ID' lack"):
        table = anovaBF("RT ~ shape*color + ID", puzzles[1:], "ID").classical()
    complete_subjects = anovaBF(
        "RT ~ shape*color + ID", puzzles[puzzles["ID"] != puzzles["ID"][0]], "ID"
    )
    np.testing.assert_allclose(table["F"], complete_subjects.classical()["F"])
    assert table["subjects"].tolist() == [11] * 3


def test_means_are_joined_only_along_an_order_or_within_subjects(paper, pyplot):
    assert paper.plot_means("a").lines[0].get_linestyle() == "None"
    assert paper.plot_means("p").lines[0].get_linestyle() == "-"
    doses = anovaBF("len ~ dose", load_test_data("ToothGrowth"))
    assert doses.plot_means().lines[0].get_linestyle() == "-"


def test_ratings_are_plotted_by_category(pyplot):
    result = anovaBF("rating ~ temp", load_test_data("wine"), family="ordinal")
    ax = result.plot_means("temp", scale="categories")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("rating", "Probability")
    np.testing.assert_allclose(ax.lines[1].get_ydata(), result.means("temp")["mean"][5:])


def test_every_axis_has_a_label(paper, pyplot):
    best = paper.max()
    for plot in (
        paper.plot,
        paper.plot_inclusion,
        paper.plot_estimates,
        paper.plot_sensitivity,
        best.plot_posterior,
        best.posterior(iterations=100).plot,
    ):
        ax = plot()
        assert ax.get_xlabel()
        assert ax.get_ylabel()
