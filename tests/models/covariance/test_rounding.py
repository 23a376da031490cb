"""A group whose values are identical, in the variance check and the unequal-variance models."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesfactor_py import anovaBF, generalTestBF, many_outcomes, regressionBF, ttestBF

VARYING = np.array([-1, 2, 1, 0, 2, -1, 2, 1.0])


def make_groups(first, second=VARYING):
    labels = np.repeat(["a", "b"], [len(first), len(second)])
    return pd.DataFrame({"g": labels, "y": np.r_[first, second]})


@pytest.mark.parametrize("constant", [np.zeros(30), np.resize([0, 0.1 + 0.2 - 0.3], 30)])
@pytest.mark.parametrize("scale", [1, 1e-100])
def test_constant_group_has_the_variance_of_rounding(constant, scale):
    data = make_groups(scale * constant, scale * VARYING)
    rounded = stats.zscore(np.arange(30.0), ddof=1) / np.sqrt(12)
    expected = ttestBF(rounded, VARYING)
    for result in (ttestBF(formula="y ~ g", data=data), anovaBF("y ~ g", data)):
        assert result.log_bf == pytest.approx(expected.log_bf, abs=0.005)
        check_log_bf = result.assumptions()["log_bf"].item()
        assert check_log_bf == pytest.approx(expected.assumptions()["log_bf"].item(), abs=0.002)
        for text in (str(result), str(result.report())):
            assert "The values of 'a' do not vary" in " ".join(text.split())


def test_printed_statistics_are_those_of_the_data():
    text = str(ttestBF(np.zeros(30), VARYING, equal_var=False))
    assert "SD = 0 for x" in text
    assert f"Welch's t(7.0) = {-stats.ttest_1samp(VARYING, 0).statistic:.3f}" in text


@pytest.mark.parametrize("tie_count", [2, 3])
def test_few_tied_ratings_keep_one_variance(tie_count):
    data = make_groups(np.full(tie_count, 5), np.resize([2, 3, 4, 4, 5, 5], 30))
    for result in (ttestBF(formula="y ~ g", data=data), anovaBF("y ~ g", data)):
        assert not result.assumptions()["relaxed"].any()


def test_null_studies_rarely_give_strong_evidence():
    responses = np.vstack([np.zeros((30, 60)), np.random.default_rng(0).normal(size=(8, 60))])
    table = many_outcomes("~ g", make_groups(np.zeros(30)), responses, tolerance=0.05, n_jobs=1)
    assert np.count_nonzero(table.query("kind == 'model'")["bf"] > 10) <= 2


def test_constant_group_is_not_taken_for_a_variance_function():
    rng = np.random.default_rng(0)
    for formula in ["y ~ g * x", "y ~ g + x"] * 4:
        data = make_groups(np.zeros(30), rng.normal(size=12)).assign(x=rng.normal(size=42))
        choices = generalTestBF(formula, data, tolerance=0.05).assumptions()
        assert choices.query("relaxed").index.tolist() == ["equal variances"]


def test_constant_group_that_a_covariate_labels():
    result = regressionBF("y ~ x", make_groups(np.zeros(30)).eval("x = 1.0 * (g == 'b')"))
    assert float(result) < 3
    assert "30 rows have no residual" in " ".join(str(result).split())
