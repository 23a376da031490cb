"""Marginal means, and contrasts between them."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesfactor_py.errors import BayesFactorError, DataError
from bayesfactor_py.estimates.averaged import AveragedPosterior
from bayesfactor_py.estimates.estimability import check_estimable, combine_aliases, has_zero_aliases
from bayesfactor_py.estimates.grid import (
    LabelledGrid,
    add_parent_factors,
    build_grid,
    find_fixed_factors,
)
from bayesfactor_py.estimates.observed import compute_morey_factor
from bayesfactor_py.estimates.predictions import GridPredictions, expand_categories
from bayesfactor_py.estimates.summaries import (
    append_columns,
    build_summary_table,
    compute_summary_statistics,
    concatenate_columns,
    describe_rows,
)
from bayesfactor_py.estimates.weights import build_named_contrasts, format_weights
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.models.terms.prediction import ReferenceGrid
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, exp, has_zero_sum, iter_batches


class CellDraws(NamedTuple):
    """Draws of the cell means to compare, and the one-row frame of their conditioning values."""

    condition: pd.DataFrame
    labels: pd.DataFrame  # each cell's level of every factor
    cell_names: list[str]
    draws: Array  # (cells, draws)
    link_draws: Array | None  # the same means on the scale of the link, if there is a `ratio_name`
    ratio_name: str
    aliases: Array  # (cells, q)
    is_linear: bool
    points: ReferenceGrid
    point_weights: sparse.csr_array  # (cells, points): the average that makes each cell's mean

    def find_estimable(self, weights: Any) -> Mask:
        """Return which rows of `weights`, shape (contrasts, cells), are estimable."""
        return has_zero_aliases(combine_aliases(weights, self.aliases, is_linear=self.is_linear))

    def describe_contrast(self, name: str) -> str:
        location = describe_rows(self.condition)[0]
        return f"{name} for {location}" if location else name


class ContrastSet(NamedTuple):
    """The estimable contrasts (contrasts, cells) of some cells."""

    means: CellDraws
    names: list[str]
    weights: Any


def _is_linear(posterior: AveragedPosterior, scale: str) -> bool:
    is_identity = posterior.analyses[0].family.is_normal and scale != "original"
    return is_identity or scale in ("link", "standardised")


def compute_mean_aliases(posterior: AveragedPosterior, grid: LabelledGrid, scale: str) -> Array:
    aliases = posterior.null_space.compute_aliases(grid.points)
    return combine_aliases(grid.weights, aliases, is_linear=_is_linear(posterior, scale))


def _build_estimable_grid(
    posterior: AveragedPosterior, by: Sequence[str], at: Any, scale: str
) -> LabelledGrid:
    grid = build_grid(posterior.analyses, by, at)
    is_estimable = has_zero_aliases(compute_mean_aliases(posterior, grid, scale))
    if is_estimable.all():
        return grid
    names = [
        f"the mean for {row}" if row else "the grand mean" for row in describe_rows(grid.labels)
    ]
    check_estimable(is_estimable, names)
    labels = grid.labels[is_estimable].reset_index(drop=True)
    return LabelledGrid(labels, grid.points, grid.weights[is_estimable])


def summarise_means(
    posterior: AveragedPosterior, by: Sequence[str], at: Any, level: float, scale: str
) -> pd.DataFrame:
    """Summarise the estimable marginal mean of each cell of the factors `by`."""
    grid = _build_estimable_grid(posterior, by, at, scale)
    predictions = GridPredictions.from_posterior(posterior, grid.points)
    chunks = (
        predictions.compute_weighted_means(grid.weights[batch_slice], scale).reshape(
            -1, posterior.iterations
        )
        for batch_slice in iter_batches(
            len(grid.labels), posterior.iterations * predictions.count_values_per_row(scale)
        )
    )
    labels = expand_categories(grid.labels, posterior, scale).reset_index(drop=True)
    return build_summary_table(labels, chunks, level)


def summarise_within_subject_means(
    posterior: AveragedPosterior, by: Sequence[str], within: Sequence[str], level: float, scale: str
) -> pd.DataFrame:
    """Summarise means, with intervals that exclude the uncertainty common to a group's cells."""
    grid = _build_estimable_grid(posterior, by, None, scale)
    posterior.check_memory(len(grid.labels))
    draws = GridPredictions.from_posterior(posterior, grid.points).compute_weighted_means(
        grid.weights, scale
    )[:, 0]
    between = [name for name in grid.labels if name not in within]
    groups = grid.labels.groupby(between).indices.values() if between else [np.arange(len(draws))]
    for rows in (rows for rows in groups if len(rows) > 1):
        centres = draws[rows].mean(axis=1, keepdims=True)
        deviations = draws[rows] - centres
        draws[rows] = centres + compute_morey_factor(len(rows)) * (
            deviations - deviations.mean(axis=0)
        )
    return build_summary_table(grid.labels, [draws], level)


def build_contrast_sets(
    posterior: AveragedPosterior,
    by: Sequence[str],
    weights: Any,
    *,
    within: Sequence[str],
    at: Any = None,
    scale: str = "response",
) -> Iterator[ContrastSet]:
    """Yield contrasts of the means of `by` in each cell of `within` and `at`.

    If `weights` is None, they are all the pairwise differences. Non-estimable contrasts are omitted
    with a warning; if none is estimable, an error is raised.
    """
    data_by_factor = find_fixed_factors(posterior.analyses)
    is_estimable: list[bool] = []
    descriptions: list[str] = []
    for cell_means in iter_cell_draws(posterior, by, within, at, scale):
        factors = {name: data_by_factor[name].factors[name] for name in by}
        names, matrix = build_named_contrasts(weights, cell_means.cell_names, factors)
        is_kept = cell_means.find_estimable(matrix)
        is_estimable += is_kept.tolist()
        descriptions += names if is_kept.all() else map(cell_means.describe_contrast, names)
        if is_kept.any():
            yield ContrastSet(cell_means, list(compress(names, is_kept)), matrix[is_kept])
    if not is_estimable:
        raise DataError(f"{join_with_and(by)} does not vary there, so nothing can be compared.")
    check_estimable(np.array(is_estimable), descriptions)


def tabulate_contrasts(contrasts: ContrastSet, level: float) -> pd.DataFrame:
    """Build one row for each contrast: its conditioning values, name and posterior summary."""
    cell_means, names, weights = contrasts
    summary = summarise_contrasts(weights, cell_means.draws, level)
    summary |= summarise_ratios(weights, cell_means, level)
    return append_columns(
        cell_means.condition.iloc[[0] * len(names)], {"contrast": names, **summary}
    )


def add_weights_column(table: pd.DataFrame, contrasts: ContrastSet) -> pd.DataFrame:
    """Append the weights by level, except for pairwise contrasts, whose names imply them."""
    if sparse.issparse(contrasts.weights):
        return table
    cells = contrasts.means.cell_names
    return append_columns(
        table, {"weights": [format_weights(row, cells) for row in contrasts.weights]}
    )


def summarise_contrast_sets(
    posterior: AveragedPosterior,
    by: Sequence[str],
    weights: Any,
    *,
    within: Sequence[str],
    at: Any,
    scale: str,
    level: float,
) -> pd.DataFrame:
    """Tabulate the contrasts from `build_contrast_sets`."""
    tables = []
    for contrast_set in build_contrast_sets(
        posterior, by, weights, within=within, at=at, scale=scale
    ):
        if scale == "standardised" and not has_zero_sum(contrast_set.weights):
            raise BayesFactorError("Standardised contrasts need weights that sum to zero.")
        tables.append(add_weights_column(tabulate_contrasts(contrast_set, level), contrast_set))
    return pd.concat(tables, ignore_index=True)


def iter_cell_draws(
    posterior: AveragedPosterior,
    by: Sequence[str],
    within: Sequence[str],
    at: Any = None,
    scale: str = "response",
) -> Iterator[CellDraws]:
    """Yield draws of the cell means of `by`, for each cell of `within` and `at`."""
    if not by:
        raise BayesFactorError("Name the factor whose levels are to be compared.")
    names = add_parent_factors([*within, *by], posterior.analyses)
    conditioning_names = [name for name in names if name not in by]
    grid = build_grid(posterior.analyses, [*conditioning_names, *by], at)
    predictions = GridPredictions.from_posterior(posterior, grid.points)
    aliases = compute_mean_aliases(posterior, grid, scale)
    conditions = grid.labels.drop(columns=list(by))
    row_groups: list[Ints] = [np.arange(len(conditions))]
    if len(conditions.columns):
        row_groups = list(conditions.groupby(list(conditions.columns), sort=False).indices.values())

    def compute_draws(rows: Ints, scale: str) -> Array:
        return np.vstack(
            [predictions.compute_weighted_means(grid.weights[[row]], scale) for row in rows]
        )

    for rows in sorted(row_groups, key=min):
        posterior.check_memory(len(rows) * predictions.count_values_per_row(scale))
        labels = grid.labels.iloc[rows]
        cells = [":".join(cell) for cell in labels[list(by)].to_numpy()]
        ratio_name = posterior.analyses[0].family.ratio_name
        link_draws = compute_draws(rows, "link")[:, 0] if ratio_name else None
        condition_rows = expand_categories(conditions.iloc[rows[:1]], posterior, scale)
        for category_index, draws in enumerate(compute_draws(rows, scale).swapaxes(0, 1)):
            yield CellDraws(
                condition=condition_rows.iloc[[category_index]],
                labels=labels,
                cell_names=cells,
                draws=draws,
                link_draws=link_draws,
                ratio_name=ratio_name,
                aliases=aliases[rows],
                is_linear=_is_linear(posterior, scale),
                points=grid.points,
                point_weights=grid.weights[rows],
            )


def list_ratio_columns(ratio_name: str) -> list[str]:
    """Return the columns of a ratio's median and limits, such as "odds_ratio"."""
    return [f"{ratio_name}_{suffix}" for suffix in ("ratio", "lower", "upper")]


def summarise_ratios(matrix: Any, cell_means: CellDraws, level: float) -> dict[str, Array]:
    """Return the median and interval of each contrast's odds or rate ratio, if the link has one."""
    if cell_means.link_draws is None:
        return {}
    summary = summarise_contrasts(matrix, cell_means.link_draws, level)
    columns = zip(
        list_ratio_columns(cell_means.ratio_name), ("median", "lower", "upper"), strict=True
    )
    return {name: exp(summary[statistic]) for name, statistic in columns}


def summarise_contrasts(matrix: Any, draws: Array, level: float) -> dict[str, Array]:
    chunks = iter_batches(matrix.shape[0], draws.shape[1])
    return concatenate_columns(
        [compute_summary_statistics(matrix[batch_slice] @ draws, level) for batch_slice in chunks]
    )
