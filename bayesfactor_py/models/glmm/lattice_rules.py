"""Randomised lattice rules for the m coefficients of one unit, in whitened coordinates.

A rank-1 lattice in the unit cube is shifted at random (Cranley-Patterson rotation) and mapped
through a quantile function. Every node then has that distribution, so the rule is unbiased, and its
low discrepancy reduces the variance.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesfactor_py.models.g_prior import LOG_ROOT_2PI
from bayesfactor_py.numerics.arrays import Array, Ints

# Of the quantile table. Indices are uint16, so their sums wrap modulo the size.
_TABLE_SIZE = 2**16
_LOGISTIC_SCALE = 0.8  # chosen empirically
_WIDENING = 2.5  # of a deterministic rule, whose integrand must vanish at the outermost nodes
# Near-normal nodes have a defensive component with this weight and SD, which limits the weights in
# the tails.
_DEFENSIVE_WEIGHT = 0.001
_DEFENSIVE_SD = 2.5
_INVERSION_GRID = np.linspace(-12, 12, 2**15)  # covers every tabulated quantile of that mixture
_MIN_NODES = 4  # for one coefficient; a pair of draws has twice as many
_MAX_MULTIPLIERS = 64  # bounds the time of the search for a Korobov multiplier


class LatticeRule(NamedTuple):
    """A rule with `node_count` nodes, a power of 2.

    If `is_logistic`, the nodes are logistic: the weighted integrand decays smoothly in the tails,
    so the rule converges very fast in low dimensions. Otherwise they are near-normal antithetic
    pairs, which cancel skewness and are more precise for a near-normal integrand.

    If `is_deterministic`, they are logistic with a wider scale, at the midpoints of the lattice.
    """

    node_count: int
    is_logistic: bool
    is_deterministic: bool = False

    @classmethod
    def from_dimension(cls, m: int) -> LatticeRule:
        """Return the smallest rule that is worth trying for m coefficients."""
        return cls(_MIN_NODES * min(max(m, 1), 2), is_logistic=True)

    def build_nodes(self, shifts: np.ndarray, dtype: np.dtype) -> tuple[Array, Array]:
        """Return nodes (U, m, nodes, draws) for `shifts` (U, m, draws), and −log density."""
        table_indices = self._build_lattice(shifts.shape[1])[:, ::2, None] + shifts[:, :, None]
        table_indices = table_indices.astype(np.intp)
        quantile, log_volume = _get_quantile_table(self.is_logistic, dtype)
        # The indices are in range, and "wrap" skips the check of that.
        z = quantile.take(table_indices, mode="wrap")
        node_log_volume = log_volume.take(table_indices, mode="wrap").sum(axis=1)
        if self.is_deterministic:
            return z * _WIDENING, node_log_volume + shifts.shape[1] * math.log(_WIDENING)
        if self.is_logistic:
            return z, node_log_volume
        return np.concatenate([z, -z], axis=2), np.concatenate(
            [node_log_volume, node_log_volume], axis=1
        )

    def pair_shifts(self, shifts: np.ndarray) -> np.ndarray:
        """Return the shifts (U, m, 2, n) of the two draws of each point, from `shifts` (U, m, n).

        Their nodes together form a lattice of twice the size. The two integrands are similar, so
        their errors cancel to first order.
        """
        if self.is_deterministic:
            midpoint = _TABLE_SIZE // (2 * self.node_count)
            return np.full_like(shifts, midpoint)[:, :, None].repeat(2, axis=2)
        offsets = self._build_lattice(shifts.shape[1])[:, :2, None]
        return np.asarray(shifts[:, :, None] + offsets)

    def _build_lattice(self, m: int) -> np.ndarray:
        """Return the lattice for both draws, with each draw's nodes at alternate indices."""
        return _build_korobov_lattice(self.node_count * (2 if self.is_logistic else 1), m)


def sample_shifts(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return random shifts of a lattice, as offsets into the quantile table."""
    return rng.integers(_TABLE_SIZE, size=shape, dtype=np.uint16)


@cache
def _get_quantile_table(is_logistic: bool, dtype: np.dtype) -> list[Array]:
    return [values.astype(dtype) for values in _build_quantile_table(is_logistic)]


def _build_quantile_table(is_logistic: bool) -> tuple[Array, Array]:
    """Return the node distribution's quantiles, and −log density at each."""
    probabilities = (np.arange(_TABLE_SIZE) + 0.5) / _TABLE_SIZE
    if is_logistic:
        log_density = np.log(probabilities * (1 - probabilities) / _LOGISTIC_SCALE)
        return _LOGISTIC_SCALE * special.logit(probabilities), -log_density
    mixture_weights = np.array([1 - _DEFENSIVE_WEIGHT, _DEFENSIVE_WEIGHT])
    sds = np.array([1, _DEFENSIVE_SD])
    z = np.interp(
        probabilities,
        special.ndtr(_INVERSION_GRID[:, None] / sds) @ mixture_weights,
        _INVERSION_GRID,
    )
    return z, LOG_ROOT_2PI - np.log(
        np.exp(-((z[:, None] / sds) ** 2) / 2) @ (mixture_weights / sds)
    )


@cache
def _build_korobov_lattice(node_count: int, m: int) -> np.ndarray:
    """Return the Korobov lattice (m, nodes) of least worst-case error for smooth integrands."""

    def build_points(multiplier: int) -> Ints:
        generating_vector = np.array([pow(multiplier, axis, node_count) for axis in range(m)], int)
        return np.outer(generating_vector, np.arange(node_count)) % node_count

    def compute_worst_case_error(multiplier: int) -> float:
        x = build_points(multiplier) / node_count
        bernoulli = (x * (1 - x)) ** 2 - 1 / 30
        # The weight 20 favours 1-D and 2-D projections, where a near-normal integrand varies most.
        errors = np.prod(1 - 20 * bernoulli, axis=0) - 1
        return float(errors.mean() * errors[::2].mean())  # the lattice, and its even nodes

    multipliers = range(1, node_count // 2 + 2, 2 * max(1, node_count // (4 * _MAX_MULTIPLIERS)))
    return (
        build_points(min(multipliers, key=compute_worst_case_error)) * (_TABLE_SIZE // node_count)
    ).astype(np.uint16)
