"""Parse contrast weights from the formats that the public API accepts."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesfactor_py import options
from bayesfactor_py.design.containers import is_column, read_column
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.errors import BayesFactorError, build_unknown_name_error
from bayesfactor_py.estimates.contrast_sets import BY_LEVEL_HINT, build_contrast_set
from bayesfactor_py.formatting import join_truncated
from bayesfactor_py.numerics.arrays import Array

_MAX_LEVELS_SHOWN = 12
_ZERO_TOLERANCE = 1e-12  # relative to the largest weight


def build_named_contrasts(
    weights: Any, cells: list[str], factors: Mapping[str, Factor]
) -> tuple[list[str], Any]:
    """Return names and a matrix (contrasts, cells); all pairwise ones if `weights` is None."""
    if weights is not None:
        return _parse_contrasts(weights, cells, factors)
    pairs = list(combinations(range(len(cells)), 2))
    names = [f"{cells[first]} - {cells[second]}" for first, second in pairs]
    return names, build_difference_matrix(pairs, len(cells))


def build_difference_matrix(pairs: Sequence[tuple[int, int]], cell_count: int) -> sparse.csr_array:
    """Build the weights of each pair's first cell minus its second."""
    signs = np.tile([1.0, -1.0], len(pairs))
    row_starts = 2 * np.arange(len(pairs) + 1)
    return sparse.csr_array(
        (signs, np.array(pairs, int).ravel(), row_starts), (len(pairs), cell_count)
    )


def format_weights(weights: Array, cells: Sequence[str]) -> str:
    """Format `weights` as text such as "low: -0.707, medium: 0, high: 0.707".

    Cells of several factors have colons in their names and are many, so they are written as
    "old:1 = -1", and those of weight 0 are omitted.
    """
    rounded = np.where(np.abs(weights) < _ZERO_TOLERANCE * np.abs(weights).max(), 0.0, weights)
    pairs = zip(cells, rounded.tolist(), strict=True)
    if all(":" in cell for cell in cells) and rounded.any():
        return ", ".join(f"{cell} = {weight:.3g}" for cell, weight in pairs if weight)
    return ", ".join(f"{cell}: {weight:.3g}" for cell, weight in pairs)


def _parse_contrasts(
    weights: Any, cells: list[str], factors: Mapping[str, Factor]
) -> tuple[list[str], Array]:
    """Parse `weights`: a list, a dict by level, or a dict of several of these by name."""
    weights = _convert_series(weights)
    if _is_product(weights, factors):
        return _multiply_contrasts({clean_label(k): v for k, v in weights.items()}, cells, factors)
    candidates = [weights] if isinstance(weights, str) else weights
    if (
        isinstance(candidates, list | tuple)
        and candidates
        and all(isinstance(w, str) for w in candidates)
    ):
        weights = {name: name for name in candidates}
    is_multiple = isinstance(weights, Mapping) and any(
        isinstance(contrast, Mapping | str) or np.ndim(contrast) for contrast in weights.values()
    )
    weights_by_name = weights if is_multiple else {"contrast": weights}
    rows: dict[str, Array] = {}
    for name, contrast in weights_by_name.items():
        if isinstance(contrast, str):
            members = build_contrast_set(contrast, cells, factors)
            rows |= {str(name): members[contrast]} if contrast in members else members
        else:
            rows[str(name)] = _parse_contrast(_convert_series(contrast), cells, factors)
    return list(rows), np.array(list(rows.values()))


def _is_product(weights: Any, factors: Mapping[str, Factor]) -> bool:
    """Return whether `weights` gives each of several factors its own contrasts."""
    is_by_factor = isinstance(weights, Mapping) and set(map(clean_label, weights)) == set(factors)
    return is_by_factor and len(factors) > 1


def _multiply_contrasts(
    weights: Mapping[str, Any], cells: list[str], factors: Mapping[str, Factor]
) -> tuple[list[str], Array]:
    """Build the product of each combination of the factors' own contrasts."""
    if len(cells) != math.prod(len(factor.levels) for factor in factors.values()):
        raise BayesFactorError(f"A product of contrasts needs crossed factors; {BY_LEVEL_HINT}.")
    names, matrices = [], []
    for name, factor in factors.items():
        own_names, matrix = _parse_contrasts(weights[name], list(factor.levels), {name: factor})
        if own_names == ["contrast"]:
            is_difference = sorted(matrix[0][matrix[0] != 0]) == [-1, 1]
            levels = [factor.levels[index] for index in (matrix.argmax(), matrix.argmin())]
            own_names = [" - ".join(levels) if is_difference else name]
        names.append(own_names)
        matrices.append(matrix)
    labels = [" × ".join(f"({n})" if " - " in n else n for n in row) for row in product(*names)]
    return labels, reduce(np.kron, matrices)


def _convert_series(weights: Any) -> Any:
    """Convert a Series to a dict by label, or to a list if it has the default index."""
    if not is_column(weights):
        return weights
    column = read_column(weights)
    return column.tolist() if column.index.equals(pd.RangeIndex(len(column))) else column.to_dict()


def _parse_contrast(contrast: Any, cells: list[str], factors: Mapping[str, Factor]) -> Array:
    if not isinstance(contrast, Mapping):
        if np.size(contrast) != len(cells):
            raise BayesFactorError(
                f"Give a weight for each of the {len(cells)} levels: "
                f"{join_truncated(cells, _MAX_LEVELS_SHOWN)}."
            )
        for name, factor in factors.items():
            if len(factor.levels) > 2:  # with two levels, order only sets the displayed sign
                factor.require_order(name, "A list of weights", BY_LEVEL_HINT)
        contrast = dict(zip(cells, np.ravel(contrast).tolist(), strict=True))
    weights = np.zeros(len(cells))
    for key, weight in contrast.items():
        cell = ":".join(map(clean_label, key if isinstance(key, tuple) else [key]))
        if cell not in cells:
            raise build_unknown_name_error(cell, cells, "level")
        weights[cells.index(cell)] = options.validate_number(weight, f"The weight of {cell!r}")
    return weights
