"""The design columns of a term: the row-wise Kronecker product of its variables' codings."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesfactor_py.design.factor import Factor
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import combine_codes


@dataclass(frozen=True, slots=True)
class NestedFactor(Factor):
    """A fixed factor whose effects sum to zero within each cell of its `parents`."""

    parents: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class FactorCoding:
    """The coding matrix of one factor, or of nested factors together with their parents.

    Attributes
    ----------
    levels : dict of ndarray, shape (k,)
        Each factor's level in each of the coding's k cells.
    matrix : ndarray, shape (k, columns)
    row_to_cell : ndarray, shape (rows,)
    """

    levels: dict[str, Ints]
    matrix: Array
    row_to_cell: Ints


def build_sum_to_zero_basis(level_count: int) -> Array:
    """Build the orthonormal Helmert contrasts, shape (level_count, level_count − 1)."""
    return np.asarray(linalg.helmert(level_count).T)


def compute_kronecker_product(matrices: Iterable[Array]) -> Array:
    """Compute the coding of crossed factors as the Kronecker product of their `matrices`."""
    product: Array = np.ones((1, 1))
    for matrix in matrices:
        product = np.kron(product, matrix).astype(float)
    return product


def find_nested_factors(
    names: Sequence[str], factors: Mapping[str, Factor]
) -> tuple[list[str], list[str]]:
    """Return the parents of the nested factors in `names`, and the innermost nested factors."""
    parents: dict[str, None] = {}
    nested = []
    for name in names:
        factor = factors.get(name)
        if isinstance(factor, NestedFactor):
            parents |= dict.fromkeys(factor.parents)
            nested.append(name)
    return list(parents), [name for name in nested if name not in parents]


def build_codings(
    names: Sequence[str], factors: Mapping[str, Factor], random: Collection[str]
) -> list[FactorCoding]:
    """Build the codings of a term's factors in order: indicators if random, else sum-to-zero."""
    parents, nested = find_nested_factors(names, factors)
    result = [_build_nested_coding(parents, nested, factors)] if nested else []
    for name in names:
        if name in factors and name not in parents + nested:
            level_count = len(factors[name].levels)
            matrix = np.eye(level_count) if name in random else build_sum_to_zero_basis(level_count)
            result.append(FactorCoding({name: np.arange(level_count)}, matrix, factors[name].codes))
    return result


def _build_nested_coding(
    parents: list[str], nested: list[str], factors: Mapping[str, Factor]
) -> FactorCoding:
    """Build a block-diagonal sum-to-zero coding of the levels observed in each parent cell."""
    codes = np.array([factors[name].codes for name in parents + nested])
    parent_codes, parent_count = combine_codes(codes[: len(parents)], codes.shape[1])
    blocks: list[Array] = []
    cell_levels = []
    row_to_cell = np.empty(codes.shape[1], np.intp)
    for in_parent in (parent_codes == code for code in range(parent_count)):
        observed_levels, level_indices = zip(
            *(np.unique(row, return_inverse=True) for row in codes[:, in_parent]), strict=True
        )
        shape = [len(levels) for levels in observed_levels]
        row_to_cell[in_parent] = sum(len(block) for block in blocks) + np.ravel_multi_index(
            level_indices, shape
        )
        cell_levels.append(
            np.reshape(np.meshgrid(*observed_levels, indexing="ij"), (len(codes), -1))
        )
        blocks.append(
            compute_kronecker_product(map(build_sum_to_zero_basis, shape[len(parents) :]))
        )
    levels = dict(zip(parents + nested, np.hstack(cell_levels), strict=True))
    return FactorCoding(levels, linalg.block_diag(*blocks), row_to_cell)


def count_columns(
    names: Sequence[str], factors: Mapping[str, Factor], random: Collection[str]
) -> int:
    """Count the design columns of the term `names`, without building them."""
    parents, nested = find_nested_factors(names, factors)
    counts = [_build_nested_coding(parents, nested, factors).matrix.shape[1]] if nested else []
    for name in names:
        if name in factors and name not in parents + nested:
            level_count = len(factors[name].levels)
            counts.append(level_count if name in random else level_count - 1)
    return math.prod(counts)


def build_term_columns(
    names: Sequence[str],
    factors: Mapping[str, Factor],
    covariates: Mapping[str, Array],
    random: Collection[str],
    row_count: int,
) -> Array:
    """Build a term's columns, shape (row_count, columns); its last factor varies fastest."""
    columns = np.ones((row_count, 1))
    for name in names:
        if name not in factors:
            columns = columns * covariates[name][:, None]
    for coding in build_codings(names, factors, random):
        values = coding.matrix[coding.row_to_cell]
        columns = (columns[:, :, None] * values[:, None]).reshape(row_count, -1)
    return columns
