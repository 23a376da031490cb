"""The covariates' precision and collinearity, which every engine takes from one QR factor."""

import numpy as np
import pandas as pd
import pytest

from bayesfactor_py import DataError, lmBF, regressionBF
from bayesfactor_py.design.collinearity import factorise_covariates


def test_factor_gives_weighted_covariance():
    rng = np.random.default_rng(0)
    columns, precisions = rng.normal(5, 2, (30, 3)), rng.gamma(2, size=30)
    r_factor = factorise_covariates(columns, precisions)
    expected = np.cov(columns.T, aweights=precisions, ddof=0)
    np.testing.assert_allclose(r_factor.T @ r_factor, expected)


@pytest.mark.parametrize(
    ("random_terms", "family"), [("", "gaussian"), ("", "binomial"), (" + (a | s)", "gaussian")]
)
def test_every_engine_names_first_dependent_term(random_terms, family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", "b", "d"])
    data = data.assign(c=data["a"] + data["b"], y=rng.integers(2, size=60), s=np.arange(60) % 6)
    with pytest.raises(DataError, match="'c' is collinear with the intercept, a, b:"):
        lmBF(f"y ~ a + b + c + d{random_terms}", data, family=family)


def test_accepts_more_float32_covariates_than_rows_in_small_models():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 13)), dtype="float32")
    assert len(regressionBF("x0 ~ .", data.add_prefix("x"), max_terms=1)) == 12
