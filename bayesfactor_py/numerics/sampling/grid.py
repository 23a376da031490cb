"""A proposal for two dependent log variances: their density, tabulated on a grid.

Two variances that can absorb the same effect have a curved ridge, often with a mode at each end. A
grid approximates it far more closely than a `MixtureProposal`, and needs fewer evaluations.
"""

from dataclasses import dataclass

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints, log_sum_exp
from bayesfactor_py.numerics.mode import LogDensities
from bayesfactor_py.numerics.sampling.proposal import (
    ProposalSample,
    compute_lattice_step,
    invert_lattice_cdf,
)

# A coarse scan finds the bounding box of the mass. Lengths are in log variance.
_SCAN_STEP = 0.5
_LOWER_MARGIN = 10.0  # below the prior's mode
_UPPER_MARGIN = 4.0  # above the largest mode, in addition to the tail's length
_MAX_LOG_DROP = 30.0  # of the log density; large, as other densities on this grid may be offset
_STEP_IN_SDS = 0.6  # of the narrowest possible peak: a sum over the nodes is then the integral
_MAX_NODES = 2**15  # about the number of evaluations needed to fit a mixture
# A defensive mixture component for the other densities, chosen empirically.
_WIDE_WEIGHT = 0.2
_WIDE_POWER = 0.4


@dataclass(frozen=True, eq=False)
class GridProposal2D:
    """Equally spaced nodes on each of two axes, and the log mass at each pair of them.

    `log_narrow` is that mass without the defensive component, and gives the control variate.
    """

    nodes: list[Array]
    log_mass: Array
    log_narrow: Array

    @classmethod
    def from_density(cls, density: LogDensities, modes: Array) -> GridProposal2D | None:
        """Tabulate `density` about approximate `modes` (k, 2); None if it exceeds `_MAX_NODES`."""
        tail_rates = density.tail_rate[0]
        low = np.minimum(density.prior_mode[0], modes.min(axis=0)) - _LOWER_MARGIN
        high = modes.max() + _UPPER_MARGIN + _MAX_LOG_DROP / tail_rates
        scan_nodes = [np.arange(*bounds, _SCAN_STEP) for bounds in zip(low, high, strict=True)]
        log_f = _evaluate_on_grid(density, scan_nodes)
        support_indices = np.nonzero(log_f > log_f.max() - _MAX_LOG_DROP)

        nodes = []
        for axis_nodes, axis_indices, axis_modes, rate in zip(
            scan_nodes, support_indices, modes.T, tail_rates, strict=True
        ):
            support = np.r_[axis_nodes[axis_indices], axis_modes]
            step = compute_lattice_step(rate, _STEP_IN_SDS)
            nodes.append(np.arange(support.min() - _SCAN_STEP, support.max() + _SCAN_STEP, step))
        if len(nodes[0]) * len(nodes[1]) > _MAX_NODES:
            return None
        log_f = _evaluate_on_grid(density, nodes)
        narrow, wide = (
            values - log_sum_exp(values.ravel()) for values in (log_f, _WIDE_POWER * log_f)
        )
        log_mass = np.logaddexp(narrow + np.log1p(-_WIDE_WEIGHT), wide + np.log(_WIDE_WEIGHT))
        return cls(nodes, log_mass, narrow)

    @property
    def dimension(self) -> int:
        return 2

    def transform(self, rows: Ints, uniform: Array) -> ProposalSample:
        """Map points of the unit cube, shape (2, n)."""
        log_marginal = log_sum_exp(self.log_mass, axis=1)
        first_index = invert_lattice_cdf(log_marginal[None, None], uniform[0])[0]
        second_index = invert_lattice_cdf(
            (self.log_mass - log_marginal[:, None])[None], first_index + uniform[1]
        )[0]
        location = np.array([self.nodes[0][first_index], self.nodes[1][second_index]])
        log_area = sum(np.log(values[1] - values[0]) for values in self.nodes)
        log_mass = self.log_mass[first_index, second_index][None]
        control = np.exp(self.log_narrow[first_index, second_index] - log_mass)
        return ProposalSample(location[:, None], log_area - log_mass, control)


def _evaluate_on_grid(density: LogDensities, nodes: list[Array]) -> Array:
    grid = np.array(np.meshgrid(*nodes, indexing="ij"))
    points = grid.reshape(2, -1)
    return density.log_f(points, np.zeros(points.shape[1], np.intp)).reshape(grid.shape[1:])
