"""Marginal likelihoods from dense covariance matrices, averaged over draws from the prior."""

import numpy as np
import pandas as pd
from scipy import linalg, special


def build_contrast_columns(labels):
    codes, levels = pd.factorize(labels, sort=True)
    return linalg.helmert(len(levels)).T[codes]


def multiply_columns(first, second):
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def match_rows(labels):
    return (np.asarray(labels)[:, None] == np.asarray(labels)).astype(float)


def sample_g(scale, count, rng):
    return scale**2 / rng.chisquare(1, (count, 1, 1))


def sample_class_variances(labels, count, rng):
    """Return each row's variance (count, rows), from Dirichlet(3/2) shares with a mean of 1."""
    codes, levels = pd.factorize(labels)
    return len(levels) * rng.dirichlet(np.full(len(levels), 1.5), count)[:, codes]


def sample_block_covariance(column_term, g, rng):
    """Scale Wishart matrices so that each term's mean variance is its `g` (count, terms)."""
    size = len(column_term)
    factor = rng.normal(size=(len(g), size, size + 1))
    wishart = factor @ factor.mT
    is_same_term = match_rows(column_term)
    mean_variance = np.einsum("nii->ni", wishart) @ is_same_term / is_same_term.sum(axis=0)
    sd = np.sqrt(g[:, column_term] / mean_variance)
    return wishart * sd[:, None] * sd[:, :, None]


def compute_log_likelihoods(covariances, y):
    """Integrate a flat intercept and 1/σ², at each of `covariances` (count, rows, rows)."""
    columns = np.column_stack([np.ones(len(y)), y])
    products = columns.T @ np.linalg.solve(covariances, columns)
    residual = products[:, 1, 1] - products[:, 0, 1] ** 2 / products[:, 0, 0]
    log_det = np.linalg.slogdet(covariances).logabsdet + np.log(products[:, 0, 0])
    return -(log_det + (len(y) - 1) * np.log(residual)) / 2


def compute_log_mean(log_values):
    """Return the log of the mean, and its standard error."""
    log_mean = special.logsumexp(log_values) - np.log(len(log_values))
    return log_mean, np.exp(log_values - log_mean).std() / np.sqrt(len(log_values))


def compute_block_log_likelihoods(blocks, fixed, g, y):
    """Return `compute_log_likelihoods` without the last of the columns `fixed`, and with it.

    The covariance is the block-diagonal `blocks` (count, units, size, size) of consecutive rows,
    plus the outer product of each of `fixed` (rows, p) times its `g` (count, p).
    """
    columns = np.column_stack([np.ones(len(y)), fixed, y])
    by_unit = columns.reshape(*blocks.shape[1:3], -1)
    outer = np.einsum("uip,ujq->uijpq", by_unit, by_unit)
    products = np.tensordot(np.linalg.inv(blocks), outer, 3)
    indices = np.arange(1, g.shape[1] + 1)
    products[:, indices, indices] += 1 / g
    block_log_det = np.linalg.slogdet(blocks).logabsdet.sum(axis=1)
    log_likelihoods = []
    for count in (g.shape[1] - 1, g.shape[1]):
        kept = [*range(count + 1), -1]
        log_pivots = 2 * np.log(np.linalg.cholesky(products[:, kept][..., kept]).diagonal(0, 1, 2))
        log_det = block_log_det + log_pivots[:, :-1].sum(axis=1) + np.log(g[:, :count]).sum(axis=1)
        log_likelihoods.append(-(log_det + (len(y) - 1) * log_pivots[:, -1]) / 2)
    return log_likelihoods
