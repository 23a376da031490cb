"""The SDs of the random terms and of the residual, and the correlations between random terms."""

import math
from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.estimates.averaged import AveragedPosterior
from bayesfactor_py.estimates.summaries import build_summary_table
from bayesfactor_py.models.covariance.row_effects import ROW_SD_NAME
from bayesfactor_py.models.repeated.analysis import RepeatedAnalysis
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.effects import TermEffects
from bayesfactor_py.numerics.arrays import Array

_RESIDUAL = "Residual"
_TOTAL = "Total"
_FIXED_NOTE = "estimate, held fixed"
_ALL_CLASSES = "all"


class _Component(NamedTuple):
    """The labels of one row. `is_fixed` marks a point estimate, which has no posterior."""

    term: str
    sd_of: str
    group: str = _ALL_CLASSES
    is_fixed: bool = False


type _ComponentDraws = Iterator[tuple[_Component, Array]]


def summarise_random_sds(posterior: AveragedPosterior, level: float) -> pd.DataFrame:
    """Summarise each SD (0 if its term is excluded) and correlation, by variance class."""
    table = posterior.term_table
    label_by_term = {
        frozenset(table.terms[index]): table.labels[index]
        for index in table.included_term_indices
        if table.kinds[index] == "random"
    }
    covariance = posterior.analyses[0].covariance
    if not (label_by_term or covariance.has_row_effects or covariance.variance_factors):
        raise BayesFactorError("These models have no random terms. Name subjects in whichRandom.")
    values: dict[_Component, Array] = {}
    descriptions: dict[str, str] = {}  # one for each term, however an analysis orders its factors
    start = 0
    for analysis, draws in posterior.iter_draw_batches(random_effects=True):
        labels = {
            index: label_by_term[frozenset(term)]
            for index, term in enumerate(analysis.terms)
            if frozenset(term) in label_by_term
        }
        for component, batch in _iter_components(analysis, draws, labels):
            key = component
            if component.term in labels.values():
                key = key._replace(sd_of=descriptions.setdefault(key.term, key.sd_of))
            row = values.setdefault(key, np.zeros(posterior.iterations))
            row[start : start + len(draws)] = batch
        start += len(draws)
    rank = {label: index for index, label in enumerate(label_by_term.values())}
    components = sorted(values, key=lambda component: rank.get(component.term, len(rank)))
    return _build_table(components, np.array([values[key] for key in components]), level)


def _build_table(components: list[_Component], values: Array, level: float) -> pd.DataFrame:
    terms, descriptions, groups, is_fixed = map(list, zip(*components, strict=True))
    labels = pd.DataFrame(index=pd.Index(terms, name="term"))
    if set(groups) != {_ALL_CLASSES}:
        labels["group"] = groups
    summary = build_summary_table(labels, [values], level).assign(sd_of=descriptions)
    if any(is_fixed):
        summary.loc[is_fixed, ["sd", "lower", "upper"]] = np.nan
        summary["note"] = np.where(is_fixed, _FIXED_NOTE, "")
    return summary


def _iter_components(
    analysis: TermAnalysis, draws: TermDraws, labels: dict[int, str]
) -> _ComponentDraws:
    """Yield the draws of each component, for the random terms in `labels`."""
    is_repeated = isinstance(analysis, RepeatedAnalysis)
    blocks = {key: values for key, values in draws.covariances.items() if key}
    block_terms = {term for key in blocks for term in key}
    for term in sorted(labels.keys() - block_terms):
        effects = analysis.build_term_effects(term)
        sd = _compute_effect_sd(effects) * np.sqrt(draws.g.get(term, 0)) * draws.sigma
        yield _Component(labels[term], _describe_effect(effects)), sd
    for key, covariance in blocks.items():
        if labels.keys() >= set(key):
            sigma = analysis.pooled_sd if isinstance(analysis, RepeatedAnalysis) else draws.sigma
            for component, values in _iter_block(analysis, key, covariance, sigma, labels):
                yield component._replace(is_fixed=is_repeated), values
    if isinstance(analysis, RepeatedAnalysis):
        yield from _iter_cell_sds(analysis)
    elif () in draws.covariances:
        sds = np.sqrt(draws.covariances[()][:, 0, 0])
        is_normal = analysis.family.is_normal
        for group, sd in zip(_get_class_labels(analysis, len(sds)), sds, strict=True):
            description = "row" if is_normal else "latent noise, relative to the link's"
            yield _Component(_RESIDUAL, description, group), sd * draws.sigma if is_normal else sd
    elif analysis.family.is_normal or analysis.covariance.has_row_effects:
        yield _Component(_RESIDUAL, "row"), draws.parameters.get(ROW_SD_NAME, draws.sigma)


def _iter_block(
    analysis: TermAnalysis,
    terms: tuple[int, ...],
    covariance: Array,
    sigma: Array | float,
    labels: dict[int, str],
) -> _ComponentDraws:
    """Yield the SDs of `terms`, and the correlations of those that have one column."""
    effects = {term: analysis.build_term_effects(term) for term in terms}
    column_term = np.repeat(terms, [effects[term].coefficient_count for term in terms])
    groups = _get_class_labels(analysis, len(covariance))
    variances = np.einsum("ciin->cin", covariance)
    for term in terms:
        sds = np.sqrt(variances[:, column_term == term].mean(axis=1))
        for group, sd in zip(groups, sds * sigma * _compute_effect_sd(effects[term]), strict=True):
            yield _Component(labels[term], _describe_effect(effects[term]), group), sd
    # The classes share their correlations, except in an unstructured covariance.
    if not analysis.covariance.repeated_factors:
        groups = [_ALL_CLASSES]
    columns = [i for i, term in enumerate(column_term) if effects[term].coefficient_count == 1]
    for i, j in combinations(columns, 2):
        first, second = column_term[[i, j]].tolist()
        sign = _compute_effect_sign(effects[first]) * _compute_effect_sign(effects[second])
        correlations = sign * covariance[:, i, j] / np.sqrt(variances[:, i] * variances[:, j])
        for group, correlation in zip(groups, correlations, strict=False):
            name = f"cor({labels[first]}, {labels[second]})"
            yield _Component(name, "(a correlation)", group), correlation


def _iter_cell_sds(analysis: RepeatedAnalysis) -> _ComponentDraws:
    """Yield the SD between subjects in each within-subject cell, and that of replicate rows."""
    names = analysis.covariance.repeated_factors
    cell_names = [
        ", ".join(f"{name} = {level}" for name, level in zip(names, levels, strict=True))
        for levels in product(*(analysis.cells.factors[name].levels for name in names))
    ]
    groups = _get_class_labels(analysis, len(analysis.score_covariance))
    sds = analysis.pooled_sd * np.sqrt(np.einsum("cii->ic", analysis.score_covariance))
    for cell_name, cell_sds in zip(cell_names, sds, strict=False):
        for group, sd in zip(groups, cell_sds, strict=True):
            yield _Component(_TOTAL, cell_name, group, is_fixed=True), np.asarray(sd)
    if analysis.has_replicates:
        row_sds = analysis.pooled_sd * np.sqrt(analysis.row_variances)
        for group, sd in zip(groups, row_sds, strict=True):
            yield _Component(_RESIDUAL, "row", group, is_fixed=True), np.asarray(sd)


def _get_class_labels(analysis: TermAnalysis, class_count: int) -> list[str]:
    return analysis.variance_classes.labels if class_count > 1 else [_ALL_CLASSES]


def _compute_effect_sign(effects: TermEffects) -> float:
    """Return the sign of a one-column term's described effect, at a coefficient of 1."""
    return math.prod(float(np.sign(c.matrix[1, 0] - c.matrix[0, 0])) for c in effects.codings)


def _compute_effect_sd(effects: TermEffects) -> float:
    """Compute the SD of one effect at g = σ = 1.

    For a two-level factor, the effect is the difference between the levels. Otherwise it is one
    level's deviation from their mean.
    """
    shapes = (coding.matrix.shape for coding in effects.codings)
    variance = math.prod(2 if rows == 2 else columns / rows for rows, columns in shapes)
    return math.sqrt(variance) / effects.covariate_scale


def _describe_effect(effects: TermEffects) -> str:
    """Describe the quantity whose SD `_compute_effect_sd` returns."""
    parts = [f"slope on {name}" for name in effects.covariates]
    for coding in effects.codings:
        name = next(reversed(coding.levels))
        levels = effects.cells.factors[name].levels
        is_difference = len(coding.matrix) == 2
        first, second = (levels[code] for code in coding.levels[name][:2])
        parts.append(f"{second} - {first}" if is_difference else f"one {name} level - their mean")
    return " by ".join(parts) or "intercept"
