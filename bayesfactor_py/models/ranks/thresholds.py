"""Approximate locations of the latent values given their order, used only to position grids.

Values are pooled into chunks, and the boundaries between chunks are fitted as the thresholds of an
ordered probit model. Its log likelihood is concave and its Hessian is tridiagonal.
"""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from bayesfactor_py.models.g_prior import LOG_ROOT_2PI
from bayesfactor_py.numerics.arrays import Array, Ints

_MAX_NEWTON_STEPS = 100
_NEWTON_TOLERANCE = 0.1  # the squared length of Newton's step, in SDs of the thresholds
_MAX_SHRINKAGE = 0.8  # of a chunk's width in one step, which keeps the thresholds ordered
_MAX_STEP_LENGTH = 2.0  # far from the means the likelihood is flat, and Newton's step overshoots
_RIDGE = 0.01  # a threshold between separated samples has zero curvature
_INFINITE_BOUND = 1e3  # a finite substitute for an infinite bound

# A threshold's range is _MARGIN_IN_SDS of its SDs, plus _MARGIN_IN_SPACINGS mean spacings for the
# adjacent value. Together they exclude less than about 1e-7 of the probability.
_MARGIN_IN_SDS = 5.3
_MARGIN_IN_SPACINGS = 12
_SINGLE_VALUE_MARGIN = 5.7  # in SDs of an unconstrained normal value, for a tail mass of 1e-8


class LatentThresholds(NamedTuple):
    """For each δ (rows), the chunk boundaries, from the lower bound to infinity.

    Attributes
    ----------
    location, low, high : ndarray, shape (δ, chunks + 1)
        Each threshold, and the range that contains it and the adjacent values.
    sd : ndarray, shape (δ, chunks + 1)
        The standard deviation of each threshold.
    slope : ndarray, shape (δ, chunks + 1)
        The derivative, by a threshold, of the log probability of the values below it.
    conditional_precision : ndarray, shape (δ, chunks + 1)
        The precision of a threshold, given the next.
    max_density : ndarray, shape (δ, chunks)
        The maximum number of values per unit length, within each chunk.
    """

    location: Array
    low: Array
    high: Array
    sd: Array
    slope: Array
    conditional_precision: Array
    max_density: Array


def fit_thresholds(counts: Ints, means: Array, lower_bound: float) -> LatentThresholds:
    """Fit the thresholds by Newton's method, from `counts` (chunks, 2) and `means` (2, δ)."""
    weights = counts.T[:, None, :].astype(float)
    location = _initialise_thresholds(counts, means, lower_bound)
    for _ in range(_MAX_NEWTON_STEPS):
        z = location - means[..., None]
        log_mass = _compute_log_mass(z[..., :-1], z[..., 1:])
        lower_density = _compute_truncated_density(z[..., :-1], log_mass)
        upper_density = _compute_truncated_density(z[..., 1:], log_mass)
        lower_slope = (weights * upper_density).sum(axis=0)[:, :-1]
        upper_slope = (weights * lower_density).sum(axis=0)[:, 1:]
        diagonal = (weights * upper_density * (upper_density + z[..., 1:])).sum(axis=0)[
            :, :-1
        ] + _RIDGE
        diagonal += (weights * lower_density * (lower_density - z[..., :-1])).sum(axis=0)[:, 1:]
        off_diagonal = -(weights * lower_density * upper_density).sum(axis=0)[
            :, 1:
        ]  # 0 for the last, open chunk
        gradient = lower_slope - upper_slope
        step = _solve_tridiagonal(diagonal, off_diagonal, gradient)
        if (step * gradient).sum(axis=1).max() < _NEWTON_TOLERANCE:
            break
        location[:, 1:-1] += _compute_step_fraction(location, step) * step

    conditional_precision = _compute_pivots(diagonal, off_diagonal)
    backward_pivots = _compute_pivots(diagonal[:, ::-1], np.roll(off_diagonal, 1, axis=1)[:, ::-1])[
        :, ::-1
    ]
    sd = (conditional_precision + backward_pivots - diagonal) ** -0.5
    slope = np.minimum(lower_slope, upper_slope)
    margin = _pad_ends(_MARGIN_IN_SDS * sd + _MARGIN_IN_SPACINGS / (slope + _RIDGE))
    min_value, max_value = _compute_value_range(location, counts, means, lower_bound)
    # The thresholds are ordered, so each one's range also bounds those of its neighbours.
    low = np.maximum.accumulate(np.clip(location - margin, min_value, max_value), axis=1)
    high = np.minimum.accumulate(np.clip(location + margin, min_value, max_value)[:, ::-1], axis=1)[
        :, ::-1
    ]
    peak_density = _compute_truncated_density(np.clip(0, z[..., :-1], z[..., 1:]), log_mass)
    return LatentThresholds(
        location=location,
        low=low,
        high=high,
        sd=_pad_ends(sd, np.inf),
        slope=_pad_ends(slope),
        conditional_precision=_pad_ends(conditional_precision),
        max_density=(weights * peak_density).sum(axis=0),
    )


def _initialise_thresholds(counts: Ints, means: Array, lower_bound: float) -> Array:
    """Return the quantiles at δ = 0."""
    cumulative_fraction = np.r_[0, counts.sum(axis=1).cumsum()] / counts.sum()
    mass_below_bound = special.ndtr(lower_bound)
    thresholds = np.clip(
        special.ndtri(mass_below_bound + (1 - mass_below_bound) * cumulative_fraction),
        -_INFINITE_BOUND,
        _INFINITE_BOUND,
    )
    return np.tile(thresholds, (means.shape[1], 1))


def _compute_log_mass(low: Array, high: Array) -> Array:
    """Compute the standard normal log mass from `low` to `high`, in the accurate lower tail."""
    log_upper_cdf = special.log_ndtr(np.minimum(high, -low))
    log_lower_cdf = special.log_ndtr(np.minimum(low, -high))
    return np.asarray(log_upper_cdf + np.log(-np.expm1(log_lower_cdf - log_upper_cdf)))


def _compute_truncated_density(z: Array, log_mass: Array) -> Array:
    return np.exp(-z * z / 2 - LOG_ROOT_2PI - log_mass)


def _solve_tridiagonal(diagonal: Array, off_diagonal: Array, right_hand_side: Array) -> Array:
    """Solve the tridiagonal systems of all δ as one block-diagonal system."""
    _, _, solution, _ = lapack.dptsv(
        diagonal.ravel(), off_diagonal.ravel()[:-1], right_hand_side.ravel()
    )
    return np.asarray(solution).reshape(right_hand_side.shape)


def _compute_pivots(diagonal: Array, off_diagonal: Array) -> Array:
    pivots, _, _ = lapack.dpttrf(diagonal.ravel(), off_diagonal.ravel()[:-1])
    return np.asarray(pivots).reshape(diagonal.shape)


def _compute_step_fraction(location: Array, step: Array) -> Array:
    """Compute the fraction of the Newton step to take, shape (δ, 1)."""
    shrinkage = (-np.diff(_pad_ends(step)) / np.diff(location)).max(axis=1, keepdims=True)
    length = np.abs(step).max(axis=1, keepdims=True)
    excess: Array = np.maximum(shrinkage / _MAX_SHRINKAGE, length / _MAX_STEP_LENGTH)
    return 1 / excess.clip(min=1)


def _pad_ends(inner: Array, value: float = 0.0) -> Array:
    padded = np.full((len(inner), inner.shape[1] + 2), value)
    padded[:, 1:-1] = inner
    return padded


def _compute_value_range(
    location: Array, counts: Ints, means: Array, lower_bound: float
) -> tuple[Array, Array]:
    """Compute the range of all the values, shape (δ, 1) each."""
    margin = np.sqrt(_SINGLE_VALUE_MARGIN**2 + 2 * np.log(counts.sum()))
    min_value = np.minimum(location[:, 1], means[counts[0] > 0].min(axis=0)) - margin
    max_value = np.maximum(location[:, -2], means[counts[-1] > 0].max(axis=0)) + margin
    return np.maximum(min_value, lower_bound)[:, None], max_value[:, None]
