"""A result in APA style: the effect, the evidence, the priors and the software; then tables."""

from typing import Any

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.design.display_names import DisplayNames
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.models.analysis import Analysis
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.reports import wording
from bayesfactor_py.reports.context import ReportContext
from bayesfactor_py.reports.markup import Report, format_document
from bayesfactor_py.reports.method import describe_design
from bayesfactor_py.reports.models import (
    ReportContent,
    describe_fit,
    describe_model,
    describe_term_models,
)
from bayesfactor_py.reports.search import describe_search


def format_report(
    comparison: Comparison, *, max_rows: int, matched: bool, style: str, labels: Any, scale: str
) -> Report:
    """Return the report of `comparison`, listing at most `max_rows` of its best rows."""
    comparison.require_rows()
    has_terms = isinstance(comparison.largest_analysis.base_analysis, TermAnalysis)
    if has_terms:
        context = ReportContext.from_comparison(comparison, labels, scale)
        if (search := comparison.search) is not None:
            content = describe_search(
                comparison, search, context, max_rows=max_rows, matched=matched
            )
        else:
            content = describe_term_models(comparison, context, max_rows=max_rows, matched=matched)
        method = [*describe_fit(comparison), *describe_method(comparison, context.names)]
    elif labels is None and scale == "response":
        content = _describe_simple_test(comparison, max_rows)
        method = describe_method(comparison, DisplayNames())
    else:
        raise BayesFactorError(
            "labels and scale are for anovaBF, generalTestBF, regressionBF and lmBF. This report "
            "names no variables. To rename levels, do so in the data."
        )
    software = wording.describe_software(max(comparison.evidence.error.max(), content.max_error))
    paragraph = " ".join([*content.sentences, *method, software])
    if not has_terms:  # with terms, any Greek letters are from the user's labels
        paragraph = wording.transliterate_symbols(wording.remove_argument_hints(paragraph), style)
    return format_document(paragraph, content.tables, style)


def _describe_simple_test(comparison: Comparison, max_rows: int) -> ReportContent:
    analysis = comparison.models[0].analysis
    notes = analysis.format_notes()
    phrases = [
        wording.lowercase_first_word(note).replace(" used", "") for note in notes if note[-1] != "."
    ]
    sentences = [f"{analysis.describe_effect()} ({'; '.join(phrases)})."]
    denominator = comparison.denominator
    for model, log_bf in zip(
        comparison.models[:max_rows], comparison.evidence.log_bf, strict=False
    ):
        numerator_name, denominator_name = (
            compared_model.analysis.describe_hypothesis(compared_model.model_index)
            for compared_model in (model, denominator)
        )
        if numerator_name == denominator_name:
            numerator_name, denominator_name = "the first prior", "the second"
        sentences.append(wording.describe_evidence(numerator_name, denominator_name, log_bf))
    return ReportContent([*sentences, *(note for note in notes if note[-1] == ".")], [])


def describe_method(comparison: Comparison, names: DisplayNames) -> list[str]:
    """Describe the test and its priors, separately for each fit if their priors differ."""
    largest_analysis = comparison.largest_analysis
    analyses = comparison.analyses

    def describe_priors(analysis: Analysis) -> list[str]:
        basis = analysis.base_analysis
        if isinstance(basis, TermAnalysis):
            return basis.describe_priors(names)
        return analysis.describe_method()

    sentences = describe_priors(largest_analysis)
    if not all(_priors_agree(analysis, largest_analysis) for analysis in analyses):
        sentences = []
        for analysis in analyses:
            sentences += [
                f"For {_describe_fitted_models(analysis, comparison, names)}:",
                *describe_priors(analysis),
            ]
    basis = largest_analysis.base_analysis
    return (
        [*sentences, *describe_design(basis, names)]
        if isinstance(basis, TermAnalysis)
        else sentences
    )


def _describe_fitted_models(analysis: Analysis, comparison: Comparison, names: DisplayNames) -> str:
    """Name the rows that `analysis` fitted.

    The denominator is named by its role, because a row may be the same model.
    """
    fitted_models = [model for model in comparison.models if model.analysis is analysis]
    if not fitted_models:
        return "the model of comparison"
    if isinstance(analysis.base_analysis, TermAnalysis):
        first_name = describe_model(fitted_models[0], names)
        return (
            first_name
            if len(fitted_models) == 1
            else f"the {len(fitted_models):,} models fitted with {first_name}"
        )
    return join_with_and(
        [analysis.describe_hypothesis(model.model_index) for model in fitted_models]
    )


def _priors_agree(analysis: Analysis, largest_analysis: Analysis) -> bool:
    """Return whether the method sentences of `largest_analysis` also cover `analysis`."""
    basis = analysis.base_analysis
    largest_basis = largest_analysis.base_analysis
    if isinstance(basis, TermAnalysis) and isinstance(largest_basis, TermAnalysis):
        return set(basis.term_identities) <= set(largest_basis.term_identities)
    return bool(basis.describe_method() == largest_basis.describe_method())
