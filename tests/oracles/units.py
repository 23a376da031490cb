"""The probability that every unit's effect has one sign, by quadrature for a balanced design."""

import numpy as np
from scipy import special, stats


def integrate_all_positive(data, effect_scale, slope_scale, unit_scale=1.0):
    """Return its log posterior probability, for y by s and two levels of a, in row units.

    The units' means, their differences and the residuals are three independent strata.
    """
    cells = data.groupby(["s", "a"])["y"]
    means = cells.mean().unstack().to_numpy()
    trials, unit_count = cells.size().iloc[0], len(means)
    residual_squares = ((data["y"] - cells.transform("mean")) ** 2).sum()
    residual_df = len(data) - means.size
    scores = (means[:, 1] - means[:, 0]) / np.sqrt(2)
    mean_squares = means.mean(axis=1).var() * unit_count

    def compute_log_g_prior(log_g, scale):
        return stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=scale**2 / 2) + log_g

    log_g = np.linspace(-10, 8, 91)
    tau = np.exp(log_g / 2)[:, None, None]
    steps = np.linspace(-9, 9, 241)
    effect = (0.01 * np.sinh(steps))[:, None]
    log_prior = compute_log_g_prior(log_g, slope_scale)[:, None] + np.log(np.cosh(steps))
    log_prior += stats.cauchy.logpdf(effect[:, 0], scale=effect_scale)
    totals = []
    for offset in np.linspace(-6, 14, 21):
        sigma = np.sqrt(residual_squares / residual_df) * np.exp(offset / np.sqrt(2 * residual_df))
        log_density = -(residual_df + unit_count) * np.log(sigma) - residual_squares / 2 / sigma**2
        variance = sigma**2 * (np.exp(log_g) + 1 / (2 * trials))
        by_g = -(unit_count - 1) / 2 * np.log(variance) - mean_squares / (2 * variance)
        log_density += special.logsumexp(by_g + compute_log_g_prior(log_g, unit_scale))
        log_likelihood = stats.norm.logpdf(scores / sigma, effect, np.sqrt(tau**2 + 1 / trials))
        precision = 1 / tau**2 + trials
        z = (effect / tau**2 + trials * scores / sigma) / np.sqrt(precision)
        joint = log_density + log_prior + log_likelihood.sum(axis=2)
        totals.append(special.logsumexp([joint + special.log_ndtr(z).sum(axis=2), joint], (1, 2)))
    constrained, unconstrained = special.logsumexp(totals, axis=0)
    return constrained - unconstrained
