"""Regions of a model's standardised fixed coefficients: orders, and regions of equivalence."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any, override

import numpy as np

from bayesfactor_py.design.factor import Factor
from bayesfactor_py.errors import BayesFactorError, build_unknown_name_error
from bayesfactor_py.estimates.estimability import (
    NullSpace,
    check_estimable,
    combine_aliases,
    has_zero_aliases,
)
from bayesfactor_py.formula.restrictions import (
    Cell,
    CellWeights,
    RestrictionClause,
    parse_restriction,
)
from bayesfactor_py.formula.terms import find_term_index
from bayesfactor_py.models.analysis import Model
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.prediction import GridPredictor, ReferenceGrid
from bayesfactor_py.models.terms.prior import map_columns_to_terms
from bayesfactor_py.numerics.arrays import Array, Mask
from bayesfactor_py.numerics.polytope import Polytope

# States stored while counting rankings; this many take about one second.
_MAX_PARTIAL_RANKINGS = 2**15
_MAX_EQUIVALENT_EFFECTS = 32  # gives 992 pairwise differences, still a tractable polytope
_ZERO_TOLERANCE = 1e-12
# In SDs: 1/50 of the standard error from a million rows.
_EQUALITY_HALF_WIDTH = 2e-5


@dataclass(frozen=True, eq=False)
class Region(ABC):
    """A set of values of x, the coefficients of `terms` in order, each divided by σ."""

    text: str
    terms: list[int]

    @abstractmethod
    def contains(self, x: Array) -> Mask:
        """Return which of the draws `x`, shape (d, n), lie in the region."""

    @abstractmethod
    def build_polytope(self) -> Polytope | None:
        """Return the region as linear inequalities, or None if there are too many."""

    @property
    def exact_prior_probability(self) -> float | None:
        """The region's prior probability, where it follows from symmetry."""
        return None

    @property
    def is_equality(self) -> bool:
        """Whether the region approximates an equality, so that no draw falls inside it."""
        return False

    @property
    def is_scale_free(self) -> bool:
        """Whether all the region's bounds are 0."""
        return False


@dataclass(frozen=True, eq=False)
class OrderRegion(Region):
    """Constraints on means and slopes: `matrix` @ x > `bounds`.

    An equality is approximated by an interval so narrow that the ratio of its posterior and prior
    probabilities equals the ratio of the densities.
    """

    matrix: Array
    bounds: Array
    symmetry_probability: float | None
    has_equality: bool

    @classmethod
    def from_text(cls, text: str, analysis: TermAnalysis, index: int) -> OrderRegion:
        names = {
            name for term in find_fixed_terms(analysis, index) for name in analysis.terms[term]
        }
        data = analysis.data
        levels = {name: factor.levels for name, factor in data.factors.items() if name in names}
        clauses = parse_restriction(text, levels, names & data.covariates.keys())
        if any(clause.inequalities for clause in clauses):
            analysis.family.require_direction("An order restriction")
        null_space = NullSpace.from_models([Model(analysis, index)])
        for clause in clauses:
            grid, weights = _build_grid(
                clause.variables, clause.inequalities + clause.equalities, analysis
            )
            aliases = null_space.compute_aliases(grid)
            if not clause.variables:
                aliases -= null_space.compute_aliases(ReferenceGrid(grid.row_count, {}, {}))
            is_estimable = has_zero_aliases(combine_aliases(weights, aliases, is_linear=True))
            check_estimable(is_estimable.all(keepdims=True), [repr(text)])
        return cls.from_clauses(text, clauses, analysis, index)

    @classmethod
    def from_clauses(
        cls, text: str, clauses: list[RestrictionClause], analysis: TermAnalysis, index: int
    ) -> OrderRegion:
        fixed_terms = find_fixed_terms(analysis, index)
        widths = [analysis.build_term_effects(term).coefficient_count for term in fixed_terms]

        def build_rows(get_sums: Callable[[RestrictionClause], list[CellWeights]]) -> Array:
            """Build rows with a column for each fixed coefficient, and one for the constant."""
            parts = [
                _build_constraint_rows(c.variables, get_sums(c), analysis, fixed_terms)
                for c in clauses
                if get_sums(c)
            ]
            return np.vstack([np.empty((0, sum(widths) + 1)), *parts])

        inequality_rows = build_rows(lambda clause: clause.inequalities)
        equality_rows = build_rows(lambda clause: clause.equalities)
        region = cls.from_rows(text, inequality_rows, equality_rows, analysis, index)
        if region.has_equality or region.bounds.any() or len(region.matrix) == 1:
            return region
        # Rankings are equally likely only under an isotropic prior.
        model_terms = {
            analysis.terms[t] for t in fixed_terms if t not in analysis.prior_transform.blocks
        }
        probability = _compute_ranking_probability(clauses, model_terms)
        return replace(region, symmetry_probability=probability)

    @classmethod
    def from_rows(
        cls,
        text: str,
        inequality_rows: Array,
        equality_rows: Array,
        analysis: TermAnalysis,
        index: int,
    ) -> OrderRegion:
        """Take rows with a column for each fixed coefficient of model `index`, and a constant."""
        if not equality_rows[:, :-1].any(axis=1).all():
            raise BayesFactorError(
                f"{analysis.format_label(index)!r} already holds {text} at 0. Use a model that has "
                "its terms."
            )
        equality_rows = equality_rows / np.linalg.norm(equality_rows[:, :-1], axis=1, keepdims=True)
        all_rows = np.vstack([inequality_rows, equality_rows, -equality_rows])
        bounds = -all_rows[:, -1] - _EQUALITY_HALF_WIDTH * (
            np.arange(len(all_rows)) >= len(inequality_rows)
        )
        term_of_column = map_columns_to_terms(analysis, find_fixed_terms(analysis, index))
        terms = np.unique(term_of_column[all_rows[:, :-1].any(axis=0)]).tolist()
        matrix = all_rows[:, :-1][:, np.isin(term_of_column, terms)]
        probability = 0.5 if len(matrix) == 1 and not bounds.any() else None
        return cls(text, terms, matrix, bounds, probability, bool(len(equality_rows)))

    @override
    def contains(self, x: Array) -> Mask:
        return self.build_polytope().contains(x)

    @override
    def build_polytope(self) -> Polytope:
        return Polytope(self.matrix, self.bounds)

    @property
    @override
    def is_equality(self) -> bool:
        return self.has_equality

    @property
    @override
    def is_scale_free(self) -> bool:
        return bool(np.abs(self.bounds).max() <= _EQUALITY_HALF_WIDTH)

    @property
    @override
    def exact_prior_probability(self) -> float | None:
        """The probability by symmetry; 0 if infeasible or the model fixes a difference at 0."""
        if not self.matrix.any(axis=1).all() or self.build_polytope().is_empty:
            return 0.0
        return self.symmetry_probability


def find_fixed_terms(analysis: TermAnalysis, index: int) -> list[int]:
    return [term for term in analysis.get_term_indices(index) if not analysis.is_random(term)]


def _build_grid(
    variables: Cell, weighted_sums: list[CellWeights], analysis: TermAnalysis
) -> tuple[ReferenceGrid, Array]:
    """Build the grid of cells that `weighted_sums` use, and the weights (sums, cells)."""
    cells = list(dict.fromkeys(cell for weights in weighted_sums for cell in weights if cell))
    if variables:
        by_factor = zip(variables, zip(*cells, strict=True), strict=True)
        factors = {name: Factor(np.arange(len(cells)), levels) for name, levels in by_factor}
        grid = ReferenceGrid(len(cells), factors, {})
    else:  # a slope is the change at one SD above the mean
        centre, unit = analysis.cells.centre, analysis.cells.covariate_sd
        steps = zip(cells, np.eye(len(cells)), strict=True)
        grid = ReferenceGrid(
            len(cells), {}, {x: centre[x] + unit[x] * offset for (x,), offset in steps}
        )
    return grid, np.array(
        [[cell_weights.get(cell, 0.0) for cell in cells] for cell_weights in weighted_sums]
    )


def _build_constraint_rows(
    variables: Cell,
    weighted_sums: list[CellWeights],
    analysis: TermAnalysis,
    fixed_terms: list[int],
) -> Array:
    """Express `weighted_sums` of cells as rows over the fixed coefficients and a constant."""
    grid, weights = _build_grid(variables, weighted_sums, analysis)
    constants = [cell_weights.get((), 0.0) for cell_weights in weighted_sums]
    return np.column_stack(
        [build_coefficient_rows(grid, weights, analysis, fixed_terms), constants]
    )


def build_coefficient_rows(
    grid: ReferenceGrid, weights: Any, analysis: TermAnalysis, fixed_terms: list[int]
) -> Array:
    """Express `weights` (sums, rows of `grid`) of the predictor over the fixed coefficients."""
    predictor = GridPredictor.from_terms(analysis.terms, analysis.cells, grid)
    parts = [np.empty((weights.shape[0], 0))]
    for term in fixed_terms:
        effects = analysis.build_term_effects(term)
        basis_effects = {term: effects.compute_values(np.eye(effects.coefficient_count)[None])}
        grid_effects = basis_effects if term in predictor.lookups else {}
        parts.append(
            weights
            @ predictor.compute_deviation(grid_effects, effects.coefficient_count, slice(None))
        )
    matrix = np.hstack(parts)
    return np.where(np.abs(matrix) < _ZERO_TOLERANCE * abs(weights).max(), 0.0, matrix)


def _compute_ranking_probability(
    clauses: Sequence[RestrictionClause], terms: set[tuple[str, ...]]
) -> float | None:
    """Compute the prior probability of `clauses` that only rank the levels of main effects.

    All rankings are then equally likely. Return None for any other clauses.
    """
    pairs: dict[str, list[tuple[Hashable, Hashable]]] = {}
    for variables, inequalities, _ in clauses:
        is_ranking = all(len(weights) == 2 for weights in inequalities)
        if len(variables) > 1 or variables not in terms or not is_ranking:
            return None
        for weights in inequalities:
            higher, lower = sorted(weights, key=weights.__getitem__, reverse=True)
            pairs.setdefault(variables[0], []).append((higher, lower))
    probability = 1.0
    for factor_pairs in pairs.values():
        factor_probability = _compute_linear_extension_fraction(factor_pairs)
        if factor_probability is None:
            return None
        probability *= factor_probability
    return probability


def _compute_linear_extension_fraction(pairs: Sequence[tuple[Hashable, Hashable]]) -> float | None:
    """Compute the fraction of permutations in which each pair's first precedes its second."""
    levels = dict.fromkeys(level for pair in pairs for level in pair)
    bit = {level: 1 << index for index, level in enumerate(levels)}
    predecessor_masks = {
        bit[level]: sum({bit[a] for a, b in pairs if b == level}) for level in levels
    }
    prefix_counts = Counter({0: 1})  # keyed by the bit mask of the levels in the prefix
    for _ in levels:
        extended_counts: Counter[int] = Counter()
        for prefix, count in prefix_counts.items():
            for level, predecessors in predecessor_masks.items():
                if not prefix & level and prefix & predecessors == predecessors:
                    extended_counts[prefix | level] += count
        prefix_counts = extended_counts
        if len(prefix_counts) > _MAX_PARTIAL_RANKINGS:
            return None
    return sum(prefix_counts.values()) / math.factorial(len(levels))


@dataclass(frozen=True, eq=False)
class EquivalenceRegion(Region):
    """A term's effects, `coding` @ x, differ pairwise by less than `bound`.

    A single slope is compared with 0.
    """

    coding: Array
    bound: float

    @classmethod
    def from_term(
        cls, label: str, bound: float, analysis: TermAnalysis, index: int
    ) -> EquivalenceRegion:
        fixed_terms = find_fixed_terms(analysis, index)
        term_index = find_term_index(str(label), analysis.terms)
        if term_index not in fixed_terms:
            fixed_labels = [analysis.term_labels[term] for term in fixed_terms]
            raise build_unknown_name_error(label, fixed_labels, "fixed term of this model:")
        effects = analysis.build_term_effects(term_index)
        null_space = NullSpace.from_models([Model(analysis, index)])
        is_estimable = null_space.find_estimable_effects(effects.term, len(effects))
        check_estimable(is_estimable.all(keepdims=True), [f"the effects of {label}"])
        coding = effects.compute_values(np.eye(effects.coefficient_count)[None])
        if len(coding) == 1:
            coding = np.vstack([coding, 0 * coding])
        return cls(
            f"{analysis.term_labels[term_index]} within ±{bound:g}", [term_index], coding, bound
        )

    @override
    def contains(self, x: Array) -> Mask:
        return np.asarray(np.ptp(self.coding @ x, axis=0) < self.bound)

    @override
    def build_polytope(self) -> Polytope | None:
        if len(self.coding) > _MAX_EQUIVALENT_EFFECTS:
            return None
        first, second = np.array(list(permutations(range(len(self.coding)), 2))).T
        differences = self.coding[first] - self.coding[second]
        # In an interaction with a two-level factor, several cells have the same effect.
        distinct = np.unique(differences.round(12) + 0.0, axis=0)
        distinct = distinct[distinct.any(axis=1)]
        return Polytope(distinct, np.full(len(distinct), -self.bound))
