"""Variance classes: the cells of between-subject factors, each with variances of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.slopes import find_innermost_units
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.numerics.arrays import Ints
from bayesfactor_py.numerics.codes import find_representatives


@dataclass(frozen=True, eq=False)
class VarianceClasses:
    """The class of each cell, and each class's level of the factors that define it."""

    codes: Ints  # (cells,)
    levels: dict[str, Ints]  # (classes,)
    labels: list[str]  # such as "old:female"

    @classmethod
    def from_factors(cls, cells: DesignCells, names: Sequence[str]) -> VarianceClasses:
        """Build the classes of the factors `names`. With no factor, all cells are one class."""
        codes, class_count = cells.get_group_codes(names)
        representatives = find_representatives(codes, class_count)
        levels = {name: cells.factors[name].codes[representatives] for name in names}
        labels = [
            ":".join(cells.factors[name].levels[levels[name][index]] for name in names)
            for index in range(class_count)
        ]
        return cls(codes, levels, labels)

    def __len__(self) -> int:
        return len(self.labels)

    def count_units(self, cells: DesignCells, unit: Term) -> Ints:
        """Count the levels of `unit` in each class; or the rows, if `unit` is empty."""
        if not unit:
            return np.bincount(self.codes, cells.counts).astype(np.intp)
        return np.bincount(self.codes[find_representatives(*cells.get_group_codes(unit))])


def find_between_factors(cells: DesignCells, terms: Sequence[Term]) -> tuple[Term, Term]:
    """Return a unit, and the fixed factors that are constant within it. Either may be empty.

    Of nested units it is the innermost. Of crossed ones it is that whose classes are least
    balanced, since unequal variances mislead most there.
    """
    units = find_innermost_units(cells, terms)
    if not units:
        return (), tuple(cells.fixed_factors)

    def list_between_factors(unit: Term) -> Term:
        return tuple(name for name in cells.fixed_factors if not cells.varies_within(name, unit))

    def rank_unit(unit: Term) -> tuple[bool, float, int, Term]:
        sizes = VarianceClasses.from_factors(cells, list_between_factors(unit)).count_units(
            cells, unit
        )
        return len(sizes) > 1, float(sizes.max() / sizes.min()), int(sizes.sum()), unit

    unit = max(units, key=rank_unit)
    return unit, list_between_factors(unit)
