"""The effects of the fixed terms."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesfactor_py.errors import BayesFactorError, build_unknown_name_error
from bayesfactor_py.estimates.averaged import AveragedPosterior, require_term_analysis
from bayesfactor_py.estimates.estimability import check_estimable
from bayesfactor_py.estimates.summaries import build_summary_table
from bayesfactor_py.formula.terms import find_term_index, format_term_label
from bayesfactor_py.models.terms.prior import CoefficientPrior
from bayesfactor_py.numerics.arrays import Array, iter_batches
from bayesfactor_py.numerics.density import estimate_kernel_density

_EffectKey = frozenset[tuple[str, str]]
"""The (variable, level) pairs of an effect, independent of their order in the term."""

_GRID_HALF_WIDTH = 3  # in prior scales, on each side of zero
_GRID_POINTS = 300


def compute_effect_draws(
    posterior: AveragedPosterior, *, standardised: bool
) -> tuple[pd.DataFrame, Array]:
    """Return each fixed effect's term, level and estimability, and its draws.

    An effect is 0 in the draws from a model that excludes its term.
    """
    included_terms = {
        frozenset(posterior.term_table.terms[term_index])
        for term_index in posterior.term_table.included_term_indices
    }
    row_by_key: dict[_EffectKey, int] = {}
    labels: list[tuple[str, str, bool]] = []
    rows = {}
    for analysis in posterior.analyses:
        for term_index, term in sorted(enumerate(analysis.terms), key=lambda pair: len(pair[1])):
            if analysis.is_random(term_index) or frozenset(term) not in included_terms:
                continue
            keys = []
            cells = analysis.build_term_effects(term_index).build_cell_labels()
            estimable = posterior.null_space.find_estimable_effects(term, len(cells)).tolist()
            for cell, is_estimable in zip(cells, estimable, strict=True):
                keys.append(frozenset(zip(term, cell, strict=True)))
                if keys[-1] not in row_by_key:
                    row_by_key[keys[-1]] = len(labels)
                    levels = [
                        c for n, c in zip(term, cell, strict=True) if n in analysis.data.factors
                    ]
                    labels.append((format_term_label(term), ":".join(levels), is_estimable))
            rows[analysis, term_index] = [row_by_key[key] for key in keys]
    if not labels:
        raise BayesFactorError(
            "These models have no fixed effects. Use means() for the grand mean."
        )

    parts = []
    for analysis, term_draws in posterior.fixed_draws.items():
        values = np.zeros((len(labels), len(term_draws)))
        for term_index, coefficients in term_draws.coefficients.items():
            effects = analysis.build_term_effects(term_index)
            unit = term_draws.sigma if standardised else effects.covariate_scale
            values[rows[analysis, term_index]] = (
                effects.compute_values(coefficients)[effects.compute_order()] / unit
            )
        parts.append(values)
    return pd.DataFrame(labels, columns=["term", "level", "is_estimable"]), np.hstack(parts)


def summarise_effects(
    posterior: AveragedPosterior, level: float, *, standardised: bool
) -> pd.DataFrame:
    labels, draws = compute_effect_draws(posterior, standardised=standardised)
    is_estimable = labels.pop("is_estimable").to_numpy()
    check_estimable(is_estimable, [f"the effect {name}" for name in format_effect_names(labels)])
    labels = labels[is_estimable].reset_index(drop=True)
    draws = draws[is_estimable]
    return build_summary_table(
        labels, (draws[batch_slice] for batch_slice in iter_batches(*draws.shape)), level
    )


def format_effect_names(table: pd.DataFrame) -> list[str]:
    """Format a name such as "dose = high" for each row of a table of effects."""
    pairs = zip(table["term"], table["level"], strict=True)
    return [f"{term} = {level}" if level else term for term, level in pairs]


class EffectDensities(NamedTuple):
    """The priors and the posteriors of a term's standardised effects, on one grid."""

    name: str
    grid: Array
    priors: Array  # (effects, grid)
    posteriors: dict[str, Array]
    intervals: Array  # (effects, 2), of 95%


def compute_effect_densities(posterior: AveragedPosterior, effect: str | None) -> EffectDensities:
    """Compute one model's densities for `effect`, which names one effect or a whole term."""
    (model,) = posterior.models
    analysis = require_term_analysis(model)
    labels, draws = compute_effect_draws(posterior, standardised=True)
    names = format_effect_names(labels)
    if effect in names:
        rows = [names.index(effect)]
        name = effect
    else:
        term_index = find_term_index(
            labels["term"][0] if effect is None else str(effect), analysis.terms
        )
        name = "" if term_index is None else analysis.term_labels[term_index]
        rows = np.flatnonzero(labels["term"] == name).tolist()
        if not rows:
            raise build_unknown_name_error(effect, [*labels["term"].unique(), *names], "effect")
    check_estimable(labels["is_estimable"].to_numpy()[rows].all(keepdims=True), [name])
    term_index = analysis.term_labels.index(labels["term"][rows[0]])
    term_effects = analysis.build_term_effects(term_index)
    first_row = int((labels["term"] == labels["term"][rows[0]]).argmax())
    weights = term_effects.compute_values(np.eye(term_effects.coefficient_count)[None])[
        term_effects.compute_order()
    ]
    term_prior = CoefficientPrior.from_terms(analysis, model.model_index, [term_index])
    # The priors differ between nests of different sizes, and between slopes of unequal groups.
    priors = [term_prior.build_marginal_prior(weights[row - first_row]) for row in rows]

    curves = [estimate_kernel_density(draws[row]) for row in rows]
    half_width = _GRID_HALF_WIDTH * max(float(np.exp(prior.log_scale)) for prior in priors)
    points = np.concatenate([centres for centres, _ in curves])
    grid = np.union1d(
        points,
        np.linspace(min(points.min(), -half_width), max(points.max(), half_width), _GRID_POINTS),
    )
    posteriors = {
        labels["level"][row]: np.interp(grid, centres, densities, left=0, right=0)
        for row, (centres, densities) in zip(rows, curves, strict=True)
    }
    intervals = np.quantile(draws[rows], [0.025, 0.975], axis=1).T
    prior_densities = np.array([prior.compute_coefficient_density(grid) for prior in priors])
    return EffectDensities(name, grid, prior_densities, posteriors, intervals)
