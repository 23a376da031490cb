"""The random numbers behind a `NestedSampler`'s draws.

Models with the same random terms get the same numbers for those terms. Most of their sampling error
is then common to them, and cancels in their ratio.
"""

from typing import NamedTuple

import numpy as np

from bayesfactor_py.models.glmm.lattice_rules import sample_shifts
from bayesfactor_py.models.glmm.sparse_model import SparseGlmm
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.sampling.points import SobolPoints

SOBOL_DIMENSION = 32
"""The leading coordinates of a point. Later ones would gain nothing from low discrepancy."""


def sample_leading(count: int, rng: np.random.Generator) -> Array:
    """Return the leading coordinates of `count` points of one scrambled Sobol sequence."""
    points = SobolPoints(SOBOL_DIMENSION, int(rng.integers(2**32)))
    return points(1 << (count - 1).bit_length())[:, 0, :count]


class SamplerPoints(NamedTuple):
    """n points, on the last axis. All are uniform, and `shifts` (U, m, n) are on a grid."""

    hyperparameters: Array
    radius: Array
    dense: Array
    crossed: Array
    shifts: np.ndarray

    @classmethod
    def from_leading(
        cls, model: SparseGlmm, dimension: int, leading: Array, rng: np.random.Generator
    ) -> SamplerPoints:
        """Complete the `leading` coordinates (any, n), for hyperparameters of `dimension`."""
        count = leading.shape[1]
        shifts = sample_shifts((model.unit_count, model.m, count), rng)
        crossed = rng.random((model.crossed_count, count))
        missing_count = max(1 + dimension + model.dense_count - len(leading), 0)
        uniform = np.vstack([leading, rng.random((missing_count, count))])
        # In order of how many models share them: the fixed terms' g's and coefficients are last.
        counts = [1, 1 + model.random_g_count, dimension - 1 - model.g_count, model.dense_count]
        counts.append(model.g_count - model.random_g_count)
        radius, random_g, others, dense, fixed_g, _ = np.split(uniform, np.cumsum(counts))
        return cls(np.vstack([random_g, fixed_g, others]), radius[0], dense[::-1], crossed, shifts)

    @property
    def point_count(self) -> int:
        return len(self.radius)

    def take_points(self, indices: slice) -> SamplerPoints:
        return SamplerPoints._make(values[..., indices] for values in self)
