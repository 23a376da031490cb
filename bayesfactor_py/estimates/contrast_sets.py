"""Contrasts of one factor that have conventional names, such as "linear" or "helmert"."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.numerics.arrays import Array

BY_LEVEL_HINT = "give the weights as a dict by level"
POLYNOMIAL_DEGREES = frozendict({"linear": 1, "quadratic": 2, "cubic": 3})

_SET_NAMES = (*POLYNOMIAL_DEGREES, "pairwise", "treatment", "successive", "helmert")
_ALIASES = {"reference": "treatment", "consecutive": "successive", "repeated": "successive"}


def build_contrast_set(
    name: str, cells: list[str], factors: Mapping[str, Factor]
) -> dict[str, Array]:
    """Return the weights (cells,) of each contrast in the set `name`, by its label."""
    name = options.validate_choice(
        _ALIASES.get(name.lower(), name.lower()), _SET_NAMES, "A named contrast"
    )
    unit = np.eye(len(cells))
    if name == "pairwise":
        pairs = combinations(range(len(cells)), 2)
        return {f"{cells[i]} - {cells[j]}": unit[i] - unit[j] for i, j in pairs}
    (factor_name, factor), *other_factors = factors.items()
    if other_factors:
        raise BayesFactorError(
            f"A {name} contrast runs along one factor, but by names {len(factors)}. Name the "
            f"others in within, give each its own contrast as in {{{factor_name!r}: {name!r}, "
            f"{other_factors[0][0]!r}: 'pairwise'}}, or {BY_LEVEL_HINT}."
        )
    if name == "treatment":
        base = cells.index(factor.reference) if factor.reference in cells else 0
        others = (index for index in range(len(cells)) if index != base)
        return {f"{cells[i]} - {cells[base]}": unit[i] - unit[base] for i in others}
    if name in POLYNOMIAL_DEGREES or len(cells) > 2:
        factor.require_order(factor_name, f"A {name} contrast", BY_LEVEL_HINT)
    if name in POLYNOMIAL_DEGREES:
        return {name: _build_polynomial_contrast(name, cells)}
    later = range(1, len(cells))
    if name == "successive":
        return {f"{cells[i]} - {cells[i - 1]}": unit[i] - unit[i - 1] for i in later}
    earlier = [cells[0], *(f"mean({', '.join(cells[:i])})" for i in later[1:])]
    return {f"{cells[i]} - {earlier[i - 1]}": unit[i] - unit[:i].mean(axis=0) for i in later}


def _build_polynomial_contrast(name: str, cells: list[str]) -> Array:
    """Build a unit-norm contrast. Numeric levels keep their spacing; others are equally spaced."""
    degree = POLYNOMIAL_DEGREES[name]
    if len(cells) <= degree:
        raise BayesFactorError(f"A {name} contrast needs {degree + 1} levels, not {len(cells)}.")
    scores = pd.to_numeric(pd.Series(cells), errors="coerce").to_numpy(float)
    if not np.isfinite(scores).all():
        scores = np.arange(float(len(cells)))
    powers = np.vander((scores - scores.mean()) / scores.std(), degree + 1, increasing=True)
    basis, r_factor = np.linalg.qr(powers)
    return np.asarray(basis[:, -1] * np.sign(r_factor[-1, -1]))
