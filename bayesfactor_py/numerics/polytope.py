"""Regions bounded by linear inequalities, and their triangular form for sequential sampling."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import linprog

from bayesfactor_py.numerics.arrays import Array, Ints, Mask

_ZERO_DIGITS = 9  # in a row of unit length, anything smaller is rounding error
_ZERO_TOLERANCE = 10.0**-_ZERO_DIGITS
_MIN_RADIUS = 1e-6  # ten times the accuracy of the linear program
_MAX_ROWS = 400  # implied rows can grow exponentially, though not for orders and ranges


@dataclass(frozen=True, eq=False)
class Polytope:
    """All x with ``matrix @ x > bounds``.

    Attributes
    ----------
    matrix : ndarray, shape (k, d)
        Rows may be redundant, and the rank may be under d.
    bounds : ndarray, shape (k,)
    """

    matrix: Array
    bounds: Array

    def contains(self, x: Array) -> Mask:
        """Return a mask of the points `x` (d, n) that lie inside."""
        return np.all(self.matrix @ x > self.bounds[:, None], axis=0)

    @property
    def is_empty(self) -> bool:
        """Whether the interior is empty: no ball of positive radius fits inside."""
        if (self.bounds[self._is_zero_row] >= 0).any():
            return True
        return self._find_inscribed_ball()[1] < _MIN_RADIUS

    @property
    def interior_point(self) -> Array:
        """A point inside, shape (d,), which is 0 along every axis that has no face."""
        return np.asarray(self._find_inscribed_ball()[0] * self.matrix.any(axis=0))

    def _find_inscribed_ball(self) -> tuple[Array, float]:
        """Return the centre of a large inscribed ball, and its radius / max(abs(bounds))."""
        polytope = self.simplify()
        count, dimension = polytope.matrix.shape
        scale = np.abs(polytope.bounds).max(initial=0) or 1.0
        # The unknowns are the ball's centre and then its radius, which is capped if unbounded.
        solution = linprog(
            c=np.append(np.zeros(dimension), -1),
            A_ub=np.column_stack([-polytope.matrix, np.ones(count)]),
            b_ub=-polytope.bounds / scale,
            bounds=[(None, None)] * dimension + [(None, 1)],
        )
        return scale * solution.x[:-1], float(solution.x[-1])

    @property
    def _is_zero_row(self) -> Mask:
        """The rows that do not depend on x."""
        return np.linalg.norm(self.matrix, axis=1) < _ZERO_TOLERANCE

    def simplify(self) -> Polytope:
        """Return the same region, if not empty, with one unit-length row for each direction."""
        matrix = self.matrix[~self._is_zero_row]
        row_norm = np.linalg.norm(matrix, axis=1)
        matrix = matrix / row_norm[:, None]
        bounds = self.bounds[~self._is_zero_row] / row_norm
        tightest_first = np.argsort(-bounds, kind="stable")
        directions = matrix[tightest_first].round(_ZERO_DIGITS)
        first_indices = np.unique(directions, axis=0, return_index=True)[1]
        kept_indices = np.sort(tightest_first[first_indices])
        return Polytope(matrix[kept_indices], bounds[kept_indices])


@dataclass(frozen=True, eq=False)
class TriangularConstraints:
    """A polytope in r coordinates y = basis @ x, where r is its rank.

    Each row bounds its last nonzero coordinate, given the previous ones.

    Attributes
    ----------
    basis : ndarray, shape (r, d)
    region : Polytope
        In terms of y. The original rows come first, followed by the rows that they imply.
    original_count : int
        The number of original rows.
    """

    basis: Array
    region: Polytope
    original_count: int

    @classmethod
    def from_polytope(cls, polytope: Polytope, priority: Array) -> TriangularConstraints:
        """Triangularise a simplified `polytope`, preferring rows of high `priority` (k,) first."""
        basis = _build_basis(polytope.matrix, priority)
        region = Polytope(polytope.matrix @ basis.T, polytope.bounds)
        for coordinate in reversed(range(1, len(basis))):
            extended = _add_implied_rows(region, coordinate)
            if len(extended.bounds) <= _MAX_ROWS:
                region = extended
        return cls(basis, region, len(polytope.bounds))

    @property
    def row_coordinate(self) -> Ints:
        """The index of the coordinate that each row bounds."""
        return _find_last_coordinate(self.region.matrix)


def _find_last_coordinate(matrix: Array) -> Ints:
    is_nonzero = np.abs(matrix) > _ZERO_TOLERANCE
    return matrix.shape[1] - 1 - is_nonzero[:, ::-1].argmax(axis=1)


def _build_basis(matrix: Array, priority: Array) -> Array:
    """Build orthonormal directions (r, d) that span the rows of `matrix`, by Gram–Schmidt.

    Each direction is chosen greedily, to bring the most rows into the span. For an order or a
    range, the directions then add one level at a time.
    """
    tie_break = priority / (1 + priority.sum())  # sums to under 1, so never outweighs a whole row
    basis = []
    while (is_remaining := np.linalg.norm(matrix, axis=1) > _ZERO_TOLERANCE).any():
        matrix = matrix[is_remaining]
        tie_break = tie_break[is_remaining]
        directions = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
        is_parallel = np.abs(directions @ directions.T) > 1 - _ZERO_TOLERANCE
        best = directions[np.argmax(is_parallel @ (1 + tie_break))]
        basis.append(best)
        matrix = matrix - np.outer(matrix @ best, best)
    return np.array(basis)


def _add_implied_rows(region: Polytope, coordinate: int) -> Polytope:
    """Add the rows lower bound < upper bound for `coordinate` (Fourier–Motzkin elimination).

    If the previous coordinates satisfy these rows, the interval of `coordinate` is never empty.
    """
    rows = np.column_stack([region.matrix, region.bounds])
    limits = rows[_find_last_coordinate(region.matrix) == coordinate]
    limits = limits / np.abs(limits[:, [coordinate]])
    lower = limits[limits[:, coordinate] > 0]
    upper = limits[limits[:, coordinate] < 0]
    sums = (lower[:, None] + upper).reshape(-1, rows.shape[1])
    implied = Polytope(sums[:, :-1], sums[:, -1]).simplify()
    is_parallel = implied.matrix @ region.matrix.T > 1 - _ZERO_TOLERANCE
    is_redundant = (is_parallel & (implied.bounds[:, None] <= region.bounds + _ZERO_TOLERANCE)).any(
        axis=1
    )
    return Polytope(
        np.vstack([region.matrix, implied.matrix[~is_redundant]]),
        np.concatenate([region.bounds, implied.bounds[~is_redundant]]),
    )
