"""A residual variance that changes along the covariates, estimated once in the full model.

Each covariate has two features: the normal scores z of its ranks, for a trend, and a smoothed
log |z|, for a variance that grows towards both ends. Ranks bound the influence of an extreme row.
The log variance is linear in the features of the covariates that the data select.

The prior is centred on a variance that grows with leverage. That is the departure under which the
classical model overstates the evidence, so it is the one that small samples most need to detect.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from bayesfactor_py.design.cells import DesignCells, split_by_cell, standardise_columns
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.row_regression import Residuals, RowRegression
from bayesfactor_py.design.variance_classes import VarianceClasses, find_between_factors
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.models.covariance.log_variance import fit_log_variance
from bayesfactor_py.models.covariance.rounding import find_constant_groups
from bayesfactor_py.numerics.arrays import Array, Ints, iter_batches, log_sum_exp
from bayesfactor_py.numerics.codes import sum_by_code

MIN_RESIDUAL_DF = 10  # with fewer, the prior would decide the weights
# Of each feature's coefficient. One SD of the trend multiplies the residual SD by 1.65.
_PRIOR_SDS = (1.0, 0.45)
_SMOOTHING = 0.2  # the second feature is log(z² + this); z² itself fits SD ∝ |x| worse
_MIN_FEATURE_SD = 1e-6  # with two distinct values, the second feature is rounding error
# A row's log variance is raised by this many of its posterior variances, so that an uncertain row
# gets little weight. The posterior mean of σ² has 1/2, which in simulations of 30 rows let more
# null studies pass BF = 10.
_UNCERTAINTY_WEIGHT = 2.0
_MAX_REFITS = 8  # of the means under the weights so far; reached with few rows for each subject
_REFIT_TOLERANCE = 0.05  # in prior SDs: a smaller change of a coefficient hardly moves a weight
_MIN_ENTRY_LOG_BF = math.log(3)  # for each covariate after the first
_MIN_REFIT_LOG_BF = -1.0  # refitting the means seldom adds more than 2 to the log Bayes factor
_MAX_REFIT_LEVERAGE = (
    0.15  # with a larger mean, refitted residuals confirm whatever weights made them
)
_FLOATS_PER_FIT_ROW = 8
# Classes whose SDs differ over threefold would pass for a variance function of any covariate.
_MAX_CLASS_VARIANCE_RATIO = 9.0
_MIN_CLASS_DF = 3  # with fewer, a class's variance is often that far off by chance


class RankFeatures(NamedTuple):
    """A covariate's sorted distinct `values`, and their `features` (2, values) in prior SDs.

    `prior_mean` (2,) is each feature's correlation with the rows' leverage.
    """

    values: Array
    features: Array
    prior_mean: Array

    @classmethod
    def from_covariate(cls, covariate: Array) -> Self:
        values, counts = np.unique(covariate, return_counts=True)
        frequencies = counts / len(covariate)
        trend = special.ndtri((counts.cumsum() - (counts - 1) / 2) / (len(covariate) + 1))
        trend = _standardise_feature(trend, frequencies)
        spread = np.log(trend**2 + _SMOOTHING)
        spread = _standardise_feature(
            spread - trend * (frequencies @ (trend * spread)), frequencies
        )
        features = np.array([trend, spread])
        leverage = _standardise_feature(
            standardise_columns(values, counts * 1.0).values ** 2, frequencies
        )
        prior_mean = features @ (frequencies * leverage)
        return cls(values, features * np.array(_PRIOR_SDS)[:, None], prior_mean)

    def interpolate_features(self, covariate: Array) -> Array:
        """Return the features (2, rows). Beyond the data, they are those of the nearest value."""
        return np.array([np.interp(covariate, self.values, row) for row in self.features])


def _standardise_feature(feature: Array, frequencies: Array) -> Array:
    centred = feature - frequencies @ feature
    sd = math.sqrt(frequencies @ centred**2)
    return centred / sd if sd > _MIN_FEATURE_SD else np.zeros_like(centred)


def _remove_class_variances(residuals: Residuals, codes: Ints, standardised: Array) -> Residuals:
    """Scale each class's squares to a variance of 1, for the responses whose classes differ widely.

    A constant class has no information on the variance function, so it gets its expected squares.
    """
    squares, row_df = residuals
    df = np.bincount(codes, row_df).astype(float)
    is_estimable = df >= _MIN_CLASS_DF
    if is_estimable.sum() < 2:
        return residuals
    totals = sum_by_code(codes, len(df), squares)
    variances = np.tile(totals.sum(axis=0) / df.sum(), (len(df), 1))
    variances[is_estimable] = totals[is_estimable] / df[is_estimable, None]
    raw_totals = sum_by_code(codes, len(df), split_by_cell(standardised, codes, None)[1])
    variances[find_constant_groups(raw_totals, df * is_estimable)] = 0
    is_scaled = variances.max(axis=0) > _MAX_CLASS_VARIANCE_RATIO * variances.min(axis=0)
    expected = np.tile(row_df[:, None], squares.shape[1])
    scaled = np.divide(squares, variances[codes], expected, where=variances[codes] > 0)
    return Residuals(np.where(is_scaled, scaled, squares), row_df)


@dataclass(frozen=True, eq=False)
class VarianceFunction:
    """The selected covariates' features, and the posterior of their coefficients."""

    features: dict[str, RankFeatures]
    coefficients: Array
    covariance: Array

    def compute_precisions(self, row_count: int, covariates: Mapping[str, Array]) -> Array:
        """Return the relative precision of each row of `covariates`."""
        blocks = [f.interpolate_features(covariates[name]) for name, f in self.features.items()]
        features = np.vstack([np.empty((0, row_count)), *blocks])
        uncertainty = ((self.covariance @ features) * features).sum(axis=0)
        return np.exp(-self.coefficients @ features - _UNCERTAINTY_WEIGHT * uncertainty)


@dataclass(frozen=True, eq=False)
class VarianceRegression:
    """The regression of the residual variance of `means` on `covariates`.

    The estimated weights multiply `user_weights`. `class_codes` are the rows' variance classes.
    """

    means: RowRegression
    covariates: dict[str, Array]
    user_weights: Array
    class_codes: Ints | None = None

    @classmethod
    def from_rows(
        cls, data: Dataset, cells: DesignCells, terms: Sequence[Term], names: Term
    ) -> Self:
        """Build the regression for the rows of `data`, on its covariates `names`."""
        weights = data.drop_estimated_precisions().combine_precisions()
        factors = find_between_factors(cells, terms)[1]
        classes = VarianceClasses.from_factors(cells, factors).codes if factors else None
        return cls(
            means=RowRegression.from_terms(cells, terms),
            covariates={name: data.covariates[name] for name in names},
            user_weights=np.ones(len(data)) if weights is None else weights,
            class_codes=None if classes is None else classes[cells.row_to_cell],
        )

    @property
    def names(self) -> Term:
        return tuple(self.covariates)

    @cached_property
    def _rank_features(self) -> list[RankFeatures]:
        return [RankFeatures.from_covariate(self.covariates[name]) for name in self.names]

    @cached_property
    def _features(self) -> Array:
        """Shape (covariates + 1, 2, rows). The last block is 0, for a constant variance."""
        blocks = [
            ranks.features[:, ranks.values.searchsorted(self.covariates[name])]
            for name, ranks in zip(self.names, self._rank_features, strict=True)
        ]
        return np.array([*blocks, np.zeros_like(blocks[0])])

    @cached_property
    def _residual_features(self) -> Array:
        """`_features`, averaged as the residuals within a unit average their rows' variances."""
        by_row = self._features.reshape(-1, len(self.user_weights)).T
        averaged = self.means.average_over_sources(by_row, self.user_weights)
        return averaged.T.reshape(self._features.shape)

    @cached_property
    def _prior_means(self) -> Array:
        """Shape (covariates + 1, 2)."""
        return np.array([*(ranks.prior_mean for ranks in self._rank_features), np.zeros(2)])

    def compute_residuals(self, responses: Array, precisions: Array | float = 1.0) -> Residuals:
        """Fit `responses` (rows, k) under estimated `precisions`, which the squares exclude."""
        standardised = standardise_columns(responses).values
        squares, row_df = self.means.compute_residuals(standardised, self.user_weights * precisions)
        residuals = Residuals((squares.T / precisions).T, row_df)
        if self.class_codes is None:
            return residuals
        return _remove_class_variances(residuals, self.class_codes, standardised)

    def compute_log_bf(self, responses: Array, residuals: Residuals) -> Array:
        """Return the evidence (k,) that the variance changes along some one of the covariates.

        An outlier of high leverage pulls the unweighted fit towards itself, which hides it. Where
        that may matter, the evidence is from the residuals of the weighted fit.
        """
        log_bf = self._average_log_bf(residuals)
        if self.means.units or 1 - residuals.row_df.mean() > _MAX_REFIT_LEVERAGE:
            return log_bf
        for column in np.flatnonzero(log_bf > _MIN_REFIT_LOG_BF).tolist():
            log_bf[column] = self._average_log_bf(self._refit_means(responses[:, column])[1])[0]
        return log_bf

    def fit_function(self, response: Array) -> VarianceFunction:
        """Estimate the variance function of `response`. It is constant with no residual df."""
        return self._fit_selected(*self._refit_means(response))

    def _refit_means(self, response: Array) -> tuple[list[int], Residuals]:
        """Select the covariates, and return the residuals under their estimated weights."""
        residuals = self.compute_residuals(response[:, None])
        selected = self._select_covariates(residuals)
        previous = np.zeros(2 * len(selected))
        for _ in range(_MAX_REFITS):
            function = self._fit_selected(selected, residuals)
            if (np.abs(function.coefficients - previous) < _REFIT_TOLERANCE).all():
                break
            previous = function.coefficients
            precisions = function.compute_precisions(len(response), self.covariates)
            residuals = self.compute_residuals(response[:, None], precisions)
        return selected, residuals

    def _average_log_bf(self, residuals: Residuals) -> Array:
        squares = residuals.squares.T
        log_bf = np.empty(len(squares))
        for batch in iter_batches(len(squares), _FLOATS_PER_FIT_ROW * self._features[:, 0].size):
            fit = fit_log_variance(
                self._residual_features, self._prior_means, squares[batch, None], residuals.row_df
            )
            log_bf[batch] = log_sum_exp(fit.log_evidence[:, :-1], axis=1) - fit.log_evidence[:, -1]
        return log_bf - math.log(len(self.names))

    def _select_covariates(self, residuals: Residuals) -> list[int]:
        """Select the best covariate, then each that improves on those before it."""
        if residuals.row_df.sum() < 1:
            return []
        if len(self.names) == 1:
            return [0]
        squares = residuals.squares[:, 0]
        selected: list[int] = []
        while len(selected) < len(self.names):
            fit = fit_log_variance(
                self._residual_features, self._prior_means, squares, residuals.row_df
            )
            log_bf = fit.log_evidence[:-1] - fit.log_evidence[-1]
            log_bf[selected] = -np.inf
            best = int(log_bf.argmax())
            if selected and log_bf[best] < _MIN_ENTRY_LOG_BF:
                break
            selected.append(best)
            squares = squares * np.exp(-fit.coefficients[best] @ self._residual_features[best])
        return selected

    def _fit_selected(self, selected: list[int], residuals: Residuals) -> VarianceFunction:
        features = self._features[selected].reshape(-1, len(self.user_weights))
        prior_mean = self._prior_means[selected].ravel()
        fit = fit_log_variance(features, prior_mean, residuals.squares[:, 0], residuals.row_df)
        by_name = {self.names[index]: self._rank_features[index] for index in selected}
        return VarianceFunction(by_name, fit.coefficients, fit.covariance)
