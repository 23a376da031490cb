"""anovaBF and the other tests of term-based models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, overload

from bayesfactor_py import options
from bayesfactor_py.api.formulas import (
    NamesArgument,
    ScaleArgument,
    build_default_integration_options,
    normalize_random_names,
    read_formula,
    validate_assumptions,
    validate_effect_unit,
    validate_family,
    validate_link,
)
from bayesfactor_py.api.linear_parameter_docs import LINEAR_DOCS
from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.comparison.model_priors import ModelPrior
from bayesfactor_py.comparison.searched import DEFAULT_SEARCH_PRIOR, DEFAULT_SEARCH_TOLERANCE
from bayesfactor_py.design.containers import InputTable
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.response import read_outcome_data
from bayesfactor_py.errors import BayesFactorError, FormulaError
from bayesfactor_py.formula.formula import Formula
from bayesfactor_py.formula.hierarchy import MAX_MODELS, MODEL_SETS, SEARCH
from bayesfactor_py.formula.parser import parse_formula
from bayesfactor_py.formula.terms import format_term_label
from bayesfactor_py.models.builder import build_analysis
from bayesfactor_py.models.families.registry import FAMILIES
from bayesfactor_py.models.integration_options import DEFAULT_SEED, IntegrationOptions
from bayesfactor_py.models.terms.model_sets import format_model_formulas
from bayesfactor_py.models.terms.scales import PriorScales
from bayesfactor_py.models.terms.specification import Specification
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.public import public
from bayesfactor_py.results.linear import LinearBayesFactor
from bayesfactor_py.results.parameter_docs import SAMPLING_PARAMETERS
from bayesfactor_py.results.posterior import Posterior
from bayesfactor_py.search.correction import ExactEvidence
from bayesfactor_py.search.model_search import ModelSearch

_TABLE_KINDS = (*MODEL_SETS, SEARCH)


def _fit_models(
    specification: Specification,
    data: Dataset,
    integration_options: IntegrationOptions,
    model_prior: str | None = None,
) -> LinearBayesFactor:
    if specification.which_models == SEARCH:
        return _search_models(specification, data, integration_options, model_prior)
    if model_prior is not None:
        raise BayesFactorError(
            "model_prior is for whichModels='search'. A complete table serves every prior: pass "
            f"prior={model_prior!r} to inclusion(), or to any estimate."
        )
    analysis = build_analysis(specification, data)
    integration_options = integration_options.apply_default_tolerance(analysis.default_tolerance)
    comparison = Comparison.from_analysis(analysis, integration_options)
    return LinearBayesFactor(comparison.refit_models(integration_options))


def _search_models(
    specification: Specification,
    data: Dataset,
    integration_options: IntegrationOptions,
    model_prior: str | None,
) -> LinearBayesFactor:
    """Search to the user's tolerance, which is in probability. The rows keep their default one."""
    prior = ModelPrior.from_arguments(model_prior, {}, DEFAULT_SEARCH_PRIOR)
    tolerance = integration_options.apply_default_tolerance(DEFAULT_SEARCH_TOLERANCE).tolerance
    analysis = build_analysis(specification, data)
    row_options = replace(integration_options, tolerance=analysis.default_tolerance)
    search = ModelSearch(prior, tolerance, ExactEvidence(analysis, row_options))
    return LinearBayesFactor(search.compare_best_models())


@public(LINEAR_DOCS, COMMON_DOCS)
def anovaBF(
    formula: str,
    data: Any,
    whichRandom: NamesArgument = None,
    whichModels: str = "withmain",
    iterations: int | None = None,
    progress: bool | None = None,
    rscaleFixed: ScaleArgument = "medium",
    rscaleRandom: ScaleArgument = "nuisance",
    rscaleEffects: Mapping[str, ScaleArgument] | None = None,
    multicore: bool = False,
    method: str = "auto",
    *,
    family: str | None = None,
    link: str | None = None,
    success: Any = None,
    weights: Any = None,
    equal_var: bool | str = "auto",
    sphericity: bool | str = "auto",
    correlated: bool | str = "auto",
    overdispersion: bool | str = "auto",
    random_slopes: bool | str = "auto",
    effect_unit: str | None = None,
    tolerance: float | None = None,
    seed: int = DEFAULT_SEED,
    n_jobs: int | None = None,
    max_models: int = MAX_MODELS,
    max_terms: int | None = None,
    model_prior: str | None = None,
) -> LinearBayesFactor:
    """Bayes factors for the main effects and interactions of a factorial design.

    All fixed factors are crossed, even if written `a + b`. Random terms, slopes included, are in
    every model and make up the denominator.

    Returns
    -------
    LinearBayesFactor
        A row for each model.

    Examples
    --------
    >>> from bayesfactor_py import anovaBF, datasets
    >>> bf = anovaBF("RT ~ shape*color + ID", datasets.load("puzzles"), whichRandom="ID")
    >>> round(float(bf["shape + color"]), 2)
    11.89
    """
    parsed, table = read_formula(formula, data, whichRandom, only_factors=True, weights=weights)
    family_name, dataset = read_outcome_data(
        parsed, table, validate_family(family), success, only_factors=True, weights=weights
    )
    integration_options = build_default_integration_options(family_name).apply_arguments(
        tolerance=tolerance,
        iterations=iterations,
        method=method,
        seed=seed,
        n_jobs=n_jobs,
        progress=progress,
        multicore=multicore,
    )
    specification = Specification(
        family=FAMILIES[family_name],
        link=validate_link(link, family_name),
        formula=parsed,
        settings=validate_assumptions(
            equal_var=equal_var,
            sphericity=sphericity,
            correlated=correlated,
            overdispersion=overdispersion,
        ),
        scales=PriorScales.from_arguments(rscaleFixed, rscaleRandom, effects=rscaleEffects),
        which_models=options.validate_choice(whichModels, _TABLE_KINDS, "whichModels"),
        is_factorial=True,
        random_slopes=options.validate_setting(random_slopes, "random_slopes"),
        effect_unit=validate_effect_unit(effect_unit),
        columns=tuple(table.variable_names),
        max_models=options.validate_count(max_models, "max_models"),
        max_terms=None if max_terms is None else options.validate_count(max_terms, "max_terms"),
    )
    return _fit_models(specification, dataset, integration_options, model_prior)


@public(LINEAR_DOCS, COMMON_DOCS)
def generalTestBF(
    formula: str,
    data: Any,
    whichRandom: NamesArgument = None,
    whichModels: str = "withmain",
    neverExclude: NamesArgument = None,
    iterations: int | None = None,
    progress: bool | None = None,
    rscaleFixed: ScaleArgument = "medium",
    rscaleRandom: ScaleArgument = "nuisance",
    rscaleCont: ScaleArgument = "medium",
    rscaleEffects: Mapping[str, ScaleArgument] | None = None,
    multicore: bool = False,
    method: str = "auto",
    *,
    family: str | None = None,
    link: str | None = None,
    success: Any = None,
    weights: Any = None,
    equal_var: bool | str = "auto",
    sphericity: bool | str = "auto",
    correlated: bool | str = "auto",
    overdispersion: bool | str = "auto",
    random_slopes: bool | str = "auto",
    effect_unit: str | None = None,
    tolerance: float | None = None,
    seed: int = DEFAULT_SEED,
    n_jobs: int | None = None,
    max_models: int = MAX_MODELS,
    max_terms: int | None = None,
    model_prior: str | None = None,
) -> LinearBayesFactor:
    """Bayes factors for the submodels of a formula with factors and covariates.

    The denominator is the intercept-only model, or the full model for "top". Where there are
    slopes or bars, the random terms are in every model. The model of the kept terms is then the
    denominator, and also the last row.

    Returns
    -------
    LinearBayesFactor
        A row for each model.

    Examples
    --------
    >>> from bayesfactor_py import datasets, generalTestBF
    >>> generalTestBF("RT ~ shape + color + (1 | ID)", datasets.load("puzzles")).labels
    ['shape + ID', 'color + ID', 'shape + color + ID', 'ID']
    """
    parsed, table = read_formula(formula, data, whichRandom, weights=weights)
    family_name, dataset = read_outcome_data(
        parsed, table, validate_family(family), success, weights=weights
    )
    integration_options = build_default_integration_options(family_name).apply_arguments(
        tolerance=tolerance,
        iterations=iterations,
        method=method,
        seed=seed,
        n_jobs=n_jobs,
        progress=progress,
        multicore=multicore,
    )
    specification = Specification(
        family=FAMILIES[family_name],
        link=validate_link(link, family_name),
        formula=parsed,
        settings=validate_assumptions(
            equal_var=equal_var,
            sphericity=sphericity,
            correlated=correlated,
            overdispersion=overdispersion,
        ),
        scales=PriorScales.from_arguments(rscaleFixed, rscaleRandom, rscaleCont, rscaleEffects),
        which_models=options.validate_choice(whichModels, _TABLE_KINDS, "whichModels"),
        never_exclude=tuple(options.normalize_names(neverExclude, "neverExclude")),
        random_slopes=options.validate_setting(random_slopes, "random_slopes"),
        effect_unit=validate_effect_unit(effect_unit),
        max_models=options.validate_count(max_models, "max_models"),
        max_terms=None if max_terms is None else options.validate_count(max_terms, "max_terms"),
    )
    return _fit_models(specification, dataset, integration_options, model_prior)


@public(LINEAR_DOCS, COMMON_DOCS)
def regressionBF(
    formula: str,
    data: Any,
    whichModels: str = "all",
    progress: bool | None = None,
    rscaleCont: ScaleArgument = "medium",
    *,
    neverExclude: NamesArgument = None,
    rscaleFixed: ScaleArgument = "medium",
    family: str | None = None,
    link: str | None = None,
    success: Any = None,
    weights: Any = None,
    equal_var: bool | str = "auto",
    sphericity: bool | str = "auto",
    correlated: bool | str = "auto",
    overdispersion: bool | str = "auto",
    iterations: int | None = None,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int = DEFAULT_SEED,
    n_jobs: int | None = None,
    multicore: bool = False,
    max_models: int = MAX_MODELS,
    max_terms: int | None = None,
    model_prior: str | None = None,
) -> LinearBayesFactor:
    """Bayes factors for the subsets of covariates and factors, against the intercept alone.

    Parameters
    ----------
    formula : str
        Such as "y ~ x + z", or "y ~ ." for every other column.

    Returns
    -------
    LinearBayesFactor
        A row for each model.

    Examples
    --------
    >>> from bayesfactor_py import datasets, regressionBF
    >>> cities = datasets.load("surname_cities")
    >>> regressionBF("proportion ~ baseline + population", cities).max().labels
    ['baseline']
    """
    parsed, table = read_formula(formula, data, None, weights=weights)
    family_name, dataset = read_outcome_data(
        parsed, table, validate_family(family), success, weights=weights
    )
    integration_options = build_default_integration_options(family_name).apply_arguments(
        tolerance=tolerance,
        iterations=iterations,
        method=method,
        seed=seed,
        n_jobs=n_jobs,
        progress=progress,
        multicore=multicore,
    )
    _check_regression(parsed)
    specification = Specification(
        family=FAMILIES[family_name],
        link=validate_link(link, family_name),
        formula=parsed,
        settings=validate_assumptions(
            equal_var=equal_var,
            sphericity=sphericity,
            correlated=correlated,
            overdispersion=overdispersion,
        ),
        scales=PriorScales.from_arguments(rscaleFixed, covariate=rscaleCont),
        never_exclude=tuple(options.normalize_names(neverExclude, "neverExclude")),
        which_models=options.validate_choice(whichModels, _TABLE_KINDS, "whichModels"),
        max_models=options.validate_count(max_models, "max_models"),
        max_terms=None if max_terms is None else options.validate_count(max_terms, "max_terms"),
    )
    return _fit_models(specification, dataset, integration_options, model_prior)


def _check_regression(formula: Formula) -> None:
    for term in formula.terms:
        if len(term) > 1:
            raise FormulaError(
                f"regressionBF takes no interactions, such as {format_term_label(term)!r}. "
                "Use generalTestBF."
            )


@overload
def lmBF(*args: Any, posterior: Literal[True], **kwargs: Any) -> Posterior: ...
@overload
def lmBF(
    formula: str,
    data: Any,
    whichRandom: NamesArgument = None,
    rscaleFixed: ScaleArgument = "medium",
    rscaleRandom: ScaleArgument = "nuisance",
    rscaleCont: ScaleArgument = "medium",
    rscaleEffects: Mapping[str, ScaleArgument] | None = None,
    posterior: Literal[False] = False,
    progress: bool | None = None,
    *,
    family: str | None = None,
    link: str | None = None,
    success: Any = None,
    weights: Any = None,
    equal_var: bool | str = "auto",
    sphericity: bool | str = "auto",
    correlated: bool | str = "auto",
    overdispersion: bool | str = "auto",
    effect_unit: str | None = None,
    iterations: int | None = None,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int = DEFAULT_SEED,
    n_jobs: int | None = None,
    multicore: bool = False,
) -> LinearBayesFactor: ...
@public(LINEAR_DOCS, SAMPLING_PARAMETERS, COMMON_DOCS)  # type: ignore[misc]
def lmBF(
    formula: str,
    data: Any,
    whichRandom: NamesArgument = None,
    rscaleFixed: ScaleArgument = "medium",
    rscaleRandom: ScaleArgument = "nuisance",
    rscaleCont: ScaleArgument = "medium",
    rscaleEffects: Mapping[str, ScaleArgument] | None = None,
    posterior: bool = False,
    progress: bool | None = None,
    *,
    family: str | None = None,
    link: str | None = None,
    success: Any = None,
    weights: Any = None,
    equal_var: bool | str = "auto",
    sphericity: bool | str = "auto",
    correlated: bool | str = "auto",
    overdispersion: bool | str = "auto",
    effect_unit: str | None = None,
    iterations: int | None = None,
    thin: int = 1,
    columnFilter: NamesArgument = None,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int = DEFAULT_SEED,
    n_jobs: int | None = None,
    multicore: bool = False,
) -> LinearBayesFactor | Posterior:
    """The Bayes factor of one model against the intercept-only model.

    It fits the terms that it is given and makes no choice from the data, so that two calls can be
    divided: "auto" keeps each classical assumption. With `whichRandom` it is R's model. With bars,
    its prior scales are in the units of `anovaBF` and `generalTestBF`.

    Parameters
    ----------
    posterior : bool
        Return `iterations` draws from the model's posterior instead, by default 10,000.
    progress : bool, optional
        Show a progress bar on long jobs. By default, only in a terminal or a notebook.

    Returns
    -------
    LinearBayesFactor or Posterior

    Examples
    --------
    >>> from bayesfactor_py import datasets, lmBF
    >>> puzzles = datasets.load("puzzles")
    >>> ratio = lmBF("RT ~ shape + color + (1 | ID)", puzzles) / lmBF("RT ~ (1 | ID)", puzzles)
    >>> round(float(ratio), 2)
    11.89
    """
    parsed, table = read_formula(formula, data, whichRandom, weights=weights)
    family_name, dataset = read_outcome_data(
        parsed, table, validate_family(family), success, weights=weights
    )
    integration_options = build_default_integration_options(family_name).apply_arguments(
        tolerance=tolerance,
        method=method,
        seed=seed,
        n_jobs=n_jobs,
        progress=progress,
        multicore=multicore,
    )
    is_r_model = bool(parsed.random) and not parsed.bar_terms
    specification = Specification(
        family=FAMILIES[family_name],
        link=validate_link(link, family_name),
        formula=parsed,
        settings=validate_assumptions(
            equal_var=equal_var,
            sphericity=sphericity,
            correlated=correlated,
            overdispersion=overdispersion,
        ),
        scales=PriorScales.from_arguments(rscaleFixed, rscaleRandom, rscaleCont, rscaleEffects),
        random_slopes=False,
        effect_unit=validate_effect_unit(effect_unit) or (None if is_r_model else "auto"),
    )
    if not options.validate_flag(posterior, "posterior"):
        return _fit_models(
            specification, dataset, integration_options.apply_arguments(iterations=iterations)
        )
    unfitted = LinearBayesFactor(
        Comparison.from_analysis(build_analysis(specification, dataset), integration_options)
    )
    draw_count = options.DEFAULT_DRAW_COUNT if iterations is None else iterations
    return unfitted.posterior(0, draw_count, thin=thin, columnFilter=columnFilter)


@public(LINEAR_DOCS)
def enumerateGeneralModels(
    fmla: str,
    whichModels: str = "withmain",
    neverExclude: NamesArgument = None,
    includeBottom: bool = True,
    data: Any = None,
    *,
    whichRandom: NamesArgument = None,
    max_models: int = MAX_MODELS,
) -> list[str]:
    """The formulas of the submodels of the terms as written, for use with `lmBF`.

    Parameters
    ----------
    fmla : str
        The formula of the full model.
    includeBottom : bool
        End the list with the model of the kept terms alone.
    data : DataFrame, optional
        Needed only to expand ".".
    whichRandom : str or list of str, optional
        Needed only so that a slope in `neverExclude` does not force a fixed term into every model.

    Returns
    -------
    list of str

    Examples
    --------
    >>> from bayesfactor_py import enumerateGeneralModels
    >>> enumerateGeneralModels("y ~ a*b")
    ['y ~ a', 'y ~ b', 'y ~ a + b', 'y ~ a + b + a:b']
    """
    formula = parse_formula(fmla, None if data is None else InputTable(data).names)
    return format_model_formulas(
        formula.add_random_factors(normalize_random_names(whichRandom)),
        options.normalize_names(neverExclude, "neverExclude"),
        which=options.validate_choice(whichModels, MODEL_SETS, "whichModels"),
        with_bottom=options.validate_flag(includeBottom, "includeBottom"),
        limit=options.validate_count(max_models, "max_models"),
    )
