"""The likelihood of the mean effect μ, with τ summed over a grid.

A fixed effect is the grid whose only node is τ = 0, and the model average is the union of that grid
and the random-effects one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.meta.conditional import ConditionalLikelihood
from bayesfactor_py.models.meta.priors import TauPrior
from bayesfactor_py.models.meta.studies import Studies
from bayesfactor_py.models.one_effect import LikelihoodPeak
from bayesfactor_py.numerics.arrays import Array, iter_batches, log_sum_exp
from bayesfactor_py.numerics.quadrature import compute_log_integral, compute_truncation_depth

_TOLERANCE = 1e-9
_INITIAL_STEP = 1 / 6  # draws of τ are interpolated between nodes, with a bias under 0.5%
# A smooth prior needs far fewer nodes and has a far smaller error, even with 100,000 studies.
_MAX_NODES = 18_000
_MAX_ERROR = 1e-4
_ARRAYS_PER_NODE = 8  # temporaries, for sizing batches
_NEGLIGIBLE_LOG_MASS = -40.0


class TauGrid(NamedTuple):
    """Equally spaced coordinates of a `TauPrior`, their log prior masses, and the rule's error."""

    coordinates: Array
    log_weights: Array
    error: float


def build_tau_grid(studies: Studies, prior: TauPrior, anchors: Array) -> TauGrid:
    """Build a grid that integrates over τ at the best μ, at each of `anchors`, and between them."""
    approximation = studies.normal_approximation

    def compute_log_integrands(coordinates: Array) -> Array:
        tau = prior.to_tau(coordinates)
        peaks = approximation.condition_on_tau(tau)
        effects = np.vstack([peaks.location, np.repeat(anchors[:, None], len(tau), axis=1)])
        log_likelihood = studies.compute_log_likelihood(effects, tau)
        log_likelihood[0] += np.log(peaks.width)  # μ is integrated out under a flat prior
        return (log_likelihood + prior.compute_coordinate_log_density(coordinates)).T

    spread = np.ptp(np.concatenate([anchors, approximation.estimates]))
    coordinate_range = prior.find_coordinate_range(
        approximation.standard_errors.min(), max(spread, approximation.standard_errors.max())
    )
    integral = compute_log_integral(
        compute_log_integrands, *coordinate_range, step=_INITIAL_STEP, tolerance=_TOLERANCE
    )
    log_prior_mass, prior_error = prior.compute_log_mass(coordinate_range)
    error = float(integral.error.max()) + prior_error
    relative = integral.log_integrand - integral.log_integrand.max(axis=0)
    nodes = integral.nodes[relative.max(axis=1) > -compute_truncation_depth(_TOLERANCE)]
    if not error < _MAX_ERROR or np.ptp(nodes) > _MAX_NODES * integral.step:
        raise BayesFactorError(
            f"The prior {prior.name} on tau cannot be integrated accurately: its density is "
            "discontinuous or has a pole, or it excludes the spread of these estimates. Give a "
            "smoother or wider tau_prior, in the units of the estimates."
        )
    coordinates = nodes[0] + integral.step * np.arange(round(np.ptp(nodes) / integral.step) + 1)
    log_density = prior.compute_coordinate_log_density(coordinates) - log_prior_mass
    return TauGrid(coordinates, log_density + math.log(integral.step), error)


@dataclass(frozen=True, eq=False)
class MarginalLikelihood:
    """A weighted sum of likelihoods of μ. `log_weights` has one entry for each τ of each part."""

    parts: tuple[ConditionalLikelihood, ...]
    log_weights: Array
    error: float

    @classmethod
    def from_average(cls, likelihoods: Sequence[MarginalLikelihood]) -> MarginalLikelihood:
        """Average `likelihoods` with equal prior probabilities."""
        log_weights = np.concatenate([likelihood.log_weights for likelihood in likelihoods])
        return cls(
            tuple(part for likelihood in likelihoods for part in likelihood.parts),
            log_weights - math.log(len(likelihoods)),
            max(likelihood.error for likelihood in likelihoods),
        )

    def compute_log_terms(self, effects: Array) -> Array:
        """Compute each τ's term of the sum, shape (effects, τ)."""
        log_likelihood = np.hstack([part.compute_log_likelihood(effects) for part in self.parts])
        return log_likelihood + self.log_weights

    def compute_log_likelihood(self, effect: float) -> float:
        return float(log_sum_exp(self.compute_log_terms(np.array([effect]))[0]))

    def compute_log_ratio(self, effects: Array, reference: float) -> Array:
        """Compute the log likelihood at `effects`, of any shape, less that at `reference`."""
        log_shares = self.compute_log_terms(np.array([reference]))[0]
        log_shares -= log_sum_exp(log_shares)
        flat_effects = effects.ravel()
        result = np.empty(effects.size)
        for batch in self.list_batches(effects.size):
            ratios = [part.compute_log_ratio(flat_effects[batch], reference) for part in self.parts]
            result[batch] = log_sum_exp(np.hstack(ratios) + log_shares, axis=1)
        return result.reshape(effects.shape)

    def compute_log_ratio_to_null(self, effects: Array) -> Array:
        """Compute the log likelihood at `effects` (n,), less that at 0."""
        if len(self.log_weights) == 1:
            return self.compute_log_ratio(effects, 0.0)
        # A term can be negligible at 0 and dominant elsewhere; its share and its ratio then cancel.
        log_likelihood = log_sum_exp(self.compute_log_terms(effects), axis=1)
        return log_likelihood - self.compute_log_likelihood(0.0)

    def list_batches(self, effect_count: int) -> list[slice]:
        """Split `effect_count` effects into batches whose terms fit in the cache."""
        return list(iter_batches(effect_count, _ARRAYS_PER_NODE * len(self.log_weights)))

    @cached_property
    def peak(self) -> LikelihoodPeak:
        """The mode of the first part that has mass. A fixed effect, the narrowest, comes first."""
        location = np.concatenate([part.location for part in self.parts])
        width = np.concatenate([part.width for part in self.parts])
        log_peak = np.concatenate([part.log_peak for part in self.parts])
        log_mass = self.log_weights + log_peak + np.log(width)
        first_log_mass = log_mass[: len(self.parts[0].location)]
        has_mass = first_log_mass.max() - log_mass.max() > _NEGLIGIBLE_LOG_MASS
        index = (first_log_mass if has_mass else log_mass).argmax()
        return LikelihoodPeak(float(location[index]), float(width[index]))
