"""Kernel interpolation, and Chebyshev interpolation with added nodes."""

import numpy as np

from bayesfactor_py.numerics import chebyshev
from bayesfactor_py.numerics.kernel_interpolation import KernelInterpolant


def evaluate_function(points):
    return np.column_stack([np.logaddexp(*points), np.tanh(points[0] * points[1] / 4)])


def test_kernel_interpolant_converges_at_selected_points():
    candidates = np.random.default_rng(0).uniform(-1, 1, (2, 300))
    interpolant = KernelInterpolant.make_zero(2, 2, length_scale=3.0)
    errors = []
    for count in (10, 30):
        chosen = candidates[:, interpolant.select_points(candidates, np.ones(300), count)]
        interpolant = interpolant.add_points(chosen, evaluate_function(chosen))
        values = interpolant.compute_basis(candidates).T @ interpolant.weights
        errors.append(np.abs(values - evaluate_function(candidates)).max())
    assert errors[1] < 1e-3 < errors[0]
    basis = interpolant.compute_basis(np.array([[0, 30], [0, 0]]))
    np.testing.assert_allclose(interpolant.compute_uncertainty(basis), [0, 1], atol=1e-4)


def test_selected_points_are_distinct_and_follow_importance():
    candidates = np.linspace(-1, 1, 21)[None]
    importance = 1.0 * (np.arange(21) == 7)
    indices = KernelInterpolant.make_zero(1, 1, 3.0).select_points(candidates, importance, 21)
    assert indices[0] == 7
    assert len(set(indices.tolist())) == 21


def test_added_nodes_keep_earlier_nodes_and_reduce_error():
    points = np.linspace(-1, 1, 50)
    first_nodes, first_matrix = chebyshev.build_nodes_and_fit_matrix(7)
    nodes, matrix = chebyshev.extend_nodes(first_nodes, 4)
    assert (nodes[:7] == first_nodes).all()
    first_error, error = (
        np.abs(chebyshev.evaluate_basis(points, len(x)) @ fit @ np.exp(2 * x) - np.exp(2 * points))
        for x, fit in ((first_nodes, first_matrix), (nodes, matrix))
    )
    assert error.max() < first_error.max() / 100
