"""Check the assumption that every unit has the same effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np

from bayesfactor_py.design.slopes import find_random_units, is_slope
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.hierarchy import ModelSet
from bayesfactor_py.formula.terms import Term, classify_term, format_term_label
from bayesfactor_py.models.assumptions.check import AssumptionCheck, CheckedResponses, ModelPlan
from bayesfactor_py.models.assumptions.choice import (
    AUTO,
    MIN_BAYES_FACTOR,
    Assumption,
    Choice,
    Departure,
)
from bayesfactor_py.models.g_prior import compute_single_g_evidence
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.random_effects import RandomStructure
from bayesfactor_py.models.terms.scales import PriorScales, TermScales
from bayesfactor_py.models.terms.score_units import find_shared_g
from bayesfactor_py.numerics.arrays import Array, Mask, log_sum_exp

# The slopes' Bayes factors are computed to this tolerance first, and to the default only where
# they are within so many errors of the threshold.
# The seed is always the default one, so the choice depends on the data alone.
_SCREENING_TOLERANCE = 0.05
_DECISIVE_ERRORS = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class SlopeCheck(AssumptionCheck):
    """Random `slopes` that the design, the formula or the argument has already put in or left out.

    The evidence is the mean over the slopes, each from the F ratio of its stratum.
    """

    slopes: list[Term]
    structure: RandomStructure

    @property
    @override
    def assumption(self) -> Assumption:
        labels = join_with_and([format_term_label(slope) for slope in self.slopes])
        noun = "slope" if len(self.slopes) == 1 else "slopes"
        return Assumption(
            name="constant slopes",
            argument="random_slopes",
            classical_value=False,
            classical=f"no random {noun} {labels}",
            relaxed=f"the random {noun} {labels}",
            size_name="largest F of a slope",
            has_own_note=True,
        )

    @property
    def _has_slopes(self) -> bool:
        return _contains_term(self.structure.terms, self.slopes[0])

    @override
    def measure_departure(self, checked: CheckedResponses) -> Departure:
        strata = checked.strata
        keys = [strata.get_key(slope, strata.get_unit(slope)) for slope in self.slopes]
        spreads = [strata.estimate_spread(key) for key in keys]
        df = np.array([[max(spread.df, 1)] for spread in spreads])
        squares = df * np.array([spread.variance_ratio for spread in spreads])
        # The residual of a model that lacks a slope includes that slope's stratum.
        is_pooled = np.array([[key not in strata.absorbed_keys] for key in keys])
        residual_df = np.maximum(strata.residual_df - is_pooled * df, 0)
        residual = np.maximum(strata.residual_df - is_pooled * squares, np.finfo(float).eps)
        unexplained = residual / (residual + squares)
        # At a scale of 1, the slopes vary about as much as their estimates do by chance.
        evidence = compute_single_g_evidence(df, residual_df, 1 - unexplained, unexplained, 0.0)
        log_bf = np.where(residual_df > 0, evidence.log_bf.reshape(squares.shape), 0.0)
        ratio = squares / df * residual_df / residual
        return Departure(log_sum_exp(log_bf) - np.log(len(keys)), ratio.max(axis=0))

    @override
    def select_responses(self, checked: CheckedResponses) -> Mask:
        return np.full(checked.responses.shape[1], self._has_slopes)

    @override
    def relax_plan(self, plan: ModelPlan) -> ModelPlan:
        return plan._replace(random=self.structure)

    @override
    def record_choice(self, checked: CheckedResponses, *, is_relaxed: bool) -> Choice:
        choice = super().record_choice(checked, is_relaxed=is_relaxed)
        if self.setting != AUTO:
            return choice
        return replace(choice, reason=self.structure.reason)


@dataclass(frozen=True, eq=False, kw_only=True)
class SlopeTest(SlopeCheck):
    """Slopes that the data decide on: each is added in turn to the full model of `template`."""

    template: TermAnalysis

    @cached_property
    def _probe(self) -> TermAnalysis:
        """The models to compare. Their priors are the defaults, whatever the user's."""
        terms = self.structure.terms
        base_count = len(terms) - len(self.slopes)
        include = np.hstack(
            [
                np.ones((len(self.slopes) + 1, base_count), bool),
                np.eye(len(self.slopes) + 1, len(self.slopes)) > 0,
            ]
        )
        cells = self.template.cells
        defaults = PriorScales.from_arguments()
        kinds = tuple(classify_term(term, cells.covariates, cells.random) for term in terms)
        shares_g = find_shared_g(cells, terms, "row")
        scales = TermScales(
            kinds=kinds,
            by_kind=defaults.by_kind,
            specified=defaults.resolve_term_scales(terms, kinds, shares_g),
            unit=np.ones(len(terms)),
            shares_g=shares_g,
        )
        models = ModelSet.from_full_model(terms)
        full_analysis = replace(self.template, models=models, scales=scales, effect_unit="row")
        return full_analysis.replace_models(include)

    def _compute_log_bf(self, responses: Array) -> Array:
        """Return the largest log Bayes factor of a slope, for each of `responses` (rows, k)."""
        log_bf = np.zeros(responses.shape[1])
        undecided = np.arange(len(log_bf))
        for tolerance in (_SCREENING_TOLERANCE, self._probe.default_tolerance):
            if not len(undecided):
                break
            integration_options = IntegrationOptions(tolerance=tolerance, n_jobs=1)
            tolerances = np.full(len(self._probe.models), tolerance / 2)
            evidence, _ = self._probe.compute_response_evidence(
                responses[:, undecided], integration_options, tolerances
            )
            slopes = evidence[:, :-1] - evidence[:, -1:]
            log_bf[undecided] = slopes.log_bf.max(axis=1)
            margin = log_bf[undecided] - np.log(MIN_BAYES_FACTOR)
            undecided = undecided[np.abs(margin) < _DECISIVE_ERRORS * slopes.error.max(axis=1)]
        return log_bf

    @override
    def measure_departure(self, checked: CheckedResponses) -> Departure:
        departure = super().measure_departure(checked)
        return departure._replace(log_bf=self._compute_log_bf(checked.responses))

    @override
    def select_responses(self, checked: CheckedResponses) -> Mask:
        log_bf = self._compute_log_bf(checked.responses)
        return Departure(log_bf, np.ones_like(log_bf)).is_decisive

    @override
    def record_choice(self, checked: CheckedResponses, *, is_relaxed: bool) -> Choice:
        return replace(super().record_choice(checked, is_relaxed=is_relaxed), reason="")


def list_slope_checks(
    template: TermAnalysis, structures: list[RandomStructure]
) -> list[AssumptionCheck]:
    """List a check of the slopes that the models have, and one of those that they lack.

    `template` has the first of `structures`. If there are two, the data choose between them.
    """
    setting = template.specification.random_slopes
    cells = template.cells
    first, last = structures[0], structures[-1]
    if first is not last:
        added = list(last.terms[len(first.terms) :])
        return [SlopeTest(setting=setting, slopes=added, structure=last, template=template)]
    present = [term for term in last.terms if is_slope(term, cells)]
    possible = (slope for unit in find_random_units(cells, last.terms) for slope in unit.slopes)
    absent = [slope for slope in possible if not _contains_term(present, slope)]
    return [
        SlopeCheck(setting=setting, slopes=slopes, structure=last)
        for slopes in (present, absent)
        if slopes
    ]


def _contains_term(terms: Sequence[Term], term: Term) -> bool:
    return frozenset(term) in map(frozenset, terms)
