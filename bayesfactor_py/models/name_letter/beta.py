"""The beta-binomial variant: each unit's rate is Beta(κm, κ(1 − m)).

With F the link's CDF and f its density::

    z = F⁻¹(baseline) + μ,        m = F(z),        κ = m(1 − m) / (σ f(z))²

So m is the mean rate, and to first order σ is the SD of α = F⁻¹(rate) − F⁻¹(baseline). The beta is
conjugate, so a unit's marginal likelihood is a ratio of rising factorials, and its rate is beta
given μ and σ. The shapes are held as logs: κ grows as exp(z²/2) under the probit link.
"""

from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np

from bayesfactor_py.models.links import LINKS
from bayesfactor_py.models.name_letter.hierarchy import Hierarchy
from bayesfactor_py.models.name_letter.units import BinomialUnits
from bayesfactor_py.models.simple.factorials import compute_log_rising_remainder_from_log
from bayesfactor_py.numerics.arrays import Array, iter_batches

_WORKING_ARRAY_COUNT = 32  # sizes the batches so that their temporary arrays stay in cache
_MAX_LOG_GAMMA_SHAPE = 80.0  # a gamma variate's relative SD is then below float64's resolution


@dataclass(frozen=True, eq=False)
class BetaHierarchy(Hierarchy):
    """Beta-distributed rates. Each unit must have exactly one row."""

    distribution: ClassVar[str] = "beta"
    kind: ClassVar[str] = "beta-binomial"
    method_description: ClassVar[str] = (
        "A beta-binomial variant of the model of Dyjas et al. (2012) tested whether the mean rate "
        "departs from the baseline."
    )
    relative_noise: ClassVar[float] = 1e-12  # rounding error only

    units: BinomialUnits

    @override
    def format_distribution(self) -> str:
        return "beta-distributed rates"

    @override
    def compute_log_likelihood(self, mu: Array, sigma: Array) -> Array:
        total = np.zeros(mu.shape)
        for unit_slice in iter_batches(len(self), _WORKING_ARRAY_COUNT * mu.size):
            units = self.units.take_units(unit_slice)
            log_a, log_b, log_kappa = _compute_log_shapes(units, mu, sigma[:, None])
            # The parts omitted from the three remainders sum to the saturated log likelihood.
            values = compute_log_rising_remainder_from_log(units.count, log_a)
            values += compute_log_rising_remainder_from_log(units.trials - units.count, log_b)
            values -= compute_log_rising_remainder_from_log(units.trials, log_kappa)
            total += values.sum(axis=-1)
        return total

    @override
    def sample_effects(self, mu: Array, sigma: Array, rng: np.random.Generator) -> Array:
        units = self.units
        effects = np.empty((len(mu), len(self)))
        for draw_slice in iter_batches(len(mu), _WORKING_ARRAY_COUNT * len(self)):
            log_a, log_b, _ = _compute_log_shapes(units, mu[draw_slice], sigma[draw_slice])
            log_odds = _sample_log_gamma(log_a, units.count, rng)
            log_odds -= _sample_log_gamma(log_b, units.trials - units.count, rng)
            effects[draw_slice] = LINKS[units.link].quantile_from_log_odds(log_odds) - units.offset
        return effects


def _compute_log_shapes(
    units: BinomialUnits, mu: Array, sigma: Array
) -> tuple[Array, Array, Array]:
    """Compute the logs of a = κm, b = κ(1 − m) and κ, with a new last axis over the units."""
    z = mu[..., None] + units.offset
    log_success, log_failure = units.compute_log_rates(z)
    log_rate_sd = np.log(sigma)[..., None] + LINKS[units.link].log_density(z)
    log_kappa = log_success + log_failure - 2 * log_rate_sd
    return log_kappa + log_success, log_kappa + log_failure, log_kappa


def _sample_log_gamma(log_prior_shape: Array, count: Array, rng: np.random.Generator) -> Array:
    """Sample log G, where G is gamma-distributed with shape exp(`log_prior_shape`) + `count`."""
    log_shape = np.where(
        count > 0, np.logaddexp(log_prior_shape, np.log(np.maximum(count, 1))), log_prior_shape
    )
    shape = np.exp(np.minimum(log_shape, _MAX_LOG_GAMMA_SHAPE))
    # G(shape) = G(shape + 1) · U^(1/shape), whose log does not underflow for a small shape.
    log_relative_value = np.log(rng.standard_gamma(shape + 1) / shape)
    log_relative_value -= rng.standard_exponential(shape.shape) / shape
    return np.asarray(log_shape + log_relative_value)
