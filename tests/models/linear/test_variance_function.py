"""`equal_var` along covariates: the choice, the estimated weights and the follow-ups."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesfactor_py import design_analysis, generalTestBF, lmBF, many_outcomes, regressionBF
from bayesfactor_py.design.row_regression import RowRegression
from bayesfactor_py.models.covariance.log_variance import fit_log_variance


def simulate_rows(seed=0, row_count=120, power=1.0):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 0.6, row_count)
    z, noise, other = rng.normal(size=(3, row_count))
    index = np.arange(row_count)
    labels = pd.DataFrame({"g": index % 3, "s": index // 6, "i": index % 6}).astype(str)
    return labels.assign(x=x, z=z, y=0.3 * x + noise * x**power, other=other)


def get_analysis(result):
    return result.comparison.largest_analysis


def get_weights(result):
    return get_analysis(result).data.estimated_precisions


def test_log_variance_evidence_matches_quadrature():
    rng = np.random.default_rng(1)
    feature = rng.normal(size=60)
    residuals = rng.normal(size=60) * np.exp(0.3 * feature)
    features = np.array([[feature], [0 * feature]])
    fit = fit_log_variance(features, np.array([[0.4], [0]]), residuals**2, np.ones(60))
    grid = np.linspace(-3, 3, 121)
    sd = np.exp((grid[:, None, None] + grid[:, None] * feature) / 2)
    log_likelihood = stats.t.logpdf(residuals, 8, scale=sd).sum(axis=2)
    log_prior = stats.norm.logpdf(grid, 0.4) + np.log(grid[1] - grid[0])
    expected = special.logsumexp(log_likelihood + log_prior) - special.logsumexp(
        log_likelihood[:, 60]
    )
    assert fit.log_evidence[0] - fit.log_evidence[1] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("formula", "dummies"), [("y ~ x + g", ["g"]), ("y ~ x + g + (1 | s)", ["g", "s"])]
)
def test_residuals_match_dense_projection(formula, dummies):
    data = simulate_rows()
    analysis = get_analysis(lmBF(formula, data))
    weights = np.exp(data.z.to_numpy())
    regression = RowRegression.from_terms(analysis.cells, analysis.terms)
    squares, row_df = regression.compute_residuals(data[["y"]].to_numpy(), weights)
    design = pd.get_dummies(data[["x", *dummies]]).to_numpy(float) * np.sqrt(weights)[:, None]
    annihilator = np.eye(len(data)) - design @ np.linalg.pinv(design, 1e-10)
    assert squares[:, 0] == pytest.approx((annihilator @ (data.y * np.sqrt(weights))) ** 2)
    assert row_df == pytest.approx(np.diag(annihilator))


def test_source_averages_match_dense_projection():
    data = simulate_rows()
    analysis = get_analysis(lmBF("y ~ (z || s)", data))
    regression = RowRegression.from_terms(analysis.cells, analysis.terms)
    indicators = pd.get_dummies(data.s).to_numpy(float)
    design = np.hstack([indicators, indicators * data[["z"]].to_numpy()])
    annihilator = np.eye(len(data)) - design @ np.linalg.pinv(design)
    averages = regression.average_over_sources(data[["x"]].to_numpy(), np.ones(len(data)))
    assert averages[:, 0] == pytest.approx(annihilator**2 @ data.x / np.diag(annihilator))


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + g", "y ~ x + (1 | s) + (1 | i)"])
def test_relaxed_table_is_the_weighted_table(formula):
    data = simulate_rows(row_count=480)
    result = generalTestBF(formula, data)
    weights = get_weights(result)
    assert np.polyfit(np.log(data.x), np.log(weights), 1)[0] == pytest.approx(-2, abs=0.3)
    expected = generalTestBF(formula, data, weights=weights, equal_var=True)
    assert result.log_bf == pytest.approx(expected.log_bf, abs=0.003)
    assert result.recompute().log_bf == pytest.approx(result.log_bf, abs=0.003)


def test_result_says_that_weights_were_estimated():
    result = pickle.loads(pickle.dumps(regressionBF("y ~ x", simulate_rows())))
    for text in (str(result), str(result.report())):
        assert "weights that were estimated" in " ".join(text.split())
    row = result.assumptions().loc["constant variance along x"]
    assert row["relaxed"]
    assert row["override"] == "equal_var=True"


def test_only_the_relevant_covariates_are_selected():
    data = simulate_rows(row_count=300).eval("y = y * exp(z / 2)")
    function = get_analysis(regressionBF("y ~ other + x + z", data)).variance_function
    assert set(function.features) == {"x", "z"}


def test_settings_override_the_data():
    assert get_weights(regressionBF("y ~ x", simulate_rows(), equal_var=True)) is None
    assert get_weights(generalTestBF("y ~ x", simulate_rows(), random_slopes=False)) is None
    assert get_weights(lmBF("y ~ x", simulate_rows())) is None
    for row_count in (3, 5, 120):
        result = regressionBF("y ~ x", simulate_rows(0, row_count, 0), equal_var=False)
        assert np.isfinite(result.log_bf).all()
        assert get_weights(result) is not None


def test_correct_user_weights_need_no_estimate():
    data = simulate_rows()
    assert get_weights(regressionBF("y ~ x", data, weights=data.x**-2)) is None


def test_result_ignores_units_and_row_order():
    data = simulate_rows()
    changed = data.eval("x = 5 - 1e-9 * x * 1e3").eval("y = -1e100 * y")[::-1]
    expected = regressionBF("y ~ x + z", data).log_bf
    assert regressionBF("y ~ x + z", changed).log_bf == pytest.approx(expected, abs=1e-6)


def test_rows_with_no_variance_have_finite_weights():
    data = simulate_rows().eval("x = 1.0 * (x > 0.7)").eval("y = x * y")
    assert np.isfinite(regressionBF("y ~ x", data).log_bf).all()


@pytest.mark.parametrize(("power", "min_rate", "max_rate"), [(0, 0, 0.04), (1, 0.98, 1)])
def test_choice_and_false_evidence_rates(power, min_rate, max_rate):
    data = simulate_rows()
    noise = np.random.default_rng(2).normal(size=(len(data), 150))
    responses = noise * data[["x"]].to_numpy() ** power
    automatic, classical = (
        many_outcomes("~ x", data, responses, equal_var=setting, n_jobs=1)
        .query("kind == 'model'")
        .log_bf.to_numpy()
        for setting in ("auto", True)
    )
    assert min_rate <= np.mean(np.abs(automatic - classical) > 0.005) <= max_rate
    assert np.mean(automatic > np.log(10)) <= 0.03


@pytest.mark.parametrize("formula", ["~ x + z", "~ x + g", "~ x + (1 | s)"])
def test_many_outcomes_match_single_calls(formula):
    data = simulate_rows().eval("third = other * exp(z) * x")
    names = ["y", "other", "third"]
    table = many_outcomes(formula, data, names).query("kind == 'model'")
    expected = np.concatenate([generalTestBF(name + formula, data).log_bf for name in names])
    assert table.log_bf.to_numpy() == pytest.approx(expected, abs=0.005)


def test_sequential_steps_estimate_their_own_weights():
    data = simulate_rows(row_count=40)
    steps = regressionBF("y ~ x", data, equal_var=False).sequential()
    expected = regressionBF("y ~ x", data[:25], equal_var=False)
    assert steps.query("n == 25").log_bf.item() == pytest.approx(expected.log_bf[0])


def test_prediction_intervals_follow_the_variance():
    result = regressionBF("y ~ x", simulate_rows(row_count=1000))
    sd = result.predict(pd.DataFrame({"x": [0.5, 1, 2]}), observation=True)["sd"]
    assert sd.tolist() == pytest.approx([0.5, 1, 2], rel=0.12)


def test_posthoc_keeps_the_estimated_weights():
    data = simulate_rows()
    result = generalTestBF("y ~ x + g", data)
    expected = generalTestBF("y ~ x + g", data, weights=get_weights(result), equal_var=True)
    assert result.posthoc("g").log_bf.tolist() == pytest.approx(
        expected.posthoc("g").log_bf.tolist(), abs=0.003
    )


def test_classical_table_ignores_estimated_weights():
    data = simulate_rows()
    expected = stats.linregress(data.x, data.y).pvalue
    assert regressionBF("y ~ x", data).classical()["p"].item() == pytest.approx(expected)


def test_plan_from_pilot_is_calibrated():
    plan = design_analysis(regressionBF("y ~ x", simulate_rows()), n=80, simulations=60)
    assert plan.to_frame()["misleading"][1] <= 0.05
