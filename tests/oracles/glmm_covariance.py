"""Reference for correlated random terms and latent scales: the likelihood over prior draws."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tests.oracles.glmm import LINKS, build_term_columns


class PriorSample(NamedTuple):
    """Prior draws, on the first axis, and each one's likelihood."""

    likelihood: np.ndarray
    covariances: dict  # by unit, in latent noise variances
    scales: np.ndarray  # (draws, classes)
    probabilities: np.ndarray  # (draws, rows), of each row's response


def sample_covariance(widths, scales, draws, rng):
    """Rescale a Wishart matrix, so that each term's mean variance is its g."""
    size = sum(widths)
    root = rng.normal(size=(draws, size, size + 1))
    for term, scale in zip(np.split(root, np.cumsum(widths[:-1]), axis=1), scales, strict=True):
        mean_variance = (term**2).sum(axis=2).mean(axis=1)
        term *= (scale / np.abs(rng.normal(size=draws)) / np.sqrt(mean_variance))[:, None, None]
    return root @ root.mT, root


def sample_prior(data, scales, blocks=None, classes=None, draws=400_000, seed=0):
    """Sample a logit model with the terms in `scales`, of which "s" and "i" are random factors.

    `blocks` lists the correlated terms of each unit, and `classes` names a variance factor.
    """
    rng = np.random.default_rng(seed)
    blocks = blocks or {}
    eta = np.zeros((draws, len(data)))
    covariances = {}
    for unit, terms in blocks.items():
        within = [term.removeprefix(unit).removeprefix(":") for term in terms]
        columns = [
            build_term_columns(data, name, ()) if name else np.ones((len(data), 1))
            for name in within
        ]
        widths = [part.shape[1] for part in columns]
        covariances[unit], root = sample_covariance(widths, map(scales.get, terms), draws, rng)
        group, levels = pd.factorize(data[unit])
        for level in range(len(levels)):
            effects = np.matvec(root, rng.normal(size=(draws, root.shape[2])))
            eta[:, group == level] += effects @ np.hstack(columns)[group == level].T
    for term, scale in scales.items():
        if not any(term in terms for terms in blocks.values()):
            x = build_term_columns(data, term, ("s", "i"))
            sqrt_g = scale / np.abs(rng.normal(size=(draws, 1)))
            eta += sqrt_g * rng.normal(size=(draws, x.shape[1])) @ x.T
    eta *= LINKS["logit"].std()

    row_class = pd.factorize(data[classes], sort=True)[0] if classes else np.zeros(len(data), int)
    class_count = row_class.max() + 1
    class_scales = np.sqrt(class_count * rng.dirichlet([1.5] * class_count, draws))
    y = np.unique(data["y"], return_inverse=True)[1]
    thresholds = special.logit(np.sort(rng.random((draws, y.max())), axis=1))
    edges = np.pad(thresholds, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    upper, lower = ((edges[:, k] - eta) / class_scales[:, row_class] for k in (y + 1, y))
    probabilities = special.expit(upper) - special.expit(lower)
    return PriorSample(probabilities.prod(axis=1), covariances, class_scales, probabilities)


def compute_log_null_evidence(y):
    """Return the log marginal likelihood with no terms and one scale, a Dirichlet integral."""
    counts = np.unique(y, return_counts=True)[1]
    log_numerator = special.gammaln([*(counts + 1), len(counts)]).sum()
    return log_numerator - special.gammaln(len(y) + len(counts))
