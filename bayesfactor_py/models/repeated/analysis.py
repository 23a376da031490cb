"""Evidence and draws for linear models with an unstructured covariance within subjects."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, override

import numpy as np
from scipy import linalg

from bayesfactor_py.design.perfect_fit import make_perfect_fit_error
from bayesfactor_py.design.unit_scores import ScoreCovariance
from bayesfactor_py.models.linear.analysis import LinearAnalysis
from bayesfactor_py.models.linear.class_statistics import ClassStatistics
from bayesfactor_py.models.linear.layout import INTERCEPT, Layout, LayoutRequirements, build_layout
from bayesfactor_py.models.linear.sampler import LinearDraws, sample_g
from bayesfactor_py.models.repeated.engine import ReducedProducts, RepeatedEngine
from bayesfactor_py.models.repeated.estimation import (
    CovarianceEstimate,
    SubjectModel,
    estimate_covariance,
)
from bayesfactor_py.models.repeated.prediction import (
    RepeatedNoise,
    RepeatedPredictor,
    ScoreRemainder,
)
from bayesfactor_py.models.repeated.scores import SubjectScores
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.noise import ResponseNoise
from bayesfactor_py.models.terms.prediction import GridPredictor, ReferenceGrid, recode_grid_factors
from bayesfactor_py.numerics.arrays import Array, Mask

_MIN_POOLED_VARIANCE = 1e-20  # over the response's: less is a perfect fit


class SubjectFit(NamedTuple):
    """The estimated covariance, for the standardised response, and what it was fitted from."""

    layout: Layout
    model: SubjectModel
    estimate: CovarianceEstimate
    pooled_variance: float


class RepeatedAnalysis(LinearAnalysis):
    """A linear analysis whose `covariance` has `repeated_factors`.

    Every model has that covariance in place of the subject's random terms. A fixed term's prior has
    the shape of the covariance of the subjects' scores for it.
    """

    @cached_property
    def scores(self) -> SubjectScores:
        subject = self.covariance.subject
        parts = {
            index: tuple(name for name in self.terms[index] if name not in subject)
            for index in self.find_unit_terms(subject)
        }
        return SubjectScores(self.cells, subject, self.covariance.repeated_factors, parts)

    @cached_property
    def subject_fit(self) -> SubjectFit:
        requirements = LayoutRequirements(first=self.covariance.subject, has_one_parent=True)
        layout = build_layout(
            self.cells, self.terms, self.scales.shares_g, requirements=requirements
        )
        columns = self.scores.build_columns()
        (first,) = layout.nested
        first = replace(first, values=columns, term=first.term[:1].repeat(columns.shape[1]))
        layout = replace(layout, nested=(first,))

        strata = self.build_strata(self.terms, self.data.response[:, None])
        pooled_variance = float(strata.residual_variance[0])
        if pooled_variance < _MIN_POOLED_VARIANCE:
            raise make_perfect_fit_error()
        response = self.standardised_response.values
        classes = ClassStatistics.from_layout(layout, response, self.variance_classes.codes)
        model = SubjectModel.from_classes(classes, self.scores.cell_count, pooled_variance)
        estimate = estimate_covariance(model, *self.scores.build_strata(), pooled_variance)
        return SubjectFit(layout, model, estimate, pooled_variance)

    @override
    def estimate_score_covariance(self) -> ScoreCovariance:
        maps = self.scores.build_part_maps()
        to_parts = np.vstack(list(maps.values()))
        part_of_column = np.repeat(range(len(maps)), [*map(len, maps.values())])
        cells = self.cells
        names = [*cells.factors, *cells.covariates]
        return ScoreCovariance(
            matrix=to_parts @ self.subject_fit.estimate.t_scale.mean(axis=0) @ to_parts.T,
            columns={part: np.flatnonzero(part_of_column == i) for i, part in enumerate(maps)},
            within_names=frozenset(n for n in names if cells.varies_within(n, self.scores.subject)),
        )

    @cached_property
    @override
    def engine(self) -> RepeatedEngine:
        layout, model, estimate, pooled_variance = self.subject_fit
        intercept_index = len(model.within) - 1 - len(layout.dense_term)
        products = ReducedProducts.from_estimate(model, estimate, pooled_variance, intercept_index)
        # The engine's priors are isotropic, so the columns take the prior's shape.
        transform = np.eye(len(model.within))
        dense = slice(intercept_index, -1)
        transform[dense, dense] = self.prior_transform.build_matrix(
            layout.dense_term, layout.dense_term
        )
        products = products._replace(matrix=transform.T @ products.matrix @ transform)
        return RepeatedEngine(
            replace(layout, nested=()), self.standardised_response.values, model, products
        )

    @cached_property
    @override
    def engine_include(self) -> Mask:
        return self.models.include & ~np.isin(range(len(self.terms)), list(self.scores.parts))

    @override
    def convert_draws(
        self, draws: LinearDraws, rng: np.random.Generator, *, random_effects: bool
    ) -> TermDraws:
        g = sample_g(self.engine, draws, self.log_scale, rng) if random_effects else {}
        products = self.engine.products
        scale = products.response_scale
        coefficients = {term: scale * values for term, values in draws.coefficients.items()}
        coefficients = self.prior_transform.transform_coefficients(coefficients)
        draws = draws._replace(
            intercept=draws.intercept * scale / products.intercept_scale,
            sig2=draws.sig2 * scale**2,
            coefficients=coefficients,
        )
        if not random_effects:
            return self.convert_coefficients(draws, random_effects=False)

        scores = self._sample_scores(draws, rng)
        maps = self.scores.build_term_maps()
        subject_draws = {term: to_term @ scores for term, to_term in maps.items()}
        draws = draws._replace(coefficients=coefficients | subject_draws)
        converted = self.convert_coefficients(draws, random_effects=True)
        to_terms = np.vstack(list(maps.values()))
        covariance = to_terms @ self.score_covariance @ to_terms.T
        for term, to_term in maps.items():
            variance = np.einsum("ai,cij,aj->c", to_term, self.score_covariance, to_term).mean()
            g[term] = np.full(len(draws.sig2), variance / len(to_term))
        shape = (*covariance.shape, len(draws.sig2))
        return replace(
            converted,
            g={term: g[self.engine.layout.g_of_term[term]] for term in converted.coefficients},
            covariances={tuple(maps): np.broadcast_to(covariance[..., None], shape)},
        )

    def _sample_scores(self, draws: LinearDraws, rng: np.random.Generator) -> Array:
        """Sample the subjects' scores (subjects, m, n), given all the other coefficients."""
        layout, model, estimate, pooled_variance = self.subject_fit
        grouped = model.classes.grouped
        draw_count = len(draws.sig2)

        def stack_terms(column_term: np.ndarray, group_count: int) -> Array:
            """Return the coefficients of some columns, group by group; 0 for an absent term."""
            values = np.zeros((group_count, len(column_term), draw_count))
            for term in draws.coefficients.keys() & set(column_term.tolist()):
                values[:, column_term == term] = draws.coefficients[term]
            values[:, column_term == INTERCEPT] = draws.intercept
            return values.reshape(-1, draw_count)

        parts = [stack_terms(grouping.term, grouping.group_count) for grouping in layout.crossed]
        coefficients = np.vstack([*parts, stack_terms(layout.dense_term, 1)])
        residuals = grouped.between[:, :, -1:] - grouped.between[:, :, :-1] @ coefficients
        covariance = estimate.t_scale[model.classes.class_of_pattern]
        gain = model.compute_gain(estimate.t_scale, model.invert_patterns(estimate.t_scale))
        values, vectors = linalg.eigh(covariance - gain @ grouped.root @ covariance)
        noise_root = vectors * np.sqrt(values.clip(0))[:, None]
        noise = noise_root[grouped.pattern] @ rng.standard_normal(residuals.shape)
        noise *= np.sqrt(draws.sig2 / pooled_variance)
        return np.asarray(gain[grouped.pattern] @ residuals + noise)

    # Predictions

    @property
    def pooled_sd(self) -> float:
        """The estimate of σ in the response's units. Its draws give Σ the tails of a t."""
        return float(self.standardised_response.sd * np.sqrt(self.subject_fit.pooled_variance))

    @property
    def score_covariance(self) -> Array:
        """The scale (classes, m, m) of a new subject's scores, over σ²."""
        return self.subject_fit.estimate.t_scale / self.subject_fit.pooled_variance

    @property
    def row_variances(self) -> Array:
        """Each class's variance between the rows of one subject's cell, over σ²."""
        return self.subject_fit.model.row_variance / self.subject_fit.pooled_variance

    @property
    def has_replicates(self) -> bool:
        """Whether a subject's typical cell has several rows, which identify `row_variances`."""
        codes, _ = self.cells.get_group_codes([*self.scores.subject, *self.scores.factors])
        return bool(np.median(np.bincount(codes, self.cells.counts)) > 1)

    @cached_property
    def _remainder(self) -> ScoreRemainder:
        return ScoreRemainder.from_covariance(
            self.score_covariance, self.scores.build_term_maps(), self.scores.cell_count
        )

    @override
    def build_predictor(self, grid: ReferenceGrid) -> GridPredictor:
        predictor = super().build_predictor(grid)
        terms = predictor.lookups.keys() & self.scores.parts.keys()
        if not (terms and grid.factors.keys() >= set(self.scores.factors)):
            return predictor
        return RepeatedPredictor(
            predictor.row_count,
            predictor.lookups,
            remainder=self._remainder,
            subjects=predictor.lookups[min(terms)].groups,
            cell_indices=self.scores.find_cell_indices(recode_grid_factors(self.cells, grid)),
        )

    @override
    def build_noise(self, grid: ReferenceGrid, weights: Array | None) -> ResponseNoise:
        noise = super().build_noise(grid, weights)
        predictor = self.build_predictor(grid)
        subject_codes = np.arange(grid.row_count)
        is_fitted = np.zeros(grid.row_count, bool)
        if isinstance(predictor, RepeatedPredictor):
            subject_codes = predictor.subjects.codes
            is_fitted = ~predictor.subjects.is_new[subject_codes]
        cell_indices = self.scores.find_cell_indices(recode_grid_factors(self.cells, grid))
        # A row in an empty cell matches several classes, and takes the one with most variance.
        sizes = np.einsum("cii->c", self.score_covariance)
        classes = (noise.classes.weights * sizes).argmax(axis=1)
        row_variances = self.row_variances[classes]
        unit_sds = self.compute_unit_sds(grid.row_count, grid.covariates)
        sds = unit_sds.get(self.scores.subject, np.ones(grid.row_count))
        typical_rows = self.subject_fit.model.typical_rows / sds**2  # Σ is scaled with its noise
        # A fitted subject's scores include its cell means' noise. A new row lacks that noise, and
        # has its own.
        leverage = self._remainder.leverage[classes, cell_indices] * is_fitted * self.has_replicates
        return RepeatedNoise(
            noise.family,
            noise.classes,
            noise.precisions,
            subject_codes=subject_codes,
            loadings=self._remainder.root[classes, cell_indices] * sds[:, None],
            row_variances=row_variances * (1 / noise.precisions - 1 / typical_rows).clip(0),
            refit_variances=2 * leverage * row_variances / typical_rows,
        )
