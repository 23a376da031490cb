"""A proposal for coordinates that depend strongly on each other, such as those of a covariance.

A point of the unit cube shifts a fixed Latin hypercube, which gives k *candidates* from a logistic
distribution q. One is selected, in proportion to w = s/q, where s is the posterior under a
`LikelihoodSurrogate`, with defensive parts. For any function f::

    E[mean(w) f(selected) / s(selected)] = ∫ f

so the draw counts as one from s. Its shape is then exact, and the mismatch of q is divided by k.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesfactor_py.models.glmm.surrogates import LikelihoodSurrogate
from bayesfactor_py.numerics.arrays import Array, iter_batches, log_sum_exp, softmax

# One candidate in `_WIDE_PERIOD` has the second scale, to reach the defensive parts of s. The first
# gives an SD of 1.09 times the fitted one.
_LOGISTIC_SCALES = (0.6, 1.5)
_WIDE_PERIOD = 8
_TEMPERING_EXPONENT = 0.25  # doubles the SD of a normal likelihood, to cover the tails
_PRIOR_FRACTION = 0.3  # of the defensive parts, in case another term explains the same variation
_OUT_OF_BOUNDS_LOG_WEIGHT = -1000.0  # an effective weight of 0 that keeps sums finite
_MIN_PROBABILITY = 1e-16  # keeps a candidate finite
# A covariance of d coordinates has d²/2 entries, so fitting q takes this many candidates per d².
_FIT_CANDIDATES_PER_ENTRY = 16
_FIT_CANDIDATE_LIMITS = (1024, 2**14)  # enough for the normalisers; and a bound on time
_MAX_FIT_ITERATIONS = 30  # bounds the time; a poor fit only needs more candidates
# With fewer effective draws than this for each coordinate, or than the second number, the weights
# are tempered so that the fit moves gradually.
_MIN_EFFECTIVE_DRAWS_PER_COORDINATE = 12
_MIN_EFFECTIVE_DRAWS = 128
_TEMPERING_RATIO = 0.7  # between successive exponents that are tried
# k minimises time × variance, given one candidate's cost per coordinate in evaluations of the link
# function, and the variance of the rest of the weight. Both were measured on typical models.
_OPERATIONS_PER_COORDINATE = 20
_OTHER_VARIANCE = 0.1
_MAX_CANDIDATES = 256  # bounds the cost of one point
_FLOATS_PER_COORDINATE = 12  # temporary values of one candidate, for the batch size


class SurrogateSample(NamedTuple):
    """n draws, with the log of the prior density over the proposal's.

    `control` is the draw's probability of selection without the defensive parts, over that with
    them. Its mean is 1 for any candidates.
    """

    coordinates: Array
    log_weight: Array
    control: Array


class _Candidates(NamedTuple):
    coordinates: Array  # (d, n)
    log_weight: Array  # the prior density over q
    log_likelihood: Array  # the surrogate's


@dataclass(frozen=True, eq=False)
class SurrogateProposal:
    """Candidates are `mean` + `factor` · logistic variables.

    Attributes
    ----------
    point_operations : float
        The cost of the rest of a point, in evaluations of the link function.
    offsets : ndarray, shape (d, k)
        The Latin hypercube.
    log_normalisers : ndarray, shape (2,)
        Estimates of the log prior mean of the surrogate likelihood, and of its tempered form.
    """

    surrogate: LikelihoodSurrogate
    point_operations: float
    mean: Array
    factor: Array
    offsets: Array
    log_normalisers: Array
    defensive_weight: float = 0.03  # bounds the weights in the tails, at about 3% of the draws

    @classmethod
    def from_surrogate(
        cls, surrogate: LikelihoodSurrogate, point_operations: float, rng: np.random.Generator
    ) -> SurrogateProposal:
        factor = np.diag(surrogate.sd)
        initial = cls(
            surrogate, point_operations, surrogate.centre, factor, np.empty(0), np.zeros(2)
        )
        return initial.update_coefficients(0.0, rng)

    def update_coefficients(
        self, change: Array | float, rng: np.random.Generator
    ) -> SurrogateProposal:
        """Return a proposal for the surrogate with `change` added to its coefficients."""
        surrogate = self.surrogate.update_coefficients(change)
        return replace(self, surrogate=surrogate)._fit_candidates(rng)

    @property
    def dimension(self) -> int:
        return len(self.mean) + 1  # the last coordinate selects the candidate

    @property
    def sd(self) -> Array:
        return np.asarray(np.linalg.norm(self.factor, axis=1))

    def compute_scores(self, coordinates: Array) -> Array:
        """Standardise `coordinates` (d, n) by the surrogate posterior's means and SDs."""
        return (coordinates - self.mean[:, None]) / self.sd[:, None]

    def sample_coordinates(self, uniform: Array) -> SurrogateSample:
        """Map the points `uniform` (dimension, n) to draws."""
        batches = iter_batches(uniform.shape[1], _FLOATS_PER_COORDINATE * self.offsets.size)
        parts = [self._select_candidates(uniform[:, batch]) for batch in batches]
        return SurrogateSample(
            *(np.concatenate(array, axis=-1) for array in zip(*parts, strict=True))
        )

    def _select_candidates(self, uniform: Array) -> SurrogateSample:
        size, candidate_count = self.offsets.shape
        shifted = uniform[:-1, :, None] + self.offsets[:, None]
        shifted -= shifted >= 1
        candidates = self._build_candidates(shifted.reshape(size, -1))
        log_density = self._compute_log_mixture(candidates.log_likelihood)  # of s, over the prior
        log_weight = (candidates.log_weight + log_density).reshape(-1, candidate_count)
        log_total = log_sum_exp(log_weight, axis=1)
        cumulative = np.exp(log_weight - log_total[:, None]).cumsum(axis=1)
        selected = (cumulative[:, :-1] < uniform[-1, :, None]).sum(axis=1)
        selected += candidate_count * np.arange(len(selected))
        log_fitted = (candidates.log_weight + candidates.log_likelihood).reshape(log_weight.shape)
        log_fitted -= log_sum_exp(log_fitted, axis=1)[:, None]
        return SurrogateSample(
            candidates.coordinates[:, selected],
            log_total - math.log(candidate_count) - log_density[selected],
            np.exp(log_fitted.ravel()[selected] - log_weight.ravel()[selected] + log_total),
        )

    def _compute_log_mixture(self, log_likelihood: Array) -> Array:
        """Return the log ratio of s to the prior density."""
        fitted = log_likelihood - self.log_normalisers[0]
        tempered = _TEMPERING_EXPONENT * log_likelihood - self.log_normalisers[1]
        defensive = np.logaddexp(tempered, math.log(_PRIOR_FRACTION))
        return np.asarray(np.logaddexp(fitted, math.log(self.defensive_weight) + defensive))

    def _build_candidates(self, uniform: Array) -> _Candidates:
        """Map `uniform` (d, n) to candidates. n must be a multiple of `_WIDE_PERIOD`."""
        narrow_scale, wide_scale = _LOGISTIC_SCALES
        x = narrow_scale * special.logit(np.maximum(uniform, _MIN_PROBABILITY))
        x[:, ::_WIDE_PERIOD] *= wide_scale / narrow_scale
        log_density = np.logaddexp(
            _compute_logistic_log_density(x, narrow_scale) + math.log(1 - 1 / _WIDE_PERIOD),
            _compute_logistic_log_density(x, wide_scale) - math.log(_WIDE_PERIOD),
        )
        log_density -= np.log(self.factor.diagonal()).sum()
        unbounded = self.mean[:, None] + self.factor @ x
        lower, upper = self.surrogate.bounds[..., None]
        coordinates = np.clip(unbounded, lower, upper)
        basis, log_prior = self.surrogate.compute_basis(coordinates)
        log_prior += _OUT_OF_BOUNDS_LOG_WEIGHT * (coordinates != unbounded).any(axis=0)
        return _Candidates(
            coordinates, log_prior - log_density, self.surrogate.coefficients @ basis
        )

    def _fit_candidates(self, rng: np.random.Generator) -> SurrogateProposal:
        """Fit q to the surrogate posterior by adaptive importance sampling, and choose k."""
        size = len(self.mean)
        count = int(np.clip(_FIT_CANDIDATES_PER_ENTRY * size**2, *_FIT_CANDIDATE_LIMITS))
        proposal = self
        min_effective = max(_MIN_EFFECTIVE_DRAWS, _MIN_EFFECTIVE_DRAWS_PER_COORDINATE * size)
        untempered_count = 0
        for _ in range(_MAX_FIT_ITERATIONS):
            candidates = proposal._build_candidates(rng.random((size, count)))
            log_weight = candidates.log_weight + candidates.log_likelihood
            weights, is_untempered = _temper_weights(log_weight, min(min_effective, count / 2))
            mean = candidates.coordinates @ weights
            centred = candidates.coordinates - mean[:, None]
            factor = np.asarray(np.linalg.cholesky((centred * weights) @ centred.T), float)
            proposal = replace(proposal, mean=mean, factor=factor)
            untempered_count += is_untempered
            if untempered_count == 2:  # the second sample measures a q that is already fitted
                break

        variance = count * (softmax(log_weight) ** 2).sum() - 1
        cost_ratio = self.point_operations / (_OPERATIONS_PER_COORDINATE * size)
        best_count = min(math.sqrt(cost_ratio * variance / _OTHER_VARIANCE), _MAX_CANDIDATES)
        candidate_count = _WIDE_PERIOD * math.ceil(best_count / _WIDE_PERIOD)
        strata = np.tile(np.arange(candidate_count) / candidate_count, (size, 1))
        log_terms = np.outer([1, _TEMPERING_EXPONENT], candidates.log_likelihood)
        log_totals = log_sum_exp(log_terms + candidates.log_weight, axis=1)
        return replace(
            proposal,
            offsets=rng.permuted(strata, axis=1),
            log_normalisers=log_totals - math.log(count),
        )


def _compute_logistic_log_density(x: Array, scale: float) -> Array:
    """Return the joint log density (n,) of independent logistic variables `x` (d, n)."""
    distance = np.abs(x) / scale
    log_kernel = distance + 2 * np.log1p(np.exp(-distance))
    return np.asarray(-log_kernel.sum(axis=0) - len(x) * math.log(scale))


def _temper_weights(log_weight: Array, min_effective: float) -> tuple[Array, bool]:
    """Return normalised weights with `min_effective` draws, and whether they are untempered."""
    exponent = 1.0
    while True:
        weights = softmax(exponent * log_weight)
        if not (weights @ weights) * min_effective > 1:  # NaN weights also end the loop
            return weights, exponent == 1
        exponent *= _TEMPERING_RATIO
