"""correlationBF, correlation_matrix and its plot."""

from collections.abc import Iterable
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.api.formulas import read_column_pair
from bayesfactor_py.api.simple_options import (
    build_integration_options,
    build_regions,
    build_test_result,
    validate_prior,
)
from bayesfactor_py.api.simple_parameter_docs import CORRELATION_DOCS
from bayesfactor_py.design.containers import InputTable, is_frame
from bayesfactor_py.design.correlation_data import (
    encode_covariate,
    list_named_covariates,
    read_correlation_data,
    read_pearson_values,
)
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.design.missing_codes import check_no_missing_codes
from bayesfactor_py.design.numeric import is_numeric_column, read_numeric_column
from bayesfactor_py.design.ordered import read_ordinal_values
from bayesfactor_py.design.precision import get_epsilon
from bayesfactor_py.errors import BayesFactorError, DataError, emit_warning
from bayesfactor_py.formatting import join_truncated
from bayesfactor_py.models.simple.base import SimpleTest
from bayesfactor_py.models.simple.correlation import (
    CorrelationTest,
    FisherZ,
    SampleCorrelation,
    build_rho_prior,
)
from bayesfactor_py.models.simple.informed import Distribution
from bayesfactor_py.models.simple.kendall import KendallTest, SampleTau, build_tau_prior
from bayesfactor_py.models.simple.pairwise import compute_pairwise_tests
from bayesfactor_py.models.simple.partial import PartialCorrelationTest, compute_partial_correlation
from bayesfactor_py.models.simple.priors import EffectPrior
from bayesfactor_py.models.simple.sparse_ties import check_not_sparse_table
from bayesfactor_py.numerics.arrays import exp
from bayesfactor_py.numerics.memory import require_memory
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.plots.canvas import Axes
from bayesfactor_py.plots.matrix import plot_pair_heatmap
from bayesfactor_py.public import public
from bayesfactor_py.results.bayes_factor import BayesFactor
from bayesfactor_py.results.posterior import Posterior

_KENDALL_PARTIAL_MESSAGE = "partial is for Pearson's correlation. Omit partial or kind."
_CORRELATION_KINDS = ("pearson", "kendall")
_MAX_NAMES_SHOWN = 5
_FLOATS_PER_CELL = 30  # memory per matrix cell, during computation and in the result table


@overload
def correlationBF(
    y: Any = ...,
    x: Any = ...,
    rscale: str | float = ...,
    nullInterval: Iterable[float] | None = ...,
    posterior: Literal[False] = ...,
    *,
    formula: str | None = ...,
    data: Any = ...,
    kind: str = ...,
    partial: Any = ...,
    alternative: str = ...,
    prior: Distribution = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor: ...
@overload
def correlationBF(
    y: Any = ...,
    x: Any = ...,
    rscale: str | float = ...,
    nullInterval: Iterable[float] | None = ...,
    *,
    posterior: Literal[True],
    formula: str | None = ...,
    data: Any = ...,
    kind: str = ...,
    partial: Any = ...,
    alternative: str = ...,
    prior: Distribution = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> Posterior: ...
@overload
def correlationBF(
    y: Any = ...,
    x: Any = ...,
    rscale: str | float = ...,
    nullInterval: Iterable[float] | None = ...,
    posterior: bool = ...,
    *,
    formula: str | None = ...,
    data: Any = ...,
    kind: str = ...,
    partial: Any = ...,
    alternative: str = ...,
    prior: Distribution = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor | Posterior: ...
@public(CORRELATION_DOCS, COMMON_DOCS)
def correlationBF(
    y: Any = None,
    x: Any = None,
    rscale: str | float = "medium",
    nullInterval: Iterable[float] | None = None,
    posterior: bool = False,
    *,
    formula: str | None = None,
    data: Any = None,
    kind: str = "pearson",
    partial: Any = None,
    alternative: str = "two-sided",
    prior: Distribution = None,
    iterations: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> BayesFactor | Posterior:
    """The Bayes factor for a correlation: Pearson's rho, plain or partial, or Kendall's tau.

    Parameters
    ----------
    y, x : array_like
        The two measurements, paired by position. Incomplete pairs are left out. A formula and a
        frame may also be given here.
    formula : str, optional
        "y ~ x".
    partial : array_like, DataFrame, str or list, optional
        Covariates to hold constant: one column or several or, with a formula, their names. Text and
        categories are factors.

    Returns
    -------
    BayesFactor or Posterior
        The alternative against no correlation. With `posterior`, draws of `rho` and of its Fisher
        transform `zeta`, or of `tau`.

    Examples
    --------
    >>> from bayesfactor_py import correlationBF
    >>> before = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    >>> after = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    >>> round(float(correlationBF(after, before)), 2)
    6.28
    """
    is_kendall = options.validate_choice(kind, _CORRELATION_KINDS, "kind") == "kendall"
    y, x, covariates = _resolve_variables(y, x, formula, data, partial)
    if is_kendall and covariates:
        raise BayesFactorError(_KENDALL_PARTIAL_MESSAGE)
    pairs, covariate_data, notes = read_correlation_data(
        y, x, covariates, read_ordinal_values if is_kendall else read_pearson_values
    )
    common_arguments: dict[str, Any] = {
        "prior": _build_prior(rscale, prior, is_kendall=is_kendall),
        "regions": build_regions(nullInterval, alternative, FisherZ.bounds),
        "pairs": pairs,
        "description": notes,
    }
    test: SimpleTest
    if is_kendall:
        test = KendallTest(sample=SampleTau.from_pairs(pairs), **common_arguments)
    elif covariate_data is None:
        sample = SampleCorrelation.from_pairs(pairs)
        check_not_sparse_table(pairs, sample.r)
        test = CorrelationTest(sample=sample, **common_arguments)
    else:
        sample = compute_partial_correlation(pairs, covariate_data)
        check_not_sparse_table(pairs, sample.r, alternative="")
        test = PartialCorrelationTest(sample=sample, covariates=covariate_data, **common_arguments)
    return build_test_result(
        test,
        alternative_count=len(test.regions),
        integration_options=build_integration_options(seed, progress),
        posterior=posterior,
        iterations=iterations,
    )


def _build_prior(
    rscale: str | float, distribution: Distribution, *, is_kendall: bool
) -> EffectPrior:
    width = options.resolve_prior_scale(rscale, "correlation", "rscale")
    return (build_tau_prior if is_kendall else build_rho_prior)(width, validate_prior(distribution))


def _resolve_variables(
    y: Any, x: Any, formula: str | None, data: Any, partial: Any
) -> tuple[Any, Any, list[tuple[str, Any]]]:
    """Return y, x and the named covariates. `y` and `x` may hold a formula and a frame instead."""
    if isinstance(y, str) and formula is None and (x is None or data is None):
        return _resolve_variables(None, None, y, x if data is None else data, partial)
    table = None
    if formula is not None and y is None and x is None:
        table = InputTable(data)
        y, x = read_column_pair(formula, table, "Name any covariates in partial.")
    elif formula is not None or data is not None or y is None or x is None:
        raise BayesFactorError("Give either y and x, or a formula with data.")

    if partial is None:
        return y, x, []
    names = [partial] if isinstance(partial, str) else partial
    are_names = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if table is not None and are_names:
        return y, x, [(name, table.get_column(name)) for name in map(clean_label, names)]
    if are_names and 0 < len(names) < np.size(y):
        raise BayesFactorError("Names in partial need a formula and data. Or pass the columns.")
    return y, x, list_named_covariates(partial)


@public(CORRELATION_DOCS, COMMON_DOCS)
def correlation_matrix(
    data: Any,
    columns: Iterable[str] | None = None,
    *,
    kind: str = "pearson",
    rscale: str | float = "medium",
    alternative: str = "two-sided",
    prior: Distribution = None,
    partial: Iterable[str] | None = None,
) -> pd.DataFrame:
    """`correlationBF` for every pair of columns. `plot_correlations` draws the result.

    Each pair is tested separately, with no correction for multiple comparisons.

    Parameters
    ----------
    data : DataFrame
        A pandas or polars frame. Each pair uses the rows in which both columns are present.
    columns : list of str, optional
        By default all the numeric ones and, for Kendall's tau, the ordered categories. A warning
        names any others.
    partial : str or list of str, optional
        Columns to control for, in every pair. Text and categories count as factors.

    Returns
    -------
    DataFrame
        A row for each pair: its names `x` and `y`, `n`, `r` or `tau`, `bf`, `log_bf` and `error`.
        A pair that cannot be tested has NaN there, the reason under `problem`, and is named in a
        warning.

    Examples
    --------
    >>> from bayesfactor_py import correlation_matrix, datasets
    >>> cities = datasets.load("surname_cities")
    >>> table = correlation_matrix(cities, ["population", "baseline", "proportion"])
    >>> table[["x", "y", "n"]]
                x           y   n
    0  population    baseline  30
    1  population  proportion  30
    2    baseline  proportion  30
    """
    is_kendall = options.validate_choice(kind, _CORRELATION_KINDS, "kind") == "kendall"
    (region,) = build_regions(None, alternative, FisherZ.bounds)
    effect_prior = _build_prior(rscale, prior, is_kendall=is_kendall)
    table = InputTable(data)
    covariate_names = list(map(clean_label, options.normalize_names(partial, "partial")))
    if is_kendall and covariate_names:
        raise BayesFactorError(_KENDALL_PARTIAL_MESSAGE)
    selected_columns = _select_columns(table, columns, covariate_names, is_kendall=is_kendall)
    blocks = [encode_covariate(table.get_column(name), name) for name in covariate_names]
    covariates = np.vstack([np.empty((0, len(table.index))), *blocks])
    require_memory(
        _FLOATS_PER_CELL * len(selected_columns) ** 2,
        f"A matrix of {len(selected_columns):,} columns",
        "Pass fewer names in columns.",
    )
    read_values = read_ordinal_values if is_kendall else read_pearson_values
    values = np.array([read_values(column, name) for name, column in selected_columns.items()])
    for name, column in zip(selected_columns, values, strict=True):
        check_no_missing_codes(column, name)
    epsilon = max(map(get_epsilon, selected_columns.values()))
    tests = compute_pairwise_tests(
        values, covariates, epsilon, effect_prior, region, is_kendall=is_kendall
    )

    names = pd.Index(list(selected_columns))
    problems = pd.Index(["", *tests.failure_reasons.values()])
    problem_indices = np.zeros(len(tests.n), np.intp)
    problem_indices[list(tests.failure_reasons)] = np.arange(1, len(problems))
    if tests.failure_reasons:
        failed_pairs = [
            f"{names[tests.first_indices[i]]} with {names[tests.second_indices[i]]}"
            for i in tests.failure_reasons
        ]
        emit_warning(
            f"{len(failed_pairs):,} of {len(tests.n):,} pairs could not be tested: "
            f"{join_truncated(failed_pairs, _MAX_NAMES_SHOWN)}. See the column 'problem'."
        )
    return pd.DataFrame(
        {
            "x": names[tests.first_indices],
            "y": names[tests.second_indices],
            "n": tests.n,
            "tau" if is_kendall else "r": tests.estimate,
            "bf": exp(tests.log_bf),
            "log_bf": tests.log_bf,
            "error": tests.error,
            "problem": problems[problem_indices],
        }
    )


def _select_columns(
    table: InputTable, columns: Any, covariates: list[str], *, is_kendall: bool
) -> dict[str, pd.Series]:
    """Return the named `columns` or, if None, all that can be correlated; never `covariates`."""
    names = table.names if columns is None else options.normalize_names(columns, "columns")
    selected_columns = {
        name: table.get_column(name) for name in map(clean_label, names) if name not in covariates
    }
    excluded_names = []
    if columns is None:
        excluded_names = [
            name
            for name in selected_columns
            if not _can_correlate(selected_columns[name], is_kendall)
        ]
        selected_columns = {
            name: column for name, column in selected_columns.items() if name not in excluded_names
        }
    if len(selected_columns) < 2:
        raise DataError(
            "A correlation matrix needs two numeric columns, but there are "
            f"{len(selected_columns)}. Convert text with pandas.to_numeric; for ordered "
            "categories, use kind='kendall'."
        )
    if excluded_names:
        emit_warning(
            "These columns were excluded because they are not numeric: "
            f"{join_truncated(excluded_names, _MAX_NAMES_SHOWN)}. Convert them with "
            "pandas.to_numeric, or list the required ones in columns."
        )
    return selected_columns


def _can_correlate(column: pd.Series, is_kendall: bool) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return is_kendall and column.dtype.ordered
    return is_numeric_column(column) or pd.api.types.is_bool_dtype(column)


@public(COMMON_DOCS)
def plot_correlations(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """A triangle of cells, blue for evidence of a correlation and orange for evidence of none.

    With up to 12 variables, each cell shows its correlation and its Bayes factor.

    Parameters
    ----------
    table : DataFrame
        The result of `correlation_matrix`, or some of its rows.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from bayesfactor_py import correlation_matrix, datasets, plot_correlations
    >>> table = correlation_matrix(datasets.load("saint_cities"), ["population", "baseline"])
    >>> plot_correlations(table).get_title()
    'Correlation (Bayes factor)'
    """
    pairs = InputTable(table) if is_frame(table) else InputTable(pd.DataFrame())
    estimate_column = "tau" if "tau" in pairs.names else "r"
    if not set(pairs.names) >= {"x", "y", estimate_column, "log_bf"} or pairs.index.empty:
        raise DataError("plot_correlations takes one or more rows of correlation_matrix(data).")
    names = pd.DataFrame({name: pairs.get_column(name).astype(object) for name in "xy"})
    has_names = names.notna().all(axis=1).to_numpy()
    estimates, log_bf = (
        read_numeric_column(pairs, name)[has_names] for name in (estimate_column, "log_bf")
    )
    return plot_pair_heatmap(names[has_names], estimates, log_bf, ax)
