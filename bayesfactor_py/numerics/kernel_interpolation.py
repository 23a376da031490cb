"""Interpolation of a smooth vector-valued function at scattered points, by a Gaussian kernel."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from bayesfactor_py.numerics.arrays import Array, Ints

# Added to the kernel matrix's unit diagonal. Close points make that matrix nearly singular, and
# this limits the amplification of rounding error.
_NUGGET = 1e-11


@dataclass(frozen=True, eq=False)
class KernelInterpolant:
    """A function that has `values` (k, size) at `centres` (d, k), and is 0 far from them.

    Over distances well below `length_scale`, it is close to the polynomial of lowest degree.
    """

    length_scale: float
    centres: Array
    values: Array
    weights: Array  # (k, size)

    @classmethod
    def make_zero(cls, dimension: int, size: int, length_scale: float) -> KernelInterpolant:
        """Return the interpolant of no points."""
        no_values = np.zeros((0, size))
        return cls(length_scale, np.zeros((dimension, 0)), no_values, no_values)

    def add_points(self, points: Array, values: Array) -> KernelInterpolant:
        """Return the interpolant that also has `values` (n, size) at `points` (d, n)."""
        centres = np.hstack([self.centres, points])
        all_values = np.vstack([self.values, values])
        kernel = _compute_kernel(centres, centres, self.length_scale)
        weights = np.linalg.solve(kernel + _NUGGET * np.eye(len(kernel)), all_values)
        return KernelInterpolant(self.length_scale, centres, all_values, weights)

    def select_points(self, candidates: Array, importance: Array, count: int) -> Ints:
        """Return the indices of the `count` `candidates` (d, n) that are most worth adding.

        Each in turn has the largest `importance` (n,) × `compute_uncertainty`, given the points
        before it. That is a pivoted Cholesky factorisation.
        """
        known_count = len(self.values)
        factor = np.zeros((known_count + count, len(importance)))
        factor[:known_count] = self._whitening @ self.compute_basis(candidates)
        variance = 1 - (factor**2).sum(axis=0)
        priority = importance**2 + np.finfo(float).tiny ** 0.5
        indices = np.empty(count, np.intp)
        for step, row in enumerate(range(known_count, len(factor))):
            np.maximum(variance, _NUGGET, out=variance)
            index = indices[step] = (priority * variance).argmax()
            covariance = _compute_kernel(candidates[:, [index]], candidates, self.length_scale)[0]
            covariance -= factor[:row, index] @ factor[:row]
            factor[row] = covariance / np.sqrt(variance[index] + _NUGGET)
            variance -= factor[row] ** 2
            priority[index] = 0
        return indices

    def compute_basis(self, points: Array) -> Array:
        """Return the functions (k, n) that `weights` multiply, at `points` (d, n)."""
        return _compute_kernel(self.centres, points, self.length_scale)

    def compute_uncertainty(self, basis: Array) -> Array:
        """Return a Gaussian process's predictive SD (n,): 0 at a centre, and 1 far from all."""
        whitened = self._whitening @ basis
        return np.sqrt(np.maximum(1 - np.einsum("kn,kn->n", whitened, whitened), 0))

    @cached_property
    def _whitening(self) -> Array:
        """The inverse of the kernel matrix's Cholesky factor."""
        identity = np.eye(len(self.values))
        factor = np.linalg.cholesky(self.compute_basis(self.centres) + _NUGGET * identity)
        return np.asarray(linalg.solve_triangular(factor, identity, lower=True))


def _compute_kernel(centres: Array, points: Array, length_scale: float) -> Array:
    left, right = centres / length_scale, points / length_scale
    exponent = left.T @ right
    exponent -= (left**2).sum(axis=0)[:, None] / 2
    exponent -= (right**2).sum(axis=0) / 2
    return np.asarray(np.exp(exponent, out=exponent))
