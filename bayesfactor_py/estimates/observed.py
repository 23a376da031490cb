"""Observed means and dispersions, with the same weighting as the model's marginal means."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.estimates.grid import add_parent_factors
from bayesfactor_py.estimates.summaries import append_columns
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.codes import combine_codes, find_representatives


def _convert_response_to_scores(analysis: TermAnalysis) -> Dataset:
    data, family = analysis.data, analysis.family
    scores = family.score_response(data.response)
    return replace(data, response=scores, precisions=family.score_precisions)


def _average_cells(data: Dataset, cell_names: Sequence[str], names: Sequence[str]) -> Dataset:
    """Average the rows of each cell by their weights, then the cells equally within `names`."""
    return replace(data.average_by_factors(cell_names), precisions=None).average_by_factors(names)


def build_level_labels(data: Dataset, names: Sequence[str]) -> pd.DataFrame:
    """Return each row's level of the factors `names`."""
    columns = {
        name: np.array(data.factors[name].levels)[data.factors[name].codes] for name in names
    }
    return pd.DataFrame(columns, range(len(data)))


def compute_unit_scores(analysis: TermAnalysis, names: Sequence[str]) -> Dataset:
    """Compute each subject's mean in each cell of `names`, weighting the other cells equally.

    If there are no subjects, return the rows. With row effects each is one score, whatever its
    number of trials.
    """
    data = _convert_response_to_scores(analysis)
    subject = data.random_names[:1]
    if not subject:
        return replace(data, trials=None) if analysis.covariance.has_row_effects else data
    return _average_cells(data, [*analysis.cells.fixed_factors, *subject], [*names, *subject])


def compute_observed_means(
    analysis: TermAnalysis, by: Sequence[str], level: float, *, within_subject: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the cell labels of `by` and their `mean`, weighting subjects and other cells equally.

    The confidence limits are computed from the subjects' means; `within_subject` centres each
    subject first (Morey, 2008).
    """
    names = add_parent_factors(by, [analysis])
    fixed = analysis.cells.fixed_factors
    data = _average_cells(compute_unit_scores(analysis, fixed), fixed, names)
    table = pd.DataFrame({"mean": data.response})
    if within_subject:
        scores = compute_unit_scores(analysis, names)
        by_subject = pd.Series(scores.response).groupby(
            scores.factors[scores.random_names[0]].codes
        )
        cell = combine_codes((scores.factors[name].codes for name in names), len(scores))[0]
        centred = (scores.response - by_subject.transform("mean")).groupby(cell)
        n = centred.size()
        error = centred.sem() * compute_morey_factor(by_subject.size().max())
    else:
        statistics = compute_descriptives(analysis, names)
        n, error = statistics.iloc[:, len(names)], statistics.iloc[:, len(names) + 3]
    margin = special.stdtrit(n - 1, (1 + level) / 2) * error
    table = table.assign(lower=table["mean"] - margin, upper=table["mean"] + margin)
    if not analysis.family.is_normal:
        response_range = (
            (0, 1)
            if analysis.data.trials is not None
            else _convert_response_to_scores(analysis).response
        )
        table = table.clip(np.min(response_range), np.max(response_range))
    return build_level_labels(data, names), table


def compute_morey_factor(cell_count: int) -> float:
    """Compute the SD correction for centring a subject's `cell_count` cells (Morey, 2008)."""
    return float(np.sqrt(cell_count / (cell_count - 1)))


def compute_descriptives(analysis: TermAnalysis, by: Sequence[str]) -> pd.DataFrame:
    """Describe the subjects' means in each cell or, with no subjects, the observations."""
    names = add_parent_factors(by, [analysis])
    scores = compute_unit_scores(analysis, names)
    cell_codes, cell_count = combine_codes(
        (scores.factors[name].codes for name in names), len(scores)
    )
    values = pd.Series(scores.response)
    weights = scores.frequencies
    if scores.trials is not None:  # expand each row into its successes and its failures
        values = pd.Series(np.repeat([1.0, 0.0], len(scores)))
        weights = np.round(np.r_[scores.response, 1 - scores.response] * np.tile(weights, 2))
    group = np.resize(cell_codes, len(values))
    n = np.bincount(group, weights)
    if scores.precisions is not None:  # with a mean of 1 in each cell, as in a weighted lm(y ~ 1)
        weights = scores.precisions * (n / np.bincount(group, scores.precisions))[group]
    mean = np.bincount(group, weights * values) / n
    sum_of_squares = np.bincount(group, weights * (values - mean[group]) ** 2)
    sd = np.sqrt(sum_of_squares / np.where(n > 1, n - 1, np.nan))
    observed_groups = values[weights > 0].groupby(group[weights > 0])
    data = analysis.data
    row_cell_codes = combine_codes((data.factors[name].codes for name in names), len(data))[0]
    columns = {
        "n": n.astype(int),
        "mean": mean,
        "sd": sd,
        "se": sd / np.sqrt(n),
        "min": observed_groups.min(),
        "max": observed_groups.max(),
        "observations": np.bincount(row_cell_codes, data.frequencies).astype(int),
    }
    return append_columns(
        build_level_labels(scores.select_rows(find_representatives(cell_codes, cell_count)), names),
        columns,
    )
