"""The linear engine on the generalised least-squares estimates, under a t likelihood.

The subjects are eliminated once, at the estimated covariance. The residual sum of squares is then
replaced by one with the degrees of freedom that this estimate has. Integrating σ² as usual makes
the likelihood of the remaining coefficients a multivariate t.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, override

import numpy as np

from bayesfactor_py.models.linear.engine import LinearEngine
from bayesfactor_py.models.linear.likelihood import LinearLikelihood
from bayesfactor_py.models.repeated.estimation import CovarianceEstimate, LeastSquares, SubjectModel
from bayesfactor_py.models.routes import Route
from bayesfactor_py.numerics.arrays import Array


class ReducedProducts(NamedTuple):
    """Cross-products (q, q) that stand for `row_count` rows with independent errors.

    As in such rows, the intercept's sum of squares is `row_count`, and the centred response's is
    one less. For that the two columns were divided by `intercept_scale` and `response_scale`.
    """

    matrix: Array
    row_count: float
    intercept_scale: float
    response_scale: float

    @classmethod
    def from_estimate(
        cls,
        model: SubjectModel,
        estimate: CovarianceEstimate,
        variance: float,
        intercept_index: int,
    ) -> ReducedProducts:
        """Reduce `model`, in units in which σ² is about `variance`."""
        matrix = variance * model.compute_products(model.invert_patterns(estimate.t_scale))
        fit = LeastSquares.from_products(matrix)
        matrix[-1, -1] = fit.coefficients @ matrix[-1, :-1] + estimate.df * variance
        row_count = estimate.df + fit.rank
        intercept_squares = matrix[intercept_index, intercept_index]
        response_squares = matrix[-1, -1] - matrix[-1, intercept_index] ** 2 / intercept_squares
        scales = np.ones(len(matrix))
        scales[intercept_index] = np.sqrt(intercept_squares / row_count)
        scales[-1] = np.sqrt(response_squares / (row_count - 1))
        return cls(
            matrix / np.outer(scales, scales), row_count, scales[intercept_index], scales[-1]
        )


@dataclass(frozen=True, eq=False)
class RepeatedEngine(LinearEngine):
    """`layout` has no columns for the subjects, whose terms no model given to it may include."""

    routes: ClassVar[Route] = ~(
        Route.REGRESSION | Route.STRATA | Route.SURROGATE | Route.POOLED_RESPONSES
    )

    model: SubjectModel
    products: ReducedProducts

    @cached_property
    @override
    def likelihood(self) -> LinearLikelihood:
        one_group = np.zeros(1, np.intp)
        grouped = replace(
            self.model.classes.grouped,
            rank=0,
            first_term=one_group[:0],
            root=np.zeros((1, 1, 1)),
            pattern=one_group,
            parent=one_group,
            between=np.zeros((1, 1, len(self.products.matrix))),
            within=self.products.matrix[None],
        )
        return LinearLikelihood.from_statistics(
            grouped, self.layout, self.covariates, self.products.row_count
        )
