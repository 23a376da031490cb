"""Jeffreys's test of a correlation, with a stretched beta prior (Ly, Verhagen and Wagenmakers).

For a sample correlation r of n pairs, and H(x) = 2F1(1/2, 1/2; n − 1/2; x)::

    LR(ρ) = (1 − ρ²)^((n−1)/2) (1 − ρr)^(3/2 − n) H((1 + ρr)/2) / H(1/2)

θ is Fisher's z, atanh ρ, and (ρ + 1)/2 ~ Beta(α, α) with α = 1 / rscale.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, override

import numpy as np
from scipy import special

from bayesfactor_py.errors import DataError
from bayesfactor_py.models.analysis import Draws
from bayesfactor_py.models.one_effect import EffectScale, LikelihoodPeak, LogBF
from bayesfactor_py.models.simple.base import SimpleTest
from bayesfactor_py.models.simple.informed import Distribution, select_prior
from bayesfactor_py.models.simple.priors import DefaultPrior, EffectPrior
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.quadrature import compute_log_integral
from bayesfactor_py.numerics.regions import Interval

MIN_PAIRS = 3
# 1 − |r| is a sum of squares, so this allows a few hundred rounding errors in each term.
_PERFECT_CORRELATION_TOLERANCE = 1e-27

# scipy's 2F1 overflows for a large third parameter c. Its series is then short, since the terms
# fall roughly as powers of 1/c.
_SERIES_THRESHOLD = 30
_SERIES_LOG_PRECISION = 80

# Euler's integrand decays exponentially on both sides of a plateau. The integration range extends
# _PLATEAU_MARGIN past the plateau and then until the integrand has fallen by e⁻²⁴. The step is less
# than half the integrand's minimum width.
_PLATEAU_MARGIN = 3
_TAIL_LOG_DROP = 24
_STEP_IN_WIDTHS = 0.45


def _compute_log_cosh(z: Array) -> Array:
    magnitude = np.abs(z)
    return magnitude + np.log1p(np.expm1(-2 * magnitude) / 2)


class FisherZ(EffectScale):
    """θ = atanh ρ."""

    bounds: ClassVar[Interval] = (-1.0, 1.0)

    @override
    def to_theta(self, effect: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.arctanh(effect)

    @override
    def to_effect(self, theta: Array) -> Array:
        return np.tanh(theta)

    @override
    def compute_log_jacobian(self, theta: Array) -> Array:
        return -2 * _compute_log_cosh(theta)


FISHER_Z = FisherZ()


class StretchedBetaPrior(DefaultPrior):
    """(ρ + 1)/2 ~ Beta(1/rscale, 1/rscale)."""

    report_template: ClassVar[str] = "a stretched beta prior of width {:.3g} on ρ"

    @override
    def compute_log_density(self, theta: Array) -> Array:
        return -2 / self.rscale * _compute_log_cosh(theta)


def build_rho_prior(rscale: float, distribution: Distribution = None) -> EffectPrior:
    """Build the prior on ρ: `distribution`, or the stretched beta if that is None."""
    return select_prior(StretchedBetaPrior(rscale), distribution, FISHER_Z)


def validate_pairs(pairs: Array) -> None:
    """Raise DataError if y and x, shape (2, n), have too few pairs or one is constant."""
    n = pairs.shape[1]
    if n < MIN_PAIRS:
        raise DataError(f"A correlation needs at least 3 complete pairs, but there are {n}.")
    is_varying = (pairs != pairs[:, :1]).any(axis=1)
    if not is_varying.all():
        constant_name = "x" if is_varying[0] else "y"
        raise DataError(f"{constant_name} is constant, so it has no correlation. Check it.")


class SampleCorrelation(NamedTuple):
    """r for n pairs, stored as 1 − r and 1 + r, which stay accurate as r approaches ±1."""

    n: int
    one_minus_r: float
    one_plus_r: float

    @classmethod
    def from_pairs(cls, pairs: Array) -> SampleCorrelation:
        """Compute the correlation of y and x, shape (2, n)."""
        validate_pairs(pairs)
        n = pairs.shape[1]
        centred = pairs - pairs[:, :1]
        centred /= np.abs(centred).max(axis=1, keepdims=True)  # prevents overflow and underflow
        centred -= centred.sum(axis=1, keepdims=True) / n
        y, x = (values / math.sqrt(values @ values) for values in centred)
        return cls(
            n,
            one_minus_r=_compute_half_squared_norm(y - x),
            one_plus_r=_compute_half_squared_norm(y + x),
        )

    @classmethod
    def from_fisher_z(cls, z: float, n: int) -> SampleCorrelation:
        """Construct the correlation from z = atanh r."""
        return cls(n, one_minus_r=2 * special.expit(-2 * z), one_plus_r=2 * special.expit(2 * z))

    @property
    def r(self) -> float:
        return (self.one_plus_r - self.one_minus_r) / 2

    @property
    def unexplained(self) -> float:
        """1 − r²."""
        return self.one_minus_r * self.one_plus_r


def _compute_half_squared_norm(vector: Array) -> float:
    half_squared_norm = float(vector @ vector) / 2
    return half_squared_norm if half_squared_norm > _PERFECT_CORRELATION_TOLERANCE else 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class PearsonTest(SimpleTest):
    """A sample correlation, zero-order or partial, and a prior on ρ."""

    symbol: ClassVar[str] = "rho"

    sample: SampleCorrelation
    description: tuple[str, ...] = ()

    @property
    @override
    def null_label(self) -> str:
        return "Null, rho = 0"

    @property
    @override
    def scale(self) -> EffectScale:
        return FISHER_Z

    @override
    def describe_direction(self, is_above: bool) -> str:
        return f"The correlation was {'positive' if is_above else 'negative'}"

    @override
    def format_notes(self) -> list[str]:
        return [*self.description, f"r = {self.sample.r:.3f}"]

    @override
    def has_same_data(self, other: PearsonTest) -> bool:
        return np.allclose(self.sample, other.sample, rtol=1e-9, atol=0)

    @override
    def estimate_peak(self) -> LikelihoodPeak:
        n, one_minus_r, one_plus_r = self.sample
        is_perfect = self.sample.unexplained == 0  # the likelihood then has no mode
        location = 0.0 if is_perfect else math.log(one_plus_r / one_minus_r) / 2
        return LikelihoodPeak(location, n**-0.5)

    @override
    def compute_log_ratio(self, theta: Array) -> Array:
        n, one_minus_r, one_plus_r = self.sample
        # The discrepancy is (1 − ρr) cosh θ, formed as a sum of two positive parts.
        with np.errstate(divide="ignore"):
            log_half_one_minus_r, log_half_one_plus_r = np.log([one_minus_r / 2, one_plus_r / 2])
        log_discrepancy = np.logaddexp(log_half_one_minus_r + theta, log_half_one_plus_r - theta)
        log_cosh = _compute_log_cosh(theta)
        argument = np.maximum(1 - np.exp(log_discrepancy - log_cosh) / 2, 0)  # (1 + ρr)/2
        h = _compute_hypergeometric(n - 0.5, np.append(argument, 0.5))
        log_h_ratio = np.log(h[:-1] / h[-1]).reshape(theta.shape)
        return np.asarray((1.5 - n) * log_discrepancy - log_cosh / 2 + log_h_ratio)

    @override
    def compute_log_bf(self, index: int) -> LogBF:
        is_regular = self.get_region(index) is None and self.sample.unexplained > 0
        if is_regular and isinstance(self.prior, StretchedBetaPrior):
            n = np.array([self.sample.n], float)
            unexplained = np.array([self.sample.unexplained])
            log_bf, error = compute_two_sided_log_bf(n, unexplained, self.prior.rscale)
            return LogBF(log_bf[0], error[0])
        return super().compute_log_bf(index)

    @override
    def sample_posterior(self, index: int, draw_count: int, rng: np.random.Generator) -> Draws:
        zeta = self.sample_theta(index, draw_count, rng)
        return Draws.from_columns({"rho": np.tanh(zeta), "zeta": zeta})


@dataclass(frozen=True, eq=False, kw_only=True)
class CorrelationTest(PearsonTest):
    """A zero-order correlation and, if known, the pairs (2, n) it was computed from."""

    kind: ClassVar[str] = "BFcorrelation, Jeffreys-beta*"
    effect_name: ClassVar[str] = "Correlation ρ"

    pairs: Array | None = None

    @property
    @override
    def name(self) -> str:
        return "correlation test"

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        if self.pairs is None:
            return super().get_sequential_steps()
        return "n", np.arange(MIN_PAIRS, self.sample.n + 1)

    @override
    def take_first_observations(self, count: int) -> CorrelationTest:
        if self.pairs is None:
            return self
        pairs = self.pairs[:, :count]
        return replace(
            self, sample=SampleCorrelation.from_pairs(pairs), pairs=pairs, description=()
        )


def _compute_hypergeometric(c: float, x: Array) -> Array:
    """Compute 2F1(1/2, 1/2; c; x), for x from 0 to 1."""
    if c < _SERIES_THRESHOLD:
        return np.asarray(special.hyp2f1(0.5, 0.5, c, x))
    k = np.arange(int(2 + _SERIES_LOG_PRECISION / math.log(c)))
    coefficients = np.r_[1, np.cumprod((k + 0.5) ** 2 / ((k + c) * (k + 1)))]
    return np.asarray(np.polyval(coefficients[::-1], x))


def compute_two_sided_log_bf(n: Array, unexplained: Array, rscale: float) -> tuple[Array, Array]:
    """Compute log Bayes factors and errors under the stretched beta, for vectors n and 1 − r².

    This is the closed form, with its 2F1 found by Euler's integral. With h = (n − 1)/2 and
    a = α + 1/2::

        BF = B(1/2, α + h) / B(1/2, α) · (1 − r²)^(a − h) · 2F1(a, a; a + h; r²)
    """
    alpha = 1 / rscale
    h = (n - 1) / 2
    a = alpha + 0.5

    def compute_log_integrand(log_g: Array) -> Array:
        g = np.exp(log_g)[:, None]
        return -a * np.log(1 / g + unexplained) - h * np.log1p(g)

    min_h = float(h.min())
    max_h = float(h.max())
    low = math.log(a / max_h) - _PLATEAU_MARGIN - _TAIL_LOG_DROP / a
    plateau_end = max(math.log(a / min_h), 0) - math.log(unexplained.min())
    high = plateau_end + _PLATEAU_MARGIN + _TAIL_LOG_DROP / min_h
    step = _STEP_IN_WIDTHS / math.sqrt(min(a, max_h) + 1)
    integral = compute_log_integral(compute_log_integrand, low, high, step=step)
    log_betas = special.betaln(0.5, alpha + h) - special.betaln(0.5, alpha) - special.betaln(a, h)
    return log_betas + (a - h) * np.log(unexplained) + integral.log_value, integral.error
