"""Shrink an estimated covariance to what the number of subjects supports.

With few subjects for each score, the estimate has directions of spuriously low variance, in which
chance differences would count as strong evidence. The scores are on a basis whose every column lies
in one error stratum.
"""

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints

# A regression's residual variance is raised by this many times its predictors over its residual df.
# Its prediction error has 1; the rest allows for the error of that variance.
_OVERFIT_PENALTY = 2.0
_MIN_RESIDUAL_DF = 0.05  # keeps the residual variance of a saturated regression finite


def shrink_to_pooled_shape(covariances: Array, pooled: Array, df: Array, stratum: Ints) -> Array:
    """Average each class's `covariances` (classes, m, m) with `pooled`, in the ratio `df` : m.

    Each class keeps its total variance in each `stratum` (m,).
    """
    is_same_stratum = stratum[:, None] == stratum
    totals = np.einsum("cii->ci", covariances) @ is_same_stratum
    sd_ratios = np.sqrt(totals / (pooled.diagonal() @ is_same_stratum))
    targets = sd_ratios[:, :, None] * pooled * sd_ratios[:, None]
    weights = (df / (df + len(stratum)))[:, None, None]
    return np.asarray(weights * covariances + (1 - weights) * targets)


def shrink_cross_covariances(
    covariance: Array, scatter: Array, ridge: Array, df: float, stratum: Ints
) -> Array:
    """Scale the blocks of `covariance` (m, m) that link each `stratum` (m,) to the others.

    A model that omits a term uses its scores as covariates for the other strata. An inverse-Wishart
    prior expects them to explain nearly everything, and so overfits that regression.

    `scatter` has the scores' sums of squares and products, on `df` degrees of freedom, and `ridge`
    (m,) is the prior's addition to its diagonal.
    """
    factors = np.ones(stratum.max() + 1)
    for index, size in enumerate(np.bincount(stratum)):
        if 2 * size >= len(stratum):  # the regressions of the smaller strata decide its links
            continue
        own, other = np.flatnonzero(stratum == index), np.flatnonzero(stratum != index)
        cross = covariance[np.ix_(other, own)]
        slopes = np.linalg.solve(covariance[np.ix_(other, other)], cross)
        fitted_fraction = np.vdot(cross, slopes) / covariance.diagonal()[own].sum()
        supported_fraction = _estimate_explained_fraction(scatter, ridge, df, own, other)
        if fitted_fraction > supported_fraction:
            factors[index] = np.sqrt(supported_fraction / fitted_fraction)
    by_score = factors[stratum]
    return covariance * np.where(stratum[:, None] == stratum, 1, np.outer(by_score, by_score))


def _estimate_explained_fraction(
    scatter: Array, ridge: Array, df: float, own: Ints, other: Ints
) -> float:
    """Return a cautious R² for the ridge regression of the scores `own` on the scores `other`."""
    gram, cross = scatter[np.ix_(other, other)], scatter[np.ix_(other, own)]
    inverse = np.linalg.inv(gram + np.diag(ridge[other]))
    slopes, hat = inverse @ cross, inverse @ gram
    total_squares = scatter.diagonal()[own].sum() + np.finfo(float).tiny
    residual_squares = max(total_squares - np.vdot(slopes, 2 * cross - gram @ slopes), 0)
    residual_df = max(df - 2 * hat.trace() + np.vdot(hat, hat.T), _MIN_RESIDUAL_DF)
    inflation = df / residual_df * (1 + _OVERFIT_PENALTY * hat.trace() / residual_df)
    return max(1 - float(inflation * residual_squares / total_squares), 0.0)
