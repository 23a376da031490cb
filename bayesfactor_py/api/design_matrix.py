"""nWayAOV: a linear model from a design matrix."""

from dataclasses import replace
from typing import Any, Literal, overload

import numpy as np

from bayesfactor_py import options
from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.vectors import (
    check_aligned,
    check_values,
    read_array,
    read_counts,
    read_vector,
)
from bayesfactor_py.errors import BayesFactorError, DataError
from bayesfactor_py.models.analysis import Model
from bayesfactor_py.models.integration_options import DEFAULT_SEED, IntegrationOptions
from bayesfactor_py.models.linear.matrix import MatrixAnalysis
from bayesfactor_py.numerics.arrays import Mask
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.public import public
from bayesfactor_py.results.bayes_factor import BayesFactor
from bayesfactor_py.results.posterior import Posterior


@overload
def nWayAOV(*args: Any, posterior: Literal[True], **kwargs: Any) -> Posterior: ...
@overload
def nWayAOV(
    y: Any,
    X: Any,
    gMap: Any,
    rscale: Any,
    iterations: int | None = None,
    progress: bool | None = None,
    *,
    posterior: Literal[False] = False,
    continuous: Any = False,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int = DEFAULT_SEED,
    n_jobs: int | None = None,
) -> BayesFactor: ...
@public(COMMON_DOCS)  # type: ignore[misc]
def nWayAOV(
    y: Any,
    X: Any,
    gMap: Any,
    rscale: Any,
    iterations: int | None = None,
    progress: bool | None = None,
    *,
    posterior: bool = False,
    ignoreCols: Any = None,
    thin: int = 1,
    continuous: Any = False,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int = DEFAULT_SEED,
    n_jobs: int | None = None,
) -> BayesFactor | Posterior:
    """The Bayes factor of a design matrix against the intercept-only model, or its posterior.

    Parameters
    ----------
    y : array_like
        The response.
    X : array_like
        The design matrix, without an intercept.
    gMap : array_like
        For each column, the zero-based index of its g.
    rscale : array_like
        The prior scale of each g.
    iterations : int, optional
        The minimum number of integration points; or, for a posterior, the number of draws, by
        default 10,000.
    posterior : bool
        Return draws from the posterior instead.
    ignoreCols : array_like of bool, optional
        The columns whose draws are left out of the posterior.
    continuous : array_like of bool
        The columns that are covariates. They must share one g.

    Returns
    -------
    BayesFactor or Posterior

    Examples
    --------
    >>> from bayesfactor_py import nWayAOV
    >>> group = [-0.5**0.5] * 3 + [0.5**0.5] * 3
    >>> round(float(nWayAOV([1, 2, 3, 5, 6, 8], group, [0], [0.5])), 1)
    4.0
    """
    integration_options = IntegrationOptions().apply_arguments(
        tolerance=tolerance, method=method, seed=seed, n_jobs=n_jobs, progress=progress
    )
    analysis = _build_matrix_analysis(y, X, gMap, rscale, continuous)
    if not options.validate_flag(posterior, "posterior"):
        integration_options = integration_options.apply_arguments(iterations=iterations)
    elif ignoreCols is not None:
        is_ignored = _validate_column_mask(ignoreCols, len(analysis.group), "ignoreCols")
        analysis = replace(analysis, ignored=tuple(np.flatnonzero(is_ignored).tolist()))
    result = BayesFactor(
        Comparison.fit_models([Model(analysis, 1)], Model(analysis, 0), integration_options)
    )
    if posterior:
        return result.posterior(
            0, options.DEFAULT_DRAW_COUNT if iterations is None else iterations, thin=thin
        )
    return result


def _build_matrix_analysis(
    y: Any, X: Any, gMap: Any, rscale: Any, continuous: Any
) -> MatrixAnalysis:
    """Validate the arguments of nWayAOV and build its analysis."""
    check_aligned(y, X, "y and X")
    response = read_vector(y, "y")
    matrix = read_array(X, "X")
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    g_indices = read_counts(gMap, "gMap").ravel().astype(np.intp)
    prior_scales = read_vector(rscale, "rscale")
    if matrix.shape != (len(response), len(g_indices)):
        raise DataError(
            f"X has the shape {matrix.shape}, but it needs a row for each of the {len(response)} "
            f"values of y and a column for each of the {len(g_indices)} entries of gMap."
        )
    if set(g_indices) != set(range(len(prior_scales))):
        raise BayesFactorError(
            f"gMap must use each index from 0 to {len(prior_scales) - 1}, one for each value of "
            "rscale."
        )
    check_values(prior_scales, prior_scales > 0, "rscale", "above 0")
    requirement = "complete (drop the rows with missing values)"
    check_values(response, ~np.isnan(response), "y", requirement)
    check_values(matrix, ~np.isnan(matrix), "X", requirement)
    is_continuous = _validate_column_mask(continuous, len(g_indices), "continuous")
    is_covariate_g = np.bincount(g_indices, is_continuous) > 0
    if is_covariate_g.sum() > 1 or (is_covariate_g[g_indices] != is_continuous).any():
        raise BayesFactorError("The continuous columns, and no others, must share one gMap index.")
    covariates = {
        f"column {index} of X": matrix[:, index] for index in np.flatnonzero(is_continuous)
    }
    Dataset("y", response, {}, covariates).drop_incomplete_rows().check_variation()
    return MatrixAnalysis(response, matrix, g_indices, prior_scales, is_covariate_g)


def _validate_column_mask(mask: Any, column_count: int, name: str) -> Mask:
    if np.size(mask) not in (1, column_count):
        raise BayesFactorError(
            f"{name} needs True or False for each of the {column_count} columns of X."
        )
    return np.broadcast_to(np.ravel(mask).astype(bool), column_count)
