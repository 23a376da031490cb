"""Summaries of posterior draws, and tables of them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import build_sparse_design

_SPLIT_COUNT = 8  # four chains, each halved


def compute_summary_statistics(values: Array, level: float) -> dict[str, Array]:
    """Compute mean, SD, median and equal-tailed interval for each row of draws (quantities, n)."""
    draw_count = values.shape[1]
    tail_probability = (1 - level) / 2
    sorted_values = np.sort(values, axis=1)  # faster than numpy's quantile, which partitions thrice
    fractional_index = np.array([0.5, tail_probability, 1 - tail_probability]) * (draw_count - 1)
    below = sorted_values[:, np.floor(fractional_index).astype(int)]
    above = sorted_values[:, np.ceil(fractional_index).astype(int)]
    median, lower, upper = (below + (above - below) * (fractional_index % 1)).T
    return {
        "mean": values.mean(axis=1),
        "sd": values.std(axis=1, ddof=min(1, draw_count - 1)),
        "median": median,
        "lower": lower,
        "upper": upper,
    }


def compute_diagnostics(values: Array, source: Ints | None) -> dict[str, Array]:
    """Compute the ESS and split R-hat (Gelman et al., 2013) of draws (quantities, n).

    The draws are not a Markov chain, but those with the same `source` share their variance
    parameters. The effective sample size is then that of a cluster sample, and R-hat compares sets
    of whole clusters, so it rises when a few clusters contain most draws. Both are computed on
    bounded scores, since a g may have no finite variance.
    """
    draw_count = values.shape[1]
    split_length = draw_count // _SPLIT_COUNT
    if split_length < 2:
        return dict.fromkeys(["ess", "r_hat"], np.full(len(values), np.nan))
    # The arctangent of robust z scores bounds the tails as ranks do, without a sort.
    quartiles = np.quantile(values[:, :split_length], [0.25, 0.5, 0.75], axis=1)[..., None]
    iqr = quartiles[2] - quartiles[0]
    scores = np.arctan((values - quartiles[1]) / np.where(iqr > 0, iqr, 1))
    scores -= scores.mean(axis=1, keepdims=True)
    sum_of_squares = np.einsum("qn,qn->q", scores, scores)
    is_constant = sum_of_squares == 0
    ess = np.full(len(values), float(draw_count))
    if source is not None:
        cluster_codes, clusters = pd.factorize(source)
        sums = scores @ build_sparse_design(cluster_codes, len(clusters), np.ones((draw_count, 1)))
        between_ss = np.einsum("qc,qc->q", sums, sums)
        ess /= np.maximum(between_ss / (sum_of_squares + is_constant), 1)
        scores = scores[:, cluster_codes.argsort(kind="stable")]
    splits = scores[:, : _SPLIT_COUNT * split_length].reshape(
        len(values), _SPLIT_COUNT, split_length
    )
    within_variance = splits.var(axis=2, ddof=1).mean(axis=1) + is_constant
    total_variance = within_variance * (split_length - 1) / split_length + splits.mean(axis=2).var(
        axis=1, ddof=1
    )
    return {"ess": ess, "r_hat": np.sqrt(total_variance / within_variance)}


def build_summary_table(
    labels: pd.DataFrame, chunks: Iterable[Array], level: float
) -> pd.DataFrame:
    """Append to `labels` the summary statistics of their draws, given in `chunks` of rows."""
    return append_columns(
        labels, concatenate_columns([compute_summary_statistics(chunk, level) for chunk in chunks])
    )


def describe_rows(labels: pd.DataFrame) -> list[str]:
    """Format each row as text such as "a = old with d = 1"; empty if there are no columns."""
    return [
        " with ".join(f"{name} = {value}" for name, value in zip(labels, row, strict=True))
        for row in labels.to_numpy(object)
    ]


def concatenate_columns(parts: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def append_columns(labels: pd.DataFrame, values: Mapping[str, Any]) -> pd.DataFrame:
    """Append `values` to `labels`, adding underscores to any label column whose name collides."""
    used_names = {*values, *labels.columns}
    renamed = {}
    for name in labels.columns:
        if name in values:
            unique_name = f"{name}_"
            while unique_name in used_names:
                unique_name += "_"
            renamed[name] = unique_name
    return labels.rename(columns=renamed).assign(**values)
