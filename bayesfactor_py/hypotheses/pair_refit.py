"""Test two levels by fitting the model to their rows, with and without the factor's own term."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesfactor_py.comparison.evidence import compare_models
from bayesfactor_py.design.slopes import find_random_units
from bayesfactor_py.errors import DataError
from bayesfactor_py.formula.formula import Formula
from bayesfactor_py.formula.terms import Term, deduplicate_terms, find_term_index, format_term_label
from bayesfactor_py.hypotheses.subsets import ModelSubset
from bayesfactor_py.models.builder import build_analysis
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.scales import PriorScales
from bayesfactor_py.models.terms.specification import Specification
from bayesfactor_py.numerics.evidence import Evidence


class PairRefit(NamedTuple):
    """The Bayes factor, and the number of subjects or, with none, of rows."""

    evidence: Evidence
    unit_count: int


def refit_pair(
    analysis: TermAnalysis,
    subset: ModelSubset,
    factor: str,
    pair: tuple[int, int],
    rscale: float,
    integration_options: IntegrationOptions,
) -> PairRefit:
    """Test the marginal contrast of `pair`, keeping the interactions of `factor` in both models."""
    levels = subset.data.factors[factor]
    pair_subset = ModelSubset.from_rows(subset.data, subset.terms, np.isin(levels.codes, pair))
    terms = pair_subset.fixed_terms + _select_random_terms(pair_subset, factor)
    pair_subset = ModelSubset.from_rows(
        pair_subset.data, terms, np.ones(len(pair_subset.data), bool)
    )
    # Two effects ±θ/√2 differ by √2·θ, so this scale of θ is `rscale` for their difference.
    scales_by_label: dict[str, object] = {format_term_label((factor,)): rscale / math.sqrt(2)}
    for label, scale in analysis.specification.scales.by_label.items():
        if find_term_index(str(label), terms) is not None:
            scales_by_label = {label: scale} | scales_by_label
    specification = Specification(
        family=analysis.specification.family,
        link=analysis.specification.link,
        formula=Formula(
            responses=(),
            terms=tuple(terms),
            variables=pair_subset.data.variables,
            random=pair_subset.data.random,
            bar_terms=tuple(terms[len(pair_subset.fixed_terms) :]),
            nested_in=pair_subset.data.nested_in,
        ),
        estimates_weights=False,
        scales=PriorScales(analysis.scales.by_kind, scales_by_label),
        settings=analysis.covariance.to_settings(),
        effect_unit=analysis.specification.effect_unit if pair_subset.data.random else None,
    )
    try:
        pair_subset.data.check_variation()
        full_analysis = build_analysis(specification, pair_subset.data)
        is_other = np.array([term != (factor,) for term in full_analysis.terms])
        include = np.vstack([np.ones(len(is_other), bool), is_other])
        full_model, reduced_model = full_analysis.select_models(include)
        serial_options = replace(integration_options, n_jobs=1)
        serial_options = serial_options.apply_default_tolerance(full_analysis.default_tolerance)
        evidence = compare_models([full_model], reduced_model, serial_options)
    except DataError as error:
        first, second = (levels.levels[level] for level in pair)
        raise DataError(f"{first!r} and {second!r} cannot be compared. {error}") from None
    level_counts = [
        len(pair_subset.data.factors[name].levels) for name in pair_subset.data.random_names
    ]
    if analysis.covariance.has_row_effects:
        level_counts.append(len(pair_subset.data))
    return PairRefit(
        evidence, level_counts[0] if level_counts else round(pair_subset.data.frequencies.sum())
    )


def _select_random_terms(subset: ModelSubset, factor: str) -> list[Term]:
    """Select the random terms not confounded with the residual, and every slope on `factor`.

    A paired t test accounts for that slope, whether or not the model includes it.
    """
    model_terms = {frozenset(term) for term in subset.terms}
    terms = []
    for unit in find_random_units(subset.cells, subset.terms):
        is_residual = subset.cells.get_group_codes(unit.factors)[1] == subset.cells.counts.sum()
        if frozenset(unit.factors) in model_terms and not is_residual:
            terms.append(unit.factors)
        factor_slope = (*unit.factors, factor)
        terms += [s for s in unit.slopes if s == factor_slope or frozenset(s) in model_terms]
    return deduplicate_terms(terms)
