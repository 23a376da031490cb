"""The Zellner-Siow block: all covariate terms, with one g and prior covariance g·N·(X'X)⁻¹."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesfactor_py.design.collinearity import check_pivots, factorise_covariates
from bayesfactor_py.models.linear.layout import INTERCEPT, Layout
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches


class CovariateFit(NamedTuple):
    """Least squares on each model's covariate columns."""

    column_count: Ints
    explained: Array  # R²
    unexplained: Array  # 1 − R²
    log_det: Array  # of X'X / N

    def take_models(self, rows: Ints) -> CovariateFit:
        """Select the fits of the models at `rows`."""
        return CovariateFit._make(field[rows] for field in self)


@dataclass(frozen=True, eq=False)
class CovariateQR:
    """The triangular factor of the centred [X y] / √N, which keeps 1 − R² accurate near 0."""

    labels: tuple[str, ...]
    column_indices: Ints  # (p,): among the dense columns
    term: Ints  # (p,)
    r_factor: Array  # (p + 1, p + 1)

    @classmethod
    def from_layout(cls, layout: Layout, response: Array) -> CovariateQR:
        """Compute the QR factorisation of the covariates of `layout`, augmented with `response`."""
        is_covariate = layout.is_covariate[layout.dense_term] & (layout.dense_term != INTERCEPT)
        column_indices = np.flatnonzero(is_covariate)
        r_factor = np.zeros((1, 1))
        if len(column_indices):  # then cells are rows
            columns = np.column_stack([layout.dense[:, column_indices], response])
            r_factor = factorise_covariates(columns, layout.precisions)
        return cls(layout.labels, column_indices, layout.dense_term[column_indices], r_factor)

    @cached_property
    def precision(self) -> Array:
        """X'X / N, the prior precision at g = 1."""
        return self.r_factor[:, :-1].T @ self.r_factor[:, :-1]

    def fit_models(self, include: Mask) -> CovariateFit:
        """Fit the models `include` (m, terms). Raise `DataError` if any has collinear columns."""
        model_count = len(include)
        # And the response.
        column_mask = np.column_stack([include[:, self.term], np.ones(model_count, bool)])
        fit = CovariateFit(
            column_count=column_mask.sum(axis=1) - 1,
            explained=np.zeros(model_count),
            unexplained=np.zeros(model_count),
            log_det=np.zeros(model_count),
        )
        column_norm = np.linalg.norm(self.r_factor, axis=0)
        for size in np.unique(fit.column_count[fit.column_count > 0]):
            same_size = np.flatnonzero(fit.column_count == size)
            for batch in iter_batches(len(same_size), self.r_factor.size):
                rows = same_size[batch]
                columns = column_mask[rows].nonzero()[1].reshape(len(rows), -1)
                predictors = columns[:, :-1]
                # Some columns of the R factor have the same cross-products as those of the data.
                factor = np.asarray(np.linalg.qr(self.r_factor.T[columns].mT, mode="r"))
                pivots = np.abs(np.einsum("mii->mi", factor)[:, :-1])
                check_pivots(pivots, column_norm[predictors], self.term[predictors], self.labels)
                # Of the response's sum of squares.
                fractions = (factor[:, :, -1] / column_norm[-1]) ** 2
                fit.explained[rows] = fractions[:, :-1].sum(axis=1)
                fit.unexplained[rows] = fractions[:, -1]
                fit.log_det[rows] = 2 * np.log(pivots).sum(axis=1)
        return fit
