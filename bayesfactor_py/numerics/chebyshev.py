"""Chebyshev interpolation on [−1, 1]."""

from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from bayesfactor_py.numerics.arrays import Array

_LEJA_CANDIDATES = 1001  # far more than the nodes of any interpolant


@cache
def build_nodes_and_fit_matrix(count: int) -> tuple[Array, Array]:
    """Return `count` nodes, and the matrix that maps values at the nodes to coefficients."""
    nodes = chebpts1(count)
    return nodes, np.linalg.inv(evaluate_basis(nodes, count)).astype(float)


def extend_nodes(nodes: Array, count: int) -> tuple[Array, Array]:
    """Append `count` Leja points to `nodes`, and return them as `build_nodes_and_fit_matrix` does.

    Each new node maximises the product of its distances from the nodes before it.
    """
    candidates = np.linspace(-1, 1, _LEJA_CANDIDATES)
    for _ in range(count):
        distance_product = np.abs(candidates[:, None] - nodes).prod(axis=1)
        nodes = np.append(nodes, candidates[distance_product.argmax()])
    return nodes, np.linalg.inv(evaluate_basis(nodes, len(nodes))).astype(float)


def evaluate_basis(points: Array, count: int) -> Array:
    """Evaluate the first `count` Chebyshev polynomials at `points`; shape (points, count)."""
    return np.asarray(chebvander(np.clip(points, -1, 1), count - 1), float)


def estimate_truncation_error(coefficients: Array) -> Array:
    """Estimate the interpolation error from the last two coefficients along axis 0.

    The penultimate one is included, with weight 1/4, because symmetry can make the last one zero.
    """
    return np.abs(coefficients[-1]) + np.abs(coefficients[-2]) / 4
