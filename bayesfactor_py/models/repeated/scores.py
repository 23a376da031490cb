"""The columns of a subject's scores: an indicator for each within-subject cell, then any slopes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from bayesfactor_py.design.cells import DesignCells, weight_rows
from bayesfactor_py.design.coding import build_term_columns
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.numerics.arrays import Array, Ints


@dataclass(frozen=True, eq=False)
class SubjectScores:
    """The m scores of `subject`: T cells of `factors`, and the columns of its covariate slopes.

    `parts` has, for each random term of `subject`, its variables other than the subject's.
    """

    cells: DesignCells
    subject: Term
    factors: Term
    parts: dict[int, Term]

    @property
    def _level_counts(self) -> list[int]:
        return [len(self.cells.factors[name].levels) for name in self.factors]

    @property
    def cell_count(self) -> int:
        return math.prod(self._level_counts)

    def find_cell_indices(self, codes: dict[str, Ints]) -> Ints:
        """Return the index among the T cells of each combination of the factors' level `codes`."""
        by_factor = [codes[name] for name in self.factors]
        return np.asarray(np.ravel_multi_index(by_factor, self._level_counts))

    def build_contrasts(self, names: Sequence[str]) -> Array:
        """Return the columns (T, p) of the term `names` over the cells; ones if it is empty."""
        codes = np.indices(self._level_counts).reshape(len(self.factors), -1)
        factors: dict[str, Factor] = {
            name: replace(self.cells.factors[name], codes=column)
            for name, column in zip(self.factors, codes, strict=True)
        }
        return build_term_columns(names, factors, {}, (), self.cell_count)

    @cached_property
    def _slope_columns(self) -> dict[Term, Array]:
        return {
            part: self.cells.build_columns(part, self.subject)
            for part in self.parts.values()
            if not set(part) <= set(self.factors)
        }

    def build_columns(self) -> Array:
        """Return the scores' design columns, shape (design cells, m)."""
        codes = {name: self.cells.factors[name].codes for name in self.factors}
        indicators = np.eye(self.cell_count)[self.find_cell_indices(codes)]
        indicators = weight_rows(indicators, self.cells.unit_sds.get(self.subject))
        return np.hstack([indicators, *self._slope_columns.values()])

    def _build_maps(self, parts: Iterable[Term]) -> list[Array]:
        """Return the map (columns, m) from the scores to the coefficients of each of `parts`."""
        widths = [columns.shape[1] for columns in self._slope_columns.values()]
        identity = np.eye(self.cell_count + sum(widths))
        cell_rows, *slope_rows = np.split(identity, np.cumsum([self.cell_count, *widths]))
        slope_maps = dict(zip(self._slope_columns, slope_rows, strict=False))
        return [
            slope_maps[part]
            if part in slope_maps
            else np.linalg.pinv(self.build_contrasts(part)) @ cell_rows
            for part in parts
        ]

    def build_part_maps(self) -> dict[Term, Array]:
        """Return `_build_maps` for every error stratum. Their rows are orthogonal."""
        sizes = range(len(self.factors) + 1)
        parts = [names for size in sizes for names in combinations(self.factors, size)]
        parts += self._slope_columns
        return dict(zip(parts, self._build_maps(parts), strict=True))

    def build_term_maps(self) -> dict[int, Array]:
        """Return `_build_maps` for each of the subject's terms."""
        return dict(zip(self.parts, self._build_maps(self.parts.values()), strict=True))

    def build_strata(self) -> tuple[Array, Ints]:
        """Return an orthonormal basis (m, m), and the error stratum of each of its columns."""
        maps = list(self.build_part_maps().values())
        basis = np.vstack(maps).T
        return basis / np.linalg.norm(basis, axis=0), np.repeat(range(len(maps)), [*map(len, maps)])
