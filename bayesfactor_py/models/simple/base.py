"""The hypotheses and labels shared by the t, correlation and proportion tests."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self, override

import numpy as np

from bayesfactor_py.models.assumptions.choice import Choice
from bayesfactor_py.models.one_effect import (
    NULL,
    EffectInterval,
    LikelihoodPeak,
    Quadrature,
    Region,
    SingleEffectAnalysis,
)
from bayesfactor_py.models.simple.priors import DefaultPrior, EffectPrior
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.regions import Interval


@dataclass(frozen=True, eq=False, kw_only=True)
class SimpleTest(SingleEffectAnalysis):
    """A likelihood of one effect, its prior, and the region that each alternative allows."""

    prior: EffectPrior
    regions: tuple[Region, ...] = (None,)
    choices: tuple[Choice, ...] = ()

    @property
    @override
    def has_default_prior(self) -> bool:
        return isinstance(self.prior, DefaultPrior)

    @property
    @abstractmethod
    def name(self) -> str:
        """The name of the test in a report."""

    @property
    @abstractmethod
    def null_label(self) -> str:
        """The label of the null model, which shows the null value."""

    @abstractmethod
    def estimate_peak(self) -> LikelihoodPeak:
        """Estimate the mode of the likelihood of θ, and its width."""

    @override
    def get_choices(self) -> Sequence[Choice]:
        return self.choices

    @property
    def prior_label(self) -> str:
        """The prior's part of an alternative's label."""
        return self.prior.label

    @property
    @override
    def limits(self) -> Interval:
        low, high = self.prior.support
        lower_bound, upper_bound = self.scale.bounds
        return max(low, lower_bound), min(high, upper_bound)

    @override
    def get_region(self, index: int) -> Region:
        return self.regions[index - 1]

    @override
    def compute_log_prior(self, theta: Array) -> Array:
        return self.prior.compute_log_density(theta)

    @override
    def build_quadrature(self, intervals: Sequence[Interval]) -> Quadrature:
        return self.prior.build_quadrature(intervals, self.compute_log_ratio, self.estimate_peak())

    def find_relevant_effects(self) -> list[float]:
        """Find values of θ that bracket most of the posterior mass of every model.

        They are the null and, in each interval, the points nearest to the likelihood's mode and to
        the prior's centres. An expensive likelihood needs to be accurate only around them.
        """
        candidate_modes = np.array([self.estimate_peak().location, *self.prior.centres])
        effects = {0.0, float(candidate_modes[0])}
        for region in self.regions:
            intervals = (region or EffectInterval(-np.inf, np.inf)).clip_to_limits(self.limits)
            for interval in intervals:
                low, high = self.scale.to_theta(np.array(interval))
                effects.update(np.clip(candidate_modes, low, high).tolist())
        return sorted(effects)

    @override
    def format_label(self, index: int) -> str:
        if index == NULL:
            return self.null_label
        region = self.get_region(index)
        if region is None:
            return f"Alt., {self.prior_label}"
        return f"Alt., {self.prior_label} {region.format_label(self.symbol)}"

    @override
    def get_model_key(self, index: int) -> Hashable:
        if index == NULL:
            return self.null_label
        return self.null_label, self.prior.identity, self.get_region(index)

    @override
    def describe_method(self) -> list[str]:
        prior = self.prior.report_phrase
        if side := self._get_one_sided_direction():
            prior += f", restricted to values {side} the null (a one-sided test)"
        return [f"The Bayesian {self.name} used {prior}."]

    def _get_one_sided_direction(self) -> str | None:
        """Return "above" or "below" for a one-sided test, and otherwise None."""
        region = self.regions[0]
        if region is None or len(self.regions) > 1:
            return None
        return "above" if region.high == self.scale.bounds[1] else "below"

    @override
    def get_prior_settings(self) -> dict[str, float]:
        return {"rscale": self.prior.rscale} if isinstance(self.prior, DefaultPrior) else {}

    @override
    def replace_priors(self, **priors: float) -> Self:
        if not isinstance(self.prior, DefaultPrior):
            return self
        return replace(self, prior=replace(self.prior, rscale=priors["rscale"]))
