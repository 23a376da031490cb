"""Reference grids for marginal means: combinations of factor levels and covariate values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesfactor_py import options
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.formula_data import evaluate_expression
from bayesfactor_py.errors import BayesFactorError, DataError, build_unknown_name_error
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.prediction import ReferenceGrid
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.codes import build_sparse_design, combine_codes, find_representatives
from bayesfactor_py.numerics.memory import require_memory

_FLOATS_PER_LABEL = 16  # for the label's text, its code and its part of the summary table


class LabelledGrid(NamedTuple):
    """A grid, the weights that average its consecutive points into means, and their labels."""

    labels: pd.DataFrame
    points: ReferenceGrid
    weights: sparse.csr_array  # (means, points)


def find_fixed_factors(analyses: Sequence[TermAnalysis]) -> dict[str, Dataset]:
    """Map each fixed factor of `analyses` to a dataset that contains it."""
    data_by_factor: dict[str, Dataset] = {}
    for analysis in analyses:
        for name in analysis.cells.fixed_factors:
            data_by_factor.setdefault(name, analysis.data)
    return data_by_factor


def add_parent_factors(names: Sequence[str], analyses: Sequence[TermAnalysis]) -> list[str]:
    """Validate fixed factor `names`, and prepend the parents that identify any nested factor."""
    data_by_factor = find_fixed_factors(analyses)
    for name in names:
        if name not in data_by_factor or names.count(name) > 1:
            raise build_unknown_name_error(name, data_by_factor, "(or repeated) fixed factor")
    parents = [parent for name in names for parent in data_by_factor[name].nested_in.get(name, ())]
    return list(dict.fromkeys([*(parent for parent in parents if parent not in names), *names]))


def build_grid(analyses: Sequence[TermAnalysis], by: Sequence[str], at: Any = None) -> LabelledGrid:
    """Build every combination of the levels of `by` and the values in `at`, the last fastest.

    With a nonlinear link, the mean over the other factors differs from the value at their average
    effect, so the grid then includes those factors too.
    """
    datasets = find_fixed_factors(analyses)
    names = add_parent_factors(by, analyses)
    axes: dict[str, Any] = {name: datasets[name].factors[name].levels for name in names}
    axes |= validate_at(analyses, at)
    label_names = list(axes)
    averaged_names = (
        [] if analyses[0].family.is_normal else [name for name in datasets if name not in names]
    )
    axes |= {name: datasets[name].factors[name].levels for name in averaged_names}
    shape = [len(values) for values in axes.values()]
    size = math.prod(shape)
    require_memory(_FLOATS_PER_LABEL * size * len(shape), f"{size:,} means", "Ask for fewer.")
    codes = dict(zip(axes, np.indices(shape).reshape(len(shape), size), strict=True))

    exists = np.ones(size, bool)
    for name in names + averaged_names:
        if name in datasets[name].nested_in:
            nest = [*datasets[name].nested_in[name], name]
            observed = pd.MultiIndex.from_arrays([datasets[name].factors[n].codes for n in nest])
            exists &= pd.MultiIndex.from_arrays([codes[n] for n in nest]).isin(observed.unique())
    codes = {name: values[exists] for name, values in codes.items()}
    point_count = int(exists.sum())

    values = {name: np.array(axes[name])[codes[name]] for name in label_names}
    factors = {name: Factor(codes[name], axes[name]) for name in names + averaged_names}
    at_values = {name: values[name] for name in label_names if name not in names}
    covariates: dict[str, Array] = {}
    for analysis in analyses:
        covariates |= evaluate_covariates(analysis.data, at_values, point_count)

    mean_codes, mean_count = combine_codes((codes[name] for name in label_names), point_count)
    label_rows = find_representatives(mean_codes, mean_count)
    labels = pd.DataFrame(
        {name: values[name][label_rows] for name in label_names}, range(mean_count)
    )
    weight = np.ones(point_count)
    for name in averaged_names:
        if parents := datasets[name].nested_in.get(name):
            # Each parent cell has equal weight, regardless of its number of nested levels.
            parent_codes = combine_codes(
                (codes[parent_name] for parent_name in parents), point_count
            )[0]
            weight /= pd.Series(codes[name]).groupby(parent_codes).transform("nunique").to_numpy()
    weight /= np.bincount(mean_codes, weight)[mean_codes]
    weights = build_sparse_design(mean_codes, mean_count, weight[:, None]).T.tocsr()
    return LabelledGrid(labels, ReferenceGrid(point_count, factors, covariates), weights)


def validate_at(analyses: Sequence[TermAnalysis], at: Any) -> dict[str, list[float]]:
    if at is None:
        return {}
    if not hasattr(at, "items"):
        raise BayesFactorError("at must be a dict of covariates' values, such as {'x': [0, 1]}.")
    covariate_names = {
        name: None
        for analysis in analyses
        for name in (*analysis.data.source_columns, *analysis.data.covariates)
    }
    values = {}
    for name, raw_values in at.items():
        if name not in covariate_names:
            raise build_unknown_name_error(name, covariate_names, "covariate")
        values[name] = options.validate_numbers(raw_values, f"at[{name!r}]")
        if not values[name]:
            raise BayesFactorError(f"at[{name!r}] is empty. Give at least one value.")
    return values


def evaluate_covariates(
    data: Dataset, at_values: Mapping[str, Array], point_count: int
) -> dict[str, Array]:
    """Evaluate each covariate from its source columns, so that x² is consistent with x.

    Columns that are not in `at_values` are fixed at their means.
    """

    def get_column(name: str) -> Array:
        mean = np.average(data.source_columns[name], weights=data.trials)
        return at_values[name] if name in at_values else np.full(point_count, mean)

    covariates = {}
    for name in data.covariates:
        variable = data.variables[name]
        if name in at_values and name not in data.source_columns:
            _check_sources_unshared(name, data, at_values)
            covariates[name] = at_values[name]
            continue
        try:
            covariates[name] = evaluate_expression(variable, get_column)
        except DataError:
            raise DataError(
                f"{name} is undefined at these values of {', '.join(variable.columns)}. "
                "Give other values in at."
            ) from None
    return covariates


def _check_sources_unshared(name: str, data: Dataset, at_values: Mapping[str, Array]) -> None:
    """Raise if a source column of the transform `name` is also set, or used by another one."""
    other_sources = [data.variables[other].columns for other in data.covariates if other != name]
    for source in data.variables[name].columns:
        if source in at_values or any(source in columns for columns in other_sources):
            raise BayesFactorError(
                f"{name} cannot be set apart from {source!r}. Give values of {source!r} in at."
            )
