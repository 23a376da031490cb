"""A fast approximation to `LinearLikelihood.compute_schur_complement`, for costly groupings.

That method returns a matrix [[A, b], [b', d]] over the dense columns and the response, and a log
determinant D. Sweeping out the dense columns turns those into what generalised least squares would
report: the estimates' covariance, the estimates, the residual and the log determinant::

    F(log g) = (C, β, r, L) = (A⁻¹,  A⁻¹b,  d − b'A⁻¹b,  D + log|A|)

In that form each grouping's term adds its own part. This is exact for balanced data. Otherwise it
is close, and closer with a product for each pair of terms::

    F(log g) ≈ F(base) + Σⱼ [F(base, but with log gⱼ) − F(base)] + Σⱼₖ φⱼ φₖ Fⱼₖ

φⱼ is the change in ∂L/∂log gⱼ, which measures how much term j is shrunk. One table of exact values
serves every model. What this leaves is smooth, and `add_exact_points` interpolates it in the region
that a model needs. F is stored flat: the lower triangle of C, and then β, r and L.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
lazy from scipy.interpolate import make_interp_spline

from bayesfactor_py.models.linear.likelihood import LinearLikelihood, SchurComplement
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches
from bayesfactor_py.numerics.elimination import (
    LARGE_PIVOT,
    factorise_stack,
    invert_lower_triangular,
)
from bayesfactor_py.numerics.kernel_interpolation import KernelInterpolant

# The knots, in log g from the base, tuned empirically. A g rises to absorb an effect that a model
# omits, and falls if σ² absorbs it. Exact evaluations correct it: see `numerics.importance`.
_KNOT_OFFSETS = np.array([0.4, 0.8, 1.25, 1.75, 2.35, 3.1, 4, 5.3, 7, 9.2, 12])
_KNOTS = np.r_[-_KNOT_OFFSETS[-2::-1], 0, _KNOT_OFFSETS]
# About one posterior SD to each side.
_PAIR_KNOT_INDICES = np.flatnonzero(np.abs(_KNOTS) == _KNOT_OFFSETS[0])
_SPLINE_DEGREE = 5
_FINE_STEP = 0.01  # curves are read from a table with this step, which is that of `find_modes`
_FINE_NODES = np.arange(_KNOTS[0], _KNOTS[-1], _FINE_STEP)
_LOG_LIKELIHOOD_TOLERANCE = 1e-5  # a smaller change in the log likelihood is ignored
_INDEFINITE_PENALTY = 1e6  # added to D where C is not positive definite, which is far from any mass
_ALIASING_TOLERANCE = 1e-11  # a smaller relative eigenvalue is rounding error
_NULL_SPACE_JITTER = 1e-9  # the fraction left in A, so that rounding cannot make it indefinite
_LENGTH_SCALE = 3.0  # in log g: about the distance over which a term goes from shrunk to free
# A term is half shrunk at its *midpoint*. If that is further above the base than the first value,
# the base moves to the second value below it. Both are in log g.
_MAX_MIDPOINT_OFFSET = 5.5
_SHIFTED_MIDPOINT_OFFSET = 3.0
_MATRIX_COPIES = 4  # of the matrix, among the working arrays


@dataclass(frozen=True, eq=False)
class Surrogate:
    """F, as a linear function of a few features of each term's log g.

    Attributes
    ----------
    base : ndarray, shape (groupings' terms,)
    curves : list of ndarray, shape (fine nodes, features)
        For each term, the few functions that F's bounded changes are made of, and φ last.
    weights : ndarray, shape (features, size of F)
        In the order of `_compute_features`.
    null_space_term : ndarray, shape (columns, columns)
        Added to A where its columns are aliased, as with an empty cell, and subtracted afterwards.
    remainder : KernelInterpolant
        F less the table, as a function of log g − `base`.
    max_uncertainty : float
        A point at which the uncertainty of `remainder` is larger is evaluated exactly.
    """

    likelihood: LinearLikelihood
    base: Array
    curves: list[Array]
    weights: Array
    min_residual: float
    null_space_term: Array
    remainder: KernelInterpolant
    max_uncertainty: float = np.inf

    @classmethod
    def from_likelihood(
        cls, likelihood: LinearLikelihood, log_g: Array, *, may_shift: bool = True
    ) -> Surrogate:
        """Tabulate F around `log_g`, which has a value for each term of the analysis."""
        terms = likelihood.grouped.terms
        column_count = len(likelihood.dense_term)
        identity = np.eye(len(terms))
        at_base_point = likelihood.compute_schur_complement(
            log_g[:, None], np.arange(1, column_count)
        )
        # The intercept has no part in this term, so that it can be eliminated first.
        null_space_term = np.pad(_build_null_space_term(at_base_point.matrix[:-1, :-1, 0]), (1, 0))

        def evaluate_at_offsets(offsets: Array) -> Array:
            points = log_g[:, None].repeat(len(offsets), axis=1)
            points[terms] += offsets.T
            return _compute_exact_values(likelihood, points, null_space_term)

        at_base, at_last_knot = evaluate_at_offsets(np.outer([0, _KNOTS[-1]], np.ones(len(terms))))
        changes = np.array(
            [evaluate_at_offsets(np.outer(_KNOTS, direction)) - at_base for direction in identity]
        )
        if may_shift and (shifts := _compute_base_shifts(changes[..., -1])).any():
            shifted = log_g.copy()
            shifted[terms] += shifts
            return cls.from_likelihood(likelihood, shifted, may_shift=False)
        scale = _compute_entry_scales(at_base, column_count, likelihood.row_count)
        curves, weights, paired_phi = zip(
            *(_fit_term_curves(change, scale, column_count) for change in changes), strict=True
        )
        first, second = np.triu_indices(len(terms), 1)
        interaction = np.zeros((len(first), len(at_base)))
        for knot in _PAIR_KNOT_INDICES if len(first) else []:
            interaction += (
                evaluate_at_offsets(_KNOTS[knot] * (identity[first] + identity[second])) - at_base
            )
            interaction -= changes[first, knot] + changes[second, knot]
        products = (np.array(paired_phi)[first] * np.array(paired_phi)[second]).sum(axis=1)
        pair_weights = interaction / (products[:, None] + _LOG_LIKELIHOOD_TOLERANCE**2)
        all_weights = np.vstack([at_base, *weights, pair_weights])
        return cls(
            likelihood=likelihood,
            base=log_g[terms],
            curves=list(curves),
            weights=all_weights,
            min_residual=at_last_knot[-2] / 2,
            null_space_term=null_space_term,
            remainder=KernelInterpolant.make_zero(len(terms), len(at_base), _LENGTH_SCALE),
        )

    def add_exact_points(self, candidates: Array, importance: Array, count: int) -> Surrogate:
        """Return a surrogate that is also exact at `count` of the `candidates` (terms, n).

        They are chosen to reduce the error most, when it is weighted by `importance` (n,).
        """
        chosen = self.remainder.select_points(self._compute_offsets(candidates), importance, count)
        log_g = candidates[:, chosen]
        offsets = self._compute_offsets(log_g)
        values = _compute_exact_values(self.likelihood, log_g, self.null_space_term)
        values -= self._compute_features(offsets).T @ self.weights
        return replace(self, remainder=self.remainder.add_points(offsets, values))

    def measure_estimate_error(self, log_g: Array) -> float:
        """Return the largest error in C and β at `log_g` (terms, n), in the estimates' SDs."""
        offsets = self._compute_offsets(log_g)
        features = np.vstack(
            [self._compute_features(offsets), self.remainder.compute_basis(offsets)]
        )
        exact = _compute_exact_values(self.likelihood, log_g, self.null_space_term)
        scale = _compute_entry_scales(
            exact[0], len(self.null_space_term), self.likelihood.row_count
        )
        return float(np.abs((features.T @ self._all_weights - exact) / scale)[:, :-2].max())

    def compute_schur_complement(self, log_g: Array, columns: Ints) -> SchurComplement:
        """Approximate `LinearLikelihood.compute_schur_complement`."""
        complement, is_uncertain = self._interpolate(log_g, columns)
        if is_uncertain.any():
            exact = self.likelihood.compute_schur_complement(log_g[:, is_uncertain], columns)
            complement.assign_points(is_uncertain, exact)
        return complement

    def eliminate_groupings(self, log_g: Array, columns: Ints) -> SchurComplement:
        """Approximate `LinearLikelihood.eliminate_groupings`. `columns` must have the intercept."""
        complement, is_uncertain = self._interpolate(log_g, columns)
        complement.log_det[:] += np.log(self.likelihood.row_count)
        if is_uncertain.any():
            exact = self.likelihood.eliminate_groupings(log_g[:, is_uncertain], columns)
            complement.assign_points(is_uncertain, exact)
        return complement

    def _interpolate(self, log_g: Array, columns: Ints) -> tuple[SchurComplement, Mask]:
        """Return the complement, and a mask of the points that exceed `max_uncertainty`.

        The intercept is eliminated unless `columns` has it: C then loses its first row and column.
        """
        column_count = len(self.null_space_term)
        is_dropped = np.arange(column_count) > 0
        is_dropped[columns] = False
        order = np.r_[np.flatnonzero(is_dropped), columns, column_count]
        entry_index = self._entry_index[order[:, None], order]
        weights = self._all_weights
        floats_per_point = _MATRIX_COPIES * entry_index.size + len(weights)
        is_uncertain = np.zeros(log_g.shape[1], bool)
        parts = []
        for batch_slice in iter_batches(log_g.shape[1], floats_per_point, preferred_size=64):
            offsets = self._compute_offsets(log_g[:, batch_slice])
            basis = self.remainder.compute_basis(offsets)
            if np.isfinite(self.max_uncertainty):
                uncertainty = self.remainder.compute_uncertainty(basis)
                is_uncertain[batch_slice] = uncertainty > self.max_uncertainty
            values = np.vstack([self._compute_features(offsets), basis]).T @ weights
            parts.append(self._reverse_sweep(values, entry_index, len(columns)))
        complement = SchurComplement.concatenate(parts)
        if self.null_space_term.any():
            null_space_term = self.null_space_term[np.ix_(columns, columns)]
            complement.matrix[:-1, :-1] -= (1 - _NULL_SPACE_JITTER) * null_space_term[..., None]
        return complement, is_uncertain

    @cached_property
    def _all_weights(self) -> Array:
        return np.vstack([self.weights, self.remainder.weights])

    @cached_property
    def _entry_index(self) -> Ints:
        """The index in F of each entry of [[C, β], [β', r]]."""
        size = len(self.null_space_term) + 1
        lower = np.zeros((size, size), np.intp)
        lower[np.tril_indices(size)] = np.arange(size * (size + 1) // 2)
        return np.maximum(lower, lower.T)

    def _compute_offsets(self, log_g: Array) -> Array:
        return log_g[self.likelihood.grouped.terms] - self.base[:, None]

    def _compute_features(self, offsets: Array) -> Array:
        """Return 1, each term's curves and two unbounded functions, and the products of φ."""
        parts = [np.ones(offsets.shape[1])]
        phi = np.empty_like(offsets)
        for term, (curves, offset) in enumerate(zip(self.curves, offsets, strict=True)):
            # Interpolate quadratically: the linear error would grow with the number of subjects.
            grid_coordinate = np.clip(
                (offset - _FINE_NODES[0]) / _FINE_STEP, 1, len(_FINE_NODES) - 2
            )
            node = grid_coordinate.round().astype(np.intp)
            below, centre, above = (curves.take(node + step, axis=0) for step in (-1, 0, 1))
            shift = (grid_coordinate - node)[:, None]
            values = (centre + shift / 2 * (above - below + shift * (above + below - 2 * centre))).T
            phi[term] = values[-1]
            parts += [values[:-1], np.expm1(offset), np.maximum(offset - _FINE_NODES[-2], 0)]
        first, second = np.triu_indices(len(phi), 1)
        return np.vstack([*parts, phi[first] * phi[second]])

    def _reverse_sweep(self, values: Array, entry_index: Ints, kept_count: int) -> SchurComplement:
        """Recover the Schur complement from `values` of F (n, size).

        `entry_index` arranges F as [[C, β], [β', r]], with the `kept_count` columns last. With C =
        LL', the matrix is K'K plus r in its last entry, where K = L⁻¹[I β].
        """
        factors = values.take(entry_index, axis=1)
        factors[:, -1, -1] = LARGE_PIVOT
        is_positive_definite = factorise_stack(factors)
        pivots = np.einsum("nii->ni", factors)[:, :-1]
        log_det = (
            values[:, -1]
            + 2 * np.log(pivots).sum(axis=1)
            + _INDEFINITE_PENALTY * ~is_positive_definite
        )
        dropped_count = len(entry_index) - 1 - kept_count
        residual = np.maximum(values[:, -2], self.min_residual)
        residual += (factors[:, -1, :dropped_count] ** 2).sum(axis=1)
        root = np.zeros((len(values), kept_count + 1, kept_count + 1))
        root[:, :-1, :-1] = factors[:, dropped_count:-1, dropped_count:-1]
        root[:, -1, -1] = 1
        invert_lower_triangular(root)
        root[:, :-1, -1] = factors[:, -1, dropped_count:-1]
        root[:, -1, -1] = np.sqrt(residual)
        return SchurComplement(np.moveaxis(root.mT @ root, 0, 2), log_det)


def _compute_base_shifts(log_det_changes: Array) -> Array:
    """Return how far to raise each term's base, given the changes (terms, knots) in L.

    With thousands of units, a term with no variance has its mode far below its midpoint. F then
    bends where the knots are sparse, and the spline's error oscillates across the whole posterior.
    """
    slopes = np.diff(log_det_changes) / np.diff(_KNOTS)
    centres = (_KNOTS[1:] + _KNOTS[:-1]) / 2
    midpoints = centres[(slopes >= slopes[:, -1:] / 2).argmax(axis=1)]
    return np.where(midpoints > _MAX_MIDPOINT_OFFSET, midpoints - _SHIFTED_MIDPOINT_OFFSET, 0)


def _build_null_space_term(a: Array) -> Array:
    """Return a matrix on the null space of `a`, scaled to the median of its diagonal."""
    values, vectors = np.linalg.eigh(a)
    null_basis = vectors[:, values < _ALIASING_TOLERANCE * values.max(initial=0)]
    return (
        np.asarray(np.median(a.diagonal()) * null_basis @ null_basis.T)
        if null_basis.size
        else 0 * a
    )


def _compute_exact_values(
    likelihood: LinearLikelihood, log_g: Array, null_space_term: Array
) -> Array:
    """Compute F at `log_g` (terms, n), shape (n, size)."""
    complement = likelihood.eliminate_groupings(log_g, np.arange(len(null_space_term)))
    matrix = np.moveaxis(complement.matrix, 2, 0)
    a, b = matrix[:, :-1, :-1] + null_space_term, matrix[:, :-1, -1:]
    covariance = np.linalg.inv(a)
    estimates = covariance @ b
    residual = matrix[:, -1, -1] - (b * estimates).sum(axis=(1, 2))
    log_det = complement.log_det + np.linalg.slogdet(a).logabsdet - np.log(likelihood.row_count)
    triangle = covariance[:, *np.tril_indices(a.shape[1])]
    return np.column_stack([triangle, estimates[..., 0], residual, log_det])


def _compute_entry_scales(at_base: Array, column_count: int, row_count: float) -> Array:
    """Return the approximate change in each entry of F that changes the log likelihood by 1."""
    row, column = np.tril_indices(column_count)
    sd = np.sqrt(at_base[: len(row)][row == column])
    sig2 = at_base[-2] / row_count
    return np.r_[sd[row] * sd[column], sd * np.sqrt(sig2), sig2, 1]


@cache
def _build_interpolation_matrices() -> tuple[Array, Array]:
    """Return the matrices from knots to fine nodes: for values, and for φ (pair knots appended)."""
    spline = make_interp_spline(_KNOTS, np.eye(len(_KNOTS)), k=_SPLINE_DEGREE)
    return spline(_FINE_NODES), spline(np.r_[_FINE_NODES, _KNOTS[_PAIR_KNOT_INDICES]], 1) - spline(
        0, 1
    )


def _fit_term_curves(change: Array, scale: Array, column_count: int) -> tuple[Array, Array, Array]:
    """Fit one term's `change` (knots, size); return its curves, weights and φ at the pair knots.

    At a large g, C grows as g and L as log g. All else is bounded, and is interpolated.
    """
    to_values, to_phi = _build_interpolation_matrices()
    last_step = change[-1] - change[-2]
    in_covariance = np.arange(len(scale)) < len(scale) - column_count - 2
    linear_weights = in_covariance * last_step / (np.exp(_KNOTS[-1]) - np.exp(_KNOTS[-2]))
    log_weights = np.zeros(len(scale))
    log_weights[-1] = last_step[-1] / (_KNOTS[-1] - _KNOTS[-2])
    bounded_change = (change - np.outer(np.expm1(_KNOTS), linear_weights)) / scale
    # r can rise a thousandfold as g falls, which would make a spline oscillate. Its log does not.
    residual_offset = bounded_change[:, -2].min() - 1
    residual = np.exp(to_values @ np.log(bounded_change[:, -2] - residual_offset)) + residual_offset
    is_residual = np.arange(len(scale)) == len(scale) - 2
    _, singular, directions = np.linalg.svd(bounded_change * ~is_residual, full_matrices=False)
    directions = directions[singular > _LOG_LIKELIHOOD_TOLERANCE] * ~is_residual
    phi, paired = np.split(to_phi @ change[:, -1], [len(_FINE_NODES)])
    curves = np.column_stack([to_values @ (bounded_change @ directions.T), residual, phi])
    weights = np.vstack([directions * scale, is_residual * scale, linear_weights, log_weights])
    return curves, weights, paired
