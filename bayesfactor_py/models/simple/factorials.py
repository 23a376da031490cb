"""Rising factorials Γ(y + α)/Γ(α), of which the Bayes factors of counts are products.

With large counts their logs are huge and nearly cancel. So each log Γ(y + α) is split into
y log y − y, which add up to half a deviance, and a small remainder.
"""

import numpy as np
from scipy import special

from bayesfactor_py.models.g_prior import LOG_ROOT_2PI
from bayesfactor_py.numerics.arrays import Array

ROUNDING_ERROR = 1e-9
"""The formulas are exact, and this covers the rounding of their sums."""

_STIRLING_THRESHOLD = 1e3  # above this, the first omitted term of Stirling's series is below 3e-12

# Stirling's series in 1/x², highest power first. From x = 10 its error is below 2e-14.
_STIRLING_COEFFICIENTS = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_MIN_SERIES_ARGUMENT = 10.0
_MAX_LOG_ALPHA = 200.0  # beyond this, Γ(y + α)/Γ(α) equals α^y to rounding error


def compute_log_gamma_remainder(y: Array, alpha: Array | float) -> Array:
    """Compute log Γ(y + α) − (y log y − y)."""
    total = y + alpha
    direct = special.gammaln(total) - special.xlogy(y, y) + y
    if y.max() < _STIRLING_THRESHOLD:
        return np.asarray(direct)
    series = (alpha - 0.5) * np.log(total) + y * np.log1p(alpha / np.maximum(y, 1)) - alpha
    return np.where(y < _STIRLING_THRESHOLD, direct, series + LOG_ROOT_2PI + 1 / (12 * total))


def compute_log_rising_remainder(y: Array, alpha: Array | float) -> Array:
    """Compute log(Γ(y + α)/Γ(α)) − (y log y − y)."""
    return compute_log_rising_remainder_from_log(y, np.log(np.atleast_1d(alpha)))


def compute_log_rising_remainder_from_log(y: Array, log_alpha: Array) -> Array:
    """Compute `compute_log_rising_remainder` from log α, since α itself may overflow.

    No term is much larger than min(y, α), so nothing cancels however large the other one is.
    """
    clipped_log_alpha = np.minimum(log_alpha, _MAX_LOG_ALPHA)
    alpha = np.exp(clipped_log_alpha)
    result = (alpha - 0.5) * np.log1p(y / alpha)
    result += y * (np.log1p(alpha / np.where(y > 0, y, 1)) + (log_alpha - clipped_log_alpha))
    result += _compute_stirling_error(y + alpha) - _compute_stirling_error(alpha)
    return np.asarray(result)


def _compute_stirling_error(x: Array) -> Array:
    """Compute log Γ(x) − ((x − ½) log x − x + ½ log 2π)."""
    inverse = 1 / np.maximum(x, _MIN_SERIES_ARGUMENT)
    inverse_squared = inverse * inverse
    error = np.full_like(inverse, _STIRLING_COEFFICIENTS[0])
    for coefficient in _STIRLING_COEFFICIENTS[1:]:
        error *= inverse_squared
        error += coefficient
    error *= inverse
    is_small = x < _MIN_SERIES_ARGUMENT
    small = x[is_small]
    error[is_small] = special.gammaln(small) - (small - 0.5) * np.log(small) + small - LOG_ROOT_2PI
    return error


def compute_half_deviance(counts: Array, expected: Array) -> float:
    """Compute Σ y log(y / expected), where `counts` y and `expected` have the same total."""
    residuals = counts - expected
    return float((special.xlog1py(counts, residuals / expected) - residuals).sum())
