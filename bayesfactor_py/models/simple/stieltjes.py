"""The mean of a smooth likelihood ratio under any prior: ∫ LR dP / ∫ dP.

A prior may have spikes, discontinuities and poles, which a rule that only evaluates its density can
miss. Its CDF includes all of the mass. So the region is partitioned into cells, and in each the
integral of the density is compared with the increment of the CDF:

- If they agree, the cell's value is a Clenshaw-Curtis sum of LR × density. Its error is the
  difference from the sum on every second node.
- If not, its value is that increment times LR at the midpoint. Wherever in the cell the mass lies,
  the error is at most the increment times the range of LR.

The cells with the largest errors are split until the total is small. Arrays have the shape
(cells,) or (cells, nodes), and masses and errors are stored as logs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from bayesfactor_py.models.one_effect import LogFunction, PriorMean
from bayesfactor_py.numerics.arrays import Array, Mask, log_sum_exp
from bayesfactor_py.numerics.inverse_cdf import compute_quantiles
from bayesfactor_py.numerics.regions import Interval

CDF_TOLERANCE = 1e-9
"""CDF increments below this are ignored, because some CDFs are numerical integrals."""

_TOLERANCE = 1e-9
# At a discontinuity two rules can agree by chance, so the reported error has a wide margin.
_MIN_REPORTED_ERROR = 100 * _TOLERANCE
_SUBCELL_COUNT = 4  # per split; more than two saves iterations, which cost more than nodes
_MAX_ITERATIONS = 60  # enough to narrow any cell to the spacing of floats
_MAX_CELLS = 100_000  # about 100 MB of working arrays
_MIN_RELATIVE_WIDTH = 1e-14  # relative to a cell's position; below this its nodes coincide
_MAX_LOG_RATIO_RANGE = 30.0  # a larger range within a cell can hide a mode between nodes
# Quantiles also need the location of the mass within a cell. Counting this fraction of the
# unresolved mass as error leaves at most _TOLERANCE / _UNRESOLVED_PENALTY of it.
_UNRESOLVED_PENALTY = 1e-5
_ROUNDING_ERROR = 1e-15  # the relative error of a few operations on floats


def _compute_clenshaw_curtis_weights(node_count: int) -> Array:
    """Compute the weights for `node_count` Chebyshev extrema on an interval of length 1."""
    means = np.zeros(node_count)  # of each Chebyshev polynomial
    means[::2] = 1 / (1 - np.arange(0, node_count, 2) ** 2)
    basis = chebyshev.chebvander(chebyshev.chebpts2(node_count), node_count - 1)
    return np.linalg.solve(basis.T, means).astype(float)


_NODE_COUNT = 17
# Endpoint nodes ensure that every discontinuity lies between two nodes. They are moved slightly
# inward, to where the density is defined.
_NODES = (1 + chebyshev.chebpts2(_NODE_COUNT) * (1 - 1e-12)) / 2
_LOG_WEIGHTS = np.log(_compute_clenshaw_curtis_weights(_NODE_COUNT))
_LOG_COARSE_WEIGHTS = np.log(_compute_clenshaw_curtis_weights(_NODE_COUNT // 2 + 1))


class QuadratureCells(NamedTuple):
    """Intervals of θ, with their contributions to ∫ dP (mass) and to ∫ LR dP (joint)."""

    low: Array
    high: Array
    log_mass: Array
    log_mass_error: Array
    log_joint: Array
    log_joint_error: Array
    log_integrand: Array  # (cells, nodes); constant in unresolved cells
    is_unresolved: Mask  # whether the density's integral disagrees with the CDF increment

    def select_cells(self, mask: Mask) -> QuadratureCells:
        return QuadratureCells._make(column[mask] for column in self)

    def concatenate_cells(self, other: QuadratureCells) -> QuadratureCells:
        return QuadratureCells._make(np.concatenate(pair) for pair in zip(self, other, strict=True))


@dataclass(frozen=True, slots=True)
class StieltjesQuadrature:
    """The quadrature for a prior of any shape.

    Attributes
    ----------
    intervals
        The region, with finite ends.
    breakpoints
        The initial cell edges, sorted. They must resolve the likelihood's peak.
    cdf
        The prior's distribution function, or None to rely on its density alone.
    divergence_bound
        The |θ| treated as infinite. Posterior mass beyond it means that the integral diverges.
    """

    intervals: Sequence[Interval]
    breakpoints: Array
    log_ratio: LogFunction
    log_prior: LogFunction
    cdf: LogFunction | None
    divergence_bound: float

    def compute_prior_mean(self) -> PriorMean:
        cells = self._refine_cells(self.log_ratio, unresolved_penalty=0)
        log_mass = float(log_sum_exp(cells.log_mass))
        log_joint = float(log_sum_exp(cells.log_joint))
        if not np.isfinite(log_joint):
            return PriorMean(np.nan, np.inf, log_mass)
        is_beyond_bound = np.maximum(-cells.low, cells.high) > self.divergence_bound
        error = (
            _compute_cell_errors(cells, unresolved_penalty=0).sum()
            + np.exp(cells.log_joint[is_beyond_bound] - log_joint).sum()
            + _ROUNDING_ERROR * abs(log_joint)
        )
        return PriorMean(log_joint - log_mass, max(error, _MIN_REPORTED_ERROR), log_mass)

    def compute_prior_quantiles(self, levels: Array) -> Array:
        return _compute_quantiles(self.build_prior_cells(), levels)

    def compute_posterior_quantiles(self, levels: Array) -> Array:
        return _compute_quantiles(self._refine_cells(self.log_ratio, _UNRESOLVED_PENALTY), levels)

    def build_prior_cells(self) -> QuadratureCells:
        """Build cells that resolve the prior alone."""
        return self._refine_cells(np.zeros_like, _UNRESOLVED_PENALTY)

    def _refine_cells(self, log_ratio: LogFunction, unresolved_penalty: float) -> QuadratureCells:
        """Refine cells adaptively to integrate exp(log_ratio) against the prior."""
        edges = [
            np.concatenate(
                [
                    [low],
                    self.breakpoints[(low < self.breakpoints) & (self.breakpoints < high)],
                    [high],
                ]
            )
            for low, high in self.intervals
        ]
        cells = self._integrate_cells(
            low=np.concatenate([interval_edges[:-1] for interval_edges in edges]),
            high=np.concatenate([interval_edges[1:] for interval_edges in edges]),
            log_ratio=log_ratio,
        )
        for _ in range(_MAX_ITERATIONS):
            errors = _compute_cell_errors(cells, unresolved_penalty)
            can_split = cells.high - cells.low > _MIN_RELATIVE_WIDTH * np.abs(cells.high)
            should_split = can_split & (errors > _TOLERANCE / len(errors))
            is_converged = errors[can_split].sum() <= _TOLERANCE or not should_split.any()
            if is_converged or len(errors) + _SUBCELL_COUNT * should_split.sum() > _MAX_CELLS:
                break
            subcell_edges = np.linspace(
                cells.low[should_split], cells.high[should_split], _SUBCELL_COUNT + 1
            )
            subcells = self._integrate_cells(
                subcell_edges[:-1].ravel(), subcell_edges[1:].ravel(), log_ratio
            )
            cells = cells.select_cells(~should_split).concatenate_cells(subcells)
        return cells

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def _integrate_cells(self, low: Array, high: Array, log_ratio: LogFunction) -> QuadratureCells:
        theta = _build_nodes(low, high)
        log_width = np.log(high - low)
        log_density = self.log_prior(theta)
        log_lr = log_ratio(theta)
        log_integrand = log_lr + log_density
        log_mass, log_mass_error = _apply_rule(log_density, log_width)
        log_joint, log_joint_error = _apply_rule(log_integrand, log_width)

        max_log_lr = log_lr.max(axis=1)
        min_log_lr = log_lr.min(axis=1)
        log_upper_bound = max_log_lr + log_density.max(axis=1) + log_width
        log_joint_error = np.where(
            max_log_lr - min_log_lr > _MAX_LOG_RATIO_RANGE, log_upper_bound, log_joint_error
        )

        is_unresolved = np.zeros(len(low), bool)
        if self.cdf is not None:
            cdf_low, cdf_high = self.cdf(np.array([low, high]))
            cdf_increment = np.maximum(cdf_high - cdf_low, 0)
            discrepancy = np.abs(cdf_increment - np.exp(log_mass))
            log_mass_error = np.fmin(log_mass_error, np.log(discrepancy + _ROUNDING_ERROR))
            is_unresolved = discrepancy > CDF_TOLERANCE
            log_increment = np.log(cdf_increment[is_unresolved])
            log_mass[is_unresolved] = log_increment
            log_mass_error[is_unresolved] = -np.inf
            log_joint[is_unresolved] = log_increment + log_lr[is_unresolved, _NODE_COUNT // 2]
            log_joint_error[is_unresolved] = (
                log_increment + _compute_log_abs_difference(max_log_lr, min_log_lr)[is_unresolved]
            )
            log_integrand[is_unresolved] = (log_joint - log_width)[is_unresolved, None]
        return QuadratureCells(
            low=low,
            high=high,
            log_mass=log_mass,
            log_mass_error=log_mass_error,
            log_joint=log_joint,
            log_joint_error=log_joint_error,
            log_integrand=log_integrand,
            is_unresolved=is_unresolved,
        )


def _build_nodes(low: Array, high: Array) -> Array:
    return low[:, None] + (high - low)[:, None] * _NODES


def _apply_rule(log_values: Array, log_width: Array) -> tuple[Array, Array]:
    """Return the log of each cell's integral, and of its error."""
    fine = log_sum_exp(log_values + _LOG_WEIGHTS, axis=1)
    coarse = log_sum_exp(log_values[:, ::2] + _LOG_COARSE_WEIGHTS, axis=1)
    return fine + log_width, _compute_log_abs_difference(fine, coarse) + log_width


def _compute_log_abs_difference(log_a: Array, log_b: Array) -> Array:
    """Compute log |exp(log_a) − exp(log_b)|."""
    distance = np.maximum(log_a, log_b) + np.log(-np.expm1(-np.abs(log_a - log_b)))
    return np.where(log_a == log_b, -np.inf, distance)


@np.errstate(invalid="ignore", over="ignore")
def _compute_cell_errors(cells: QuadratureCells, unresolved_penalty: float) -> Array:
    """Compute each cell's contribution to the relative error of the prior mean."""
    log_joint = log_sum_exp(cells.log_joint)
    joint_error = np.exp(cells.log_joint_error - log_joint)
    mass_error = np.exp(cells.log_mass_error - log_sum_exp(cells.log_mass))
    unresolved_mass = np.where(cells.is_unresolved, np.exp(cells.log_joint - log_joint), 0)
    return np.minimum(joint_error + mass_error + unresolved_penalty * unresolved_mass, 1)


def _compute_quantiles(cells: QuadratureCells, levels: Array) -> Array:
    order = cells.low.argsort()
    # Pad each cell with zero-density nodes, so that gaps between cells have no mass.
    padding = ((0, 0), (1, 1))
    nodes = np.pad(_build_nodes(cells.low, cells.high)[order], padding, mode="edge")
    log_density = np.pad(cells.log_integrand[order], padding, constant_values=-np.inf)
    return compute_quantiles(np.maximum.accumulate(nodes.ravel()), log_density.ravel(), levels)
