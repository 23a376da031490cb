"""A scale of the latent noise for each of K variance classes.

The variances s² have a mean of 1, and Dirichlet shares. Their *coordinates* are the log ratios of
the first K − 1 to the last. n points are on the last axis.
"""

from dataclasses import dataclass

import numpy as np

from bayesfactor_py.models.covariance.priors import CLASS_CONCENTRATION, pool_variances
from bayesfactor_py.numerics.arrays import Array, Ints


@dataclass(frozen=True, eq=False)
class LatentScales:
    """The likelihood takes each linear form divided by the scale of its class.

    Attributes
    ----------
    form_class : ndarray, shape (forms,)
        K for the forms of the prior, which are not scaled.
    row_shares : ndarray, shape (K,)
        Each class's fraction of the rows.
    """

    form_class: Ints
    row_shares: Array

    @property
    def class_count(self) -> int:
        return len(self.row_shares)

    @property
    def dimension(self) -> int:
        return self.class_count - 1

    @property
    def prior_mode(self) -> Array:
        """The coordinates at which the prior density is largest."""
        return np.zeros(self.dimension)

    def compute_log_variances(self, coordinates: Array) -> tuple[Array, Array]:
        """Return log s² (K, n), and the log prior density (n,)."""
        log_ratios = np.vstack([coordinates, np.zeros(coordinates.shape[1])])
        log_mean, log_prior = pool_variances(log_ratios, CLASS_CONCENTRATION)
        return log_ratios - log_mean, log_prior

    def compute_multipliers(self, coordinates: Array) -> Array:
        """Return 1/s (K + 1, n), whose last row is 1, for `form_class` to index."""
        log_variances, _ = self.compute_log_variances(coordinates)
        return np.vstack([np.exp(-log_variances / 2), np.ones(coordinates.shape[1])])
