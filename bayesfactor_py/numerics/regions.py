"""Integrals over unions of intervals, whose mass may sit at an end or on any scale.

`scipy.integrate.tanhsinh(log=True)` gives the same values, but takes about 10 times as long, and
does not return the nodes that `compute_quantiles` needs.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.inverse_cdf import compute_quantiles
from bayesfactor_py.numerics.quadrature import TrapezoidResult, compute_log_integral

Interval = tuple[float, float]

_MAX_ABSCISSA = 3.3  # of the substituted variable, which comes within e⁻⁴² of each end
_INITIAL_STEP = 1 / 24  # tuned empirically: most integrands then need no halving
_QUANTILE_DEPTH = 25  # in log units below the maximum; no sample is large enough to exceed it
_SUBDIVISIONS = np.arange(-4, 5) / 4  # of a step, since interpolation needs more nodes than a sum


@dataclass(frozen=True, slots=True)
class DoubleExponentialRule:
    """Intervals whose endpoints, where the nodes are densest, are at the integrand's features.

    Each is mapped to the real line by the double-exponential substitution of Takahasi and Mori.
    """

    start: Array
    end: Array  # may be infinite, and then may lie below the start
    length: Array  # signed; for an infinite interval, the decay scale of its integrand

    @classmethod
    def from_region(
        cls, region: Iterable[Interval], breakpoints: Sequence[float], scale: float
    ) -> DoubleExponentialRule:
        """Split `region` at `breakpoints`. An infinite interval starts at its finite endpoint."""
        rows = []
        for low, high in region:
            edges = sorted({low, high, *(x for x in breakpoints if low < x < high)})
            for start, end in pairwise(edges):
                if start == -np.inf:
                    rows.append((end, start, -scale))
                elif end == np.inf:
                    rows.append((start, end, scale))
                else:
                    rows.append((start, end, end - start))
        return cls(*np.array(rows).T)

    def transform_nodes(self, abscissae: Array) -> tuple[Array, Array]:
        """Map `abscissae` (n, 1) to points and log Jacobians, each of shape (n, intervals)."""
        log_ratio = np.pi * np.sinh(abscissae)
        ratio = np.exp(log_ratio)
        is_finite = np.isfinite(self.end)
        divisor = np.where(is_finite, 1 + ratio, 1.0)
        # Measure each half from its nearer endpoint, or a boundary layer is lost to rounding.
        from_end = is_finite & (abscissae > 0)
        points = np.where(
            from_end, self.end - self.length / divisor, self.start + self.length * ratio / divisor
        )
        derivative = np.abs(self.length) * np.pi * np.cosh(abscissae) / divisor**2
        return points, np.log(derivative) + log_ratio

    def integrate(
        self, log_f: Callable[[Array], Array], tolerance: float = 1e-8
    ) -> TrapezoidResult:
        """Integrate exp(log_f). `log_f` maps points (n, intervals) to (n, intervals, ...)."""

        def evaluate_integrand(abscissae: Array) -> Array:
            points, log_jacobian = self.transform_nodes(abscissae[:, None])
            by_interval = (log_f(points).T + log_jacobian.T).T  # broadcasts over the trailing axes
            return np.asarray(np.logaddexp.reduce(by_interval, axis=1))

        return compute_log_integral(
            evaluate_integrand,
            -_MAX_ABSCISSA,
            _MAX_ABSCISSA,
            step=_INITIAL_STEP,
            tolerance=tolerance,
        )

    def compute_quantiles(self, log_f: Callable[[Array], Array], levels: Array) -> Array:
        """Compute the quantiles at `levels` of the density exp(log_f) on the intervals."""
        integral = self.integrate(log_f)
        nodes_with_mass = integral.nodes[
            integral.log_integrand > integral.log_integrand.max() - _QUANTILE_DEPTH
        ]
        abscissae = nodes_with_mass[:, None] + integral.step * _SUBDIVISIONS
        abscissae = np.unique(abscissae.round(14))  # adjacent subdivisions coincide, up to rounding
        points, _ = self.transform_nodes(abscissae[:, None])
        order = points.ravel().argsort()
        nodes = points.ravel()[order]
        log_density = log_f(points).ravel()[order]
        return compute_quantiles(*self._insert_gap_nodes(nodes, log_density), levels)

    def _insert_gap_nodes(self, nodes: Array, log_density: Array) -> tuple[Array, Array]:
        """Add a node of zero density at each end of a gap between two intervals."""
        midpoints = (nodes[1:] + nodes[:-1])[:, None] / 2
        low = np.minimum(self.start, self.end)
        high = np.maximum(self.start, self.end)
        is_in_interval = ((low <= midpoints) & (midpoints <= high)).any(axis=1)
        gaps = np.flatnonzero(~is_in_interval)
        insert_indices = np.repeat(gaps + 1, 2)
        ends = np.column_stack([nodes[gaps], nodes[gaps + 1]]).ravel()
        return np.insert(nodes, insert_indices, ends), np.insert(
            log_density, insert_indices, -np.inf
        )
