"""A report's sentences on the random terms, the assumptions and the data, in a paper's words."""

import re
from dataclasses import replace

from bayesfactor_py.design.display_names import DisplayNames
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.models.assumptions.choice import Choice, format_choice_method
from bayesfactor_py.models.families.generalised import GeneralisedFamily
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.description import format_data_sentence
from bayesfactor_py.reports.wording import format_exponents, remove_argument_hints

# By their words in the printed note.
_SLOPE_REASONS = {
    "have repeated rows": "each condition had repeated observations",
    "slopes vary": "the data showed that they varied",
}
_SLOPE_REASON = re.compile("|".join(_SLOPE_REASONS))
_PAST_TENSES = {
    "Every model has ": "Every model had ",
    "since the data contradict ": "since the data contradicted ",
}
_MAX_SLOPES_LISTED = 7  # the term count of three crossed factors


def describe_design(analysis: TermAnalysis, names: DisplayNames) -> list[str]:
    """Return the content of the printed notes as sentences, with no arguments or term labels."""
    choices = [_rename_choice(choice, analysis, names) for choice in analysis.get_choices()]
    return [
        *_describe_random_terms(analysis, names),
        *map(_adapt_printed_sentence, format_choice_method(choices)),
        *analysis.format_rounding_notes(),
        format_data_sentence(analysis.data, names),
        *(f"{_rename_design_note(note, analysis, names)}." for note in analysis.design_notes),
    ]


def _adapt_printed_sentence(sentence: str) -> str:
    """Put a sentence of the printed notes in the past tense, with no arguments."""
    for present, past in _PAST_TENSES.items():
        sentence = sentence.replace(present, past)
    return format_exponents(remove_argument_hints(sentence))


def _describe_unit(unit: Term, analysis: TermAnalysis, names: DisplayNames) -> str:
    """Return "class within school" if the last factor is nested in the others."""
    *outer, inner = unit
    inner_count, cell_count = (analysis.cells.get_group_codes(key)[1] for key in ([inner], unit))
    if outer and (inner_count == cell_count or inner in analysis.data.nested_in):
        return f"{names.get_name(inner)} within {names.format_term(tuple(outer))}"
    return names.format_term(unit)


def _describe_random_terms(analysis: TermAnalysis, names: DisplayNames) -> list[str]:
    effects_by_unit: dict[Term, list[Term]] = {}
    for term in analysis.terms:
        if unit := tuple(name for name in term if name in analysis.data.random):
            effect = tuple(name for name in term if name not in unit)
            effects_by_unit.setdefault(unit, []).append(effect)
    if not effects_by_unit:
        return []
    phrases = []
    for unit, effects in effects_by_unit.items():
        slopes = [names.format_term(effect) for effect in effects if effect]
        parts = ["intercepts"] if () in effects else []
        if len(slopes) > _MAX_SLOPES_LISTED:
            parts.append(f"slopes of {len(slopes)} terms")
        elif slopes:
            parts.append(f"slopes of {join_with_and(slopes)}")
        phrases.append(f"{' and '.join(parts)} by {_describe_unit(unit, analysis, names)}")
    sentence = f"The random effects were {'; and '.join(phrases)}"
    has_slopes = any(map(any, effects_by_unit.values()))
    covariance = analysis.covariance
    if has_slopes and not (covariance.correlated_terms or covariance.repeated_factors):
        sentence += ", with no correlations"
    if has_slopes and (reason := _SLOPE_REASON.search(analysis.random_note)):
        sentence += f"; the slopes were added since {_SLOPE_REASONS[reason[0]]}"
    return [f"{sentence}.", f"The scales were in {_describe_prior_unit(analysis, names)}."]


def _describe_prior_unit(analysis: TermAnalysis, names: DisplayNames) -> str:
    family = analysis.family
    if analysis.effect_unit in (None, "row"):
        return family.prior_unit if isinstance(family, GeneralisedFamily) else "SDs of the residual"
    units = " or ".join(map(names.get_name, analysis.data.random_names))
    link = "" if family.is_normal else f", on the {analysis.specification.link} scale"
    if analysis.effect_unit == "mean":
        return f"standard errors of the mean of one {units} in one condition{link}"
    return f"SDs of the scores that the levels of {units} had for each term{link}"


def _rename_choice(choice: Choice, analysis: TermAnalysis, names: DisplayNames) -> Choice:
    """Return `choice` with phrases that hold no term labels."""
    assumption, covariance = choice.assumption, analysis.covariance

    def describe_cells(factors: Term) -> str:
        kind = "level" if len(factors) == 1 else "combination"
        return f"{kind} of {join_with_and(list(map(names.get_name, factors)))}"

    name, relaxed = assumption.name, assumption.relaxed
    if assumption.estimates_weights:
        covariates = covariance.variance_covariates or tuple(analysis.data.covariates)
        name = f"constant variance along {join_with_and(list(map(names.get_name, covariates)))}"
        relaxed = relaxed.partition(", for each")[0]
    elif assumption.argument == "equal_var" and covariance.variance_factors:
        cells = describe_cells(covariance.variance_factors)
        relaxed = f"{relaxed.partition(' for each')[0]} for each {cells}"
    elif assumption.argument == "sphericity" and covariance.repeated_factors:
        cells = describe_cells(covariance.repeated_factors)
        relaxed = f"an unstructured covariance among the measures at each {cells}"
    elif assumption.argument == "correlated":
        name, relaxed = "independent random effects", "correlations among the random effects"
    elif assumption.argument == "random_slopes":
        relaxed = "further random slopes"
    return replace(
        choice,
        assumption=assumption._replace(name=name, relaxed=relaxed),
        measure=lambda: choice.departure,
    )


def _rename_design_note(note: str, analysis: TermAnalysis, names: DisplayNames) -> str:
    """Replace the labels of terms and of cells in one of `design_notes`."""
    data = analysis.data
    for name, parents in data.nested_in.items():
        if note.startswith(f"{name} is nested in "):
            outer = join_with_and(list(map(names.get_name, parents)))
            return f"The levels of {names.get_name(name)} were nested in {outer}"
    variables = "|".join(map(re.escape, sorted(data.variables, key=len, reverse=True)))
    term_pattern = rf"(?<!\S)(?:{variables})(?::(?:{variables}))+(?![^\s,])"
    note = re.sub(term_pattern, lambda match: names.format_term(tuple(match[0].split(":"))), note)
    if empty_cells := re.fullmatch(r"(.+) has (an empty cell|[\d,]+ empty cells): .*", note):
        return f"The design of {empty_cells[1]} had {empty_cells[2]}"
    return note
