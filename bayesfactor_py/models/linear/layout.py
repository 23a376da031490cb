"""Arrange a design's columns so that its many-levelled factors can be eliminated cheaply."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.coding import count_columns, find_nested_factors
from bayesfactor_py.formula.terms import Term, classify_term, format_term_label
from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.codes import is_nested
from bayesfactor_py.numerics.memory import require_memory

INTERCEPT = -1
"""The term index of the intercept's column."""

_MAX_DENSE_COLUMNS = 32  # a grouping with at most this many columns is dense, unless it is crossed
_MAX_FIXED_COLUMNS = 4  # a raw design matrix marks no term as random, so any wider term may be

_GroupingKey = tuple[str, ...]  # the factors whose combinations are a grouping's groups


@dataclass(frozen=True, eq=False)
class Grouping:
    """Terms that have their own m columns in each group, such as a subject's mean and slopes.

    A fixed factor with many levels is one too. It is coded by indicators, and the likelihood
    then restores its sum-to-zero constraint.
    """

    factors: _GroupingKey
    codes: Ints  # (cells,)
    group_count: int
    values: Array  # (cells, m)
    term: Ints  # (m,)
    sums_to_zero: bool


@dataclass(frozen=True, eq=False)
class Layout:
    """The design columns of every term of an analysis, one row per cell.

    Attributes
    ----------
    cell_of_row, precisions, row_precisions
        As in `DesignCells`.
    dense, dense_term : ndarray, shapes (cells, p) and (p,)
        The intercept and the terms that are stored as dense columns, and the term of each column.
    nested : tuple of Grouping
        Eliminated group by group, in order: each lies inside the next.
    crossed : tuple of Grouping
        Eliminated together, after a single nested grouping.
    is_covariate : ndarray, shape (terms,)
        The terms that share one g and the Zellner-Siow prior.
    column_counts : ndarray, shape (terms,)
        The number of coefficients of each term.
    competing_terms : ndarray, shape (terms,)
        The random terms, if they belong to more than one grouping.
    """

    labels: tuple[str, ...]
    cell_of_row: Ints
    precisions: Array
    row_precisions: Array | None
    dense: Array
    dense_term: Ints
    nested: tuple[Grouping, ...]
    crossed: tuple[Grouping, ...]
    is_covariate: Mask
    column_counts: Ints
    competing_terms: Mask

    @property
    def g_of_term(self) -> Ints:
        """The term whose g each term uses: its own, or the first covariate's."""
        terms = np.arange(len(self.labels))
        if self.is_covariate.any():
            terms[self.is_covariate] = self.is_covariate.argmax()
        return terms

    @classmethod
    def from_matrix(cls, matrix: Array, term: Ints, is_covariate: Mask) -> Layout:
        """Build a layout in which every column of the design `matrix` is dense."""
        row_count = len(matrix)
        columns = np.bincount(term)
        return cls(
            labels=tuple(f"group {index}" for index in range(len(is_covariate))),
            cell_of_row=np.arange(row_count),
            precisions=np.ones(row_count),
            row_precisions=None,
            dense=np.column_stack([np.ones(row_count), matrix]),
            dense_term=np.r_[INTERCEPT, term],
            nested=(),
            crossed=(),
            is_covariate=is_covariate,
            column_counts=columns,
            competing_terms=columns > _MAX_FIXED_COLUMNS,
        )


class LayoutRequirements(NamedTuple):
    """What a covariance structure needs of a layout. No fixed factor is then a grouping.

    Attributes
    ----------
    first : tuple of str
        The unit that must be the first grouping, if any.
    eliminated : sequence
        Units that must be groupings, however few their levels.
    has_one_parent : bool
        Whether every other grouping is eliminated as if it were crossed with the first.
    """

    first: _GroupingKey = ()
    eliminated: Sequence[_GroupingKey] = ()
    has_one_parent: bool = False


def build_layout(
    cells: DesignCells,
    terms: Sequence[Term],
    shares_g: Mask,
    *,
    allow_constraints: bool = True,
    requirements: LayoutRequirements | None = None,
) -> Layout:
    """Build the columns of the terms, after checking that they fit in memory.

    If `allow_constraints` is false, a fixed factor is a grouping only if it has no interactions.
    """
    random = cells.random
    kinds = np.array([classify_term(term, cells.covariates, random) for term in terms], str)
    columns = np.array([count_columns(term, cells.factors, random) for term in terms], float)
    members = _group_terms(cells, terms, random, kinds == "covariate")
    if requirements is not None:
        members = {key: indices for key, indices in members.items() if _is_random(key, random)}
    if not allow_constraints:
        members = {
            key: term_indices
            for key, term_indices in members.items()
            if _is_random(key, random) or [terms[t] for t in term_indices] == [key]
        }
    groups = {key: cells.get_group_codes(key) for key in members}

    def get_inner_variables(key: _GroupingKey, term_index: int) -> list[str]:
        """Return the variables of a term that define its columns within a group."""
        return [name for name in terms[term_index] if name not in key]

    width = {
        key: sum(
            count_columns(get_inner_variables(key, t), cells.factors, random) for t in term_indices
        )
        for key, term_indices in members.items()
    }
    nested, crossed = _choose_elimination_order(
        groups, width, random, requirements or LayoutRequirements()
    )
    grouped = {term_index for key in nested + crossed for term_index in members[key]}
    dense = [term_index for term_index in range(len(terms)) if term_index not in grouped]
    for key in nested + crossed:
        if _is_random(key, random):  # only the observed combinations of its factors are groups
            for term_index in members[key]:
                inner = get_inner_variables(key, term_index)
                columns[term_index] = groups[key][1] * count_columns(inner, cells.factors, random)
    _check_memory(
        len(cells), groups, width, nested=nested, crossed=crossed, dense=columns[dense].sum()
    )

    def build_grouping(key: _GroupingKey) -> Grouping:
        blocks = [
            cells.build_columns(get_inner_variables(key, term_index), key)
            for term_index in members[key]
        ]
        codes, size = groups[key]
        return Grouping(
            factors=key,
            codes=codes,
            group_count=size,
            values=np.hstack(blocks),
            term=np.repeat(members[key], [block.shape[1] for block in blocks]),
            sums_to_zero=not _is_random(key, random),
        )

    random_grouping_count = sum(_is_random(key, random) for key in members)
    return Layout(
        labels=tuple(map(format_term_label, terms)),
        cell_of_row=cells.row_to_cell,
        precisions=cells.precisions,
        row_precisions=cells.row_precisions,
        dense=np.hstack(
            [
                cells.build_columns(()),
                *(cells.build_columns(terms[term_index]) for term_index in dense),
            ]
        ),
        dense_term=np.repeat([INTERCEPT, *dense], [1, *columns[dense].astype(np.intp)]),
        nested=tuple(map(build_grouping, nested)),
        crossed=tuple(map(build_grouping, crossed)),
        is_covariate=shares_g,
        column_counts=columns.astype(np.intp),
        competing_terms=(kinds == "random") & (random_grouping_count > 1),
    )


def _is_random(key: _GroupingKey, random: Collection[str]) -> bool:
    return key[0] in random  # a key's factors are all random, or it is one fixed factor


def _group_terms(
    cells: DesignCells, terms: Sequence[Term], random: Collection[str], is_covariate: Mask
) -> dict[_GroupingKey, list[int]]:
    """Group term indices by candidate grouping: the random factors, or the largest fixed factor."""
    parents, nested = find_nested_factors(cells.fixed_factors, cells.factors)
    unnested_factors = [name for name in cells.fixed_factors if name not in parents + nested]
    levels = {name: len(cells.factors[name].levels) for name in unnested_factors}
    largest_factor = max(levels, key=levels.__getitem__, default=None)
    members = defaultdict(list)
    for term_index, term in enumerate(terms):
        key = tuple(sorted(name for name in term if name in random))
        if key:
            members[key].append(term_index)
        elif (
            largest_factor in term
            and levels[largest_factor] > _MAX_DENSE_COLUMNS
            and not is_covariate[term_index]
        ):
            members[(largest_factor,)].append(term_index)
    return members


def _choose_elimination_order(
    groups: dict[_GroupingKey, tuple[Ints, int]],
    width: dict[_GroupingKey, int],
    random: Collection[str],
    requirements: LayoutRequirements,
) -> tuple[list[_GroupingKey], list[_GroupingKey]]:
    """Return the nested chain with the most columns, and the random groupings that cross it."""
    group_count = {key: count for key, (_, count) in groups.items()}
    codes = {key: cell_codes for key, (cell_codes, _) in groups.items()}
    column_counts = {key: group_count[key] * width[key] for key in groups}
    finest_first = sorted(groups, key=lambda key: -group_count[key])
    large = [
        key
        for key in finest_first
        if column_counts[key] > _MAX_DENSE_COLUMNS or key in requirements.eliminated
    ]

    def build_chain(start: _GroupingKey) -> list[_GroupingKey]:
        chain = [start]
        for key in large:
            if key not in chain and is_nested(codes[chain[-1]], codes[key]):
                chain.append(key)
        return chain

    def find_crossed(chain: list[_GroupingKey]) -> list[_GroupingKey]:
        return [key for key in large if key not in chain and _is_random(key, random)]

    chains = [build_chain(key) for key in finest_first if requirements.first in (key, ())]
    nested = max(chains, key=lambda chain: sum(column_counts[key] for key in chain), default=[])
    # A crossed grouping links all the outer groups to each other.
    if find_crossed(nested) or requirements.has_one_parent:
        nested = nested[:1]
    if len(nested) != 1:
        return nested, []
    # With only one nested grouping, treat small random factors as crossed too, so that their g's
    # are leading axes.
    small = [key for key in finest_first if key not in large and _is_random(key, random)]
    small_crossed = [key for key in small if not is_nested(codes[nested[0]], codes[key])]
    return nested, find_crossed(nested) + small_crossed


def _check_memory(
    cell_count: int,
    groups: dict[_GroupingKey, tuple[Ints, int]],
    width: dict[_GroupingKey, int],
    *,
    nested: list[_GroupingKey],
    crossed: list[_GroupingKey],
    dense: float,
) -> None:
    """Raise `TooLargeError` if memory is insufficient. Each multiplier counts an array's copies."""
    group_count = {key: count for key, (_, count) in groups.items()}
    remaining_columns = dense + sum(group_count[key] * width[key] for key in crossed)
    grouped_columns = sum(width[key] for key in nested + crossed)
    design_floats = 4 * cell_count * (dense + grouped_columns)
    remainder_floats = 8 * remaining_columns**2
    between_floats = sum(
        3 * group_count[key] * width[key] * (width[key] + remaining_columns) for key in nested
    )
    parent_floats = sum(
        6 * group_count[key] * (remaining_columns + grouped_columns) ** 2 for key in nested[1:]
    )
    require_memory(
        design_floats + remainder_floats + between_floats + parent_floats,
        f"A design with {cell_count:,} cells and "
        f"{remaining_columns + grouped_columns:,.0f} columns to be solved together",
        "Name subjects and items in whichRandom, leave out the highest interactions or slopes, "
        "or use factors with fewer levels.",
    )
