"""The interface that every importance distribution implements."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.mode import LogDensities

_MAX_VARIANCE_INFLATION = 12  # sample size / effective sample size, after tempering
_POWER_DECAY = 0.8  # the ratio of one trial power to the last
_MIN_POWER = 1e-9
_SHAPE_MARGIN = 1.5  # a small shape is skewed, and needs a finer step than its SD suggests


class ProposalSample(NamedTuple):
    """n points for each of m densities in d dimensions. m is 1 where all densities share a value.

    Attributes
    ----------
    location : ndarray, shape (d, m, n)
    log_volume : ndarray, shape (m, n)
        −log of the proposal's density at each point.
    control : ndarray, shape (m, n)
        A control variate with mean 1 that is correlated with the importance weights.
    """

    location: Array
    log_volume: Array
    control: Array


class Proposal(Protocol):
    """An importance distribution for a batch of densities, as a map from the unit cube.

    For uniform points, f(location) · exp(log_volume) has the integral of f as its mean. In a
    mixture, the first coordinate selects the component, and the others follow the axes in order.
    """

    @property
    def dimension(self) -> int:
        """The number of uniform coordinates that one point takes."""

    def transform(self, rows: Ints, uniform: Array) -> ProposalSample:
        """Map uniform points (dimension, n) to points for the densities in `rows`."""


def compute_log_weights(densities: LogDensities, rows: Ints, sample: ProposalSample) -> Array:
    """Return the log importance weights (m, n), for a sample with one row for each of `rows`."""
    dimension, density_count, size = sample.location.shape
    log_f = densities.log_f(sample.location.reshape(dimension, -1), rows.repeat(size))
    return log_f.reshape(density_count, size) + sample.log_volume


def find_tempering_power(log_weight: Array) -> float:
    """Find the largest power of the weights, up to 1, with a sufficient effective sample size."""
    power = 1.0
    while power >= _MIN_POWER:
        weight = np.exp(power * (log_weight - log_weight.max()))
        inflation = len(weight) * (weight**2).sum() / weight.sum() ** 2
        if inflation < _MAX_VARIANCE_INFLATION:
            break
        power *= _POWER_DECAY
    return power


def compute_lattice_step(tail_rate: float, step_in_sds: float) -> float:
    """Return `step_in_sds` SDs of the narrowest peak that a log variance with `tail_rate` can have.

    That peak is the log of an inverse gamma whose shape is `tail_rate`.
    """
    return step_in_sds / math.sqrt(tail_rate + _SHAPE_MARGIN)


def invert_lattice_cdf(log_mass: Array, level: Array) -> Ints:
    """Return node indices (m, n) for masses (m, components, nodes) at component + quantile (n,).

    Each component's masses sum to 1, so one cumulative sum over all components serves every level.
    """
    density_count, component_count, node_count = log_mass.shape
    cumulative = np.exp(log_mass).reshape(density_count, -1).cumsum(axis=1)
    # Sorting the shared levels once is much faster than searching every density for each level.
    order = level.argsort()
    count_below = np.searchsorted(level[order], cumulative)
    count_below[:, -1] = len(level)  # independent of the rounding of the sum
    count_at_node = np.diff(count_below, axis=1, prepend=0)
    nodes = np.tile(np.arange(node_count), density_count * component_count)
    sorted_nodes = nodes.repeat(count_at_node.ravel())
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return sorted_nodes.reshape(density_count, -1).take(rank, axis=1)
