"""Text that describes a term model: the roles of its columns, and its priors."""

from itertools import compress

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.display_names import DisplayNames
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.hierarchy import ModelSet
from bayesfactor_py.models.terms.scales import TermScales

_MAX_LISTED_COVARIATES = 15  # more would bury the factors, which show a misread column
_KIND_DESCRIPTIONS = {
    "fixed": "fixed effects",
    "covariate": "covariates",
    "random": "random effects",
}


def format_data_notes(data: Dataset, cells: DesignCells) -> list[str]:
    """Describe the rows, the predictors' roles, and which vary within each random factor."""
    fixed = cells.fixed_factors
    roles = [f"{name} has {len(data.factors[name].levels):,} levels" for name in fixed]
    if len(data.covariates) > _MAX_LISTED_COVARIATES:
        roles.append(f"{len(data.covariates):,} predictors are covariates")
    else:
        roles += [f"{name} is a covariate" for name in data.covariates]
    notes = ["; ".join(filter(None, [data.format_rows_note(), ", ".join(roles)]))]
    if data.precisions is not None:
        notes.append(f"rows are {_describe_weights(data)}")
    predictors = [*fixed, *data.covariates]
    for unit in data.random_names:
        within = [name for name in predictors if cells.varies_within(name, [unit])]
        names_by_role = {
            "within": within,
            "between": [name for name in predictors if name not in within],
        }
        roles_text = "; ".join(
            f"{role}: {', '.join(names)}" for role, names in names_by_role.items() if names
        )
        levels = _format_level_count(data, unit)
        notes.append(f"{levels} ({roles_text})" if roles_text else levels)
    return notes


def _describe_weights(data: Dataset) -> str:
    source = data.weights_column or "the given weights"
    zeros = f"; a weight of 0 counts as missing ({data.zero_weight_count:,} of the rows)"
    return f"weighted by {source}, as relative precisions{zeros if data.zero_weight_count else ''}"


def _format_level_count(data: Dataset, unit: str) -> str:
    """Format "32 levels of s", or "of s:g" if the ids of `unit` were combined with its parents."""
    label = ":".join([unit, *data.nested_in.get(unit, ())])
    return f"{len(data.factors[unit].levels):,} levels of {label}"


def format_data_sentence(data: Dataset, names: DisplayNames) -> str:
    units = [
        f"{len(data.factors[unit].levels):,} levels of {names.get_name(unit)}"
        for unit in data.random_names
    ]
    source = f" from {join_with_and(units)}" if units else ""
    dropped = f", after {data.dropped_row_count:,} with missing values had been left out"
    suffix = dropped if data.dropped_row_count else ""
    weighting = "" if data.precisions is None else f" They were {_describe_weights(data)}."
    return f"There were {data.frequencies.sum():,.0f} observations{source}{suffix}.{weighting}"


def format_prior_sentences(models: ModelSet, scales: TermScales, names: DisplayNames) -> list[str]:
    """Describe the prior scales, and any fixed terms that every model includes."""
    labels = [names.format_term(term) for term in models.terms]
    phrases = []
    for kind, description in _KIND_DESCRIPTIONS.items():
        if kind not in scales.kinds:
            continue
        phrases.append(f"{scales.by_kind[kind]:.3g} for {description}")
        for label, term_kind, scale in zip(labels, scales.kinds, scales.specified, strict=True):
            if term_kind == kind and scale != scales.by_kind[kind]:
                phrases.append(f"{scale:.3g} for {label}")
    prefix = "The prior scale was" if len(phrases) == 1 else "The prior scales were"
    sentences = [f"{prefix} {join_with_and(phrases)}."] if phrases else []
    is_fixed = [kind != "random" for kind in scales.kinds]
    if nuisance_labels := list(compress(labels, models.nuisance & is_fixed if labels else [])):
        sentences.append(f"Every model included {join_with_and(nuisance_labels)}.")
    return sentences
