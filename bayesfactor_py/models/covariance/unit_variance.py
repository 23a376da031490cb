"""Random terms whose SD changes along covariates that are constant within their unit.

The unit's scores, which are its levels' means and slopes, take the place of rows in a
`VarianceRegression`. The fitted SD then multiplies all the random-effect columns of each level.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.error_strata import ErrorStrata, StratumKey
from bayesfactor_py.design.row_regression import RowRegression, UnitColumns
from bayesfactor_py.formula.terms import Term, is_random
from bayesfactor_py.models.covariance.variance_function import (
    MIN_RESIDUAL_DF,
    VarianceFunction,
    VarianceRegression,
)
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import combine_codes, find_representatives


@dataclass(frozen=True, eq=False)
class UnitVariance:
    """A unit's variance function, relative to a level that has the scores' `mean_precision`."""

    function: VarianceFunction
    mean_precision: float

    def compute_sds(self, row_count: int, covariates: Mapping[str, Array]) -> Array:
        """Return the relative SD of the random terms at each row of `covariates`."""
        precisions = self.function.compute_precisions(row_count, covariates)
        return np.asarray(np.sqrt(self.mean_precision / precisions))


class ScoreRegression(NamedTuple):
    """The standardised `scores` (levels × columns, k) of one unit, and their `regression`."""

    regression: VarianceRegression
    scores: Array

    def fit_variance(self) -> UnitVariance:
        """Estimate the variance function of the first response."""
        function = self.regression.fit_function(self.scores[:, 0])
        precisions = function.compute_precisions(len(self.scores), self.regression.covariates)
        return UnitVariance(function, float(precisions.mean()))


class _ScoreColumn(NamedTuple):
    """One score (levels, k) of a stratum, a row of each level, and the levels' fixed columns."""

    scores: Array
    rows: Ints
    design: Array


def find_unit_covariates(
    cells: DesignCells, terms: Sequence[Term], names: Term
) -> dict[Term, Term]:
    """Return, by unit with enough levels, the covariates among `names` that are constant in it."""
    units = sorted({tuple(sorted(cells.random.intersection(term))) for term in terms} - {()})
    return {
        unit: constant_names
        for unit in units
        if cells.get_group_codes(unit)[1] > MIN_RESIDUAL_DF
        and (constant_names := tuple(n for n in names if not cells.varies_within(n, unit)))
    }


def build_score_regressions(
    data: Dataset, strata: ErrorStrata, terms: Sequence[Term], unit_covariates: Mapping[Term, Term]
) -> dict[Term, ScoreRegression]:
    """Build the regression of each unit in `unit_covariates` whose scores have enough df."""
    regressions = {}
    for unit, names in unit_covariates.items():
        columns = [
            column
            for key in strata.model_keys
            if key.unit == unit and strata.estimate_spread(key).df >= MIN_RESIDUAL_DF
            for column in _iter_score_columns(strata, terms, key)
        ]
        if not columns:
            continue
        rows = np.concatenate([column.rows for column in columns])
        fixed = linalg.block_diag(*(column.design for column in columns))
        outer_units = _build_outer_units(strata, unit, columns)
        regression = VarianceRegression(
            means=RowRegression(fixed, [()] * fixed.shape[1], outer_units),
            covariates={name: data.covariates[name][rows] for name in names},
            user_weights=np.ones(len(rows)),
        )
        if all(np.ptp(values) > 0 for values in regression.covariates.values()):
            scores = np.vstack([column.scores for column in columns])
            regressions[unit] = ScoreRegression(regression, scores)
    return regressions


def _iter_score_columns(
    strata: ErrorStrata, terms: Sequence[Term], key: StratumKey
) -> Iterator[_ScoreColumn]:
    """Yield the scores of the levels that have all of stratum `key`, over their classical SDs."""
    cells = strata.cells
    adjusted_for = strata.find_adjustment_keys(key)
    columns, information, directions = strata.compute_adjusted_grams([key], adjusted_for)
    levels = np.flatnonzero(information.min(axis=1) > 0)
    if len(levels) <= MIN_RESIDUAL_DF:
        return
    products = (columns.T @ strata.get_residuals(adjusted_for)).reshape(*information.shape, -1)
    information = information[levels, :, None]
    # Along a direction with information κ, a product has the variance κ + κ²τ².
    sds = np.sqrt(information + information**2 * strata.estimate_true_variance(key))
    scores = directions[levels] @ (directions[levels].mT @ products[levels] / sds)

    rows = find_representatives(*cells.get_group_codes(key.unit))[levels]
    between_parts = dict.fromkeys(
        tuple(name for name in term if name not in key.within)
        for term in [key.within, *terms]
        if not is_random(term, cells.random) and strata.get_key(term, key.unit) == key
    )
    design = np.hstack([cells.build_columns(part)[rows] for part in between_parts])
    for column_scores in scores.swapaxes(0, 1):
        yield _ScoreColumn(column_scores, rows, design)


def _build_outer_units(
    strata: ErrorStrata, unit: Term, columns: Sequence[_ScoreColumn]
) -> list[UnitColumns]:
    """Give each score a mean in each level of the units that `unit` is nested in."""
    rows = np.concatenate([column.rows for column in columns])
    column_indices = np.repeat(range(len(columns)), [len(column.rows) for column in columns])
    return [
        UnitColumns(
            *combine_codes(
                [column_indices, strata.cells.get_group_codes(outer)[0][rows]], len(rows)
            ),
            np.ones((len(rows), 1)),
        )
        for outer in strata.units
        if strata.is_nested_in(unit, outer)
    ]
