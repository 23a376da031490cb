"""The likelihood of an effect size δ, given t statistics.

For a statistic t with ν degrees of freedom and an effective sample size n, let m = ν + 1 and
a = t / √(ν + t²). The noncentral t likelihood ratio against δ = 0 is::

    LR(δ) = exp(−nδ²/2) K(aδ√n) / K(0),        K(x) = ∫ q^(m−1) exp(−q²/2 + xq) dq

where q is proportional to 1/σ. scipy's noncentral t is inaccurate in the tails that one-sided tests
need, so log K is computed here: Laplace's approximation over log q, plus a correction that is
smooth in the mode Q and is approximated by a short Chebyshev series.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.chebyshev import chebval

from bayesfactor_py.models.one_effect import LikelihoodPeak
from bayesfactor_py.numerics import chebyshev
from bayesfactor_py.numerics.arrays import Array, iter_batches
from bayesfactor_py.numerics.inverse_cdf import compute_quantiles

# log q is evaluated at 3 sinh(step) standard deviations from its mode. Its right tail decays doubly
# exponentially and its left only as q^m, so the nodes run from 74 below the mode to 8 above.
_STEPS: Array = np.linspace(-3.9, 1.74, 64)
_DEVIATIONS = 3 * np.sinh(_STEPS)
_WEIGHTS = np.cosh(_STEPS)
# Sampling needs a narrower range than integration.
_SAMPLING_DEVIATIONS = 3 * np.sinh(np.linspace(-3.2, 1.5, 64))[:, None]

# The correction is O(1/m), as is the number of extra terms needed for an accuracy of 1e-10.
_MIN_TERMS = 8
_TERMS_TIMES_M = 80

_ARRAYS_PER_RATIO = 16  # temporaries, for sizing batches
_ARRAYS_PER_DRAW = 8


@dataclass(frozen=True, eq=False)
class TLikelihood:
    """Independent t statistics that share δ. Each array has the shape (studies,)."""

    t: Array
    n: Array
    df: Array

    @classmethod
    def from_statistic(cls, t: float, n: float, df: float) -> TLikelihood:
        """Return the likelihood from a single statistic."""
        columns = np.array([[t], [n], [df]], float)
        return cls(columns[0], columns[1], columns[2])

    def __len__(self) -> int:
        return len(self.t)

    def take_first_studies(self, count: int) -> TLikelihood:
        """Return the likelihood of the first `count` studies."""
        return TLikelihood(self.t[:count], self.n[:count], self.df[:count])

    def has_same_data(self, other: TLikelihood) -> bool:
        """Return whether both hold the same statistics, in any order and up to rounding."""
        if len(self) != len(other):
            return False
        statistics = sorted(zip(self.df, self.n, self.t, strict=True))
        other_statistics = sorted(zip(other.df, other.n, other.t, strict=True))
        return np.allclose(statistics, other_statistics, rtol=1e-9, atol=1e-12)

    def estimate_peak(self) -> LikelihoodPeak:
        """Return the fixed-effect estimate of δ, and its standard error."""
        effect = self.t / np.sqrt(self.n)
        precision = 1 / (1 / self.n + effect**2 / (2 * self.df))
        total = precision.sum()
        return LikelihoodPeak(float(effect @ precision / total), float(total**-0.5))

    def compute_log_ratio(self, delta: Array) -> Array:
        """Compute log LR, for δ of any shape."""
        delta_and_null = np.append(delta, 0.0)
        total = np.zeros(delta_and_null.size)
        for studies in iter_batches(len(self), _ARRAYS_PER_RATIO * delta_and_null.size):
            total += self._compute_log_likelihood(studies, delta_and_null).sum(axis=0)
        return (total[:-1] - total[-1]).reshape(delta.shape)

    def compute_study_log_ratios(self, delta: Array) -> Array:
        """Compute each study's log LR, shape (studies, δ), for a vector `delta`."""
        values = self._compute_log_likelihood(slice(None), np.append(delta, 0.0))
        return values[:, :-1] - values[:, -1:]

    def compute_random_effects_log_likelihood(self, mean: Array, tau: Array) -> Array:
        """Compute the log likelihood, up to a constant, if each study's δ is N(`mean`, `tau`²).

        With s² = 1 + nτ², t/s is noncentral t with the noncentrality √n·mean/s. `tau` broadcasts to
        the shape of `mean`.
        """
        tau_squared = np.broadcast_to(tau**2, mean.shape).ravel()
        total = np.zeros(mean.size)
        for studies in iter_batches(len(self), _ARRAYS_PER_RATIO * mean.size):
            variance = 1 + self.n[studies, None] * tau_squared
            df = self.df[studies, None]
            log_kernel = np.log1p(self.t[studies, None] ** 2 / (variance * df))
            values = self._compute_log_likelihood(studies, mean.ravel(), np.sqrt(variance))
            total += (values - ((df + 1) * log_kernel + np.log(variance)) / 2).sum(axis=0)
        return total.reshape(mean.shape)

    def _compute_log_likelihood(
        self, studies: slice, delta: Array, divisor: Array | float = 1.0
    ) -> Array:
        """Compute log(exp(−nδ²/2) K(x)) up to a constant, shape (studies, δ).

        t and the noncentrality are first divided by `divisor`.
        """
        t = self.t[studies, None] / divisor
        df = self.df[studies, None]
        m = df + 1
        total_ss = df + t * t
        noncentrality = np.sqrt(self.n[studies, None]) / divisor * delta
        x = t / np.sqrt(total_ss) * noncentrality
        mode, log_relative_mode = _compute_q_mode(x, m)
        # This is xQ − nδ². For x > 0 the two nearly cancel, so the difference is formed exactly.
        exponent = np.where(
            x > 0,
            x * m / mode - df / total_ss * noncentrality**2,
            x * mode - noncentrality**2,
        )
        laplace = (exponent - np.log(m + mode * mode)) / 2 + m * log_relative_mode
        series = self._laplace_correction[:, studies]
        return np.asarray(laplace + chebval(np.tanh(log_relative_mode), series, tensor=False))

    @cached_property
    def _laplace_correction(self) -> Array:
        """The error of Laplace's approximation to log K, as Chebyshev series in (Q² − m)/(Q² + m).

        The shape is (terms, studies, 1).
        """
        # One series then serves all studies.
        has_equal_df = len(self) > 1 and self.df.min() == self.df.max()
        m = (self.df[:1] if has_equal_df else self.df)[:, None] + 1
        nodes, fit_matrix = chebyshev.build_nodes_and_fit_matrix(
            _MIN_TERMS + int(_TERMS_TIMES_M / m.min())
        )
        mode = np.sqrt(m * (1 + nodes) / (1 - nodes))
        _, log_integrand = _evaluate_around_mode(_DEVIATIONS, mode[..., None], m[..., None])
        integral = np.exp(log_integrand) @ _WEIGHTS
        series = (fit_matrix @ np.log(integral).T)[..., None]
        return series.repeat(len(self), axis=1) if has_equal_df else series

    def sample_variance(
        self, delta: Array, sample_sd: Array | float, rng: np.random.Generator
    ) -> Array:
        """Sample σ² given `delta`, for one study or, with equal df, one study per draw."""
        t = self.t
        n = self.n
        df = self.df[0]
        total_ss = df + t * t
        mode, _ = _compute_q_mode(t / np.sqrt(total_ss) * np.sqrt(n) * delta, df + 1)
        q = np.empty(len(delta))
        for batch_slice in iter_batches(len(delta), _ARRAYS_PER_DRAW * len(_SAMPLING_DEVIATIONS)):
            log_q, log_density = _evaluate_around_mode(
                _SAMPLING_DEVIATIONS, mode[batch_slice], df + 1
            )
            levels = rng.random(size=(log_q.shape[1],))
            q[batch_slice] = mode[batch_slice] * np.exp(
                compute_quantiles(log_q, log_density, levels)
            )
        return np.asarray(total_ss * (sample_sd / q) ** 2)


def _compute_q_mode(x: Array, m: Array | float) -> tuple[Array, Array]:
    """Compute the mode Q of q^m exp(−q²/2 + xq), and log(Q/√m)."""
    log_relative_mode = np.arcsinh(x / (2 * np.sqrt(m)))
    return np.sqrt(m) * np.exp(log_relative_mode), log_relative_mode


def _evaluate_around_mode(deviations: Array, mode: Array, m: Array | float) -> tuple[Array, Array]:
    """Return log(q/Q) and the log integrand at `deviations` SDs from `mode`."""
    log_q = deviations / np.sqrt(m + mode * mode)
    excess = np.expm1(log_q)
    return log_q, m * (log_q - excess) - (mode * excess) ** 2 / 2
