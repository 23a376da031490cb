"""Validate the arguments of design_analysis, and build the studies that it simulates."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from bayesfactor_py import options
from bayesfactor_py.api.formulas import (
    NamesArgument,
    ScaleArgument,
    validate_link,
)
from bayesfactor_py.api.inputs import broadcast_arguments
from bayesfactor_py.api.simple_options import build_regions, validate_prior
from bayesfactor_py.design.containers import InputTable
from bayesfactor_py.design.vectors import check_values, read_vector
from bayesfactor_py.errors import BayesFactorError, build_unknown_name_error
from bayesfactor_py.models.assumptions.choice import AUTO, AssumptionSettings, Setting
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.one_effect import UNBOUNDED
from bayesfactor_py.models.simple.correlation import FISHER_Z
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.scales import PriorScales
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.planning import assumed_parameters, pilot, simple
from bayesfactor_py.planning.factorial import is_fitted_individually
from bayesfactor_py.planning.studies import SimulatedStudies
from bayesfactor_py.results.bayes_factor import BayesFactor
from bayesfactor_py.results.linear import LinearBayesFactor
from bayesfactor_py.results.posterior import Posterior

_MAX_ABS_EFFECT = 1e6
_ZERO_SD_TOLERANCE = 1e-12  # makes the exclusive lower bound accept an SD of 0


class DesignArguments(TypedDict, total=False):
    """The arguments of design_analysis that apply only to some kinds of study."""

    rscale: ScaleArgument | None
    alternative: str | None
    prior: Any
    means: Any
    levels: Mapping[str, int] | None
    within: NamesArgument
    sd: Any
    correlation: float | None
    term: str | None
    matched: bool | None
    random_slopes: bool | str | None
    equal_var: bool | str | None
    sphericity: bool | str | None
    correlated: bool | str | None
    rscaleFixed: ScaleArgument | None
    rscaleRandom: ScaleArgument | None
    rscaleCont: ScaleArgument | None
    allocation: Any
    trials: int | None
    trial_sd: float | None
    items: int | None
    item_sd: float | None
    item_slope_sd: float | None
    covariate_correlation: float | None
    slopes: Mapping[str, float] | None
    family: str | None
    link: str | None


_ASSUMPTION_ARGUMENTS = ("equal_var", "sphericity", "correlated")
_SIMPLE_TEST_ARGUMENTS = ("rscale", "alternative", "prior", "allocation")
_FACTORIAL_PILOT_ARGUMENTS = ("term", "matched", "allocation", *_ASSUMPTION_ARGUMENTS)
_REGRESSION_ARGUMENTS = (
    "slopes",
    "correlation",
    "term",
    "matched",
    "rscaleCont",
    "family",
    "link",
    "equal_var",
)
_FACTORIAL_ARGUMENTS = tuple(
    name
    for name in DesignArguments.__annotations__
    if name not in (*_SIMPLE_TEST_ARGUMENTS[:-1], "slopes", "correlated")
)


def build_planned_studies(
    test: str | BayesFactor,
    effect_size: Any,
    arguments: Mapping[str, Any],
    study_count: int,
    integration_options: IntegrationOptions,
) -> SimulatedStudies:
    """Build the studies for `test`. `arguments` holds the `DesignArguments` that are not None."""
    if isinstance(test, BayesFactor):
        if effect_size is not None:
            raise BayesFactorError("A pilot determines the effect. Omit effect_size.")
        return _build_pilot_studies(test, arguments, study_count, integration_options)
    if test == "regression":
        if effect_size is not None:
            raise BayesFactorError(
                "A regression takes slopes, such as {'x': 0.3}, not effect_size."
            )
        return _build_regression_studies(arguments, study_count)
    if test == "factorial":
        effect_sizes = (
            None
            if effect_size is None
            else _sample_effects(effect_size, study_count, integration_options)
        )
        return _build_factorial_studies(effect_sizes, arguments, study_count)
    return _build_simple_studies(
        test, _sample_effects(effect_size, study_count, integration_options), arguments
    )


def choose_simulation_count(test: str | BayesFactor, arguments: Mapping[str, Any]) -> int:
    """Return the default number of simulations, which is lower for designs that are slow to fit."""
    if isinstance(test, LinearBayesFactor):
        analysis = test.comparison.largest_analysis.base_analysis
        assert isinstance(analysis, TermAnalysis)
        is_unbatched = is_fitted_individually(analysis.data, is_normal=analysis.family.is_normal)
    elif isinstance(test, str) and test in ("factorial", "regression"):
        has_covariates_or_items = not arguments.keys().isdisjoint(
            ["slopes", "items", "covariate_correlation"]
        )
        is_unbatched = has_covariates_or_items or arguments.get("family") == "binomial"
    else:
        return 10_000
    return 200 if is_unbatched else 1000


def _read_allocation(arguments: Mapping[str, Any]) -> Array | None:
    if "allocation" not in arguments:
        return None
    return np.array(
        options.validate_numbers(arguments["allocation"], "Each value in allocation", 0)
    )


def _compute_size_ratio(arguments: Mapping[str, Any]) -> float:
    """Return the size of the larger of two samples divided by that of the smaller."""
    allocation = _read_allocation(arguments)
    if allocation is not None and len(allocation) != 2:
        raise BayesFactorError(
            "allocation needs a relative size for each of the 2 samples, such as [1, 2]."
        )
    return 1.0 if allocation is None else float(allocation.max() / allocation.min())


def _is_first_group_larger(arguments: Mapping[str, Any]) -> bool:
    allocation = _read_allocation(arguments)
    return allocation is not None and bool(allocation[0] > allocation[-1])


def _compute_sd_ratio(arguments: Mapping[str, Any]) -> float:
    """Return the SD of the smaller of two samples divided by that of the larger."""
    sds = options.validate_numbers(arguments.get("sd", [1, 1]), "Each value in sd", 0)
    if len(sds) != 2:
        raise BayesFactorError("sd needs a relative SD for each of the 2 samples, such as [2, 1].")
    return float(sds[1] / sds[0] if _is_first_group_larger(arguments) else sds[0] / sds[1])


def _read_assumptions(arguments: Mapping[str, Any]) -> dict[str, Setting]:
    names = (name for name in _ASSUMPTION_ARGUMENTS if name in arguments)
    return {name: options.validate_setting(arguments[name], name) for name in names}


def _check_supported_arguments(
    arguments: Mapping[str, Any], supported_names: tuple[str, ...]
) -> None:
    if unsupported_names := arguments.keys() - set(supported_names):
        raise build_unknown_name_error(
            min(unsupported_names), supported_names, "setting of this design:"
        )


def _sample_effects(
    effect_size: Any, study_count: int, integration_options: IntegrationOptions
) -> Array:
    """Sample the true effect of each simulated study."""
    rng = options.create_rng(integration_options.seed)
    if effect_size is None:
        raise BayesFactorError(
            "Give the expected effect_size, or pass a pilot's result as the test."
        )
    if isinstance(effect_size, Posterior):
        effect_size = effect_size["rho" if "rho" in effect_size else "delta"]
    elif hasattr(effect_size, "rvs"):
        effect_size = validate_prior(effect_size).rvs(study_count, random_state=rng)
    elif hasattr(effect_size, "icdf"):  # scipy's newer classes
        effect_size = validate_prior(effect_size).icdf(rng.random(study_count))
    values = read_vector(effect_size, "effect_size")
    check_values(values, np.abs(values) < _MAX_ABS_EFFECT, "effect_size", "a number")
    if not len(values):
        raise BayesFactorError("effect_size is empty.")
    return np.resize(rng.permutation(values), study_count)


def _build_simple_studies(
    test: str, effects: Array, arguments: Mapping[str, Any]
) -> SimulatedStudies:
    two_sample_arguments = ("equal_var", "sd") if test == "two-sample" else ()
    _check_supported_arguments(arguments, _SIMPLE_TEST_ARGUMENTS + two_sample_arguments)
    kind = "correlation" if test == "correlation" else "t"
    scale = FISHER_Z if test == "correlation" else UNBOUNDED
    return simple.build_studies_from_effects(
        test,
        effects,
        rscale=options.resolve_prior_scale(arguments.get("rscale", "medium"), kind, "rscale"),
        prior=validate_prior(arguments.get("prior")),
        regions=build_regions(None, arguments.get("alternative", "two-sided"), scale.bounds),
        size_ratio=_compute_size_ratio(arguments),
        sd_ratio=_compute_sd_ratio(arguments),
        equal_var=_read_assumptions(arguments).get("equal_var", AUTO),
    )


def _build_pilot_studies(
    result: BayesFactor,
    arguments: Mapping[str, Any],
    study_count: int,
    integration_options: IntegrationOptions,
) -> SimulatedStudies:
    comparison = result.comparison
    if not isinstance(result, LinearBayesFactor):
        _check_supported_arguments(arguments, ("allocation", "equal_var"))
        return simple.build_studies_from_pilot(
            comparison.require_single_model("A pilot"),
            comparison.denominator,
            study_count,
            integration_options,
            size_ratio=_compute_size_ratio(arguments),
            is_first_larger=_is_first_group_larger(arguments),
            equal_var=_read_assumptions(arguments).get("equal_var"),
        )
    _check_supported_arguments(arguments, _FACTORIAL_PILOT_ARGUMENTS)
    matched = options.validate_flag(arguments.get("matched", True), "matched")
    return pilot.build_studies_from_pilot(
        comparison,
        term=arguments.get("term"),
        matched=matched,
        allocation=_read_allocation(arguments),
        overrides=_read_assumptions(arguments),
        study_count=study_count,
        seed=integration_options.seed,
    )


def _read_analysis_settings(
    arguments: Mapping[str, Any],
) -> assumed_parameters.StudyAnalysisSettings:
    family = options.validate_choice(
        arguments.get("family", "gaussian"), ("gaussian", "binomial"), "family"
    )
    return assumed_parameters.StudyAnalysisSettings(
        family=family,
        link=validate_link(arguments.get("link"), family),
        scales=PriorScales.from_arguments(
            arguments.get("rscaleFixed", "medium"),
            arguments.get("rscaleRandom", "nuisance"),
            arguments.get("rscaleCont", "medium"),
        ),
        random_slopes=options.validate_setting(
            arguments.get("random_slopes", "auto"), "random_slopes"
        ),
        assumptions=AssumptionSettings(**_read_assumptions(arguments)),
        term=arguments.get("term"),
        matched=options.validate_flag(arguments.get("matched", True), "matched"),
    )


def _build_regression_studies(arguments: Mapping[str, Any], study_count: int) -> SimulatedStudies:
    _check_supported_arguments(arguments, _REGRESSION_ARGUMENTS)
    slopes = arguments.get("slopes")
    if not isinstance(slopes, Mapping) or not slopes:
        raise BayesFactorError("A regression needs slopes: a dict such as {'x': 0.3, 'z': 0}.")
    validated_slopes = {
        str(name): options.validate_number(slope, f"slopes[{name!r}]")
        for name, slope in slopes.items()
    }
    correlation = options.validate_number(arguments.get("correlation", 0), "correlation", -1, 1)
    return assumed_parameters.build_regression_studies(
        validated_slopes, correlation, _read_analysis_settings(arguments), study_count
    )


def _build_factorial_studies(
    effect_sizes: Array | None, arguments: Mapping[str, Any], study_count: int
) -> SimulatedStudies:
    _check_supported_arguments(arguments, _FACTORIAL_ARGUMENTS)
    settings = _read_analysis_settings(arguments)
    has_means = "means" in arguments
    if has_means == ("levels" in arguments) or has_means != (effect_sizes is None):
        raise BayesFactorError("A factorial design takes either means, or levels with effect_size.")
    if has_means:
        cells = assumed_parameters.CellMeansTable.from_table(InputTable(arguments["means"]))
    else:
        cells = assumed_parameters.CellMeansTable.from_level_counts(
            _validate_level_counts(arguments["levels"])
        )
    if settings.family == "binomial":
        is_probability = (cells.means > 0) & (cells.means < 1)
        check_values(
            cells.means, is_probability, "For a binary outcome, each of means", "a probability"
        )
    within = list(dict.fromkeys(options.normalize_names(arguments.get("within"), "within")))
    if unknown_factors := set(within) - cells.factors.keys():
        raise build_unknown_name_error(min(unknown_factors), cells.factors, "factor in within:")
    if bool(within) != ("correlation" in arguments):
        raise BayesFactorError(
            "within and correlation (of one subject's cells) must be passed together."
        )
    variation = _read_variance_components(arguments, cells, is_normal=settings.family == "gaussian")
    return assumed_parameters.build_factorial_studies(
        cells,
        effect_sizes,
        variation,
        settings,
        within=within,
        allocation=_read_allocation(arguments),
        study_count=study_count,
    )


def _read_variance_components(
    arguments: Mapping[str, Any], cells: assumed_parameters.CellMeansTable, *, is_normal: bool
) -> assumed_parameters.VarianceComponents:
    trials = options.validate_count(arguments.get("trials", 1), "trials")
    items = options.validate_count(arguments["items"], "items", 2) if "items" in arguments else 0
    has_trials = trials > 1 or items > 0
    needs_sd = (
        is_normal or has_trials or "within" in arguments or "covariate_correlation" in arguments
    )
    if "means" in arguments and needs_sd and "sd" not in arguments:
        raise BayesFactorError("With means, give sd: the SD within a cell, or one for each cell.")
    if ("trial_sd" in arguments) != (has_trials and is_normal):
        raise BayesFactorError(
            "trial_sd is required with trials or items for a normal outcome, and invalid otherwise."
        )
    if ("item_sd" in arguments) != bool(items) or ("item_slope_sd" in arguments and not items):
        raise BayesFactorError(
            "items and item_sd must be passed together, and item_slope_sd requires them."
        )
    sd, _ = broadcast_arguments(
        sd=read_vector(arguments.get("sd", float(needs_sd)), "sd"), cells=cells.means
    )
    if needs_sd:
        check_values(sd, sd > 0, "sd", "above 0")

    def read_sd(name: str) -> float:
        return max(options.validate_number(arguments.get(name, 0), name, -_ZERO_SD_TOLERANCE), 0)

    covariate_correlation = arguments.get("covariate_correlation")
    if covariate_correlation is not None:
        covariate_correlation = options.validate_number(
            covariate_correlation, "covariate_correlation", -1, 1
        )
    return assumed_parameters.VarianceComponents(
        sd=sd,
        correlation=options.validate_number(arguments.get("correlation", 0), "correlation", -1, 1),
        covariate_correlation=covariate_correlation,
        trial_count=trials,
        trial_sd=read_sd("trial_sd"),
        item_count=items,
        item_sd=read_sd("item_sd"),
        item_slope_sd=read_sd("item_slope_sd"),
    )


def _validate_level_counts(levels: Any) -> dict[str, int]:
    if not isinstance(levels, Mapping) or not levels:
        raise BayesFactorError("levels must be a dict of each factor's number of levels: {'a': 2}.")
    return {
        str(name): options.validate_count(level_count, f"levels[{name!r}]", 2)
        for name, level_count in levels.items()
    }
