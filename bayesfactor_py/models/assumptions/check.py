"""The interface of a check on a model made of terms."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bayesfactor_py.design.error_strata import ErrorStrata
from bayesfactor_py.models.assumptions.choice import AUTO, Assumption, Choice, Departure, Setting
from bayesfactor_py.models.covariance.structure import CovarianceStructure
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.random_effects import RandomStructure
from bayesfactor_py.numerics.arrays import Array, Mask


class ModelPlan(NamedTuple):
    """What the checks decide about all the models of an analysis."""

    random: RandomStructure
    covariance: CovarianceStructure


@dataclass(frozen=True, eq=False)
class CheckedResponses:
    """`responses` (rows, k), and the classical analysis with every random term that it may get."""

    analysis: TermAnalysis
    responses: Array

    def __getstate__(self) -> dict[str, Any]:
        return {"analysis": self.analysis, "responses": self.responses}  # without `strata`

    @cached_property
    def strata(self) -> ErrorStrata:
        """The error strata of the full model, which all the checks share."""
        return self.analysis.build_strata(self.analysis.terms, self.responses)


@dataclass(frozen=True, eq=False, kw_only=True)
class AssumptionCheck(ABC):
    """One assumption of one design, and the value of the argument that controls it."""

    setting: Setting

    @property
    @abstractmethod
    def assumption(self) -> Assumption:
        """The words for the assumption, with the design's own names."""

    @abstractmethod
    def measure_departure(self, checked: CheckedResponses) -> Departure:
        """Measure how far each response departs from the assumption."""

    @abstractmethod
    def relax_plan(self, plan: ModelPlan) -> ModelPlan:
        """Return `plan` without the assumption."""

    def applies_to(self, plan: ModelPlan) -> bool:
        """Return whether `plan`, as the earlier checks left it, still has the assumption."""
        return True

    def select_responses(self, checked: CheckedResponses) -> Mask:
        """Return whether the assumption is relaxed for each response."""
        if self.setting == AUTO:
            return self.measure_departure(checked).is_decisive
        return np.full(checked.responses.shape[1], self.setting != self.assumption.classical_value)

    def record_choice(self, checked: CheckedResponses, *, is_relaxed: bool) -> Choice:
        """Record what was chosen for the single response of `checked`."""
        measure = partial(self.measure_departure, checked)
        return Choice(self.assumption, self.setting, is_relaxed, measure)
