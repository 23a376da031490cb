"""The test of a mean effect across studies (Gronau et al., 2017).

The studies' true effects are N(μ, τ²). A fixed effect has τ = 0, and random effects have a prior on
τ. Their average is a likelihood of μ like any other, so each is a test of one effect.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, override

import numpy as np

from bayesfactor_py.formatting import format_estimate, format_log
from bayesfactor_py.models.analysis import Draws
from bayesfactor_py.models.assumptions.choice import AUTO, Assumption, Choice, Departure, Setting
from bayesfactor_py.models.meta.effect_models import EffectModels, ModelName
from bayesfactor_py.models.meta.priors import (
    COHENS_D,
    EffectUnit,
    InverseGammaTauPrior,
    TauPrior,
)
from bayesfactor_py.models.meta.studies import Studies
from bayesfactor_py.models.one_effect import (
    ALTERNATIVE,
    EffectInterval,
    LikelihoodPeak,
    LogBF,
    Quadrature,
    Region,
)
from bayesfactor_py.models.simple.base import SimpleTest
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.regions import Interval

HOMOGENEITY = Assumption(
    name="homogeneity",
    argument="heterogeneity",
    classical_value=False,
    classical="one effect for all studies",
    relaxed="a random effect for each study",
    size_name="between-study SD",
)

_MODEL_PHRASES = frozendict(
    {
        "fixed": "a fixed effect",
        "random": "random effects",
        "averaged": "fixed and random effects averaged",
    }
)


@dataclass(frozen=True, eq=False, kw_only=True)
class StudyEffectTest(SimpleTest):
    """Studies, the priors on μ and τ, and the model of heterogeneity that the rows use."""

    symbol: ClassVar[str] = "d"
    effect_column: ClassVar[str]  # in the posterior draws

    studies: Studies
    tau_prior: TauPrior
    model_name: ModelName

    @cached_property
    def models(self) -> EffectModels:
        intervals = [part for region in self.regions for part in self._clip_region(region)]
        return EffectModels(self.studies, self.prior, self.tau_prior, intervals)

    def _clip_region(self, region: Region) -> list[Interval]:
        return (region or EffectInterval(-np.inf, np.inf)).clip_to_limits(self.limits)

    @property
    @override
    def kind(self) -> str:
        return self.studies.kind

    @property
    @override
    def name(self) -> str:
        return self.studies.test_name

    @property
    @override
    def null_label(self) -> str:
        return f"Null, {self.symbol} = 0, {_MODEL_PHRASES[self.model_name].removeprefix('a ')}"

    @override
    def get_model_key(self, index: int) -> Hashable:
        tau_identity = None if self.model_name == "fixed" else self.tau_prior.identity
        return super().get_model_key(index), tau_identity

    @override
    def has_same_data(self, other: Any) -> bool:
        return self.studies.has_same_data(other.studies)

    @override
    def estimate_peak(self) -> LikelihoodPeak:
        return self.models.get_likelihood(self.model_name).peak

    @override
    def compute_log_ratio(self, theta: Array) -> Array:
        return self.models.get_likelihood(self.model_name).compute_log_ratio_to_null(theta)

    @override
    def build_quadrature(self, intervals: Sequence[Interval]) -> Quadrature:
        return self.models.build_quadrature(self.model_name, intervals)

    def compute_model_log_bf(self, name: ModelName, index: int) -> LogBF:
        """Compute the Bayes factor of alternative `index` against the null, in model `name`."""
        quadrature = self.models.build_quadrature(name, self._get_intervals(index))
        prior_mean = quadrature.compute_prior_mean()
        return LogBF(prior_mean.log_bf, prior_mean.error)

    @cached_property
    def heterogeneity_log_bf(self) -> LogBF:
        """Random effects against a fixed effect, averaged over the null and the alternative.

        An interval and its complement count as the unrestricted alternative.
        """
        region = self.regions[0] if len(self.regions) == 1 else None
        return self.models.compute_heterogeneity_log_bf(self._clip_region(region))

    def compute_effect_quantiles(self, name: ModelName, levels: Array) -> Array:
        """Compute posterior quantiles of μ in model `name`, under the unrestricted prior."""
        return self.models.build_quadrature(name, [self.limits]).compute_posterior_quantiles(levels)

    def compute_tau_quantiles(self, levels: Array) -> Array:
        """Compute posterior quantiles of τ under random effects and the unrestricted prior."""
        return self.models.compute_tau_quantiles([self.limits], levels)

    def measure_departure(self) -> Departure:
        """Measure the evidence for heterogeneity, and the posterior median of τ."""
        log_bf = np.array([self.heterogeneity_log_bf.value])
        return Departure(log_bf, self.compute_tau_quantiles(np.array([0.5])))

    @override
    def describe_method(self) -> list[str]:
        return [
            *super().describe_method(),
            f"Under random effects, the between-study SD τ had the prior {self.tau_prior.name}.",
        ]

    @override
    def get_prior_settings(self) -> dict[str, float]:
        settings = super().get_prior_settings()
        if self.model_name != "fixed" and isinstance(self.tau_prior, InverseGammaTauPrior):
            settings["tau_scale"] = self.tau_prior.tau_scale
        return settings

    @override
    def replace_priors(self, **priors: float) -> Self:
        updated = super().replace_priors(**priors) if "rscale" in priors else self
        if "tau_scale" in priors and isinstance(self.tau_prior, InverseGammaTauPrior):
            tau_prior = replace(self.tau_prior, tau_scale=priors["tau_scale"])
            return replace(updated, tau_prior=tau_prior)
        return updated

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        return "studies", np.arange(1, len(self.studies) + 1)

    @override
    def take_first_observations(self, count: int) -> Self:
        return replace(self, studies=self.studies.take_first_studies(count))

    @override
    def sample_posterior(self, index: int, draw_count: int, rng: np.random.Generator) -> Draws:
        effects = self.sample_theta(index, draw_count, rng)
        columns = {self.effect_column: effects}
        if self.model_name != "fixed":
            columns["tau"] = self.models.sample_tau(self.model_name, effects, rng)
        return Draws.from_columns(columns)


@dataclass(frozen=True, eq=False, kw_only=True)
class MetaAnalysis(StudyEffectTest):
    """The test from estimates and standard errors, which shows all three models."""

    symbol: ClassVar[str] = "mu"
    effect_name: ClassVar[str] = "Mean effect μ"
    effect_column: ClassVar[str] = "mu"

    unit: EffectUnit

    @staticmethod
    def select_model(heterogeneity: Setting) -> ModelName:
        """Return the model that the argument `heterogeneity` asks for."""
        if heterogeneity == AUTO:
            return "averaged"
        return "random" if heterogeneity else "fixed"

    @property
    def uses_unit(self) -> bool:
        """Whether a default prior, which depends on the scale of the estimates, is in the rows."""
        return bool(self.get_prior_settings())

    @override
    def get_choices(self) -> Sequence[Choice]:
        if self.model_name != "averaged":
            is_random = self.model_name == "random"
            return [Choice(HOMOGENEITY, is_random, is_random, self.measure_departure)]
        assumption = HOMOGENEITY._replace(relaxed=_MODEL_PHRASES["averaged"])
        reason = "since each is weighted by its posterior probability"
        return [Choice(assumption, AUTO, True, self.measure_departure, reason)]

    @override
    def format_notes(self) -> list[str]:
        alternatives = range(ALTERNATIVE, ALTERNATIVE + len(self.regions))
        tau = format_estimate(*self.compute_tau_quantiles(np.array([0.5, 0.025, 0.975])))
        return [
            *self.studies.format_notes(),
            *map(self._format_model_comparison, alternatives),
            f"For heterogeneity, BF = {format_log(self.heterogeneity_log_bf.value)}; under "
            f"random effects, the between-study SD is {tau}.",
            *([self._format_unit_note()] if self.uses_unit else []),
        ]

    def _format_model_comparison(self, index: int) -> str:
        fixed = format_log(self.compute_model_log_bf("fixed", index).value)
        random = format_log(self.compute_model_log_bf("random", index).value)
        return (
            f"For {self.describe_hypothesis(index).replace('μ', 'mu')}, "
            f"BF = {fixed} with a fixed effect and {random} with random effects."
        )

    def _format_unit_note(self) -> str:
        if self.unit == COHENS_D:
            return "The default priors assume that the estimates are Cohen's d (effect_scale='d')."
        return (
            f"The default priors are those for Cohen's d, multiplied by {self.unit.size:.3g} for "
            f"{self.unit.name}."
        )

    @override
    def describe_method(self) -> list[str]:
        model = f"The main result is for {_MODEL_PHRASES[self.model_name]}"
        if self.model_name == "averaged":
            model += ", with equal prior probabilities"
        return [*super().describe_method(), f"{model}."]
