"""The coordinates and labels that each plotting function draws."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from numpy.testing import assert_allclose
from scipy import stats

from bayesfactor_py.plots import bars, canvas, curves, distributions
from bayesfactor_py.plots.means import plot_means
from tests.helpers import get_band_bounds, get_lines_by_label, get_texts

pytestmark = pytest.mark.usefixtures("pyplot")

GRID = np.linspace(-2, 2, 41)
PRIOR = stats.cauchy.pdf(GRID)
POSTERIOR = stats.norm.pdf(GRID, 0.5, 0.3)


def test_bars_show_log10_bayes_factors_with_two_standard_errors():
    log_bf = np.log([1000, 0.01, 2])
    ax = bars.plot_evidence_bars(
        ["a", "b", "c"], log_bf, np.array([0.1, 0.05, np.nan]), "Title", None, row_name="Model"
    )
    assert_allclose([bar.get_width() for bar in ax.patches], [3, -2, np.log10(2)])
    assert_allclose([bar.get_center()[1] for bar in ax.patches], ax.get_yticks(), atol=1e-12)
    endpoints = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(10**endpoints, [1000 * np.exp([-0.2, 0.2]), 0.01 * np.exp([-0.1, 0.1]), [2, 2]])
    assert get_texts(ax.get_yticklabels()) == ["a", "b", "c"]
    assert get_texts(ax.child_axes[0].get_yticklabels()) == ["1e+03", "0.01", "2"]
    assert ax.yaxis_inverted()
    assert ax.patches[0].get_facecolor() == ax.patches[2].get_facecolor()
    assert ax.patches[0].get_facecolor() != ax.patches[1].get_facecolor()


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ((0.8, 1.6), {"1/1.2": 1 / 1.2, "1": 1, "1.2": 1.2, "1.5": 1.5}),
        ((0.4, 3.5), {"1/2": 0.5, "1": 1, "2": 2, "3": 3}),
        ((0.3, 40), {"1/3": 1 / 3, "1": 1, "3": 3, "10": 10, "30": 30}),
        ((0.9, 2e4), {"1": 1, "10": 10, "100": 100, "1000": 1000, "$10^{4}$": 1e4}),
        ((1e-21, 2), {"$10^{-20}$": 1e-20, "$10^{-15}$": 1e-15, "$10^{-10}$": 1e-10}),
    ],
)
def test_tick_labels_match_tick_positions(limits, expected):
    ax = canvas.prepare_axes(None)
    ax.set_xlim(np.log10(limits))
    canvas.format_bayes_factor_axis(ax.xaxis)
    ticks = dict(zip(get_texts(ax.get_xticklabels()), 10 ** ax.get_xticks(), strict=True))
    assert {label: ticks[label] for label in expected} == pytest.approx(expected, abs=0, rel=1e-9)


def test_labels_are_escaped_and_truncated_in_middle():
    assert canvas.format_label("_cost in $") == r" _cost in \$"
    assert canvas.format_label("start" + "x" * 90 + "end", 20, 1) == "start … xxxxxend"


def test_prior_posterior_plot_draws_densities_and_interval():
    ax = curves.plot_prior_and_posterior(
        "δ", GRID, PRIOR, POSTERIOR, 0.1, (0.3, 0.5), (-0.05, 1.05), None
    )
    assert_allclose(get_lines_by_label(ax)["Prior"].get_xydata().T, [GRID, PRIOR])
    assert_allclose(get_lines_by_label(ax)["Posterior"].get_xydata().T, [GRID, POSTERIOR])
    band, markers = ax.collections
    assert_allclose(get_band_bounds(band).index, GRID[20:31])
    assert_allclose(get_band_bounds(band).T, [np.zeros(11), POSTERIOR[20:31]])
    assert_allclose(markers.get_offsets(), [[0.1, 0.3], [0.1, 0.5]])
    colours = [to_rgba(get_lines_by_label(ax)[name].get_color()) for name in ("Prior", "Posterior")]
    assert_allclose(markers.get_facecolors(), colours)
    assert "95%: -0.05 to 1.05" in get_texts(ax.get_legend().get_texts())
    assert POSTERIOR.max() < ax.get_ylim()[1] < 1.2 * POSTERIOR.max()


def test_density_plot_draws_one_posterior_per_level():
    posteriors = {"low": POSTERIOR[::-1], "high": POSTERIOR}
    priors = np.array([PRIOR, PRIOR])
    ax = distributions.plot_level_densities("dose", GRID, priors, posteriors, None)
    assert get_texts(ax.get_legend().get_texts()) == ["Prior", "low", "high"]
    assert [line.get_linestyle() for line in ax.lines] == ["--", "-", "-"]
    for label, density in {"Prior": PRIOR, **posteriors}.items():
        assert_allclose(get_lines_by_label(ax)[label].get_xydata().T, [GRID, density])


def test_evidence_curves_are_sorted_and_in_log10():
    bf = np.array([100, 10, 0.1, 1])
    table = pd.DataFrame(
        {"rscale": [2, 0.5] * 2, "q": 0.25, "term": list("aabb"), "bf": bf, "log_bf": np.log(bf)}
    )
    ax = curves.plot_evidence_curves(table, None, fitted_settings={table.columns[0]: 0.7})
    assert_allclose(get_lines_by_label(ax)["a, q = 0.25"].get_xydata(), [[0.5, 1], [2, 2]])
    assert_allclose(get_lines_by_label(ax)["b, q = 0.25"].get_xydata(), [[0.5, 0], [2, -1]])
    scale_marker, reference_line = ax.lines[2:]
    assert_allclose(scale_marker.get_xdata(), 0.7)
    assert_allclose(reference_line.get_ydata(), 0)
    assert (ax.get_xscale(), ax.get_ylabel()) == ("log", "Inclusion Bayes factor")


def test_evidence_plot_keeps_15_largest_curves():
    rows = [(n, f"m{model}", np.nan, float(model)) for model in range(20) for n in (10, 20)]
    ax = curves.plot_evidence_curves(
        pd.DataFrame(rows, columns=["n", "model", "bf", "log_bf"]), None
    )
    assert list(get_lines_by_label(ax)) == [f"m{model}" for model in range(5, 20)]
    assert (ax.get_title(), ax.get_xscale()) == ("The strongest 15 of 20", "linear")


def test_probability_curves_have_bands_of_two_standard_errors():
    table = pd.DataFrame(
        {
            "truth": ["effect", "effect", "null", "null"],
            "n": [10, 20, 10, 20],
            "evidence_for": [0.5, 0.8, 0.02, 0.01],
            "evidence_for_se": 0.03,
            "evidence_against": [0.1, 0.05, 0.4, 0.6],
            "evidence_against_se": 0.02,
            "misleading": [0.1, 0.05, 0.02, 0.01],
            "misleading_se": 0.001,
        }
    )
    expected = {
        "True effect: evidence for it": ([0.5, 0.8], 0.06),
        "No effect: evidence against": ([0.4, 0.6], 0.04),
        "True effect: misleading": ([0.1, 0.05], 0.002),
        "No effect: misleading": ([0.02, 0.01], 0.002),
    }
    ax = curves.plot_probability_curves(table, "Subjects", "Probability", None)
    for band, (label, (probabilities, margin)) in zip(
        ax.collections, expected.items(), strict=True
    ):
        assert_allclose(get_lines_by_label(ax)[label].get_xydata().T, [[10, 20], probabilities])
        assert_allclose(get_band_bounds(band), np.add.outer(probabilities, [-margin, margin]))


def test_violins_mark_quartiles_and_trim_tails():
    draws = np.linspace([0, 10], [1, 30], 1001)
    ax = distributions.plot_violins(["a", "b"], draws, "Effect", None, column_name="Unit")
    _, second, quartiles, medians = ax.collections
    heights = second.get_paths()[0].vertices[:, 1]
    assert_allclose([heights.min(), heights.max()], [10.04, 29.96])
    assert_allclose(quartiles.get_segments(), [[[0, 0.25], [0, 0.75]], [[1, 15], [1, 25]]])
    assert_allclose(medians.get_offsets(), [[0, 0.5], [1, 20]])
    assert get_texts(ax.get_xticklabels()) == ["a", "b"]


SUMMARY = pd.DataFrame({"mean": [1, 2, 3, 4], "lower": [0, 1.5, 2, 1], "upper": [3, 2.5, 5, 6]})


def test_intervals_are_drawn_top_to_bottom():
    ax = distributions.plot_intervals(list("abcd"), SUMMARY, "Effect", None)
    segments = np.array(ax.collections[0].get_segments())
    assert_allclose(segments[:, :, 0], SUMMARY[["lower", "upper"]])
    assert_allclose(segments[:, 0, 1], ax.get_yticks())
    assert_allclose(ax.lines[-1].get_xydata().T, [SUMMARY["mean"], ax.get_yticks()])
    assert get_texts(ax.get_yticklabels()) == list("abcd")
    assert ax.yaxis_inverted()


def test_means_plot_draws_one_line_per_level_of_second_factor():
    cells = pd.DataFrame({"time": ["pre", "pre", "post", "post"], "age": ["young", "old"] * 2})
    ax = plot_means(cells, SUMMARY, "Score", None, None, joins_means=True)
    assert_allclose(get_lines_by_label(ax)["young"].get_xydata(), [[-0.025, 1], [0.975, 3]])
    assert_allclose(get_lines_by_label(ax)["old"].get_xydata(), [[0.025, 2], [1.025, 4]])
    endpoints = [np.array(lines.get_segments())[:, :, 1] for lines in ax.collections]
    assert_allclose(endpoints, [[[0, 3], [2, 5]], [[1.5, 2.5], [1, 6]]])
    assert ax.xaxis.get_major_formatter().format_ticks([0, 1, 2]) == ["pre", "post", ""]
    assert ax.get_legend().get_title().get_text() == "age"


def test_qq_plot_draws_sorted_z_scores_against_normal_quantiles():
    residuals = np.array([7.0, 1, 4, 2, 11])
    ax = distributions.plot_normal_quantiles(residuals, None, is_quantile=False)
    expected = stats.norm.ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    assert_allclose(ax.lines[-1].get_xydata().T, [expected, np.sort(stats.zscore(residuals))])
    assert (ax.lines[0].get_xy1(), ax.lines[0].get_slope()) == ((0, 0), 1)


def test_qq_thinning_keeps_extreme_residuals():
    residuals = np.random.default_rng(0).normal(size=50_000)
    shown = (
        distributions.plot_normal_quantiles(residuals, None, is_quantile=False)
        .lines[-1]
        .get_ydata()
    )
    assert len(shown) <= 3000
    assert_allclose(shown[[0, 1, -2, -1]], np.sort(stats.zscore(residuals))[[0, 1, -2, -1]])
