"""The Cholesky factor of block diagonal matrices with a dense border."""

import numpy as np
import pytest

from bayesfactor_py.numerics.arrowhead import ArrowheadFactor


@pytest.mark.parametrize(("block_count", "block_size"), [(4, 2), (1, 3), (1, 0)])
def test_factor_matches_dense_algebra(block_count, block_size):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(2, block_count, block_size + 3, 12))
    parts = roots @ roots.mT
    size = block_count * block_size + 3
    indices = [
        np.r_[block * block_size : (block + 1) * block_size, size - 3 : size]
        for block in range(block_count)
    ]
    dense = np.zeros((2, size, size))
    for block, index in enumerate(indices):
        dense[:, index[:, None], index] += parts[:, block]

    factor = ArrowheadFactor.from_parts(parts, block_size)
    rhs = rng.normal(size=(2, size, 5))
    solution = factor.solve_backward(factor.solve_forward(rhs))
    np.testing.assert_allclose(solution, np.linalg.solve(dense, rhs))
    np.testing.assert_allclose(2 * factor.log_determinant, np.linalg.slogdet(dense).logabsdet)
    inverse = np.linalg.inv(dense[0])
    np.testing.assert_allclose(factor.invert_first(), [inverse[np.ix_(i, i)] for i in indices])
