"""A batch of intervals, each divided into equal panels of Gauss–Legendre nodes."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre, polynomial

from bayesfactor_py.numerics.arrays import Array

ORDER = 16
"""Nodes per panel. A higher order needs fewer nodes in total, but loses digits to cancellation."""

_UNDERFLOW_THRESHOLD = 1e-150  # products of smaller numbers are subnormal, and slow

_NODES, _WEIGHTS = legendre.leggauss(ORDER)
_VALUES_TO_LEGENDRE = np.linalg.inv(legendre.legvander(_NODES, ORDER - 1))
_VALUES_TO_MONOMIAL = np.linalg.inv(polynomial.polyvander(_NODES, ORDER - 1))

_UNIT_WEIGHTS = _WEIGHTS / 2
# Values at the nodes, times this, give the integral up to each node of a panel of unit width. The
# second term makes it the upwind Galerkin rule, which damps what a panel is too wide to resolve.
_HIGHEST_POLYNOMIAL = legendre.legvander(_NODES, ORDER - 1)[:, -1]
_INTEGRATION_MATRIX = legendre.legval(_NODES, legendre.legint(_VALUES_TO_LEGENDRE, lbnd=-1)) / 2
_INTEGRATION_MATRIX += np.outer(_UNIT_WEIGHTS * _HIGHEST_POLYNOMIAL, _HIGHEST_POLYNOMIAL) / 2


@dataclass(frozen=True, eq=False)
class GaussLegendrePanels:
    """`count` panels of equal `width`, starting at `low`. Both arrays have shape (batch, 1)."""

    low: Array
    width: Array
    count: int

    @classmethod
    def from_bounds(cls, low: Array, high: Array, max_width: Array) -> GaussLegendrePanels:
        """Build the fewest panels no wider than `max_width`. The arguments have shape (batch,)."""
        count = max(math.ceil(((high - low) / max_width).max()), 1)
        return cls(low[:, None], (high - low)[:, None] / count, count)

    @property
    def high(self) -> Array:
        return self.low + self.count * self.width

    @cached_property
    def nodes(self) -> Array:
        """The quadrature nodes, shape (batch, panels × ORDER)."""
        panel_coordinates = np.arange(self.count)[:, None] + (_NODES + 1) / 2
        return self.low + self.width * panel_coordinates.ravel()

    @property
    def weights(self) -> Array:
        """The quadrature weights, with the shape of `nodes`."""
        return self.width * np.tile(_UNIT_WEIGHTS, self.count)

    def interpolate(self, values: Array, points: Array) -> Array:
        """Interpolate `values` (batch, panels, ORDER) at `points` (batch, n).

        Extrapolation is constant.
        """
        panel_coordinates = np.clip((points - self.low) / self.width, 0, self.count)
        panel = np.minimum(np.floor(panel_coordinates), self.count - 1)
        local_coordinate = 2 * (panel_coordinates - panel) - 1
        rows = panel.astype(np.intp) + self.count * np.arange(len(points))[:, None]
        coefficients = (_VALUES_TO_MONOMIAL @ values.reshape(-1, ORDER).T).take(rows, axis=1)
        result = coefficients[-1]
        for coefficient in coefficients[-2::-1]:
            result *= local_coordinate
            result += coefficient
        return result


class CumulativeIntegral:
    """Maps u to h(x) = ∫ exp(−λ(x − y)) u(y) dy, from the panels' start up to x, in panel widths.

    That is the cumulative integral of exp(λx) u, with exp(λx) divided out again. So the panels
    need resolve only u, however steep the exponential. `rate` is λ, shape (batch, 1).
    """

    def __init__(self, panels: GaussLegendrePanels, rate: Array) -> None:
        # In a panel, h = start + (u − λh) @ _INTEGRATION_MATRIX, and its end value is start + (u −
        # λh) @ weights.
        scaled_rate = (rate * panels.width)[..., None]
        inverse = np.linalg.inv(np.eye(ORDER) + scaled_rate * _INTEGRATION_MATRIX)
        self._within_panel = _INTEGRATION_MATRIX @ inverse
        self._from_start = inverse.sum(axis=1, keepdims=True)
        self._to_end = inverse @ _UNIT_WEIGHTS[:, None]
        decay = 1 - scaled_rate * (self._from_start @ _UNIT_WEIGHTS[:, None])

        powers = np.ones((len(rate), panels.count))
        powers[:, 0] = 0  # a panel's start value depends only on the previous panels
        powers[:, 2:] = decay[:, 0]
        powers[:, 1:] = powers[:, 1:].cumprod(axis=1)
        powers[np.abs(powers) < _UNDERFLOW_THRESHOLD] = 0
        indices = np.arange(panels.count)
        self._to_starts = powers.take(np.maximum(indices[:, None] - indices, 0), axis=1)

    def __call__(self, u: Array) -> Array:
        """Compute h from `u`, shape (..., batch, panels, ORDER)."""
        h = u @ self._within_panel
        h += (self._to_starts @ (u @ self._to_end)) * self._from_start
        return h
