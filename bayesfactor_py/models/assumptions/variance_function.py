"""Check that the residuals and random terms have one variance along the covariates.

The assumption matters where a coefficient depends on rows whose variance is not the pooled one, so
that its true standard error is not the one that the classical model reports.

The rows and each unit's scores are measured separately, and any one of them can reject it. An
average of their Bayes factors missed too many studies in which only the units' variance changes.
"""

import math
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from bayesfactor_py.design.row_regression import Residuals
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.terms import Term, format_term_label
from bayesfactor_py.models.assumptions.check import AssumptionCheck, CheckedResponses, ModelPlan
from bayesfactor_py.models.assumptions.choice import (
    AUTO,
    MIN_BAYES_FACTOR,
    MIN_SE_RATIO,
    Assumption,
    Departure,
)
from bayesfactor_py.models.covariance.unit_variance import (
    build_score_regressions,
    find_unit_covariates,
)
from bayesfactor_py.models.covariance.variance_function import MIN_RESIDUAL_DF, VarianceRegression
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Array, Mask

_SANDWICH_ERRORS = 3  # the sandwich estimate rules out only what is this many of its SEs away
_MAX_NAMES_SHOWN = 3
# For a unit's scores. With 3, the rows or the scores of 30 subjects passed in 2.8% of null studies.
_MIN_SCORE_BAYES_FACTOR = 4.0


@dataclass(frozen=True, eq=False, kw_only=True)
class VarianceFunctionCheck(AssumptionCheck):
    """A constant variance, against one that changes along some of `covariates`.

    `unit_covariates` has those along which each unit's random terms may change too.
    """

    covariates: Term
    unit_covariates: dict[Term, Term]

    @property
    @override
    def assumption(self) -> Assumption:
        is_short = len(self.covariates) <= _MAX_NAMES_SHOWN
        names = join_with_and(list(self.covariates)) if is_short else "the covariates"
        levels = [f"each level of {format_term_label(unit)}" for unit in self.unit_covariates]
        scope = f", for {join_with_and(['each row', *levels])}" if levels else ""
        return Assumption(
            name=f"constant variance along {names}",
            argument="equal_var",
            classical_value=True,
            classical=f"one residual variance along {names}",
            relaxed=f"weights that were estimated from the residuals{scope}",
            size_name="largest SD / smallest SD",
            estimates_weights=True,
        )

    @override
    def relax_plan(self, plan: ModelPlan) -> ModelPlan:
        covariance = replace(plan.covariance, variance_covariates=self.covariates)
        return plan._replace(covariance=covariance)

    @override
    def measure_departure(self, checked: CheckedResponses) -> Departure:
        departures = [meter.measure_departure() for meter in self._build_meters(checked)]
        # Each response reports its strongest evidence, among the decisive departures if it has any.
        keys = np.array([(item.log_bf, item.is_decisive) for item in departures]).swapaxes(0, 1)
        best = np.lexsort(keys, axis=0)[-1]
        statistics = np.array(departures)
        return Departure(*statistics[best, :, np.arange(len(best))].T)

    @override
    def select_responses(self, checked: CheckedResponses) -> Mask:
        if self.setting != AUTO:
            return super().select_responses(checked)
        selected = [meter.select_responses() for meter in self._build_meters(checked)]
        return np.asarray(np.any(selected, axis=0))

    def _build_meters(self, checked: CheckedResponses) -> list[_DepartureMeter]:
        """Build a meter for the rows, and one for the scores of each unit."""
        data, cells, terms = checked.analysis.data, checked.analysis.cells, checked.analysis.terms
        rows = VarianceRegression.from_rows(data, cells, terms, self.covariates)
        meters = [_DepartureMeter(rows, checked.responses, checked if data.random else None)]
        if self.unit_covariates:
            by_unit = build_score_regressions(data, checked.strata, terms, self.unit_covariates)
            meters += [
                _DepartureMeter(*scores, threshold=_MIN_SCORE_BAYES_FACTOR)
                for scores in by_unit.values()
            ]
        return meters


class _DepartureMeter:
    """The statistics of a `Departure`, for one `regression` and its `responses` (rows, k).

    `mixed` is given if random terms add to the variance of the regression's coefficients.
    """

    def __init__(
        self,
        regression: VarianceRegression,
        responses: Array,
        mixed: CheckedResponses | None = None,
        threshold: float = MIN_BAYES_FACTOR,
    ) -> None:
        self._regression = regression
        self._responses = responses
        self._mixed = mixed
        self._threshold = threshold
        self._residuals = regression.compute_residuals(responses)
        shares = regression.means.compute_variance_shares(regression.user_weights)
        self._shares = shares[:, 1:]  # the intercept is not tested

    def measure_departure(self) -> Departure:
        """Measure every response in full."""
        log_bf = self._regression.compute_log_bf(self._responses, self._residuals)
        size, se_ratio = np.array([self._measure_fit(k) for k in range(len(log_bf))]).T
        se_ratio = np.minimum(se_ratio, self._compute_se_ratio_bound())
        return Departure(log_bf, size, se_ratio, np.full(len(log_bf), self._threshold))

    def select_responses(self) -> Mask:
        """Return `measure_departure().is_decisive`, applying the cheapest criteria first."""
        is_relaxed = np.zeros(self._responses.shape[1], bool)
        columns = np.flatnonzero(self._compute_se_ratio_bound() > MIN_SE_RATIO)
        if not len(columns):
            return is_relaxed
        residuals = Residuals(self._residuals.squares[:, columns], self._residuals.row_df)
        log_bf = self._regression.compute_log_bf(self._responses[:, columns], residuals)
        for column in columns[log_bf > math.log(self._threshold)].tolist():
            is_relaxed[column] = self._measure_fit(column)[1] > MIN_SE_RATIO
        return is_relaxed

    def _compute_se_ratio_bound(self) -> Array:
        """Bound each response's SE ratio by the sandwich estimate, which needs no ranks."""
        squares, row_df = self._residuals
        if row_df.sum() < MIN_RESIDUAL_DF:
            return np.ones(squares.shape[1])
        tiny = np.finfo(float).tiny
        coefficient_df = (row_df @ self._shares).clip(tiny)
        sandwich = (self._shares.T @ squares).T / coefficient_df
        pooled = squares.sum(axis=0) / row_df.sum()
        log_ratio = np.log(sandwich.clip(tiny)) - np.log(pooled.clip(tiny))[:, None]
        error = np.sqrt(2 * np.einsum("ip,ip->p", self._shares, self._shares) / row_df.mean())
        bound = np.abs(log_ratio) + _SANDWICH_ERRORS * error
        return np.exp(bound.max(axis=1, initial=0) / 2)

    def _measure_fit(self, column: int) -> tuple[float, float]:
        """Return a response's largest ratio of fitted SDs, and of true and classical SEs."""
        function = self._regression.fit_function(self._responses[:, column])
        variances = 1 / function.compute_precisions(
            len(self._responses), self._regression.covariates
        )
        pooled = np.average(variances, weights=self._residuals.row_df + np.finfo(float).eps)
        change = (variances @ self._shares / pooled - 1) / self._compute_stratum_ratios(column)
        log_se_ratio = np.abs(np.log1p(change)).max(initial=0) / 2
        return math.sqrt(variances.max() / variances.min()), math.exp(log_se_ratio)

    def _compute_stratum_ratios(self, column: int) -> Array:
        """Return each coefficient's variance, over the part of it that the residuals cause."""
        terms = self._regression.means.column_terms[1:]
        ratios = np.ones(len(terms))
        if self._mixed is None:
            return ratios
        strata = self._mixed.strata
        for index, term in enumerate(terms):
            for unit in strata.units:
                if (key := strata.get_key(term, unit)) in strata.model_keys:
                    ratios[index] += strata.estimate_spread(key).variance_ratio[column] - 1
        return ratios


def list_variance_function_checks(full: TermAnalysis) -> list[AssumptionCheck]:
    """List the check of a normal outcome's covariates, if it has any and enough rows."""
    specification = full.specification
    setting = specification.assumptions.equal_var
    covariates = tuple(n for n in full.data.covariates if any(n in term for term in full.terms))
    has_enough_rows = len(full.data) - len(full.terms) > MIN_RESIDUAL_DF or setting is False
    can_estimate = specification.family.is_normal and specification.estimates_weights
    if not (covariates and has_enough_rows and can_estimate):
        return []
    by_unit = find_unit_covariates(full.cells, full.terms, covariates)
    return [VarianceFunctionCheck(setting=setting, covariates=covariates, unit_covariates=by_unit)]
