"""Each form of the prior on g against scipy's inverse gamma."""

import numpy as np
import pytest
from scipy import stats

from bayesfactor_py.models.g_prior import GPrior

SCALE = np.array([0.01, 0.5, 30])
PRIOR = GPrior(np.log(SCALE))
INVERSE_GAMMA = stats.invgamma(0.5, scale=SCALE**2 / 2)


def test_log_density_and_linear_form_match_inverse_gamma():
    log_g = np.linspace(-4, 12, 9)[:, None]
    expected = INVERSE_GAMMA.logpdf(np.exp(log_g)) + log_g
    np.testing.assert_allclose(PRIOR.compute_log_density(log_g), expected, rtol=1e-12)
    linear = np.hstack(PRIOR.evaluate_basis(log_g)) @ np.array(PRIOR.coefficients)
    np.testing.assert_allclose(PRIOR.log_constant + linear, expected, rtol=1e-12)


def test_log_quantile_matches_inverse_gamma():
    levels = np.array([1e-9, 0.1, 0.5, 0.999])[:, None]
    expected = np.log(INVERSE_GAMMA.ppf(levels))
    np.testing.assert_allclose(PRIOR.compute_log_quantile(levels), expected, rtol=1e-10)


@pytest.mark.parametrize("columns", [0, 1, 4, 50, 10_000])
def test_posterior_mass_below_min_log_g_is_negligible(columns):
    lowest_posterior = stats.invgamma((columns + 1) / 2, scale=0.5**2 / 2)
    assert lowest_posterior.cdf(np.exp(GPrior(np.log(0.5)).compute_min_log_g(columns))) < 1e-12
