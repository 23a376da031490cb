"""Give separate calls one covariance structure, so that the calls can be compared.

`y ~ a` lacks the variance classes of `y ~ a*b`, and each would estimate its own weights and its own
covariance within subjects. So each call becomes some models of a formula with all the terms.
"""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from bayesfactor_py.models.builder import select_analysis_class
from bayesfactor_py.models.covariance.structure import CovarianceStructure
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.common_units import merge_analyses, sort_by_size


def convert_to_common_covariance(
    analyses: Sequence[TermAnalysis],
) -> dict[TermAnalysis, TermAnalysis]:
    """Return a replacement for each analysis; or none, unless all relax the same assumptions."""
    if len(analyses) < 2 or len(set(map(_list_relaxations, analyses))) > 1:
        return {}
    analyses = sort_by_size(analyses)
    largest = analyses[-1]
    covariance = _merge_structures([analysis.covariance for analysis in analyses])
    if covariance == CovarianceStructure(has_row_effects=covariance.has_row_effects):
        return {}
    if covariance.repeated_factors and not all(
        a.find_unit_terms(covariance.subject) for a in analyses
    ):
        return {}  # that covariance would stand in for a subject term that a model omits
    merged = replace(merge_analyses(analyses, largest.effect_unit), covariance=covariance)
    union = rebuild_analysis(merged).estimate_weights().update_effect_units()
    union_terms = set(map(frozenset, union.terms))
    if not all(union_terms >= set(map(frozenset, analysis.terms)) for analysis in analyses):
        return {}
    return {analysis: _embed_analysis(analysis, union) for analysis in analyses}


def _list_relaxations(analysis: TermAnalysis) -> tuple[object, ...]:
    """Return what `analysis` relaxes, or would if its formula had the terms; and its unit rule."""
    covariance = analysis.covariance
    settings = analysis.specification.assumptions
    has_variances = covariance.variance_factors or covariance.variance_covariates
    return (
        bool(has_variances) or settings.equal_var is False,
        bool(covariance.repeated_factors) or settings.sphericity is False,
        covariance.has_row_effects,
        analysis.specification.effect_unit,
    )


def _merge_structures(structures: list[CovarianceStructure]) -> CovarianceStructure:
    """Extend the last structure by the variables of the others that have the same subject."""
    subject = next((item.subject for item in reversed(structures) if item.subject), ())
    same_subject = [item for item in reversed(structures) if item.subject == subject]

    def merge_names(field: str, sources: list[CovarianceStructure]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for item in sources for name in getattr(item, field)))

    return replace(
        structures[-1],
        subject=subject,
        variance_factors=merge_names("variance_factors", same_subject),
        repeated_factors=merge_names("repeated_factors", same_subject),
        variance_covariates=merge_names("variance_covariates", structures[::-1]),
    )


def rebuild_analysis(analysis: TermAnalysis) -> TermAnalysis:
    """Return `analysis` as an instance of the class that its covariance needs."""
    analysis_class = select_analysis_class(analysis.specification, analysis.covariance)
    return analysis_class(**{item.name: getattr(analysis, item.name) for item in fields(analysis)})


def _embed_analysis(analysis: TermAnalysis, union: TermAnalysis) -> TermAnalysis:
    """Return the models, correlations and scales of `analysis`, over the terms of `union`."""
    index_by_term = {frozenset(term): index for index, term in enumerate(union.terms)}
    indices = [index_by_term[frozenset(term)] for term in analysis.terms]

    def embed_columns(values: np.ndarray, default: np.ndarray) -> np.ndarray:
        embedded = np.array(np.broadcast_to(default, (*values.shape[:-1], len(union.terms))))
        embedded[..., indices] = values
        return embedded

    models = replace(
        analysis.models,
        terms=union.terms,
        nuisance=embed_columns(analysis.models.nuisance, np.zeros(1, bool)),
        include=embed_columns(analysis.models.include, np.zeros(1, bool)),
    )
    specified = embed_columns(analysis.scales.specified, union.scales.specified)
    scales = replace(union.scales, by_kind=analysis.scales.by_kind, specified=specified)
    blocks = tuple(
        tuple(union.terms[index_by_term[frozenset(term)]] for term in block)
        for block in analysis.covariance.correlated_terms
    )
    covariance = replace(union.covariance, correlated_terms=blocks)
    return rebuild_analysis(replace(union, models=models, scales=scales, covariance=covariance))
