"""Reduce rows to cells: the distinct combinations of the predictors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bayesfactor_py.design.coding import NestedFactor, build_term_columns
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import (
    combine_codes,
    find_representatives,
    is_nested,
    sum_by_code,
)


class StandardisedColumns(NamedTuple):
    """Columns with mean 0 and SD 1, with their original means and SDs."""

    values: Array
    mean: Array
    sd: Array


@dataclass(frozen=True, eq=False)
class DesignCells:
    """The predictors of each cell. Covariates are standardised by `centre` and `covariate_sd`.

    `row_precisions` are the rows' weights, with a mean of 1, or None. `precisions` are their sums
    in each cell, which without weights are the `counts`. `unit_sds` multiply the columns of their
    units' random terms.
    """

    row_to_cell: Ints
    counts: Array
    precisions: Array
    row_precisions: Array | None
    factors: dict[str, Factor]
    covariates: dict[str, Array]
    centre: dict[str, Array]
    covariate_sd: dict[str, Array]
    random: frozenset[str]
    uncentred: frozenset[tuple[frozenset[str], str]] = frozenset()
    unit_sds: dict[Term, Array] = field(default_factory=dict)
    _group_cache: dict[Term, tuple[Ints, int]] = field(default_factory=dict, repr=False)

    @classmethod
    def from_dataset(cls, data: Dataset) -> DesignCells:
        """Group the rows of `data` into cells. If it has a covariate, every row is a cell."""
        if data.covariates:
            row_to_cell = np.arange(len(data))
            cell_count = len(data)
        else:
            row_to_cell, cell_count = combine_codes(
                (factor.codes for factor in data.factors.values()), len(data)
            )
        representative_rows = find_representatives(row_to_cell, cell_count)
        factors: dict[str, Factor] = {}
        for name, factor in data.factors.items():
            if name in data.nested_in and name not in data.random:
                factors[name] = NestedFactor(
                    factor.codes[representative_rows], factor.levels, data.nested_in[name]
                )
            else:
                factors[name] = replace(factor, codes=factor.codes[representative_rows])
        scaled = {name: standardise_columns(x, data.trials) for name, x in data.covariates.items()}
        for name in scaled.keys() & data.centres.keys():
            values, mean, sd = scaled[name]
            centre = data.centres[name]
            scaled[name] = StandardisedColumns(values + (mean - centre) / sd, centre, sd)
        counts = np.bincount(row_to_cell, data.trials).astype(float)
        row_precisions = data.combine_precisions()
        return cls(
            row_to_cell=row_to_cell,
            counts=counts,
            precisions=(
                counts
                if row_precisions is None
                else np.bincount(row_to_cell, row_precisions).astype(float)
            ),
            row_precisions=row_precisions,
            factors=factors,
            covariates={name: column.values for name, column in scaled.items()},
            centre={name: column.mean for name, column in scaled.items()},
            covariate_sd={name: column.sd for name, column in scaled.items()},
            random=data.random,
            uncentred=data.uncentred,
            unit_sds={unit: sds[representative_rows] for unit, sds in data.unit_sds.items()},
        )

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def fixed_factors(self) -> list[str]:
        return [name for name in self.factors if name not in self.random]

    def get_group_codes(self, names: Sequence[str]) -> tuple[Ints, int]:
        """Return each cell's code for its combination of factors `names`, and the group count."""
        key = tuple(names)
        if key not in self._group_cache:
            self._group_cache[key] = combine_codes(
                (self.factors[name].codes for name in key), len(self)
            )
        return self._group_cache[key]

    def varies_within(self, name: str, unit: Sequence[str]) -> bool:
        """Return whether the predictor `name` takes several values in some group of `unit`."""
        values = self.factors[name].codes if name in self.factors else self.covariates[name]
        return not is_nested(self.get_group_codes(unit)[0], values)

    def find_within_factors(self, unit: Sequence[str]) -> list[str]:
        """Return the fixed factors that vary within `unit`, such as within-subject factors."""
        return [name for name in self.fixed_factors if self.varies_within(name, unit)]

    def get_slope_origin(self, covariate: str, unit: Iterable[str]) -> Array | float:
        """Return the `covariate` value at which `unit`'s slopes, or fixed ones, contribute 0."""
        return 0.0 if (frozenset(unit), covariate) in self.uncentred else self.centre[covariate]

    def build_columns(self, term: Sequence[str], unit: Sequence[str] = ()) -> Array:
        """Build `term`'s design columns (cells, columns); with `unit`, those within its levels."""
        covariates = dict(self.covariates)
        unit_names = self.random.intersection([*term, *unit])
        for name in (name for names, name in self.uncentred if names == unit_names):
            covariates[name] = covariates[name] + self.centre[name] / self.covariate_sd[name]
        columns = build_term_columns(term, self.factors, covariates, self.random, len(self))
        return weight_rows(columns, self.unit_sds.get(tuple(sorted(unit_names))))


def standardise_columns(values: Array, weights: Array | None = None) -> StandardisedColumns:
    """Standardise the columns of `values`, accurately at any magnitude or offset.

    `weights` (rows,) count as frequencies.
    """
    scale = 2.0 ** np.floor(np.log2(np.abs(values).max(axis=0)))  # a power of 2: division is exact
    centred = values / scale
    offset = centred[0].copy()
    centred -= offset
    mean = np.average(centred, axis=0, weights=weights)
    centred -= mean
    total_weight = len(values) if weights is None else weights.sum()
    weighted = weight_rows(centred, weights)
    sd = np.sqrt(np.einsum("i...,i...->...", weighted, centred) / (total_weight - 1))
    centred /= sd
    return StandardisedColumns(centred, (offset + mean) * scale, sd * scale)


def weight_rows(values: Array, weights: Array | None) -> Array:
    """Multiply each row of `values` by its entry of `weights`, if there are any."""
    return values if weights is None else (values.T * weights).T


def split_by_cell(
    values: Array, row_to_cell: Ints, row_precisions: Array | None
) -> tuple[Array, Array]:
    """Return the weighted cell means of `values` (rows, k), and each row's squared deviation."""
    totals = np.bincount(row_to_cell, row_precisions)[:, None]
    means = sum_by_code(row_to_cell, len(totals), weight_rows(values, row_precisions)) / totals
    deviations = means[row_to_cell]
    deviations -= values
    deviations *= deviations
    return means, weight_rows(deviations, row_precisions)
