"""rank_test and variance_test."""

from collections.abc import Iterable
from typing import Any, Literal, overload

from bayesfactor_py import options
from bayesfactor_py.api.samples import SampleReader
from bayesfactor_py.api.simple_options import (
    build_integration_options,
    build_regions,
    build_test_result,
    validate_prior,
)
from bayesfactor_py.api.simple_parameter_docs import SIMPLE_TEST_DOCS, T_TEST_DOCS
from bayesfactor_py.design.groups import GroupSamples
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.errors import BayesFactorError, build_unknown_name_error
from bayesfactor_py.models.one_effect import UNBOUNDED
from bayesfactor_py.models.ranks.analysis import RankedSamples, RankTest
from bayesfactor_py.models.simple.heteroscedastic import (
    DEFAULT_VARIANCE_RSCALE,
    HeteroscedasticSamples,
)
from bayesfactor_py.models.simple.informed import Distribution
from bayesfactor_py.models.simple.t import build_delta_prior
from bayesfactor_py.models.simple.variances import LogRatioScale, VarianceTest, build_sd_ratio_prior
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.public import public
from bayesfactor_py.results.bayes_factor import BayesFactor
from bayesfactor_py.results.posterior import Posterior

_RANK_TEST_READER = SampleReader("A rank test", "rank_test", accepts_ordered=True)
_VARIANCE_TEST_READER = SampleReader("A test of variances", "variance_test")


@overload
def rank_test(
    x: Any = ...,
    y: Any = ...,
    *,
    formula: str | None = ...,
    data: Any = ...,
    whichRandom: str | None = ...,
    paired: bool = ...,
    mu: float | str | None = ...,
    alternative: str = ...,
    nullInterval: Iterable[float] | None = ...,
    rscale: str | float = ...,
    prior: Distribution = ...,
    posterior: Literal[False] = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor: ...
@overload
def rank_test(
    x: Any = ...,
    y: Any = ...,
    *,
    formula: str | None = ...,
    data: Any = ...,
    whichRandom: str | None = ...,
    paired: bool = ...,
    mu: float | str | None = ...,
    alternative: str = ...,
    nullInterval: Iterable[float] | None = ...,
    rscale: str | float = ...,
    prior: Distribution = ...,
    posterior: Literal[True],
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> Posterior: ...
@overload
def rank_test(
    x: Any = ...,
    y: Any = ...,
    *,
    formula: str | None = ...,
    data: Any = ...,
    whichRandom: str | None = ...,
    paired: bool = ...,
    mu: float | str | None = ...,
    alternative: str = ...,
    nullInterval: Iterable[float] | None = ...,
    rscale: str | float = ...,
    prior: Distribution = ...,
    posterior: bool = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor | Posterior: ...
@public(T_TEST_DOCS, COMMON_DOCS)
def rank_test(
    x: Any = None,
    y: Any = None,
    *,
    formula: str | None = None,
    data: Any = None,
    whichRandom: str | None = None,
    paired: bool = False,
    mu: float | str | None = None,
    alternative: str = "two-sided",
    nullInterval: Iterable[float] | None = None,
    rscale: str | float = "medium",
    prior: Distribution = None,
    posterior: bool = False,
    iterations: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> BayesFactor | Posterior:
    """The Bayesian rank-sum (Mann-Whitney) test or, for pairs or one sample, signed-rank test.

    The ranks are taken as those of latent normal values, whose effect size is delta. It is positive
    when x is above y or `mu`, or when the factor's first level is above its second. Nothing is
    sampled. Tied values may fall in any order; missing values, and differences of 0, are left out.

    Parameters
    ----------
    x, y : array_like, optional
        The samples: numbers or ordered categories. A formula and a frame may also be given here.
    formula : str, optional
        "outcome ~ group", for a factor with two levels; or "outcome ~ 1" for one sample.
    whichRandom : str, optional
        The subject column of long data. Rows are paired by it, and replicates averaged.
    paired : bool
        Pair x and y by position. Ordered categories then differ by their numbers of steps.
    mu : float or str, optional
        The centre, or the shift from y to x, under the null; by default 0. For one sample of
        ordered categories, the label of the neutral one.

    Returns
    -------
    BayesFactor or Posterior
        The alternative against the null. With `posterior`, draws of `delta`.

    Examples
    --------
    >>> from bayesfactor_py import rank_test
    >>> round(float(rank_test([10, 11, 12, 13, 14, 15], [0, 1, 2, 3, 4, 5])), 1)
    92.0
    """
    observed = _RANK_TEST_READER.read_samples(
        x, y, formula, data, options.validate_flag(paired, "paired"), whichRandom
    )
    observed, shift = _resolve_null_shift(observed, mu)
    test = RankTest(
        samples=RankedSamples.from_groups(observed, shift),
        prior=build_delta_prior(
            options.resolve_prior_scale(rscale, "t", "rscale"), validate_prior(prior)
        ),
        regions=build_regions(nullInterval, alternative, UNBOUNDED.bounds),
    )
    return build_test_result(
        test,
        alternative_count=len(test.regions),
        integration_options=build_integration_options(seed, progress),
        posterior=posterior,
        iterations=iterations,
    )


def _resolve_null_shift(
    observed: GroupSamples, mu: float | str | None
) -> tuple[GroupSamples, float]:
    """Return the samples and their shift under the null.

    One sample of ordered categories is recoded as steps from the neutral category `mu`.
    """
    categories = observed.categories
    if not categories or observed.design != "one-sample":
        return observed, options.validate_number(0 if mu is None else mu, "mu")
    if mu is None:
        middle_category = categories[len(categories) // 2]
        raise BayesFactorError(
            f"One sample of ordered categories needs the neutral one, as in mu={middle_category!r}."
        )
    label = clean_label(mu)
    if label not in categories:
        raise build_unknown_name_error(mu, categories, "category for mu:")
    steps = observed.values - categories.index(label)
    notes = (*observed.notes, f"Steps from {label}")
    return observed._replace(values=steps, notes=notes, origin=label), 0.0


@overload
def variance_test(
    x: Any = ...,
    y: Any = ...,
    *,
    formula: str | None = ...,
    data: Any = ...,
    whichRandom: str | None = ...,
    alternative: str = ...,
    nullInterval: Iterable[float] | None = ...,
    rscale: float = ...,
    prior: Distribution = ...,
    posterior: Literal[False] = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor: ...
@overload
def variance_test(
    x: Any = ...,
    y: Any = ...,
    *,
    formula: str | None = ...,
    data: Any = ...,
    whichRandom: str | None = ...,
    alternative: str = ...,
    nullInterval: Iterable[float] | None = ...,
    rscale: float = ...,
    prior: Distribution = ...,
    posterior: Literal[True],
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> Posterior: ...
@overload
def variance_test(
    x: Any = ...,
    y: Any = ...,
    *,
    formula: str | None = ...,
    data: Any = ...,
    whichRandom: str | None = ...,
    alternative: str = ...,
    nullInterval: Iterable[float] | None = ...,
    rscale: float = ...,
    prior: Distribution = ...,
    posterior: bool = ...,
    iterations: int | None = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> BayesFactor | Posterior: ...
@public(SIMPLE_TEST_DOCS, COMMON_DOCS)
def variance_test(
    x: Any = None,
    y: Any = None,
    *,
    formula: str | None = None,
    data: Any = None,
    whichRandom: str | None = None,
    alternative: str = "two-sided",
    nullInterval: Iterable[float] | None = None,
    rscale: float = DEFAULT_VARIANCE_RSCALE,
    prior: Distribution = None,
    posterior: bool = False,
    iterations: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> BayesFactor | Posterior:
    """The Bayes factor for a difference between the variances of two normal samples.

    The effect, for `alternative`, `nullInterval` and `prior`, is the SD of x over that of y, which
    is 1 under the null. The means may differ under both hypotheses. Like the F test, it is not
    robust to heavy tails, which can appear as a difference in variance.

    Parameters
    ----------
    x, y : array_like, optional
        Two independent samples. A formula and a frame may also be given here.
    formula : str, optional
        "outcome ~ group", for a factor with two levels.
    whichRandom : str, optional
        The subject column of long data. Each subject's replicates are averaged.
    rscale : float
        The width of the prior: x's share of the two variances is Beta(1/rscale, 1/rscale).

    Returns
    -------
    BayesFactor or Posterior
        Unequal variances against equal ones. With `posterior`, draws of `sd_ratio` and its log.

    Examples
    --------
    >>> from bayesfactor_py import variance_test
    >>> steady = [2.93, 2.98, 2.72, 2.99]
    >>> erratic = [-6.67, 5.57, -0.32, -2.57, -3.63, -1.54, -0.89, -4.18, -3.68]
    >>> round(float(variance_test(steady, erratic)), 2)
    7.43
    """
    observed = _VARIANCE_TEST_READER.read_samples(x, y, formula, data, False, whichRandom)
    if observed.design != "two-sample":
        raise BayesFactorError(
            f"variance_test compares two independent samples, not {observed.design} data. "
            "Give x and y, or 'outcome ~ group' with each subject in one group."
        )
    prior_scale = options.resolve_prior_scale(
        options.validate_number(rscale, "rscale"), "t", "rscale"
    )
    test = VarianceTest(
        samples=HeteroscedasticSamples.from_groups(observed, 0.0),
        prior=build_sd_ratio_prior(prior_scale, validate_prior(prior)),
        regions=build_regions(nullInterval, alternative, LogRatioScale.bounds, null=1.0),
    )
    return build_test_result(
        test,
        alternative_count=len(test.regions),
        integration_options=build_integration_options(seed, progress),
        posterior=posterior,
        iterations=iterations,
    )
