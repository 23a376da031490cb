"""The coordinates of a covariance structure, their prior, and the matrices that they give.

A point has c coordinates: Fisher's z of the partial correlations, any ratios of columns, and then
log variances in the response's units. Those are nearly independent a posteriori, whereas ratios to
σ² would not be. σ² is the mean of the classes' residual variances, and a term's g·σ² the mean of
its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesfactor_py.models.covariance.priors import (
    CLASS_CONCENTRATION,
    build_correlation_factor,
    compute_column_concentration,
    pool_variances,
)
from bayesfactor_py.numerics.arrays import Array, Ints

# Of Fisher's z. It keeps a matrix invertible, and the prior mass beyond it is 2e-7.
_MAX_COORDINATE = 8.0


class CorrelatedBlock(NamedTuple):
    """Correlated `terms`, the term of each of their columns, and their correlations' `axes`."""

    terms: tuple[int, ...]
    column_term: Ints
    axes: Ints


@dataclass(frozen=True, eq=False)
class CovarianceAxes:
    """The meaning of each of a structure's coordinates.

    Attributes
    ----------
    residual : ndarray, shape (classes,)
        The axis of each class's log residual variance.
    variances : dict of ndarray, shape (classes or 1,)
        By term, the axes of its log variances, if it has classes or is in a block.
    column_ratios : dict of ndarray, shape (columns − 1,)
        By term of a block, the axes of its later columns' log variances over the first column's.
    """

    count: int
    blocks: tuple[CorrelatedBlock, ...]
    residual: Ints
    variances: dict[int, Ints]
    column_ratios: dict[int, Ints]

    @classmethod
    def from_terms(
        cls,
        class_count: int,
        class_terms: Sequence[int],
        correlated_terms: Sequence[Sequence[int]],
        widths: dict[int, int],
    ) -> CovarianceAxes:
        """Assign the axes. `widths` has each random term's columns in one level of its unit."""
        count = 0

        def take_axes(size: int) -> Ints:
            nonlocal count
            count += size
            return np.arange(count - size, count)

        blocks = []
        for terms in map(sorted, correlated_terms):
            column_term = np.repeat(terms, [widths[term] for term in terms])
            pair_count = len(column_term) * (len(column_term) - 1) // 2
            blocks.append(CorrelatedBlock(tuple(terms), column_term, take_axes(pair_count)))
        column_ratios = {
            term: take_axes(widths[term] - 1) for block in blocks for term in block.terms
        }
        variances = {
            term: take_axes(class_count if term in class_terms else 1)
            for term in sorted({*class_terms, *column_ratios})
        }
        residual = take_axes(class_count)
        return cls(count, tuple(blocks), residual, variances, column_ratios)

    def pool_residual(self, points: Array) -> tuple[Array, Array]:
        """Return log σ² at `points` (c, n), and the log prior density of the classes' shares."""
        return pool_variances(points[self.residual], CLASS_CONCENTRATION)

    def pool_term(self, points: Array, term: int) -> tuple[Array, Array]:
        """Return the log mean variance of `term`, and the log prior density of its shares."""
        return pool_variances(points[self.variances[term]], CLASS_CONCENTRATION)

    def _compute_column_shares(self, points: Array, block: CorrelatedBlock) -> tuple[Array, Array]:
        """Return each column's log variance over its term's mean, and their log prior density."""
        concentration = compute_column_concentration(len(block.column_term))
        log_shares = np.zeros((len(block.column_term), points.shape[1]))
        log_prior = np.zeros(points.shape[1])
        for term in block.terms:
            columns = np.flatnonzero(block.column_term == term)
            log_shares[columns[1:]] = points[self.column_ratios[term]]
            log_mean, log_density = pool_variances(log_shares[columns], concentration)
            log_shares[columns] -= log_mean
            log_prior += log_density
        return log_shares, log_prior

    def get_shape_axes(self, block: CorrelatedBlock) -> Ints:
        """Return the axes of the correlations and the column ratios of `block`."""
        return np.concatenate([block.axes, *(self.column_ratios[term] for term in block.terms)])

    def compute_shape_prior(self, points: Array, block: CorrelatedBlock) -> Array:
        """Compute the log prior density (n,) of `get_shape_axes`."""
        log_density = build_correlation_factor(points[block.axes], len(block.column_term))[1]
        return log_density + self._compute_column_shares(points, block)[1]

    def compute_log_variances(self, points: Array, log_variance: Array, column_term: Ints) -> Array:
        """Return the log variance (classes or 1, m, n) of some columns' terms in each class.

        `log_variance` (terms, n) has the mean for each term, which marks one that a model lacks.
        """
        terms = [term for term in np.unique(column_term).tolist() if term in self.variances]
        class_count = max((len(self.variances[term]) for term in terms), default=1)
        log_variances = np.tile(log_variance[column_term], (class_count, 1, 1))
        for term in terms:
            shares = points[self.variances[term]] - self.pool_term(points, term)[0]
            log_variances[:, column_term == term] += shares[:, None]
        return log_variances

    def build_factor(self, points: Array, log_variance: Array, column_term: Ints) -> Array:
        """Return the Cholesky factor (classes or 1, m, m, n) of the covariance of some columns."""
        size = len(column_term)
        log_variances = self.compute_log_variances(points, log_variance, column_term)
        factor = np.zeros((size, size, points.shape[1]))
        factor[range(size), range(size)] = 1
        for block in self.blocks:
            columns = np.flatnonzero(np.isin(column_term, block.terms))
            if len(columns):
                log_variances[:, columns] += self._compute_column_shares(points, block)[0]
                coordinates = points[block.axes].clip(-_MAX_COORDINATE, _MAX_COORDINATE)
                factor[np.ix_(columns, columns)] = build_correlation_factor(
                    coordinates, len(columns)
                )[0]
        return np.exp(log_variances / 2)[:, :, None] * factor
