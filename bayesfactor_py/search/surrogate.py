"""An approximate log Bayes factor of every model, from a regression with one column per term."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
lazy from scipy.interpolate import CubicSpline

from bayesfactor_py.models.g_prior import compute_single_g_evidence
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches
from bayesfactor_py.search.space import SearchSpace

MIN_UNEXPLAINED = 1e-13
"""A smaller 1 − R² is lost in the rounding error of the cross-products."""

_PIVOT_JITTER = 1e-13  # keeps the cross-products of dependent columns positive definite
MIN_PIVOT = 1e-10
"""The smallest residual variance of a column on the others, at which a model is still allowed."""

_SPLINE_STEP = 0.1  # of the table's axis; the spline's error is under 1e-4 in log BF
_TABLE_STEP = 0.01  # linear interpolation then adds under 1e-5 for each column
_SIZES_PER_EXTENSION = 8  # amortises the quadrature's setup


class FitScore(Protocol):
    def compute_log_bf(self, size: Ints, fit: Array) -> Array:
        """Return the log Bayes factor of a model of `size` terms, whose `fit` is −log(1 − R²)."""


@dataclass(frozen=True, eq=False)
class LinearScore:
    """The log likelihood ratio, for terms that each have their own g and so their own offset."""

    residual_df: float

    def compute_log_bf(self, size: Ints, fit: Array) -> Array:
        return self.residual_df / 2 * fit


@dataclass(frozen=True, eq=False)
class CalibratedScore:
    """A multiple of the score `base`, with an intercept for each size."""

    base: FitScore
    slope: float
    intercepts: Array

    def compute_log_bf(self, size: Ints, fit: Array) -> Array:
        return self.slope * self.base.compute_log_bf(size, fit) + self.intercepts[size]


@dataclass(eq=False)
class ZellnerSiowScore:
    """The log Bayes factor of covariates that share one g, tabulated for each size on first use.

    The table holds what is left after the part that is linear in the fit. Its axis is
    log(fit + 1/rows), on which that is smooth for any number of rows. `log_scale` includes
    the root of one column's information.
    """

    row_count: int
    nuisance_count: int
    log_scale: float
    _table: Array = field(init=False)

    def __post_init__(self) -> None:
        self._table = np.empty((0, len(self._build_axis(_TABLE_STEP))))

    def _build_axis(self, step: float) -> Array:
        """Return nodes of log(1 + rows × fit)."""
        return np.arange(0, np.log1p(-self.row_count * np.log(MIN_UNEXPLAINED)) + 2 * step, step)

    def _count_residual_df(self, size: Ints) -> Ints:
        return self.row_count - 1 - self.nuisance_count - size

    def _extend_table(self) -> None:
        size = len(self._table) + np.arange(_SIZES_PER_EXTENSION)[:, None]
        residual_df = np.maximum(self._count_residual_df(size), 1)
        nodes = self._build_axis(_SPLINE_STEP)
        fit = np.expm1(nodes) / self.row_count
        column_count = size + self.nuisance_count
        evidence = compute_single_g_evidence(
            effect_df=np.maximum(column_count, 1),
            residual_df=residual_df,
            explained=-np.expm1(-fit),
            unexplained=np.exp(-fit),
            log_scale=self.log_scale,
        )
        remainder = evidence.log_bf.reshape(len(size), -1) - residual_df * fit / 2
        spline = CubicSpline(nodes, remainder * (column_count > 0), axis=1)
        self._table = np.vstack([self._table, spline(self._build_axis(_TABLE_STEP))])

    def compute_log_bf(self, size: Ints, fit: Array) -> Array:
        while size.max() >= len(self._table):
            self._extend_table()
        position = np.log(1 + self.row_count * fit) / _TABLE_STEP
        index = position.astype(np.intp)
        position -= index
        index += size * self._table.shape[1]
        table = self._table.ravel()
        below = table.take(index)
        remainder = below + position * (table[1:].take(index) - below)
        return np.asarray(remainder + self._count_residual_df(size) * fit / 2)


@dataclass(frozen=True, eq=False)
class ModelSurrogate:
    """A model's log Bayes factor, as its `score` plus the `offsets` of its terms.

    Attributes
    ----------
    gram : ndarray, shape (terms + 1, terms + 1)
        The cross-products of unit columns, and last of the response, given the nuisance terms.
        The response's own entry is the 1 − R² of those terms.
    """

    gram: Array
    score: FitScore
    offsets: Array
    is_exact: bool = False

    def compute_fits(self, include: Mask) -> Array:
        """Return −log(1 − R²) of each model (m, terms); NaN if its columns are dependent."""
        sizes = include.sum(axis=1)
        column_mask = np.column_stack([include, np.ones(len(include), bool)])
        gram = self.gram + _PIVOT_JITTER * np.eye(len(self.gram))
        fits = np.empty(len(include))
        for size in np.unique(sizes).tolist():
            same_size = np.flatnonzero(sizes == size)
            for batch in iter_batches(len(same_size), 2 * (size + 1) ** 2):
                rows = same_size[batch]
                columns = column_mask[rows].nonzero()[1].reshape(len(rows), -1)
                matrices = gram[columns[:, :, None], columns[:, None]]
                matrices[:, -1, -1] += 1  # so that a perfect fit cannot fail the factorisation
                factor = np.linalg.cholesky(matrices)
                unexplained = self.gram[-1, -1] - (factor[:, -1, :-1] ** 2).sum(axis=1)
                is_independent = (np.einsum("mii->mi", factor) ** 2 > MIN_PIVOT).all(axis=1)
                fits[rows] = np.where(is_independent, convert_to_fit(unexplained), np.nan)
        return fits

    def compute_log_bf(self, include: Mask) -> Array:
        """Return each model's approximate log Bayes factor; −inf if its columns are dependent."""
        fits = self.compute_fits(include)
        log_bf = self.score.compute_log_bf(include.sum(axis=1), np.nan_to_num(fits))
        return np.where(np.isnan(fits), -np.inf, log_bf + include @ self.offsets)

    def compute_log_posterior(self, space: SearchSpace, include: Mask) -> Array:
        """Return each model's unnormalised log posterior probability."""
        log_posterior = space.log_prior_by_size[include.sum(axis=1)]
        is_allowed = np.isfinite(log_posterior)
        if is_allowed.any():
            log_posterior[is_allowed] += self.compute_log_bf(include[is_allowed])
        return log_posterior

    def find_best_pair(self, model: Mask) -> Mask:
        """Return `model` with the two terms that together improve its fit most."""
        if (~model).sum() < 2:
            return model
        complement = eliminate_columns(self.gram, model)
        norms = np.sqrt(np.maximum(complement.diagonal()[:-1], MIN_PIVOT))
        scores = complement[-1, :-1] / norms
        correlation = complement[:-1, :-1] / np.outer(norms, norms)
        pivots = 1 - correlation**2
        second_gain = (scores - correlation * scores[:, None]) ** 2 / np.maximum(pivots, MIN_PIVOT)
        gain = np.where(pivots * norms**2 > MIN_PIVOT, scores[:, None] ** 2 + second_gain, 0)
        extended = model.copy()
        extended[np.flatnonzero(~model)[list(np.unravel_index(gain.argmax(), gain.shape))]] = True
        return extended

    def find_local_mode(self, space: SearchSpace, start: Mask) -> tuple[Mask, Array]:
        """Return the model that stepwise search reaches, and its neighbours' log posteriors.

        A step may add two terms, since correlated ones can matter only together.
        """
        model = start
        (best,) = self.compute_log_posterior(space, model[None])
        while True:
            neighbours = space.list_neighbours(model)
            log_posterior = self.compute_log_posterior(space, neighbours)
            if log_posterior.max() > best:
                model, best = neighbours[log_posterior.argmax()], log_posterior.max()
                continue
            pair = self.find_best_pair(model)
            pair = pair | space.is_margin[pair].any(axis=0)
            (pair_log_posterior,) = self.compute_log_posterior(space, pair[None])
            if pair_log_posterior <= best:
                return model, log_posterior
            model, best = pair, pair_log_posterior


def eliminate_columns(gram: Array, is_eliminated: Mask) -> Array:
    """Return the Schur complement of some predictors. The response is the last column."""
    mask = np.r_[is_eliminated, False]
    border = gram[np.ix_(mask, ~mask)]
    explained = border.T @ np.linalg.solve(gram[np.ix_(mask, mask)], border)
    return np.asarray(gram[np.ix_(~mask, ~mask)] - explained)


def convert_to_fit(unexplained: Array) -> Array:
    """Return −log(1 − R²), within the range that rounding allows."""
    return np.asarray(-np.log(unexplained.clip(MIN_UNEXPLAINED, 1)))
