"""Convert the options that the simple tests share to hypotheses, and build their results."""

import math
from typing import Any

import numpy as np
lazy from scipy.stats import rv_histogram

from bayesfactor_py import options
from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.analysis import Analysis, Model
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.one_effect import ALTERNATIVE, NULL, EffectInterval, Region
from bayesfactor_py.models.simple.informed import Distribution
from bayesfactor_py.numerics.regions import Interval
from bayesfactor_py.results.bayes_factor import BayesFactor
from bayesfactor_py.results.posterior import Posterior

ALTERNATIVE_CHOICES = ("two-sided", "greater", "less")
_DEFAULT_INTEGRATION_OPTIONS = IntegrationOptions()


def build_regions(
    nullInterval: Any, alternative: str, bounds: Interval, null: float = 0.0
) -> tuple[Region, ...]:
    """Return the effect region of each alternative hypothesis.

    The result is one unrestricted region, one side of `null`, or `nullInterval` and its complement.
    """
    side = options.validate_choice(alternative, ALTERNATIVE_CHOICES, "alternative")
    if side != "two-sided" and nullInterval is not None:
        raise BayesFactorError("Give alternative or nullInterval, not both.")
    if side == "greater":
        return (EffectInterval(null, bounds[1]),)
    if side == "less":
        return (EffectInterval(bounds[0], null),)
    if nullInterval is None:
        return (None,)
    low, high = _validate_interval(nullInterval, bounds, null)
    if (low, high) == bounds:
        return (None,)
    return EffectInterval(low, high), EffectInterval(low, high, is_complement=True)


def _validate_interval(nullInterval: Any, bounds: Interval, null: float) -> Interval:
    try:
        low, high = sorted(float(endpoint) for endpoint in nullInterval)
    except TypeError, ValueError:
        low = high = math.nan
    if isinstance(nullInterval, str) or not bounds[0] <= low < high <= bounds[1]:
        raise BayesFactorError(
            f"nullInterval must be two different numbers from {bounds[0]:g} to {bounds[1]:g}, "
            f"such as ({null:g}, {bounds[1]:g}), not {nullInterval!r}."
        )
    return low, high


def validate_prior(prior: Any, name: str = "prior") -> Distribution:
    """Return `prior` if it is None or one continuous distribution with all its parameters set."""
    if prior is None:
        return None
    if isinstance(prior, rv_histogram):  # it has no parameters left to set
        prior = prior.freeze()
    if not _is_one_continuous_distribution(prior):
        raise BayesFactorError(
            f"{name} must be one frozen continuous distribution with valid parameters, such as "
            "scipy.stats.norm(0.3, 0.1)."
        )
    return prior


def _is_one_continuous_distribution(prior: Any) -> bool:
    is_family = isinstance(prior, type) or hasattr(prior, "freeze")
    if is_family or not all(hasattr(prior, name) for name in ("logpdf", "support", "median")):
        return False
    low, _ = prior.support()
    if np.ndim(low) or np.isnan(low):
        return False
    # scipy's newer discrete classes have a logpdf too, and their base class is not exported.
    return all(base.__name__ != "DiscreteDistribution" for base in type(prior).__mro__)


def build_integration_options(seed: int | None, progress: bool | None) -> IntegrationOptions:
    """Build the options of a test that does not sample. The result's methods use them later."""
    if seed is None and progress is None:
        return _DEFAULT_INTEGRATION_OPTIONS
    return _DEFAULT_INTEGRATION_OPTIONS.apply_arguments(seed=seed, progress=progress)


def compare_with_null(
    analysis: Analysis, alternative_count: int, integration_options: IntegrationOptions
) -> Comparison:
    """Compare each alternative of `analysis` with its null."""
    models = [Model(analysis, ALTERNATIVE + offset) for offset in range(alternative_count)]
    return Comparison.fit_models(models, Model(analysis, NULL), integration_options)


def build_test_result(
    analysis: Analysis,
    *,
    alternative_count: int,
    integration_options: IntegrationOptions,
    posterior: bool,
    iterations: int | None,
) -> BayesFactor | Posterior:
    """Compare the alternatives with the null or, if `posterior`, sample under the first of them."""
    result = BayesFactor(compare_with_null(analysis, alternative_count, integration_options))
    if options.validate_flag(posterior, "posterior"):
        return result.posterior(0, options.DEFAULT_DRAW_COUNT if iterations is None else iterations)
    return result
