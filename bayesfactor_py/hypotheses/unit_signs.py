"""The probability that all of n units' effects are positive, where draws are too few to count.

    effectᵢ ~ N(δ + offsetᵢ, (τ·spreadᵢ)²),    δ ~ Cauchy(0, σ·r),    τ² = σ²·g

Given δ, τ and σ the units are independent, so the probability is a product of n normal ones. Its
posterior mean is a ratio of two integrals in three dimensions. Each unit's likelihood is taken as
normal about its unpooled estimate, which is exact for balanced normal data.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesfactor_py.models.g_prior import GPrior
from bayesfactor_py.numerics.arrays import SINGLE_ROW_INDEX, Array, Ints, iter_batches
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.mode import LogDensities, find_modes
from bayesfactor_py.numerics.sampling.estimators import RatioEstimator, make_replicate_sums
from bayesfactor_py.numerics.sampling.points import SobolPoints
from bayesfactor_py.numerics.sampling.stopping import StoppingRule, integrate_to_tolerance
from bayesfactor_py.numerics.sampling.student import StudentMixtureProposal

_QUANTILES = (np.arange(400) + 0.5) / 400  # midpoints; the prior probability is good to 0.1%
_SIGMA_NODES = np.array([-2.0, 0.0, 2.0])  # in posterior SDs of log σ
_START_RATIO = 3.0  # δ/τ: about the largest of a few hundred normal variables
_MAX_LOG_RATIO = 60.0  # of τ to σ; keeps squares finite where the density is negligible
_MAX_UNITS_FOR_MIXTURE = 12  # with more, one t distribution fits
_INFLATION = 1.5  # of its covariance
# Points stop at this tolerance, or at this number of units × points.
_TOLERANCE = 0.003
_MAX_EVALUATIONS = 2e5
_MIN_POINTS = 256
_FLOATS_PER_UNIT = 8


def compute_prior_probability(unit_count: int, scale_ratio: float) -> float:
    """Return it for no offsets, where δ's Cauchy scale is `scale_ratio` times τ's prior scale.

    δ/τ is that ratio times a Cauchy variable and a half-normal one, and must exceed the largest of
    `unit_count` normal variables.
    """
    maximum = special.ndtri_exp(np.log(_QUANTILES) / unit_count)
    half_normal = special.ndtri((1 + _QUANTILES) / 2)
    return float(np.arctan2(scale_ratio * half_normal, maximum[:, None]).mean() / np.pi)


@dataclass(frozen=True, eq=False)
class UnitSummaries:
    """What the posterior probability depends on. Arrays have shape (n,).

    Attributes
    ----------
    estimates, variances : ndarray
        Each unit's unpooled effect less its offset, and its variance over σ² or infinity.
    log_effect_scale, log_sd_scale : float
        The log prior scales of δ/σ and of τ/σ.
    centre, sd : ndarray, shape (3,)
        The posterior mean and SD of δ, log τ and log σ.
    """

    estimates: Array
    variances: Array
    offsets: Array
    spreads: Array
    log_effect_scale: float
    log_sd_scale: float
    centre: Array
    sd: Array
    seed: int

    def compute_log_probability(self, sign: int) -> Evidence:
        """Return the log posterior probability that every effect has `sign`."""

        def compute_constrained(points: Array, _: Ints) -> Array:
            """The first axis is δ/τ, in which the constraint's edge is straight."""
            ratio, log_tau, z = points
            log_tau = np.minimum(log_tau, _MAX_LOG_RATIO) + self.centre[1]
            delta = sign * ratio * np.exp(log_tau)
            log_density = self._compute_log_density(delta, log_tau, z, sign)
            return np.asarray(log_density + self._compute_log_cavity(z) + log_tau)

        return self._integrate(compute_constrained, [_START_RATIO, 0, 0]) - self._log_normaliser

    @cached_property
    def _log_normaliser(self) -> Evidence:
        def compute_unconstrained(points: Array, _: Ints) -> Array:
            return self._compute_log_marginal(*points) + self._compute_log_cavity(points[2])

        return self._integrate(compute_unconstrained, [0, 0, 0])

    def _compute_log_marginal(self, x: Array, log_tau: Array, z: Array) -> Array:
        """The unconstrained density, with δ standardised as `x`, and `log_tau` centred."""
        delta = self.centre[0] + self.sd[0] * x
        log_tau = np.minimum(log_tau, _MAX_LOG_RATIO) + self.centre[1]
        return np.asarray(self._compute_log_density(delta, log_tau, z, 0) + np.log(self.sd[0]))

    def _compute_log_density(self, delta: Array, log_tau: Array, z: Array, sign: int) -> Array:
        """Return prior × likelihood at a standardised log σ; times P(all have `sign`) unless 0."""
        log_sigma = self.centre[2] + self.sd[2] * z
        scale = np.exp(log_sigma + self.log_effect_scale)
        total = np.log(scale / np.pi) - np.log(scale**2 + delta**2)
        log_g = np.maximum(2 * (log_tau - log_sigma), -2 * _MAX_LOG_RATIO)
        total += GPrior(np.array(self.log_sd_scale)).compute_log_density(log_g)
        is_observed = np.isfinite(self.variances)
        estimates = np.where(is_observed, self.estimates, 0)
        for batch in iter_batches(len(delta), _FLOATS_PER_UNIT * len(estimates)):
            mean, sigma = delta[batch, None], np.exp(log_sigma[batch, None])
            prior_variance = np.exp(log_g[batch, None]) * (sigma * self.spreads) ** 2
            variance = prior_variance + sigma**2 * self.variances
            deviation = estimates - mean
            total[batch] -= (np.log(variance) + deviation**2 / variance)[:, is_observed].sum(1) / 2
            if sign:
                effect = mean + self.offsets + prior_variance / variance * deviation
                precision = 1 / prior_variance + 1 / (sigma**2 * self.variances)
                total[batch] += special.log_ndtr(sign * effect * np.sqrt(precision)).sum(axis=1)
        return np.asarray(total)

    @cached_property
    def _own_sigma_coefficients(self) -> Array:
        """A quadratic for what these units' estimates contribute to the log posterior of log σ."""

        def compute_at_nodes(points: Array, nodes: Ints) -> Array:
            return self._compute_log_marginal(points[0], points[1], _SIGMA_NODES[nodes])

        densities = self._build_densities(compute_at_nodes, (len(_SIGMA_NODES), 2))
        mode = find_modes(densities, np.zeros(densities.active.shape), precise=True)
        return np.polyfit(_SIGMA_NODES, mode.compute_log_laplace(densities.active), 2)

    def _compute_log_cavity(self, z: Array) -> Array:
        """Return the log density of a standardised log σ, given the rest of the data."""
        return np.asarray(-(z**2) / 2 - np.polyval(self._own_sigma_coefficients, z))

    def _build_densities(
        self, log_f: Callable[[Array, Ints], Array], shape: tuple[int, int]
    ) -> LogDensities:
        tail_rate = np.full(shape, len(self.estimates) + 1.0)
        no_axes = np.zeros(shape[1], bool)
        return LogDensities(log_f, np.ones(shape, bool), np.zeros(shape), tail_rate, 0, no_axes)

    def _integrate(self, log_f: Callable[[Array, Ints], Array], start: list[float]) -> Evidence:
        densities = self._build_densities(log_f, (1, len(start)))
        mode = find_modes(densities, np.array([start], float), precise=True)
        proposal = StudentMixtureProposal(np.ones(1), mode.location, _INFLATION * mode.covariance)
        if len(self.estimates) <= _MAX_UNITS_FOR_MIXTURE:
            proposal = StudentMixtureProposal.fit_density(
                densities, mode.location, mode.covariance[0], np.random.default_rng(self.seed)
            )
        points = SobolPoints(proposal.dimension, self.seed)
        estimator = RatioEstimator(make_replicate_sums(densities, proposal), points, 1)
        max_points = max(int(_MAX_EVALUATIONS / len(self.estimates)), _MIN_POINTS)
        rule = StoppingRule(np.array([_TOLERANCE]), np.array([_MIN_POINTS]), max_points)
        estimate = integrate_to_tolerance(estimator, SINGLE_ROW_INDEX, rule)
        return replace(estimate, point_count=np.zeros(1, np.intp))
