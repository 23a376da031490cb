"""The unstructured covariance, against the inverse-Wishart model and classical intervals."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, optimize, stats

from bayesfactor_py import anovaBF, generalTestBF
from tests.helpers import assert_results_agree, load_test_data, make_factor_grid


def simulate_walks(rng, subject_count, visit_count, **other_levels):
    data = make_factor_grid(s=subject_count, t=visit_count, **other_levels)
    walks = rng.normal(size=(subject_count, visit_count)).cumsum(axis=1)
    subject, visit = (data[name].str[1:].astype(int) for name in "st")
    return data.assign(
        g=np.where(subject % 3, "a", "b"),
        y=walks[subject, visit] + 0.25 * visit + rng.normal(0, 0.3, len(data)),
    )


def test_one_complete_group_matches_the_inverse_wishart_model():
    """With Σ integrated out, the likelihood |Ψ + S(μ)|^(−(n + ν)/2) of the means is a t."""
    rng = np.random.default_rng(0)
    subject_count, size, prior_df = 14, 3, 3
    data = simulate_walks(rng, subject_count, size)
    result = anovaBF("y ~ t + s", data, "s", sphericity=False)

    basis = linalg.helmert(size, full=True)
    scores = data["y"].to_numpy().reshape(subject_count, size) @ basis.T
    scatter = (subject_count - 1) * np.cov(scores.T)

    def add_prior_scale(log_scales):
        return scatter + np.diag(np.exp(log_scales)[[0, 1, 1]])

    def compute_loss(log_scales):
        log_det = np.linalg.slogdet(add_prior_scale(log_scales)).logabsdet
        return (subject_count - 1 + prior_df) * log_det - prior_df * (log_scales @ [1, 2])

    total = add_prior_scale(optimize.minimize(compute_loss, np.zeros(2)).x)[1:, 1:]
    df = subject_count + prior_df - size
    sampling = total / (df * subject_count)
    values, vectors = np.linalg.eigh(total / np.trace(total) * 2)
    residual_variance = np.trace(scatter[1:, 1:]) / (2 * (subject_count - 1))
    prior = residual_variance * vectors * np.maximum(values, values**2) @ vectors.T
    scale = result.prior_scales().loc["t", "scale_per_row"]

    def compute_density(g):
        return stats.multivariate_t.pdf(scores.mean(axis=0)[1:], shape=sampling + g * prior, df=df)

    def compute_integrand(g):
        return (
            compute_density(g) / compute_density(0) * stats.invgamma.pdf(g, 0.5, scale=scale**2 / 2)
        )

    expected = np.log(integrate.quad(compute_integrand, 0, np.inf)[0])
    assert result.log_bf[0] == pytest.approx(expected, abs=0.002)


def test_lost_cells_and_trials_match_dense_generalised_least_squares():
    rng = np.random.default_rng(1)
    data = simulate_walks(rng, 12, 3, r=3).sample(frac=0.7, random_state=0)
    data["x"] = rng.normal(size=len(data))
    result = generalTestBF("y ~ t + x + (t | s)", data, sphericity=False)["t + x"]
    analysis = result.comparison.models[0].analysis
    _, model, estimate, _ = analysis.subject_fit

    visit = data["t"].str[1:].astype(int).to_numpy()
    same_subject = data["s"].to_numpy(str)[:, None] == data["s"].to_numpy(str)
    same_cell = same_subject & (visit[:, None] == visit)
    cell_noise = same_cell / np.maximum(same_cell.sum(axis=0), model.typical_rows)
    covariance = estimate.t_scale[0][np.ix_(visit, visit)] * same_subject
    covariance += model.row_variance[0] * (np.eye(len(data)) - cell_noise)
    design = np.column_stack([np.eye(3)[visit], data["x"]])
    y = (data["y"] - data["y"].mean()) / data["y"].std()
    precision = design.T @ linalg.solve(covariance, design)
    coefficients = linalg.solve(precision, design.T @ linalg.solve(covariance, y))
    contrast = np.array([1, 0, -1, 0])
    se = np.sqrt(contrast @ linalg.solve(precision, contrast))

    flat = generalTestBF(
        "y ~ t + x + (t | s)", data, sphericity=False, rscaleFixed=1e3, rscaleCont=1e3
    )
    row = flat["t + x"].contrasts("t", iterations=100_000).iloc[1]
    assert row["mean"] / data["y"].std() == pytest.approx(contrast @ coefficients, abs=0.02 * se)
    half_width = (row["upper"] - row["lower"]) / 2 / data["y"].std()
    # Even a flat prior's Cauchy tail leaves the three effects' df in the scale.
    df = estimate.df + 3
    assert half_width == pytest.approx(
        stats.t.ppf(0.975, df) * se * np.sqrt(estimate.df / df), rel=0.03
    )


def test_results_do_not_depend_on_row_order_level_order_or_units():
    data = simulate_walks(np.random.default_rng(2), 18, 4, b=2).sample(frac=0.85, random_state=0)
    changed = data.sample(frac=1, random_state=1).assign(y=lambda d: 5 - 1e6 * d["y"])
    changed["t"] = changed["t"].replace({"t0": "z"})
    options = {"sphericity": False, "equal_var": False, "random_slopes": False}
    first, second = (
        anovaBF(formula, frame, "s", **options)
        for formula, frame in [("y ~ g*t*b + s", data), ("y ~ t*b*g + s", changed)]
    )
    assert_results_agree(first, second)


def test_chick_differences_are_narrow_at_hatching_and_wide_at_the_end():
    data = load_test_data("ChickWeight", ["Diet", "Time"])
    full = anovaBF("weight ~ Time*Diet + Chick", data, "Chick").max()
    contrasts = full.contrasts("Diet", within="Time")
    half_widths = ((contrasts["upper"] - contrasts["lower"]) / 2).to_numpy().reshape(12, 6)[:, 0]
    assert half_widths[0] < 2.5  # the spherical model has 27 at every age
    assert half_widths[-1] == pytest.approx(61, rel=0.25)  # Welch's interval for that day


def test_a_constant_baseline_and_more_visits_than_subjects_are_fitted():
    data = simulate_walks(np.random.default_rng(3), 8, 20)
    data["y"] -= data.groupby("s")["y"].transform("first")
    result = anovaBF("y ~ t + s", data, "s")
    assert result.assumptions().loc["sphericity", "relaxed"]
    assert -10 < result.log_bf[0] < 30


def test_items_keep_their_own_variance():
    rng = np.random.default_rng(4)
    data = simulate_walks(rng, 24, 4, item=5)
    data["item"] = data["t"] + data["item"]
    data["y"] += pd.Series(rng.normal(0, 5, 20), data["item"].unique())[data["item"]].to_numpy()
    result = anovaBF("y ~ t + s + item", data, ["s", "item"], sphericity=False)
    item_means = data.groupby(["item", "t"], as_index=False)["y"].mean()
    assert result.log_bf[0] == pytest.approx(anovaBF("y ~ t", item_means).log_bf[0], abs=0.5)
    assert result.random_sds().loc["item", "median"] == pytest.approx(5, rel=0.35)


def simulate_autoregressive(seed, group_sizes, visit_count):
    lags = np.abs(np.subtract.outer(range(visit_count), range(visit_count)))
    values = np.random.default_rng(seed).normal(size=(sum(group_sizes), visit_count))
    values = values @ np.linalg.cholesky(0.8**lags).T
    groups = np.repeat(list("abc")[: len(group_sizes)], group_sizes).repeat(visit_count)
    return make_factor_grid(s=len(values), t=visit_count).assign(g=groups, y=values.ravel())


def test_chance_correlation_between_strata_gives_no_extreme_evidence():
    """Of seeds 0 to 399, this one's within-subject scores best predict a null group difference."""
    result = anovaBF("y ~ g*t + s", simulate_autoregressive(120, [6, 6], 8), "s", sphericity=False)
    assert result.inclusion(matched=True).loc["g", "bf"] < 100


@pytest.mark.slow
def test_small_classes_with_many_visits_seldom_give_false_evidence():
    settings = {"sphericity": False, "equal_var": False, "tolerance": 0.1}
    studies = (simulate_autoregressive(seed, [4, 7, 5], 12) for seed in range(25))
    tables = [anovaBF("y ~ g*t + s", data, "s", **settings) for data in studies]
    bayes_factors = np.array([table.inclusion(matched=True)["bf"] for table in tables])
    assert (bayes_factors > 10).mean() <= 0.03
