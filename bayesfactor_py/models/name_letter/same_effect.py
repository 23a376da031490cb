"""Whether several studies share an effect size.

With mⱼ(δ) the likelihood of study j and p the prior, one δ against one for each is::

    BF = ∫ Π mⱼ(δ) p(δ) dδ / Π ∫ mⱼ(δ) p(δ) dδ

Both sides are computed against δ = 0 in every study, which cancels.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, override

import numpy as np

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.analysis import Draws, EffectCurves
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.name_letter.analysis import NameLetterAnalysis, NormalPriorAnalysis
from bayesfactor_py.models.name_letter.surface import LikelihoodSurface
from bayesfactor_py.models.one_effect import ALTERNATIVE, NULL
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.evidence import Evidence

SEPARATE = NULL
SHARED = ALTERNATIVE


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedEffectAnalysis(NormalPriorAnalysis):
    """One δ for all the studies, against one for each. Each keeps its own σ."""

    kind: ClassVar[str] = "hierarchical binomial, several studies"
    reference_index: ClassVar[int | None] = (
        None  # both models are compared with δ = 0 in every study
    )

    studies: tuple[NameLetterAnalysis, ...]
    names: tuple[str, ...]

    @property
    @override
    def surfaces(self) -> list[LikelihoodSurface]:
        return [study.surface for study in self.studies]

    @cached_property
    def _separate_analyses(self) -> list[NameLetterAnalysis]:
        """Each study under this test's prior on δ."""
        return [
            replace(study, rscale=self.rscale, alternative=self.alternative)
            for study in self.studies
        ]

    @property
    def _observations(self) -> Hashable:
        return tuple(study.hierarchy.units.data_key for study in self.studies)

    @override
    def format_label(self, index: int) -> str:
        return "Shared d" if index == SHARED else "Separate d"

    @override
    def describe_hypothesis(self, index: int) -> str:
        return "one effect in all studies" if index == SHARED else "a separate effect in each"

    @override
    def get_model_key(self, index: int) -> Hashable:
        return index, tuple(study.get_model_key(ALTERNATIVE) for study in self._separate_analyses)

    @override
    def has_same_data(self, other: SharedEffectAnalysis) -> bool:
        return self._observations == other._observations

    @override
    def format_notes(self) -> list[str]:
        return [f"{len(self.studies)} studies; delta ~ N(0, {self.rscale:g}^2), {self.alternative}"]

    @override
    def compute_evidence(
        self,
        indices: Ints,
        integration_options: IntegrationOptions,
        tolerance: Array,
        min_points: Ints,
    ) -> Evidence:
        separate_log_bf = np.sum(
            [study.compute_log_bf(ALTERNATIVE) for study in self._separate_analyses], axis=0
        )
        log_bf, error = np.array([separate_log_bf, self.compute_log_bf(SHARED)])[indices].T
        return Evidence.from_exact(log_bf, error)

    @override
    def compute_effect_curves(self, index: int) -> EffectCurves:
        if index == SEPARATE:
            raise BayesFactorError("With separate effects, plot each study's own result.")
        return super().compute_effect_curves(index)

    @override
    def sample_posterior(self, index: int, draw_count: int, rng: np.random.Generator) -> Draws:
        if index == SHARED:
            columns = {"delta": self.sample_theta(index, draw_count, rng)}
            deltas = [columns["delta"]] * len(self.studies)
        else:
            deltas = [
                study.sample_theta(ALTERNATIVE, draw_count, rng)
                for study in self._separate_analyses
            ]
            names = [f"delta[{name}]" for name in self.names]
            columns = dict(zip(names, deltas, strict=True))
        for name, surface, delta in zip(self.names, self.surfaces, deltas, strict=True):
            columns[f"sigma[{name}]"] = surface.sample_sigma(delta, rng)
        return Draws.from_columns(columns)
