"""Prepare the results of separate calls to be divided or joined."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.models.analysis import Analysis, Model
from bayesfactor_py.models.common_covariance import convert_to_common_covariance
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.common_units import convert_to_common_units


def align_comparisons(comparisons: Sequence[Comparison], action: str) -> list[Comparison]:
    """Convert `comparisons` to common units; require the same data and denominator."""
    for other in comparisons[1:]:
        comparisons[0].check_same_data(other, action)
    first, *others = _refit_in_common_units(comparisons)
    for other in others:
        first.check_same_denominator(other, action)
    return [first, *others]


def _refit_in_common_units(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Refit each comparison that has an analysis whose units or covariance change."""
    analyses = dict.fromkeys(analysis for item in comparisons for analysis in item.analyses)
    term_analyses = [analysis for analysis in analyses if isinstance(analysis, TermAnalysis)]
    replacements = convert_to_common_covariance(term_analyses) or convert_to_common_units(
        term_analyses
    )
    return [
        comparison
        if set(comparison.analyses).isdisjoint(replacements)
        else _replace_analyses(comparison, replacements).refit_models(
            comparison.integration_options
        )
        for comparison in comparisons
    ]


def _replace_analyses(comparison: Comparison, replacements: Mapping[Any, Analysis]) -> Comparison:
    *models, denominator = (
        Model(replacements.get(model.analysis, model.analysis), model.model_index)
        for model in (*comparison.models, comparison.denominator)
    )
    original_denominator = comparison.original_denominator and _replace_analyses(
        comparison.original_denominator, replacements
    )
    return replace(
        comparison,
        models=tuple(models),
        denominator=denominator,
        original_denominator=original_denominator,
    )
