"""Simulated counts, and a two-group Bayes factor by plain quadrature."""

import numpy as np
from scipy import special, stats

from tests.helpers import make_factor_grid, sample_cell_effects

COUNT_NOISES = ("negative binomial", "lognormal", "zero-inflated")


def sample_counts(means, noise, rng):
    """Sample overdispersed counts with the given `means`."""
    multipliers = {
        "negative binomial": lambda: rng.gamma(2, 1 / 2, means.shape),
        "lognormal": lambda: rng.lognormal(-1 / 2, 1, means.shape),
        "zero-inflated": lambda: (rng.random(means.shape) < 0.6) / 0.6,
    }[noise]()
    return rng.poisson(means * multipliers)


def simulate_count_study(
    rng, noise, *, subjects=24, trials=4, slope_sd=0.0, effect=0.0, mean=4.0, is_between=False
):
    """Return counts y of subjects s at two levels of a, whose log rate ratio is `effect`."""
    data = make_factor_grid(s=subjects, a=1 if is_between else 2, trial=trials)
    if is_between:
        data["a"] = np.where(data["s"].factorize()[0] % 2, "a1", "a0")
    slopes = effect + sample_cell_effects(data, "s", slope_sd, rng)
    log_means = sample_cell_effects(data, "s", 0.5, rng) + slopes * ((data["a"] == "a1") - 0.5)
    return data.assign(y=sample_counts(mean * np.exp(log_means.to_numpy()), noise, rng))


def integrate_two_groups(counts, sign, exposure, *, is_poisson=False):
    """Return the log Bayes factor for a log rate ratio of √2·θ, with θ ~ Cauchy(0, 1/2).

    Each group's log rate has its own grid, which is finest at the observed rate.
    """
    log_roots = np.linspace(np.log(1e-7), np.log(20), 150)
    log_prior = log_roots - np.exp(log_roots)

    def evaluate_group(rows):
        centre = np.log(max(counts[rows].sum(), 0.5) / exposure[rows].sum())
        width = 0.5 / np.sqrt(1 + counts[rows].sum())
        steps = np.linspace(-1, 1, 401) * np.arcsinh(3e4 / width)
        log_rates = centre + width * np.sinh(steps)
        means = exposure[rows] * np.exp(log_rates.clip(-300, 60))[:, None]
        shape = np.exp(-2 * log_roots)[:, None, None]
        if is_poisson:
            log_pmf = stats.poisson.logpmf(counts[rows], means)[None]
        else:
            y = counts[rows]
            log_pmf = -np.log(shape + y) - special.betaln(shape, y + 1)
            log_pmf = log_pmf - shape * np.log1p(means / shape) - y * np.log1p(shape / means)
        return log_rates, log_pmf.sum(axis=2) + np.log(np.gradient(log_rates))

    (first, first_terms), (second, second_terms) = map(evaluate_group, (sign > 0, sign < 0))
    log_density = stats.cauchy.logpdf(first[:, None] - second, scale=np.sqrt(2) / 2)
    alternative = np.array(
        [
            special.logsumexp(one[:, None] + other + log_density)
            for one, other in zip(first_terms, second_terms, strict=True)
        ]
    )
    null = special.logsumexp(evaluate_group(sign != 0)[1], axis=1)
    if is_poisson:
        return alternative[0] - null[0]
    return special.logsumexp(alternative + log_prior) - special.logsumexp(null + log_prior)
