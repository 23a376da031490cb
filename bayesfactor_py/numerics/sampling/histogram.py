"""One proposal for thousands of densities: a product of one histogram per axis.

It needs no mode search. Each histogram is fitted to the weights of a pilot sample, as the mean of
all the densities' marginals. A density ignores its inactive axes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.ndimage import gaussian_filter1d

from bayesfactor_py.numerics.arrays import Array, Ints, Mask, softmax
from bayesfactor_py.numerics.inverse_cdf import sample_piecewise_constant
from bayesfactor_py.numerics.sampling.proposal import (
    ProposalSample,
)

# In log variance, relative to the prior's mode. The prior mass is negligible below the first edge,
# and 1e-6 above the last.
_BIN_WIDTH = 0.02
_BIN_EDGES = np.arange(-7, 28, _BIN_WIDTH)
_BIN_CENTRES = _BIN_EDGES[:-1] + _BIN_WIDTH / 2
# These three were chosen empirically.
_KERNEL_SD = 0.25  # of the Gaussian smoothing kernel
_TEMPERING_POWER = 0.85  # widens the proposal to cover outlying densities
_PRIOR_WEIGHT = 0.02


@dataclass(frozen=True, eq=False)
class HistogramProposal:
    """Masses (d, bins) in equal bins about `centre` (d,), for densities with `active` (m, d)."""

    active: Mask
    centre: Array
    prior_mass: Array
    mass: Array

    @classmethod
    def from_prior(
        cls, active: Mask, centre: Array, log_prior: Callable[[Array], Array]
    ) -> HistogramProposal:
        """Tabulate a prior whose log density maps (d, n) to (d, n)."""
        mass = _normalise_rows(np.exp(log_prior(centre[:, None] + _BIN_CENTRES)) + 1e-300)
        return cls(active, centre, mass, mass)

    @property
    def dimension(self) -> int:
        return len(self.centre)

    def transform(self, rows: Ints, uniform: Array) -> ProposalSample:
        location, log_density = sample_piecewise_constant(
            self.mass, self.centre[:, None] + _BIN_EDGES, uniform
        )
        log_volume = -(self.active[rows] @ log_density)
        return ProposalSample(location[:, None], log_volume, np.ones((1, uniform.shape[1])))

    def fit_weights(self, points: Array, log_weights: Iterable[Array]) -> HistogramProposal:
        """Refit to points (d, n), given log weights (n, k) for each row of `active`."""
        weight = np.zeros_like(points)
        for axes, log_weight in zip(self.active, log_weights, strict=True):
            weight[axes] += softmax(log_weight.T).sum(axis=0)
        per_axis = zip(points - self.centre[:, None], weight, strict=True)
        counts = np.array([np.histogram(x, _BIN_EDGES, weights=w)[0] for x, w in per_axis])
        smoothed_counts = gaussian_filter1d(np.maximum(counts, 0), _KERNEL_SD / _BIN_WIDTH, axis=1)
        fitted = _normalise_rows(smoothed_counts**_TEMPERING_POWER)
        return replace(self, mass=fitted + _PRIOR_WEIGHT * (self.prior_mass - fitted))


def _normalise_rows(mass: Array) -> Array:
    return np.asarray(mass / mass.sum(axis=1, keepdims=True))
