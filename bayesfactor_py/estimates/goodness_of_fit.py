"""In-sample goodness of fit of models with normal errors: R² and its change."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from bayesfactor_py.design.cells import standardise_columns
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.estimates.averaged import AveragedPosterior
from bayesfactor_py.estimates.summaries import build_summary_table
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.prediction import GridPredictor, ReferenceGrid
from bayesfactor_py.numerics.arrays import Array, iter_batches

_UNUSED_RNG = np.random.default_rng(0)  # fitted rows have no new groups to sample


class _CellResponse(NamedTuple):
    """The standardised response in each cell, under the user's weights, which here sum to 1."""

    weights: Array
    weighted_means: Array
    sd: Array
    variance: float

    @classmethod
    def from_analysis(cls, analysis: TermAnalysis) -> _CellResponse:
        data = analysis.data.drop_estimated_precisions()
        precisions = data.combine_precisions()
        values, _, sd = standardise_columns(data.response, precisions)
        weights = (data.frequencies if precisions is None else precisions) / len(data)
        return cls(
            weights=np.bincount(analysis.cells.row_to_cell, weights).astype(float),
            weighted_means=np.bincount(analysis.cells.row_to_cell, weights * values).astype(float),
            sd=sd,
            variance=float(weights @ values**2),
        )


def require_normal(analysis: TermAnalysis, quantity: str) -> None:
    if not analysis.family.is_normal:
        raise BayesFactorError(
            f"{quantity} has no meaning for {analysis.family.models_name.lower()}, which have "
            "no normal residual. Use means() or predict() to compare the model with the data."
        )


def summarise_r_squared(posterior: AveragedPosterior, level: float) -> pd.DataFrame:
    """Summarise R² = var(ŷ) / (var(ŷ) + var(y − ŷ)) over the draws.

    The definition is that of Gelman, Goodrich, Gabry and Vehtari (2019).
    """
    require_normal(posterior.analyses[0], "R²")
    calculators = {analysis: _RSquaredCalculator(analysis) for analysis in posterior.analyses}
    parts = [
        calculators[batch_analysis](draws)
        for batch_analysis, draws in posterior.iter_draw_batches(random_effects=True)
    ]
    return build_summary_table(pd.DataFrame(index=["R2"]), [np.concatenate(parts)[None]], level)


def summarise_r_squared_change(
    posterior: AveragedPosterior, reduced_terms: list[Term], level: float
) -> pd.DataFrame:
    """Split one model's R² into the part in the span of `reduced_terms` and the increment."""
    (model,) = posterior.models
    (analysis,) = posterior.analyses
    require_normal(analysis, "R²")
    full_terms = [analysis.terms[index] for index in analysis.get_term_indices(model.model_index)]
    if any(map(analysis.is_random, analysis.get_term_indices(model.model_index))):
        raise BayesFactorError(
            "A change in R² is for models without random terms. Use r_squared()."
        )
    if not set(map(frozenset, reduced_terms)) < set(map(frozenset, full_terms)):
        raise BayesFactorError(
            "A change in R² needs a model against one with only some of its terms, as in "
            "bf['x + z'] / bf['x']."
        )
    cells = analysis.cells
    response = _CellResponse.from_analysis(analysis)
    sqrt_weights = np.sqrt(response.weights)[:, None]

    def build_centred_design(terms: list[Term]) -> Array:
        columns = np.hstack([np.empty((len(cells), 0)), *map(cells.build_columns, terms)])
        return sqrt_weights * (columns - np.average(columns, axis=0, weights=response.weights))

    design = build_centred_design(full_terms)
    reduced_basis, full_basis = (
        linalg.orth(x) if x.size else x for x in (build_centred_design(reduced_terms), design)
    )
    y = response.weighted_means[:, None] / sqrt_weights
    total_variance = response.variance
    draws = posterior.fixed_draws[analysis]
    slopes = (
        np.vstack([draws.coefficients[t][0] for t in analysis.get_term_indices(model.model_index)])
        / response.sd
    )
    reduced_variance, full_variance = (
        (((basis.T @ design) @ slopes) ** 2).sum(axis=0) for basis in (reduced_basis, full_basis)
    )
    r_squared_draws = np.array(
        [reduced_variance, full_variance, full_variance - reduced_variance]
    ) / (total_variance + 2 * full_variance - 2 * (y.T @ design) @ slopes)
    observed = [
        float(((basis.T @ y) ** 2).sum() / total_variance) for basis in (reduced_basis, full_basis)
    ]
    row_index = pd.Index(["before", "after", "change"], name="R2")
    labels = pd.DataFrame({"observed": [*observed, observed[1] - observed[0]]}, row_index)
    return build_summary_table(labels, [r_squared_draws], level)


class _RSquaredCalculator:
    """Computes R² for each draw from sums over the cells."""

    def __init__(self, analysis: TermAnalysis) -> None:
        response = _CellResponse.from_analysis(analysis)
        self._predictor = build_cell_predictor(analysis)
        self._response_sd = response.sd
        self._response_variance = response.variance
        self._cell_weights = response.weights
        self._weighted_response = response.weighted_means

    def __call__(self, draws: TermDraws) -> Array:
        effects = self._predictor.compute_effects(self._predictor.select_groups(draws, _UNUSED_RNG))
        mean, mean_square, covariance = np.zeros((3, len(draws)))
        for cell_slice in iter_batches(len(self._cell_weights), len(draws)):
            fitted = (
                self._predictor.compute_deviation(effects, len(draws), cell_slice)
                / self._response_sd
            )
            mean += self._cell_weights[cell_slice] @ fitted
            mean_square += self._cell_weights[cell_slice] @ fitted**2
            covariance += self._weighted_response[cell_slice] @ fitted
        explained = mean_square - mean**2
        unexplained = self._response_variance - 2 * covariance + explained
        return np.asarray(explained / (explained + unexplained))


def build_cell_predictor(analysis: TermAnalysis) -> GridPredictor:
    cells = analysis.cells
    covariates = {
        name: cells.centre[name] + cells.covariate_sd[name] * values
        for name, values in cells.covariates.items()
    }
    return analysis.build_predictor(ReferenceGrid(len(cells), cells.factors, covariates))
