"""Estimated weights under a curved mean, against least squares with HC3 standard errors."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from bayesfactor_py import generalTestBF, lmBF, many_outcomes, regressionBF


def simulate_hinge(seed=0, row_count=200):
    """The mean is flat where the variance is small, so the weighted slope is near 0."""
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, row_count))
    hinge = np.maximum(x, 0)
    index = np.arange(row_count)
    labels = pd.DataFrame({"g": index % 3, "s": index // 10}).astype(str)
    return labels.assign(x=x, z=z, w=1 + index % 4, y=3 * hinge + (0.2 + 2 * hinge) * noise)


def get_analysis(result):
    return result.comparison.largest_analysis


@pytest.mark.parametrize(
    ("formula", "weights"), [("y ~ x", None), ("y ~ x + z + g", None), ("y ~ x + z", "w")]
)
def test_sandwich_weights_give_least_squares_with_hc3_errors(formula, weights):
    data = simulate_hinge()
    analysis = get_analysis(generalTestBF(formula, data, weights=weights))
    expected = smf.wls(formula, data, weights=data[weights] if weights else 1).fit(cov_type="HC3")
    actual = smf.wls(formula, data, weights=analysis.data.combine_precisions()).fit()
    assert np.abs((actual.params - expected.params) / expected.bse).max() < 0.01
    slopes = [name for name in "xz" if name in formula]
    assert actual.bse[slopes].tolist() == pytest.approx(expected.bse[slopes].tolist(), rel=0.03)


def test_conclusion_and_slope_match_least_squares():
    data = simulate_hinge()
    result = regressionBF("y ~ x", data)
    expected = smf.ols("y ~ x", data).fit(cov_type="HC3")
    slope = result.slopes("x").iloc[0]
    assert float(result) > 1e6
    assert slope["mean"] == pytest.approx(expected.params["x"], rel=0.05)
    assert slope["sd"] == pytest.approx(expected.bse["x"], rel=0.05)


def test_symmetric_curve_rarely_gives_evidence_for_a_slope():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    data = pd.DataFrame({"x": np.r_[x, -x]})
    x = data[["x"]].to_numpy()
    responses = x**2 / 2 + np.exp(0.7 * x) * rng.normal(size=(200, 40))
    table = many_outcomes("~ x", data, responses, n_jobs=1).query("kind == 'model'")
    assert np.count_nonzero(table["bf"] > 10) <= 1


def test_result_names_the_cause_and_the_remedy():
    result = pickle.loads(pickle.dumps(regressionBF("y ~ x", simulate_hinge())))
    row = result.assumptions().iloc[0]
    for text in (str(result), str(result.report()), f"{row['used']} {row['reason']}"):
        words = " ".join(text.split())
        assert "(HC3) standard errors" in words
        assert "Estimated weights were not used" in words
        assert "transform a variable" in words


def test_sandwich_weights_ignore_units_and_row_order():
    data = simulate_hinge()
    changed = data.eval("x = 5 - 1e-6 * x").eval("y = -1e100 * y")[::-1]
    expected = regressionBF("y ~ x + z", data).log_bf
    assert regressionBF("y ~ x + z", changed).log_bf == pytest.approx(expected, abs=1e-4)


def test_ratio_of_single_models_matches_the_table():
    data = simulate_hinge()
    full, null = (lmBF(formula, data, equal_var=False) for formula in ("y ~ x + z", "y ~ z"))
    table = regressionBF("y ~ x + z", data)
    expected = (table["x + z"] / table["z"]).log_bf
    assert (full / null).log_bf == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("formula", ["y ~ x + (1 | s)", "y ~ x + (x || s)"])
def test_mixed_model_stays_unweighted(formula):
    data = simulate_hinge(row_count=300)
    data["y"] += np.random.default_rng(1).normal(0, 5, 30).repeat(10)
    result = generalTestBF(formula, data)
    expected = generalTestBF(formula, data, equal_var=True)
    assert result.log_bf == pytest.approx(expected.log_bf)
    assert not result.assumptions().loc["constant variance along x", "relaxed"]
    assert "standard errors may be inaccurate" in " ".join(str(result).split())


def test_linear_mean_keeps_its_weights():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 0.6, (40, 100))
    frames = (pd.DataFrame({"x": row, "y": rng.normal(row, row)}) for row in x)
    biases = [get_analysis(regressionBF("y ~ x", frame)).weight_bias for frame in frames]
    assert biases.count(None) >= 39
