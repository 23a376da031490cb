"""Random terms whose SD changes along a between-unit covariate, against dense matrices."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

from bayesfactor_py import design_analysis, generalTestBF, lmBF, many_outcomes
from tests.oracles import covariance as dense


def simulate_subjects(seed=0, subject_count=60, row_count=3, residual_power=1, slope_sd=0):
    rng = np.random.default_rng(seed)
    subject = np.arange(subject_count).repeat(row_count)
    visit = np.tile(np.arange(row_count), subject_count)
    x = rng.lognormal(0, 0.6, subject_count)[subject]
    intercept, slope = rng.normal(size=(2, subject_count))[:, subject]
    z = visit - visit.mean()
    noise = rng.normal(size=len(x)) * x**residual_power
    labels = pd.DataFrame({"s": subject, "t": visit, "g": subject % 2}).astype(str)
    return labels.assign(x=x, z=z, y=x * (3 * intercept + slope_sd * slope * z) + noise)


def get_analysis(result):
    return result.comparison.models[0].analysis


def get_subject_sds(result):
    return get_analysis(result).data.unit_sds[("s",)]


def build_dense_parts(result, data):
    """Return the residual's and the subjects' covariances, and the standardised covariate."""
    sds = get_subject_sds(result)
    residual = np.diag(1 / get_analysis(result).cells.row_precisions)
    x = stats.zscore(data["x"].to_numpy(), ddof=1)
    return residual, dense.match_rows(data["s"]) * np.outer(sds, sds), x


def split_blocks(matrix, size):
    """Return the diagonal blocks (subjects, size, size) of `matrix`."""
    count = len(matrix) // size
    return np.einsum("sisj->sij", matrix.reshape(count, size, count, size))


def compute_slope_log_bf(blocks, fixed, g, y):
    """Average over the draws, after checking the first against its dense covariance matrix."""
    log_null, log_full = dense.compute_block_log_likelihoods(blocks, fixed, g, y)
    first = linalg.block_diag(*blocks[0]) + fixed * g[0] @ fixed.T
    assert log_full[0] == pytest.approx(dense.compute_log_likelihoods(first[None], y)[0])
    return dense.compute_log_mean(log_full)[0] - dense.compute_log_mean(log_null)[0]


@pytest.mark.parametrize("subject_count", [14, 36])  # dense columns, and an eliminated grouping
def test_evidence_and_subject_effects_match_dense_matrices(subject_count):
    data = simulate_subjects(1, subject_count, 2).sample(frac=1, random_state=0)[1:]
    result = generalTestBF("y ~ x + (1 | s)", data, equal_var=False)["x"]
    residual, subjects, x = build_dense_parts(result, data)
    scales = result.prior_scales()["scale_per_row"]
    g = np.exp(np.arange(-7, 12, 0.5))
    log_priors = {
        name: stats.invgamma.logpdf(g, 0.5, scale=scale**2 / 2) + np.log(0.5 * g)
        for name, scale in scales.items()
    }
    y = data["y"].to_numpy()
    null = residual + g[:, None, None] * subjects
    slope = np.outer(x, x)
    full = (null[:, None] + g[:, None, None] * slope).reshape(-1, len(y), len(y))
    log_null = dense.compute_log_likelihoods(null, y) + log_priors["s"]
    log_full = dense.compute_log_likelihoods(full, y)
    log_full += np.add.outer(log_priors["s"], log_priors["x"]).ravel()
    expected = special.logsumexp(log_full) - special.logsumexp(log_null)
    assert result.log_bf[0] == pytest.approx(expected, abs=0.01)

    inverse = np.linalg.inv(full)
    intercept = inverse.sum(axis=1) @ y / inverse.sum(axis=(1, 2))
    fitted = y - np.matvec(inverse, y - intercept[:, None]) @ residual
    predicted = result.predict(data, iterations=20_000)
    errors = (predicted["mean"] - special.softmax(log_full) @ fitted) / predicted["sd"]
    assert np.abs(errors).max() < 0.05


def test_class_variances_match_dense_matrices():
    data = simulate_subjects(2, 14, 2)
    result = lmBF("y ~ g + x + (1 | s)", data, equal_var=False)
    result /= lmBF("y ~ g + (1 | s)", data, equal_var=False)
    residual, subjects, x = build_dense_parts(result, data)
    scales = result.prior_scales()["scale_per_row"]
    rng = np.random.default_rng(0)
    count = 20_000
    row_variances, subject_variances = (
        dense.sample_class_variances(data["g"], count, rng)[:, None] for _ in range(2)
    )
    contrast = dense.build_contrast_columns(data["g"])
    group_g, subject_g, slope_g = (dense.sample_g(scales[name], count, rng) for name in "gsx")
    blocks = row_variances.reshape(count, 14, 1, 2) * split_blocks(residual, 2)
    blocks += (subject_g * subject_variances).reshape(count, 14, 1, 2) * split_blocks(subjects, 2)
    g = np.hstack([group_g, slope_g])[..., 0]
    expected = compute_slope_log_bf(blocks, np.column_stack([contrast, x]), g, data["y"])
    assert result.log_bf[0] == pytest.approx(expected, abs=0.05)


def test_correlated_terms_match_dense_matrices():
    data = simulate_subjects(3, 12, 3, slope_sd=1)
    options = {"equal_var": False, "correlated": True, "effect_unit": "row"}
    result = lmBF("y ~ (z | s) + x", data, **options) / lmBF("y ~ (z | s)", data, **options)
    residual, subjects, x = build_dense_parts(result, data)
    scales = result.prior_scales()["scale_per_row"]
    rng = np.random.default_rng(0)
    count = 20_000
    g = np.hstack([dense.sample_g(scale, count, rng)[:, 0] for scale in scales.drop("x")])
    columns = np.column_stack([np.ones(len(data)), stats.zscore(data["z"], ddof=1)])[:3]
    block = columns @ dense.sample_block_covariance([0, 1], g, rng) @ columns.T
    blocks = split_blocks(residual, 3) + split_blocks(subjects, 3) * block[:, None]
    x /= np.sqrt(np.cov(x, aweights=1 / residual.diagonal(), ddof=0))  # Zellner-Siow
    slope_g = dense.sample_g(scales["x"], count, rng)[:, 0]
    expected = compute_slope_log_bf(blocks, x[:, None], slope_g, data["y"])
    assert result.log_bf[0] == pytest.approx(expected, abs=0.05)


def test_unstructured_covariance_matches_dense_generalised_least_squares():
    data = simulate_subjects(4, 30, 3, slope_sd=1)[2:]
    result = generalTestBF("y ~ t + x + (1 | s)", data, sphericity=False, equal_var=False)
    _, model, estimate, _ = get_analysis(result).subject_fit
    residual, subjects, x = build_dense_parts(result, data)
    visit = data["t"].astype(int).to_numpy()
    excess = (residual - np.diag(subjects.diagonal()) / model.typical_rows).clip(0)
    covariance = estimate.t_scale[0][np.ix_(visit, visit)] * subjects
    covariance += model.row_variance[0] * excess
    design = np.column_stack([np.eye(3)[visit], x])
    weighted = np.linalg.solve(covariance, design).T
    expected = np.linalg.solve(weighted @ design, weighted @ data["y"])[-1]
    products = model.compute_products(model.invert_patterns(estimate.t_scale))
    analysis = get_analysis(result)
    coefficients = np.linalg.solve(products[:-1, :-1], products[-1, :-1])
    is_slope = analysis.subject_fit.layout.dense_term == analysis.terms.index(("x",))
    assert coefficients[is_slope] * analysis.standardised_response.sd == pytest.approx(expected)


@pytest.mark.parametrize("residual_power", [0, 1])
def test_subject_sds_follow_the_covariate(residual_power):
    data = simulate_subjects(0, 200, residual_power=residual_power)
    result = pickle.loads(pickle.dumps(generalTestBF("y ~ x + (1 | s)", data)))
    power = np.polyfit(np.log(data["x"]), np.log(get_subject_sds(result)), 1)[0]
    assert power == pytest.approx(1, abs=0.2)
    assert "for each row and each level of s" in " ".join(str(result).split())
    assert not get_analysis(generalTestBF("y ~ x + (1 | s)", data, equal_var=True)).data.unit_sds


def test_slopes_alone_relax_the_assumption():
    data = simulate_subjects(0, 100, 4, residual_power=0, slope_sd=3)
    data["y"] -= data.groupby("s")["y"].transform("mean")
    data["y"] += np.random.default_rng(1).normal(size=100).repeat(4)
    sds = get_subject_sds(generalTestBF("y ~ x + z + (z || s)", data))
    assert stats.spearmanr(data["x"], sds).statistic > 0.9


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + (1 | s)", {}),
        ("y ~ x + g + (1 | s)", {"equal_var": False}),
        ("y ~ x + (z | s)", {"correlated": True, "method": "laplace"}),
        ("y ~ x + t + (1 | s)", {"sphericity": False}),
    ],
)
def test_predictions_for_new_subjects_follow_the_variance(formula, options):
    data = simulate_subjects(5, 400, slope_sd=1 if "correlated" in options else 0)
    result = generalTestBF(formula, data, **options)
    x = np.array([0.6, 1, 1.8])
    rows = pd.DataFrame({"x": x, "s": "new", "g": "0", "t": "1", "z": 0.0})
    sd = result.predict(rows, observation=True, iterations=2000)["sd"]
    assert sd.to_numpy() == pytest.approx(np.sqrt(10) * x, rel=0.15)


def test_crossed_items_are_scaled_by_their_own_covariate():
    data = simulate_subjects(0, 80, 6, residual_power=0).rename(columns={"s": "i", "t": "s"})
    assert set(get_analysis(generalTestBF("y ~ x + (1 | s) + (1 | i)", data)).data.unit_sds) == {
        ("i",)
    }


def test_ratio_of_single_models_matches_the_table():
    data = simulate_subjects()
    table = generalTestBF("y ~ x + (1 | s)", data, equal_var=False)
    full, null = (lmBF(f"y ~ {x}(1 | s)", data, equal_var=False) for x in ("x + ", ""))
    assert (full / null).log_bf[0] == pytest.approx(table["x"].log_bf[0], abs=0.005)


def test_other_responses_and_rows_estimate_their_own_sds():
    data = simulate_subjects(subject_count=30).eval("other = y / x**2")
    table = many_outcomes("~ x + (1 | s)", data, ["y", "other"]).query("kind == 'model'")
    results = [generalTestBF(f"{name} ~ x + (1 | s)", data) for name in ("y", "other")]
    expected = np.concatenate([result.log_bf for result in results])
    assert table["log_bf"].to_numpy() == pytest.approx(expected, abs=0.005)
    replaced = get_analysis(results[0]).replace_response(data["other"].to_numpy())
    assert replaced.data.unit_sds[("s",)] == pytest.approx(get_subject_sds(results[1]))
    assert not get_analysis(results[0]).take_first_observations(18).data.unit_sds


def test_posthoc_keeps_the_subject_sds():
    data = simulate_subjects(subject_count=40, row_count=2)
    result = generalTestBF("y ~ x + g + (1 | s)", data)
    assert get_analysis(result).data.unit_sds
    expected = (result["x + g"] / result["x"]).log_bf[0]
    assert result.posthoc("g")["log_bf"].item() == pytest.approx(expected, abs=0.01)


def test_plan_from_pilot_is_calibrated():
    pilot = generalTestBF("y ~ x + (1 | s)", simulate_subjects(row_count=2), tolerance=0.05)
    assert design_analysis(pilot, n=60, simulations=20).to_frame()["misleading"][1] <= 0.05
