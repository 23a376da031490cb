"""Integrate and sample a unimodal density of (x, y), by trapezoidal rules in sinh coordinates.

Nodes are dense at the mode and reach far into the tails, so a rough mode and SD suffice.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesfactor_py.numerics.arrays import Array, log_sum_exp, softmax

_STEP = 0.2  # the rule's error for a normal density is then under 1e-9
_NODES = _STEP * np.arange(-20, 21)  # they reach 27 SDs, enough for an exponential tail


@dataclass(frozen=True, eq=False)
class SinhGrid:
    """The `log_mass` (x nodes, y nodes) of each node. Given y, x has its own mode and SD."""

    y_mode: float
    y_sd: float
    x_modes: Array
    x_sds: Array
    log_mass: Array

    @classmethod
    def from_density(
        cls,
        compute_log_density: Callable[[Array, Array], Array],
        fit_conditional: Callable[[Array], tuple[Array, Array]],
        y_mode: float,
        y_sd: float,
    ) -> SinhGrid:
        """Tabulate `compute_log_density(x, y)`. `fit_conditional(y)` returns x's modes and SDs."""
        y = y_mode + y_sd * np.sinh(_NODES)
        x_modes, x_sds = fit_conditional(y)
        log_mass = compute_log_density(x_modes + x_sds * np.sinh(_NODES)[:, None], y)
        widths = _STEP * np.cosh(_NODES)
        log_mass += np.log(np.outer(widths, widths * y_sd * x_sds))
        return cls(y_mode, y_sd, x_modes, x_sds, log_mass)

    @property
    def centre(self) -> Array:
        return np.array([self.x_modes[len(_NODES) // 2], self.y_mode])

    @property
    def log_integral(self) -> float:
        return float(log_sum_exp(self.log_mass.ravel()))

    def sample_points(self, count: int, rng: np.random.Generator) -> Array:
        """Return draws (2, count), each uniform around a node, which adds under 1% to an SD."""
        flat = rng.choice(self.log_mass.size, count, p=softmax(self.log_mass.ravel()))
        nodes = _NODES[np.array(np.unravel_index(flat, self.log_mass.shape))]
        x, y = nodes + _STEP * rng.uniform(-0.5, 0.5, nodes.shape)
        x_modes, x_sds = (np.interp(y, _NODES, part) for part in (self.x_modes, self.x_sds))
        return np.array([x_modes + x_sds * np.sinh(x), self.y_mode + self.y_sd * np.sinh(y)])
