"""Residuals of every family."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesfactor_py import lmBF


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    return pd.DataFrame(
        {
            "x": x,
            "n": 30,
            "exposure": rng.lognormal(size=1500),
            "normal": x + rng.normal(size=1500),
            "binary": x + rng.logistic(size=1500) > 1,
            "rating": np.digitize(x + rng.logistic(size=1500), [-1, 0, 2]),
            "hits": rng.binomial(30, special.expit(x + rng.normal(size=1500))),
        }
    ).assign(count=lambda d: rng.poisson(d["exposure"] * np.exp(x + 1) * rng.gamma(2, 0.5, 1500)))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("normal ~ x", {}),
        ("binary ~ x", {}),
        ("rating ~ x", {"family": "ordinal"}),
        ("hits | n ~ x", {"overdispersion": True}),
        ("count ~ x + offset(log(exposure))", {}),
    ],
)
def test_standardised_residuals_are_normal_under_the_model(data, formula, options, pyplot):
    result = lmBF(formula, data, tolerance=0.05, **options)
    table = result.residuals()
    assert stats.kstest(table["standardised"], "norm").pvalue > 0.01
    assert table["fitted"].mean() == pytest.approx(table["observed"].mean(), rel=0.05, abs=0.01)
    assert result.plot_qq().get_ylabel() == result.plot_residuals().get_ylabel()


def test_quantile_residuals_reveal_overdispersion(data):
    result = lmBF("count ~ x + offset(log(exposure))", data, family="poisson")
    assert result.residuals()["standardised"].std() > 1.4


def test_residuals_keep_the_index_of_the_fitted_rows(data):
    frame = data.head(50).set_axis([f"row {index}" for index in range(50)])
    frame.loc["row 3", "x"] = np.nan
    result = lmBF("normal ~ x", frame)
    table = result.residuals()
    complete = frame.drop("row 3")
    assert table.index.equals(complete.index)
    np.testing.assert_allclose(table["residual"], complete["normal"] - table["fitted"])
    np.testing.assert_allclose(table["fitted"], result.predict(complete)["mean"], atol=0.05)
