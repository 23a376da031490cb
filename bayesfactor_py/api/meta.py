"""meta_analysis."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bayesfactor_py import options
from bayesfactor_py.api.simple_options import (
    build_integration_options,
    build_regions,
    compare_with_null,
    validate_prior,
)
from bayesfactor_py.api.simple_parameter_docs import SIMPLE_TEST_DOCS
from bayesfactor_py.design.containers import is_frame
from bayesfactor_py.design.study_estimates import read_study_frame, read_study_vectors
from bayesfactor_py.errors import BayesFactorError, emit_warning
from bayesfactor_py.models.meta.analysis import MetaAnalysis
from bayesfactor_py.models.meta.priors import (
    COHENS_D,
    DEFAULT_TAU_SCALE,
    NAMED_UNITS,
    EffectUnit,
    InformedTauPrior,
    InverseGammaTauPrior,
    ScaledCauchyPrior,
    TauPrior,
)
from bayesfactor_py.models.meta.studies import NormalStudies
from bayesfactor_py.models.one_effect import UNBOUNDED
from bayesfactor_py.models.simple.informed import Distribution, InformedPrior, select_prior
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.public import public
from bayesfactor_py.results.meta import MetaBayesFactor

# The median standard error of Cohen's d: from a million observations a study, to two in each group.
_PLAUSIBLE_STANDARD_ERRORS = (0.001, 1.5)
_MAX_PLAUSIBLE_ESTIMATE = 5  # the median magnitude of Cohen's d
_SCALE_LIMITS = (1e-12, 1e12)  # as for rscale


@public(SIMPLE_TEST_DOCS, COMMON_DOCS)
def meta_analysis(
    estimates: Any,
    standard_errors: Any = None,
    data: Any = None,
    *,
    labels: Any = None,
    heterogeneity: bool | str = "auto",
    effect_scale: str | float | None = None,
    alternative: str = "two-sided",
    nullInterval: Iterable[float] | None = None,
    rscale: str | float = "medium",
    prior: Distribution = None,
    tau_scale: float = DEFAULT_TAU_SCALE,
    tau_prior: Distribution = None,
    seed: int | None = None,
) -> MetaBayesFactor:
    """The Bayes factor for a mean effect across studies, averaged over fixed and random effects.

    Each estimate is normal around its study's true effect. The true effects have the mean `mu` and
    the SD `tau`, which is 0 for a fixed effect. The default priors are for Cohen's d (Gronau et
    al., 2017); for any other scale, give `effect_scale`.

    Parameters
    ----------
    estimates : array_like or str
        Each study's estimate; or a formula, "estimate | se ~ 1" or "estimate ~ 1".
    standard_errors : array_like or str
        Their standard errors; or, for "estimate ~ 1", the name of their column. After a formula,
        the frame may be given here.
    data : DataFrame, optional
        A frame with one row for each study. Studies with missing values are dropped.
    labels : array_like or str, optional
        The studies' names in the forest plot, or the name of their column.
    heterogeneity : "auto" or bool
        "auto" averages over a fixed effect and random effects, with equal prior probabilities.
        False uses only the fixed effect, and True only random effects.
    effect_scale : {"d", "log_odds", "fisher_z"} or float, optional
        The scale of the estimates, by default "d". A number is the value on it of a Cohen's d of 1:
        for raw mean differences, the outcome's SD. It multiplies `rscale` and `tau_scale`. All
        other arguments, and the results, are in the units of the estimates.
    rscale : float or str
        The scale of the Cauchy prior on `mu`, as a Cohen's d: a number, "medium" (0.707), "wide"
        (1) or "ultrawide" (1.414).
    tau_scale : float
        The scale of the InverseGamma(1, tau_scale) prior on `tau`, as a Cohen's d.
    tau_prior : scipy.stats distribution, optional
        A distribution with a smooth density, such as `halfnorm(scale=0.3)`, in place of that prior.
        It is truncated to positive values.

    Returns
    -------
    MetaBayesFactor
        The alternative against the null. Its posterior has draws of `mu` and `tau`; in the
        average, `tau` is 0 in the draws from the fixed effect.

    Examples
    --------
    >>> from bayesfactor_py import meta_analysis
    >>> d = [0.42, 0.11, 0.35, 0.58, 0.2]
    >>> se = [0.15, 0.12, 0.2, 0.18, 0.1]
    >>> round(float(meta_analysis(d, se)), 2)
    15.66
    """
    unit = _resolve_unit(effect_scale)
    default_prior = ScaledCauchyPrior(options.resolve_prior_scale(rscale, "t", "rscale"), unit.size)
    studies = _read_studies(estimates, standard_errors, data, labels)
    analysis = MetaAnalysis(
        studies=studies,
        prior=select_prior(default_prior, validate_prior(prior), UNBOUNDED),
        regions=build_regions(nullInterval, alternative, UNBOUNDED.bounds),
        tau_prior=_build_tau_prior(tau_scale, tau_prior, unit),
        model_name=MetaAnalysis.select_model(
            options.validate_setting(heterogeneity, "heterogeneity")
        ),
        unit=unit,
    )
    if effect_scale is None and analysis.uses_unit:
        _check_plausible_as_cohens_d(studies)
    integration_options = build_integration_options(seed, None)
    return MetaBayesFactor(compare_with_null(analysis, len(analysis.regions), integration_options))


def _read_studies(estimates: Any, standard_errors: Any, data: Any, labels: Any) -> NormalStudies:
    if not isinstance(estimates, str):
        if data is not None:
            raise BayesFactorError("With data, estimates must be a formula, such as 'd | se ~ 1'.")
        return NormalStudies(*read_study_vectors(estimates, standard_errors, labels))
    if data is None and is_frame(standard_errors):
        data = standard_errors
        standard_errors = None
    return NormalStudies(*read_study_frame(estimates, data, standard_errors, labels))


def _resolve_unit(effect_scale: str | float | None) -> EffectUnit:
    if effect_scale is None:
        return COHENS_D
    if isinstance(effect_scale, str):
        return NAMED_UNITS[options.validate_choice(effect_scale, NAMED_UNITS, "effect_scale")]
    size = options.validate_number(effect_scale, "effect_scale", *_SCALE_LIMITS)
    return EffectUnit("the units of the estimates", size)


def _build_tau_prior(tau_scale: float, distribution: Distribution, unit: EffectUnit) -> TauPrior:
    tau_scale = options.validate_number(tau_scale, "tau_scale", *_SCALE_LIMITS)
    if distribution is None:
        return InverseGammaTauPrior(tau_scale, unit.size)
    if tau_scale != DEFAULT_TAU_SCALE:
        raise BayesFactorError("Give tau_scale or tau_prior, not both.")
    tau_prior = InformedTauPrior(
        InformedPrior(validate_prior(distribution, "tau_prior"), UNBOUNDED)
    )
    if tau_prior.support[1] <= 0:
        raise BayesFactorError(
            f"tau_prior, {tau_prior.name}, has no mass above 0. For tau = 0, use "
            "heterogeneity=False."
        )
    return tau_prior


def _check_plausible_as_cohens_d(studies: NormalStudies) -> None:
    estimate = float(np.median(np.abs(studies.estimates)))
    standard_error = float(np.median(studies.standard_errors))
    low, high = _PLAUSIBLE_STANDARD_ERRORS
    if estimate > _MAX_PLAUSIBLE_ESTIMATE or not low <= standard_error <= high:
        emit_warning(
            f"The median magnitude of the estimates is {estimate:.3g} and their median standard "
            f"error is {standard_error:.3g}, which is unusual for Cohen's d, the scale of the "
            "default priors. Set effect_scale to the outcome's SD, or to 'd' to confirm that scale."
        )
