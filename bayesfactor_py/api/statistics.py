"""Bayes factors from published statistics: t, r, F and R². All take arrays."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from bayesfactor_py import options
from bayesfactor_py.api.inputs import broadcast_arguments, read_t_statistics
from bayesfactor_py.api.simple_options import build_regions, validate_prior
from bayesfactor_py.api.simple_parameter_docs import CORRELATION_DOCS, SIMPLE_TEST_DOCS, T_TEST_DOCS
from bayesfactor_py.design.vectors import (
    check_broadcast_aligned,
    check_values,
    read_array,
    read_counts,
)
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.one_effect import UNBOUNDED, Region
from bayesfactor_py.models.simple import published
from bayesfactor_py.models.simple.correlation import MIN_PAIRS, FisherZ, build_rho_prior
from bayesfactor_py.models.simple.informed import Distribution
from bayesfactor_py.models.simple.t import build_delta_prior
from bayesfactor_py.numerics.arrays import Array, exp
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.regions import Interval
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.public import public


@dataclass(frozen=True, slots=True)
class Statistic:
    """The Bayes factor of a published statistic: floats, or arrays if the input was.

    Attributes
    ----------
    log_bf : float or ndarray
        The natural log of the Bayes factor.
    error : float or ndarray
        Its proportional error.
    """

    log_bf: float | Array
    error: float | Array

    @property
    def bf(self) -> float | Array:
        """The Bayes factor itself. (R's field of this name holds the log.)"""
        return exp(self.log_bf)

    def __float__(self) -> float:
        return float(self.bf)


def _build_statistic(
    evidence: Evidence, shape: tuple[int, ...], simple: bool
) -> Statistic | float | Array:
    """Return `evidence` as a `Statistic` of the given `shape` or, if `simple`, its Bayes factor."""
    if shape:
        statistic = Statistic(evidence.log_bf.reshape(shape), evidence.error_bound.reshape(shape))
    else:
        statistic = Statistic(float(evidence.log_bf[0]), float(evidence.error_bound[0]))
    return statistic.bf if options.validate_flag(simple, "simple") else statistic


def _select_region(
    nullInterval: Any, alternative: str, complement: bool, bounds: Interval
) -> Region:
    effect_regions = build_regions(nullInterval, alternative, bounds)
    is_restricted = nullInterval is not None or alternative != "two-sided"
    if (
        options.validate_flag(complement, "complement")
        and is_restricted
        and len(effect_regions) == 1
    ):
        raise BayesFactorError(
            "complement needs a nullInterval that excludes part of the effect's range."
        )
    return effect_regions[-1] if complement else effect_regions[0]


@overload
def ttest_tstat(
    t: ArrayLike,
    n1: ArrayLike,
    n2: ArrayLike | None = ...,
    nullInterval: Iterable[float] | None = ...,
    rscale: str | float = ...,
    complement: bool = ...,
    simple: Literal[False] = ...,
    *,
    alternative: str = ...,
    prior: Distribution = ...,
) -> Statistic: ...
@overload
def ttest_tstat(
    t: ArrayLike,
    n1: ArrayLike,
    n2: ArrayLike | None = ...,
    nullInterval: Iterable[float] | None = ...,
    rscale: str | float = ...,
    complement: bool = ...,
    *,
    simple: Literal[True],
    alternative: str = ...,
    prior: Distribution = ...,
) -> float | Array: ...
@overload
def ttest_tstat(
    t: ArrayLike,
    n1: ArrayLike,
    n2: ArrayLike | None = ...,
    nullInterval: Iterable[float] | None = ...,
    rscale: str | float = ...,
    complement: bool = ...,
    simple: bool = ...,
    *,
    alternative: str = ...,
    prior: Distribution = ...,
) -> Statistic | float | Array: ...
@public(T_TEST_DOCS, COMMON_DOCS)
def ttest_tstat(
    t: ArrayLike,
    n1: ArrayLike,
    n2: ArrayLike | None = 0,
    nullInterval: Iterable[float] | None = None,
    rscale: str | float = "medium",
    complement: bool = False,
    simple: bool = False,
    *,
    alternative: str = "two-sided",
    prior: Distribution = None,
) -> Statistic | float | Array:
    """The Bayes factor of a t statistic, or of each of many.

    Parameters
    ----------
    t : float or array_like
        The statistic. It is broadcast with the sample sizes.
    nullInterval : pair of float, optional
        Despite R's name for it, this restricts the effect size under the *alternative*.
    complement : bool
        Restrict it to the outside of `nullInterval` instead.

    Returns
    -------
    Statistic, float or ndarray
        A record of `log_bf`, `bf` and `error`; or with `simple`, the Bayes factor alone.

    Examples
    --------
    >>> from bayesfactor_py import ttest_tstat
    >>> round(ttest_tstat(2.3, 20).log_bf, 3)
    0.659
    >>> ttest_tstat([1.0, 2.3, 4.0], 20, simple=True).round(3)
    array([ 0.361,  1.932, 46.124])
    """
    t_values, first_sizes, second_sizes = read_t_statistics(t, n1, n2)
    effect_prior = build_delta_prior(
        options.resolve_prior_scale(rscale, "t", "rscale"), validate_prior(prior)
    )
    region = _select_region(nullInterval, alternative, complement, UNBOUNDED.bounds)
    likelihood = published.build_t_likelihood(t_values, first_sizes, second_sizes)
    evidence = published.compute_evidence_from_t(likelihood, effect_prior, region)
    return _build_statistic(evidence, t_values.shape, simple)


@overload
def correlation_rstat(
    r: ArrayLike,
    n: ArrayLike,
    *,
    covariates: ArrayLike = ...,
    rscale: str | float = ...,
    alternative: str = ...,
    nullInterval: Iterable[float] | None = ...,
    complement: bool = ...,
    prior: Distribution = ...,
    simple: Literal[False] = ...,
) -> Statistic: ...
@overload
def correlation_rstat(
    r: ArrayLike,
    n: ArrayLike,
    *,
    covariates: ArrayLike = ...,
    rscale: str | float = ...,
    alternative: str = ...,
    nullInterval: Iterable[float] | None = ...,
    complement: bool = ...,
    prior: Distribution = ...,
    simple: Literal[True],
) -> float | Array: ...
@overload
def correlation_rstat(
    r: ArrayLike,
    n: ArrayLike,
    *,
    covariates: ArrayLike = ...,
    rscale: str | float = ...,
    alternative: str = ...,
    nullInterval: Iterable[float] | None = ...,
    complement: bool = ...,
    prior: Distribution = ...,
    simple: bool = ...,
) -> Statistic | float | Array: ...
@public(CORRELATION_DOCS, COMMON_DOCS)
def correlation_rstat(
    r: ArrayLike,
    n: ArrayLike,
    *,
    covariates: ArrayLike = 0,
    rscale: str | float = "medium",
    alternative: str = "two-sided",
    nullInterval: Iterable[float] | None = None,
    complement: bool = False,
    prior: Distribution = None,
    simple: bool = False,
) -> Statistic | float | Array:
    """The Bayes factor of a Pearson correlation, or of each of many.

    Parameters
    ----------
    r : float or array_like
        The sample correlation. It is broadcast with n.
    n : int or array_like
        The number of pairs.
    covariates : int or array_like
        For a partial correlation, the number of covariates.
    nullInterval : pair of float, optional
        Despite R's name for it, this restricts the correlation under the *alternative*.
    complement : bool
        Restrict it to the outside of `nullInterval` instead.

    Returns
    -------
    Statistic, float or ndarray
        A record of `log_bf`, `bf` and `error`; or with `simple`, the Bayes factor alone.

    Examples
    --------
    >>> from bayesfactor_py import correlation_rstat
    >>> round(float(correlation_rstat(0.6, 20, rscale=1)), 2)
    10.63
    """
    check_broadcast_aligned(r=r, n=n, covariates=covariates)
    r_values, sample_sizes, covariate_counts = broadcast_arguments(
        r=read_array(r, "r"),
        n=read_counts(n, "n", minimum=MIN_PAIRS),
        covariates=read_counts(covariates, "covariates"),
    )
    check_values(r_values, np.abs(r_values) < 1, "r", "above -1 and below 1")
    check_values(
        covariate_counts,
        covariate_counts <= sample_sizes - MIN_PAIRS,
        "covariates",
        f"at most n - {MIN_PAIRS}",
    )
    prior_scale = options.resolve_prior_scale(rscale, "correlation", "rscale")
    evidence = published.compute_evidence_from_r(
        r_values.ravel(),
        (sample_sizes - covariate_counts).ravel(),
        build_rho_prior(prior_scale, validate_prior(prior)),
        _select_region(nullInterval, alternative, complement, FisherZ.bounds),
    )
    return _build_statistic(evidence, r_values.shape, simple)


@overload
def oneWayAOV_Fstat(
    F: ArrayLike,
    N: ArrayLike,
    J: ArrayLike,
    rscale: str | float = ...,
    simple: Literal[False] = ...,
) -> Statistic: ...
@overload
def oneWayAOV_Fstat(
    F: ArrayLike, N: ArrayLike, J: ArrayLike, rscale: str | float = ..., *, simple: Literal[True]
) -> float | Array: ...
@overload
def oneWayAOV_Fstat(
    F: ArrayLike, N: ArrayLike, J: ArrayLike, rscale: str | float = ..., simple: bool = ...
) -> Statistic | float | Array: ...
@public(SIMPLE_TEST_DOCS, COMMON_DOCS)
def oneWayAOV_Fstat(
    F: ArrayLike, N: ArrayLike, J: ArrayLike, rscale: str | float = "medium", simple: bool = False
) -> Statistic | float | Array:
    """The Bayes factor of a balanced one-way ANOVA's F, or of each of many.

    Parameters
    ----------
    F : float or array_like
        The statistic. It is broadcast with N and J.
    N : int or array_like
        The number of observations in *each* group.
    J : int or array_like
        The number of groups.
    rscale : float or str
        The scale of the prior on the groups' effects, as `rscaleFixed` in `anovaBF`: a number,
        "medium" (1/2), "wide" (0.707) or "ultrawide" (1).

    Returns
    -------
    Statistic, float or ndarray
        A record of `log_bf`, `bf` and `error`; or with `simple`, the Bayes factor alone.

    Examples
    --------
    >>> from bayesfactor_py import oneWayAOV_Fstat
    >>> round(float(oneWayAOV_Fstat(F=5.2, N=20, J=3)), 2)
    5.71
    """
    check_broadcast_aligned(F=F, N=N, J=J)
    f, group_size, group_count = broadcast_arguments(
        F=read_array(F, "F"), N=read_counts(N, "N", minimum=2), J=read_counts(J, "J", minimum=2)
    )
    check_values(f, f >= 0, "F", "0 or more")
    scale = options.resolve_prior_scale(rscale, "fixed", "rscale")
    return _build_statistic(
        published.compute_evidence_from_f(f, group_size, group_count, scale), f.shape, simple
    )


@overload
def linearReg_R2stat(
    N: ArrayLike,
    p: ArrayLike,
    R2: ArrayLike,
    rscale: str | float = ...,
    simple: Literal[False] = ...,
) -> Statistic: ...
@overload
def linearReg_R2stat(
    N: ArrayLike, p: ArrayLike, R2: ArrayLike, rscale: str | float = ..., *, simple: Literal[True]
) -> float | Array: ...
@overload
def linearReg_R2stat(
    N: ArrayLike, p: ArrayLike, R2: ArrayLike, rscale: str | float = ..., simple: bool = ...
) -> Statistic | float | Array: ...
@public(SIMPLE_TEST_DOCS, COMMON_DOCS)
def linearReg_R2stat(
    N: ArrayLike, p: ArrayLike, R2: ArrayLike, rscale: str | float = "medium", simple: bool = False
) -> Statistic | float | Array:
    """The Bayes factor of a regression's R², or of each of many, against the intercept alone.

    Parameters
    ----------
    N : int or array_like
        The number of observations.
    p : int or array_like
        The number of predictors, without the intercept.
    R2 : float or array_like
        The proportion of variance explained, not adjusted. It is broadcast with N and p.
    rscale : float or str
        The scale of the prior on the standardised slopes, as `rscaleCont` in `generalTestBF`: a
        number, "medium" (0.354), "wide" (1/2) or "ultrawide" (0.707).

    Returns
    -------
    Statistic, float or ndarray
        A record of `log_bf`, `bf` and `error`; or with `simple`, the Bayes factor alone.

    Examples
    --------
    >>> from bayesfactor_py import linearReg_R2stat
    >>> round(float(linearReg_R2stat(N=30, p=2, R2=0.3)), 2)
    6.54
    """
    check_broadcast_aligned(N=N, p=p, R2=R2)
    n, predictor_count, r_squared = broadcast_arguments(
        N=read_counts(N, "N", minimum=3), p=read_counts(p, "p", minimum=1), R2=read_array(R2, "R2")
    )
    check_values(predictor_count, predictor_count < n - 1, "p", "less than N - 1")
    is_proportion = (r_squared >= 0) & (r_squared < 1)
    check_values(r_squared, is_proportion, "R2", "a proportion from 0 up to, but not including, 1")
    scale = options.resolve_prior_scale(rscale, "covariate", "rscale")
    evidence = published.compute_evidence_from_r_squared(r_squared, n, predictor_count, scale)
    return _build_statistic(evidence, n.shape, simple)
