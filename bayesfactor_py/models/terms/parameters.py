"""A model's draws as a table under R's column names: mu, the effects, sig2 and the g's."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations

import numpy as np

from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.models.analysis import Draws
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.effects import TermEffects
from bayesfactor_py.numerics.arrays import Array, Mask
from bayesfactor_py.numerics.memory import require_memory

_TABLE_COPY_COUNT = 1.5  # the table, and the working arrays of one batch


def build_named_draws(
    effects: Mapping[int, TermEffects],
    shares_g: Mask,
    omitted: Collection[Term],
    batches: Iterable[TermDraws],
    draw_count: int,
    rng: np.random.Generator,
) -> Draws:
    """Tabulate `draw_count` draws from `batches` in random order. `effects` covers all terms."""
    reported = {
        index: term_effects
        for index, term_effects in effects.items()
        if term_effects.term not in omitted
    }
    is_regression = all(
        term_effects.covariates == list(term_effects.term) for term_effects in effects.values()
    )
    g_names = _build_g_names(effects, shares_g, is_regression)
    column_count = 2 + sum(map(len, reported.values())) + len(g_names)
    require_memory(
        _TABLE_COPY_COUNT * draw_count * column_count,
        f"{draw_count:,} draws of {column_count:,} parameters",
        "Use fewer iterations, or leave out the subjects' effects with columnFilter.",
    )
    orders = {index: term_effects.compute_order() for index, term_effects in reported.items()}
    permutation = rng.permutation(draw_count)
    source = np.arange(draw_count)
    values = np.empty((0, 0))
    filled_count = 0
    for draws in batches:
        by_level = [
            term_effects.compute_values(draws.coefficients[index])[orders[index]]
            / term_effects.covariate_scale
            for index, term_effects in reported.items()
        ]
        variances = [draws.g[index] for index in g_names]
        block = np.vstack([draws.intercept, *by_level, *draws.parameters.values(), *variances])
        if not filled_count:
            values = np.empty((draw_count, len(block)))
        rows = permutation[filled_count : filled_count + len(draws)]
        values[rows] = block.T
        if draws.source is not None:
            source[rows] = draws.source
        filled_count += len(draws)

    parameter_names = [*draws.parameters, *g_names.values()]
    columns = ["mu"]
    notes: dict[str, str] = {}
    for term_effects in reported.values():
        names = [".&.".join(term_effects.term)] if is_regression else term_effects.format_names()
        names = [f"{name}_" if name in ("mu", *parameter_names) else name for name in names]
        columns += names
        if note := _format_centring_note(term_effects, effects.values()):
            notes |= dict.fromkeys(names, note)
    return Draws([*columns, *parameter_names], values, source, notes)


def name_correlations(
    term_labels: Sequence[str], column_term: list[int], covariance: Array
) -> dict[str, Array]:
    """Name the correlations between terms of one column. Others depend on the coding."""
    columns = [i for i, term in enumerate(column_term) if column_term.count(term) == 1]
    sd = np.sqrt(np.einsum("iin->in", covariance))
    return {
        f"cor_{term_labels[column_term[i]]}.&.{term_labels[column_term[j]]}": (
            covariance[i, j] / (sd[i] * sd[j])
        )
        for i, j in combinations(columns, 2)
    }


def _build_g_names(
    effects: Mapping[int, TermEffects], shares_g: Mask, is_regression: bool
) -> dict[int, str]:
    """Name each g, keyed by the index of a term that uses it. The covariates' shared g is last."""
    shared_indices = [index for index in effects if shares_g[index]]
    names = {
        index: f"g_{':'.join(term_effects.term)}"
        for index, term_effects in effects.items()
        if index not in shared_indices
    }
    if shared_indices:
        names[shared_indices[0]] = "g" if is_regression else "g_continuous"
    return names


def _format_centring_note(effects: TermEffects, all_effects: Iterable[TermEffects]) -> str:
    """Name the covariates at whose means an effect is evaluated, if there are any.

    Covariates are centred before products are formed, whereas R's posterior has them at 0.
    """
    interactions = [
        other for other in all_effects if set(effects.term) < set(other.term) and not other.groups
    ]
    centred = [
        name for other in interactions for name in other.covariates if name not in effects.term
    ]
    return f"at the mean of {join_with_and(list(dict.fromkeys(centred)))}" if centred else ""
