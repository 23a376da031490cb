"""Build the analysis that a `Specification` gives on a data set."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.collinearity import check_covariates_independent
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.estimability import (
    check_no_aliased_factors,
    select_estimable_terms,
)
from bayesfactor_py.design.nesting import check_no_subjects_among_fixed, resolve_nesting
from bayesfactor_py.design.perfect_fit import (
    compute_covariate_rounding,
)
from bayesfactor_py.design.redundancy import drop_redundant_terms
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.hierarchy import ModelSet
from bayesfactor_py.formula.terms import Term, classify_term, deduplicate_terms, is_random
from bayesfactor_py.models.assumptions.check import ModelPlan
from bayesfactor_py.models.candidates import CandidateAnalyses
from bayesfactor_py.models.covariance.structure import CovarianceStructure
from bayesfactor_py.models.glmm.analysis import GlmmAnalysis
from bayesfactor_py.models.linear.analysis import LinearAnalysis
from bayesfactor_py.models.overdispersed import OverdispersedAnalysis
from bayesfactor_py.models.repeated.analysis import RepeatedAnalysis
from bayesfactor_py.models.structured.analysis import StructuredAnalysis
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.model_sets import (
    build_factorial_terms,
    enumerate_submodels,
    find_never_excluded,
)
from bayesfactor_py.models.terms.random_effects import (
    SCORE_UNITS,
    RandomStructure,
    format_random_note,
    select_random_structures,
)
from bayesfactor_py.models.terms.scales import TermScales
from bayesfactor_py.models.terms.score_units import find_shared_g
from bayesfactor_py.models.terms.specification import Specification


def build_analysis(specification: Specification, data: Dataset) -> TermAnalysis:
    """Build the analysis of `data`, with the slopes and covariance that its response requires."""
    return build_candidates(specification, data).select_analysis(data.response)


def build_candidates(specification: Specification, data: Dataset) -> CandidateAnalyses:
    """Resolve nesting, estimable terms and prior scales, before any assumption is checked."""
    data, terms = resolve_nesting(
        specification.formula, data, _list_written_terms(specification, data)
    )
    if specification.is_factorial:
        check_no_subjects_among_fixed(specification.formula, data)
    kept = find_never_excluded(specification.never_exclude, terms)
    data = replace(data, uncentred=_find_uncentred_slopes(specification, data, terms))
    cells = DesignCells.from_dataset(data)
    redundancy_notes: list[str] = []
    # R keeps redundant terms.
    if specification.formula.bar_terms or specification.random_slopes is not False:
        terms, redundancy_notes = drop_redundant_terms(cells, terms)
    check_no_aliased_factors(cells, terms)
    written_terms = terms
    terms, notes = select_estimable_terms(cells, terms)
    notes += redundancy_notes
    notes += [f"{name} is nested in {join_with_and(of)}" for name, of in data.nested_in.items()]
    structures = select_random_structures(
        cells,
        terms,
        has_bars=bool(specification.formula.bar_terms),
        random_slopes=specification.random_slopes,
        effect_unit=specification.unit_rule,
    )
    # A scale may be given for a slope that the data turn out not to call for.
    all_terms = structures[-1].terms
    shares_g = find_shared_g(cells, all_terms, structures[-1].effect_unit)
    specified_scales = specification.scales.resolve_term_scales(
        all_terms, _classify_terms(all_terms, data), shares_g
    )
    scale_by_term = dict(zip(all_terms, specified_scales, strict=True))

    def build_from_plan(plan: ModelPlan) -> TermAnalysis:
        structure = plan.random
        models = _enumerate_models(
            specification, structure, [term for term in kept if term in terms]
        )
        scales = TermScales(
            kinds=_classify_terms(models.terms, data),
            by_kind=specification.scales.by_kind,
            specified=np.array([scale_by_term[term] for term in models.terms]),
            unit=np.ones(len(models.terms)),
            shares_g=find_shared_g(cells, models.terms, structure.effect_unit),
        )
        rounding = compute_covariate_rounding(data)
        if structure.effect_unit in SCORE_UNITS or rounding:  # which the engines cannot see
            check_covariates_independent(cells, models.terms, rounding)
        result = select_analysis_class(specification, plan.covariance)(
            data=data,
            cells=cells,
            models=models,
            scales=scales,
            specification=specification,
            covariance=plan.covariance,
            effect_unit=structure.effect_unit,
            design_notes=tuple(notes),
            untested_terms=tuple(term for term in written_terms if term not in terms),
        ).update_effect_units()
        note = format_random_note(
            structure, cells, plan.covariance, unit=_describe_unit(specification, result)
        )
        return replace(result, random_note=note)

    return CandidateAnalyses(structures, build_from_plan)


def select_analysis_class(
    specification: Specification, covariance: CovarianceStructure
) -> type[TermAnalysis]:
    """Return the kind of analysis that computes the models of a family with `covariance`."""
    if covariance.has_row_effects:
        return OverdispersedAnalysis
    if not specification.family.is_normal:
        return GlmmAnalysis
    if covariance.repeated_factors:
        return RepeatedAnalysis
    if covariance.variance_factors or covariance.correlated_terms:
        return StructuredAnalysis
    return LinearAnalysis


def _list_written_terms(specification: Specification, data: Dataset) -> list[Term]:
    terms = (
        build_factorial_terms(specification.formula)
        if specification.is_factorial
        else list(specification.formula.terms)
    )
    # lme4 codes a factor whose margin is absent by indicators, which hold that margin too.
    # So (0 + a | s) has an intercept, and (1 | s:a:b) has slopes on a and on b.
    for term in specification.formula.bar_terms:
        factors = [name for name in term if name in data.factors and name not in data.random]
        for count in range(len(factors), 0, -1):
            for omitted in combinations(factors, count):
                terms.append(tuple(name for name in term if name not in omitted))
    return deduplicate_terms(terms)


def _find_uncentred_slopes(
    specification: Specification, data: Dataset, terms: Sequence[Term]
) -> frozenset[tuple[frozenset[str], str]]:
    """In lme4, a unit with a slope on a covariate but no intercept pivots at 0."""
    present = set(map(frozenset, terms))
    return frozenset(
        (data.random.intersection(term), name)
        for term in specification.formula.bar_terms
        for name in data.covariates.keys() & set(term)
        if frozenset(term) - {name} not in present
    )


def _classify_terms(terms: Sequence[Term], data: Dataset) -> tuple[str, ...]:
    return tuple(classify_term(term, data.covariates, data.random) for term in terms)


def _enumerate_models(
    specification: Specification, structure: RandomStructure, kept: list[Term]
) -> ModelSet:
    formula = specification.formula
    if specification.which_models is None:
        return ModelSet.from_full_model(structure.terms)
    if specification.is_factorial or structure.in_every_model or formula.bar_terms:
        kept = kept + [term for term in structure.terms if is_random(term, formula.random)]
    variables = list(formula.variables)
    if specification.is_factorial and specification.columns:
        variables.sort(
            key=lambda name: specification.columns.index(formula.variables[name].columns[0])
        )
    models = enumerate_submodels(
        kept,
        structure.terms,
        random=formula.random,
        variables=variables,
        which=specification.which_models,
        limit=specification.max_models,
        max_terms=specification.max_terms,
    )
    if specification.is_factorial or models.top_down:
        return models
    is_random_term = np.array([is_random(term, formula.random) for term in models.terms])
    is_r_model = specification.random_slopes is False and not formula.bar_terms
    if is_random_term.any() and models.nuisance[is_random_term].all() and not is_r_model:
        return replace(models, lists_denominator=True)
    return models.use_intercept_denominator()


def _describe_unit(specification: Specification, analysis: TermAnalysis) -> str:
    phrase = analysis.describe_effect_unit()
    if not specification.family.is_normal:
        return phrase
    if specification.random_slopes is not False:
        return f"{phrase} (random_slopes=False gives R's model)"
    if analysis.covariance != CovarianceStructure():
        return phrase
    if analysis.effect_unit == "row":
        return f"{phrase} (this is R's model)"
    return f"{phrase} (effect_unit='row' gives R's model)"
