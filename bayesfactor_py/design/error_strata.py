"""The variance of the unit-level scores in each error stratum, by Henderson's method III.

A *unit* is a random factor, or a combination of them. A *stratum* is a unit with some variables
that vary within it: none for the units' means, a factor for their contrasts, a covariate for their
slopes. Its sum of squares is what its columns add to the fixed terms and to the random terms that
do not contain it. With κ the information on one unit's score, and τ² the variance between the
units' true scores in residual variances::

    F = MS(stratum) / MS(residual) ≈ 1 + κ·τ²,    variance of the observed scores = F / κ

In a balanced design these are the mean squares of the classical ANOVA. No fixed effect changes
them, and neither does the order of the terms.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bayesfactor_py.design.cells import DesignCells, split_by_cell, standardise_columns
from bayesfactor_py.design.coding import count_columns
from bayesfactor_py.formula.terms import Term, is_random
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.codes import build_sparse_design, sum_by_code
from bayesfactor_py.numerics.whitening import RANK_TOLERANCE, compute_whitening

_ABSORPTION_TOLERANCE = 1e-6  # relative sum of squares: a smaller remainder is iteration error
_SWEEP_TOLERANCE = 1e-8  # relative change in a residual sum of squares
_MAX_SWEEPS = 50  # reached by weakly connected designs, with enough precision for a prior
_MIN_RELATIVE_VARIANCE = 1e-24  # residual / total variance: less is a perfect fit, rejected later


class ResponseMoments(NamedTuple):
    """k responses, reduced to their cell means (cells, k) and sums of squares within cells (k,)."""

    cell_means: Array
    within_squares: Array

    @classmethod
    def from_rows(cls, cells: DesignCells, responses: Array) -> Self:
        """Compute the moments of `responses` (rows, k), after standardising each column."""
        values = standardise_columns(responses, cells.row_precisions).values
        cell_means, squares = split_by_cell(values, cells.row_to_cell, cells.row_precisions)
        return cls(cell_means, squares.sum(axis=0))


class StratumKey(NamedTuple):
    """The sorted names of a unit's factors, and of the variables that define its scores."""

    unit: Term
    within: Term


class ScoreSpread(NamedTuple):
    """The variance estimates of one stratum, for k responses.

    Attributes
    ----------
    variance_ratio : ndarray, shape (k,)
        F, or 1 if F is smaller.
    information : ndarray, shape (k,)
        κ. For a mean it is the number of rows in a unit.
    """

    variance_ratio: Array
    information: Array
    df: int
    unit_count: int

    @property
    def variance(self) -> Array:
        """The variance of the units' observed scores, in residual variances."""
        return self.variance_ratio / self.information


@dataclass(frozen=True, eq=False)
class _UnitRegression:
    """A separate least-squares fit of m columns in each level of a unit."""

    columns: sparse.csr_array  # (cells, levels × m)
    inverse_gram: Array  # (levels, m, m)

    def subtract_fit(self, values: Array) -> Array:
        """Return the residuals of the weighted `values` (cells, k)."""
        products = (self.columns.T @ values).reshape(*self.inverse_gram.shape[:2], -1)
        coefficients = (self.inverse_gram @ products).reshape(-1, values.shape[1])
        return np.asarray(values - self.columns @ coefficients)


class ErrorStrata:
    """The strata of one model's terms, for k responses. Each is computed on first use."""

    def __init__(self, cells: DesignCells, terms: Sequence[Term], moments: ResponseMoments) -> None:
        self.cells = cells
        self._sqrt_precisions = np.sqrt(cells.precisions)[:, None]
        self._fixed_terms = [(), *(term for term in terms if not is_random(term, cells.random))]
        self._within_squares = moments.within_squares
        self._spreads: dict[StratumKey, ScoreSpread] = {}
        self._information: dict[StratumKey, Array] = {}
        self._regressions: dict[tuple[StratumKey, ...], _UnitRegression] = {}
        self._residuals: dict[frozenset[StratumKey], Array] = {}

        random_terms = [term for term in terms if is_random(term, cells.random)]
        self.units = sorted({self.get_unit(term) for term in random_terms})
        self.within_names = {unit: self._find_within_names(unit) for unit in self.units}
        self.model_keys = sorted({self.get_key(t, self.get_unit(t)) for t in random_terms})

        fixed = np.hstack([self._build_columns(term) for term in self._fixed_terms])
        self.fixed_column_count = fixed.shape[1]
        self._fixed = fixed / np.sqrt(_sum_squares(fixed)).clip(np.finfo(float).tiny)
        weighted_means = moments.cell_means * self._sqrt_precisions
        self._responses = _subtract_regression(weighted_means, self._fixed, RANK_TOLERANCE)
        self.absorbed_keys = sorted(self.model_keys, key=lambda k: len(k.unit) + len(k.within))
        self.residual_variance, self.residual_df = self._estimate_residual_variance()

    def get_unit(self, term: Term) -> Term:
        """Return the sorted random factors of `term`."""
        return tuple(sorted(self.cells.random.intersection(term)))

    def get_key(self, term: Iterable[str], unit: Term) -> StratumKey:
        """Return the key of the stratum of `unit` that contains `term`."""
        return StratumKey(unit, tuple(sorted(self.within_names[unit].intersection(term))))

    def is_nested_in(self, inner: Term, outer: Term) -> bool:
        """Return whether the unit `inner` subdivides the levels of `outer`."""
        is_finer = self.cells.get_group_codes(inner)[1] > self.cells.get_group_codes(outer)[1]
        return is_finer and self.within_names[inner].isdisjoint(outer)

    def estimate_spread(self, key: StratumKey) -> ScoreSpread:
        """Estimate the score variance in stratum `key`, even if its random term is absent."""
        if key not in self._spreads:
            self._spreads[key] = self._compute_spread(key)
        return self._spreads[key]

    def estimate_true_variance(self, key: StratumKey) -> Array:
        """Estimate τ² (k,), the variance of the units' true scores in residual variances."""
        spread = self.estimate_spread(key)
        return (spread.variance_ratio - 1) / spread.information

    def _compute_spread(self, key: StratumKey) -> ScoreSpread:
        adjusted_for = self.find_adjustment_keys(key)
        df = self._count_df(key)
        variance_ratio = np.ones_like(self.residual_variance)
        if df > 0:
            without_stratum = self._compute_residual_squares(adjusted_for)
            with_stratum = self._compute_residual_squares([*adjusted_for, key])
            mean_square = (without_stratum - with_stratum) / df
            variance_ratio = np.maximum(mean_square / self.residual_variance, 1)

        information = np.full_like(variance_ratio, self.get_information(key).mean())
        if key.within:
            # A variable that differs mostly between units is informed by their means too.
            mean_stratum = self.estimate_spread(StratumKey(key.unit, ()))
            information += (
                variance_ratio * self._compute_between_variance(key) / mean_stratum.variance
            )
        information[information <= 0] = 1  # columns spanned by other terms: use one row's SD
        return ScoreSpread(variance_ratio, information, df, self.cells.get_group_codes(key.unit)[1])

    # The design

    def _find_within_names(self, unit: Term) -> frozenset[str]:
        names = [*self.cells.factors, *self.cells.covariates]
        return frozenset(name for name in names if self.cells.varies_within(name, unit))

    def _build_columns(self, names: Term, unit: Term = ()) -> Array:
        return self.cells.build_columns(names, unit) * self._sqrt_precisions

    def find_adjustment_keys(self, key: StratumKey) -> list[StratumKey]:
        """Return the random terms that do not contain `key`, for a type II sum of squares."""

        def contains_key(other: StratumKey) -> bool:
            if other.unit == key.unit:
                return set(other.within) >= set(key.within)
            return self.is_nested_in(other.unit, key.unit)

        return [other for other in self.model_keys if not contains_key(other)]

    def _compute_grams(self, keys: Sequence[StratumKey]) -> tuple[sparse.csr_array, Array]:
        """Compute the block-diagonal columns of one unit's strata, and per-level Gram matrices."""
        codes, level_count = self.cells.get_group_codes(keys[0].unit)
        values = np.hstack([self._build_columns(key.within, key.unit) for key in keys])
        columns = build_sparse_design(codes, level_count, values)
        return columns, (columns.T @ values).reshape(level_count, values.shape[1], -1)

    def compute_adjusted_grams(
        self, keys: Sequence[StratumKey], adjusted_for: Sequence[StratumKey]
    ) -> tuple[sparse.csr_array, Array, Array]:
        """Return one unit's columns for `keys`, and the eigensystem of each level's Gram matrix.

        The matrices are adjusted for those of `adjusted_for` that belong to the same unit.
        """
        columns, block = self._compute_grams(keys)
        threshold = RANK_TOLERANCE * np.einsum("lii->l", block)[:, None]
        if other_keys := [other for other in adjusted_for if other.unit == keys[0].unit]:
            width = block.shape[1]
            _, gram = self._compute_grams([*keys, *other_keys])
            cross = gram[:, width:, :width]
            block = block - cross.mT @ _invert_grams(gram[:, width:, width:]) @ cross
        eigenvalues, eigenvectors = np.linalg.eigh(block)
        return columns, np.where(eigenvalues > threshold, eigenvalues, 0.0), eigenvectors

    def get_information(self, key: StratumKey) -> Array:
        """Return each level's information on the scores of `key`, shape (levels, columns)."""
        if key not in self._information:
            _, self._information[key], _ = self.compute_adjusted_grams(
                [key], self.find_adjustment_keys(key)
            )
        return self._information[key]

    def _count_df(self, key: StratumKey) -> int:
        """Return the stratum's rank, minus that of the fixed and outer-unit terms inside it."""
        df = int(np.count_nonzero(self.get_information(key)))
        for term in self._fixed_terms:
            if self.get_key(term, key.unit) == key:
                df -= count_columns(term, self.cells.factors, ())
        for other in self.model_keys:
            is_outer = self.is_nested_in(key.unit, other.unit)
            if is_outer and self.get_key(other.within, key.unit) == key:
                df -= self._count_df(other)
        return max(df, 0)

    def _compute_between_variance(self, key: StratumKey) -> float:
        """Compute the between-unit variance of the unit means of the stratum's columns."""
        codes, level_count = self.cells.get_group_codes(key.unit)
        weighted = self.cells.build_columns(key.within) * self.cells.precisions[:, None]
        totals = np.bincount(codes, self.cells.precisions)[:, None]
        return float((sum_by_code(codes, level_count, weighted) / totals).var(axis=0).mean())

    # The responses

    def _estimate_residual_variance(self) -> tuple[Array, int]:
        """Estimate the residual variance and its df, after all the random terms.

        The highest-order random terms are removed from `absorbed_keys` while df < 1.
        """
        keys = self.absorbed_keys
        row_count = round(self.cells.counts.sum())
        df = row_count - self.fixed_column_count - sum(map(self._count_df, keys))
        while df < 1 and keys:
            df += self._count_df(keys.pop())
        variance = self._compute_residual_squares(keys) / max(df, 1)
        return np.maximum(variance, _MIN_RELATIVE_VARIANCE), df

    def _compute_residual_squares(self, keys: Sequence[StratumKey]) -> Array:
        """Compute the residual sum of squares (k,) after the fixed terms and strata `keys`."""
        return _sum_squares(self.get_residuals(keys)) + self._within_squares

    def get_residuals(self, keys: Sequence[StratumKey]) -> Array:
        """Return the weighted cell means (cells, k) after the fixed terms and strata `keys`."""
        cache_key = frozenset(keys)
        if cache_key not in self._residuals:
            responses, fixed = self._absorb_strata(keys)
            self._residuals[cache_key] = _subtract_regression(
                responses, fixed, _ABSORPTION_TOLERANCE
            )
        return self._residuals[cache_key]

    def _absorb_strata(self, keys: Sequence[StratumKey]) -> list[Array]:
        """Residualise the responses and fixed columns on `keys`, by alternating projections."""
        units = sorted(
            {key.unit for key in keys}, key=lambda u: (-self.cells.get_group_codes(u)[1], u)
        )
        regressions = [self._get_regression(k for k in keys if k.unit == unit) for unit in units]
        response_count = self._responses.shape[1]
        values = np.hstack([self._responses, self._fixed])
        previous_squares = np.full(response_count, np.inf)
        for _ in range(_MAX_SWEEPS if len(units) > 1 else 1):
            for regression in regressions:
                values = regression.subtract_fit(values)
            squares = _sum_squares(values[:, :response_count])
            if (previous_squares - squares <= _SWEEP_TOLERANCE * squares).all():
                break
            previous_squares = squares
        return np.split(values, [response_count], axis=1)

    def _get_regression(self, keys: Iterable[StratumKey]) -> _UnitRegression:
        cache_key = tuple(sorted(keys))
        if cache_key not in self._regressions:
            columns, gram = self._compute_grams(cache_key)
            self._regressions[cache_key] = _UnitRegression(columns, _invert_grams(gram))
        return self._regressions[cache_key]


def _sum_squares(values: Array) -> Array:
    return np.asarray(np.einsum("ik,ik->k", values, values))


def _invert_grams(grams: Array) -> Array:
    """Compute the pseudo-inverses of symmetric matrices (levels, m, m)."""
    whitening = compute_whitening(grams)
    return whitening @ whitening.mT


def _subtract_regression(responses: Array, columns: Array, min_eigenvalue: float) -> Array:
    """Return least-squares residuals, ignoring Gram eigenvalues up to `min_eigenvalue`."""
    whitening = compute_whitening(columns.T @ columns, min_eigenvalue)
    coefficients = whitening @ (whitening.T @ (columns.T @ responses))
    return np.asarray(responses - columns @ coefficients)
