"""The linear predictor at chosen levels and covariate values, for any draw of any model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.variance_classes import VarianceClasses
from bayesfactor_py.errors import DataError
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.models.covariance.structure import CovarianceStructure
from bayesfactor_py.models.families.base import Family
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.effects import TermEffects
from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.codes import combine_codes, find_representatives

_UNKNOWN_INDEX = -1
_JITTER = 1e-10  # relative; makes the covariance of an excluded term factorisable


class ReferenceGrid(NamedTuple):
    """The factor levels and covariate values at which to predict.

    An omitted fixed factor is averaged over, an omitted random factor takes its average level, and
    an omitted covariate takes its mean. Without an `offset`, a count has one unit of exposure.
    """

    row_count: int
    factors: Mapping[str, Factor]
    covariates: Mapping[str, Array]
    offset: Array | None = None

    def add_offset(self, predictor: Array, rows: slice) -> Array:
        """Add any offset to the linear `predictor` (rows, draws) at `rows`."""
        return predictor if self.offset is None else predictor + self.offset[rows, None]


class GridGroups(NamedTuple):
    """The groups of one random unit in a grid. A label in two variance classes is two groups."""

    codes: Ints  # (rows,)
    fitted_indices: Ints  # each group's index among the fitted groups, or _UNKNOWN_INDEX
    classes: GridClasses  # with a row for each group
    row_sds: Array | None = None  # (rows,): the relative SD of a new group; 1 for a fitted one

    @property
    def is_new(self) -> Mask:
        return np.asarray(self.fitted_indices == _UNKNOWN_INDEX)

    def scale_effects(self, effects: Array, rows: slice) -> Array:
        """Multiply the `effects` (rows, draws) of new groups by their relative SDs."""
        return effects if self.row_sds is None else effects * self.row_sds[rows, None]


class _EffectLookup(NamedTuple):
    """The index of one term's effect at each row of a grid."""

    effects: TermEffects
    groups: GridGroups
    effect_indices: Ints  # (rows,), among the effects of those groups
    multiplier: Array  # (rows,): the product of the term's standardised covariates


@dataclass(frozen=True, eq=False)
class GridPredictor:
    """The terms of one analysis, looked up at the rows of a grid."""

    row_count: int
    lookups: dict[int, _EffectLookup]

    @classmethod
    def from_terms(
        cls,
        terms: Sequence[Term],
        cells: DesignCells,
        grid: ReferenceGrid,
        covariance: CovarianceStructure = CovarianceStructure(),  # noqa: B008 (it is immutable)
        unit_sds: Mapping[Term, Array] = frozendict(),
    ) -> GridPredictor:
        """`unit_sds` has, by unit, the relative SD of a new group at each row of `grid`."""
        codes = recode_grid_factors(cells, grid)
        classes = GridClasses.from_grid(covariance.variance_factors, cells, grid)
        one_class = GridClasses(np.ones((grid.row_count, 1)))
        lookups = {}
        for index, term in enumerate(terms):
            if all(name in codes or name in grid.covariates for name in term):
                effects = TermEffects.from_term(term, cells)
                has_classes = effects.groups and effects.groups.keys() == set(covariance.subject)
                groups = _find_groups(effects, codes, classes if has_classes else one_class)
                if (sds := unit_sds.get(tuple(effects.groups))) is not None:
                    groups = groups._replace(row_sds=np.where(groups.is_new[groups.codes], sds, 1))
                lookups[index] = _build_lookup(effects, groups, codes, grid)
        return cls(grid.row_count, lookups)

    @property
    def needs_random_effects(self) -> bool:
        return any(lookup.effects.groups for lookup in self.lookups.values())

    @property
    def effect_count(self) -> int:
        """The number of values that `compute_effects` returns for each draw."""
        return sum(
            len(lookup.groups.fitted_indices) * lookup.effects.cell_count
            for lookup in self.lookups.values()
        )

    def select_groups(self, draws: TermDraws, rng: np.random.Generator) -> TermDraws:
        """Select the coefficients of the grid's groups, sampling new groups from the population.

        Each block of correlated terms has its own random stream, so adding groups does not change
        earlier groups' draws. Of the covariances, only the residual's is kept.
        """
        terms = sorted(self.lookups.keys() & draws.coefficients.keys())
        coefficients = {
            term: draws.coefficients[term][self.lookups[term].groups.fitted_indices]
            for term in terms
        }
        block_by_term = {term: block for block in draws.covariances for term in block}
        sampled: dict[int, Array] = {}
        for term in terms:
            groups = self.lookups[term].groups
            if not groups.is_new.any():
                continue
            if term not in sampled:
                block = block_by_term.get(term, (term,))
                classes = GridClasses(groups.classes.weights[groups.is_new])
                sampled |= _sample_new_groups(block, classes, draws, rng.spawn(1)[0])
            coefficients[term][groups.is_new] = sampled[term]
        residual = {key: values for key, values in draws.covariances.items() if not key}
        return replace(draws, coefficients=coefficients, covariances=residual)

    def compute_effects(self, selected: TermDraws) -> dict[int, Array]:
        """Compute each term's effects (effects, n) from the output of `select_groups`."""
        term_indices = sorted(self.lookups.keys() & selected.coefficients.keys())
        return {
            term: self.lookups[term].effects.compute_values(selected.coefficients[term])
            for term in term_indices
        }

    def compute_deviation(
        self, effects: Mapping[int, Array], draw_count: int, rows: slice
    ) -> Array:
        """Compute the linear predictor minus the intercept at `rows`, shape (rows, draw_count)."""
        total = np.zeros((len(range(self.row_count)[rows]), draw_count))
        for term, values in effects.items():
            lookup = self.lookups[term]
            contribution = values[lookup.effect_indices[rows]]
            if lookup.effects.covariates:
                contribution *= lookup.multiplier[rows, None]
            total += lookup.groups.scale_effects(contribution, rows)
        return total


@dataclass(frozen=True, eq=False)
class GridClasses:
    """The probability of each variance class at each row of a grid, `weights` (rows, classes).

    A row is in the class that has its levels. If the grid omits a variance factor, the classes that
    match the other factors have equal weight. If none matches, as in an empty cell, all do.
    """

    weights: Array

    @classmethod
    def from_grid(cls, variance_factors: Term, cells: DesignCells, grid: ReferenceGrid) -> Self:
        classes = VarianceClasses.from_factors(cells, variance_factors)
        is_match = np.ones((grid.row_count, len(classes)), bool)
        for name in classes.levels.keys() & grid.factors.keys():
            codes = _recode_factor(grid.factors[name], cells.factors[name].levels)
            is_match &= codes[:, None] == classes.levels[name]
        is_match[~is_match.any(axis=1)] = True
        return cls(is_match / is_match.sum(axis=1, keepdims=True))

    def take_rows(self, rows: slice) -> GridClasses:
        return GridClasses(self.weights[rows])

    def sample_indices(self, draw_count: int, rng: np.random.Generator) -> Ints:
        """Return each row's class index in each draw, shape (rows, draw_count)."""
        uniform = rng.random((len(self.weights), draw_count))
        indices = np.zeros(uniform.shape, np.intp)
        for cumulative in self.weights.cumsum(axis=1).T[:-1]:
            indices += cumulative[:, None] <= uniform
        return indices

    def compute_expectation(
        self, compute: Callable[[Array, TermDraws], Array], predictor: Array, draws: TermDraws
    ) -> Array:
        """Average `compute(predictor, draws of one class)` over the classes of each row."""
        if self.weights.shape[1] == 1:
            return compute(predictor, draws)
        total = np.empty(0)
        for index in range(self.weights.shape[1]):
            rows = np.flatnonzero(self.weights[:, index])
            values = compute(predictor[rows], draws.select_class(index))
            if not index:
                total = np.zeros((len(predictor), *values.shape[1:]))
            total[rows] += (values.T * self.weights[rows, index]).T
        return total

    def sample_responses(
        self, family: Family, predictor: Array, draws: TermDraws, rng: np.random.Generator
    ) -> Array:
        """Draw a response for each entry of `predictor` (rows, draws), with its class's noise."""
        if self.weights.shape[1] == 1:
            return family.sample_response(predictor, draws, rng)
        indices = self.sample_indices(len(draws), rng)
        responses = np.empty(predictor.shape)
        for index, weights in enumerate(self.weights.T):
            rows = np.flatnonzero(weights)
            values = family.sample_response(predictor[rows], draws.select_class(index), rng)
            responses[rows] = np.where(indices[rows] == index, values, responses[rows])
        return responses


def _sample_new_groups(
    block: tuple[int, ...], classes: GridClasses, draws: TermDraws, rng: np.random.Generator
) -> dict[int, Array]:
    """Sample the coefficients of the terms `block` jointly, for each row of `classes`."""
    widths = [draws.coefficients[term].shape[1] for term in block]
    normal = rng.standard_normal((len(classes.weights), sum(widths), len(draws)))
    if block not in draws.covariances:
        return {term: draws.sigma * np.sqrt(draws.g[term]) * normal for term in block}
    covariances = draws.covariances[block]
    indices = classes.sample_indices(len(draws), rng.spawn(1)[0]) % len(covariances)
    identity = np.eye(sum(widths))
    values = np.zeros_like(normal)
    for index in np.unique(indices):
        covariance = covariances[index].T
        jitter = identity * (_JITTER * covariance + np.finfo(float).tiny)
        correlated = (np.linalg.cholesky(covariance + jitter) @ normal.swapaxes(0, 2)).T
        values += (indices == index)[:, None] * correlated
    by_term = np.split(draws.sigma * values, np.cumsum(widths)[:-1], axis=1)
    return dict(zip(block, by_term, strict=True))


def recode_grid_factors(cells: DesignCells, grid: ReferenceGrid) -> dict[str, Ints]:
    """Return the codes of the grid's factors, as indices into the levels of `cells`."""
    return {
        name: _recode_factor(factor, cells.factors[name].levels)
        for name, factor in grid.factors.items()
        if name in cells.factors
    }


def _recode_factor(factor: Factor, known_levels: Sequence[str]) -> Ints:
    """Recode `factor` as indices into `known_levels`; new levels are numbered after them."""
    code = pd.Index(known_levels).get_indexer(factor.levels)
    is_new = code < 0
    code[is_new] = len(known_levels) + np.arange(is_new.sum())
    return np.asarray(code[factor.codes])


def _find_groups(
    effects: TermEffects, codes: Mapping[str, Ints], classes: GridClasses
) -> GridGroups:
    row_count, class_count = classes.weights.shape
    keys = [codes[name] for name in effects.groups]
    if class_count > 1:
        keys += [classes.weights.argmax(axis=1), np.count_nonzero(classes.weights, axis=1)]
    group_codes, group_count = combine_codes(keys, row_count)
    rows = find_representatives(group_codes, group_count)
    fitted_indices = _find_combination_indices(effects.groups, codes, row_count)[rows]
    return GridGroups(group_codes, fitted_indices, GridClasses(classes.weights[rows]))


def _build_lookup(
    effects: TermEffects, groups: GridGroups, codes: Mapping[str, Ints], grid: ReferenceGrid
) -> _EffectLookup:
    cells = effects.cells
    effect_indices = groups.codes
    for coding in effects.codings:
        cell_indices = _find_combination_indices(coding.levels, codes, grid.row_count)
        if (cell_indices == _UNKNOWN_INDEX).any():
            row = int(cell_indices.argmin())
            cell_text = ", ".join(
                f"{n} = {cells.factors[n].levels[codes[n][row]]}" for n in coding.levels
            )
            raise DataError(f"These factors are nested, and there is no cell with {cell_text}.")
        effect_indices = effect_indices * len(coding.matrix) + cell_indices
    multiplier = np.ones(grid.row_count)
    for name in effects.covariates:
        multiplier *= (
            grid.covariates[name] - cells.get_slope_origin(name, effects.groups)
        ) / cells.covariate_sd[name]
    return _EffectLookup(effects, groups, effect_indices, multiplier)


def _find_combination_indices(
    known_codes: Mapping[str, Ints], codes: Mapping[str, Ints], row_count: int
) -> Ints:
    """Find the index of each row's combination of levels among those in `known_codes`."""
    known_count = max(map(len, known_codes.values()), default=1)
    key, key_count = combine_codes(
        (np.r_[known_codes[name], codes[name]] for name in known_codes), known_count + row_count
    )
    index_by_key = np.full(key_count, _UNKNOWN_INDEX)
    index_by_key[key[:known_count]] = np.arange(known_count)
    return index_by_key[key[known_count:]]
