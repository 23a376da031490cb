"""Report sentences and tables for a model space that was searched."""

import numpy as np

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.comparison.searched import SearchedSpace, SearchSummary
from bayesfactor_py.design.display_names import DisplayNames
from bayesfactor_py.estimates.averaged import AveragedPosterior
from bayesfactor_py.formatting import format_error
from bayesfactor_py.formula.terms import format_term_label
from bayesfactor_py.options import DEFAULT_DRAW_COUNT
from bayesfactor_py.reports import wording
from bayesfactor_py.reports.context import ReportContext
from bayesfactor_py.reports.markup import ReportTable
from bayesfactor_py.reports.models import (
    MAX_TERMS_IN_PROSE,
    ReportContent,
    build_model_table,
    describe_effects,
    describe_term_evidence,
)

_MIN_DESCRIBED_BF = 3  # where evidence is conventionally called moderate
_CERTAIN_PROBABILITY = 0.999  # above it, conditioning on the term changes no printed digit
_MAX_TABLE_TERMS = 40  # fills a page


def describe_search(
    comparison: Comparison,
    search: SearchedSpace,
    context: ReportContext,
    *,
    max_rows: int,
    matched: bool,
) -> ReportContent:
    """Describe the terms that the data support, and tabulate the most probable ones."""
    summary = search.get_summary(search.prior)
    term_by_label = {format_term_label(term): term for term in summary.terms}
    probability = summary.build_inclusion_table(matched=False)["posterior"]
    evidence = summary.build_inclusion_table(matched=True)
    is_probable = probability > 1 / 2
    supported = evidence[is_probable | (evidence["bf"] > _MIN_DESCRIBED_BF)]
    strongest = supported[
        supported.index.isin(supported["log_bf"].nlargest(MAX_TERMS_IN_PROSE).index)
    ]
    sentences = [
        f"A search over the models of {len(probability):,} term{'s' * (len(probability) > 1)} gave "
        f"{is_probable.sum() or 'none'} of them a posterior inclusion probability above .50."
    ]
    if len(strongest) < len(supported):
        sentences.append(f"The {len(strongest)} with the most evidence are described here.")
    posterior = AveragedPosterior.from_comparison(
        comparison,
        averaged=True,
        prior=search.prior,
        given=None,
        iterations=DEFAULT_DRAW_COUNT,
        seed=comparison.integration_options.seed,
    )
    for label in strongest.index:
        is_certain = probability[label] > _CERTAIN_PROBABILITY
        conditional = posterior if is_certain else posterior.condition_on_term(label)
        term = term_by_label[label]
        sentences += describe_effects(conditional, [term], context)
        sentences.append(describe_term_evidence(term, strongest["log_bf"][label], context))
    if len(others := evidence["log_bf"].drop(supported.index)):
        name = context.names.describe_terms([term_by_label[str(others.idxmax())]])
        sentences.append(
            f"The highest inclusion BF {'of the other terms ' if len(supported) else ''}was "
            f"{wording.format_bayes_factor(others.max())}, for {name}."
        )
    scope = "matched models" if summary.is_hierarchy else "all models"
    sentences.append(
        "Estimates are posterior means over the models with each term, and its Bayes factor is "
        f"averaged over {scope}, under a {search.prior.describe()} prior on the models. These "
        "averages were computed by search, to within "
        f"{max(search.tolerance, summary.error_bound):.2g} in probability."
    )
    models = [*comparison.models, comparison.denominator]
    model_table = build_model_table(models, comparison.evidence, context.names, max_rows)
    tables = [
        model_table._replace(note=f"From a search. {model_table.note}"),
        _build_inclusion_table(summary, context.names, matched=matched and summary.is_hierarchy),
    ]
    return ReportContent(sentences, tables, strongest["error"].to_numpy().max(initial=0))


def _build_inclusion_table(
    summary: SearchSummary, names: DisplayNames, *, matched: bool
) -> ReportTable:
    overall = summary.build_inclusion_table(matched=False)
    tables = [overall, summary.build_inclusion_table(matched=True)][: 1 + matched]
    term_by_label = {format_term_label(term): term for term in summary.terms}
    most_probable = np.argsort(-overall["posterior"].to_numpy(), kind="stable")[:_MAX_TABLE_TERMS]
    rows = [
        (
            names.format_term(term_by_label[label]),
            *map(wording.format_probability, overall.loc[label, ["prior", "posterior"]]),
            *(wording.format_bayes_factor(table["log_bf"][label]) for table in tables),
            format_error(max(table["error"][label] for table in tables)),
        )
        for label in overall.index[np.sort(most_probable)]
    ]
    note = "The probabilities are over the whole space of models."
    if matched:
        note += " A matched Bayes factor is over pairs of models that differ by the term alone."
    if len(rows) < len(overall):
        note = f"The {len(rows)} most probable of {len(overall):,} terms. {note}"
    header = [
        "Term",
        "P(incl)",
        "P(incl | data)",
        "Inclusion BF",
        *["Matched BF"] * matched,
        "Error",
    ]
    return ReportTable("Analysis of Effects", header, rows, note)
