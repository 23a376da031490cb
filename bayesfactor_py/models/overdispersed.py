"""Binomial models that all have a random effect for each row.

Like a residual, that effect is not one of the analysis's terms, so labels, model spaces and new
data never name it. The GLMM engine gets it as a random factor with one level for each row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import override

import numpy as np

from bayesfactor_py.design.cells import DesignCells, split_by_cell
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.display_names import DisplayNames
from bayesfactor_py.design.error_strata import ErrorStrata, ResponseMoments
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.unit_scores import ScoreCovariance
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.models.covariance.row_effects import ROW_SD_NAME, compute_row_scale
from bayesfactor_py.models.glmm.analysis import GlmmAnalysis
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.links import LINKS
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.random_effects import SCORE_UNITS
from bayesfactor_py.models.terms.scales import ARGUMENT_OF_KIND
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.polytope import Polytope

ROW_FACTOR_NAME = "(row)"

_MIN_UNIT_RATIO = 0.1  # to the classical unit; tied proportions would otherwise give a unit of 0


class OverdispersedAnalysis(GlmmAnalysis):
    """The models and priors of a `GlmmAnalysis`, with a row effect in each, even the empty one."""

    @property
    @override
    def kind(self) -> str:
        return f"overdispersed {super().kind}"

    @override
    def describe_priors(self, names: DisplayNames) -> list[str]:
        row_prior = (
            f"For the random effects of the {len(self.data):,} rows the prior scale was "
            f"{self._row_scale:.3g} {self.specification.link}s."
        )
        return [*super().describe_priors(names), row_prior]

    @property
    def _row_scale(self) -> float:
        return compute_row_scale(self.data, LINKS[self.specification.link])

    @property
    def _classical(self) -> GlmmAnalysis:
        """The same models without the row effect."""
        analysis = GlmmAnalysis(**{item.name: getattr(self, item.name) for item in fields(self)})
        return replace(analysis, covariance=replace(self.covariance, has_row_effects=False))

    @cached_property
    def _expanded(self) -> GlmmAnalysis:
        """The same models with the row effect as their last term."""
        data, name = _add_row_factor(self.data)
        models = replace(
            self.models,
            terms=(*self.terms, (name,)),
            nuisance=np.r_[self.models.nuisance, True],
            include=np.pad(self.models.include, [(0, 0), (0, 1)], constant_values=True),
        )
        scales = replace(
            self.scales,
            kinds=(*self.scales.kinds, "random"),
            specified=np.r_[self.scales.specified, 1.0],
            unit=np.r_[self.scales.unit, self._row_scale / self._family.scale],
            shares_g=np.r_[self.scales.shares_g, False],
        )
        cells = DesignCells.from_dataset(data)
        return replace(self._classical, data=data, cells=cells, models=models, scales=scales)

    @override
    def compute_effect_units(self, responses: Array) -> Array:
        """Keep the fixed terms' classical units, so that both models test the same hypotheses.

        A random term's score unit excludes the spread that the row effects explain.
        """
        units = self._classical.compute_effect_units(responses)
        if self.effect_unit not in SCORE_UNITS:
            return units
        strata = self.build_strata(self.terms, responses)
        row_sd = np.sqrt(strata.residual_variance)[:, None] / self._family.scale
        reduced = np.clip(self.compute_score_units(strata) * row_sd, _MIN_UNIT_RATIO * units, units)
        is_reduced = np.array([kind == "random" for kind in self.scales.kinds], bool)
        is_reduced[self.specification.scales.find_overridden_terms(self.terms)] = False
        return np.where(is_reduced, reduced, units)

    @override
    def build_strata(self, terms: Sequence[Term], responses: Array) -> ErrorStrata:
        """Build the strata of the rows' estimated predictors. Their residual is between rows."""
        link = LINKS[self.specification.link]
        predictors = link.estimate_predictor(responses, self.data.frequencies[:, None])
        cells = DesignCells.from_dataset(replace(self.data, trials=None))
        cell_means, squares = split_by_cell(predictors, cells.row_to_cell, None)
        return ErrorStrata(cells, terms, ResponseMoments(cell_means, squares.sum(axis=0)))

    @override
    def estimate_score_covariance(self) -> ScoreCovariance | None:
        """Return the engine's estimate, so that restrictions have the prior that it uses."""
        return self._expanded.estimate_score_covariance()

    @override
    def compute_evidence(
        self,
        indices: Ints,
        integration_options: IntegrationOptions,
        tolerance: Array,
        min_points: Ints,
    ) -> Evidence:
        """Compute Bayes factors against the intercept-only model without the row effect."""
        return self._expanded.compute_evidence(indices, integration_options, tolerance, min_points)

    @override
    def compute_ratios(
        self,
        settings: Sequence[dict[str, float]],
        indices: Ints,
        denominator_index: int,
        integration_options: IntegrationOptions,
        min_points: Ints,
    ) -> list[Evidence] | None:
        if any(ARGUMENT_OF_KIND["random"] in setting for setting in settings):
            return None  # the engine would rescale the row effect's prior too
        return self._expanded.compute_ratios(
            settings, indices, denominator_index, integration_options, min_points
        )

    @override
    def sample_term_draws(
        self, index: int, count: int, rng: np.random.Generator, *, random_effects: bool
    ) -> Iterator[TermDraws]:
        batches = self._expanded.sample_term_draws(index, count, rng, random_effects=random_effects)
        return map(self._summarise_row_effects, batches)

    @override
    def sample_models(
        self, indices: Ints, counts: Ints, rng: np.random.Generator, *, random_effects: bool
    ) -> Iterator[TermDraws]:
        batches = self._expanded.sample_models(indices, counts, rng, random_effects=random_effects)
        return map(self._summarise_row_effects, batches)

    def _summarise_row_effects(self, draws: TermDraws) -> TermDraws:
        """Replace the row effects, if they were drawn, by their SD in `parameters`."""
        row_term = len(self.terms)
        if row_term in draws.g:
            del draws.coefficients[row_term]
            draws.parameters[ROW_SD_NAME] = draws.sigma * np.sqrt(draws.g.pop(row_term))
        return draws

    @override
    def compute_log_tail_probability(
        self,
        index: int,
        terms: list[int],
        region: Polytope,
        *,
        outside: bool,
        integration_options: IntegrationOptions,
    ) -> Evidence:
        return self._expanded.compute_log_tail_probability(
            index, terms, region, outside=outside, integration_options=integration_options
        )


def _add_row_factor(data: Dataset) -> tuple[Dataset, str]:
    """Add a random factor with a level for each row, and return its name, which is unused.

    The levels follow the rows' values, so no result depends on the order of the rows.
    """
    columns = {name: factor.codes for name, factor in data.factors.items()} | data.covariates
    name = ROW_FACTOR_NAME
    while name in columns:
        name += "_"
    order = np.lexsort(
        [*map(columns.__getitem__, sorted(columns)), data.response, data.frequencies]
    )
    factor = Factor(np.argsort(order), tuple(map(str, range(len(data)))))
    return replace(data, factors=data.factors | {name: factor}, random=data.random | {name}), name
