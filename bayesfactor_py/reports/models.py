"""Report sentences and tables for comparisons of term-based models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.comparison.inclusion import Inclusion
from bayesfactor_py.comparison.model_priors import ModelPrior
from bayesfactor_py.comparison.space import ModelSpace
from bayesfactor_py.comparison.term_table import TermTable
from bayesfactor_py.design.display_names import DisplayNames
from bayesfactor_py.estimates.averaged import AveragedPosterior, require_term_analysis
from bayesfactor_py.estimates.goodness_of_fit import summarise_r_squared_change
from bayesfactor_py.estimates.predictive_checks import CHECK_DRAW_COUNT, summarise_fit
from bayesfactor_py.formatting import format_error, format_estimate, join_with_and
from bayesfactor_py.formula.terms import INTERCEPT_ONLY, Term
from bayesfactor_py.hypotheses.restricted import INSIDE, OUTSIDE, RestrictedModel
from bayesfactor_py.models.analysis import Model
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Mask, log_sum_exp
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.options import DEFAULT_DRAW_COUNT
from bayesfactor_py.reports import wording
from bayesfactor_py.reports.context import ReportContext
from bayesfactor_py.reports.effect_descriptions import describe_effect
from bayesfactor_py.reports.markup import ReportTable, mark_subscript
from bayesfactor_py.reports.wording import BF10, format_bayes_factor

MAX_TERMS_IN_PROSE = 7  # the term count of three crossed factors
_MAX_ROWS_IN_PROSE = 2
_INCLUSION_NOTES = {
    False: "Models with each term, against all those without it, at equal prior odds. A term "
    "shares in the evidence for its interactions.",
    True: "Pairs of models that differ by the term alone, and have none of its interactions, at "
    "equal prior odds. The two sides need not sum to 1: where an interaction is probable, both "
    "are small, and only their ratio counts.",
}


class ReportContent(NamedTuple):
    sentences: list[str]
    tables: list[ReportTable]
    max_error: float = 0.0
    """Of any Bayes factors in `sentences` whose errors may exceed those of the rows."""


def describe_term_models(
    comparison: Comparison, context: ReportContext, *, max_rows: int, matched: bool
) -> ReportContent:
    """Report a complete model space by term; otherwise report each row, or only the best."""
    has_terms = comparison.model_space.has_terms
    complete_space = (
        comparison.model_space.complete_space if has_terms and len(comparison) > 1 else None
    )
    if complete_space is not None:
        return _describe_model_space(comparison, complete_space, context, max_rows, matched)
    max_described_rows = MAX_TERMS_IN_PROSE if comparison.top_down else _MAX_ROWS_IN_PROSE
    other_rows = np.flatnonzero([model != comparison.denominator for model in comparison.models])
    if 0 < len(other_rows) < len(comparison):  # omit the denominator's own row
        comparison = comparison.take_rows(other_rows)
    ranked_rows = np.argsort(-comparison.evidence.log_bf, kind="stable")
    described_rows = (
        range(len(comparison))
        if len(comparison) <= max_described_rows
        else ranked_rows[:1].tolist()
    )
    sentences = [
        sentence
        for row in described_rows
        for sentence in _describe_model_pair(comparison, row, context)
    ]
    if len(described_rows) < len(comparison):
        sentences.insert(0, f"Of {len(comparison):,} models, the best is described here.")
    if has_terms and comparison.model_space.is_truncated:
        sentences.append(
            f"Only models with at most {comparison.term_table.max_terms} tested terms were "
            "compared, and larger ones may be better."
        )
    if len(comparison) <= _MAX_ROWS_IN_PROSE or not has_terms:
        return ReportContent(list(dict.fromkeys(sentences)), [])
    models = [*comparison.models, comparison.denominator]
    return ReportContent(
        sentences, [build_model_table(models, comparison.evidence, context.names, max_rows)]
    )


def describe_fit(comparison: Comparison) -> list[str]:
    """Return the family's sentences on its predictive checks, if any, for the largest model."""
    models = [*comparison.models, comparison.denominator]
    models = [model for model in models if isinstance(model.analysis, TermAnalysis)]
    if not models or not require_term_analysis(models[0]).family.has_fit_checks:
        return []
    model = max(models, key=lambda model: len(model.terms))
    posterior = replace(_build_posterior(model, comparison), iterations=CHECK_DRAW_COUNT)
    return require_term_analysis(model).family.describe_fit(summarise_fit(posterior, 0.95))


def describe_model(model: Model, names: DisplayNames, common_terms: Sequence[Term] = ()) -> str:
    """Return a phrase such as "the model with age and dose", omitting `common_terms`."""
    analysis = model.analysis
    if isinstance(analysis, RestrictedModel):
        prefix = "the complement of " if model.model_index == OUTSIDE else ""
        return f"{prefix}the restriction “{analysis.region.text}”"
    distinct_terms = _subtract_terms(_get_model_terms(model), common_terms)
    random = require_term_analysis(model).data.random
    fixed = [term for term in common_terms if random.isdisjoint(term)]
    if distinct_terms:
        verb = "that adds" if fixed else "with"
        return f"the model {verb} {names.describe_terms(distinct_terms, random)}"
    return f"the model with {names.describe_terms(fixed)} alone" if fixed else "the null model"


def _get_model_terms(model: Model) -> list[Term]:
    analysis = require_term_analysis(model)
    return sorted(
        (analysis.terms[index] for index in analysis.get_term_indices(model.model_index)), key=len
    )


def _subtract_terms(terms: Sequence[Term], excluded_terms: Sequence[Term]) -> list[Term]:
    excluded = set(map(frozenset, excluded_terms))
    return [term for term in terms if frozenset(term) not in excluded]


def _build_posterior(model: Model, comparison: Comparison) -> AveragedPosterior:
    return AveragedPosterior(
        [model], np.zeros(1), DEFAULT_DRAW_COUNT, comparison.integration_options.seed
    )


def describe_effects(
    posterior: AveragedPosterior, terms: Sequence[Term], context: ReportContext
) -> list[str]:
    random = posterior.analyses[0].data.random
    fixed = [term for term in terms if random.isdisjoint(term)]
    return [describe_effect(posterior, term, context) for term in fixed[:MAX_TERMS_IN_PROSE]]


def _describe_model_pair(comparison: Comparison, row: int, context: ReportContext) -> list[str]:
    model = comparison.models[row]
    denominator = comparison.denominator
    log_bf = comparison.evidence.log_bf[row]
    for compared_model in (model, denominator):
        if isinstance(compared_model.analysis, RestrictedModel):
            return _describe_restriction(
                comparison, compared_model.analysis, model, log_bf, context
            )
    if len(_get_model_terms(model)) < len(
        _get_model_terms(denominator)
    ):  # a test of the omitted terms
        model, denominator, log_bf = denominator, model, -log_bf
    added_terms = _subtract_terms(_get_model_terms(model), _get_model_terms(denominator))
    common_terms = _subtract_terms(_get_model_terms(model), added_terms)
    if not added_terms:
        return [wording.describe_evidence("the first priors", "the second", log_bf)]
    posterior = _build_posterior(model, comparison)
    sentences = describe_effects(posterior, added_terms, context)
    names = [
        describe_model(compared_model, context.names, common_terms)
        for compared_model in (model, denominator)
    ]
    analysis = require_term_analysis(model)
    is_nested = bool(common_terms) and not _subtract_terms(
        _get_model_terms(denominator), common_terms
    )
    if (
        is_nested
        and analysis.family.is_normal
        and analysis.data.covariates
        and not analysis.data.random
    ):
        sentences.append(_describe_r_squared_change(posterior, common_terms))
    return [*sentences, wording.describe_evidence(names[0], names[1], log_bf)]


def _describe_r_squared_change(posterior: AveragedPosterior, base_terms: list[Term]) -> str:
    table = summarise_r_squared_change(posterior, base_terms, 0.95)
    r_squared_before, r_squared_after, _ = table["observed"]
    change = format_estimate(*table.loc["change", ["mean", "lower", "upper"]])
    return (
        f"In the sample R² rose from {r_squared_before:.2f} to {r_squared_after:.2f}; "
        f"the posterior estimate of the change was {change}."
    )


def _describe_restriction(
    comparison: Comparison,
    restricted: RestrictedModel,
    model: Model,
    log_bf: float,
    context: ReportContext,
) -> list[str]:
    parent = Model(restricted.parent, restricted.parent_index)
    terms = [restricted.parent.terms[index] for index in restricted.region.terms]
    random_terms = [
        t for t in _get_model_terms(parent) if not restricted.parent.data.random.isdisjoint(t)
    ]
    numerator_name, denominator_name = (
        "the unrestricted model"
        if compared_model == parent
        else describe_model(compared_model, context.names, random_terms)
        for compared_model in (model, comparison.denominator)
    )
    parent_name = describe_model(parent, context.names, random_terms)
    restriction_sentence = f"The restriction was placed on {parent_name}"
    if not restricted.region.is_scale_free:
        restriction_sentence += ", and its bounds are in SDs of the residual"
    compared_models = (model, comparison.denominator)
    if any(
        compared_model != parent and not isinstance(compared_model.analysis, RestrictedModel)
        for compared_model in compared_models
    ):
        restriction_log_bf = restricted.evidence_against_parent.log_bf[INSIDE]
        restriction_sentence += (
            ", and that Bayes factor includes the evidence for all those terms. For the "
            f"restriction alone, against the unrestricted model, "
            f"{BF10} = {format_bayes_factor(restriction_log_bf)}"
        )
    return [
        *describe_effects(_build_posterior(parent, comparison), terms, context),
        wording.describe_evidence(numerator_name, denominator_name, log_bf),
        f"{restriction_sentence}.",
        *_describe_restriction_probabilities(restricted),
    ]


def _describe_restriction_probabilities(restricted: RestrictedModel) -> list[str]:
    if restricted.region.is_equality:
        return []
    prior, posterior = (
        wording.format_probability(probability) for probability in restricted.probabilities
    )
    return [f"There it had prior probability {prior}, and posterior probability {posterior}."]


def _describe_model_space(
    comparison: Comparison, space: ModelSpace, context: ReportContext, max_rows: int, matched: bool
) -> ReportContent:
    tested = space.tested_term_table
    # Without marginality an interaction can occur without its margins, so it does not contribute to
    # their inclusion evidence.
    can_match = tested.respects_marginality()
    inclusion = Inclusion.from_model_space(space, ModelPrior(), matched=can_match)
    term_log_bf = inclusion.compute_bayes_factors(space.evidence).log_bf

    is_nuisance = np.array(tested.kinds) == "random"
    is_baseline = (tested.include == is_nuisance).all(axis=1)
    if is_nuisance.all() or not is_baseline.any():
        is_nuisance[:] = False
        is_baseline = tested.include.sum(axis=1) == 0
    baseline = int(is_baseline.argmax())
    against_baseline = space.evidence - space.evidence[[baseline]]

    top_term_indices = np.sort(np.argsort(-term_log_bf, kind="stable")[:MAX_TERMS_IN_PROSE])
    largest_model = space.models[int(tested.include.sum(axis=1).argmax())]
    has_full_model = tested.include.all(axis=1).any()
    posterior = _build_posterior(largest_model, comparison)
    sentences = []
    for index in sorted(top_term_indices.tolist(), key=lambda term_index: is_nuisance[term_index]):
        term = tested.terms[index]
        if not has_full_model:
            best_row = np.where(tested.include[:, index], space.evidence.log_bf, -np.inf).argmax()
            posterior = _build_posterior(space.models[best_row], comparison)
        sentences += [
            *describe_effects(posterior, [term], context),
            describe_term_evidence(term, term_log_bf[index], context),
        ]
    has_baseline = tested.include[:, is_nuisance].all(axis=1)
    is_alternative = np.asarray(has_baseline & tested.include[:, ~is_nuisance].any(axis=1))
    sentences.append(
        _describe_best_model(space, baseline, is_alternative, against_baseline, context.names)
    )
    source = "the full model" if has_full_model else "the best model with each term"
    averaging_scope = "matched models" if can_match else "all models"
    sentences.append(
        f"Estimates are posterior means from {source}, and each term's Bayes factor is averaged "
        f"over {averaging_scope} at equal prior odds."
    )

    other_rows = np.flatnonzero(np.arange(len(space.models)) != baseline)
    ordered_models = [space.models[row] for row in [*other_rows.tolist(), baseline]]
    table_inclusion = (
        inclusion if matched else Inclusion.from_model_space(space, ModelPrior(), matched=False)
    )
    tables = [
        build_model_table(ordered_models, against_baseline[other_rows], context.names, max_rows),
        _build_inclusion_table(table_inclusion, context.names, matched=matched and can_match),
    ]
    return ReportContent(sentences, tables)


def describe_term_evidence(term: Term, log_bf: float, context: ReportContext) -> str:
    effect = context.names.describe_terms([term], context.analysis.data.random)
    effect = f"an effect of {effect}" if len(term) == 1 else effect
    side, name = ("for", "inclusion") if log_bf >= 0 else ("against", "exclusion")
    value = f"{name} BF = {format_bayes_factor(abs(log_bf))}"
    return f"There was {wording.classify_evidence(log_bf)} evidence {side} {effect}, {value}."


def _describe_best_model(
    space: ModelSpace, baseline: int, is_alternative: Mask, evidence: Evidence, names: DisplayNames
) -> str:
    best = int(np.where(is_alternative, evidence.log_bf, -np.inf).argmax())
    common_terms = _get_model_terms(space.models[baseline])
    null = describe_model(space.models[baseline], names, common_terms)
    alternative = describe_model(space.models[best], names, common_terms)
    log_bf = evidence.log_bf[best]
    count = int(is_alternative.sum())
    if log_bf >= 0:
        subject = (
            f"Of {count:,} alternatives to {null}, the best"
            if count > 1
            else f"The only alternative to {null}"
        )
        return f"{subject} was {alternative}, {BF10} = {format_bayes_factor(log_bf)}."
    if count > 1:
        alternative = f"each of the {count:,} alternatives; the closest was {alternative}"
    value = f"BF{mark_subscript('01')} = {format_bayes_factor(-log_bf)}"
    return f"The data favoured {null} over {alternative}, {value}."


def build_model_table(
    models: Sequence[Model], evidence: Evidence, names: DisplayNames, max_rows: int
) -> ReportTable:
    """Tabulate `models`, of which the last is the denominator. Common terms go in the note."""
    terms = TermTable.from_models(models)
    is_common = terms.include.all(axis=0)
    order = sorted(np.flatnonzero(~is_common).tolist(), key=lambda t: len(terms.terms[t]))

    def format_model_name(row: int) -> str:
        term_names = [names.format_term(terms.terms[t]) for t in order if terms.include[row, t]]
        return " + ".join(term_names) or ("Null model" if is_common.any() else INTERCEPT_ONLY)

    best_rows = np.argsort(-evidence.log_bf, kind="stable")[:max_rows].tolist()
    rows = [
        (
            format_model_name(row_index),
            format_bayes_factor(evidence.log_bf[row_index]),
            format_error(evidence.error[row_index]),
        )
        for row_index in best_rows
    ]
    common_terms = [terms.terms[index] for index in np.flatnonzero(is_common)]
    notes = [f"Each model is compared with {describe_model(models[-1], names, common_terms)}."]
    random = require_term_analysis(models[-1]).data.random
    shared = [names.describe_terms([term]) for term in common_terms if random.isdisjoint(term)]
    if len(shared) < len(common_terms):
        are_all_shared = all(random.isdisjoint(terms.terms[index]) for index in order)
        shared.append("the random effects" if are_all_shared else "the other random effects")
    if shared:
        notes.append(f"All models include {join_with_and(shared)}.")
    if len(rows) < len(evidence):
        notes.insert(0, f"The best {len(rows)} of {len(evidence):,} models.")
    return ReportTable("Model Comparison", ("Model", BF10, "Error"), rows, " ".join(notes))


def _build_inclusion_table(
    inclusion: Inclusion, names: DisplayNames, *, matched: bool
) -> ReportTable:
    log_joint = inclusion.log_prior + inclusion.model_space.evidence.log_bf
    prior = np.exp(inclusion.log_prior)
    posterior = np.exp(log_joint - log_sum_exp(log_joint))
    model_masks = (
        [inclusion.with_term, inclusion.without_term] if matched else [inclusion.with_term]
    )
    probabilities = np.array(
        [mask @ distribution for distribution in (prior, posterior) for mask in model_masks]
    )
    sides = ["incl", "excl"][: len(model_masks)]
    header = [f"P({name}{condition})" for condition in ("", " | data") for name in sides]
    evidence = inclusion.compute_bayes_factors(inclusion.model_space.evidence)
    rows = [
        (
            names.format_term(term),
            *map(wording.format_probability, term_probabilities),
            format_bayes_factor(log_bf),
        )
        for term, term_probabilities, log_bf in zip(
            inclusion.model_space.tested_term_table.terms,
            probabilities.T,
            evidence.log_bf,
            strict=True,
        )
    ]
    header = ["Term", *header, "Inclusion BF"]
    return ReportTable("Analysis of Effects", header, rows, _INCLUSION_NOTES[matched])
