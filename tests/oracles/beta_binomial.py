"""The beta-binomial name-letter model by grid quadrature. It shares no code with the package."""

import numpy as np
from scipy import special, stats

from tests.oracles.name_letter import LINKS, build_gauss_legendre_rule

# Beyond these bounds the mean rate is within 1e-88 of 0 or 1, and the likelihood has its limit.
MAX_PREDICTOR = {"probit": 20, "logit": 200}


def compute_shapes(baseline, mu, sigma, link="probit"):
    """Return the two shape parameters of a unit's beta distribution."""
    distribution = LINKS[link]
    z = np.clip(distribution.ppf(baseline) + mu, -MAX_PREDICTOR[link], MAX_PREDICTOR[link])
    success, failure = distribution.cdf(z), distribution.sf(z)
    kappa = success * failure / (sigma * distribution.pdf(z)) ** 2
    return kappa * success, kappa * failure


def compute_log_rising_factorial(shape, count):
    """Compute log(Γ(shape + count)/Γ(shape)), by a Taylor series where `shape` ≫ `count`."""
    direct = special.gammaln(shape + count) - special.gammaln(shape)
    ratio = count / shape
    series = count * np.log(shape) + (count - 1) * ratio / 2
    series -= (count - 1) * (2 * count - 1) * ratio / shape / 12
    return np.where(shape > 1e4 * (count + 1), series, direct)


def compute_log_likelihood(data, mu, sigma, link="probit"):
    """Compute the log likelihood, up to a constant, at `mu` and `sigma`, which broadcast."""
    total = 0.0
    for count, trials, baseline in data[["matches", "population", "baseline"]].to_numpy(float):
        a, b = compute_shapes(baseline, mu, sigma, link)
        total += compute_log_rising_factorial(a, count)
        total += compute_log_rising_factorial(b, trials - count)
        total -= compute_log_rising_factorial(a + b, trials)
    return total


def build_grid(sigma_max=10, rscale=1, min_sigma=1e-5, panel_count=12):
    """Return δ (d,), σ (s, 1), and the logs of their prior weights. δ is dense near 0."""
    edges = rscale * np.sinh(np.linspace(0, np.arcsinh(9 / 0.05), panel_count)) * 0.05
    delta, delta_weight = build_gauss_legendre_rule(np.r_[-edges[:0:-1], edges])
    sigma, sigma_weight = build_gauss_legendre_rule(
        np.r_[0, np.geomspace(min_sigma, sigma_max, 2 * panel_count)]
    )
    log_delta_weight = np.log(delta_weight) + stats.norm.logpdf(delta, scale=rscale)
    return delta, sigma[:, None], log_delta_weight, np.log(sigma_weight)[:, None]


def compute_log_ratios(data, link="probit", **grid_settings):
    """Return δ, its log prior weights, and log(m(δ)/m(0))."""
    delta, sigma, log_delta_weight, log_sigma_weight = build_grid(**grid_settings)
    log_likelihood = compute_log_likelihood(data, sigma * np.r_[delta, 0], sigma, link)
    log_marginal = special.logsumexp(log_likelihood + log_sigma_weight, axis=0)
    return delta, log_delta_weight, log_marginal[:-1] - log_marginal[-1]


def compute_log_bfs(data, **settings):
    """Return the log Bayes factor for each value of `alternative`."""
    delta, log_weight, log_ratio = compute_log_ratios(data, **settings)
    terms = log_weight + log_ratio
    return {
        "two-sided": special.logsumexp(terms),
        "greater": special.logsumexp(terms[delta > 0]) + np.log(2),
        "less": special.logsumexp(terms[delta < 0]) + np.log(2),
    }
