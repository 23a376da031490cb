"""nle_test, and the tests that combine several of its results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesfactor_py import options
from bayesfactor_py.api.formulas import read_formula
from bayesfactor_py.api.simple_options import build_integration_options
from bayesfactor_py.api.simple_parameter_docs import MULTIPLE_STUDY_DOCS, SIMPLE_TEST_DOCS
from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.design.unit_counts import UnitCounts, read_unit_counts
from bayesfactor_py.errors import BayesFactorError, DataError, FormulaError
from bayesfactor_py.formula.expressions import Expression
from bayesfactor_py.formula.formula import Formula
from bayesfactor_py.models.analysis import Model
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.links import LINKS
from bayesfactor_py.models.name_letter.analysis import REGIONS_BY_ALTERNATIVE, NameLetterAnalysis
from bayesfactor_py.models.name_letter.beta import BetaHierarchy
from bayesfactor_py.models.name_letter.hierarchy import Hierarchy
from bayesfactor_py.models.name_letter.location_scale import LocationScaleHierarchy
from bayesfactor_py.models.name_letter.meta import build_study_hierarchy
from bayesfactor_py.models.name_letter.same_effect import SEPARATE, SHARED, SharedEffectAnalysis
from bayesfactor_py.models.name_letter.units import BinomialUnits
from bayesfactor_py.models.one_effect import ALTERNATIVE, NULL
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.public import public
from bayesfactor_py.results.bayes_factor import BayesFactor
from bayesfactor_py.results.name_letter import NameLetterBayesFactor, get_name_letter_analysis

StudyResults = (
    NameLetterBayesFactor | Sequence[NameLetterBayesFactor] | Mapping[Any, NameLetterBayesFactor]
)

_EXAMPLE_FORMULA = "'count | trials ~ baseline + unit' with whichRandom='unit'"
_DISTRIBUTIONS = (LocationScaleHierarchy.distribution, BetaHierarchy.distribution)
_SCALE_BOUNDS = (1e-6, 1e4)  # far wider than any plausible effect on a probit or logit scale
_DF_BOUNDS = (1 - 1e-9, 1e6)  # from the Cauchy (df=1, inclusive) to approximately normal

_DOCTEST_SETUP = """
    >>> from bayesfactor_py import datasets, nle_test
    >>> formula = "matches | population ~ baseline"
    >>> saints = nle_test(formula, datasets.load("saint_cities"))
    >>> surnames = nle_test(formula, datasets.load("surname_cities"))"""


@public(SIMPLE_TEST_DOCS, COMMON_DOCS)
def nle_test(
    formula: str,
    data: Any,
    whichRandom: str | None = None,
    *,
    alternative: str = "two-sided",
    rscale: float = 1.0,
    sigma_max: float = 10.0,
    link: str = "probit",
    distribution: str = "normal",
    df: float | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> NameLetterBayesFactor:
    """Test whether counts depart from their baseline rates, allowing each unit its own effect.

    On the link's scale, each unit's rate is its baseline plus an effect alpha. The effects are
    normal, with an SD of sigma and a mean of delta * sigma. The null is delta = 0 (Dyjas et al.,
    2012).

    Parameters
    ----------
    formula : str
        "count | trials ~ baseline", or "cbind(count, failures) ~ baseline". Either side may
        contain expressions, as in "round(proportion * population) | population".
    whichRandom : str, optional
        A column in the formula that names the units. Rows with one name share an effect. Without
        it, each row is a unit.
    rscale : float
        The SD of delta's normal prior.
    sigma_max : float
        The upper end of sigma's uniform prior.
    link : {"probit", "logit"}
        The scale on which effects add to baselines.
    distribution : {"normal", "beta"}
        "beta" gives the units' rates a beta distribution, in place of normal effects. Delta = 0
        then says that the mean rate equals the baseline, where by default the median rate does.
        Each unit needs a single baseline.
    df : float, optional
        Degrees of freedom, 1 or more, for a t distribution of the effects in place of the normal.

    Returns
    -------
    NameLetterBayesFactor
        One row, against delta = 0.

    Examples
    --------
    >>> from bayesfactor_py import datasets, nle_test
    >>> cities = datasets.load("surname_cities")
    >>> result = nle_test("matches | population ~ baseline + name", cities, whichRandom="name")
    >>> round(float(result), 2)
    36.89
    >>> round(float(nle_test("matches | population ~ baseline", cities, distribution="beta")))
    467
    """
    integration_options = build_integration_options(seed, progress)
    priors = _validate_prior_settings(alternative=alternative, rscale=rscale, sigma_max=sigma_max)
    link = options.validate_choice(link, LINKS, "link")
    distribution = options.validate_choice(distribution, _DISTRIBUTIONS, "distribution")
    if df is not None:
        df = options.validate_number(df, "df", *_DF_BOUNDS)
    parsed, table = read_formula(formula, data, whichRandom, allows_offset=False)
    random_names = parsed.random_names
    unit_counts = read_unit_counts(
        table,
        _extract_count_expressions(parsed, random_names),
        random_names[0] if random_names else None,
    )
    analysis = NameLetterAnalysis(
        hierarchy=_build_hierarchy(unit_counts, link, distribution, df),
        names=unit_counts.names,
        description=(f"{unit_counts.note}; {len(unit_counts.names):,} units; {link} link",),
        **priors,
    )
    return _build_result(analysis, integration_options)


@public(MULTIPLE_STUDY_DOCS, SIMPLE_TEST_DOCS, COMMON_DOCS, setup=_DOCTEST_SETUP)
def nle_same_effect(
    *studies: StudyResults, alternative: str | None = None, rscale: float | None = None
) -> BayesFactor:
    """The Bayes factor for one effect size that all studies share, against one for each.

    Parameters
    ----------
    *studies : NameLetterBayesFactor
        Results of `nle_test`: singly, as a list, or as a dict by name. Each keeps its own sigma.

    Returns
    -------
    BayesFactor
        One row, "Shared d" against "Separate d".

    Examples
    --------
    >>> from bayesfactor_py import nle_same_effect
    >>> round(float(nle_same_effect(saints, surnames)), 3)
    1.565
    """
    analyses = _collect_analyses(studies)
    priors = _validate_prior_settings(
        **_resolve_shared_settings(analyses, alternative=alternative, rscale=rscale)
    )
    analysis = SharedEffectAnalysis(
        studies=tuple(analyses.values()), names=tuple(analyses), **priors
    )
    return BayesFactor(
        Comparison.fit_models(
            [Model(analysis, SHARED)], Model(analysis, SEPARATE), IntegrationOptions()
        )
    )


@public(MULTIPLE_STUDY_DOCS, SIMPLE_TEST_DOCS, COMMON_DOCS, setup=_DOCTEST_SETUP)
def nle_meta(
    *studies: StudyResults,
    alternative: str | None = None,
    rscale: float | None = None,
    sigma_max: float | None = None,
) -> NameLetterBayesFactor:
    """A meta-analysis, which tests the mean of the population that the studies' means come from.

    It applies the model of `nle_test` with studies as the units. Each study keeps its own sigma.

    Parameters
    ----------
    *studies : NameLetterBayesFactor
        Results of `nle_test`: singly, as a list, or as a dict by name.
    sigma_max : float, optional
        The upper end of the uniform prior on the SD between studies. By default, that of the SD
        within them.

    Returns
    -------
    NameLetterBayesFactor
        One row, against a population mean of 0. In its posterior, `delta`, `mu` and `sigma` are
        the population's, and the studies' means are `alpha[name]`.

    Examples
    --------
    >>> from bayesfactor_py import nle_meta
    >>> round(float(nle_meta({"saints": saints, "surnames": surnames})), 3)
    0.857
    """
    analyses = _collect_analyses(studies)
    settings = _resolve_shared_settings(
        analyses, alternative=alternative, rscale=rscale, sigma_max=sigma_max
    )
    priors = _validate_prior_settings(**settings)
    if len({study.hierarchy.units.model_key for study in analyses.values()}) > 1:
        raise BayesFactorError("The studies' means are on different scales. Use one link for all.")
    is_beta = isinstance(next(iter(analyses.values())).hierarchy, BetaHierarchy)
    study_label = "beta-binomial studies" if is_beta else "studies"
    analysis = NameLetterAnalysis(
        hierarchy=build_study_hierarchy(list(analyses.values())),
        names=tuple(analyses),
        description=(f"Meta-analysis of {len(analyses)} {study_label}",),
        **priors,
    )
    return _build_result(analysis, IntegrationOptions())


def _build_hierarchy(
    unit_counts: UnitCounts, link: str, distribution: str, df: float | None
) -> Hierarchy:
    units = BinomialUnits(
        count=unit_counts.count,
        trials=unit_counts.trials,
        baseline=unit_counts.baseline,
        unit=unit_counts.unit,
        link=link,
    )
    if distribution == LocationScaleHierarchy.distribution:
        return LocationScaleHierarchy(units, df)
    if df is not None:
        raise BayesFactorError(
            f"df={df:g} gives the effects a t distribution, so it cannot be combined with "
            "distribution='beta'. Omit one of them."
        )
    baseline_counts = np.bincount(unit_counts.unit)
    if baseline_counts.max() > 1:
        index = int(np.argmax(baseline_counts > 1))
        raise DataError(
            f"Unit {unit_counts.names[index]!r} has {baseline_counts[index]} different baselines, "
            "but distribution='beta' gives each unit one rate, and so needs one baseline. Use "
            "distribution='normal', or remove the unit column so that each row is a unit."
        )
    return BetaHierarchy(units)


def _build_result(
    analysis: NameLetterAnalysis, integration_options: IntegrationOptions
) -> NameLetterBayesFactor:
    models = [Model(analysis, ALTERNATIVE)]
    return NameLetterBayesFactor(
        Comparison.fit_models(models, Model(analysis, NULL), integration_options)
    )


def _validate_prior_settings(alternative: str, **scales: float) -> dict[str, Any]:
    validated_scales = {
        name: options.validate_number(value, name, *_SCALE_BOUNDS) for name, value in scales.items()
    }
    return {
        "alternative": options.validate_choice(alternative, REGIONS_BY_ALTERNATIVE, "alternative"),
        **validated_scales,
    }


def _extract_count_expressions(formula: Formula, random_names: list[str]) -> list[Expression]:
    """Return the expressions for the count, the trials and the baseline."""
    if len(formula.responses) != 2:
        raise FormulaError(f"The left side needs a count and its trials. Write {_EXAMPLE_FORMULA}.")
    baselines = [term for term in formula.terms if list(term) != random_names]
    if len(random_names) > 1 or len(baselines) != 1 or len(baselines[0]) != 1:
        raise FormulaError(
            "The right side takes one baseline, and at most one unit, which must be named in "
            f"whichRandom. Write {_EXAMPLE_FORMULA}."
        )
    return [*formula.responses, formula.variables[baselines[0][0]]]


def _collect_analyses(studies: tuple[Any, ...]) -> dict[str, NameLetterAnalysis]:
    """Return each study's analysis, keyed by its dict key or else by its index."""
    is_collection = len(studies) == 1 and isinstance(studies[0], Mapping | list | tuple)
    results = studies[0] if is_collection else studies
    results_by_name = results if isinstance(results, Mapping) else dict(enumerate(results))
    if len(results_by_name) < 2 or not all(
        isinstance(r, NameLetterBayesFactor) for r in results_by_name.values()
    ):
        raise BayesFactorError(
            "Give two or more results of nle_test: singly, in a list or in a dict."
        )
    analyses = {
        str(name): get_name_letter_analysis(result, "Each study")
        for name, result in results_by_name.items()
    }
    if len({study.hierarchy.distribution for study in analyses.values()}) > 1:
        raise BayesFactorError(
            "The studies mix distribution='normal', whose delta shifts the median rate, and "
            "distribution='beta', whose delta shifts the mean rate. Use one distribution for all."
        )
    return analyses


def _resolve_shared_settings(
    studies: dict[str, NameLetterAnalysis], **overrides: Any
) -> dict[str, Any]:
    """Return each value in `overrides` or, where it is None, the value that all `studies` share."""
    settings = {}
    for name, value in overrides.items():
        study_values = {getattr(study, name) for study in studies.values()}
        if value is None and len(study_values) > 1:
            raise BayesFactorError(f"The studies were tested with different {name}. Pass {name}=.")
        settings[name] = study_values.pop() if value is None else value
    return settings
