"""The variation of a response about its linear predictor, at the rows of a grid."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.models.covariance.variance_function import VarianceFunction
from bayesfactor_py.models.families.base import Family
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.prediction import GridClasses
from bayesfactor_py.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class ResponseNoise:
    """Independent noise. `precisions` (rows,) are in the units of `DesignCells.row_precisions`."""

    family: Family
    classes: GridClasses
    precisions: Array

    def compute_variances(self, draws: TermDraws, rows: slice) -> Array:
        """Return a normal response's residual variance over σ², shape (rows, 1 or draws)."""
        by_class = draws.covariances[()][:, 0, 0] if () in draws.covariances else np.ones((1, 1))
        return np.asarray(self.classes.weights[rows] @ by_class / self.precisions[rows, None])

    def sample_responses(
        self, predictor: Array, draws: TermDraws, rows: slice, rng: np.random.Generator
    ) -> Array:
        """Sample a response for each entry of `predictor`, shape (rows, draws)."""
        if not self.family.is_normal:
            return self.classes.take_rows(rows).sample_responses(self.family, predictor, draws, rng)
        noise = self.family.sample_response(np.zeros_like(predictor), draws, rng)
        return np.asarray(predictor + noise * np.sqrt(self.compute_variances(draws, rows)))


def compute_new_precisions(
    data: Dataset,
    variance_function: VarianceFunction | None,
    row_count: int,
    weights: Array | None,
    covariates: Mapping[str, Array],
) -> Array:
    """Return new rows' precisions, relative to the mean of those fitted to `data`.

    `weights` are in the units of the user's, and default to their mean.
    """
    precisions = np.ones(row_count)
    fitted = np.ones(len(data))
    if data.precisions is not None:
        mean_weight = data.precisions.mean()
        fitted = data.precisions / mean_weight
        precisions = precisions if weights is None else weights / mean_weight
    if variance_function is not None:
        fitted *= variance_function.compute_precisions(len(fitted), data.covariates)
        precisions *= variance_function.compute_precisions(row_count, covariates)
    return np.asarray(precisions / fitted.mean())
