"""The hierarchical binomial model by grid quadrature. It shares no code with the package."""

import numpy as np
from scipy import special, stats
from scipy.interpolate import CubicSpline

LINKS = {"probit": stats.norm, "logit": stats.logistic}


def build_gauss_legendre_rule(breakpoints, node_count=12):
    """Return the nodes and weights of a composite Gauss-Legendre rule."""
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    half_width = np.diff(breakpoints)[:, None] / 2
    return (np.array(breakpoints)[:-1, None] + half_width * (nodes + 1)).ravel(), (
        half_width * weights
    ).ravel()


def compute_unit_likelihoods(data, alpha, link="probit"):
    """Return likelihoods of shape (units, len(alpha)). Rows with one `name` share their effect."""
    distribution = LINKS[link]
    rate = distribution.cdf(distribution.ppf(data["baseline"].to_numpy())[:, None] + alpha)
    row_likelihoods = stats.binom.pmf(
        data[["matches"]].to_numpy(), data[["population"]].to_numpy(), rate
    )
    return np.array(
        [row_likelihoods[data["name"] == name].prod(axis=0) for name in data["name"].unique()]
    )


def compute_likelihood_grid(data, mu, sigma, link="probit", df=None, step=0.004):
    """Return the likelihood at μ (s, m) and σ (s,). Unit likelihoods must vanish outside ±4."""
    alpha = np.arange(-4, 4, step)
    likelihoods, result = compute_unit_likelihoods(data, alpha, link), np.empty(mu.shape)
    for row, (means, scale) in enumerate(zip(mu, sigma, strict=True)):
        z = (alpha[:, None] - means) / scale
        if df is None:
            kernel = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        else:
            kernel = stats.t.pdf(0, df) * (1 + z * z / df) ** (-(df + 1) / 2)
        result[row] = (likelihoods @ kernel * step / scale).prod(axis=0)
    return result


# Valid for data with clear between-unit variance, so that σ below 0.01 has no posterior mass.
SIGMA, SIGMA_WEIGHT = build_gauss_legendre_rule(np.geomspace(0.01, 10, 9), 10)
DELTA, DELTA_WEIGHT = build_gauss_legendre_rule([-6, -3, -1.5, 0, 1.5, 3, 6])


def compute_marginal_likelihoods(data, **model):
    """Return the marginal likelihood m(δ) on DELTA, and m(0)."""
    values = SIGMA_WEIGHT @ compute_likelihood_grid(
        data, SIGMA[:, None] * np.r_[DELTA, 0], SIGMA, **model
    )
    return values[:-1], values[-1]


def compute_prior_mean(values, low=-np.inf, high=np.inf):
    """Return the mean of `values` over δ's standard normal prior, truncated to (low, high)."""
    weight = DELTA_WEIGHT * stats.norm.pdf(DELTA) * ((low < DELTA) & (high > DELTA))
    return weight @ values / weight.sum()


def compute_meta_log_bf(studies, sigma_max):
    """Compute each study's likelihood of μ on a grid, and from those the meta-analytic log BF."""
    mu = np.sinh(np.linspace(-5.5, 5.5, 441)) / 5
    sigma, sigma_weight = build_gauss_legendre_rule(np.geomspace(0.01, sigma_max, 7), 8)
    means = np.tile(mu, (len(sigma), 1))
    tables = [
        sigma_weight @ compute_likelihood_grid(data, means, sigma, step=0.008) for data in studies
    ]
    return integrate_study_likelihoods(mu, tables, sigma_max)


def integrate_study_likelihoods(mu, tables, sigma_max):
    """Return log BF from the studies' likelihoods on `mu`: integrate τ and Δ, with μ = τ(Δ + z)."""
    tau, tau_weight = build_gauss_legendre_rule(np.r_[0, np.geomspace(0.02, sigma_max, 6)])
    x, delta = np.arange(-14, 14, 0.01), np.r_[DELTA, 0]
    kernel, joint = stats.norm.pdf(x[:, None] - delta) * 0.01, 1.0
    for table in tables:
        spline = CubicSpline(mu, np.log(table / table.max() + 1e-40))
        joint = joint * (np.exp(spline(np.clip(tau[:, None] * x, mu[0], mu[-1]))) @ kernel)
    values = tau_weight @ joint
    return np.log(compute_prior_mean(values[:-1]) / values[-1])


def compute_large_sample_log_bf(data, delta, sigma):
    """Compute log BF for many units with large counts, by adaptive Gauss-Hermite quadrature.

    The grids `delta` and `sigma` must contain the posterior mode.
    """
    count, trials, offset = data["matches"], data["population"], special.ndtri(data["baseline"])
    count, trials, offset = (np.asarray(column)[:, None] for column in (count, trials, offset))
    z = special.ndtri(count / trials)
    standard_error = np.sqrt(count * (trials - count) / trials**3) / stats.norm.pdf(z)
    nodes, weights = np.polynomial.hermite_e.hermegauss(24)
    alpha = z - offset + standard_error * nodes
    weighted = (
        stats.binom.pmf(count, trials, special.ndtr(offset + alpha))
        * weights
        * np.exp(nodes**2 / 2)
    )

    def compute_log_marginal(effect):
        z_scores = (alpha / s - effect for s in sigma)
        log_likelihoods = [
            np.log((weighted * np.exp(-g * g / 2)).sum(axis=1)).sum() for g in z_scores
        ]
        return special.logsumexp(log_likelihoods - len(data) * np.log(sigma))

    joint = [compute_log_marginal(effect) + stats.norm.logpdf(effect) for effect in delta]
    return special.logsumexp(joint) + np.log(delta[1] - delta[0]) - compute_log_marginal(0)
