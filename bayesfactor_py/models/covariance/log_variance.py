"""Regress the log variance of residuals on features, with a Student t likelihood.

A residual is σᵢ·t, with log σᵢ² = α + fᵢ'γ, a flat prior on α and a normal one on γ. Each counts
as 1 − leverage observations, as in restricted maximum likelihood. The posterior is log-concave, so
Newton's method finds its mode, and Laplace's approximation its evidence.
"""

from typing import NamedTuple

import numpy as np

from bayesfactor_py.numerics.arrays import Array

# With a normal likelihood, one outlier is strong evidence. This keeps 90% of its efficiency.
_ERROR_DF = 8
_MIN_RELATIVE_VARIANCE = 1e-6  # keeps the weights finite where some rows are fitted exactly
_MIN_ROW_DF = 1e-6  # a smaller 1 − leverage is rounding error
_MAX_STEP = 1.0  # in log variance per SD of a feature; longer Newton steps overshoot
_DECREMENT_TOLERANCE = 1e-4  # twice the remaining gain in log density
_MAX_ITERATIONS = 50


class LogVarianceFit(NamedTuple):
    """The mode (..., d) and covariance (..., d, d) of γ, and the log evidence up to a constant."""

    coefficients: Array
    covariance: Array
    log_evidence: Array


def fit_log_variance(
    features: Array, prior_mean: Array, squares: Array, row_df: Array
) -> LogVarianceFit:
    """Fit squared residuals (..., rows) on `features` (..., d, rows).

    The prior is γ ~ Normal(`prior_mean` (..., d), I), and `row_df` (rows,) is 1 − leverage. The
    leading axes broadcast. Features that are all 0 give the evidence for a constant variance.
    """
    variances = squares / row_df.clip(_MIN_ROW_DF)
    pooled = squares.sum(axis=-1, keepdims=True) / max(row_df.sum(), _MIN_ROW_DF)
    variances = variances / pooled.clip(np.finfo(float).tiny) + _MIN_RELATIVE_VARIANCE
    design = np.insert(features, 0, 1.0, axis=-2)
    prior_mean = np.insert(prior_mean, 0, 0.0, axis=-1)
    prior_precision = np.ones(design.shape[-2])
    prior_precision[0] = _MIN_ROW_DF  # flat, but invertible with no residual degrees of freedom
    batch_shape = np.broadcast_shapes(design.shape[:-2], variances.shape[:-1])
    mode = np.zeros((*batch_shape, len(prior_precision)))
    for _ in range(_MAX_ITERATIONS):
        log_variance = np.vecmat(mode, design)
        scaled = variances * np.exp(-log_variance) / _ERROR_DF
        fraction = scaled / (1 + scaled)
        slope = row_df * ((_ERROR_DF + 1) * fraction - 1) / 2
        curvature = row_df * (_ERROR_DF + 1) / 2 * fraction * (1 - fraction)
        gradient = np.matvec(design, slope) - prior_precision * (mode - prior_mean)
        hessian = (design * curvature[..., None, :]) @ design.mT + np.diag(prior_precision)
        covariance = np.linalg.inv(hessian)
        step = np.matvec(covariance, gradient)
        is_active = np.vecdot(step, gradient) > _DECREMENT_TOLERANCE
        if not is_active.any():
            break
        # Converged fits stay fixed, so that none depends on the others in its batch.
        length = np.maximum(np.abs(step).max(axis=-1) / _MAX_STEP, 1)
        mode += step * (is_active / length)[..., None]
    log_likelihood = -(log_variance + (_ERROR_DF + 1) * np.log1p(scaled)) @ row_df / 2
    penalty = (mode - prior_mean) ** 2 @ prior_precision + np.linalg.slogdet(hessian).logabsdet
    return LogVarianceFit(mode[..., 1:], covariance[..., 1:, 1:], log_likelihood - penalty / 2)
