"""Meta-analysis by brute force: scipy's densities, summed on a dense grid of μ and τ."""

import numpy as np
from scipy import special, stats

DEFAULT_PRIOR = stats.cauchy(0, 0.5**0.5)
DEFAULT_TAU_PRIOR = stats.invgamma(1, scale=0.15)


def build_midpoint_grid(low, high, count, transform, derivative):
    """Return transformed midpoints, and the width of each cell."""
    step = (high - low) / count
    midpoints = low + step * (np.arange(count) + 0.5)
    return transform(midpoints), step * derivative(midpoints)


def build_normal_likelihood(estimates, standard_errors):
    def compute_likelihood(mu, tau):
        pairs = zip(estimates, standard_errors, strict=True)
        return np.prod([stats.norm.pdf(y, mu, np.hypot(se, tau)) for y, se in pairs], axis=0)

    return compute_likelihood


def compute_t_likelihood(t, n, df, mu, tau):
    """Integrate each study's own δ out numerically, for scalar `mu` and `tau`."""
    nodes, weights = special.roots_hermitenorm(120)
    noncentrality = np.sqrt(n)[:, None] * (mu + tau * nodes)
    densities = stats.nct.pdf(t[:, None], df[:, None], noncentrality)
    return np.prod(densities @ weights / weights.sum())


class GridPosterior:
    """The evidence of the four models, and the marginal posteriors under random effects."""

    def __init__(
        self, likelihood, prior=DEFAULT_PRIOR, tau_prior=DEFAULT_TAU_PRIOR, low=-50, high=50
    ):
        self.mu, mu_widths = build_midpoint_grid(*np.arcsinh([low, high]), 800, np.sinh, np.cosh)
        self.tau, tau_widths = build_midpoint_grid(-15, 5, 400, np.exp, np.exp)
        mu_mass = prior.pdf(self.mu) * mu_widths
        mu_mass /= 1 if (low, high) == (-50, 50) else prior.cdf(high) - prior.cdf(low)
        tau_mass = tau_prior.pdf(self.tau) * tau_widths
        self.joint = likelihood(self.mu[:, None], self.tau) * np.outer(mu_mass, tau_mass)
        fixed = np.array([likelihood(0, 0), likelihood(self.mu, 0) @ mu_mass])
        random = np.array([likelihood(0, self.tau) @ tau_mass, self.joint.sum()])
        averaged = fixed + random
        self.bf = [pair[1] / pair[0] for pair in (fixed, random, averaged)]
        self.bf.append(random.sum() / fixed.sum())
        self.fixed_probability = fixed[1] / averaged[1]

    def compute_quantiles(self, name, levels):
        mass = self.joint.sum(axis=1 if name == "mu" else 0)
        return np.interp(levels, (mass.cumsum() - mass / 2) / mass.sum(), getattr(self, name))
