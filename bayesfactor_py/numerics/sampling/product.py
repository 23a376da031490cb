"""The default proposal: a product of tabulated slices through the mode.

With L the Cholesky factor of the inverse curvature, a point is x = mode + L z. The slice of the
density f along axis j of z is sⱼ(zⱼ) = f(mode + L eⱼ zⱼ), and z is drawn from::

    q(z) = ½ Πⱼ sⱼ(zⱼ) + ½ Πⱼ sⱼ(zⱼ)^power        (each factor normalised)

If f is a product along these axes, the first, *narrow*, component is f itself. The second, *wide*,
one has a power below 1, to cover mass that lies off the axes. The ratio narrow / q has mean 1 and
varies as the weights f / q do, so it is their control variate.

Each slice is computed at a few knots, and interpolated onto a lattice so fine that a sum over it
is the integral. Arrays hold m densities in d dimensions, and n points.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
lazy from scipy.interpolate import CubicSpline

from bayesfactor_py.numerics.arrays import Array, Ints, Mask, log_sum_exp
from bayesfactor_py.numerics.mode import LogDensities, Mode
from bayesfactor_py.numerics.sampling.proposal import (
    ProposalSample,
    invert_lattice_cdf,
)

_WIDE_WEIGHT = 0.5
# The power is 1 − this / √d: nearer 1 in more dimensions, so that the components still overlap.
_TEMPERING_STRENGTH = 0.9  # chosen empirically
_HEAVY_TAIL_DF = 6  # of a wide component that must cover a funnel; chosen empirically
_MAX_LOG_RATIO = 600  # prevents overflow in exp

# Positions along an axis are sinh(t) standard deviations: dense at the mode, sparse in the tails.
# They run from −27 to 45, since the right tail of a log variance is the long one.
_KNOTS = np.arange(-8, 10) / 2
_LATTICE_STEP = 1 / 16
_LATTICE = np.arange(-64, 73) * _LATTICE_STEP
_POSITION = np.sinh(_LATTICE)
_LOG_WIDTH = np.log(np.cosh(_LATTICE) * _LATTICE_STEP)
_INACTIVE_LOG_MASS = np.where(_LATTICE == 0, 0.0, -np.inf)  # the log mass of an inactive axis

# The left tail falls doubly exponentially, so the spline is fitted to asinh(drop / scale).
_DROP_SCALE = 4  # the transform is nearly linear for the relevant drops, up to about this value
_MAX_LOG_DROP = 1e4  # a larger drop would only make the spline oscillate
_MAX_OVERSHOOT = 0.1  # of the spline, above the highest knot


@cache
def _build_interpolation_matrix() -> Array:
    """Build the matrix that maps values at the knots to a cubic spline on the lattice."""
    return np.asarray(CubicSpline(_KNOTS, np.eye(len(_KNOTS)))(_LATTICE).T)


def _interpolate_to_lattice(knot_values: Array) -> Array:
    """Interpolate log slices (..., knots) to (..., lattice), relative to their highest knots."""
    drop = np.minimum(knot_values.max(axis=-1, keepdims=True) - knot_values, _MAX_LOG_DROP)
    compressed_drop = np.arcsinh(drop / _DROP_SCALE) @ _build_interpolation_matrix()
    return -_DROP_SCALE * np.sinh(np.maximum(compressed_drop, -_MAX_OVERSHOOT))


def _compute_cholesky_factor(mode: Mode) -> Array:
    return np.linalg.cholesky(mode.covariance).astype(float)


def _compute_knot_offsets(mode: Mode) -> Array:
    """Compute the offsets from each mode to each axis's knots, shape (m, d × knots, d)."""
    offsets = _compute_cholesky_factor(mode).mT[:, :, None] * np.sinh(_KNOTS)[:, None]
    return offsets.reshape(len(offsets), -1, offsets.shape[-1])


@dataclass(frozen=True, slots=True)
class ProductProposal:
    """Lattice distributions for m densities in d dimensions."""

    centre: Array  # (m, d)
    cholesky_factor: Array  # (m, d, d): L
    log_mass: Array  # (d, m, 2, lattice): the narrow and the wide component
    log_width: Array  # (d, m, lattice): of each node's cell, in x

    @classmethod
    def from_densities(cls, densities: LogDensities, mode: Mode) -> ProductProposal:
        """Tabulate each density along the columns of its Cholesky factor."""
        active = densities.active
        knot_values = densities.evaluate_at_offsets(
            rows=np.arange(len(active)),
            centre=mode.location,
            offsets=_compute_knot_offsets(mode),
            evaluation_mask=active.repeat(len(_KNOTS), axis=1),
        )
        return cls.from_knots(knot_values, active, mode, heavy_tails=densities.has_correlation_axes)

    @classmethod
    def from_knots(
        cls, knot_values: Array, active: Mask, mode: Mode, *, heavy_tails: bool = False
    ) -> ProductProposal:
        cholesky_factor = _compute_cholesky_factor(mode)
        log_narrow = _interpolate_to_lattice(knot_values.reshape(*active.shape, -1))
        power = 1 - _TEMPERING_STRENGTH / np.sqrt(np.maximum(active.sum(axis=1), 2))
        log_wide = log_narrow * power[:, None, None]
        if heavy_tails:  # this maps a normal density to about a t density
            log_wide = -_HEAVY_TAIL_DF / 2 * np.log1p(-2 * log_wide / _HEAVY_TAIL_DF)

        log_mass = np.stack([log_narrow, log_wide], axis=2) + _LOG_WIDTH
        log_mass[~active] = _INACTIVE_LOG_MASS
        log_mass -= log_sum_exp(log_mass, axis=3)[..., None]
        log_scale = np.log(np.einsum("mii->mi", cholesky_factor))
        log_width = np.where(active[..., None], _LOG_WIDTH + log_scale[..., None], 0.0)
        return cls(
            centre=mode.location,
            cholesky_factor=cholesky_factor,
            log_mass=log_mass.swapaxes(0, 1),
            log_width=log_width.swapaxes(0, 1),
        )

    @property
    def dimension(self) -> int:
        return 1 + self.centre.shape[1]  # the first coordinate selects the component

    def transform(self, rows: Ints, uniform: Array) -> ProposalSample:
        """Map points of the unit cube, shape (1 + d, n), for each of the given densities."""
        is_wide = uniform[0] < _WIDE_WEIGHT
        coordinates = uniform[1:]
        dimension, point_count = coordinates.shape
        position = np.empty((len(rows), dimension, point_count))
        log_narrow = np.zeros((len(rows), point_count))
        log_wide = np.zeros((len(rows), point_count))
        row_start = len(_LATTICE) * np.arange(len(rows))[:, None]  # in a flattened table
        for axis, coordinate in enumerate(coordinates):
            log_mass = self.log_mass[axis, rows]
            log_width = self.log_width[axis, rows]
            node = invert_lattice_cdf(log_mass, coordinate + is_wide)
            position[:, axis] = _POSITION[node]
            node += row_start
            log_narrow += (log_mass[:, 0] - log_width).take(node)
            log_wide += (log_mass[:, 1] - log_width).take(node)
        narrow_over_wide = np.exp(np.minimum(log_narrow - log_wide, _MAX_LOG_RATIO))
        mixture_over_wide = _WIDE_WEIGHT + (1 - _WIDE_WEIGHT) * narrow_over_wide
        location = self.cholesky_factor[rows] @ position + self.centre[rows, :, None]
        return ProposalSample(
            location=location.swapaxes(0, 1),
            log_volume=-log_wide - np.log(mixture_over_wide),
            control=narrow_over_wide / mixture_over_wide,
        )


@dataclass(frozen=True, slots=True)
class SharedProductProposal:
    """The mean of several densities' product proposals, so that all get the same points.

    Each density keeps its own control variate, which removes most of the added variance.
    """

    products: ProductProposal

    @classmethod
    def from_log_density(cls, log_f: Callable[[Array], Array], mode: Mode) -> SharedProductProposal:
        """Tabulate m densities along the axes of one mode; `log_f` maps (d, n) to (m, n)."""
        knot_values = log_f((mode.location + _compute_knot_offsets(mode)[0]).T)
        active = np.ones((len(knot_values), mode.location.shape[1]), bool)
        modes = Mode(*(array.repeat(len(active), 0) for array in mode))
        return cls(ProductProposal.from_knots(knot_values, active, modes))

    @property
    def dimension(self) -> int:
        return self.products.dimension

    def transform(self, rows: Ints, uniform: Array) -> ProposalSample:
        products = self.products
        log_mass = products.log_mass[:, rows]
        log_pooled = log_sum_exp(log_mass, axis=1) - np.log(len(rows))  # (d, 2, lattice)
        levels = uniform[1:] + (uniform[0] < _WIDE_WEIGHT)
        nodes = np.empty(levels.shape, np.intp)
        log_narrow = np.zeros((len(rows), levels.shape[1]))
        for axis, level in enumerate(levels):
            nodes[axis] = invert_lattice_cdf(log_pooled[axis, None], level)[0]
            log_narrow += log_mass[axis, :, 0].take(nodes[axis], axis=1)
        axes = np.arange(len(nodes))[:, None]
        log_components = log_pooled[axes, :, nodes].sum(axis=0)  # (n, 2)
        log_q = np.logaddexp(*(log_components + np.log([1 - _WIDE_WEIGHT, _WIDE_WEIGHT])).T)
        location = products.cholesky_factor[0] @ _POSITION[nodes] + products.centre[0, :, None]
        log_volume = products.log_width[axes, 0, nodes].sum(axis=0) - log_q
        return ProposalSample(
            location[:, None], log_volume[None], control=np.exp(log_narrow - log_q)
        )
