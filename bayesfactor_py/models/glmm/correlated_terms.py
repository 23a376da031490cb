"""The covariance D·R·D of random terms whose coefficients are correlated within each group.

Its *coordinates* are the log variances of the m columns, and then those of R in
`build_correlation_factor`. n points are on the last axis.
"""

from dataclasses import dataclass

import numpy as np

from bayesfactor_py.models.covariance.priors import (
    build_correlation_factor,
    compute_column_concentration,
    pool_variances,
)
from bayesfactor_py.models.g_prior import compute_log_g_prior
from bayesfactor_py.numerics.arrays import Array, Ints

_MAX_PARTIAL_CORRELATION = 1 - 1e-12  # keeps Fisher's z finite


@dataclass(frozen=True, eq=False)
class CorrelatedTerms:
    """The terms of one grouping that have an unstructured covariance, on the link scale.

    Attributes
    ----------
    indices : ndarray, shape (groups, m)
        The index of each coefficient among the model's parameters.
    column_term : ndarray, shape (m,)
        Each column's term, as an index into `log_scale`.
    log_scale : ndarray, shape (terms,)
        The log prior scale of each term's g, which is the mean variance of its columns.
    """

    indices: Ints
    column_term: Ints
    log_scale: Array

    @property
    def m(self) -> int:
        return len(self.column_term)

    @property
    def dimension(self) -> int:
        return self.m * (self.m + 1) // 2

    @property
    def prior_mode(self) -> Array:
        """The coordinates at which the prior density is largest."""
        return np.pad(2 * self.log_scale[self.column_term], (0, self.dimension - self.m))

    def build_factor(self, coordinates: Array) -> tuple[Array, Array]:
        """Return the covariance's Cholesky factor (m, m, n), and the log prior density (n,)."""
        log_variances = coordinates[: self.m]
        factor, log_prior = build_correlation_factor(coordinates[self.m :], self.m)
        log_g, log_share_density = self.pool_columns(coordinates)
        log_g_density = compute_log_g_prior(log_g, self.log_scale[:, None])
        log_prior += (log_share_density + log_g_density).sum(axis=0)
        return factor * np.exp(log_variances / 2)[:, None], log_prior

    def pool_columns(self, coordinates: Array) -> tuple[Array, Array]:
        """Return each term's log g (terms, n), and the log density of its columns' shares."""
        concentration = compute_column_concentration(self.m)
        pooled = [
            pool_variances(coordinates[: self.m][self.column_term == term], concentration)
            for term in range(len(self.log_scale))
        ]
        log_g, log_density = np.array(pooled).swapaxes(0, 1)
        return log_g, log_density

    def compute_coordinates(self, covariance: Array) -> Array:
        """Return the coordinates (dimension,) of one `covariance` (m, m)."""
        factor = np.linalg.cholesky(covariance)
        remainder = np.sqrt((factor[:, ::-1] ** 2).cumsum(axis=1)[:, ::-1])
        below_diagonal = np.tril_indices(self.m, -1)
        partial = factor[below_diagonal] / remainder[below_diagonal]
        fisher_z = np.arctanh(_MAX_PARTIAL_CORRELATION * partial)
        return np.r_[np.log(covariance.diagonal()), fisher_z]

    def update_coordinates(
        self, coordinates: Array, mean_products: Array, covariance_sum: Array
    ) -> Array:
        """Apply the matrix form of MacKay's update, with the prior as one pseudo-observation.

        `mean_products` and `covariance_sum` (m, m) are sums over the groups: of the outer products
        of their posterior means, and of their posterior covariances.
        """
        factor = self.build_factor(coordinates[:, None])[0][..., 0]
        inverse = np.linalg.inv(factor)
        prior_df, axes = np.linalg.eigh(inverse @ covariance_sum @ inverse.T)
        effective_df = np.maximum(len(self.indices) - prior_df, 0)
        scaling = factor @ (axes / np.sqrt(1 + effective_df)) @ axes.T @ inverse
        products = np.diag(np.exp(self.prior_mode[: self.m])) + mean_products
        return self.compute_coordinates(scaling @ products @ scaling.T)
