"""A binomial proportion p against a null value p₀.

With y successes in N trials::

    LR(p) = (p / p₀)^y ((1 − p) / (1 − p₀))^(N − y)

θ is the log odds minus the null log odds, and has a logistic prior.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, override

import numpy as np
from scipy import special

from bayesfactor_py.models.analysis import Draws
from bayesfactor_py.models.one_effect import EffectScale, LikelihoodPeak
from bayesfactor_py.models.simple.base import SimpleTest
from bayesfactor_py.models.simple.informed import Distribution, select_prior
from bayesfactor_py.models.simple.priors import DefaultPrior, EffectPrior
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.regions import Interval


def _compute_log_logistic_density(z: Array) -> Array:
    magnitude = np.abs(z)
    return -magnitude - 2 * np.log1p(np.exp(-magnitude))


@dataclass(frozen=True)
class LogOddsScale(EffectScale):
    """θ = logit p − logit p₀. The null maps to 0 and back without rounding."""

    bounds: ClassVar[Interval] = (0.0, 1.0)

    null: float

    @property
    def null_log_odds(self) -> float:
        return float(special.logit(self.null))

    @override
    def to_theta(self, effect: Array) -> Array:
        return np.asarray(special.logit(effect) - self.null_log_odds)

    @override
    def to_effect(self, theta: Array) -> Array:
        return np.where(theta == 0, self.null, special.expit(theta + self.null_log_odds))

    @override
    def compute_log_jacobian(self, theta: Array) -> Array:
        return _compute_log_logistic_density(theta + self.null_log_odds)


class LogisticPrior(DefaultPrior):
    """θ ~ Logistic(0, rscale)."""

    report_template: ClassVar[str] = "a logistic prior with scale {:.3g} on the log odds"

    @override
    def compute_log_density(self, theta: Array) -> Array:
        return _compute_log_logistic_density(theta / self.rscale)


def build_proportion_prior(
    null: float, rscale: float, distribution: Distribution = None
) -> EffectPrior:
    """Build the prior on p: `distribution`, or if that is None the logistic centred at `null`."""
    return select_prior(LogisticPrior(rscale), distribution, LogOddsScale(null))


@dataclass(frozen=True, eq=False, kw_only=True)
class ProportionTest(SimpleTest):
    """Batches of trials that share one rate, against the rate `null`."""

    kind: ClassVar[str] = "BFproportion, logistic"
    symbol: ClassVar[str] = "p"
    effect_name: ClassVar[str] = "Proportion p"

    successes: Array
    trials: Array
    null: float

    @property
    @override
    def name(self) -> str:
        return "test of a proportion"

    @property
    @override
    def null_label(self) -> str:
        return f"Null, p = {self.null:.12g}"

    @property
    @override
    def prior_label(self) -> str:
        return f"p0={self.null:.12g}, {self.prior.label}"

    @property
    @override
    def scale(self) -> LogOddsScale:
        return LogOddsScale(self.null)

    @property
    def _successes_and_failures(self) -> tuple[float, float]:
        success_count = float(self.successes.sum())
        return success_count, float(self.trials.sum()) - success_count

    @override
    def format_notes(self) -> list[str]:
        return [f"{self.successes.sum():,.0f} successes in {self.trials.sum():,.0f} trials"]

    @override
    def has_same_data(self, other: ProportionTest) -> bool:
        return self._successes_and_failures == other._successes_and_failures

    @override
    def estimate_peak(self) -> LikelihoodPeak:
        # A pseudo-count of 0.5 for each outcome keeps the log odds finite.
        success_count, failure_count = (count + 0.5 for count in self._successes_and_failures)
        location = math.log(success_count / failure_count) - self.scale.null_log_odds
        return LikelihoodPeak(location, math.sqrt(1 / success_count + 1 / failure_count))

    @override
    def compute_log_ratio(self, theta: Array) -> Array:
        success_count, failure_count = self._successes_and_failures
        log_odds = theta + self.scale.null_log_odds
        null_log_likelihood = success_count * math.log(self.null) + failure_count * math.log1p(
            -self.null
        )
        log_likelihood = success_count * special.log_expit(
            log_odds
        ) + failure_count * special.log_expit(-log_odds)
        return np.asarray(log_likelihood - null_log_likelihood)

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        return "batches", np.arange(1, len(self.trials) + 1)

    @override
    def take_first_observations(self, count: int) -> ProportionTest:
        return replace(self, successes=self.successes[:count], trials=self.trials[:count])

    @override
    def sample_posterior(self, index: int, draw_count: int, rng: np.random.Generator) -> Draws:
        theta = self.sample_theta(index, draw_count, rng)
        log_odds = theta + self.scale.null_log_odds
        return Draws.from_columns({"logodds": log_odds, "p": self.scale.to_effect(theta)})
