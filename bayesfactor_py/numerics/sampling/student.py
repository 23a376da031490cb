"""The fallback for strongly correlated axes: a mixture of multivariate t's with full covariances.

It is fitted by adaptive importance sampling with EM steps (Cappé, Douc, Guillin, Marin and Robert,
2008). n points have shape (d, n). The constants are empirical, and affect only efficiency.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfactor_py.numerics.arrays import (
    SINGLE_ROW_INDEX,
    Array,
    Ints,
    iter_batches,
    log_sum_exp,
    softmax,
)
from bayesfactor_py.numerics.mode import LogDensities
from bayesfactor_py.numerics.sampling.proposal import (
    ProposalSample,
    compute_log_weights,
    find_tempering_power,
)

_DF = 10.0  # polynomial tails, heavier than the exponential ones of a log variance
_COMPONENT_COUNT = 12
# The first pilot grows with the covariances' entries. It is doubled after each untempered round.
_PILOT_POINTS_PER_ENTRY = 48
_PILOT_POINT_RANGE = (1024, 4096)
_UNTEMPERED_ROUNDS = 3
_MAX_ROUNDS = 12
_EM_STEPS = 4
_INITIAL_INFLATION = 2.0  # of the covariance at the mode, so that the first pilot explores
_PSEUDO_COUNT_PER_AXIS = 3  # points at the previous covariance, so that a component cannot collapse
_MIN_COMPONENT_WEIGHT = 0.003  # a smaller component is moved to where the weights are largest


@dataclass(frozen=True, eq=False)
class StudentMixtureProposal:
    """k components in d dimensions, for one density."""

    weight: Array  # (k,)
    centre: Array  # (k, d)
    scale: Array  # (k, d, d)

    @classmethod
    def fit_density(
        cls, density: LogDensities, modes: Array, covariance: Array, rng: np.random.Generator
    ) -> StudentMixtureProposal:
        """Fit `density` from its `modes` (k, d), and the `covariance` at the highest."""
        scale = np.tile(_INITIAL_INFLATION * covariance, (len(modes), 1, 1))
        mixture = cls(np.full(len(modes), 1 / len(modes)), modes, scale)
        pilots: list[tuple[Array, Array]] = []  # those of untempered rounds are pooled
        pilot_size = int(np.clip(_PILOT_POINTS_PER_ENTRY * covariance.size, *_PILOT_POINT_RANGE))
        for _ in range(_MAX_ROUNDS):
            uniform = rng.random((mixture.dimension, pilot_size * 2 ** len(pilots)))
            sample = mixture.transform(SINGLE_ROW_INDEX, uniform)
            location = sample.location[:, 0]
            log_weight = compute_log_weights(density, SINGLE_ROW_INDEX, sample)[0]
            power = find_tempering_power(log_weight)
            if power == 1:
                pilots.append((location, log_weight))
                location, log_weight = map(np.hstack, zip(*pilots, strict=True))
            weight = softmax(power * log_weight)
            mixture = mixture._add_components(location, weight, rng)
            monomials = _compute_monomials(location)
            for _ in range(_EM_STEPS):
                mixture = mixture._run_em_step(monomials, weight)
            if len(pilots) == _UNTEMPERED_ROUNDS:
                break
        return mixture

    def _add_components(
        self, location: Array, weight: Array, rng: np.random.Generator
    ) -> StudentMixtureProposal:
        """Replace missing or negligible components by copies of others, centred at heavy points."""
        is_kept = self.weight > _MIN_COMPONENT_WEIGHT
        new_count = max(_COMPONENT_COUNT - int(is_kept.sum()), 0)
        centres = location[:, rng.choice(len(weight), new_count, p=weight)]
        nearest = self._compute_log_joint(_compute_monomials(centres))[0].argmax(axis=0)
        weights = np.r_[self.weight[is_kept], np.full(new_count, 1 / _COMPONENT_COUNT)]
        return StudentMixtureProposal(
            weights / weights.sum(),
            np.vstack([self.centre[is_kept], centres.T]),
            np.concatenate([self.scale[is_kept], self.scale[nearest]]),
        )

    def _compute_log_joint(self, monomials: Array) -> tuple[Array, Array]:
        """Return each component's log weight × density, and squared distance; shapes (k, n)."""
        size = self.centre.shape[1]
        whitening = np.linalg.inv(np.linalg.cholesky(self.scale))
        affine = np.concatenate([whitening, -whitening @ self.centre[..., None]], axis=2)
        quadratic_form = affine.mT @ affine * (2 - np.eye(size + 1))
        distance = np.maximum(quadratic_form[:, *np.tril_indices(size + 1)] @ monomials, 0)
        log_constant = math.lgamma((_DF + size) / 2) - math.lgamma(_DF / 2)
        log_constant -= size / 2 * math.log(_DF * math.pi)
        log_weight = np.log(self.weight) + np.log(np.einsum("kii->ki", whitening)).sum(axis=1)
        log_kernel = -(_DF + size) / 2 * np.log1p(distance / _DF)
        return log_constant + log_weight[:, None] + log_kernel, distance

    def _run_em_step(self, monomials: Array, weight: Array) -> StudentMixtureProposal:
        size = self.centre.shape[1]
        log_joint, distance = self._compute_log_joint(monomials)
        responsibility = np.exp(log_joint - log_joint.max(axis=0))
        responsibility *= weight / responsibility.sum(axis=0)
        responsibility += np.finfo(float).tiny ** 0.25
        mass = responsibility.sum(axis=1)
        robust_weight = responsibility * (_DF + size) / (_DF + distance)
        moments = np.empty((len(mass), size + 1, size + 1))
        rows, columns = np.tril_indices(size + 1)
        moments[:, rows, columns] = moments[:, columns, rows] = robust_weight @ monomials.T
        centre = moments[:, -1, :-1] / moments[:, -1, -1:]
        scale = (moments[:, :-1, :-1] - centre[..., None] * moments[:, -1:, :-1]) / mass[
            :, None, None
        ]
        point_count = mass**2 / (responsibility**2).sum(axis=1)
        data_share = point_count / (point_count + _PSEUDO_COUNT_PER_AXIS * size)
        scale = self.scale + data_share[:, None, None] * (scale - self.scale)
        return StudentMixtureProposal(mass / mass.sum(), centre, scale)

    @property
    def dimension(self) -> int:
        return 2 + self.centre.shape[1]

    def transform(self, rows: Ints, uniform: Array) -> ProposalSample:
        """Map points of the unit cube: the component, the radius, and then the d axes."""
        component = np.searchsorted(self.weight.cumsum()[:-1], uniform[0])
        scores = special.ndtri(uniform[2:]) * np.sqrt(_DF / special.chdtri(_DF, uniform[1]))
        location = np.empty_like(scores)
        for index, factor in enumerate(np.linalg.cholesky(self.scale)):
            is_own = component == index
            location[:, is_own] = self.centre[index, :, None] + factor @ scores[:, is_own]
        log_volume = np.empty((1, len(component)))
        for batch in iter_batches(len(component), len(location) ** 2):
            log_joint, _ = self._compute_log_joint(_compute_monomials(location[:, batch]))
            log_volume[0, batch] = -log_sum_exp(log_joint)
        return ProposalSample(location[:, None], log_volume, control=np.ones_like(log_volume))


def _compute_monomials(location: Array) -> Array:
    """Return the lower triangle of xx', x = (location, 1). An EM step is linear in it."""
    affine = np.vstack([location, np.ones(location.shape[1])])
    return np.vstack([row * affine[: index + 1] for index, row in enumerate(affine)])
