"""Each row's fitted value and residual, at the posterior means of the parameters.

A discrete response has randomised quantile residuals (Dunn and Smyth, 1996), which are standard
normal if the model is right.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.estimates.averaged import AveragedPosterior
from bayesfactor_py.estimates.goodness_of_fit import build_cell_predictor
from bayesfactor_py.estimates.observed import build_level_labels
from bayesfactor_py.estimates.summaries import append_columns
from bayesfactor_py.models.covariance.row_effects import ROW_SD_NAME
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.prediction import GridClasses, ReferenceGrid
from bayesfactor_py.numerics.arrays import Array, softmax

RESIDUAL_DRAW_COUNT = 400  # only their mean is used

_QUANTILE_STREAM = 5  # an ID for `AveragedPosterior.create_rng`
_MIN_RELATIVE_VARIANCE = 1e-14  # a row with less is fitted exactly, up to rounding
_ROW_EFFECT_NODES = np.linspace(-5, 5, 101)  # dense, since many trials make a narrow binomial
_MIN_TAIL = 1e-15  # the rounding error of a distribution function
_DIFFERENCE_STEP = 1e-4  # on the scale of the link


class _DiscreteFit(NamedTuple):
    """Each row's expected response and variance, and the probabilities below and up to it."""

    mean: Array
    variance: Array
    below: Array
    up_to: Array


@dataclass(frozen=True, eq=False)
class RowFit:
    """The fit of `posterior` to its own rows, random effects included."""

    posterior: AveragedPosterior

    @cached_property
    def analysis(self) -> TermAnalysis:
        analysis, *other_analyses = self.posterior.analyses
        if other_analyses:
            raise BayesFactorError(
                "Residuals need models from one call. Choose one, as in bf.max()."
            )
        return analysis

    @cached_property
    def _grid(self) -> ReferenceGrid:
        data = self.analysis.data
        return ReferenceGrid(len(data), data.factors, data.covariates, data.offset)

    @cached_property
    def linear_predictor(self) -> Array:
        """Shape (rows,), with any offset."""
        predictor = build_cell_predictor(self.analysis)
        draw = self.posterior.mean_draw
        effects = predictor.compute_effects(
            predictor.select_groups(draw, self.posterior.create_rng(_QUANTILE_STREAM))
        )
        by_cell = predictor.compute_deviation(effects, 1, slice(None)) + draw.intercept
        by_row = by_cell[self.analysis.cells.row_to_cell]
        return self._grid.add_offset(by_row, slice(None))[:, 0]

    @cached_property
    def observed(self) -> Array:
        """The response; for a rating, its category's score."""
        family, response = self.analysis.family, self.analysis.data.response
        return family.score_response(response) if family.categories else response

    @cached_property
    def fitted(self) -> Array:
        return self.linear_predictor if self.analysis.family.is_normal else self._discrete.mean

    @cached_property
    def _precisions(self) -> Array:
        """A normal response's precisions, in units of 1/σ²; 0 where a row is fitted exactly."""
        noise = self.analysis.build_noise(self._grid, self.analysis.data.precisions)
        variances = noise.compute_variances(self.posterior.mean_draw, slice(None))[:, 0]
        is_free = variances > _MIN_RELATIVE_VARIANCE * variances.max()
        return np.asarray(1 / np.where(is_free, variances, np.inf))

    def standardise_residuals(self) -> Array:
        """Return residuals that are about standard normal under the model."""
        if self.analysis.family.is_normal:
            weighted = (self.observed - self.fitted) * np.sqrt(self._precisions)
            return np.asarray(weighted / self.posterior.mean_draw.sigma)
        _, _, below, up_to = self._discrete
        level = self.posterior.create_rng(_QUANTILE_STREAM).uniform(below, np.maximum(below, up_to))
        return np.asarray(special.ndtri(level.clip(_MIN_TAIL, 1 - _MIN_TAIL)))

    def compute_working_residuals(self) -> tuple[Array, Array]:
        """Return residuals on the scale of the link, and their precisions in units of 1/σ²."""
        if self.analysis.family.is_normal:
            return self.observed - self.fitted, self._precisions
        shifted = self._fit_discrete(self.linear_predictor + _DIFFERENCE_STEP)
        slope = np.maximum((shifted.mean - self.fitted) / _DIFFERENCE_STEP, _MIN_TAIL)
        variance = np.maximum(self._discrete.variance, _MIN_TAIL)
        precisions = (slope * self.posterior.mean_draw.sigma) ** 2 / variance
        return (self.observed - self.fitted) / slope, precisions

    @cached_property
    def _discrete(self) -> _DiscreteFit:
        return self._fit_discrete(self.linear_predictor)

    def _fit_discrete(self, predictor: Array) -> _DiscreteFit:
        fit_rows = self._fit_ratings if self.analysis.family.categories else self._fit_counts
        return fit_rows(predictor[:, None])

    def _fit_ratings(self, predictor: Array) -> _DiscreteFit:
        analysis = self.analysis
        classes = GridClasses.from_grid(
            analysis.covariance.variance_factors, analysis.cells, self._grid
        )
        probabilities = classes.compute_expectation(
            analysis.family.compute_category_probabilities, predictor, self.posterior.mean_draw
        )[..., 0]
        scores, category = np.unique(self.observed, return_inverse=True)
        mean = probabilities @ scores
        index = np.arange(len(category)), category
        up_to = probabilities.cumsum(axis=1)[index]
        variance = (probabilities * (scores - mean[:, None]) ** 2).sum(axis=1)
        return _DiscreteFit(mean, variance, up_to - probabilities[index], up_to)

    def _fit_counts(self, predictor: Array) -> _DiscreteFit:
        """Average over a row's own random effect, if it has one."""
        draw = self.posterior.mean_draw
        nodes = _ROW_EFFECT_NODES if ROW_SD_NAME in draw.parameters else np.zeros(1)
        weights = softmax(-(nodes**2) / 2)
        distribution = self.analysis.family.build_count_distribution(
            predictor + draw.parameters.get(ROW_SD_NAME, 0) * nodes, draw
        )
        trials = self.analysis.data.frequencies
        counts = np.round(self.observed * trials)[:, None]
        means, variances = distribution.stats()
        mean = means @ weights
        variance = (variances + (means - mean[:, None]) ** 2) @ weights
        below, up_to = (distribution.cdf(limit) @ weights for limit in (counts - 1, counts))
        return _DiscreteFit(mean / trials, variance / trials**2, below, up_to)

    def tabulate_residuals(self) -> pd.DataFrame:
        """Build a row for each fitted row, with its predictors."""
        data = self.analysis.data
        predictors = build_level_labels(data, list(data.factors))
        sources = pd.DataFrame(data.source_columns, predictors.index)
        predictors = pd.concat(
            [predictors.drop(columns=sources.columns, errors="ignore"), sources], axis=1
        )
        columns = {
            "observed": self.observed,
            "fitted": self.fitted,
            "residual": self.observed - self.fitted,
            "standardised": self.standardise_residuals(),
        }
        table = append_columns(predictors, columns)
        return table if data.row_labels is None else table.set_axis(data.row_labels.copy())
