"""The likelihood L over the mean and σ, and its average over σ's uniform prior::

    m(δ) = ∫ L(δσ, σ) dσ / sigma_max,        σ from 0 to sigma_max

Each value of L costs a marginal likelihood per unit (see `hierarchy`). But log L is smooth for any
number of units: more units increase its gradient without adding oscillation. So log L is computed
on a few rectangles, only where there is mass, and interpolated there by Chebyshev polynomials. All
integration uses the interpolants, however narrow the peak.

The plane is divided as follows.

column
    A range of the mean, numbered so that column 0 starts at the origin. Columns widen as sinh. A
    position within a column runs from −1 to 1.
strip
    A whole column or, where no polynomial fits log L across it, one of the parts left by bisection.
    The beta-binomial needs these at large σ, where log L can fall by millions within a column.
height
    σ's coordinate, which grows as asinh σ: linear near 0, and logarithmic for large σ. A *panel*
    lies between two consecutive integer heights.
patch
    One strip by one panel, or by part of a panel in which log L has high curvature. It has
    coefficients of shape (terms along σ, terms along the mean).

A column is computed when it is first needed. Each strip's patches are then reduced to a quadrature
rule for σ, with a series along the mean at each node: shape (nodes, terms along the mean).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from bayesfactor_py.models.name_letter.hierarchy import Hierarchy
from bayesfactor_py.numerics import chebyshev
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches, log_sum_exp
from bayesfactor_py.numerics.inverse_cdf import compute_quantiles

LOG_DENSITY_CUTOFF = 19.0
"""The drop in log density at which a posterior is truncated. The lost mass is about 1e-8."""

_TOLERANCE = 3e-6  # in log L: a hundredth of what four printed digits can show
_MAX_PATCH_ERROR = 1.0  # in log L: with a larger error, even a patch's mass is undetermined

# In asinh σ: about a threefold range of σ, for which the minimum term count usually suffices.
_MAX_PANEL_SIZE = 1.2
_TERM_COUNTS = (12, 18, 28, 44, 70)  # along either side of a patch, tried in turn
_MAX_LEVEL = len(_TERM_COUNTS) - 1
_MIN_PATCH_HEIGHT = 1 / 8  # below this, the mean axis limits the accuracy
# A strip is bisected only for an error well above the tolerance, which rounding noise cannot cause.
_BISECTION_TOLERANCE_FACTOR = 10
_MIN_STRIP_WIDTH = 2.0**-13  # in positions; enough for a sigma_max of thousands

# The initial panels of a strip are those where an approximation is within e⁻⁸ of its peak.
_INITIAL_LOG_DROP = 8
_INITIAL_POINTS_PER_PANEL = 4
_INITIAL_POSITIONS = np.array([-1.0, 0.0, 1.0])
# The points at which patches are probed for mass, and at which the rule for σ is checked.
_PROBES_PER_PATCH = 32
_PROBE_POSITIONS = np.linspace(-1, 1, 9)
_CHECK_POSITIONS = np.linspace(-1, 1, 17)

_GAUSS_NODES, _GAUSS_WEIGHTS = legendre.leggauss(16)
_SUBINTERVAL_COUNTS = [2**power for power in range(11)]  # of the composite rule, tried in turn
# The posterior can concentrate at sigma_max, so the last subinterval is subdivided at these
# fractions of its length.
_GRADED_MESH_FRACTIONS = 4.0 ** -np.arange(1, 9)
_NODE_LOG_CUTOFF = (
    LOG_DENSITY_CUTOFF + 8
)  # nodes below this cutoff are dropped; there can be e⁸ of them


@dataclass(frozen=True)
class MeanAxis:
    """A surface's columns. Column c starts at origin + scale · sinh(c / columns_per_unit)."""

    is_standardised: bool  # whether the mean is δ, rather than μ = δσ
    origin: float
    scale: float
    columns_per_unit: float

    def compute_edge(self, column: Array | Ints | int) -> Array:
        """Return the mean at which a column starts."""
        return np.asarray(self.origin + self.scale * np.sinh(column / self.columns_per_unit))

    def compute_means(self, column: int, positions: Array) -> Array:
        """Return the means at positions in a column."""
        start = self.compute_edge(column)
        return start + (self.compute_edge(column + 1) - start) * (positions + 1) / 2

    def locate_means(self, mean: Array) -> tuple[Array, Array]:
        """Return the column of each mean, and its position within that column."""
        column = np.floor(self.columns_per_unit * np.arcsinh((mean - self.origin) / self.scale))
        start = self.compute_edge(column)
        return column, 2 * (mean - start) / (self.compute_edge(column + 1) - start) - 1


DELTA_AXIS = MeanAxis(is_standardised=True, origin=0.0, scale=4.0, columns_per_unit=2.0)
"""The first column on either side reaches |δ| = 2.1, and so covers most posteriors."""


class _SigmaAxis(NamedTuple):
    """σ = scale · sinh(panel_size · height), for heights from 0 to `panel_count`."""

    scale: float
    panel_size: float
    panel_count: int
    sigma_max: float

    def compute_sigma(self, heights: Array) -> Array:
        return self.scale * np.sinh(self.panel_size * heights)

    def compute_log_prior(self, heights: Array) -> Array:
        """Compute the log density of the height, when σ is uniform."""
        slope = self.scale * self.panel_size * np.cosh(self.panel_size * heights)
        return np.log(slope / self.sigma_max)


class _StripRange(NamedTuple):
    """The positions from `low` to `high` in a column."""

    column: int
    low: float = -1.0
    high: float = 1.0

    def to_column_positions(self, strip_positions: Array) -> Array:
        return (self.low + self.high) / 2 + (self.high - self.low) / 2 * strip_positions

    def to_strip_positions(self, column_positions: Array) -> Array:
        return (column_positions - (self.low + self.high) / 2) * (2 / (self.high - self.low))

    def bisect(self) -> tuple[_StripRange, _StripRange]:
        midpoint = (self.low + self.high) / 2
        return self._replace(high=midpoint), self._replace(low=midpoint)


class _PatchRequest(NamedTuple):
    """A patch to compute: its heights, and indices into `_TERM_COUNTS` for σ and for the mean."""

    low: float
    high: float
    levels: Ints

    @classmethod
    def from_panel(cls, panel: float) -> _PatchRequest:
        return cls(panel, panel + 1, levels=np.zeros(2, np.intp))


class _SurfacePatch(NamedTuple):
    request: _PatchRequest
    coefficients: Array  # (terms along σ, terms along the mean)
    errors: Array  # (2,): the size of the last coefficients along σ, and along the mean
    noise: float  # the error of log L itself, which more terms cannot reduce

    def find_inaccurate_axes(self, weight: float, tolerance_factor: float = 1) -> Mask:
        """Return whether each of `errors` is too large, given the maximum posterior `weight`."""
        tolerance = tolerance_factor * (_TOLERANCE + self.noise)
        return (self.errors * weight > tolerance) | (self.errors > _MAX_PATCH_ERROR)

    def needs_narrower_strip(self, weight: float) -> bool:
        """Return whether the mean axis is inaccurate even with the maximum number of terms."""
        if self.request.levels[1] < _MAX_LEVEL:
            return False
        return bool(self.find_inaccurate_axes(weight, _BISECTION_TOLERANCE_FACTOR)[1])

    def plan_refinements(self, weight: float) -> list[_PatchRequest]:
        """Return requests for any replacement patches, given the maximum posterior `weight`."""
        low, high, levels = self.request
        is_inaccurate = self.find_inaccurate_axes(weight)
        can_refine = is_inaccurate & (levels < _MAX_LEVEL)
        if can_refine.any():
            return [_PatchRequest(low, high, levels + can_refine)]
        is_worst_along_sigma = is_inaccurate[0] and self.errors[0] > self.errors[1]
        if is_worst_along_sigma and high - low > _MIN_PATCH_HEIGHT:
            midpoint = (low + high) / 2
            # Half the height needs about half the terms.
            half_levels = np.array([_MAX_LEVEL - 1, levels[1]])
            return [
                _PatchRequest(low, midpoint, half_levels),
                _PatchRequest(midpoint, high, half_levels),
            ]
        return []


class _SurfaceStrip(NamedTuple):
    """The patches over one range of the mean, and a quadrature rule for σ on them."""

    bounds: _StripRange
    patches: list[_SurfacePatch]  # in ascending order, with no gaps
    heights: Array  # (nodes,)
    series: Array  # (nodes, terms): of log(likelihood × prior × weight) along the mean
    error: float


@dataclass(frozen=True, eq=False)
class LikelihoodSurface:
    """The likelihood of a hierarchy over its mean and σ, computed lazily."""

    hierarchy: Hierarchy
    sigma_max: float
    axis: MeanAxis = DELTA_AXIS
    _columns: dict[int, list[_SurfaceStrip]] = field(default_factory=dict, repr=False)

    def compute_log_marginal(self, mean: Array) -> Array:
        """Compute log m: the log likelihood of each mean, averaged over σ."""
        columns, positions = self.axis.locate_means(mean)
        result = np.empty(mean.shape)
        for column in np.unique(columns):
            is_inside = columns == column
            result[is_inside] = self.compute_column_log_marginal(int(column), positions[is_inside])
        return result

    def compute_column_log_marginal(self, column: int, positions: Array) -> Array:
        """Compute the log marginal likelihood at `positions` in one column."""
        result = np.empty(len(positions))
        for strip, indices, strip_positions in self._iter_strips(column, positions):
            for batch in iter_batches(len(indices), len(strip.series)):
                values = _evaluate_series(strip.series, strip_positions[batch])
                result[indices[batch]] = log_sum_exp(values)
        return result

    def get_column_error(self, column: int) -> float:
        """Return the error of `compute_log_marginal` in a column."""
        strip_error = max(strip.error for strip in self._get_column(column))
        return strip_error + self.hierarchy.units.error + _TOLERANCE

    def sample_sigma(self, mean: Array, rng: np.random.Generator) -> Array:
        """Sample σ given each `mean`."""
        columns, positions = self.axis.locate_means(mean)
        heights = np.empty(len(mean))
        for column in np.unique(columns):
            draw_indices = np.flatnonzero(columns == column)
            strips = self._iter_strips(int(column), positions[draw_indices])
            for strip, indices, strip_positions in strips:
                heights[draw_indices[indices]] = self._sample_heights(strip, strip_positions, rng)
        return self._sigma_axis.compute_sigma(heights)

    def _sample_heights(
        self, strip: _SurfaceStrip, positions: Array, rng: np.random.Generator
    ) -> Array:
        """Sample a height given each of the `positions` in `strip`."""
        nodes = _build_sampling_nodes(strip)
        series = self._compute_series(strip.patches, nodes)
        heights = np.empty(len(positions))
        for batch in iter_batches(len(positions), 4 * len(nodes)):
            log_density = _evaluate_series(series, positions[batch])
            levels = rng.random(int(log_density.shape[1]))
            heights[batch] = compute_quantiles(nodes[:, None], log_density, levels)
        return heights

    def _iter_strips(
        self, column: int, positions: Array
    ) -> Iterator[tuple[_SurfaceStrip, Ints, Array]]:
        """Yield each strip, the indices of the `positions` in it, and their strip positions."""
        strips = self._get_column(column)
        strip_indices = np.searchsorted([strip.bounds.low for strip in strips[1:]], positions)
        for strip_index in np.unique(strip_indices):
            strip = strips[strip_index]
            indices = np.flatnonzero(strip_indices == strip_index)
            yield strip, indices, strip.bounds.to_strip_positions(positions[indices])

    @cached_property
    def _sigma_axis(self) -> _SigmaAxis:
        scale = self.hierarchy.sigma_resolution
        max_height = np.arcsinh(self.sigma_max / scale)
        panel_count = int(np.ceil(max_height / _MAX_PANEL_SIZE))
        return _SigmaAxis(scale, max_height / panel_count, panel_count, self.sigma_max)

    def _get_column(self, column: int) -> list[_SurfaceStrip]:
        if column not in self._columns:
            self._columns[column] = self._build_strips(_StripRange(column))
        return self._columns[column]

    def _build_strips(self, bounds: _StripRange) -> list[_SurfaceStrip]:
        """Cover `bounds` with strips in ascending order, bisecting it as often as necessary."""
        patches = self._refine_patches(bounds)
        if patches is None:
            return [strip for half in bounds.bisect() for strip in self._build_strips(half)]
        return [self._build_strip(bounds, patches)]

    def _compute_strip_means(self, bounds: _StripRange, positions: Array) -> Array:
        return self.axis.compute_means(bounds.column, bounds.to_column_positions(positions))

    def _refine_patches(self, bounds: _StripRange) -> list[_SurfacePatch] | None:
        """Fit patches that cover the posterior of σ, for every mean in `bounds`.

        Starting from the initial panels, add a panel wherever mass reaches the boundary, and refine
        any patch whose weighted error exceeds the tolerance. Return None if `bounds` is too wide.
        """
        patches_by_low: dict[float, _SurfacePatch] = {}
        requests = [
            _PatchRequest.from_panel(panel) for panel in self._select_initial_panels(bounds)
        ]
        while requests:
            patches_by_low |= {
                request.low: self._fit_patch(bounds, request) for request in requests
            }
            patches = [patches_by_low[low] for low in sorted(patches_by_low)]
            relative_density = self._compute_relative_density(patches)
            low, high = _get_patch_edges(patches)[[0, -1]]
            requests = []
            if low > 0 and relative_density[0, 0] > np.exp(-LOG_DENSITY_CUTOFF):
                requests.append(_PatchRequest.from_panel(low - 1))
            if high < self._sigma_axis.panel_count and relative_density[-1, -1] > np.exp(
                -LOG_DENSITY_CUTOFF
            ):
                requests.append(_PatchRequest.from_panel(high))
            for patch, weight in zip(patches, relative_density.max(axis=1), strict=True):
                can_bisect = bounds.high - bounds.low > _MIN_STRIP_WIDTH
                if can_bisect and patch.needs_narrower_strip(weight):
                    return None
                requests += patch.plan_refinements(weight)
        return patches

    def _select_initial_panels(self, bounds: _StripRange) -> range:
        heights = (
            np.arange(0.5, _INITIAL_POINTS_PER_PANEL * self._sigma_axis.panel_count)
            / _INITIAL_POINTS_PER_PANEL
        )
        means, sigma = np.broadcast_arrays(
            self._compute_strip_means(bounds, _INITIAL_POSITIONS)[:, None],
            self._sigma_axis.compute_sigma(heights),
        )
        mu = means * sigma if self.axis.is_standardised else means
        approximation = self.hierarchy.approximate_log_likelihood(
            mu.ravel(), sigma.ravel()
        ).reshape(mu.shape)
        approximation += self._sigma_axis.compute_log_prior(heights)
        is_likely = approximation > approximation.max(axis=1, keepdims=True) - _INITIAL_LOG_DROP
        likely_heights = heights[is_likely.any(axis=0)]
        return range(int(likely_heights[0]), int(likely_heights[-1]) + 1)

    def _fit_patch(self, bounds: _StripRange, request: _PatchRequest) -> _SurfacePatch:
        sigma_positions, sigma_fit_matrix = chebyshev.build_nodes_and_fit_matrix(
            _TERM_COUNTS[request.levels[0]]
        )
        positions, mean_fit_matrix = chebyshev.build_nodes_and_fit_matrix(
            _TERM_COUNTS[request.levels[1]]
        )
        sigma = self._sigma_axis.compute_sigma(
            request.low + (request.high - request.low) * (sigma_positions + 1) / 2
        )
        means = self._compute_strip_means(bounds, positions)
        if self.axis.is_standardised:
            values = self.hierarchy.compute_log_likelihood(sigma[:, None] * means, sigma)
        else:  # a column of μ can be many σ wide, too wide for its means to share their nodes
            mu = np.tile(means, len(sigma_positions))[:, None]
            values = self.hierarchy.compute_log_likelihood(mu, sigma.repeat(len(positions)))
        coefficients = (
            sigma_fit_matrix @ values.reshape(len(sigma_positions), -1) @ mean_fit_matrix.T
        )
        errors = [
            chebyshev.estimate_truncation_error(oriented).sum()
            for oriented in (coefficients, coefficients.T)
        ]
        noise = self.hierarchy.relative_noise * np.abs(coefficients.ravel()[1:]).max()
        return _SurfacePatch(request, coefficients, np.array(errors), noise)

    def _compute_relative_density(self, patches: list[_SurfacePatch]) -> Array:
        """Compute σ's posterior density relative to its peak; shape (patches, probes).

        Each value is the maximum over the means in the strip.
        """
        edges = _get_patch_edges(patches)
        probes = np.linspace(0, len(patches), _PROBES_PER_PATCH * len(patches))
        heights = np.interp(probes, np.arange(len(edges)), edges)
        values = _evaluate_series(self._compute_series(patches, heights), _PROBE_POSITIONS)
        relative_density = np.exp(values - values.max(axis=0))
        return relative_density.max(axis=1).reshape(len(patches), -1)

    def _compute_series(self, patches: list[_SurfacePatch], heights: Array) -> Array:
        """Compute log(likelihood × prior) as a series along the mean; shape (heights, terms)."""
        series = np.zeros((len(heights), max(patch.coefficients.shape[1] for patch in patches)))
        patch_indices = _find_patch_indices(patches, heights)
        for patch_index, ((low, high, _), coefficients, *_) in enumerate(patches):
            is_inside = patch_indices == patch_index
            sigma_positions = 2 * (heights[is_inside] - low) / (high - low) - 1
            basis = chebyshev.evaluate_basis(sigma_positions, len(coefficients))
            series[is_inside, : coefficients.shape[1]] = basis @ coefficients
        series[:, 0] += self._sigma_axis.compute_log_prior(heights)
        return series

    def _build_strip(self, bounds: _StripRange, patches: list[_SurfacePatch]) -> _SurfaceStrip:
        """Build the strip, doubling a composite Gauss rule for σ until it converges."""
        previous = np.array(np.inf)
        for subinterval_count in _SUBINTERVAL_COUNTS:
            heights, weights = self._build_gauss_rule(patches, subinterval_count)
            series = self._compute_series(patches, heights)
            series[:, 0] += np.log(weights)
            values = _evaluate_series(series, _CHECK_POSITIONS)
            total = log_sum_exp(values)
            change = np.abs(total - previous).max()
            if change < _TOLERANCE / 10:
                break
            previous = total
        node_weights = np.exp(values - total)  # (nodes, checks)
        patch_errors = np.array([patch.errors.sum() for patch in patches])
        error = change + (patch_errors[_find_patch_indices(patches, heights)] @ node_weights).max()
        relevant_nodes = np.flatnonzero(node_weights.max(axis=1) > np.exp(-_NODE_LOG_CUTOFF))
        retained = slice(max(relevant_nodes[0] - 1, 0), relevant_nodes[-1] + 2)
        return _SurfaceStrip(bounds, patches, heights[retained], series[retained], error)

    def _build_gauss_rule(
        self, patches: list[_SurfacePatch], subinterval_count: int
    ) -> tuple[Array, Array]:
        """Return heights and weights, with `subinterval_count` subintervals per patch."""
        edges = _get_patch_edges(patches)
        breakpoints = np.interp(
            np.arange(len(patches) * subinterval_count + 1) / subinterval_count,
            np.arange(len(edges)),
            edges,
        )
        max_height = edges[-1]
        if max_height == self._sigma_axis.panel_count:
            breakpoints = np.r_[
                breakpoints[:-1],
                max_height - (max_height - breakpoints[-2]) * _GRADED_MESH_FRACTIONS,
                max_height,
            ]
        half_widths = np.diff(breakpoints)[:, None] / 2
        heights = breakpoints[:-1, None] + half_widths * (_GAUSS_NODES + 1)
        return heights.ravel(), (half_widths * _GAUSS_WEIGHTS).ravel()


def _get_patch_edges(patches: list[_SurfacePatch]) -> Array:
    """Return the height at which each patch starts, and that at which the last one ends."""
    return np.array([*(patch.request.low for patch in patches), patches[-1].request.high], float)


def _find_patch_indices(patches: list[_SurfacePatch], heights: Array) -> Ints:
    """Return the index of the patch that contains each height."""
    return np.searchsorted(_get_patch_edges(patches)[1:-1], heights, side="right")


def _build_sampling_nodes(strip: _SurfaceStrip) -> Array:
    """Return the rule's heights, one more beyond each end, and the midpoints of them all."""
    low, high = _get_patch_edges(strip.patches)[[0, -1]]
    heights = strip.heights
    lower_node = max(2 * heights[0] - heights[1], low)
    upper_node = min(2 * heights[-1] - heights[-2], high)
    nodes = np.r_[lower_node, heights, upper_node]
    return np.sort(np.r_[nodes, (nodes[1:] + nodes[:-1]) / 2])


def _evaluate_series(series: Array, positions: Array) -> Array:
    """Evaluate each row's series at `positions`; shape (rows, positions)."""
    return series @ chebyshev.evaluate_basis(positions, series.shape[1]).T
