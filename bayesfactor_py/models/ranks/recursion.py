"""The probability that latent normal values fall in a given order, for a batch of δ.

Let G(x) be the probability that the values so far are in order and below x. One more value, of
density f, updates it to ∫ f G up to x, and the likelihood is the final G at infinity. Blocks are
processed in stages. Each stage has its own grid, over the range in which its values can lie:

- Small blocks are added a value at a time. A tie of a and b values from the two densities is the
  lattice G[i, j] = ∫ (f₁ G[i − 1, j] + f₂ G[i, j − 1]).
- A large block is one integral, over its lowest value y, of G(y) (F₁(x) − F₁(y))ᵃ (F₂(x) − F₂(y))ᵇ.

In both cases a block's probability is divided by a! b!, as it is in
`RankOrdering.compute_null_log_probability`.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy import special

from bayesfactor_py.models.g_prior import LOG_ROOT_2PI
from bayesfactor_py.models.ranks.ordering import RankOrdering
from bayesfactor_py.models.ranks.thresholds import LatentThresholds, fit_thresholds
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches, log_sum_exp
from bayesfactor_py.numerics.panels import ORDER, CumulativeIntegral, GaussLegendrePanels

LogG = Callable[[Array], Array]
"""log G at points of shape (δ, n)."""

# From these sizes on, one integral is cheaper than the recursion, and its integrand is smooth at y
# = x.
_LARGE_BLOCK_SIZE = 64
# The lattice size limit is the block count clipped to these bounds, since more blocks need finer
# integrals.
_LARGE_LATTICE_BOUNDS = (50, 300)
# Of a value's rank; pooling this few shifts a threshold by much less than its SD.
_CHUNK_IN_SDS = 0.8
# Few blocks may mean little overlap, where pooling would shift the thresholds substantially.
_MIN_CHUNKS = 300
_STAGE_IN_SDS = 4.0  # a longer stage needs a wider grid, and a shorter one more changes of grid
_MIN_STAGE_SIZE = 50  # in values; for fewer, changing the grid costs more than it saves

# Chosen empirically for an error of about 1e-6 in the log likelihood.
_MAX_LOG_CHANGE_PER_PANEL = 10.0  # of log G
_SLOPE_IN_SDS = 3.0  # the variation of the slope of log G over the range of a value
_MAX_SDS_PER_PANEL = 7.0  # of a large block's integrand
_MAX_PANEL_WIDTH = 1.5  # resolves the distribution of the maximum of many normal values

_STEPS_BETWEEN_RESCALING = 8  # too few to overflow or underflow
_ARRAYS_PER_KERNEL = 16  # temporaries, overestimated so that a batch fits in cache
_MIN_PROBABILITY = 1e-300
_INFINITE_BOUND = 1e3  # a finite substitute for infinity


class OrderLikelihood:
    """The likelihood of an ordering, partitioned into stages."""

    def __init__(self, ordering: RankOrdering) -> None:
        self.ordering = ordering
        counts = ordering.counts
        sizes = counts.sum(axis=1)
        large_lattice_size = np.clip(len(counts), *_LARGE_LATTICE_BOUNDS)
        self._is_large = (sizes >= _LARGE_BLOCK_SIZE) | (counts.prod(axis=1) >= large_lattice_size)
        self._chunks, self._stages = _partition_blocks(sizes, self._is_large)

    def compute_log_ratio(self, delta: Array) -> Array:
        """Compute the log likelihood ratio against δ = 0, for a vector of two or more δ."""
        counts = self.ordering.counts
        means = self.ordering.compute_latent_means(delta)
        lower_bound = self.ordering.lower_bound
        if len(counts) == 1:
            log_g = _build_first_log_g(counts[0], means, lower_bound)
        else:
            log_g = self._integrate_stages(means)
        return (
            log_g(np.full((len(delta), 1), _INFINITE_BOUND))[:, 0]
            - self.ordering.compute_null_log_probability()
        )

    def _integrate_stages(self, means: Array) -> LogG:
        counts = self.ordering.counts
        lower_bound = self.ordering.lower_bound
        thresholds = fit_thresholds(np.add.reduceat(counts, self._chunks[:-1]), means, lower_bound)
        log_g: LogG = np.zeros_like
        for start, stop in pairwise(self._stages.tolist()):
            first_block = self._chunks[start]
            if not self._is_large[first_block]:
                blocks = counts[first_block : self._chunks[stop]]
                log_g = _SmallBlockRecursion(log_g, blocks, means, thresholds, start, stop)
            elif first_block == 0:
                log_g = _build_first_log_g(counts[0], means, lower_bound)
            else:
                log_g = _LargeBlockIntegral(log_g, counts[first_block], means, thresholds, start)
        return log_g


def _partition_blocks(sizes: Ints, is_large: Mask) -> tuple[Ints, Ints]:
    """Return the first block of each chunk and first chunk of each stage, plus the end indices."""
    total = sizes.sum()
    preceding_counts = sizes.cumsum() - sizes
    # Ranks in units of their SDs.
    standardised_ranks = 2 * math.sqrt(total) * np.arcsin(np.sqrt(preceding_counts / total))
    must_start = is_large | np.r_[True, is_large[:-1]]
    is_spaced = np.arange(len(sizes)) % math.ceil(len(sizes) / _MIN_CHUNKS) == 0
    chunks = np.flatnonzero(
        must_start | is_spaced | _find_integer_crossings(standardised_ranks / _CHUNK_IN_SDS)
    )
    sd_increments = np.diff(standardised_ranks[chunks], prepend=0) / _STAGE_IN_SDS
    count_increments = np.diff(preceding_counts[chunks], prepend=0) / _MIN_STAGE_SIZE
    is_stage_boundary = _find_integer_crossings(
        np.minimum(sd_increments, count_increments).cumsum()
    )
    stages = np.flatnonzero(must_start[chunks] | is_stage_boundary)
    return np.r_[chunks, len(sizes)], np.r_[stages, len(chunks)]


def _find_integer_crossings(progress: Array) -> Mask:
    """Return a mask of the positions at which the increasing `progress` crosses an integer."""
    return np.diff(np.floor(progress), prepend=0) > 0


def _compute_log_densities(points: Array, means: Array) -> Array:
    """Compute the log densities of both latent normals, shape (2, δ, n)."""
    return -((points - means[..., None]) ** 2) / 2 - LOG_ROOT_2PI


def _build_first_log_g(block: Ints, means: Array, lower_bound: float) -> LogG:
    """Return the closed-form function log G after the first block."""
    tail_sign = np.where(lower_bound > means, -1.0, 1.0)[..., None]  # avoids cancellation
    cdf_at_bound = special.ndtr(tail_sign * (lower_bound - means[..., None]))

    def compute_log_g(points: Array) -> Array:
        mass = tail_sign * (special.ndtr(tail_sign * (points - means[..., None])) - cdf_at_bound)
        log_mass = np.log(np.maximum(mass, _MIN_PROBABILITY))
        return np.tensordot(block, log_mass, 1) - special.gammaln(block + 1).sum()

    return compute_log_g


class _LargeBlockIntegral:
    """log G after a large block that starts at a threshold."""

    def __init__(
        self,
        previous_log_g: LogG,
        block: Ints,
        means: Array,
        thresholds: LatentThresholds,
        threshold_index: int,
    ) -> None:
        max_width = np.minimum(
            _MAX_SDS_PER_PANEL / np.sqrt(thresholds.conditional_precision[:, threshold_index]),
            _MAX_PANEL_WIDTH,
        )
        grid = GaussLegendrePanels.from_bounds(
            thresholds.low[:, threshold_index], thresholds.high[:, threshold_index], max_width
        )
        self._counts = block[block > 0]
        self._means = means[block > 0]
        self._tail_sign = np.where(
            thresholds.location[:, threshold_index] > self._means, -1.0, 1.0
        )[..., None]
        self._lower_cdfs = self._compute_shifted_cdf(grid.nodes)
        self._rates = self._counts[:, None, None] * np.exp(
            _compute_log_densities(grid.nodes, self._means)
        )
        log_permutations = special.gammaln(block + 1).sum()
        self._log_weights = previous_log_g(grid.nodes) + np.log(grid.weights) - log_permutations

    def _compute_shifted_cdf(self, points: Array) -> Array:
        """Compute the CDF F at `points`, or F − 1 where that is more accurate."""
        return self._tail_sign * special.ndtr(self._tail_sign * (points - self._means[..., None]))

    def __call__(self, points: Array) -> Array:
        upper_cdfs = self._compute_shifted_cdf(points)
        log_g = np.empty(points.shape)
        for batch_slice in iter_batches(
            points.shape[1], _ARRAYS_PER_KERNEL * self._log_weights.size
        ):
            mass = np.maximum(
                upper_cdfs[:, :, batch_slice, None] - self._lower_cdfs[:, :, None], _MIN_PROBABILITY
            )
            hazard = (self._rates[:, :, None] / mass).sum(axis=0)
            log_terms = np.tensordot(self._counts, np.log(mass), 1) + self._log_weights[:, None]
            log_g[:, batch_slice] = log_sum_exp(
                log_terms + np.log(hazard + _MIN_PROBABILITY), axis=-1
            )
        return log_g


class _SmallBlockRecursion:
    """log G after the small blocks between two thresholds.

    Among n values, G increases by a factor of e over about 1/n, while a value varies by 1/√n. So
    the grid stores the exponentially tilted G exp(−λx), where λ is the minimum slope of log G. That
    function is smooth, and its cost does not grow with n.
    """

    def __init__(
        self,
        previous_log_g: LogG,
        blocks: Ints,
        means: Array,
        thresholds: LatentThresholds,
        start: int,
        stop: int,
    ) -> None:
        threshold_slice = slice(start, stop + 1)
        tilt = thresholds.slope[:, threshold_slice].min(axis=1)
        max_slope = thresholds.max_density[:, start:stop].max(axis=1)
        slope_variation = _SLOPE_IN_SDS / thresholds.sd[:, threshold_slice].min(axis=1)
        max_tilted_slope = np.minimum(max_slope - tilt + slope_variation, max_slope)
        max_width = np.minimum(_MAX_LOG_CHANGE_PER_PANEL / max_tilted_slope, _MAX_PANEL_WIDTH)
        grid = GaussLegendrePanels.from_bounds(
            thresholds.low[:, threshold_slice].min(axis=1),
            thresholds.high[:, threshold_slice].max(axis=1),
            max_width,
        )
        shape = (means.shape[1], grid.count, ORDER)
        self._grid = grid
        self._tilt = tilt[:, None]
        self._running_integral = CumulativeIntegral(grid, self._tilt)

        log_density = _compute_log_densities(grid.nodes, means)
        log_peak = log_density.max(axis=-1, keepdims=True)
        self._densities = np.exp(log_density - log_peak).reshape(2, *shape)

        # Beyond the first threshold's range G has negligible effect. Holding the tilted G constant
        # there avoids a discontinuity.
        clipped_nodes = np.minimum(grid.nodes, thresholds.high[:, start, None])
        log_g = (previous_log_g(clipped_nodes) - self._tilt * (clipped_nodes - grid.low)).reshape(
            shape
        )
        max_log_g = log_g.max(axis=(1, 2))
        self._log_scale = max_log_g + blocks.sum(axis=0) @ (log_peak + np.log(grid.width))[..., 0]
        self._values = self._integrate_blocks(blocks, np.exp(log_g - max_log_g[:, None, None]))

    def _integrate_blocks(self, blocks: Ints, values: Array) -> Array:
        self._step_count = 0
        first_density, second_density = self._densities
        for a, b in blocks.tolist():
            if a and b:
                values = self._integrate_tie(a, b, values)
                continue
            for _ in range(a + b):
                values = self._integrate_step(values * (first_density if a else second_density))
        return values

    def _integrate_tie(self, a: int, b: int, values: Array) -> Array:
        """Integrate a tie's lattice by anti-diagonals, each indexed by its first-density count."""
        first_density, second_density = self._densities
        diagonal = values[None]
        for size in range(1, a + b + 1):
            integrand = np.zeros((len(diagonal) + 1, *values.shape))
            np.multiply(diagonal, second_density, out=integrand[:-1])
            integrand[1:] += diagonal * first_density
            diagonal = self._integrate_step(integrand[int(size > b) : len(integrand) - (size > a)])
        return np.asarray(diagonal[0])

    def _integrate_step(self, integrand: Array) -> Array:
        """Integrate up to each node, for an `integrand` of shape (..., δ, panels, ORDER)."""
        values = self._running_integral(integrand)
        self._step_count += 1
        if self._step_count % _STEPS_BETWEEN_RESCALING == 0:
            max_value = values.reshape(-1, *self._grid.nodes.shape).max(axis=(0, 2))
            values *= (1 / max_value)[:, None, None]
            self._log_scale += np.log(max_value)
        return values

    def __call__(self, points: Array) -> Array:
        values = self._grid.interpolate(self._values, points)
        values[points < self._grid.low] = 0
        log_tilt = self._tilt * (np.minimum(points, self._grid.high) - self._grid.low)
        return np.log(np.maximum(values, _MIN_PROBABILITY)) + log_tilt + self._log_scale[:, None]
