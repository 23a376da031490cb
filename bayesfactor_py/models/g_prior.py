"""The inverse-gamma prior on g, and the one-dimensional integral over it.

The t, F and R² tests and every linear model with one g are this integral (Liang, Paulo, Molina,
Clyde and Berger, 2008; Rouder, Speckman, Sun, Morey and Iverson, 2009).
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erfcinv

from bayesfactor_py.numerics.arrays import Array, iter_batches
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.quadrature import LogIntegrand, TrapezoidResult, compute_log_integral

LOG_ROOT_2PI = math.log(2 * math.pi) / 2

# Bounds log(scale²/g): the density underflows well before this, and sums of log densities stay
# finite.
_MAX_LOG_RATIO = 300
_MAX_LOG_G = 700  # exp() overflows just above this
_MIN_UNEXPLAINED = 1e-280  # keeps the best-fitting log g below _MAX_LOG_G
_TAIL_LOG_DROP = 22  # in logs: e⁻²² is 3e-10, just below the quadrature's tolerance
_TAIL_OFFSET = 2  # in log g past the mode; beyond it the tail decays at nearly its asymptotic rate
_FLOATS_PER_INTEGRAL = 1000  # a few arrays of a few hundred nodes


@dataclass(frozen=True, slots=True)
class GPrior:
    """g ~ InverseGamma(1/2, scale²/2), so that a coefficient θ ~ N(0, g) is Cauchy(0, scale).

    That is, g = scale²/z² for a standard normal z. An array of scales is a batch of priors.
    """

    log_scale: Array | float

    @property
    def mode(self) -> Array:
        """The mode of log g."""
        return np.asarray(2 * self.log_scale)

    def compute_log_density(self, log_g: Array) -> Array:
        """Compute the log density of log g."""
        return compute_log_g_prior(log_g, self.log_scale)

    def compute_log_quantile(self, probability: Array) -> Array:
        """Compute the log of the quantile of g at `probability`."""
        return 2 * (self.log_scale - np.log(np.sqrt(2) * erfcinv(probability)))

    def sample_conditional(
        self, sum_of_squares: Array, column_count: int, rng: np.random.Generator
    ) -> Array:
        """Sample g given each draw's `sum_of_squares` of `column_count` coefficients."""
        return (sum_of_squares + np.exp(2 * self.log_scale)) / rng.chisquare(
            column_count + 1, len(sum_of_squares)
        )

    def compute_coefficient_density(self, theta: Array) -> Array:
        """Return the density of one coefficient, with g integrated out."""
        scale = np.exp(self.log_scale)
        return np.asarray(scale / (np.pi * (scale**2 + theta**2)))

    @staticmethod
    def compute_tail_rate(column_count: Array) -> Array:
        """Compute the maximum decay rate of the log posterior of log g, for `column_count`."""
        return (column_count + 1) / 2

    def compute_min_log_g(self, column_count: Array | float) -> float:
        """Compute a log g below which a term of `column_count` columns has no posterior mass.

        The posterior is lowest when every coefficient is 0, and scale²/g is then χ² on
        `column_count` + 1 degrees of freedom. The log density at the bound is at least 26 below its
        maximum.
        """
        max_chi_square = 3 * column_count + 60
        return float(np.min(self.mode - np.log(max_chi_square)))

    def integrate_bayes_factor(
        self, log_bf_given_g: LogIntegrand, column_count: Array, max_log_g: float
    ) -> TrapezoidResult:
        """Compute the prior mean of B(g), shape (m,); `log_bf_given_g` maps (n, 1) to (n, m)."""

        def compute_log_integrand(log_g: Array) -> Array:
            return log_bf_given_g(log_g[:, None]) + self.compute_log_density(log_g[:, None])

        return compute_log_integral(
            compute_log_integrand, self.compute_min_log_g(column_count), max_log_g
        )

    # The log density in two parts, for a matrix product over many priors and shared nodes:
    # log density = log_constant + Σᵢ evaluate_basis(log_g)[i] × coefficients[i].

    @property
    def log_constant(self) -> Array:
        """The part of the log density that does not depend on g."""
        return np.asarray(self.log_scale - LOG_ROOT_2PI)

    @property
    def coefficients(self) -> tuple[Array, Array]:
        """The multiplier of each function of `evaluate_basis`."""
        squared_scale = np.exp(self.mode)
        return np.ones_like(squared_scale), squared_scale

    @staticmethod
    def evaluate_basis(log_g: Array) -> tuple[Array, Array]:
        """Return the two functions of g in which the log density is linear."""
        return -log_g / 2, -np.exp(-log_g) / 2


def compute_log_g_prior(log_g: Array, log_scale: Array | float) -> Array:
    """Compute the log density of log g, for loops in which `log_scale` changes.

    Equal to `GPrior(log_scale).compute_log_density(log_g)`.
    """
    log_z = log_scale - log_g / 2
    return log_z - np.exp(np.minimum(2 * log_z, _MAX_LOG_RATIO)) / 2 - LOG_ROOT_2PI


def evaluate_likelihood_basis(variance_ratio: Array) -> tuple[Array, Array]:
    """Return the functions of h that p and χ² multiply in the log likelihood of one term's g.

    For p coefficients whose independent estimates have noise variance v, with h = g/v the
    `variance_ratio` and χ² the estimates' sum of squares over v::

        p(g | χ²) ∝ π(g) (1 + h)^(−p/2) exp(−χ² / 2(1 + h))
    """
    inflation = 1 + variance_ratio
    return -0.5 * np.log(inflation), -0.5 / inflation


def compute_g_log_likelihood(variance_ratio: Array, column_count: Array, chi2: Array) -> Array:
    """Compute the log likelihood of `evaluate_likelihood_basis`, with arguments that broadcast."""
    column_count_basis, chi2_basis = evaluate_likelihood_basis(variance_ratio)
    return column_count * column_count_basis + chi2 * chi2_basis


def compute_single_g_evidence(
    effect_df: ArrayLike,
    residual_df: ArrayLike,
    explained: ArrayLike,
    unexplained: ArrayLike,
    log_scale: ArrayLike,
) -> Evidence:
    """Compute Bayes factors for one isotropic effect, from accurate values of R² and 1 − R².

    With d1 and d2 the two df, w = 1 − R², and a prior scale that includes √n::

        B(g) = (1 + g w)^(−d1/2) (1 + g R² / (1 + g w))^(d2/2)

    The arguments broadcast together, and the result is flat.
    """
    arguments = (effect_df, residual_df, explained, unexplained, log_scale)
    table = np.empty((len(arguments), *np.broadcast(*arguments).shape))
    for row, argument in enumerate(arguments):
        table[row] = argument
    table = table.reshape(len(arguments), -1)
    test_count = table.shape[1]
    log_bf = np.empty(test_count)
    error = np.empty(test_count)
    for batch in iter_batches(test_count, _FLOATS_PER_INTEGRAL):
        integral = compute_single_g_integral(*table[:, batch])
        log_bf[batch] = integral.log_value
        error[batch] = integral.error
    return Evidence.from_exact(log_bf, error)


def compute_single_g_integral(
    effect_df: Array, residual_df: Array, explained: Array, unexplained: Array, log_scale: Array
) -> TrapezoidResult:
    """Compute the integrals of `compute_single_g_evidence` for one batch of shape (m,)."""

    def compute_log_bf_given_g(log_g: Array) -> Array:
        g = np.exp(np.minimum(log_g, _MAX_LOG_G))
        gw = g * unexplained
        return (residual_df * np.log1p(g * explained / (1 + gw)) - effect_df * np.log1p(gw)) / 2

    # The tail begins past the larger of the prior's mode and the log g that fits best.
    prior = GPrior(log_scale)
    log_unexplained = np.log(np.maximum(unexplained, _MIN_UNEXPLAINED))
    best_fit_log_g = np.log1p(residual_df * explained) - log_unexplained
    max_log_g = (
        np.maximum(best_fit_log_g, prior.mode)
        + _TAIL_OFFSET
        + _TAIL_LOG_DROP / prior.compute_tail_rate(effect_df)
    )
    return prior.integrate_bayes_factor(compute_log_bf_given_g, effect_df, float(max_log_g.max()))
