"""Check the assumption that the between-subject cells have equal variances."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from bayesfactor_py.design.cells import split_by_cell, standardise_columns
from bayesfactor_py.design.unit_scores import (
    ClassSquares,
    compute_class_residual_squares,
    compute_class_squares,
)
from bayesfactor_py.design.variance_classes import VarianceClasses, find_between_factors
from bayesfactor_py.errors import TooLargeError
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.terms import Term, deduplicate_terms
from bayesfactor_py.models.assumptions.check import AssumptionCheck, CheckedResponses, ModelPlan
from bayesfactor_py.models.assumptions.choice import (
    Assumption,
    Departure,
    combine_departures,
)
from bayesfactor_py.models.assumptions.homogeneity import (
    describe_equal_variances,
    measure_heterogeneity,
)
from bayesfactor_py.models.covariance.rounding import fill_constant_squares
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.codes import find_representatives, sum_by_code

MAX_VARIANCE_CLASSES = 100  # each is an axis of the integral, whose cost grows as their cube


@dataclass(frozen=True, eq=False, kw_only=True)
class VarianceCheck(AssumptionCheck):
    """The cells of `factors`, which are constant within `subject`, in each stratum of `subject`."""

    subject: Term
    factors: Term
    is_normal: bool

    @property
    @override
    def assumption(self) -> Assumption:
        kind = "level" if len(self.factors) == 1 else "combination"
        group_name = f"{kind} of {join_with_and(self.factors)}"
        assumption = describe_equal_variances(group_name)
        if self.is_normal:
            return assumption
        return assumption._replace(
            classical="one latent scale", relaxed=f"a separate latent scale for each {group_name}"
        )

    @override
    def applies_to(self, plan: ModelPlan) -> bool:
        return not plan.covariance.repeated_factors or plan.covariance.subject == self.subject

    @override
    def relax_plan(self, plan: ModelPlan) -> ModelPlan:
        covariance = replace(plan.covariance, subject=self.subject, variance_factors=self.factors)
        return plan._replace(covariance=covariance)

    @override
    def measure_departure(self, checked: CheckedResponses) -> Departure:
        cells = checked.analysis.cells
        classes = VarianceClasses.from_factors(cells, self.factors)
        class_cells = find_representatives(classes.codes, len(classes))
        values = standardise_columns(checked.responses, cells.row_precisions).values
        departures = []
        for stratum, terms in self._iter_strata(checked, classes, values):
            parts = deduplicate_terms(tuple(n for n in term if n in self.factors) for term in terms)
            contrasts = [cells.build_columns(part)[class_cells] for part in parts]
            sizes = np.maximum(stratum.score_counts, 1)
            squares = fill_constant_squares(stratum.squares, stratum.df, values)
            departures.append(measure_heterogeneity(squares, stratum.df, sizes, contrasts))
        return combine_departures(departures, worst_size=np.maximum)

    def _iter_strata(
        self, checked: CheckedResponses, classes: VarianceClasses, values: Array
    ) -> Iterator[tuple[ClassSquares, list[Term]]]:
        """Yield the squares of each stratum, and the fixed terms that are tested against it.

        `values` are the standardised responses.
        """
        analysis, strata = checked.analysis, checked.strata
        terms = [term for index, term in enumerate(analysis.terms) if not analysis.is_random(index)]
        for key in strata.absorbed_keys:
            if key.unit == self.subject:
                own_terms = [term for term in terms if strata.get_key(term, key.unit) == key]
                terms = [term for term in terms if term not in own_terms]
                yield compute_class_squares(strata, classes, key), own_terms
        within_squares = self._compute_within_cell_squares(checked, classes, values)
        yield compute_class_residual_squares(strata, classes, self.subject, within_squares), terms

    def _compute_within_cell_squares(
        self, checked: CheckedResponses, classes: VarianceClasses, values: Array
    ) -> Array:
        cells = checked.analysis.cells
        _, squares = split_by_cell(values, cells.row_to_cell, cells.row_precisions)
        return sum_by_code(classes.codes[cells.row_to_cell], len(classes), squares)


def list_variance_checks(full: TermAnalysis) -> list[AssumptionCheck]:
    """List the check of equal variances, if the design has between-subject cells."""
    setting = full.specification.assumptions.equal_var
    is_normal = full.family.is_normal
    if not (is_normal or (setting is False and full.family.categories)):
        return []
    subject, factors = find_between_factors(full.cells, full.terms)
    class_count = full.cells.get_group_codes(factors)[1]
    if class_count > MAX_VARIANCE_CLASSES and setting is False:
        raise TooLargeError(
            f"equal_var=False would fit {class_count:,} variances, and the limit is "
            f"{MAX_VARIANCE_CLASSES}. Give each row's precision in weights instead."
        )
    if not 1 < class_count <= MAX_VARIANCE_CLASSES:
        return []
    return [VarianceCheck(setting=setting, subject=subject, factors=factors, is_normal=is_normal)]
