"""ttestBF and meta_ttestBF."""

from collections.abc import Iterable
from typing import Any, Literal, overload

from numpy.typing import ArrayLike

from bayesfactor_py import options
from bayesfactor_py.api.inputs import read_t_statistics
from bayesfactor_py.api.samples import SampleReader
from bayesfactor_py.api.simple_options import (
    build_integration_options,
    build_regions,
    build_test_result,
    validate_prior,
)
from bayesfactor_py.api.simple_parameter_docs import T_TEST_DOCS
from bayesfactor_py.design.groups import GroupSamples
from bayesfactor_py.errors import BayesFactorError, DataError
from bayesfactor_py.models.assumptions.choice import Setting
from bayesfactor_py.models.meta.t_tests import build_meta_t_test
from bayesfactor_py.models.one_effect import UNBOUNDED, Region
from bayesfactor_py.models.simple.base import SimpleTest
from bayesfactor_py.models.simple.heteroscedastic import HeteroscedasticSamples
from bayesfactor_py.models.simple.informed import Distribution
from bayesfactor_py.models.simple.priors import EffectPrior
from bayesfactor_py.models.simple.published import build_t_likelihood
from bayesfactor_py.models.simple.samples import build_samples
from bayesfactor_py.models.simple.t import TTest, build_delta_prior
from bayesfactor_py.models.simple.unequal_variances import UnequalVarianceTTest
from bayesfactor_py.models.simple.variance_choice import choose_variances
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.public import public
from bayesfactor_py.results.bayes_factor import BayesFactor
from bayesfactor_py.results.posterior import Posterior

_T_TEST_READER = SampleReader("A t test", "ttestBF")


def _build_t_test(
    groups: GroupSamples,
    mu: float,
    equal_var: Setting,
    prior: EffectPrior,
    regions: tuple[Region, ...],
) -> SimpleTest:
    samples = build_samples(groups, mu)
    if groups.design != "two-sample":
        if equal_var is False:
            raise BayesFactorError(
                f"equal_var=False is for two independent samples. A {groups.design} test has only "
                "one variance, so omit equal_var."
            )
        return TTest(samples=samples, prior=prior, regions=regions)
    choice = choose_variances(groups, equal_var)
    if not choice.is_relaxed:
        return TTest(samples=samples, prior=prior, regions=regions, choices=(choice,))
    return UnequalVarianceTTest(
        samples=HeteroscedasticSamples.from_groups(groups, mu, allows_constant=True),
        prior=prior,
        regions=regions,
        choices=(choice,),
    )


@overload
def ttestBF(
    x: Any = ...,
    y: Any = ...,
    formula: str | None = ...,
    mu: float = ...,
    nullInterval: Iterable[float] | None = ...,
    paired: bool = ...,
    data: Any = ...,
    rscale: str | float = ...,
    posterior: Literal[False] = ...,
    *,
    alternative: str = ...,
    prior: Distribution = ...,
    equal_var: bool | str = ...,
    whichRandom: str | None = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor: ...
@overload
def ttestBF(
    x: Any = ...,
    y: Any = ...,
    formula: str | None = ...,
    mu: float = ...,
    nullInterval: Iterable[float] | None = ...,
    paired: bool = ...,
    data: Any = ...,
    rscale: str | float = ...,
    *,
    posterior: Literal[True],
    alternative: str = ...,
    prior: Distribution = ...,
    equal_var: bool | str = ...,
    whichRandom: str | None = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> Posterior: ...
@overload
def ttestBF(
    x: Any = ...,
    y: Any = ...,
    formula: str | None = ...,
    mu: float = ...,
    nullInterval: Iterable[float] | None = ...,
    paired: bool = ...,
    data: Any = ...,
    rscale: str | float = ...,
    posterior: bool = ...,
    *,
    alternative: str = ...,
    prior: Distribution = ...,
    equal_var: bool | str = ...,
    whichRandom: str | None = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor | Posterior: ...
@public(T_TEST_DOCS, COMMON_DOCS)
def ttestBF(
    x: Any = None,
    y: Any = None,
    formula: str | None = None,
    mu: float = 0,
    nullInterval: Iterable[float] | None = None,
    paired: bool = False,
    data: Any = None,
    rscale: str | float = "medium",
    posterior: bool = False,
    *,
    alternative: str = "two-sided",
    prior: Distribution = None,
    equal_var: bool | str = "auto",
    whichRandom: str | None = None,
    iterations: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> BayesFactor | Posterior:
    """The Bayesian t test for one sample, paired samples or two samples.

    The effect size, delta, is positive when x is above `mu` or above y, or when the factor's
    first level is above its second. Missing values are left out.

    Parameters
    ----------
    x, y : array_like, optional
        The samples. A formula and a frame may also be given here, as in `anovaBF`.
    formula : str, optional
        "outcome ~ group", for a factor with two levels; or "outcome ~ 1" for one sample.
    mu : float
        The mean, or the difference of means, under the null.
    paired : bool
        Pair x and y by position.
    equal_var : {"auto", True, False}
        False gives each of two samples its own variance, as Welch's test does. delta is then in
        units of the square root of the mean variance. "auto" does so if the data call for it, which
        samples of equal size never do. True is R's test.
    whichRandom : str, optional
        The subject column of long data. Rows are paired by it, and replicates averaged.

    Returns
    -------
    BayesFactor or Posterior
        The alternative against the null. With `posterior`, draws of `mu`, `sig2`, `delta`, `g`
        and, for two samples, their difference `beta`. With unequal variances, `sd_ratio`
        replaces `g`.

    Examples
    --------
    >>> from bayesfactor_py import datasets, ttestBF
    >>> before = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    >>> after = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    >>> round(float(ttestBF(after, before, paired=True)), 2)
    17.26
    >>> round(float(ttestBF(after, before, paired=True, alternative="greater")), 2)
    34.42

    Long data are paired by their subject column:

    >>> round(float(ttestBF("RT ~ shape", datasets.load("puzzles"), whichRandom="ID")), 2)
    3.53
    """
    mu = options.validate_number(mu, "mu")
    paired = options.validate_flag(paired, "paired")
    effect_prior = build_delta_prior(
        options.resolve_prior_scale(rscale, "t", "rscale"), validate_prior(prior)
    )
    effect_regions = build_regions(nullInterval, alternative, UNBOUNDED.bounds)
    observed = _T_TEST_READER.read_samples(x, y, formula, data, paired, whichRandom)
    test = _build_t_test(
        observed, mu, options.validate_setting(equal_var, "equal_var"), effect_prior, effect_regions
    )
    return build_test_result(
        test,
        alternative_count=len(effect_regions),
        integration_options=build_integration_options(seed, progress),
        posterior=posterior,
        iterations=iterations,
    )


@overload
def meta_ttestBF(
    t: ArrayLike,
    n1: ArrayLike,
    n2: ArrayLike | None = ...,
    nullInterval: Iterable[float] | None = ...,
    rscale: str | float = ...,
    posterior: Literal[False] = ...,
    *,
    alternative: str = ...,
    prior: Distribution = ...,
    heterogeneity: bool | str = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor: ...
@overload
def meta_ttestBF(
    t: ArrayLike,
    n1: ArrayLike,
    n2: ArrayLike | None = ...,
    nullInterval: Iterable[float] | None = ...,
    rscale: str | float = ...,
    *,
    posterior: Literal[True],
    alternative: str = ...,
    prior: Distribution = ...,
    heterogeneity: bool | str = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> Posterior: ...
@overload
def meta_ttestBF(
    t: ArrayLike,
    n1: ArrayLike,
    n2: ArrayLike | None = ...,
    nullInterval: Iterable[float] | None = ...,
    rscale: str | float = ...,
    posterior: bool = ...,
    *,
    alternative: str = ...,
    prior: Distribution = ...,
    heterogeneity: bool | str = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor | Posterior: ...
@public(T_TEST_DOCS, COMMON_DOCS)
def meta_ttestBF(
    t: ArrayLike,
    n1: ArrayLike,
    n2: ArrayLike | None = None,
    nullInterval: Iterable[float] | None = None,
    rscale: str | float = "medium",
    posterior: bool = False,
    *,
    alternative: str = "two-sided",
    prior: Distribution = None,
    heterogeneity: bool | str = "auto",
    iterations: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> BayesFactor | Posterior:
    """The Bayes factor for the mean effect size of several studies, from their t statistics.

    Parameters
    ----------
    t : array_like
        Each study's t statistic.
    heterogeneity : "auto" or bool
        False is R's model, in which the studies share one effect size. True draws each study's
        from a normal distribution, whose SD `tau` has the prior InverseGamma(1, 0.15). "auto" does
        that if Cochran's Q has p < .04. With few studies Q often misses heterogeneity, so the
        result also prints the random-effects Bayes factor if that is much smaller.

    Returns
    -------
    BayesFactor or Posterior
        The alternative against the null. With `posterior`, draws of `delta` and, for random
        effects, `tau`.

    Examples
    --------
    >>> from bayesfactor_py import meta_ttestBF
    >>> t = [-0.15, 2.39, 2.42, 2.43]
    >>> n = [100, 150, 97, 99]
    >>> round(float(meta_ttestBF(t, n, rscale=1, alternative="greater")), 2)
    38.68
    """
    likelihood = build_t_likelihood(*read_t_statistics(t, n1, n2))
    if not len(likelihood):
        raise DataError("t is empty. Give one t statistic for each study.")
    test = build_meta_t_test(
        likelihood,
        prior=build_delta_prior(
            options.resolve_prior_scale(rscale, "t", "rscale"), validate_prior(prior)
        ),
        regions=build_regions(nullInterval, alternative, UNBOUNDED.bounds),
        setting=options.validate_setting(heterogeneity, "heterogeneity"),
    )
    return build_test_result(
        test,
        alternative_count=len(test.regions),
        integration_options=build_integration_options(seed, progress),
        posterior=posterior,
        iterations=iterations,
    )
