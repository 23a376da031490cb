"""Find the responses that a model fits to within the rounding error of narrow floats."""

from collections.abc import Sequence

import numpy as np

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.error_strata import ErrorStrata, ResponseMoments
from bayesfactor_py.design.precision import FLOAT64_EPSILON, compute_relative_rounding
from bayesfactor_py.errors import DataError
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.numerics.arrays import Array, Mask


def make_perfect_fit_error() -> DataError:
    """Build the error for a model with no residual variance."""
    return DataError(
        "A model fits the response perfectly, or to within rounding, so its Bayes factor is "
        "infinite or cannot be computed. Check for a predictor that copies the response, and for "
        "rows that were duplicated or replaced by their means."
    )


def compute_covariate_rounding(data: Dataset) -> float:
    """Sum the covariates' rounding errors, each in its own SDs."""
    columns = data.covariates.values()
    return float(sum(compute_relative_rounding(values, data.epsilon) for values in columns))


def find_perfect_fits(
    data: Dataset, cells: DesignCells, terms: Sequence[Term], responses: Array
) -> Mask:
    """Return a mask of the `responses` (rows, k) that are fitted to within rounding error.

    For float64 data it is all False: the engines reject those perfect fits themselves.
    """
    if data.epsilon <= FLOAT64_EPSILON:
        return np.zeros(responses.shape[1], bool)
    strata = ErrorStrata(cells, terms, ResponseMoments.from_rows(cells, responses))
    rounding = compute_relative_rounding(responses, data.epsilon) + compute_covariate_rounding(data)
    return np.asarray((strata.residual_variance <= rounding**2) & (strata.residual_df > 0))
