"""Weighted least squares on the rows of a design, with its random terms fitted as fixed.

The columns are eliminated exactly, in three blocks: the largest unit, level by level; the other
units, by one Cholesky factorisation; and the dense fixed columns. Without a ridge, large crossed
units are eliminated by iteration instead, which is several times faster.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.coding import NestedFactor
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.numerics.arrays import Array, Ints, iter_batches
from bayesfactor_py.numerics.codes import build_sparse_design, is_nested
from bayesfactor_py.numerics.whitening import RANK_TOLERANCE, compute_whitening

_MAX_DENSE_LEVELS = 50  # a fixed factor with more is fitted level by level, like a random one
_MIN_ROW_DF = 1e-6  # a smaller 1 − leverage is rounding error
_MAX_EXACT_COLUMNS = 250  # of the units after the first; with more, iterating is faster
_SWEEP_COUNT = 6  # further sweeps change the residuals by far less than their SD
_SWEEP_TOLERANCE = 1e-6  # relative sum of squares: a smaller remainder is iteration error


class Residuals(NamedTuple):
    """The weighted squared residuals (rows, k), and each row's 1 − leverage (rows,)."""

    squares: Array
    row_df: Array


class UnitColumns(NamedTuple):
    """The columns (rows, m) that each level of a unit has its own coefficients for."""

    codes: Ints
    level_count: int
    values: Array

    @property
    def column_count(self) -> int:
        return int(self.level_count * self.values.shape[1])

    def build_sparse_columns(self, values: Array) -> sparse.csr_array:
        """Put each row of `values` (rows, m) in the columns of its level."""
        return build_sparse_design(self.codes, self.level_count, values)

    def whiten_columns(self, sqrt_weights: Array, ridge: float = 0.0) -> Array:
        """Return the weighted columns (rows, m); orthonormal in each level if `ridge` is 0."""
        values = self.values * sqrt_weights
        width = values.shape[1]
        grams = (self.build_sparse_columns(values).T @ values).reshape(-1, width, width)
        whitening = compute_whitening(grams + ridge * np.eye(width))
        return np.asarray(np.einsum("im,imn->in", values, whitening[self.codes]))


@dataclass(frozen=True, eq=False)
class RowRegression:
    """A model's `fixed` columns (rows, p), the term of each, and its units, largest first."""

    fixed: Array
    column_terms: list[Term]
    units: list[UnitColumns]

    @classmethod
    def from_terms(cls, cells: DesignCells, terms: Sequence[Term]) -> Self:
        """Build the columns of `terms` and of the intercept, whose term is ()."""
        rows = slice(None) if cells.covariates else cells.row_to_cell
        fixed: dict[Term, Array] = {(): cells.build_columns(())}
        parts_by_unit: dict[Term, list[Term]] = {}
        absorbed = cells.random.union(
            name
            for name, factor in cells.factors.items()
            if len(factor.levels) > _MAX_DENSE_LEVELS and not isinstance(factor, NestedFactor)
        )
        for term in terms:
            if unit := tuple(sorted(absorbed.intersection(term))):
                part = tuple(sorted(name for name in term if name not in unit))
                parts_by_unit.setdefault(unit, []).append(part)
            else:
                fixed[term] = cells.build_columns(term)
        units = []
        for unit, parts in _drop_spanned_parts(cells, parts_by_unit).items():
            codes, level_count = cells.get_group_codes(unit)
            values = np.hstack([cells.build_columns(part, unit) for part in parts])
            units.append(UnitColumns(codes[rows], level_count, values[rows]))
        return cls(
            # Contiguous columns make the operations on long, narrow arrays several times faster.
            fixed=np.array([column[rows] for block in fixed.values() for column in block.T]).T,
            column_terms=[term for term, block in fixed.items() for _ in range(block.shape[1])],
            units=sorted(units, key=lambda unit: -unit.column_count),
        )

    def compute_residuals(self, responses: Array, weights: Array) -> Residuals:
        """Fit `responses` (rows, k) under the row `weights`."""
        fit = WeightedFit(self, weights)
        return Residuals(fit.compute_residuals(responses) ** 2, 1 - fit.compute_leverages())

    def average_over_sources(self, values: Array, weights: Array) -> Array:
        """Average `values` (rows, k) over the rows whose errors make up each row's residual.

        With H a unit's hat matrix, row j has the weight (I − H)ᵢⱼ² in the variance of residual i.
        """
        for unit in self.units:
            basis = unit.whiten_columns(np.sqrt(weights)[:, None])
            leverage = (basis**2).sum(axis=1, keepdims=True)
            outer = basis[:, :, None] * basis[:, None]
            products = unit.build_sparse_columns(outer.reshape(len(basis), -1))
            totals = (1 - 2 * leverage) * values + products @ (products.T @ values)
            values = totals / (1 - leverage).clip(_MIN_ROW_DF)
        return values

    def compute_variance_shares(self, weights: Array) -> Array:
        """Return each row's share (rows, p) of each fixed coefficient's residual variance."""
        fixed = self.fixed * np.sqrt(weights)[:, None]
        fixed /= _compute_norms(fixed)
        whitening = compute_whitening(fixed.T @ fixed, RANK_TOLERANCE)
        influence = (whitening @ whitening.T @ fixed.T).T
        return np.asarray((influence / _compute_norms(influence)) ** 2)


def _drop_spanned_parts(
    cells: DesignCells, parts_by_unit: dict[Term, list[Term]]
) -> dict[Term, list[Term]]:
    """Drop the terms that a unit nested in theirs also has, so that nesting needs no Cholesky."""
    kept: dict[Term, list[Term]] = {}
    for unit in sorted(parts_by_unit, key=lambda unit: (-cells.get_group_codes(unit)[1], unit)):
        codes = cells.get_group_codes(unit)[0]
        inner_units = (inner for inner in kept if is_nested(cells.get_group_codes(inner)[0], codes))
        spanned = {part for inner in inner_units for part in kept[inner]}
        if parts := [part for part in parts_by_unit[unit] if part not in spanned]:
            kept[unit] = parts
    return kept


class WeightedFit:
    """A `RowRegression` factorised for one set of row `weights`. Its columns may be collinear.

    `ridge` is the prior precision of every coefficient.
    """

    def __init__(self, regression: RowRegression, weights: Array, ridge: float = 0.0) -> None:
        self._sqrt_weights = np.sqrt(weights)[:, None]
        self._units: _UnitElimination | _UnitSweeps | None = None
        fixed = regression.fixed * self._sqrt_weights
        norms = _compute_norms(fixed)
        fixed /= norms
        crossed_count = sum(unit.column_count for unit in regression.units[1:])
        is_iterative = crossed_count > _MAX_EXACT_COLUMNS and not ridge
        if is_iterative:
            self._units = _UnitSweeps(regression.units, self._sqrt_weights)
        elif regression.units:
            self._units = _UnitElimination(regression.units, self._sqrt_weights, ridge)
        remainder = self._subtract_unit_fit(fixed)
        # With a ridge the units' fit is not a projection, so it is applied on one side only.
        gram = (fixed if ridge else remainder).T @ remainder + np.diag(ridge / norms**2)
        whitening = compute_whitening(gram, _SWEEP_TOLERANCE if is_iterative else RANK_TOLERANCE)
        self._fixed_basis = (whitening.T @ remainder.T).T
        self._has_ridge = bool(ridge)

    def _subtract_unit_fit(self, weighted: Array) -> Array:
        return weighted if self._units is None else self._units.subtract_fit(weighted)

    def compute_residuals(self, responses: Array) -> Array:
        """Return the residuals of `responses` (rows, k), times the roots of the weights."""
        weighted = responses * self._sqrt_weights
        remainder = self._subtract_unit_fit(weighted)
        products = self._fixed_basis.T @ (weighted if self._has_ridge else remainder)
        return np.asarray(remainder - self._fixed_basis @ products)

    def compute_fitted_values(self, response: Array) -> Array:
        """Return the fitted values (rows,) of one `response`."""
        residuals = self.compute_residuals(response[:, None]) / self._sqrt_weights
        return np.asarray(response - residuals[:, 0])

    def compute_leverages(self) -> Array:
        """Compute the diagonal of the hat matrix."""
        leverages = np.einsum("ip,ip->i", self._fixed_basis, self._fixed_basis)
        if self._units is not None:
            leverages += self._units.compute_leverages()
        return np.asarray(leverages.clip(0, 1))


class _UnitElimination:
    """The fit of the units alone, with Q the first unit's whitened columns and Z the others'.

    With M = I − QQ', C = Q'Z and S = Z'Z − C'C, its hat matrix is QQ' + MZ·S⁻·Z'M.
    """

    def __init__(self, units: Sequence[UnitColumns], sqrt_weights: Array, ridge: float) -> None:
        self._first_unit, *others = units
        self._first_values = self._first_unit.whiten_columns(sqrt_weights, ridge)
        self._first = self._first_unit.build_sparse_columns(self._first_values)
        self._has_crossed = bool(others)
        if self._has_crossed:
            blocks = [unit.build_sparse_columns(unit.values * sqrt_weights) for unit in others]
            self._crossed = sparse.csr_array(sparse.hstack(blocks, format="csr"))
            self._cross = sparse.csr_array(self._first.T @ self._crossed)
            gram = (self._crossed.T @ self._crossed).toarray()
            gram[np.diag_indices_from(gram)] += ridge
            schur = gram - (self._cross.T @ self._cross).toarray()
            self._inverse = _invert_schur(schur, gram.diagonal())

    def subtract_fit(self, weighted: Array) -> Array:
        """Return the residuals of the `weighted` columns (rows, k)."""
        products = self._first.T @ weighted
        if self._has_crossed:
            coefficients = self._inverse @ (self._crossed.T @ weighted - self._cross.T @ products)
            weighted = weighted - self._crossed @ coefficients
            products -= self._cross @ coefficients
        return np.asarray(weighted - self._first @ products)

    def compute_leverages(self) -> Array:
        """Compute the diagonal of the hat matrix, without forming MZ."""
        values = self._first_values
        leverages = np.einsum("im,im->i", values, values)
        if not self._has_crossed:
            return np.asarray(leverages)
        # Every row of Z has the same number of stored entries.
        indices = self._crossed.indices.reshape(len(values), -1)
        entries = self._crossed.data.reshape(indices.shape)
        for index, entry in zip(indices.T, entries.T, strict=True):
            leverages += entry * np.vecdot(self._inverse[index[:, None], indices], entries)
        codes, level_count, _ = self._first_unit
        width = values.shape[1]
        for batch in iter_batches(level_count, width * len(self._inverse)):
            start, stop, _ = batch.indices(level_count)
            cross = self._cross[start * width : stop * width]
            solved = (cross @ self._inverse).reshape(stop - start, width, -1)
            quadratic = solved @ cross.toarray().reshape(solved.shape).mT
            rows = np.flatnonzero((codes >= start) & (codes < stop))
            levels = codes[rows] - start
            mixed = np.vecmat(entries[rows], solved[levels[:, None], :, indices[rows]])
            own = np.matvec(quadratic[levels], values[rows])
            leverages[rows] += np.vecdot(values[rows], own - 2 * mixed)
        return np.asarray(leverages)


class _UnitSweeps:
    """The fit of the units alone, by alternating projections. Its leverages are approximate."""

    def __init__(self, units: Sequence[UnitColumns], sqrt_weights: Array) -> None:
        self._bases = [u.build_sparse_columns(u.whiten_columns(sqrt_weights)) for u in units]

    def subtract_fit(self, weighted: Array) -> Array:
        """Return the residuals of the `weighted` columns (rows, k)."""
        for basis in self._bases * _SWEEP_COUNT:
            weighted = weighted - basis @ (basis.T @ weighted)
        return weighted

    def compute_leverages(self) -> Array:
        """Compute the diagonal of the hat matrix, as if the units were fully crossed."""
        row_df = np.prod([1 - (basis * basis).sum(axis=1) for basis in self._bases], axis=0)
        return np.asarray(1 - row_df)


def _invert_schur(schur: Array, column_squares: Array) -> Array:
    """Return a generalised inverse of `schur`, by a pivoted Cholesky factorisation.

    A column is collinear if less than `RANK_TOLERANCE` of its `column_squares` remains.
    """
    norms = np.sqrt(np.where(column_squares > 0, column_squares, 1))
    scaling = np.outer(norms, norms)
    scaled = schur / scaling
    inverse = np.zeros_like(schur)
    if scaled.diagonal().max() > RANK_TOLERANCE:  # LAPACK accepts any positive first pivot
        factor, pivots, rank, _ = lapack.dpstrf(scaled.T, tol=RANK_TOLERANCE, overwrite_a=True)
        upper = np.triu(lapack.dpotri(factor[:rank, :rank])[0])
        kept = pivots[:rank] - 1
        inverse[np.ix_(kept, kept)] = upper + np.triu(upper, 1).T
    return np.asarray(inverse / scaling)


def _compute_norms(columns: Array) -> Array:
    """Return the norm of each column, or 1 for a column of zeros."""
    squares = np.einsum("ip,ip->p", columns, columns)
    return np.asarray(np.sqrt(np.where(squares > 0, squares, 1)))
