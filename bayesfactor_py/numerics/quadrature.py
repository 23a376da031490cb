"""The adaptive trapezoidal rule on the real line.

For a smooth integrand that decays at both ends, the error decreases exponentially with the number
of nodes. All computation is in log space, for a batch of integrands at once.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints

LogIntegrand = Callable[[Array], Array]

# Limits for an integrand that is not smooth. If one is reached, the current error is reported.
_MAX_HALVINGS = 24
_MAX_NODES = 20_000
_TRUNCATION_MARGIN = 3  # in log units: the truncated mass is then about tolerance / 20
_TRUNCATION_ERROR_FRACTION = 0.1  # of the tolerance; added to the error for the two truncated tails
_RELATIVE_ROUNDING_ERROR = 1e-15  # relative, of a log integrand
# Weights, by node index modulo 6, for the sum and its Fourier components at periods 2 and 3.
_PHASE = np.arange(6) * 2 * np.pi
_FOURIER_WEIGHTS = np.array(
    [np.ones(6), np.cos(_PHASE / 2), np.cos(_PHASE / 3), np.sin(_PHASE / 3)]
)


class TrapezoidResult(NamedTuple):
    """Log integrals with their errors, and the lattice that they were summed on."""

    log_value: Array
    error: Array
    nodes: Array
    log_integrand: Array
    step: float


def compute_truncation_depth(tolerance: float) -> float:
    """Return how far below its maximum a log integrand may be truncated, for `tolerance`."""
    return _TRUNCATION_MARGIN - math.log(tolerance)


def compute_log_integral(
    log_f: LogIntegrand, low: float, high: float, *, step: float = 1 / 3, tolerance: float = 1e-9
) -> TrapezoidResult:
    """Integrate exp(log_f) over (low, high). It must be negligible at both endpoints.

    The step is halved only beside nodes that carry mass, so a peak of any width is found at a
    cost that grows with the logarithm of its sharpness.

    Parameters
    ----------
    log_f : callable
        Maps nodes of shape (n,) to values of shape (n, ...): a batch that shares its nodes.

    Returns
    -------
    Integral
        `log_value` and `error` have the shape of the batch. The error includes the fraction of the
        mass on the two end nodes, so it is large for an integral that diverges.
    """
    depth = compute_truncation_depth(tolerance)
    last_index = max(math.ceil((high - low) / step), 2)
    node_index = np.arange(last_index + 1)  # a node lies at low + step × node_index
    values = log_f(low + step * node_index)
    shape = values.shape[1:]
    values = values.reshape(len(node_index), -1)
    log_endpoint_value = np.maximum(values[0], values[-1])
    for halvings in range(_MAX_HALVINGS + 1):
        maximum = values.max(axis=0)
        relative = values - maximum
        total, error = _compute_sum_and_error(node_index, np.exp(relative))
        if error.max() <= tolerance or halvings == _MAX_HALVINGS or len(node_index) > _MAX_NODES:
            break
        # Halve the step: keep the nodes at or beside mass, and add one on each side of those at it.
        has_mass = relative.max(axis=1) > -depth
        is_kept = np.convolve(has_mass, [1, 1, 1], "same") > 0
        step /= 2
        last_index *= 2
        node_index = 2 * node_index
        new_index = np.union1d(node_index[has_mass] - 1, node_index[has_mass] + 1)
        new_index = new_index[(new_index > 0) & (new_index < last_index)]
        new_values = log_f(low + step * new_index).reshape(len(new_index), -1)
        node_index = np.concatenate([node_index[is_kept], new_index])
        order = node_index.argsort()
        node_index = node_index[order]
        values = np.concatenate([values[is_kept], new_values])[order]
    endpoint_mass = np.exp(np.minimum(log_endpoint_value - maximum, 0))
    error += (
        endpoint_mass
        + _RELATIVE_ROUNDING_ERROR * np.abs(maximum)
        + _TRUNCATION_ERROR_FRACTION * tolerance
    )
    log_value = maximum + np.log(total * step)
    return TrapezoidResult(
        log_value=log_value.reshape(shape),
        error=error.reshape(shape),
        nodes=low + step * node_index,
        log_integrand=values.reshape(-1, *shape),
        step=step,
    )


def _compute_sum_and_error(node_index: Ints, values: Array) -> tuple[Array, Array]:
    """Return the sums of `values` over the nodes, and the relative errors of the rule.

    The error is the Fourier component at the period of one step. Components decay at least
    exponentially, so those at two and three steps bound it by their square and their cube.
    """
    total, even, cosine, sine = _FOURIER_WEIGHTS[:, node_index % 6] @ values
    period_2_component = even / total
    period_3_component = np.hypot(cosine, sine) / total
    return total, np.maximum(period_2_component**2, period_3_component**3)
