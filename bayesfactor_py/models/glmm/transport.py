"""A map from near-normal variables z to the whitened shared parameters y.

The Laplace approximation whitens the parameters, which leaves small errors in each one's mean,
scale and skewness. Over hundreds of crossed effects they add up, so this map removes them::

    y = M · (exp(scale_slopes · h) · skew(z)) + shift · [1, h]

h holds functions of the hyperparameters. M is diagonal among the crossed parameters, and has full
columns for the dense ones. Draws are on the last two axes (2, n), as antithetic pairs.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfactor_py.models.g_prior import LOG_ROOT_2PI
from bayesfactor_py.numerics.arrays import Array

# Degrees of freedom of the dense axes' multivariate t, since their posterior may have exponential
# tails. Their number is added, so that the t stays near the normal in high dimensions.
_DF = 10.0
# Under separation the tails are far heavier, and only this fraction of their number is added.
_HEAVY_TAILED_DF = 4.0
_HEAVY_TAILED_DF_PER_AXIS = 0.3
# A sinh transform lengthens the tails of the crossed axes. Its strength is set to add about this
# variance to the weights, whatever their number.
_SINH_VARIANCE = 0.03
_HEAVY_TAILED_SINH_VARIANCE = 0.4
# skew(z) = z + a·z²/2 + a²·z³/4 + …, which is the Wilson–Hilferty series for the log of a gamma
# variable. Its linear part keeps it unbounded on both sides.
_LINEAR_FRACTION = 1 / 3
_MIN_RATE = 1e-8  # avoids 0/0 where there is no skew
_MAX_EXPONENT = 30.0  # beyond it the map continues as a line, so that no draw overflows
_MAX_LOG_SCALE = 1.0  # bounds the extrapolation of `scale_slopes`


@dataclass(frozen=True, eq=False)
class SharedTransport:
    """The map for q shared parameters, of which the last p are dense, given H features h.

    Attributes
    ----------
    crossed_scale : ndarray, shape (q − p,)
    dense_columns : ndarray, shape (q, p)
        These two make up M.
    shift : ndarray, shape (q, 1 + H)
    scale_slopes : ndarray, shape (q, H)
    skew : ndarray, shape (q,)
        Each axis's a, which is about a third of its skewness.
    """

    crossed_scale: Array
    dense_columns: Array
    shift: Array
    scale_slopes: Array
    skew: Array

    @classmethod
    def from_dimensions(
        cls, crossed_count: int, dense_count: int, feature_count: int
    ) -> SharedTransport:
        """Return the identity."""
        count = crossed_count + dense_count
        return cls(
            crossed_scale=np.ones(crossed_count),
            dense_columns=np.eye(count, dense_count, -crossed_count),
            shift=np.zeros((count, 1 + feature_count)),
            scale_slopes=np.zeros((count, feature_count)),
            skew=np.zeros(count),
        )

    @property
    def crossed_count(self) -> int:
        return len(self.crossed_scale)

    def multiply_columns(self, values: Array) -> Array:
        """Return M times `values` (q, k)."""
        crossed, dense = np.split(values, [self.crossed_count])
        product = self.dense_columns @ dense
        product[: self.crossed_count] += self.crossed_scale[:, None] * crossed
        return product

    def transform_draws(self, z: Array, features: Array) -> tuple[Array, Array]:
        """Return y (q, 2, n) and the log Jacobian (2, n), at `features` (H, n)."""
        scale = self._compute_scale(features)
        skewed, slope, _ = apply_skew(z, self.skew[:, None, None])
        y = self.multiply_columns((scale * skewed).reshape(len(z), -1)).reshape(z.shape)
        y += (self.shift[:, :1] + self.shift[:, 1:] @ features)[:, None]
        log_determinant = np.linalg.slogdet(self.dense_columns[self.crossed_count :]).logabsdet
        log_determinant += np.log(self.crossed_scale).sum()
        return y, np.log(scale * slope).sum(axis=0) + log_determinant

    def pull_gradient(self, gradient: Array, z: Array, features: Array) -> Array:
        """Convert the `gradient` of the log density of y to that of the log density of z."""
        crossed = self.crossed_scale[:, None, None] * gradient[: self.crossed_count]
        unmixed = np.vstack([crossed, np.tensordot(self.dense_columns.T, gradient, 1)])
        _, slope, log_slope_gradient = apply_skew(z, self.skew[:, None, None])
        return unmixed * self._compute_scale(features) * slope + log_slope_gradient

    def _compute_scale(self, features: Array) -> Array:
        log_scale = (self.scale_slopes @ features).clip(-_MAX_LOG_SCALE, _MAX_LOG_SCALE)
        return np.exp(log_scale)[:, None]


def sample_antithetic_pairs(
    crossed: Array, dense: Array, radius: Array, *, is_heavy_tailed: bool
) -> tuple[Array, Array, Array]:
    """Map uniform `crossed`, `dense` (axes, n) and `radius` (n,) to z (q, 2, n).

    Also return −log density (n,), and the standard normal density over that density.
    """
    dense_count = len(dense)
    df = _DF + dense_count
    if is_heavy_tailed:
        df = _HEAVY_TAILED_DF + _HEAVY_TAILED_DF_PER_AXIS * dense_count
    dense_z = special.ndtri(dense) * np.sqrt(df / special.chdtri(df, radius))
    log_volume = (df + dense_count) / 2 * np.log1p((dense_z**2).sum(axis=0) / df)
    log_volume += dense_count / 2 * math.log(df * math.pi) + math.lgamma(df / 2)
    log_volume -= math.lgamma((df + dense_count) / 2)

    normal = special.ndtri(crossed)
    variance = _HEAVY_TAILED_SINH_VARIANCE if is_heavy_tailed else _SINH_VARIANCE
    stretch = (variance / max(len(crossed), 1)) ** 0.25
    log_volume += (normal**2 / 2 + LOG_ROOT_2PI + np.log(np.cosh(stretch * normal))).sum(axis=0)
    z = np.vstack([np.sinh(stretch * normal) / stretch, dense_z])
    control = np.exp(log_volume - (z**2).sum(axis=0) / 2 - len(z) * LOG_ROOT_2PI)
    return np.stack([z, -z], axis=1), log_volume, control


def apply_skew(z: Array, skew: Array) -> tuple[Array, Array, Array]:
    """Return the skewed `z`, its derivative, and the derivative of that one's logarithm."""
    rate = skew / (1 - _LINEAR_FRACTION)
    rate = np.where(np.abs(rate) < _MIN_RATE, _MIN_RATE, rate)
    exponent = np.minimum(rate * z, _MAX_EXPONENT)
    growth = np.expm1(exponent)
    curved_slope = (1 - _LINEAR_FRACTION) * (1 + growth)
    slope = _LINEAR_FRACTION + curved_slope
    curved = (1 - _LINEAR_FRACTION) * growth / rate + curved_slope * (z - exponent / rate)
    return _LINEAR_FRACTION * z + curved, slope, rate * curved_slope / slope
