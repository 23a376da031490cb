"""Link functions, as the distributions whose CDFs map a linear predictor to a probability."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from bayesfactor_py.models.g_prior import LOG_ROOT_2PI
from bayesfactor_py.numerics.arrays import Array

_NORMAL_TAIL_DEGREE = 8  # its error is then below float32's rounding
_MIN_NORMAL_TAIL_U = 0.2  # x = 16, beyond which Φ(−x) underflows in float32


class Link(NamedTuple):
    """A symmetric, log-concave distribution. `curvature` is −(log density)''."""

    sd: float
    cdf: Callable[[Array], Array]
    log_cdf: Callable[[Array], Array]
    quantile: Callable[[Array], Array]
    quantile_from_log_odds: Callable[[Array], Array]
    log_density: Callable[[Array], Array]
    log_density_slope: Callable[[Array], Array]
    curvature: Callable[[Array], Array]

    def estimate_predictor(self, proportions: Array, trials: Array) -> Array:
        """Return the empirical logits or probits, which add half a success and half a failure."""
        return self.quantile((proportions * trials + 0.5) / (trials + 1))


@cache
def _fit_normal_tail() -> list[float]:
    """Fit Φ(−x) = exp(−x²/2) · u · p(u), with u = 1 / (1 + x/4). Return p, highest power first."""

    def compute_factor(u: Array) -> Array:
        return np.asarray(special.erfcx((4 / u - 4) / math.sqrt(2)) / (2 * u))

    series = Chebyshev.interpolate(compute_factor, _NORMAL_TAIL_DEGREE, (_MIN_NORMAL_TAIL_U, 1))
    return list(map(float, series.convert(kind=Polynomial).coef[::-1]))


def _compute_normal_cdf(z: Array) -> Array:
    """Compute `scipy.special.ndtr(z)`; in float32, by a series that takes a fifth of its time."""
    if np.result_type(z) != np.float32:
        return np.asarray(special.ndtr(z))
    u = 4 / (4 + np.abs(z))
    tail = np.zeros_like(u)
    for coefficient in _fit_normal_tail():
        tail += coefficient
        tail *= u
    tail *= np.exp(z * z / -2)
    return np.asarray(tail + (z > 0) * (1 - 2 * tail))


def _compute_logistic_cdf(z: Array) -> Array:
    """Compute `scipy.special.expit(z)` in a third of its time, with numpy's vectorised exp."""
    odds_against = np.negative(z)
    with np.errstate(over="ignore"):  # infinite odds are a probability of 0
        np.exp(odds_against, out=odds_against)
    odds_against += 1
    return np.reciprocal(odds_against, out=odds_against)


def _compute_logistic_log_cdf(z: Array) -> Array:
    """Compute `scipy.special.log_expit(z)` in a fifth of its time."""
    return np.asarray(np.minimum(z, 0) - np.log1p(np.exp(-np.abs(z))))


def _compute_logistic_log_density(z: Array) -> Array:
    distance = np.abs(z)
    return np.asarray(-distance - 2 * np.log1p(np.exp(-distance)))


def _compute_normal_quantile_from_log_odds(log_odds: Array) -> Array:
    """Compute Φ⁻¹(expit(`log_odds`)) from the smaller tail, without underflow."""
    log_tail = _compute_logistic_log_cdf(-np.abs(log_odds))
    return np.asarray(np.copysign(special.ndtri_exp(log_tail), log_odds))


LINKS = frozendict(
    {
        "probit": Link(
            sd=1.0,
            cdf=_compute_normal_cdf,
            log_cdf=special.log_ndtr,
            quantile=special.ndtri,
            quantile_from_log_odds=_compute_normal_quantile_from_log_odds,
            log_density=lambda z: -z * z / 2 - LOG_ROOT_2PI,
            log_density_slope=np.negative,
            curvature=np.ones_like,
        ),
        "logit": Link(
            sd=math.pi / math.sqrt(3),
            cdf=_compute_logistic_cdf,
            log_cdf=_compute_logistic_log_cdf,
            quantile=special.logit,
            quantile_from_log_odds=np.positive,
            log_density=_compute_logistic_log_density,
            log_density_slope=lambda z: -np.tanh(z / 2),
            curvature=lambda z: 2 * special.expit(z) * special.expit(-z),
        ),
    }
)
