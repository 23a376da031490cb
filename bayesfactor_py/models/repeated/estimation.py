"""Estimate the covariance of each subject's scores, by EM with every other coefficient free.

A subject has m *scores*: its deviation in each within-subject cell, and any slopes on covariates.
In each variance class their covariance Σ has an inverse-Wishart prior, with ν = m degrees of
freedom and scale Ψ. Ψ is isotropic within each error stratum, and maximises the marginal
likelihood. No fixed effect changes any of these estimates.

The cells' part of Σ includes the noise of a cell mean with a typical number of rows. A cell with
fewer rows has more. In the notation of `models.linear.projection`, with w the variance of a row::

    M = root Σ root + w·noise,        noise = I − root diag(1 / max(rows, typical rows)) root
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesfactor_py.models.linear.class_statistics import ClassStatistics
from bayesfactor_py.models.repeated.shrinkage import (
    shrink_cross_covariances,
    shrink_to_pooled_shape,
)
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import sum_by_code

_MAX_ITERATIONS = 200  # reached only where a slope's variance tends to 0, and then hardly matters
_TOLERANCE = 1e-4  # of a step in Σ, relative to Σ: far below its sampling error
_RIDGE = 1e-10  # relative; makes collinear columns, such as all of a factor's indicators, solvable
# Of Ψ, relative to its stratum's mean variance and to the pooled one. A cell that does not vary,
# such as a baseline of 0, would otherwise drive it to 0.
_MIN_SCALE_FRACTION = 1e-3
_MIN_POOLED_FRACTION = 1e-8
_CLASS_PRIOR_DF = 3  # shrinks a small class's row variance to the pooled one
_MIN_CELL_PRECISION = 1e-9  # a smaller sum of weights is a lost cell


class LeastSquares(NamedTuple):
    """The coefficients of every column but the response, and their covariance and rank."""

    coefficients: Array
    covariance: Array
    rank: float

    @classmethod
    def from_products(cls, products: Array) -> LeastSquares:
        """Solve the normal equations in `products`, whose last row is the response's."""
        gram = products[:-1, :-1]
        ridge = _RIDGE * gram.diagonal() + np.finfo(float).eps ** 2
        factor = linalg.cho_factor(gram + np.diag(ridge), lower=True, check_finite=False)
        covariance = linalg.cho_solve(factor, np.eye(len(gram)), check_finite=False)
        rank = len(gram) - ridge @ covariance.diagonal()
        return cls(covariance @ products[-1, :-1], covariance, float(rank))

    @property
    def residual_weights(self) -> Array:
        """The combination of all the columns that is the residual."""
        return np.r_[-self.coefficients, 1]


@dataclass(frozen=True, eq=False)
class SubjectModel:
    """The statistics of a design whose first grouping has a column for each score.

    Attributes
    ----------
    within : ndarray, shape (q, q)
        The cross-products within subjects' cells, each class over its `row_variance`.
    row_variance : ndarray, shape (classes,)
    noise : ndarray, shape (patterns, m, m)
    typical_rows : float
        The median number of rows in a cell, or their median total weight.
    """

    classes: ClassStatistics
    within: Array
    row_variance: Array
    noise: Array
    typical_rows: float

    @classmethod
    def from_classes(
        cls, classes: ClassStatistics, cell_count: int, pooled_variance: float
    ) -> SubjectModel:
        """Estimate the rows' variance. `pooled_variance` stands in if no cell has two rows."""
        grouped = classes.grouped
        root = grouped.root
        lower = np.tril(classes.within[:, 0])
        class_within = lower + np.tril(lower, -1).mT
        fit = LeastSquares.from_products(class_within.sum(axis=0))
        squares = (class_within @ fit.residual_weights @ fit.residual_weights).clip(0)
        ranks = np.linalg.matrix_rank(root, hermitian=True, rtol=_MIN_CELL_PRECISION**0.5)
        df = classes.row_counts - np.bincount(
            classes.class_of_pattern[grouped.pattern], ranks[grouped.pattern], len(squares)
        )
        df = (df * (1 - fit.rank / max(df.sum(), 1))).clip(0)
        variance = (squares.sum() + pooled_variance) / (df.sum() + 1)
        row_variance = (squares + _CLASS_PRIOR_DF * variance) / (df + _CLASS_PRIOR_DF)

        rows = (root**2).sum(axis=1)[:, :cell_count]
        subject_rows = rows[grouped.pattern]
        typical_rows = float(np.median(subject_rows[subject_rows > _MIN_CELL_PRECISION]))
        cell_root = root[:, :, :cell_count]
        noise = (
            np.eye(root.shape[1])
            - cell_root / np.maximum(rows, typical_rows)[:, None] @ cell_root.mT
        )
        within = np.tensordot(1 / row_variance, class_within, 1)
        return cls(classes, within, row_variance, noise, typical_rows)

    def invert_patterns(self, covariance: Array) -> Array:
        """Return each pattern's M⁻¹, for each class's `covariance` (classes, m, m)."""
        root = self.classes.grouped.root
        class_of_pattern = self.classes.class_of_pattern
        noise = self.row_variance[class_of_pattern, None, None] * self.noise
        return np.asarray(np.linalg.inv(root @ covariance[class_of_pattern] @ root + noise), float)

    def compute_products(self, inverse: Array) -> Array:
        """Return the generalised cross-products (q, q), given `invert_patterns`."""
        grouped = self.classes.grouped
        width = len(self.within)
        weighted = inverse[grouped.pattern] @ grouped.between
        return self.within + grouped.between.reshape(-1, width).T @ weighted.reshape(-1, width)

    def compute_gain(self, covariance: Array, inverse: Array) -> Array:
        """Return each pattern's regression of the scores on a subject's residual `between`."""
        return covariance[self.classes.class_of_pattern] @ self.classes.grouped.root @ inverse


class CovarianceEstimate(NamedTuple):
    """Each class's covariance (classes, m, m), as the scale of a t that allows for its error.

    With complete subjects in one group, the likelihood of the fixed coefficients is exactly a
    multivariate t. It has `df` degrees of freedom, and the scale that `t_scale` gives for Σ.
    """

    t_scale: Array
    df: float


def estimate_covariance(
    model: SubjectModel, basis: Array, stratum: Ints, pooled_variance: float
) -> CovarianceEstimate:
    """Fit Σ. The orthonormal columns of `basis` (m, m) each lie in one error `stratum`."""
    class_count = len(model.row_variance)
    arguments = (model, basis, stratum, pooled_variance)
    estimate, class_df = _fit_covariances(*arguments, np.arange(class_count))
    t_scale = estimate.t_scale
    if class_count > 1:
        pooled, _ = _fit_covariances(*arguments, np.zeros(class_count, np.intp))
        t_scale = shrink_to_pooled_shape(t_scale, pooled.t_scale[0], class_df, stratum)
    return estimate._replace(t_scale=basis @ t_scale @ basis.T)


def _fit_covariances(
    model: SubjectModel, basis: Array, stratum: Ints, pooled_variance: float, pool: Ints
) -> tuple[CovarianceEstimate, Array]:
    """Fit one Σ for each `pool` of classes, and return it on `basis` with its residual df."""
    grouped = model.classes.grouped
    pool_count, size = int(pool.max()) + 1, len(basis)
    pool_of_pattern = pool[model.classes.class_of_pattern]
    pool_sizes = np.bincount(pool, model.classes.group_counts)
    prior_df = size  # each contrast then has one prior df, which hardly shrinks a large variance
    stratum_mean = (stratum[:, None] == stratum) / np.bincount(stratum)[stratum]
    covariance = np.tile(pooled_variance * np.eye(size), (pool_count, 1, 1))

    def sum_by_pool(by_pattern: Array) -> Array:
        flat = by_pattern.reshape(len(by_pattern), -1)
        return sum_by_code(pool_of_pattern, pool_count, flat).reshape(-1, size, size)

    def sum_by_pattern(by_subject: Array) -> Array:
        flat = by_subject.reshape(len(by_subject), -1)
        return sum_by_code(grouped.pattern, len(grouped.root), flat).reshape(-1, size, size)

    def average_strata(matrices: Array) -> Array:
        return np.einsum("ia,cij,ja->ca", basis, matrices, basis, optimize=True) @ stratum_mean

    for _ in range(_MAX_ITERATIONS):
        inverse = model.invert_patterns(covariance[pool])
        fit = LeastSquares.from_products(model.compute_products(inverse))
        residuals = grouped.between @ fit.residual_weights
        design = grouped.between[:, :, :-1]
        leverage = sum_by_pattern(design @ fit.covariance @ design.mT)
        gain = model.compute_gain(covariance[pool], inverse)
        explained = gain @ grouped.root @ covariance[pool_of_pattern]
        subject_counts = np.bincount(grouped.pattern)[:, None, None]
        information = sum_by_pool(subject_counts * explained - gain @ leverage @ gain.mT)
        scatter = sum_by_pool(
            gain @ sum_by_pattern(residuals[:, :, None] * residuals[:, None]) @ gain.mT
        )

        precision = np.linalg.inv(covariance)
        floor = (
            _MIN_SCALE_FRACTION * average_strata(covariance)
            + _MIN_POOLED_FRACTION * pooled_variance
        )
        scale = np.maximum(1 / average_strata(precision), floor)
        prior = prior_df * (basis * scale[:, None] @ basis.T - covariance)
        step = (scatter - information + prior) / (pool_sizes + prior_df)[:, None, None]
        covariance = covariance + (step + step.mT) / 2
        relative_step = precision @ step
        if np.einsum("cij,cji->c", relative_step, relative_step).max() < size * _TOLERANCE**2:
            break
    estimate = _allow_for_error(covariance, information)
    counts = np.einsum("cij,cji->c", precision, information) / size
    by_class = zip(basis.T @ estimate.t_scale @ basis, basis.T @ scatter @ basis, strict=True)
    shrunk = [
        shrink_cross_covariances(matrix, products, prior_df * class_scale, count, stratum)
        for (matrix, products), class_scale, count in zip(by_class, scale, counts, strict=True)
    ]
    return estimate._replace(t_scale=np.array(shrunk)), counts


def _allow_for_error(covariance: Array, information: Array) -> CovarianceEstimate:
    """Widen `covariance` by the t distribution of each direction's effective number of subjects.

    The classes' degrees of freedom combine as in Welch's test.
    """
    size = covariance.shape[1]
    lower = np.linalg.cholesky(covariance)
    whitening = np.linalg.inv(lower)
    counts, directions = np.linalg.eigh(whitening @ information @ whitening.mT)
    counts = counts.clip(0)
    direction_df = counts + 1
    loadings = lower @ directions
    t_scale = loadings * ((direction_df + size - 1) / direction_df)[:, None] @ loadings.mT
    if len(t_scale) > 1:
        # A class of two or three subjects may vary little by chance, so it borrows from the others.
        mean_df = direction_df.mean(axis=1)
        pooled = np.average(t_scale, axis=0, weights=mean_df)
        t_scale += pooled / mean_df[:, None, None] ** 2

    weights = counts / (1 + counts) + np.finfo(float).eps  # about 0 for a cell that nobody has
    class_df = 1 / np.average(1 / direction_df, axis=1, weights=weights)
    relative_size = np.einsum("cij,ji->c", t_scale, np.linalg.inv(t_scale.mean(axis=0)))
    variances = relative_size / class_df  # of each class's means
    df = variances.sum() ** 2 / (variances**2 / class_df).sum()
    return CovarianceEstimate(t_scale, float(df))
