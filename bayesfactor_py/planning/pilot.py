"""Build simulated studies whose design and true parameters come from a pilot study."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.comparison.inclusion import Inclusion
from bayesfactor_py.comparison.model_priors import ModelPrior
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.slopes import find_random_units
from bayesfactor_py.errors import DataError
from bayesfactor_py.estimates.averaged import AveragedPosterior, require_term_analysis
from bayesfactor_py.formula.terms import format_term_label
from bayesfactor_py.models.assumptions.choice import Setting
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.prediction import ReferenceGrid
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.planning.factorial import (
    FactorialStudies,
    ParameterGenerator,
    select_tested_term,
)
from bayesfactor_py.planning.recruitment import RecruitmentPlan


@dataclass(frozen=True, eq=False)
class _PosteriorGenerator(ParameterGenerator):
    """Generates each study from one posterior draw, with newly sampled subjects and items."""

    analysis: TermAnalysis
    draws: TermDraws
    tested_term_index: int

    @property
    @override
    def description(self) -> str:
        return "The true parameters were drawn from the posterior of a pilot study."

    @override
    def simulate_responses(
        self,
        data: Dataset,
        subject_codes: Ints,
        study_slice: slice,
        has_effect: bool,
        rng: np.random.Generator,
    ) -> tuple[Dataset, Array]:
        draws = self.draws.take_draws(np.arange(len(self.draws))[study_slice])
        if not has_effect:
            del draws.coefficients[self.tested_term_index]
        factors = dict(data.factors)
        for name in data.random:  # a leading space makes each label distinct from the pilot's
            factors[name] = Factor(
                factors[name].codes, tuple(f" {level}" for level in factors[name].levels)
            )
        grid = ReferenceGrid(len(data), factors, data.covariates, data.offset)
        predictor = self.analysis.build_predictor(grid)
        effects = predictor.compute_effects(predictor.select_groups(draws, rng))
        linear_predictor = draws.intercept + predictor.compute_deviation(
            effects, len(draws), slice(None)
        )
        linear_predictor = grid.add_offset(linear_predictor, slice(None))
        noise = self.analysis.build_noise(grid, data.precisions)
        return data, noise.sample_responses(linear_predictor, draws, slice(None), rng)


def build_studies_from_pilot(
    pilot: Comparison,
    *,
    term: str | None,
    matched: bool,
    allocation: Array | None,
    overrides: Mapping[str, Setting],
    study_count: int,
    seed: int,
) -> FactorialStudies:
    """Build studies with the pilot's design, from its posterior given that `term` has an effect.

    `overrides` replaces some of the pilot's `AssumptionSettings`.
    """
    pilot.require_rows()
    pilot.require_enumeration("A plan")
    analysis = require_term_analysis(pilot.models[0])
    inclusion = Inclusion.from_model_space(
        pilot.model_space, ModelPrior(), matched=matched, action="A plan"
    )
    _validate_pilot(analysis, pilot, len(inclusion.model_space.models))
    term_table = inclusion.model_space.tested_term_table
    fixed_terms = [
        candidate
        for candidate, kind in zip(term_table.terms, term_table.kinds, strict=True)
        if kind != "random"
    ]
    tested_term = select_tested_term(term, fixed_terms)
    posterior = AveragedPosterior.from_comparison(
        pilot,
        averaged=True,
        prior=ModelPrior(),
        given=format_term_label(tested_term),
        iterations=study_count,
        seed=seed,
    )
    draw_batches = [
        _drop_group_coefficients(batch)
        for _, batch in posterior.iter_draw_batches(random_effects=True)
    ]
    generator = _PosteriorGenerator(
        analysis, TermDraws.concatenate(draw_batches), analysis.terms.index(tested_term)
    )
    recruitment = _build_recruitment(analysis, allocation)
    settings = replace(analysis.specification.settings, **overrides)
    specification = replace(analysis.specification, settings=settings)
    return FactorialStudies(
        specification, recruitment, generator, tested_term, matched, study_count
    )


def _drop_group_coefficients(draws: TermDraws) -> TermDraws:
    """Drop the coefficients of the pilot's subjects and items, which new studies do not reuse."""
    return replace(
        draws,
        coefficients={
            term_index: values[:1].copy() for term_index, values in draws.coefficients.items()
        },
    )


def _validate_pilot(analysis: TermAnalysis, pilot: Comparison, model_count: int) -> None:
    if analysis.data.nested_in.keys() - analysis.data.random:
        raise DataError("A pilot must have crossed fixed factors, and these are nested.")
    if analysis.covariance.has_row_effects:
        raise DataError(
            "The pilot's counts are overdispersed, so a plan must add rows and not single trials. "
            "Give each row an id, and fit the pilot with (1 | id)."
        )
    full_space = Comparison.from_analysis(analysis, pilot.integration_options).model_space
    is_single_analysis = all(model.analysis is analysis for model in pilot.models)
    if not is_single_analysis or model_count != len(full_space.models):
        raise DataError(
            "A pilot must be the whole table of one call, which each simulated study then repeats. "
            "Pass the result of anovaBF, and name the effect of interest in term."
        )


def _build_recruitment(analysis: TermAnalysis, allocation: Array | None) -> RecruitmentPlan:
    """Use complete subjects for a factorial design; otherwise use the pilot's as templates."""
    data = analysis.data.drop_estimated_precisions()
    cells = analysis.cells
    subject = next(iter(data.random_names), None)
    within = cells.find_within_factors([subject]) if subject else []
    has_row_values = data.covariates or data.offset is not None or cells.row_precisions is not None
    if has_row_values or len(data.random) > 1:
        trial_rows = data.select_rows(np.arange(len(data)).repeat(data.frequencies.astype(np.intp)))
        between = [name for name in cells.fixed_factors if name not in within]
        return RecruitmentPlan.from_dataset(
            replace(trial_rows, trials=None), subject, between, allocation
        )
    units = find_random_units(cells, analysis.terms)
    return RecruitmentPlan.from_factor_levels(
        {name: cells.factors[name].levels for name in cells.fixed_factors},
        within=within,
        subject=subject,
        allocation=allocation,
        trial_count=round(units[0].rows_per_cell) if units else 1,
    )
