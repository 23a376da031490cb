"""Reference for binary and ordinal models: the likelihood, averaged over prior draws."""

import numpy as np
import pandas as pd
from scipy import interpolate, linalg, special, stats

LINKS = {"logit": stats.logistic, "probit": stats.norm}


def build_term_columns(data, term, random):
    block = np.ones((len(data), 1))
    for name in term.split(":"):
        if name == "x":
            variable_columns = stats.zscore(data[[name]].to_numpy(), ddof=1)
        else:
            variable_columns = pd.get_dummies(data[name]).to_numpy(float)
            if name not in random:
                variable_columns = variable_columns @ linalg.null_space(
                    np.ones((1, variable_columns.shape[1]))
                )
        block = linalg.khatri_rao(block.T, variable_columns.T).T
    return block


def sample_prior(data, scales, random=(), link="logit", draws=400_000):
    """Return each row's η minus the mean threshold, and each draw's likelihood ratio to the null.

    `scales` has each term's prior scale. The only covariate is x.
    """
    rng = np.random.default_rng(0)
    distribution = LINKS[link]
    eta = np.zeros((len(data), draws))
    for term, scale in scales.items():
        x = build_term_columns(data, term, random)
        if term == "x":
            x /= x.std()
        sqrt_g = scale / np.abs(rng.normal(size=draws))
        eta += distribution.std() * sqrt_g * (x @ rng.normal(size=(x.shape[1], draws)))
    _, y, category_counts = np.unique(data["y"], return_inverse=True, return_counts=True)
    thresholds = distribution.ppf(np.sort(rng.random((len(category_counts) - 1, draws)), axis=0))
    edges = np.pad(thresholds, [(1, 1), (0, 0)], constant_values=(-np.inf, np.inf))
    cdf = special.expit if link == "logit" else special.ndtr
    likelihood = (cdf(edges[y + 1] - eta) - cdf(edges[y] - eta)).prod(axis=0)
    log_null = special.gammaln([*(category_counts + 1), len(category_counts)]).sum()
    log_null -= special.gammaln(len(y) + len(category_counts))
    return eta - thresholds.mean(axis=0), likelihood / np.exp(log_null)


def compute_log_mean(weights):
    """Return the log of the mean of `weights`, and its standard error."""
    return np.log(weights.mean()), stats.sem(weights) / weights.mean()


def integrate_binary_pairs(counts):
    """Return the logit model's log Bayes factor for a change between two binary responses.

    `counts` has the subjects with (0, 0), (0, 1), (1, 0) and (1, 1). With a log odds ratio d, the
    probability of (0, 1) is the difference of the two marginal probabilities, over 1 − exp(−d).
    """
    latent_sd = np.pi / np.sqrt(3)
    noise = np.linspace(-20, 20, 401)
    noise_weights = special.softmax(stats.logistic.logpdf(noise))
    null, alternative = [], []
    for log_g in np.arange(-1, 18, 0.2):
        sd = np.exp(log_g / 2)
        width = np.hypot(sd, latent_sd)
        grid = np.linspace(-5, 5, 1001) * width
        marginal = interpolate.CubicSpline(
            grid, special.ndtr((grid[:, None] - noise) / sd) @ noise_weights
        )
        intercept = np.linspace(-1, 1, 121) * min(1.5 * width, 14)
        # The first value stands for the null, and the rest are a grid.
        change = np.r_[1e-6, np.arange(-60.5, 330) / 60][:, None] * width
        first, second = marginal(intercept - change / 2), marginal(intercept + change / 2)
        log_rise = np.log(np.abs(second - first) + 1e-300) - np.log(-np.expm1(-np.abs(change)))
        up, down = (np.exp(log_rise + np.minimum(sign * change, 0)) for sign in (1, -1))
        cells = np.clip([1 - second - down, up, down, second - up], 1e-300, 1)
        log_density = np.tensordot(counts, np.log(cells), 1) + stats.logistic.logpdf(intercept)
        by_change = special.logsumexp(log_density, axis=1) + np.log(intercept[-1]) + log_g
        by_change += stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=latent_sd**2 / 2)
        log_prior = stats.cauchy.logpdf(change[1:, 0], scale=latent_sd / np.sqrt(2))
        null.append(by_change[0])
        alternative.append(special.logsumexp(by_change[1:] + log_prior) + np.log(width / 60))
    return special.logsumexp(alternative) - special.logsumexp(null)
