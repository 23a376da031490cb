"""Posterior predictive checks: statistics of the data, beside those of simulated replicates."""

from collections import defaultdict

import numpy as np
import pandas as pd

from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.estimates.averaged import AveragedPosterior
from bayesfactor_py.estimates.summaries import build_summary_table
from bayesfactor_py.models.terms.prediction import ReferenceGrid
from bayesfactor_py.numerics.arrays import Array, iter_batches

CHECK_DRAW_COUNT = 2000  # each samples every unit's effects and a response for every row

_REPLICATE_STREAM = 4  # an ID for `AveragedPosterior.create_rng`
_FLOATS_PER_VALUE = 8


def summarise_fit(posterior: AveragedPosterior, level: float) -> pd.DataFrame:
    """Summarise the family's `checked_parameters`, and the replicates' `compute_fit_terms`.

    A replicate has the same units as the data. A statistic that depends on the parameters has its
    posterior mean as the `observed` value.
    """
    rng = posterior.create_rng(_REPLICATE_STREAM)
    grids = {analysis: _build_row_grid(analysis.data) for analysis in posterior.analyses}
    predictors = {analysis: analysis.build_predictor(grid) for analysis, grid in grids.items()}
    observed: dict[str, float] = defaultdict(float)
    simulated: dict[str, list[Array]] = defaultdict(list)
    for analysis, draws in posterior.iter_draw_batches(random_effects=True):
        data, family, predictor = analysis.data, analysis.family, predictors[analysis]
        effects = predictor.compute_effects(predictor.select_groups(draws, rng))
        sums = {name: draws.parameters[name] for name in family.checked_parameters}
        for rows in iter_batches(len(data), _FLOATS_PER_VALUE * len(draws)):
            linear = draws.intercept + predictor.compute_deviation(effects, len(draws), rows)
            linear = grids[analysis].add_offset(linear, rows)
            response = np.broadcast_to(data.response[rows, None], linear.shape)
            for name, terms in family.compute_fit_terms(response, linear, draws).items():
                observed[name] += terms.sum()
            replicate = family.sample_response(linear, draws, rng)
            for name, terms in family.compute_fit_terms(replicate, linear, draws).items():
                sums[name] = sums.get(name, 0) + terms.sum(axis=0)
        for name, values in sums.items():
            simulated[name].append(values)
    means = [observed.get(name, np.nan) / posterior.iterations for name in simulated]
    labels = pd.DataFrame({"observed": means}, list(simulated))
    draws_by_name = np.array([np.concatenate(parts) for parts in simulated.values()])
    return build_summary_table(labels, [draws_by_name], level)


def _build_row_grid(data: Dataset) -> ReferenceGrid:
    return ReferenceGrid(len(data), data.factors, data.covariates, data.offset)
