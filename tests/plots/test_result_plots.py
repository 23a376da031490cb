"""A result's plots match values from a closed form, from pandas, or from a refit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesfactor_py import anovaBF, lmBF, ttestBF
from tests.helpers import (
    get_band_bounds,
    get_lines_by_label,
    get_texts,
    load_test_data,
    make_factor_grid,
    sample_cell_effects,
)

pytestmark = pytest.mark.usefixtures("pyplot")

CARS = load_test_data("mtcars", ["am", "cyl"])
SLOPE_SCALE = np.sqrt(2) / 4


def simulate_study():
    """Return a 2 × 3 design whose first rows cover every cell."""
    rng = np.random.default_rng(0)
    data = make_factor_grid(r=8, a=2, b=3)
    cells = sample_cell_effects(data, "b", 3, rng) + sample_cell_effects(data, "ab", 3, rng)
    return data.assign(y=10 + cells + rng.normal(0, 3, len(data)))


STUDY = simulate_study()


def fit_anova(data=STUDY, **settings):
    return anovaBF("y ~ a*b", data, equal_var=True, **settings)


@pytest.fixture(scope="module")
def table():
    return fit_anova()


@pytest.fixture(scope="module")
def draws(table):
    return table[-1].posterior(iterations=20_000).to_frame()


def assert_is_density_of(line, values):
    x, density = line.get_data()
    probabilities = np.array([0.1, 0.5, 0.9])
    quantiles = np.quantile(values, probabilities)
    areas = [np.trapezoid(density[x <= quantile], x[x <= quantile]) for quantile in quantiles]
    assert_allclose(areas, probabilities, atol=0.03)


def assert_is_cauchy(line, scale):
    x, density = line.get_data()
    assert_allclose(density, stats.cauchy.pdf(x, scale=scale))


def compute_interval(values, level):
    return np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0).T


def test_factor_posterior_plot_shows_all_levels_and_prior(table, draws):
    lines = get_lines_by_label(table[-1].plot_posterior("b"))
    assert list(lines) == ["Prior", "b0", "b1", "b2"]
    assert_is_cauchy(lines["Prior"], 0.5 * np.sqrt(2 / 3))
    for level in ("b0", "b1", "b2"):
        assert_is_density_of(lines[level], draws[f"b-{level}"] / np.sqrt(draws["sig2"]))


def test_effect_posterior_plot_shades_credible_interval(table, draws):
    ax = table[-1].plot_posterior("a:b = a1:b1")
    values = draws["a:b-a1.&.b1"] / np.sqrt(draws["sig2"])
    assert_is_cauchy(get_lines_by_label(ax)["Prior"], 0.5 * np.sqrt(1 / 2 * 2 / 3))
    assert_is_density_of(get_lines_by_label(ax)["Posterior"], values)
    shaded = get_band_bounds(ax.collections[0]).index[[0, -1]]
    assert_allclose(shaded, compute_interval(values, 0.95), atol=0.12 * values.std())


def test_covariate_prior_curve_adjusts_for_other_covariates():
    result = lmBF("mpg ~ wt + hp", CARS)
    z = stats.zscore(CARS[["wt", "hp"]].to_numpy(), ddof=1)
    covariance = len(z) * np.linalg.inv(z.T @ z)
    lines = get_lines_by_label(result.plot_posterior("hp"))
    assert_is_cauchy(lines["Prior"], SLOPE_SCALE * np.sqrt(covariance[1, 1]))
    samples = result.posterior()
    standardised = samples["hp"] * CARS["hp"].std() / np.sqrt(samples["sig2"])
    assert_is_density_of(lines["Posterior"], standardised)


def test_levels_with_different_priors_get_separate_curves():
    result = lmBF("y ~ b/a", pd.concat([STUDY, STUDY[:6].query("b == 'b2'").assign(a="a2")]))
    lines = get_lines_by_label(result.plot_posterior("b:a"))
    assert_is_cauchy(lines["Prior of b0:a0"], 0.5 * np.sqrt(1 / 2))
    assert_is_cauchy(lines["Prior of b2:a1"], 0.5 * np.sqrt(2 / 3))
    assert lines["Prior of b2:a1"].get_color() == lines["b2:a1"].get_color()
    single_level = get_lines_by_label(result.plot_posterior("b:a = b2:a1"))
    assert_is_cauchy(single_level["Prior"], 0.5 * np.sqrt(2 / 3))


def test_t_test_density_ratio_at_null_equals_bayes_factor():
    result = ttestBF("mpg ~ am", CARS, rscale=1)
    ax = result.plot_posterior()
    assert_is_cauchy(get_lines_by_label(ax)["Prior"], 1)
    prior, posterior = ax.collections[-1].get_offsets()[:, 1]
    assert prior / posterior == pytest.approx(float(result))


def test_means_plot_puts_factor_with_most_levels_on_x_axis(table, draws):
    ax = table[-1].plot_means(level=0.6)
    assert ax.get_xlabel() == "b"
    for a, bars in zip(("a0", "a1"), ax.collections, strict=True):
        parts = [["mu", f"a-{a}", f"b-{b}", f"a:b-{a}.&.{b}"] for b in ("b0", "b1", "b2")]
        cells = np.column_stack([draws[names].sum(axis=1) for names in parts])
        assert_allclose(get_lines_by_label(ax)[a].get_ydata(), cells.mean(axis=0), atol=0.06)
        assert_allclose(
            np.array(bars.get_segments())[:, :, 1], compute_interval(cells, 0.6), atol=0.08
        )


def test_observed_means_weight_subjects_and_cells_equally():
    extra = STUDY[:8].assign(y=np.arange(8.0))
    data = pd.concat([STUDY[:-1], extra])
    result = lmBF("y ~ a + b + r", data, "r", tolerance=0.05)
    by_subject = data.groupby(["b", "a", "r"])["y"].mean()
    expected = by_subject.groupby(["b", "a"]).mean().groupby("b").mean()
    assert_allclose(result.plot_means("b", observed=True).lines[0].get_ydata(), expected)


def test_qq_residuals_use_posterior_mean_of_each_row():
    result = lmBF("y ~ b + r", STUDY, "r")
    residuals = STUDY["y"] - result.predict(STUDY)["mean"]
    normal, observed = result.plot_qq(iterations=4000).lines[-1].get_data()
    assert_allclose(normal, stats.norm.ppf(np.arange(0.5, 48) / 48))
    assert_allclose(observed, np.sort(stats.zscore(residuals)), atol=0.02)


@pytest.mark.parametrize("standardised", [False, True])
def test_estimates_plot_shows_each_effect_with_interval(table, draws, standardised):
    values = draws.filter(regex="^[ab]")
    if standardised:
        values = values.div(np.sqrt(draws["sig2"]), axis=0)
    ax = table[-1].plot_estimates(standardised=standardised)
    names = [name.replace("-", " = ").replace(".&.", ":") for name in values]
    tolerance = 0.15 * values.std().max()
    assert get_texts(ax.get_yticklabels()) == names
    assert_allclose(ax.lines[-1].get_xdata(), values.mean(), atol=tolerance)
    endpoints = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(endpoints, compute_interval(values, 0.95), atol=tolerance)


def test_violin_plot_defaults_to_effect_columns(table):
    samples = table["a"].posterior(iterations=200)
    ax = samples.plot()
    assert get_texts(ax.get_xticklabels()) == ["a-a0", "a-a1"]
    medians = samples.to_frame()[["a-a0", "a-a1"]].median()
    assert_allclose(ax.collections[-1].get_offsets()[:, 1], medians)


def get_bar_values(ax):
    widths = [10 ** bar.get_width() for bar in ax.patches]
    return dict(zip(get_texts(ax.get_yticklabels()), widths, strict=True))


def get_bar_errors(ax):
    """Return the errors of log BF from error bars that span ±2 errors on a log10 axis."""
    lengths = np.ptp(np.array(ax.collections[0].get_segments())[:, :, 0], axis=1)
    return lengths * np.log(10) / 4


def test_model_bars_are_sorted_with_matching_errors():
    result = anovaBF("mpg ~ cyl*am", CARS)
    expected = result.to_frame().sort_values("bf", ascending=False)
    ax = result.plot()
    assert list(get_bar_values(ax)) == expected.index.tolist() != result.labels
    assert_allclose(list(get_bar_values(ax).values()), expected["bf"])
    assert_allclose(get_bar_errors(ax), expected["error"], atol=1e-12)


def compute_matched_inclusion(result, odds=1.0):
    """Return inclusion BFs of a, b and a:b, where each term multiplies prior weight by `odds`."""
    a, b, additive, full = result[["a", "b", "a + b", "a + b + a:b"]].bf
    return {
        "a": (a + odds * additive) / (1 + odds * b),
        "b": (b + odds * additive) / (1 + odds * a),
        "a:b": full / additive,
    }


def test_inclusion_bars_use_matched_and_prior_options(table):
    ax = table.plot_inclusion(True, "bernoulli", q=0.2)
    assert get_bar_values(ax) == pytest.approx(compute_matched_inclusion(table, odds=0.25))
    assert ax.get_title() == "Inclusion, over matched models"
    assert_allclose(
        get_bar_errors(ax), table.inclusion(True, "bernoulli", q=0.2)["error"], atol=1e-12
    )
    *others, full = table.bf
    assert get_bar_values(table.plot_inclusion())["a:b"] == pytest.approx(
        full / np.mean([*others, 1])
    )


def assert_curves_pass_through(ax, x, expected):
    lines = get_lines_by_label(ax)
    assert lines.keys() == expected.keys()
    for label, value in expected.items():
        assert 10 ** dict(lines[label].get_xydata())[x] == pytest.approx(value, rel=0.003)


def test_sensitivity_curves_match_refits_and_mark_fitted_scale(table):
    refit = fit_anova(rscaleFixed=1)
    ax = table.plot_sensitivity([0.2, 1])
    assert_curves_pass_through(ax, 1, refit.to_frame()["bf"].to_dict())
    (marker,) = [line for line in ax.lines if line.get_linestyle() == ":"]
    assert_allclose(marker.get_xdata(), 0.5)
    by_term = table.plot_sensitivity([0.2, 1], matched=True)
    assert_curves_pass_through(by_term, 1, compute_matched_inclusion(refit))


def test_sequential_curves_match_refits(table):
    refit = fit_anova(STUDY[:24])
    ax = table.plot_sequential([24, 48])
    assert_curves_pass_through(ax, 24, refit.to_frame()["bf"].to_dict())
    by_term = table.plot_sequential([24, 48], matched=True)
    assert_curves_pass_through(by_term, 24, compute_matched_inclusion(refit))
    assert_curves_pass_through(by_term, 48, compute_matched_inclusion(table))
