"""Inverse transform sampling from densities that are tabulated on a grid."""

import numpy as np

from bayesfactor_py.numerics.arrays import Array

_MIN_RELATIVE_LOG_DENSITY = -600.0  # relative to the maximum; exp does not underflow here
_MIN_LOG_INCREMENT = 1e-9  # replaces the increment of a constant cell, to avoid 0/0
_MAX_MASS_FRACTION = 1 - 1e-16


def sample_stratified_uniform(count: int, rng: np.random.Generator) -> Array:
    """Sample one uniform from each of `count` equal strata of (0, 1), in random order.

    Quantiles and means of the transformed draws then have almost no sampling error.
    """
    return (rng.permutation(count) + rng.random(count)) / count


def compute_quantiles(nodes: Array, log_density: Array, levels: Array) -> Array:
    """Compute the quantiles at `levels` of densities that are log-linear between `nodes`.

    `log_density` has shape (nodes, ...), with `nodes` broadcasting to it, and there is one level
    for each density; or there is one density, of shape (nodes,), and any number of levels.
    """
    relative_log_density = np.maximum(
        log_density - log_density.max(axis=0), _MIN_RELATIVE_LOG_DENSITY
    )
    width = np.diff(nodes, axis=0)
    log_increment = np.diff(relative_log_density, axis=0)
    log_increment[np.abs(log_increment) < _MIN_LOG_INCREMENT] = _MIN_LOG_INCREMENT
    mass = width * np.exp(relative_log_density[:-1]) * (np.expm1(log_increment) / log_increment)
    cumulative = mass.cumsum(axis=0)
    target = levels * cumulative[-1]
    if mass.ndim == 1:
        cell = np.searchsorted(cumulative[:-1], target)
    else:
        cell = (cumulative[:-1] < target).sum(axis=0)[None]

    def select_cell(values: Array) -> Array:
        selected = np.take_along_axis(np.broadcast_to(values, mass.shape), cell, axis=0)
        return selected.reshape(target.shape)

    # Within its cell the density is exponential, whose distribution function has a closed inverse.
    mass_fraction = np.clip(
        1 - (select_cell(cumulative) - target) / select_cell(mass), 0, _MAX_MASS_FRACTION
    )
    cell_increment = select_cell(log_increment)
    distance = (
        select_cell(width) * np.log1p(mass_fraction * np.expm1(cell_increment)) / cell_increment
    )
    return select_cell(nodes[:-1]) + distance


def sample_piecewise_constant(mass: Array, edges: Array, uniform: Array) -> tuple[Array, Array]:
    """Return points (d, n) and their log densities, which are constant between `edges`.

    `mass` (d, bins) sums to 1 on each axis, and `edges` has shape (d, bins + 1).
    """
    points = np.empty_like(uniform)
    log_density = np.empty_like(uniform)
    for axis, (axis_mass, axis_edges) in enumerate(zip(mass, edges, strict=True)):
        cumulative = np.r_[0, axis_mass.cumsum()]
        level = uniform[axis] * cumulative[-1]
        bin_index = np.searchsorted(cumulative[1:-1], level)
        density = axis_mass[bin_index] / np.diff(axis_edges)[bin_index]
        points[axis] = axis_edges[bin_index] + (level - cumulative[bin_index]) / density
        log_density[axis] = np.log(density)
    return points, log_density
