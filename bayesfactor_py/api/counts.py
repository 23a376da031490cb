"""proportionBF, contingencyTableBF and multinomial_test."""

from collections.abc import Iterable
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from bayesfactor_py import options
from bayesfactor_py.api.formulas import read_column_pair
from bayesfactor_py.api.inputs import broadcast_arguments
from bayesfactor_py.api.simple_options import (
    ALTERNATIVE_CHOICES,
    build_integration_options,
    build_regions,
    build_test_result,
    validate_prior,
)
from bayesfactor_py.api.simple_parameter_docs import SIMPLE_TEST_DOCS
from bayesfactor_py.design.categorical import read_factor
from bayesfactor_py.design.category_counts import CategoryCounts, read_category_counts
from bayesfactor_py.design.containers import InputTable, is_frame
from bayesfactor_py.design.crosstab import read_crosstab
from bayesfactor_py.design.formula_data import evaluate_in_table, read_variable_column
from bayesfactor_py.design.missing_codes import check_no_missing_levels
from bayesfactor_py.design.vectors import (
    check_broadcast_aligned,
    check_values,
    read_counts,
)
from bayesfactor_py.errors import BayesFactorError, DataError, FormulaError
from bayesfactor_py.formula.parser import parse_formula
from bayesfactor_py.models.simple.contingency import SAMPLING_PLANS, ContingencyTest
from bayesfactor_py.models.simple.informed import Distribution
from bayesfactor_py.models.simple.multinomial import MultinomialTest
from bayesfactor_py.models.simple.proportion import (
    LogOddsScale,
    ProportionTest,
    build_proportion_prior,
)
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.public import public
from bayesfactor_py.results.bayes_factor import BayesFactor
from bayesfactor_py.results.posterior import Posterior

_MAX_CONCENTRATION = 1e9  # above this, the prior's log-gamma terms cause loss of precision
_PROBABILITY_SUM_TOLERANCE = 0.02  # allows for probabilities rounded to two decimal places


@overload
def proportionBF(
    y: ArrayLike,
    N: ArrayLike,
    p: float,
    rscale: str | float = ...,
    nullInterval: Iterable[float] | None = ...,
    posterior: Literal[False] = ...,
    *,
    alternative: str = ...,
    prior: Distribution = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor: ...
@overload
def proportionBF(
    y: ArrayLike,
    N: ArrayLike,
    p: float,
    rscale: str | float = ...,
    nullInterval: Iterable[float] | None = ...,
    *,
    posterior: Literal[True],
    alternative: str = ...,
    prior: Distribution = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> Posterior: ...
@overload
def proportionBF(
    y: ArrayLike,
    N: ArrayLike,
    p: float,
    rscale: str | float = ...,
    nullInterval: Iterable[float] | None = ...,
    posterior: bool = ...,
    *,
    alternative: str = ...,
    prior: Distribution = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor | Posterior: ...
@public(SIMPLE_TEST_DOCS, COMMON_DOCS)
def proportionBF(
    y: ArrayLike,
    N: ArrayLike,
    p: float,
    rscale: str | float = "medium",
    nullInterval: Iterable[float] | None = None,
    posterior: bool = False,
    *,
    alternative: str = "two-sided",
    prior: Distribution = None,
    iterations: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> BayesFactor | Posterior:
    """The Bayes factor for y successes in N trials, against the rate p.

    The effect, for `nullInterval` and `prior`, is the rate itself.

    Parameters
    ----------
    y, N : int or array_like
        The successes and the trials. Several counts are taken to share one rate.
    p : float
        The rate under the null.
    rscale : float or str
        The scale of the logistic prior on the log odds: a number, "medium" (1/2), "wide" (0.707)
        or "ultrawide" (1).

    Returns
    -------
    BayesFactor or Posterior
        The alternative against the null. With `posterior`, draws of `logodds` and `p`.

    Examples
    --------
    >>> from scipy import stats
    >>> from bayesfactor_py import proportionBF
    >>> round(float(proportionBF(2, 10, 0.5, prior=stats.uniform())), 2)
    2.07
    """
    check_broadcast_aligned(y=y, N=N)
    successes = read_counts(y, "y")
    trials = read_counts(N, "N")
    successes, trials = broadcast_arguments(y=successes, N=trials)
    check_values(successes, successes <= trials, "y", "at most N")
    if not trials.any():
        raise DataError("There are no trials. N must be 1 or more.")
    null_rate = options.validate_number(p, "p, the proportion under the null,", 0, 1)
    prior_scale = options.resolve_prior_scale(rscale, "fixed", "rscale")
    test = ProportionTest(
        successes=successes.ravel(),
        trials=trials.ravel(),
        null=null_rate,
        prior=build_proportion_prior(null_rate, prior_scale, validate_prior(prior)),
        regions=build_regions(nullInterval, alternative, LogOddsScale.bounds, null_rate),
    )
    return build_test_result(
        test,
        alternative_count=len(test.regions),
        integration_options=build_integration_options(seed, progress),
        posterior=posterior,
        iterations=iterations,
    )


@overload
def contingencyTableBF(
    x: Any,
    sampleType: str,
    fixedMargin: str | None = ...,
    priorConcentration: float = ...,
    posterior: Literal[False] = ...,
    *,
    y: ArrayLike | None = ...,
    data: Any = ...,
    alternative: str = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor: ...
@overload
def contingencyTableBF(
    x: Any,
    sampleType: str,
    fixedMargin: str | None = ...,
    priorConcentration: float = ...,
    *,
    posterior: Literal[True],
    y: ArrayLike | None = ...,
    data: Any = ...,
    alternative: str = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> Posterior: ...
@overload
def contingencyTableBF(
    x: Any,
    sampleType: str,
    fixedMargin: str | None = ...,
    priorConcentration: float = ...,
    posterior: bool = ...,
    *,
    y: ArrayLike | None = ...,
    data: Any = ...,
    alternative: str = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor | Posterior: ...
@public(SIMPLE_TEST_DOCS, COMMON_DOCS)
def contingencyTableBF(
    x: Any,
    sampleType: str,
    fixedMargin: str | None = None,
    priorConcentration: float = 1,
    posterior: bool = False,
    *,
    y: ArrayLike | None = None,
    data: Any = None,
    alternative: str = "two-sided",
    iterations: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> BayesFactor | Posterior:
    """The Bayes factor against independence in a two-way table.

    Rows and columns with no observations are left out, and the result says so.

    Parameters
    ----------
    x : array_like or DataFrame
        Counts, as an array or a crosstab; or a frame of two columns of labels, one row for each
        observation; or, with `y`, the labels of the table's rows; or, with `data`, the formula
        "rows ~ columns".
    sampleType : {"poisson", "jointMulti", "indepMulti", "hypergeom"}
        What the design fixed: nothing, the total, one margin, or both margins of a 2×2 table.
    fixedMargin : {"rows", "cols"}, optional
        The margin that "indepMulti" fixes.
    priorConcentration : float
        The Dirichlet prior's parameter, 1 or more.
    y : array_like, optional
        The labels of the table's columns, one for each observation.
    alternative : {"two-sided", "greater", "less"}
        For a 2×2 table. "greater" is an odds ratio above 1: the first row falls in the first column
        more often than the second row does.

    Returns
    -------
    BayesFactor or Posterior
        Dependence against independence. With `posterior`, draws of the cells' probabilities `pi`
        or rates `lambda`, and for "indepMulti" of `omega`, which is given the fixed margin.
        Under dependence there is `cramers_v` too and, for a 2×2 table, `odds_ratio`,
        `log_odds_ratio` and the `difference` between the rows' chances of the first column (with
        fixed columns, between the columns' chances of the first row).

    Examples
    --------
    >>> from bayesfactor_py import contingencyTableBF, datasets
    >>> dolls = datasets.load("race_dolls")
    >>> round(float(contingencyTableBF(dolls, "indepMulti", fixedMargin="cols")), 3)
    1.815
    """
    if not isinstance(sampleType, str):
        raise BayesFactorError("The second argument is sampleType. Pass a column of labels as y=.")
    sampling_plan = options.validate_choice(sampleType, SAMPLING_PLANS, "sampleType")
    if fixedMargin is not None:
        options.validate_choice(fixedMargin, ("rows", "cols"), "fixedMargin")
    elif sampling_plan == "indepMulti":
        raise BayesFactorError("sampleType='indepMulti' needs fixedMargin='rows' or 'cols'.")
    concentration = options.validate_number(
        priorConcentration, "priorConcentration", 0, _MAX_CONCENTRATION
    )
    side = options.validate_choice(alternative, ALTERNATIVE_CHOICES, "alternative")
    if isinstance(x, str) and y is None:
        x, y = read_column_pair(x, InputTable(data), "For more, use anovaBF.")
    elif data is not None:
        raise BayesFactorError(
            "With data, x is a formula, such as 'rows ~ columns', and y is None."
        )
    crosstab = read_crosstab(x, y)
    counts = crosstab.counts
    if side != "two-sided" and counts.shape != (2, 2):
        raise DataError(
            f"Only a 2×2 table has a direction, but this one is {counts.shape}. Merge or drop "
            "categories, or omit alternative."
        )
    if side != "two-sided" and sampling_plan == "hypergeom":
        raise BayesFactorError(
            "With both margins fixed, the prior is not on an odds ratio. Use another sampleType "
            "for a one-sided test."
        )
    if sampling_plan == "hypergeom" and counts.shape != (2, 2):
        raise DataError(
            f"sampleType='hypergeom' is for 2×2 tables, but this one is {counts.shape}."
        )
    test = ContingencyTest(
        table=counts,
        plan=sampling_plan,
        fixes_columns=sampling_plan == "indepMulti" and fixedMargin == "cols",
        concentration=concentration,
        side=side,
        description=crosstab.notes,
        corner=crosstab.first_labels,
        sequence=crosstab.observation_codes,
    )
    return build_test_result(
        test,
        alternative_count=1,
        integration_options=build_integration_options(seed, progress),
        posterior=posterior,
        iterations=iterations,
    )


@overload
def multinomial_test(
    counts: Any,
    p: Any = ...,
    *,
    data: Any = ...,
    priorConcentration: Any = ...,
    posterior: Literal[False] = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor: ...
@overload
def multinomial_test(
    counts: Any,
    p: Any = ...,
    *,
    data: Any = ...,
    priorConcentration: Any = ...,
    posterior: Literal[True],
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> Posterior: ...
@overload
def multinomial_test(
    counts: Any,
    p: Any = ...,
    *,
    data: Any = ...,
    priorConcentration: Any = ...,
    posterior: bool = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor | Posterior: ...
@public(SIMPLE_TEST_DOCS, COMMON_DOCS)
def multinomial_test(
    counts: Any,
    p: Any = None,
    *,
    data: Any = None,
    priorConcentration: Any = 1,
    posterior: bool = False,
    iterations: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> BayesFactor | Posterior:
    """The Bayes factor against given probabilities of some categories: goodness of fit.

    A category with no observations is included if it is in `counts`, declared, or named in `p`.

    Parameters
    ----------
    counts : array_like, dict or str
        A count for each category, as from `value_counts()`; or a column of labels, one for each
        observation; or, with `data`, the formula "~ category" or "count ~ category".
    p : array_like or dict, optional
        The probabilities under the null, by default equal. Ratios or expected counts are also
        accepted. A list follows the order of the categories, which the result shows; a dict is
        matched by label.
    priorConcentration : float, array_like or dict
        The Dirichlet prior's parameter, or one for each category. 1 is uniform.

    Returns
    -------
    BayesFactor or Posterior
        Free probabilities against `p`. With `posterior`, draws of each category's probability.

    Examples
    --------
    Mendel's peas fit 9:3:3:1.

    >>> from bayesfactor_py import multinomial_test
    >>> round(float(1 / multinomial_test([315, 101, 108, 32], [9, 3, 3, 1])))
    3246
    """
    if isinstance(counts, str):
        if data is None and is_frame(p):
            p, data = None, p
        category_counts = _read_counts_from_formula(counts, InputTable(data))
    elif data is None:
        category_counts = read_category_counts(counts)
    else:
        raise BayesFactorError("With data, counts is a formula, such as '~ category'.")
    category_counts = category_counts.add_empty_categories(p)
    if len(category_counts.labels) < 2 or not category_counts.counts.any():
        raise DataError(
            "The test needs two categories and an observation, but there are "
            f"{len(category_counts.labels)} and {category_counts.counts.sum():g}. To include a "
            "category with no observations, pass p as a dict that names it."
        )
    test = MultinomialTest(
        tally=category_counts,
        null=_compute_null_probabilities(category_counts, p),
        concentration=_validate_concentrations(category_counts, priorConcentration),
    )
    return build_test_result(
        test,
        alternative_count=1,
        integration_options=build_integration_options(seed, progress),
        posterior=posterior,
        iterations=iterations,
    )


def _read_counts_from_formula(formula: str, table: InputTable) -> CategoryCounts:
    parsed = parse_formula(formula, table.variable_names, one_sided=formula.strip().startswith("~"))
    if len(parsed.variables) != 1 or len(parsed.responses) > 1 or parsed.random:
        raise FormulaError(
            "Write '~ category' or 'count ~ category'. For two factors, use contingencyTableBF."
        )
    ((name, variable),) = parsed.variables.items()
    column = read_variable_column(variable, table)
    factor = read_factor(column, name)
    if not parsed.responses:
        check_no_missing_levels(column, name)
        return CategoryCounts.from_factor(factor)
    (response,) = parsed.responses
    return CategoryCounts.from_factor(
        factor, read_counts(evaluate_in_table(response, table), response.name)
    )


def _compute_null_probabilities(category_counts: CategoryCounts, p: Any) -> Array:
    weights = (
        np.ones(len(category_counts.labels)) if p is None else category_counts.align_values(p, "p")
    )
    check_values(weights, weights > 0, "p", "above 0 (omit a category that cannot occur)")
    total = weights.sum()
    if weights.max() < 1 and abs(total - 1) > _PROBABILITY_SUM_TOLERANCE:
        raise DataError(f"The probabilities in p add up to {total:.4g}, not 1.")
    return weights / total


def _validate_concentrations(category_counts: CategoryCounts, concentration: Any) -> Array:
    name = "priorConcentration"
    values = (
        [concentration] * len(category_counts.labels)
        if np.isscalar(concentration)
        else category_counts.align_values(concentration, name)
    )
    return np.array(options.validate_numbers(values, name, 0, _MAX_CONCENTRATION))
