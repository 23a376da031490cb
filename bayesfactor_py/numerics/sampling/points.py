"""Randomised points in the unit cube, in independent replicates."""

from collections.abc import Callable

import numpy as np
lazy from scipy.stats import qmc

from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.evidence import REPLICATES

_BITS = 30  # binary digits of a Sobol coordinate

type PointSource = Callable[[int], Array]
"""Returns the next n points of every replicate, with shape (d, REPLICATES, n)."""


class SobolPoints:
    """Copies of one scrambled Sobol sequence, each with a random digital shift.

    The first `leading` coordinates are constant over runs of `repeat` points, so the part of an
    integrand that depends only on them is evaluated once per run.
    """

    def __init__(self, dimension: int, seed: int, leading: int = 0, repeat: int = 1) -> None:
        rng = np.random.default_rng(seed)
        slow_axis_count = leading if repeat > 1 else 0
        self._repeat = repeat
        self._slow = qmc.Sobol(slow_axis_count, bits=_BITS, rng=rng) if slow_axis_count else None
        self._fast = qmc.Sobol(dimension - slow_axis_count, bits=_BITS, rng=rng)
        self._shifts = rng.integers(2**_BITS, size=(dimension, REPLICATES, 1))

    def __call__(self, size: int) -> Array:
        points = self._fast.random(size)
        if self._slow is not None:
            slow = self._slow.random(size // self._repeat).repeat(self._repeat, axis=0)
            points = np.hstack([slow, points])
        digits = (points.T * 2**_BITS).astype(np.int64)
        shifted = digits[:, None] ^ self._shifts  # a digital shift preserves low discrepancy
        return (shifted + 0.5) / 2**_BITS


def make_random_points(dimension: int, rng: np.random.Generator) -> PointSource:
    """Return a source of independent pseudo-random points."""
    return lambda size: rng.random((dimension, REPLICATES, size))


def round_to_replicate_size(point_count: float) -> int:
    """Return the smallest power of 2 whose replicates hold `point_count` points in total.

    A Sobol sequence is balanced only at powers of 2.
    """
    return 2 ** int(np.ceil(np.log2(point_count / REPLICATES)))
