"""Draws of the response at the rows of a grid, computed in batches to bound memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesfactor_py.design.containers import InputTable
from bayesfactor_py.design.counts import read_new_offset
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.formula_data import read_new_rows
from bayesfactor_py.design.row_weights import read_new_weights
from bayesfactor_py.errors import DataError
from bayesfactor_py.estimates.averaged import AveragedPosterior, concatenate_draw_batches
from bayesfactor_py.estimates.estimability import check_estimable, has_zero_aliases
from bayesfactor_py.estimates.summaries import append_columns, build_summary_table
from bayesfactor_py.models.covariance.row_effects import ROW_SD_NAME
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.noise import ResponseNoise
from bayesfactor_py.models.terms.prediction import GridClasses, GridPredictor, ReferenceGrid
from bayesfactor_py.numerics.arrays import Array, iter_batches

SCALES = ("response", "categories", "link", "original")

_NEW_GROUP_STREAM = 2  # IDs for `AveragedPosterior.create_rng`
_NOISE_STREAM = 3


class _AnalysisPredictions(NamedTuple):
    """The draws that come from one analysis."""

    analysis: TermAnalysis
    predictor: GridPredictor
    draws: TermDraws
    effects: dict[int, Array]
    classes: GridClasses
    grid: ReferenceGrid

    def compute_deviation(self, rows: slice) -> Array:
        return self.predictor.compute_deviation(self.effects, len(self.draws), rows)

    def compute_linear_predictor(self, rows: slice) -> Array:
        return self.grid.add_offset(self.compute_deviation(rows) + self.draws.intercept, rows)

    def compute_on_scale(self, rows: slice, scale: str) -> Array:
        if scale == "standardised":
            return (self.compute_deviation(rows) / self.draws.sigma)[:, None]
        linear_predictor = self.compute_linear_predictor(rows)
        family = self.analysis.family
        classes = self.classes.take_rows(rows)
        if scale == "categories":
            return classes.compute_expectation(
                family.compute_category_probabilities, linear_predictor, self.draws
            )
        values = (
            linear_predictor
            if scale == "link"
            else classes.compute_expectation(
                family.apply_inverse_link, linear_predictor, self.draws
            )
        )
        if scale == "original":
            values = self.analysis.invert_response_transform(values)
        return values[:, None]

    def sample_observations(
        self, rows: slice, noise: ResponseNoise, rng: np.random.Generator
    ) -> Array:
        return noise.sample_responses(self.compute_linear_predictor(rows), self.draws, rows, rng)


@dataclass(frozen=True, eq=False)
class GridPredictions:
    """A posterior evaluated at the rows of a grid."""

    parts: list[_AnalysisPredictions]
    row_count: int
    iterations: int

    @classmethod
    def from_posterior(
        cls, posterior: AveragedPosterior, grid: ReferenceGrid, *, is_new_data: bool = False
    ) -> GridPredictions:
        """With `is_new_data` any row effect is sampled from the population; otherwise it is 0."""
        predictors = {source: source.build_predictor(grid) for source in posterior.analyses}
        posterior.check_memory(max(predictor.effect_count for predictor in predictors.values()))
        needs_row_effects = is_new_data and any(a.covariance.has_row_effects for a in predictors)
        if needs_row_effects or any(item.needs_random_effects for item in predictors.values()):
            rng = posterior.create_rng(_NEW_GROUP_STREAM)
            draw_batches = posterior.iter_draw_batches(random_effects=True)
            draws = concatenate_draw_batches(
                (source, predictors[source].select_groups(term_draws, rng))
                for source, term_draws in draw_batches
            )
            if needs_row_effects:
                draws = {source: _add_row_effect(part, rng) for source, part in draws.items()}
        else:
            draws = posterior.fixed_draws
        parts = [
            _AnalysisPredictions(
                analysis,
                predictors[analysis],
                term_draws,
                predictors[analysis].compute_effects(term_draws),
                GridClasses.from_grid(analysis.covariance.variance_factors, analysis.cells, grid),
                grid,
            )
            for analysis, term_draws in draws.items()
        ]
        return cls(parts, grid.row_count, posterior.iterations)

    def iter_row_slices(self, scale: str = "response") -> Iterator[slice]:
        return iter_batches(self.row_count, self.iterations * self.count_values_per_row(scale))

    def count_values_per_row(self, scale: str) -> int:
        """Return the number of values at each row of the grid."""
        return len(self.parts[0].analysis.family.categories) if scale == "categories" else 1

    def predict_rows(self, rows: slice, scale: str) -> Array:
        """Predict on one of `SCALES` or "standardised", shape (rows, values per row, draws)."""
        return np.concatenate([part.compute_on_scale(rows, scale) for part in self.parts], axis=2)

    def compute_weighted_means(self, weights: sparse.csr_array, scale: str) -> Array:
        """Compute weighted sums of consecutive rows, shape (sums, values per row, draws)."""
        first_row = weights.indices.min()
        size = self.count_values_per_row(scale) * self.iterations
        total = np.zeros((weights.shape[0], size))
        for batch_slice in iter_batches(weights.indices.max() + 1 - first_row, size):
            rows = slice(first_row + batch_slice.start, first_row + batch_slice.stop)
            total += weights[:, rows] @ self.predict_rows(rows, scale).reshape(-1, size)
        return total.reshape(len(total), -1, self.iterations)

    def sample_observations(
        self, rows: slice, noises: dict[TermAnalysis, ResponseNoise], rng: np.random.Generator
    ) -> Array:
        """Sample a new response at `rows`, given each analysis's noise at all the rows."""
        return np.hstack(
            [part.sample_observations(rows, noises[part.analysis], rng) for part in self.parts]
        )


def _add_row_effect(draws: TermDraws, rng: np.random.Generator) -> TermDraws:
    """Add a new row's effect to the intercept. Rows are summarised separately, so they share it."""
    row_effect = draws.parameters.get(ROW_SD_NAME, 0) * rng.standard_normal(len(draws))
    return replace(draws, intercept=draws.intercept + row_effect)


def summarise_predictions(
    posterior: AveragedPosterior,
    new_data: InputTable,
    level: float,
    *,
    scale: str,
    observation: bool,
) -> pd.DataFrame:
    """Summarise the expected or a new response at each row of `new_data`; NaN if not estimable."""
    factors: dict[str, Factor] = {}
    covariates: dict[str, Array] = {}
    for analysis in posterior.analyses:
        new_factors, new_covariates = read_new_rows(new_data, analysis.data)
        factors |= new_factors
        covariates |= new_covariates
    index = new_data.index
    if not len(index):
        raise DataError("The new data have no rows.")
    offset = read_new_offset(new_data, posterior.analyses[0].data)
    grid = ReferenceGrid(len(index), factors, covariates, offset)
    is_estimable = has_zero_aliases(posterior.null_space.compute_aliases(grid))
    if not is_estimable.all():
        check_estimable(is_estimable, [f"row {row}" for row in range(len(index))])
    predictions = GridPredictions.from_posterior(posterior, grid, is_new_data=True)
    rng = posterior.create_rng(_NOISE_STREAM)
    noises = {
        analysis: analysis.build_noise(grid, read_new_weights(new_data, analysis.data))
        for analysis in (posterior.analyses if observation else ())
    }
    chunks = (
        predictions.sample_observations(rows, noises, rng)
        if observation
        else predictions.predict_rows(rows, scale)
        for rows in predictions.iter_row_slices(scale)
    )
    labels = expand_categories(pd.DataFrame(index=index), posterior, scale)
    table = build_summary_table(
        labels, (chunk.reshape(-1, posterior.iterations) for chunk in chunks), level
    )
    table.iloc[
        ~is_estimable.repeat(predictions.count_values_per_row(scale)), len(labels.columns) :
    ] = np.nan
    return table


def expand_categories(
    labels: pd.DataFrame, posterior: AveragedPosterior, scale: str
) -> pd.DataFrame:
    """Repeat each row of `labels` once for each category, if `scale` is "categories"."""
    if scale != "categories":
        return labels
    categories = posterior.analyses[0].family.categories
    repeated = labels.iloc[np.arange(len(labels)).repeat(len(categories))]
    return append_columns(repeated, {"category": categories * len(labels)})
