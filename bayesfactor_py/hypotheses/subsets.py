"""A model's data and terms, reduced to a subset of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.dataset import Dataset, is_constant
from bayesfactor_py.formula.terms import Term, deduplicate_terms, is_random
from bayesfactor_py.numerics.arrays import Mask


@dataclass(frozen=True, eq=False)
class ModelSubset:
    """A subset of rows, and the terms reduced to the variables that vary in it."""

    data: Dataset
    terms: list[Term]

    @classmethod
    def from_rows(cls, data: Dataset, terms: Sequence[Term], rows: Mask) -> ModelSubset:
        """Select `rows`, and drop the variables that are then constant from `terms`.

        For example, within one level of b, a:b reduces to a.
        """
        data = data.select_rows(rows)
        used_names = {name for term in terms for name in term}
        factors = {n: f for n, f in data.factors.items() if n in used_names and len(f.levels) > 1}
        covariates = {
            n: x for n, x in data.covariates.items() if n in used_names and not is_constant(x)
        }
        nested_in = {}
        for name in factors.keys() & data.nested_in.keys():
            if parents := tuple(parent for parent in data.nested_in[name] if parent in factors):
                nested_in[name] = parents
        reduced = (tuple(n for n in term if n in factors or n in covariates) for term in terms)
        data = replace(data, factors=factors, covariates=covariates, nested_in=nested_in)
        uncentred = frozenset(pair for pair in data.uncentred if pair[1] in covariates)
        data = replace(data, random=data.random.intersection(factors), uncentred=uncentred)
        return cls(data, deduplicate_terms(filter(None, reduced)))

    @cached_property
    def cells(self) -> DesignCells:
        return DesignCells.from_dataset(self.data)

    @property
    def fixed_terms(self) -> list[Term]:
        return [term for term in self.terms if not is_random(term, self.data.random)]
