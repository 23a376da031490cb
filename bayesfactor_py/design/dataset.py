"""A response and its predictors, copied out of the caller's frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.precision import FLOAT64_EPSILON
from bayesfactor_py.errors import DataError
from bayesfactor_py.formula.expressions import Expression
from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.codes import combine_codes, find_representatives

_CONSTANT_TOLERANCE = 4e-16  # relative: two ULPs of a 64-bit float
_OFFSET_DECIMALS = 6  # a change of unit alters the last digits of a log exposure


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows of data. After `drop_incomplete_rows`, they have no missing values.

    Attributes
    ----------
    variables : dict
        The expression that computes each predictor from the columns of new rows.
    source_columns : dict
        The numeric source columns of the covariates, such as x for log(x).
    nested_in : dict
        For a nested factor, its parent factors.
    centres : dict
        The centring value of a covariate, if it is not the mean of these rows.
    trials : ndarray or None
        For counts, each row's number of trials. The response is then the proportion of successes.
    offset, offset_variable
        For a count, each row's log exposure, and the expression that computes it for new rows.
    row_labels : Index or None
        The index of the user's frame, at these rows.
    categories : tuple of str
        If the response is an index into categories, their labels.
    is_success_assumed : bool
        Whether the second of two categories is the success only because it sorts last.
    epsilon : float
        The relative spacing of the narrowest floats among the response and the covariates.
    precisions : ndarray or None
        The user's weights: each row's relative precision.
    weights_column, zero_weight_count
        The column that `precisions` came from, if any, and the rows dropped for a weight of 0.
    estimated_precisions : ndarray or None
        Further weights, from a variance function that was fitted to `response`.
    unit_sds : dict
        By a unit's sorted factors, each row's relative SD of that unit's random terms. Like
        `estimated_precisions`, they were fitted to `response`.
    uncentred : frozenset
        Pairs of a unit's factors and a covariate whose random slopes have their origin at 0.
    """

    response_name: str
    response: Array
    factors: dict[str, Factor]
    covariates: dict[str, Array]
    random: frozenset[str] = frozenset()
    dropped_row_count: int = 0
    variables: dict[str, Expression] = field(default_factory=dict)
    source_columns: dict[str, Array] = field(default_factory=dict)
    nested_in: dict[str, tuple[str, ...]] = field(default_factory=dict)
    centres: dict[str, Array] = field(default_factory=dict)
    trials: Array | None = None
    categories: tuple[str, ...] = ()
    is_success_assumed: bool = False
    epsilon: float = FLOAT64_EPSILON
    uncentred: frozenset[tuple[frozenset[str], str]] = frozenset()
    precisions: Array | None = None
    weights_column: str | None = None
    zero_weight_count: int = 0
    estimated_precisions: Array | None = None
    unit_sds: dict[tuple[str, ...], Array] = field(default_factory=dict)
    offset: Array | None = None
    offset_variable: Expression | None = None
    row_labels: pd.Index | None = None

    def __len__(self) -> int:
        return len(self.response)

    @property
    def frequencies(self) -> Array:
        """The number of observations in each row."""
        return np.ones(len(self)) if self.trials is None else self.trials

    def combine_precisions(self) -> Array | None:
        """Return the product of both kinds of weight, with a mean of 1; None if constant."""
        kinds = (self.precisions, self.estimated_precisions)
        parts = [part for part in kinds if part is not None and not is_constant(part)]
        if not parts:
            return None
        product = np.prod([part / part.max() for part in parts], axis=0)
        return np.asarray(product / product.mean())

    def drop_estimated_precisions(self) -> Dataset:
        """Return the data as the user gave them, with their own weights only."""
        return replace(self, estimated_precisions=None, unit_sds={})

    @property
    def random_names(self) -> list[str]:
        """The random factors, in the formula's order."""
        return [name for name in self.factors if name in self.random]

    def format_rows_note(self) -> str:
        """Format the footnote with the counts of used and dropped rows."""
        return format_rows_note(len(self), self.dropped_row_count)

    def select_rows(self, rows: Mask | Ints) -> Dataset:
        """Return the subset selected by `rows`."""
        return replace(
            self,
            response=self.response[rows],
            trials=_select_optional(self.trials, rows),
            offset=_select_optional(self.offset, rows),
            row_labels=None if self.row_labels is None else self.row_labels[rows],
            precisions=_select_optional(self.precisions, rows),
            estimated_precisions=_select_optional(self.estimated_precisions, rows),
            unit_sds={unit: sds[rows] for unit, sds in self.unit_sds.items()},
            factors={name: factor.select_rows(rows) for name, factor in self.factors.items()},
            covariates={name: values[rows] for name, values in self.covariates.items()},
            source_columns={name: values[rows] for name, values in self.source_columns.items()},
        )

    def average_by_factors(self, names: Sequence[str]) -> Dataset:
        """Average the response in each combination of factors `names`; drop other predictors."""
        cell_codes, cell_count = combine_codes(
            (self.factors[name].codes for name in names), len(self)
        )
        rows = find_representatives(cell_codes, cell_count)
        factors = {name: self.factors[name].select_rows(rows) for name in names}
        weights = self.frequencies if self.precisions is None else self.precisions
        totals = np.bincount(cell_codes, weights).astype(float)
        return replace(
            self,
            response=np.bincount(cell_codes, self.response * weights) / totals,
            factors=factors,
            covariates={},
            source_columns={},
            trials=None,
            offset=None,
            row_labels=None,
            precisions=None if self.precisions is None else totals,
            estimated_precisions=None,
            unit_sds={},
        )

    def drop_incomplete_rows(self) -> Dataset:
        """Return the rows that have no missing value."""
        if not len(self):
            raise DataError("No complete rows: the data are empty. Check how they were read.")
        missing_masks = {self.response_name: np.isnan(self.response)}
        missing_masks |= {name: np.isnan(values) for name, values in self.covariates.items()}
        missing_masks |= {name: factor.codes < 0 for name, factor in self.factors.items()}
        if self.precisions is not None:
            missing_masks["weights"] = np.isnan(self.precisions)
        if self.offset is not None:
            missing_masks["offset"] = np.isnan(self.offset)
        is_incomplete = np.logical_or.reduce(list(missing_masks.values()))
        if is_incomplete.all():
            most_missing_name = max(missing_masks, key=lambda name: missing_masks[name].sum())
            raise DataError(
                f"No complete rows: {most_missing_name!r} is missing in "
                f"{missing_masks[most_missing_name].sum()} of {len(self)}. Check how the data were "
                "read or filtered."
            )
        if not is_incomplete.any():
            factors = {
                name: factor.select_rows(slice(None)) for name, factor in self.factors.items()
            }
            return replace(self, factors=factors)
        return replace(self.select_rows(~is_incomplete), dropped_row_count=int(is_incomplete.sum()))

    def check_variation(self) -> None:
        """Reject a constant response or predictor."""
        constants = {name: f"{x[0]:g}" for name, x in self.covariates.items() if is_constant(x)}
        if value := self._format_constant_response():
            constants = {self.response_name: value}
        for name, value in constants.items():
            raise DataError(
                f"{name!r} is constant ({value} in every row used), so no effect can be "
                "measured. Check the column, or leave it out."
            )
        for name, factor in self.factors.items():
            if len(factor.levels) < 2:
                raise DataError(
                    f"{name!r} has only one level, {factor.levels[0]!r}, in the rows used. "
                    "Leave it out of the formula."
                )

    def _format_constant_response(self) -> str:
        """Format the response's value if it is constant; otherwise return an empty string."""
        first_value = self.response[0]
        if not is_constant(self.response):
            return ""
        if self.offset is not None and first_value > 0 and not is_constant(self.offset):
            return ""  # the rates vary
        if self.trials is not None:
            return {0: "no successes", 1: "no failures"}.get(first_value, "")
        return repr(self.categories[int(first_value)]) if self.categories else f"{first_value:g}"

    def has_same_rows(self, other: Dataset) -> bool:
        """Return whether `other` has equal responses and shared predictors, in any row order."""
        if len(self) != len(other):
            return False
        factors = sorted(self.factors.keys() & other.factors.keys())
        covariates = sorted(self.covariates.keys() & other.covariates.keys())

        def hash_rows(data: Dataset) -> Array:
            columns = [data.response + 0.0, data.frequencies]  # adding 0.0 normalises −0 to 0
            columns += [data.covariates[name] for name in covariates]
            if (precisions := data.drop_estimated_precisions().combine_precisions()) is not None:
                # Rescaling the weights changes their last digits.
                columns.append(precisions.astype(np.float32).astype(float))
            if data.offset is not None:  # in any unit of exposure
                columns.append((data.offset - data.offset.min()).round(_OFFSET_DECIMALS))
            for name in factors:
                level_hashes = pd.util.hash_array(np.array(data.factors[name].levels, object))
                columns.append(level_hashes[data.factors[name].codes])
            rows = pd.DataFrame(dict(enumerate(columns)))
            return np.sort(pd.util.hash_pandas_object(rows, index=False).to_numpy())

        return np.array_equal(hash_rows(self), hash_rows(other))


def _select_optional(values: Array | None, rows: Mask | Ints) -> Array | None:
    return None if values is None else values[rows]


def is_constant(values: Array) -> Mask:
    """Return whether each column of `values` is constant to within rounding error."""
    return np.asarray(np.ptp(values, axis=0) <= _CONSTANT_TOLERANCE * np.abs(values).max(axis=0))


def format_rows_note(used_count: int, dropped_count: int, noun: str = "rows") -> str:
    """Format a table footnote with the counts of used and dropped rows."""
    dropped_clause = f"; {dropped_count:,} with missing values left out" if dropped_count else ""
    return f"{used_count:,} {noun} used{dropped_clause}"
