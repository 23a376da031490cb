"""Describe a term's effect in a sentence: its direction, size and credible interval."""

import math
from functools import reduce
from itertools import combinations, compress, islice, product

import numpy as np
from scipy import sparse

from bayesfactor_py.design.display_names import DisplayNames
from bayesfactor_py.estimates import effects, means, slopes
from bayesfactor_py.estimates.averaged import AveragedPosterior
from bayesfactor_py.estimates.summaries import compute_summary_statistics
from bayesfactor_py.estimates.weights import build_difference_matrix
from bayesfactor_py.formatting import format_estimate, format_to_common_precision, join_with_and
from bayesfactor_py.formula.terms import Term, format_term_label
from bayesfactor_py.numerics.arrays import Array, exp
from bayesfactor_py.reports.context import ReportContext

_CREDIBLE_LEVEL = 0.95
_SDS_IN_INTERVAL = 4
_UNIT_STEP_SDS = (0.3, 100)  # outside them, a covariate's ratio for one unit is unreadable
_MAX_CONTRASTS = 20_000  # that are searched for an interaction's largest; about a second


def describe_effect(posterior: AveragedPosterior, term: Term, context: ReportContext) -> str:
    """Describe the fixed `term`, from the `posterior` of one model that includes it."""
    (analysis,) = posterior.analyses
    data = analysis.data
    covariates = [name for name in term if name in data.covariates]
    factors = [name for name in term if name in data.factors]
    is_untransformed = all(list(data.variables[name].columns) == [name] for name in covariates)
    is_nested = not data.nested_in.keys().isdisjoint(factors)
    level_counts = sorted(len(data.factors[name].levels) for name in factors)
    is_too_large = math.prod(math.comb(count, 2) for count in level_counts[:-1]) > _MAX_CONTRASTS
    is_slope_interaction = bool(covariates) and (len(term) > 2 or len(covariates) > 1)
    is_coefficient = is_slope_interaction or is_too_large or is_nested or not is_untransformed
    if is_coefficient:
        sentence = _describe_largest_effect(posterior, term, context)
    elif covariates:
        sentence = _describe_slopes(posterior, covariates[0], factors, context)
    elif len(factors) == 1:
        sentence = _describe_main_effect(posterior, factors[0], context)
    else:
        sentence = _describe_interaction(posterior, factors, context)
    if sentence is None:
        effect = context.names.describe_terms([term])
        effect = f"the effect of {effect}" if len(term) == 1 else effect
        return f"The size of {effect} is not estimable, because some cells have no data."
    conditions = _describe_conditions(posterior, term, context.names, is_coefficient=is_coefficient)
    return f"{sentence.removesuffix('.')}{conditions}."


def _describe_conditions(
    posterior: AveragedPosterior, term: Term, names: DisplayNames, *, is_coefficient: bool
) -> str:
    """Return a suffix such as ", at the mean of x", if other terms modify the effect of `term`.

    A coefficient holds each transformed covariate at its mean. A slope or a difference holds the
    source columns at theirs, and a slope also depends on the transforms of its own column.
    """
    (analysis,) = posterior.analyses
    data = analysis.data

    def get_sources(name: str) -> list[str]:
        is_expanded = name in data.covariates and not is_coefficient
        return list(data.variables[name].columns) if is_expanded else [name]

    covariates = data.covariates.keys() & set(term)
    modifiers: list[str] = []
    table = posterior.term_table
    for other in (table.terms[index] for index in table.included_term_indices):
        sources = {source for name in other for source in get_sources(name)}
        is_modifier = (
            sources.issuperset(term)
            if is_coefficient
            else not sources.isdisjoint(covariates or term)
        )
        if is_modifier and data.random.isdisjoint(other):
            modifiers += [name for name in other if name not in term]
    centred = [
        source for name in modifiers if name in data.covariates for source in get_sources(name)
    ]
    # A factor's effect is by definition an average over the other factors.
    averaged = [name for name in modifiers if covariates and name in data.factors]
    centred, averaged = ([*dict.fromkeys(map(names.get_name, v))] for v in (centred, averaged))
    suffix = ""
    if centred:
        suffix += f", at the {'mean' if len(centred) == 1 else 'means'} of {join_with_and(centred)}"
    if averaged:
        suffix += f", averaged over {join_with_and(averaged)}"
    return suffix


def _format_draws(draws: Array, unit: str = "") -> str:
    return format_estimate(*_summarise_draws(draws), unit=unit)


def _summarise_draws(draws: Array) -> tuple[float, float, float]:
    summary = compute_summary_statistics(draws[None], _CREDIBLE_LEVEL)
    return summary["mean"][0], summary["lower"][0], summary["upper"][0]


def _excludes_zero(draws: Array) -> bool:
    """Return whether the interval excludes 0, so that the change can be reported unsigned."""
    _, lower, upper = _summarise_draws(draws)
    return lower > 0 or upper < 0


def _find_extreme_rows(draws: Array) -> tuple[int, int]:
    posterior_means = draws.mean(axis=1)
    return int(posterior_means.argmax()), int(posterior_means.argmin())


def _format_ratio(log_draws: Array, ratio_name: str) -> str:
    """Format " (odds ratio 2.1, 95% CrI [...])", or "" if the link has no ratio."""
    if not ratio_name:
        return ""
    summary = compute_summary_statistics(log_draws[None], _CREDIBLE_LEVEL)
    limits = (float(exp(summary[name][0])) for name in ("median", "lower", "upper"))
    return f" ({ratio_name} ratio {format_estimate(*limits)})"


def _describe_main_effect(
    posterior: AveragedPosterior, factor: str, context: ReportContext
) -> str | None:
    (cell_means,) = means.iter_cell_draws(posterior, [factor], [], scale=context.scale)
    cells, draws = cell_means.cell_names, cell_means.draws
    if not cell_means.find_estimable(np.diff(np.eye(len(cells)), axis=0)).all():
        return None
    high, low = _find_extreme_rows(draws)
    difference = draws[high] - draws[low]
    first = context.names.format_condition(factor, cells[high])
    second = context.names.get_level(factor, cells[low])
    if len(cells) > 2:
        order = f"highest for {first} and lowest for {second}"
    else:
        order = f"higher for {first} than for {second}"
    order += ", by" if len(cells) == 2 and _excludes_zero(difference) else ", a difference of"
    link = cell_means.link_draws
    ratio = "" if link is None else _format_ratio(link[high] - link[low], cell_means.ratio_name)
    estimate = _format_draws(difference, context.unit)
    return f"The estimated {context.quantity} was {order} {estimate}{ratio}."


def _describe_interaction(
    posterior: AveragedPosterior, factors: list[str], context: ReportContext
) -> str | None:
    """Describe an effect of all the factors but the largest, at two levels of that one."""
    data, names = posterior.analyses[0].data, context.names
    *compared, moderator = sorted(factors, key=lambda name: len(data.factors[name].levels))
    parts = list(means.iter_cell_draws(posterior, compared, [moderator], scale=context.scale))
    level_counts = [len(data.factors[name].levels) for name in compared]
    pairs = [list(combinations(range(count), 2)) for count in level_counts]
    weights = reduce(
        sparse.kron, map(build_difference_matrix, pairs, level_counts, strict=True)
    ).tocsr()
    # (conditions, contrasts)
    is_estimable = np.array([part.find_estimable(weights) for part in parts])
    posterior_means = np.array([weights @ part.draws.mean(axis=1) for part in parts])
    ranges = np.ma.masked_array(posterior_means, ~is_estimable).ptp(axis=0).filled(-1)
    ranges[is_estimable.sum(axis=0) < 2] = -1
    if ranges.max() < 0:
        return None
    row = int(ranges.argmax())
    parts = list(compress(parts, is_estimable[:, row]))
    draws = np.vstack([weights[[row]] @ part.draws for part in parts])
    selected = [*next(islice(product(*pairs), row, None))]
    if draws.mean() < 0:
        draws, selected[0] = -draws, (selected[0][1], selected[0][0])

    def describe_pair(name: str, pair: tuple[int, int]) -> str:
        first, second = (names.get_level(name, data.factors[name].levels[i]) for i in pair)
        return f"{names.get_name(name)} ({first} minus {second})"

    first, *others = map(describe_pair, compared, selected, strict=True)
    subject = f"effect of {first} on the {context.quantity}"
    if others:
        subject = f"change with {join_with_and(others)} in the {subject}"
    conditions = [names.format_cell(part.condition.iloc[0].to_dict()) for part in parts]
    return f"The {subject} {_describe_range(draws, conditions, context.unit)}."


def _describe_range(draws: Array, conditions: list[str], unit: str) -> str:
    high, low = _find_extreme_rows(draws)
    change = draws[high] - draws[low]
    high_text, low_text = (
        f"{text} {unit}".rstrip()
        for text in format_to_common_precision(
            draws[[high, low]].mean(axis=1), _SDS_IN_INTERVAL * change.std()
        )
    )
    values = f"{high_text} for {conditions[high]} and {low_text} for {conditions[low]}"
    extremes = ", the two extremes" if len(draws) > 2 else ""
    return f"was {values}{extremes}, a difference of {_format_draws(change, unit)}"


def _describe_slopes(
    posterior: AveragedPosterior, covariate: str, by: list[str], context: ReportContext
) -> str | None:
    labels, draws, is_estimable, *_ = slopes.compute_slope_draws(posterior, covariate, by)
    if is_estimable.sum() < (2 if by else 1):
        return None
    name = context.names.get_name(covariate)
    covariate_unit = context.names.units.get(covariate, "")
    unit = context.response_unit
    if by:
        conditions = list(map(context.names.format_cell, labels[is_estimable].to_dict("records")))
        unit = f"{unit} per {context.names.get_singular_unit(covariate)}" if unit else ""
        slope_range = _describe_range(draws[is_estimable], conditions, unit)
        return f"The slope of {context.predictor} on {name} {slope_range}."
    ratio_name = context.analysis.family.ratio_name
    sd = context.analysis.cells.covariate_sd[covariate]
    is_rescaled = bool(ratio_name) and not _UNIT_STEP_SDS[0] < sd < _UNIT_STEP_SDS[1]
    step = 10.0 ** round(math.log10(sd)) if is_rescaled else 1
    slope = step * draws[0]
    verb, sign = "changed", 1
    if _excludes_zero(slope):
        verb, sign = ("rose", 1) if slope.mean() > 0 else ("fell", -1)
    change = _format_draws(sign * slope, unit) + _format_ratio(slope, ratio_name)
    amount = f"{step:,.10g} units" if is_rescaled else "unit"
    name += f" ({covariate_unit})" if covariate_unit else ""
    return f"For each {amount} of {name}, {context.predictor} {verb} by {change}."


def _describe_largest_effect(
    posterior: AveragedPosterior, term: Term, context: ReportContext
) -> str | None:
    analysis = posterior.analyses[0]
    labels, draws = effects.compute_effect_draws(posterior, standardised=False)
    term_rows = np.flatnonzero(labels["term"] == format_term_label(term))
    if not labels["is_estimable"].iloc[term_rows].all():
        return None
    position = int(np.abs(draws[term_rows].mean(axis=1)).argmax())
    estimate = _format_draws(draws[term_rows[position]])
    name = context.names.describe_terms([term])
    name += "" if analysis.family.is_normal else f" on {context.predictor}"
    if len(term_rows) == 1:
        return f"The coefficient of {name} was {estimate}."
    cell = analysis.build_term_effects(analysis.terms.index(term)).build_cell_labels()[position]
    levels = {n: level for n, level in zip(term, cell, strict=True) if n in analysis.data.factors}
    return f"The largest effect of {name}, for {context.names.format_cell(levels)}, was {estimate}."
