"""Simple slopes: a covariate's slope on the scale of the link, in cells and at other values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesfactor_py.errors import build_unknown_name_error
from bayesfactor_py.estimates.averaged import AveragedPosterior
from bayesfactor_py.estimates.estimability import check_estimable, has_zero_aliases
from bayesfactor_py.estimates.grid import build_grid, validate_at
from bayesfactor_py.estimates.means import compute_mean_aliases, list_ratio_columns
from bayesfactor_py.estimates.predictions import GridPredictions
from bayesfactor_py.estimates.summaries import (
    append_columns,
    compute_summary_statistics,
    describe_rows,
)
from bayesfactor_py.models.terms.prediction import ReferenceGrid
from bayesfactor_py.numerics.arrays import Array, Mask, exp

SLOPE_STEP = 1e-3  # in SDs; affects the result only for a transformed covariate


class SlopeDraws(NamedTuple):
    """Slopes, which are `weights` (slopes, points) of the linear predictor at `points`."""

    labels: pd.DataFrame
    draws: Array
    is_estimable: Mask
    points: ReferenceGrid
    weights: sparse.csr_array

    def select_estimable(self) -> SlopeDraws:
        """Omit the other slopes with a warning, or raise if none is estimable."""
        rows = describe_rows(self.labels)
        is_kept = self.is_estimable
        check_estimable(is_kept, [f"the slope for {r}" if r else "the mean slope" for r in rows])
        labels = self.labels[is_kept].reset_index(drop=True)
        return SlopeDraws(
            labels, self.draws[is_kept], is_kept[is_kept], self.points, self.weights[is_kept]
        )

    def tabulate_slopes(self, level: float, ratio_name: str) -> pd.DataFrame:
        """Summarise each slope and, with a `ratio_name`, the ratio for one unit."""
        summary = compute_summary_statistics(self.draws, level)
        if ratio_name:
            ratios = (exp(summary[name]) for name in ("median", "lower", "upper"))
            summary |= zip(list_ratio_columns(ratio_name), ratios, strict=True)
        return append_columns(self.labels, summary)


def compute_slope_draws(
    posterior: AveragedPosterior, covariate: str, by: Sequence[str], at: Any = None
) -> SlopeDraws:
    """Compute the slope on `covariate` in each cell of `by` and `at`; by default at its mean."""
    covariate_data = {
        name: (values, analysis.data.trials)
        for analysis in posterior.analyses
        for name, values in (analysis.data.source_columns | analysis.data.covariates).items()
    }
    if covariate not in covariate_data:
        raise build_unknown_name_error(covariate, covariate_data, "covariate")
    values, trials = covariate_data[covariate]
    step = SLOPE_STEP * values.std()
    others = validate_at(posterior.analyses, at)
    has_centres = covariate in others
    centres = np.array(others.pop(covariate, [np.average(values, weights=trials)]))
    endpoints = np.add.outer(centres, [-step, step]).ravel()
    grid = build_grid(posterior.analyses, by, others | {covariate: endpoints})
    posterior.check_memory(len(grid.labels))
    weights = (grid.weights[1::2] - grid.weights[::2]) / (2 * step)
    predictions = GridPredictions.from_posterior(posterior, grid.points)
    labels = grid.labels[::2].drop(columns=covariate).reset_index(drop=True)
    if has_centres:
        labels[covariate] = np.resize(centres, len(labels))
    aliases = compute_mean_aliases(posterior, grid, "link")
    is_estimable = has_zero_aliases((aliases[1::2] - aliases[::2]) / SLOPE_STEP)
    draws = predictions.compute_weighted_means(weights, "link")[:, 0]
    return SlopeDraws(labels, draws, is_estimable, grid.points, weights)
