"""Check the assumption that all the contrasts of a within-subject term have the same variance.

The evidence is that for an inverse-Wishart covariance of a stratum's p contrasts, with p + 2
degrees of freedom and an isotropic scale, against an isotropic covariance.
"""

import math
from dataclasses import dataclass, replace
from typing import override

import numpy as np
from scipy import special

from bayesfactor_py.design.coding import NestedFactor, count_columns
from bayesfactor_py.design.slopes import find_innermost_units, find_random_units
from bayesfactor_py.design.unit_scores import ScoreScatter, compute_score_scatter
from bayesfactor_py.errors import TooLargeError
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.terms import Term, deduplicate_terms
from bayesfactor_py.models.assumptions.check import AssumptionCheck, CheckedResponses, ModelPlan
from bayesfactor_py.models.assumptions.choice import (
    AUTO,
    Assumption,
    Departure,
    combine_departures,
)
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.quadrature import compute_log_integral

MAX_REPEATED_CELLS = 200  # the covariance's fit costs their fourth power for each pattern
_MIN_EIGENVALUE = 1e-8  # relative to their mean: a constant contrast would be infinite evidence
_LOG_SCALE_RANGE = (-30.0, 12.0)  # of the inverse Wishart's scale, over the mean eigenvalue
_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False, kw_only=True)
class SphericityCheck(AssumptionCheck):
    """The cells of `factors` within `subject`. `strata` are the terms with several contrasts."""

    subject: Term
    factors: Term
    strata: list[Term]
    has_default_unit: bool

    @property
    @override
    def assumption(self) -> Assumption:
        kind = "levels" if len(self.factors) == 1 else "combinations"
        cell_names = f"{kind} of {join_with_and(self.factors)}"
        return Assumption(
            name="sphericity",
            argument="sphericity",
            classical_value=True,
            classical="one variance for all the contrasts of a term",
            relaxed=f"an unstructured covariance across the {cell_names}",
            size_name="Greenhouse-Geisser epsilon",
        )

    @override
    def relax_plan(self, plan: ModelPlan) -> ModelPlan:
        covariance = replace(plan.covariance, subject=self.subject, repeated_factors=self.factors)
        # Rows have no common SD now, so by default each term is scaled by its own scores.
        unit = plan.random.effect_unit
        unit = "stratum" if unit == "row" and self.has_default_unit else unit
        return ModelPlan(replace(plan.random, in_every_model=True, effect_unit=unit), covariance)

    @override
    def measure_departure(self, checked: CheckedResponses) -> Departure:
        ones = np.ones(checked.responses.shape[1])
        keys = [checked.strata.get_key(term, self.subject) for term in self.strata]
        scatters = (compute_score_scatter(checked.strata, [key]) for key in keys)
        departures = [
            _measure_anisotropy(scatter)
            for scatter in scatters
            if scatter.df > 1 and scatter.matrix.shape[1] > 1
        ]
        if not departures:
            return Departure(0 * ones, ones, ones)
        return combine_departures(departures, worst_size=np.minimum)


def _measure_anisotropy(scatter: ScoreScatter) -> Departure:
    eigenvalues = np.linalg.eigvalsh(scatter.matrix) + np.finfo(float).tiny
    eigenvalues = np.maximum(eigenvalues / eigenvalues.mean(axis=1, keepdims=True), _MIN_EIGENVALUE)
    size = eigenvalues.shape[1]
    prior_df = size + 2  # the fewest for which the prior has a mean
    total_df = prior_df + scatter.df

    def compute_log_likelihood(log_scale: np.ndarray) -> np.ndarray:
        log_det = np.log(np.exp(log_scale)[:, None, None] + eigenvalues).sum(axis=2)
        return np.asarray((prior_df * size * log_scale[:, None] - total_df * log_det) / 2)

    integral = compute_log_integral(
        compute_log_likelihood, *_LOG_SCALE_RANGE, step=1, tolerance=_TOLERANCE
    )
    log_constant = special.multigammaln(total_df / 2, size) - special.multigammaln(
        prior_df / 2, size
    )
    half_count = scatter.df * size / 2
    log_null = math.lgamma(half_count) - half_count * math.log(size)
    return Departure(
        integral.log_value + log_constant - log_null,
        1 / (eigenvalues**2).mean(axis=1),
        np.sqrt(np.maximum(eigenvalues[:, -1], 1 / eigenvalues[:, 0])),
    )


def list_sphericity_checks(full: TermAnalysis) -> list[AssumptionCheck]:
    """List the check of sphericity, for one unit that has within-unit factors."""
    cells = full.cells
    setting = full.specification.assumptions.sphericity
    units = [u for u in find_innermost_units(cells, full.terms) if cells.find_within_factors(u)]
    if not (full.family.is_normal and units):
        return []

    def count_cells(unit: Term) -> int:
        return math.prod(
            len(cells.factors[name].levels) for name in cells.find_within_factors(unit)
        )

    def rank_unit(unit: Term) -> tuple[bool, int, int]:
        """Groups of subjects vary within items, so the subject has the fewer cells.

        Otherwise the one with fewer levels has the larger part in a standard error.
        """
        has_strata = _list_checked_strata(full, unit, tuple(cells.find_within_factors(unit)))
        return not has_strata, count_cells(unit), cells.get_group_codes(unit)[1]

    subject = min(units, key=rank_unit)
    factors = tuple(cells.find_within_factors(subject))
    if count_cells(subject) > MAX_REPEATED_CELLS and setting is False:
        raise TooLargeError(
            f"sphericity=False would fit a covariance of {count_cells(subject):,} cells, and the "
            f"limit is {MAX_REPEATED_CELLS}. Merge levels, or use time as a covariate."
        )
    is_crossed = not any(isinstance(cells.factors[name], NestedFactor) for name in factors)
    if not (is_crossed and count_cells(subject) <= MAX_REPEATED_CELLS):
        return []
    strata = _list_checked_strata(full, subject, factors)
    is_independent = any(
        bar.is_independent and set(subject) <= set(bar.terms[0]) and len(bar.terms) > 1
        for bar in full.specification.formula.bars
    )
    if setting is not False and (not strata or (is_independent and setting == AUTO)):
        return []
    return [
        SphericityCheck(
            setting=setting,
            subject=subject,
            factors=factors,
            strata=strata,
            has_default_unit=full.specification.effect_unit in (None, "auto"),
        )
    ]


def _list_checked_strata(full: TermAnalysis, subject: Term, factors: Term) -> list[Term]:
    """List the within-subject terms with several contrasts.

    Over replicated cells a term needs its slope, since relaxing sphericity would add one.
    """
    cells = full.cells
    (unit,) = find_random_units(cells, [subject])
    terms = [term for term in full.terms if not unit.is_replicated or set(subject) <= set(term)]
    parts = deduplicate_terms(tuple(name for name in term if name in factors) for term in terms)
    return [part for part in parts if count_columns(part, cells.factors, ()) > 1]
