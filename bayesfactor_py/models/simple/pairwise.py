"""The correlation of every pair of columns, each over the rows in which both are present."""

from typing import NamedTuple

import numpy as np

from bayesfactor_py.design.precision import restore_linear_dependence
from bayesfactor_py.errors import DataError
from bayesfactor_py.models.one_effect import ALTERNATIVE, Region
from bayesfactor_py.models.simple.base import SimpleTest
from bayesfactor_py.models.simple.correlation import (
    MIN_PAIRS,
    CorrelationTest,
    SampleCorrelation,
    StretchedBetaPrior,
)
from bayesfactor_py.models.simple.kendall import KendallTest, SampleTau
from bayesfactor_py.models.simple.partial import compute_partial_correlation, compute_residuals
from bayesfactor_py.models.simple.priors import EffectPrior
from bayesfactor_py.models.simple.published import compute_evidence_from_r
from bayesfactor_py.models.simple.sparse_ties import check_not_sparse_table, has_two_values
from bayesfactor_py.numerics.arrays import Array, Ints

# Sums of products suffer cancellation when a pair's variance, or its 1 − r², is a small difference.
# Below this fraction, at which the two cancellations together still leave eight digits, the pair is
# computed separately.
_MIN_RELATIVE_DIFFERENCE = 1e-4


class PairwiseCorrelationTests(NamedTuple):
    """One entry per pair. An untestable pair has NaN, and an entry in `failure_reasons`."""

    first_indices: Ints
    second_indices: Ints
    n: Ints
    estimate: Array
    log_bf: Array
    error: Array
    failure_reasons: dict[int, str]


def compute_pairwise_tests(
    columns: Array,
    covariates: Array,
    epsilon: float,
    prior: EffectPrior,
    region: Region,
    *,
    is_kendall: bool,
) -> PairwiseCorrelationTests:
    """Test every pair of `columns`, shape (columns, rows), with NaN for missing values.

    The correlations are partial if `covariates` (k, rows) has any. `epsilon` is the machine epsilon
    of the input's float type.
    """
    has_covariates = ~np.isnan(covariates).any(axis=0)
    columns, covariates = columns[:, has_covariates], covariates[:, has_covariates]
    first_indices, second_indices = np.triu_indices(len(columns), 1)
    is_present = ~np.isnan(columns)
    indicators = is_present.astype(float)
    n = (indicators @ indicators.T)[first_indices, second_indices]
    estimate, log_bf, error = np.full((3, len(n)), np.nan)
    if isinstance(prior, StretchedBetaPrior):
        residuals, rank = _remove_covariates(columns, covariates)
        estimate = _compute_correlation_matrix(residuals, indicators)[first_indices, second_indices]
        estimate[n - rank < MIN_PAIRS] = np.nan
        is_binary = np.array([has_two_values(column) for column in columns])
        is_batched = ~np.isnan(estimate) & ~(is_binary[first_indices] & is_binary[second_indices])
        evidence = compute_evidence_from_r(
            estimate[is_batched], n[is_batched] - rank, prior, region
        )
        log_bf[is_batched] = evidence.log_bf
        error[is_batched] = evidence.error_bound

    failure_reasons = {}
    test: SimpleTest
    for pair in np.flatnonzero(np.isnan(log_bf)).tolist():
        column_indices = [second_indices[pair], first_indices[pair]]  # y, and then x
        rows = is_present[column_indices].all(axis=0)
        pairs = columns[column_indices][:, rows]
        try:
            if is_kendall:
                tau = SampleTau.from_pairs(pairs)
                estimate[pair] = tau.tau
                test = KendallTest(sample=tau, pairs=pairs, prior=prior, regions=(region,))
            else:
                pairs[0] = restore_linear_dependence(pairs[0], pairs[1:], epsilon)
                if len(covariates):
                    sample = compute_partial_correlation(pairs, covariates[:, rows])
                else:
                    sample = SampleCorrelation.from_pairs(pairs)
                check_not_sparse_table(pairs, sample.r)
                estimate[pair] = sample.r
                test = CorrelationTest(sample=sample, prior=prior, regions=(region,))
            log_bf[pair], error[pair] = test.compute_log_bf(ALTERNATIVE)
        except DataError as exception:
            failure_reasons[pair] = str(exception)
    return PairwiseCorrelationTests(
        first_indices, second_indices, n.astype(np.intp), estimate, log_bf, error, failure_reasons
    )


def _remove_covariates(columns: Array, covariates: Array) -> tuple[Array, int]:
    """Return the residuals and the covariates' rank.

    A column is NaN if it has missing values or hardly any residual, since its pairs must then be
    computed separately.
    """
    if not (len(covariates) and covariates.size):
        return columns, 0
    is_complete = ~np.isnan(columns).any(axis=1)
    residuals = np.full(columns.shape, np.nan)
    residuals[is_complete], rank = compute_residuals(columns[is_complete], covariates)
    residuals[np.abs(residuals).max(axis=1) < _MIN_RELATIVE_DIFFERENCE] = np.nan
    return residuals, rank


@np.errstate(divide="ignore", invalid="ignore")
def _compute_correlation_matrix(columns: Array, indicators: Array) -> Array:
    """Compute the matrix of r, with NaN where the sums of products are inaccurate."""
    values = np.nan_to_num(columns)
    values = indicators * (values - (values.sum(axis=1) / indicators.sum(axis=1))[:, None])
    values = np.nan_to_num(values / np.abs(values).max(axis=1, keepdims=True, initial=0))
    n = indicators @ indicators.T
    sums = values @ indicators.T  # sums[i, j] sums column i over the rows where j is present
    squares = values**2 @ indicators.T
    centred_squares = squares - sums**2 / n
    r = (values @ values.T - sums * sums.T / n) / np.sqrt(centred_squares * centred_squares.T)
    is_varying = centred_squares > _MIN_RELATIVE_DIFFERENCE * squares
    is_accurate = (
        is_varying & is_varying.T & (1 - r * r > _MIN_RELATIVE_DIFFERENCE) & (n >= MIN_PAIRS)
    )
    return np.where(is_accurate, r, np.nan)
