"""Check the assumption that a unit's random terms are uncorrelated.

The evidence is that for one inverse-Wishart covariance of the unit's m scores, with m + 1 degrees
of freedom so that each correlation is uniform, against its margins for the separate terms.
"""

from dataclasses import dataclass, replace
from typing import override

import numpy as np
from scipy import special

from bayesfactor_py.design.slopes import is_slope
from bayesfactor_py.design.unit_scores import compute_score_correlation, index_score_columns
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.terms import Term, format_term_label
from bayesfactor_py.models.assumptions.check import AssumptionCheck, CheckedResponses, ModelPlan
from bayesfactor_py.models.assumptions.choice import AUTO, Assumption, Departure
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Array

_MIN_EIGENVALUE = 1e-8  # of a correlation matrix, which is singular with few units
_MAX_AUTOMATIC_COLUMNS = 4  # for a family other than the normal; six take 15 times as long


@dataclass(frozen=True, eq=False, kw_only=True)
class CorrelationCheck(AssumptionCheck):
    """Random `terms` of one `unit`."""

    unit: Term
    terms: tuple[Term, ...]

    @property
    @override
    def assumption(self) -> Assumption:
        labels = join_with_and([format_term_label(term) for term in self.terms])
        return Assumption(
            name=f"independent random terms for {format_term_label(self.unit)}",
            argument="correlated",
            classical_value=False,
            classical=f"no correlation between {labels}",
            relaxed=f"correlations between {labels}",
            size_name="largest correlation of the observed scores",
        )

    @override
    def applies_to(self, plan: ModelPlan) -> bool:
        is_unstructured = plan.covariance.repeated_factors and plan.covariance.subject == self.unit
        return not is_unstructured and set(self.terms) <= set(plan.random.terms)

    @override
    def relax_plan(self, plan: ModelPlan) -> ModelPlan:
        blocks = (*plan.covariance.correlated_terms, self.terms)
        covariance = replace(plan.covariance, correlated_terms=blocks)
        return ModelPlan(replace(plan.random, in_every_model=True), covariance)

    @override
    def measure_departure(self, checked: CheckedResponses) -> Departure:
        strata = checked.strata
        keys = [strata.get_key(term, self.unit) for term in self.terms]
        correlation, df = compute_score_correlation(strata, keys)
        term_of_column = index_score_columns(strata, keys)
        is_same_term = term_of_column[:, None] == term_of_column
        log_bf = _compute_log_marginal(correlation, df)
        for index in range(len(keys)):
            is_own = term_of_column == index
            log_bf -= _compute_log_marginal(correlation[:, is_own][:, :, is_own], df)
        eigenvalues = np.linalg.eigvalsh(correlation).clip(_MIN_EIGENVALUE)
        se_ratio = np.sqrt(np.maximum(eigenvalues[:, -1], 1 / eigenvalues[:, 0]))
        size = np.abs(correlation * ~is_same_term).max(axis=(1, 2))
        return Departure(log_bf, np.minimum(size, 1), se_ratio)


def _compute_log_marginal(correlation: Array, df: float) -> Array:
    """Return the log marginal likelihood (k,) of standardised scores, up to a constant."""
    size = correlation.shape[1]
    prior_df = size + 1
    log_det = np.linalg.slogdet(np.eye(size) + df * correlation).logabsdet
    log_constant = special.multigammaln((prior_df + df) / 2, size)
    log_constant -= special.multigammaln(prior_df / 2, size)
    return np.asarray(log_constant - (prior_df + df) / 2 * log_det)


def list_correlation_checks(full: TermAnalysis) -> list[AssumptionCheck]:
    """List a check for each bar written `|`; with no bars, for each unit's slopes on covariates.

    Without bars, `correlated=True` takes in the slopes on factors too.
    """
    cells = full.cells
    setting = full.specification.assumptions.correlated
    random_terms = [term for index, term in enumerate(full.terms) if full.is_random(index)]

    def get_unit(term: Term) -> Term:
        return tuple(sorted(cells.random.intersection(term)))

    def is_in_bar(term: Term, written: tuple[Term, ...]) -> bool:
        """A bar holds the margins that its factors' indicators imply."""
        supersets = (other for other in written if set(term) <= set(other))
        return any(
            get_unit(other) == get_unit(term)
            and cells.covariates.keys().isdisjoint({*other} - {*term})
            for other in supersets
        )

    def may_be_correlated(term: Term) -> bool:
        has_covariate = not cells.covariates.keys().isdisjoint(term)
        return setting is True or has_covariate or not is_slope(term, cells)

    bars = full.specification.formula.bars
    if bars:
        blocks = [
            [term for term in random_terms if is_in_bar(term, bar.terms)]
            for bar in bars
            if not bar.is_independent
        ]
    else:
        candidates = list(filter(may_be_correlated, random_terms))
        units = sorted(set(map(get_unit, candidates)))
        blocks = [[term for term in candidates if get_unit(term) == unit] for unit in units]

    checks: list[AssumptionCheck] = []
    used_terms: set[Term] = set()
    for block in blocks:
        terms = tuple(term for term in block if term not in used_terms)
        column_count = sum(
            full.build_term_effects(full.terms.index(t)).coefficient_count for t in terms
        )
        is_too_slow = not full.family.is_normal and column_count > _MAX_AUTOMATIC_COLUMNS
        if len(terms) > 1 and not (is_too_slow and setting == AUTO):
            used_terms.update(terms)
            checks.append(CorrelationCheck(setting=setting, unit=get_unit(terms[0]), terms=terms))
    return checks
