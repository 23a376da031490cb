"""The meta-analytic t test, and its choice between a fixed effect and random effects.

Cochran's Q makes this choice, in place of the Bayes factor threshold of the other assumptions. It
detects more heterogeneity while over 95% of homogeneous data keep R's model, and it needs no
integral. With few studies no such test has enough power, so a result whose evidence depends on
the fixed effect says so.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, override

from scipy.special import chdtrc

from bayesfactor_py.formatting import format_log
from bayesfactor_py.models.assumptions.choice import (
    AUTO,
    MIN_BAYES_FACTOR,
    MIN_SE_RATIO,
    Choice,
    Setting,
    format_choice_notes,
)
from bayesfactor_py.models.meta.analysis import HOMOGENEITY, StudyEffectTest
from bayesfactor_py.models.meta.priors import InverseGammaTauPrior
from bayesfactor_py.models.meta.studies import Studies, TStudies
from bayesfactor_py.models.one_effect import ALTERNATIVE, Region
from bayesfactor_py.models.simple.base import SimpleTest
from bayesfactor_py.models.simple.priors import EffectPrior
from bayesfactor_py.models.simple.samples import PublishedStudies
from bayesfactor_py.models.simple.t import TTest
from bayesfactor_py.models.simple.t_likelihood import TLikelihood

_MAX_P_VALUE = 0.04  # so that over 95% of homogeneous data keep the fixed effect
_MIN_PRINTED_P_VALUE = 0.001
_EXTREME_BAYES_FACTOR = 100  # the top category of evidence; above it, the models agree


class HomogeneityTest(NamedTuple):
    """Cochran's Q, and its degrees of freedom."""

    q: float
    df: int

    @classmethod
    def from_studies(cls, studies: Studies) -> HomogeneityTest:
        return cls(studies.normal_approximation.compute_cochran_q(), len(studies) - 1)

    @property
    def p_value(self) -> float:
        return float(chdtrc(self.df, self.q))

    @property
    def is_decisive(self) -> bool:
        """Whether Q is significant, and √(Q/df), the factor on the standard error, matters."""
        return self.df > 0 and self.q > MIN_SE_RATIO**2 * self.df and self.p_value < _MAX_P_VALUE

    def format_reason(self) -> str:
        """Format why the model was chosen, as a clause."""
        p_text = (
            f"< {_MIN_PRINTED_P_VALUE}"
            if self.p_value < _MIN_PRINTED_P_VALUE
            else f"= {self.p_value:.2g}"
        )
        statistic = f"Q({self.df}) = {self.q:.4g}, p {p_text}"
        if self.is_decisive:
            return f"since the data contradict homogeneity, {statistic}"
        if self.p_value < _MAX_P_VALUE:
            return f"since no standard error would change by {MIN_SE_RATIO - 1:.0%}, {statistic}"
        return f"since the data do not contradict homogeneity, {statistic}"


class _HomogeneityChoice(Choice):
    """A choice whose `reason` is Cochran's test, and never a formula's random terms."""

    @property
    @override
    def is_contradicted(self) -> bool:
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomEffectsTTest(StudyEffectTest):
    """Each study has its own δ, and their mean is tested."""

    effect_name: ClassVar[str] = "Mean effect size δ"
    effect_column: ClassVar[str] = "delta"

    setting: Setting

    def record_choice(self, *, is_relaxed: bool) -> Choice:
        """Record whether random effects were chosen for these studies."""
        is_tested = self.setting == AUTO
        reason = HomogeneityTest.from_studies(self.studies).format_reason() if is_tested else ""
        return _HomogeneityChoice(
            HOMOGENEITY, self.setting, is_relaxed, self.measure_departure, reason
        )

    @override
    def get_choices(self) -> Sequence[Choice]:
        return [self.record_choice(is_relaxed=True)]

    @override
    def format_notes(self) -> list[str]:
        return [*self.studies.format_notes(), *format_choice_notes(self.get_choices())]


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedEffectTTest(TTest):
    """R's model, in which the studies share one δ."""

    setting: Setting

    @property
    def studies(self) -> TStudies:
        return TStudies(self.likelihood)

    @cached_property
    def _random_effects_test(self) -> RandomEffectsTTest:
        return _build_random_effects_test(self.studies, self.prior, self.regions, self.setting)

    @override
    def has_same_data(self, other: Any) -> bool:
        return self.studies.has_same_data(other.studies)

    @override
    def get_choices(self) -> Sequence[Choice]:
        if len(self.studies) < 2:
            return ()
        return [self._random_effects_test.record_choice(is_relaxed=False)]

    @override
    def format_notes(self) -> list[str]:
        return [*super().format_notes(), *self._cautions]

    @cached_property
    def _cautions(self) -> list[str]:
        """A sentence for each row whose evidence depends on homogeneity that is not established.

        No test can detect moderate heterogeneity in a few studies, or beside one dominant study.
        """
        if self.setting != AUTO or len(self.studies) < 2:
            return []
        random_test = self._random_effects_test
        log_threshold = math.log(MIN_BAYES_FACTOR)
        cautions = []
        for index in range(ALTERNATIVE, ALTERNATIVE + len(self.regions)):
            fixed_log_bf = self.compute_log_bf(index).value
            if fixed_log_bf < log_threshold:
                continue
            random_log_bf = random_test.compute_log_bf(index).value
            if random_log_bf < min(fixed_log_bf - log_threshold, math.log(_EXTREME_BAYES_FACTOR)):
                hypothesis = self.describe_hypothesis(index).replace("δ", "delta")
                cautions.append(
                    f"The evidence for {hypothesis} depends on the studies sharing one effect "
                    "size, which the data do not contradict; with random effects "
                    f"(heterogeneity=True), BF = {format_log(random_log_bf, 3)}."
                )
        return cautions

    @override
    def describe_method(self) -> list[str]:
        sentences = super().describe_method()
        if self.setting == AUTO:
            sentences += [
                f"The model had {HOMOGENEITY.classical}, {choice.format_reason()}."
                for choice in self.get_choices()
            ]
        return sentences


def build_meta_t_test(
    likelihood: TLikelihood, prior: EffectPrior, regions: tuple[Region, ...], setting: Setting
) -> SimpleTest:
    """Build the test that `setting`, the argument `heterogeneity`, selects for these studies."""
    studies = TStudies(likelihood)
    is_random = HomogeneityTest.from_studies(studies).is_decisive if setting == AUTO else setting
    if is_random:
        return _build_random_effects_test(studies, prior, regions, setting)
    return FixedEffectTTest(
        samples=PublishedStudies(likelihood), prior=prior, regions=regions, setting=setting
    )


def _build_random_effects_test(
    studies: TStudies, prior: EffectPrior, regions: tuple[Region, ...], setting: Setting
) -> RandomEffectsTTest:
    return RandomEffectsTTest(
        studies=studies,
        prior=prior,
        regions=regions,
        tau_prior=InverseGammaTauPrior(),
        model_name="random",
        setting=setting,
    )
