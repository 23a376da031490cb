"""The analyses that one design may get, and the choice between them for each response."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np

from bayesfactor_py.design.perfect_fit import find_perfect_fits, make_perfect_fit_error
from bayesfactor_py.models.assumptions.check import AssumptionCheck, CheckedResponses, ModelPlan
from bayesfactor_py.models.assumptions.registry import list_covariance_checks
from bayesfactor_py.models.assumptions.slopes import SlopeCheck, list_slope_checks
from bayesfactor_py.models.covariance.structure import CovarianceStructure
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.random_effects import RandomStructure
from bayesfactor_py.numerics.arrays import Array, Mask


@dataclass(frozen=True, eq=False)
class CandidateAnalyses:
    """A design's one or two random `structures`, and the function that builds a plan's analysis."""

    structures: list[RandomStructure]
    build_from_plan: Callable[[ModelPlan], TermAnalysis]
    _cache: dict[ModelPlan, TermAnalysis] = field(default_factory=dict)

    def _get_planned_analysis(self, plan: ModelPlan) -> TermAnalysis:
        if plan not in self._cache:
            self._cache[plan] = self.build_from_plan(plan)
        return self._cache[plan]

    @property
    def classical(self) -> TermAnalysis:
        """The analysis of a response that contradicts no assumption."""
        return self._get_planned_analysis(ModelPlan(self.structures[0], CovarianceStructure()))

    @property
    def _full(self) -> TermAnalysis:
        return self._get_planned_analysis(ModelPlan(self.structures[-1], CovarianceStructure()))

    @cached_property
    def _checks(self) -> list[AssumptionCheck]:
        slope_checks = list_slope_checks(self.classical, self.structures)
        return [*slope_checks, *list_covariance_checks(self._full)]

    def find_perfect_fit_responses(self, responses: Array) -> Mask:
        """Return whether the full model fits each of `responses` (rows, k) to rounding error."""
        full = self._full
        if not full.family.is_normal:
            return np.zeros(responses.shape[1], bool)
        return find_perfect_fits(full.data, full.cells, full.terms, responses)

    def select_relaxations(self, checked: CheckedResponses) -> Mask:
        """Return which assumptions each response relaxes, shape (k, checks)."""
        columns = [check.select_responses(checked) for check in self._checks]
        return np.array(columns, bool).reshape(len(columns), checked.responses.shape[1]).T

    def prepare_responses(self, responses: Array) -> CheckedResponses:
        """Pair `responses` (rows, k) with the model in which they are checked."""
        return CheckedResponses(self._full, responses)

    def _apply_checks(self, relaxations: Mask) -> tuple[ModelPlan, dict[AssumptionCheck, bool]]:
        """Return the plan, and whether it relaxes each check that applied."""
        plan = ModelPlan(self.structures[0], CovarianceStructure())
        applied = {}
        for check, is_relaxed in zip(self._checks, relaxations.tolist(), strict=True):
            if check.applies_to(plan):
                applied[check] = is_relaxed
                plan = check.relax_plan(plan) if is_relaxed else plan
        return plan, applied

    def get_analysis(self, relaxations: Mask) -> TermAnalysis:
        """Return the analysis for one row of `select_relaxations`."""
        return self._get_planned_analysis(self._apply_checks(relaxations)[0])

    def select_analysis(self, response: Array) -> TermAnalysis:
        """Return the analysis that the design's own `response` calls for, with its choices."""
        checked = self.prepare_responses(response[:, None])
        if self.find_perfect_fit_responses(checked.responses).any():
            raise make_perfect_fit_error()
        relaxations = self.select_relaxations(checked)[0]
        plan, applied = self._apply_checks(relaxations)
        slopes_checked = checked
        if plan.covariance.has_row_effects:  # a slope must then exceed the spread between rows
            full_plan = plan._replace(random=self.structures[-1])
            slopes_checked = replace(checked, analysis=self._get_planned_analysis(full_plan))
        choices = tuple(
            check.record_choice(
                slopes_checked if isinstance(check, SlopeCheck) else checked, is_relaxed=is_relaxed
            )
            for check, is_relaxed in applied.items()
        )
        superseded = tuple(
            check.record_choice(checked, is_relaxed=True).format_argument(is_relaxed=False)
            for check in compress(self._checks, relaxations)
            if check not in applied
        )
        if superseded:
            choices = tuple(replace(choice, superseded_arguments=superseded) for choice in choices)
        analysis = replace(self._get_planned_analysis(plan), choices=choices)
        if plan.covariance.variance_covariates:
            return analysis.estimate_weights().update_effect_units()
        return analysis
