"""The priors of variance shares and of correlation matrices, in unconstrained coordinates.

n points are on the last axis.
"""

import math

import numpy as np
from scipy import special

from bayesfactor_py.numerics.arrays import Array, log_sum_exp

CLASS_CONCENTRATION = 1.5
"""Of the variance classes' Dirichlet shares. Two SDs are within threefold 90% of the time."""


def pool_variances(log_variances: Array, concentration: float) -> tuple[Array, Array]:
    """Return the log mean of K variances (K, ...), and the log Dirichlet density of their shares.

    Adding the prior density of that log mean gives the joint density of the K log variances.
    """
    count = len(log_variances)
    if count == 1:
        return log_variances[0], np.zeros(log_variances.shape[1:])
    log_total = log_sum_exp(log_variances)
    log_constant = math.lgamma(count * concentration) - count * math.lgamma(concentration)
    log_density = concentration * (log_variances - log_total).sum(axis=0) + log_constant
    return log_total - math.log(count), log_density


def compute_column_concentration(column_count: int) -> float:
    """Return the Dirichlet concentration of one term's columns, in a block of `column_count`.

    With LKJ(1) correlations it makes the block a normalised Wishart matrix, so the prior does not
    depend on how a factor's levels are ordered or coded.
    """
    return (column_count + 1) / 2


def build_correlation_factor(coordinates: Array, size: int) -> tuple[Array, Array]:
    """Return the Cholesky factor (size, size, n) of a correlation matrix, and its log prior (n,).

    `coordinates` (size·(size − 1)/2, n) are Fisher's z of the canonical partial correlations, in
    the order of `np.tril_indices`. The prior is uniform over correlation matrices: LKJ(1), of
    Lewandowski, Kurowicka and Joe (2009).
    """
    rows, columns = np.tril_indices(size, -1)
    log_sech = math.log(2) - np.logaddexp(coordinates, -coordinates)
    shape = ((size - columns) / 2)[:, None]  # each partial correlation is a symmetric beta
    log_density = (
        2 * shape * log_sech - (2 * shape - 1) * math.log(2) - special.betaln(shape, shape)
    )

    factor = np.zeros((size, size, coordinates.shape[1]))
    factor[range(size), range(size)] = 1
    factor[rows, columns] = np.tanh(coordinates)
    log_remainder = np.zeros_like(factor)  # the norm that a row has left after each column
    log_remainder[rows, columns + 1] = log_sech
    return factor * np.exp(log_remainder.cumsum(axis=1)), log_density.sum(axis=0)
