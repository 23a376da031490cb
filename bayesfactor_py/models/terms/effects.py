"""Convert a term's coefficients to effects, one for each of its levels or cells."""

import math
from dataclasses import dataclass

import numpy as np

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.coding import FactorCoding, build_codings
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import find_representatives


@dataclass(frozen=True, eq=False)
class TermEffects:
    """A term's effects, indexed by group and then by cell, with the last factor varying fastest.

    Attributes
    ----------
    groups : dict of ndarray, shape (groups,)
        The level of each random factor in each group. It is empty for a fixed term.
    codings : list of Coding
        The codings of the term's fixed factors.
    """

    term: Term
    cells: DesignCells
    groups: dict[str, Ints]
    codings: list[FactorCoding]

    @classmethod
    def from_term(cls, term: Term, cells: DesignCells) -> TermEffects:
        random_names = sorted(cells.random.intersection(term))
        group_cells = find_representatives(*cells.get_group_codes(random_names))
        groups = {name: cells.factors[name].codes[group_cells] for name in random_names}
        fixed_names = [name for name in term if name not in random_names]
        return cls(term, cells, groups, build_codings(fixed_names, cells.factors, ()))

    @property
    def group_count(self) -> int:
        return max(map(len, self.groups.values()), default=1)

    @property
    def cell_count(self) -> int:
        """The number of effects in each group."""
        return math.prod(len(coding.matrix) for coding in self.codings)

    @property
    def coefficient_count(self) -> int:
        """The number of coefficients in each group."""
        return math.prod(coding.matrix.shape[1] for coding in self.codings)

    @property
    def covariates(self) -> list[str]:
        return [name for name in self.term if name in self.cells.covariates]

    @property
    def covariate_scale(self) -> float:
        """The divisor that converts a slope per SD of the covariates to their original units."""
        return float(math.prod(self.cells.covariate_sd[name] for name in self.covariates))

    def __len__(self) -> int:
        return self.group_count * self.cell_count

    def compute_level_codes(self) -> dict[str, Ints]:
        """Compute the level code of each factor in each effect."""
        shape = [self.group_count, *(len(coding.matrix) for coding in self.codings)]
        axis_indices = np.indices(shape).reshape(len(shape), -1)
        tables = [self.groups, *(coding.levels for coding in self.codings)]
        return {
            name: levels[indices]
            for table, indices in zip(tables, axis_indices, strict=True)
            for name, levels in table.items()
        }

    def compute_order(self) -> Ints:
        """Compute the permutation to R's order, in which the term's first factor varies slowest."""
        codes = self.compute_level_codes()
        keys = [codes[name] for name in reversed(self.term) if name in codes]
        return np.lexsort(keys) if keys else np.zeros(1, np.intp)

    def build_cell_labels(self) -> list[tuple[str, ...]]:
        """List each effect's levels, in R's order. A covariate's label is its name."""
        order = self.compute_order()
        labels: dict[str, np.ndarray | list[str]] = {
            name: np.array(self.cells.factors[name].levels, object)[codes[order]]
            for name, codes in self.compute_level_codes().items()
        }
        labels |= {name: [name] * len(order) for name in self.covariates}
        return list(zip(*(labels[name] for name in self.term), strict=True))

    def format_names(self) -> list[str]:
        """Format R's name for each effect, such as "a:d-old.&.1". R omits leading covariates."""
        start = next((i for i, name in enumerate(self.term) if name in self.cells.factors), -1)
        prefix = ":".join(self.term)
        return [f"{prefix}-{'.&.'.join(cell[start:])}" for cell in self.build_cell_labels()]

    def compute_values(self, coefficients: Array) -> Array:
        """Map `coefficients` (groups, columns, n) to (effects, n). Slopes are per covariate SD."""
        values = coefficients
        leading_size = len(coefficients)
        for coding in self.codings:
            values = coding.matrix @ values.reshape(leading_size, coding.matrix.shape[1], -1)
            leading_size *= len(coding.matrix)
        return values.reshape(-1, coefficients.shape[-1])
