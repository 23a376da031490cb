"""How far the variances of K groups depart from equality, from their sums of squares.

The evidence is that for variances K·ρₖ·σ², with ρ ~ Dirichlet(α), against one variance. Such
variances are independent Gamma(α, b) with p(b) ∝ 1/b, so given b each integrates to a Bessel
function, and one integral over b is left.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesfactor_py.models.assumptions.choice import (
    MIN_BAYES_FACTOR,
    MIN_SE_RATIO,
    Assumption,
    Departure,
)
from bayesfactor_py.models.covariance.priors import CLASS_CONCENTRATION
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.quadrature import compute_log_integral

_LOG_SCALE_RANGE = (-12.0, 16.0)  # of b over the pooled variance; the right tail is the longer
_STEP = 0.5
_TOLERANCE = 1e-3  # like that of the Bessel function's expansion; ample for a choice
# A small group seldom shows that its variance is larger, and that is where pooling misleads most.
# So below this many df of Welch's, the threshold falls in proportion. At the smallest fraction,
# data with equal variances pass it in about 5% of studies.
_AMPLE_DF = 11
_MIN_THRESHOLD_FRACTION = 0.5


def describe_equal_variances(group_name: str) -> Assumption:
    """Return the words for the assumption that each `group_name` has the same variance."""
    return Assumption(
        name="equal variances",
        argument="equal_var",
        classical_value=True,
        classical="one variance",
        relaxed=f"a separate variance for each {group_name}",
        size_name="largest SD / smallest SD",
    )


def measure_heterogeneity(
    squares: Array, df: Array, sizes: Array, contrasts: Sequence[Array]
) -> Departure:
    """Measure how the variances of groups differ, from their `squares` (groups, k) and `df`.

    `sizes` (groups,) count the scores in the groups' means. Each of `contrasts` (groups, columns)
    is a term, and stands for every combination of its columns.
    A constant group must have the squares of `fill_constant_squares`.
    """
    has_df = (squares > 0) & (df[:, None] > 0)
    df = df[:, None] * has_df
    pooled = (squares * has_df).sum(axis=0) / df.sum(axis=0).clip(np.finfo(float).eps)
    variances = np.divide(squares, df * pooled, np.ones_like(squares), where=has_df)

    variance_ratio = np.ones(squares.shape[1])
    threshold = np.full(squares.shape[1], MIN_BAYES_FACTOR)
    for columns in contrasts:
        basis = np.linalg.qr(columns / np.sqrt(sizes)[:, None]).Q
        eigenvalues = np.linalg.eigvalsh(basis.T * variances.T[:, None] @ basis)
        variance_ratio = np.max([variance_ratio, eigenvalues[:, -1], 1 / eigenvalues[:, 0]], axis=0)
        shares = (basis**2).sum(axis=1)[:, None] * variances
        welch_df = shares.sum(axis=0) ** 2 / (shares**2 / np.maximum(df, 1)).sum(axis=0)
        is_understated = eigenvalues.mean(axis=1) > MIN_SE_RATIO**2
        fraction = np.where(is_understated, welch_df / _AMPLE_DF, 1).clip(_MIN_THRESHOLD_FRACTION)
        threshold = np.minimum(threshold, fraction * MIN_BAYES_FACTOR)
    sd_ratio = np.sqrt(variances.max(axis=0) / variances.min(axis=0))
    return Departure(
        compute_variance_log_bf(squares, df), sd_ratio, np.sqrt(variance_ratio), threshold
    )


def compute_variance_log_bf(squares: Array, df: Array) -> Array:
    """Return the evidence (k,) for unequal variances, from `squares` and `df` (groups, k).

    A group with no degrees of freedom is left out.
    """
    has_df = df > 0
    total_df = np.maximum(df.sum(axis=0), np.finfo(float).eps)
    pooled_variance = np.where(has_df, squares, 0).sum(axis=0) / total_df
    half_squares = np.where(has_df, squares, 1) / np.where(has_df, 2 * pooled_variance, 1)
    order = CLASS_CONCENTRATION - df / 2
    log_constant = math.log(2) - math.lgamma(CLASS_CONCENTRATION) + order / 2 * np.log(half_squares)

    def compute_log_likelihood(log_scale: Array) -> Array:
        log_scale = log_scale[:, None, None]
        log_bessel = _compute_log_bessel(order, 2 * np.sqrt(half_squares * np.exp(-log_scale)))
        log_factors = log_constant + (order / 2 - CLASS_CONCENTRATION) * log_scale + log_bessel
        return np.asarray((log_factors * has_df).sum(axis=1) - log_scale[:, 0] ** 2 * is_empty)

    is_empty = ~has_df.any(axis=0)  # any integrable function will do for these
    integral = compute_log_integral(
        compute_log_likelihood, *_LOG_SCALE_RANGE, step=_STEP, tolerance=_TOLERANCE
    )
    log_null = special.gammaln(total_df / 2) - total_df / 2 * np.log(total_df / 2)
    return np.where(has_df.sum(axis=0) > 1, integral.log_value - log_null, 0.0)


def _compute_log_bessel(order: Array, x: Array) -> Array:
    """Compute log K by two terms of Debye's expansion. scipy's K overflows at large orders."""
    radius = np.hypot(order, x)
    correction = (5 * (order / radius) ** 2 - 3) / (24 * np.maximum(radius, 1))
    return np.asarray(
        np.log(np.pi / (2 * radius)) / 2 - radius + order * np.arcsinh(order / x) + correction
    )
