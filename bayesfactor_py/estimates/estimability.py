"""Estimability of means, contrasts and effects. Non-estimable ones depend only on the prior.

A linear function of the coefficients is estimable if it is 0 on the null space of the fixed terms'
design matrix (Searle, 1971). A basis of that space is evaluated like any draw of the coefficients,
and the values that a quantity takes on it are its *aliases*.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.errors import DataError, emit_warning
from bayesfactor_py.formatting import join_truncated
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.models.analysis import Model, group_by_analysis
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.effects import TermEffects
from bayesfactor_py.models.terms.prediction import GridPredictor, ReferenceGrid
from bayesfactor_py.numerics.arrays import Array, Mask

_RANK_TOLERANCE = 1e-13  # relative eigenvalues of X'X below this are rounding error
_ALIAS_TOLERANCE = 1e-7  # relative to a quantity's weights, for a basis of unit length
_MAX_NAMES_SHOWN = 6


class NotEstimableError(DataError):
    """A quantity depends on cells that have no rows."""


class _NullSpaceBasis(NamedTuple):
    """q null vectors: their intercepts (q,), and each term's effects (effects, q)."""

    cells: DesignCells
    terms: list[Term]
    intercept: Array
    effects: dict[int, Array]


@dataclass(frozen=True, eq=False)
class NullSpace:
    """The null space of the design matrix of some models' fixed terms. Usually empty."""

    bases: list[_NullSpaceBasis]

    @classmethod
    def from_models(cls, models: Sequence[Model]) -> Self:
        bases = []
        for analysis, _, model_indices in group_by_analysis(models):
            assert isinstance(analysis, TermAnalysis)
            is_included = analysis.models.include[model_indices].any(axis=0)
            terms = [
                t
                for i, t in enumerate(analysis.terms)
                if is_included[i] and not analysis.is_random(i)
            ]
            terms += _find_implied_terms(analysis.untested_terms, terms)
            if _may_be_rank_deficient(analysis.cells, terms):
                bases.append(_compute_basis(analysis.cells, terms))
        return cls([basis for basis in bases if len(basis.intercept)])

    def compute_aliases(self, grid: ReferenceGrid) -> Array:
        """Compute the linear predictor's aliases at each point of `grid`, shape (points, q)."""
        parts = [np.zeros((grid.row_count, 0))]
        for cells, terms, intercept, effects in self.bases:
            predictor = GridPredictor.from_terms(terms, cells, grid)
            grid_effects = {index: effects[index] for index in predictor.lookups}
            parts.append(
                intercept + predictor.compute_deviation(grid_effects, len(intercept), slice(None))
            )
        return np.hstack(parts)

    def find_estimable_effects(self, term: Term, effect_count: int) -> Mask:
        """Return which effects of `term` are estimable, ordered by `TermEffects.compute_order`."""
        is_estimable = np.ones(effect_count, bool)
        for basis in self.bases:
            if term in basis.terms:
                aliases = basis.effects[basis.terms.index(term)]
                is_estimable &= has_zero_aliases(aliases)[
                    TermEffects.from_term(term, basis.cells).compute_order()
                ]
        return is_estimable


def _find_implied_terms(untested: Sequence[Term], terms: Sequence[Term]) -> list[Term]:
    """Find the interactions that a model omits only because they have no degrees of freedom."""
    present = set(map(frozenset, [*terms, *untested]))
    return [
        term
        for term in untested
        if all(frozenset(margin) in present for margin in combinations(term, len(term) - 1))
    ]


def _may_be_rank_deficient(cells: DesignCells, terms: Sequence[Term]) -> bool:
    factors = sorted({name for term in terms for name in term if name in cells.factors})
    cell_count = math.prod(len(cells.factors[name].levels) for name in factors)
    has_covariates = any(name in cells.covariates for term in terms for name in term)
    return bool(factors) and (has_covariates or cells.get_group_codes(factors)[1] < cell_count)


def _compute_basis(cells: DesignCells, terms: list[Term]) -> _NullSpaceBasis:
    blocks = [cells.build_columns(term) for term in [(), *terms]]
    design = np.hstack(blocks)
    eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design)
    vectors = eigenvectors[:, eigenvalues < _RANK_TOLERANCE * eigenvalues[-1]]
    if not vectors.size:
        return _NullSpaceBasis(cells, terms, np.zeros(0), {})
    intercept, *parts = np.split(vectors, np.cumsum([block.shape[1] for block in blocks[:-1]]))
    effects = {
        index: TermEffects.from_term(term, cells).compute_values(part[None])
        for index, (term, part) in enumerate(zip(terms, parts, strict=True))
    }
    return _NullSpaceBasis(cells, terms, intercept[0], effects)


def has_zero_aliases(aliases: Array) -> Mask:
    """Return whether each quantity is estimable, given `aliases` of shape (quantities, q)."""
    return np.asarray((np.abs(aliases) <= _ALIAS_TOLERANCE).all(axis=1))


def combine_aliases(weights: Any, aliases: Array, *, is_linear: bool) -> Array:
    """Compute the aliases of weighted sums. They can cancel only if `is_linear`."""
    if not aliases.size:
        return np.zeros((weights.shape[0], 0))
    sums = weights @ aliases if is_linear else abs(weights) @ np.abs(aliases)
    total_weight = np.asarray(abs(weights).sum(axis=1)).reshape(-1, 1)
    return np.asarray(sums / np.maximum(total_weight, np.finfo(float).tiny))


def check_estimable(is_estimable: Mask, names: Sequence[str]) -> None:
    """Raise `NotEstimableError` if no quantity is estimable; otherwise warn of those omitted."""
    if is_estimable.all():
        return
    omitted_names = [name for name, is_kept in zip(names, is_estimable, strict=True) if not is_kept]
    names_text = join_truncated(omitted_names, _MAX_NAMES_SHOWN, separator="; ")
    message = (
        f"Not estimable, since the data have no rows in some of the cells needed: {names_text}."
    )
    if is_estimable.any():
        emit_warning(f"{message} The others are shown.")
        return
    raise NotEstimableError(
        f"{message} Ask within the levels of the other factors, or use a model without their "
        "interaction. If a control stands beside a factorial design, add a column that marks the "
        "treated rows, and write the nested formula 'y ~ treated/(a*b)'."
    )
