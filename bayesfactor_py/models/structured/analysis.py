"""Evidence and draws for linear models with class variances or correlated random terms."""

from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np

from bayesfactor_py.models.linear.analysis import LinearAnalysis
from bayesfactor_py.models.linear.layout import LayoutRequirements, build_layout
from bayesfactor_py.models.linear.sampler import LinearDraws
from bayesfactor_py.models.structured.axes import CovarianceAxes
from bayesfactor_py.models.structured.engine import StructuredEngine
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.parameters import name_correlations
from bayesfactor_py.numerics.arrays import Array

# Each variance and each correlation is a further axis. These take about as many points as the
# classical models do at their own tolerance.
_TOLERANCE = 0.003
_CORRELATED_TOLERANCE = 0.01


class StructuredAnalysis(LinearAnalysis):
    """A linear analysis whose `covariance` has `variance_factors` or `correlated_terms`."""

    @property
    @override
    def default_tolerance(self) -> float:
        return _CORRELATED_TOLERANCE if self.covariance.correlated_terms else _TOLERANCE

    @cached_property
    def _axes(self) -> CovarianceAxes:
        random_terms = [index for index in range(len(self.terms)) if self.is_random(index)]
        has_classes = bool(self.covariance.variance_factors)
        return CovarianceAxes.from_terms(
            class_count=len(self.variance_classes),
            class_terms=self.find_unit_terms(self.covariance.subject) if has_classes else [],
            correlated_terms=[
                [self.terms.index(term) for term in block if term in self.terms]
                for block in self.covariance.correlated_terms
            ],
            widths={t: self.build_term_effects(t).coefficient_count for t in random_terms},
        )

    @cached_property
    @override
    def engine(self) -> StructuredEngine:
        blocks = self.covariance.correlated_terms
        requirements = LayoutRequirements(
            first=self.covariance.subject if self.find_unit_terms(self.covariance.subject) else (),
            eliminated=[tuple(sorted(self.cells.random.intersection(b[0]))) for b in blocks],
        )
        layout = build_layout(
            self.cells, self.terms, self.scales.shares_g, requirements=requirements
        )
        # The engine's priors are isotropic, so the columns take the prior's shape.
        transform = self.prior_transform.build_matrix(layout.dense_term, layout.dense_term)
        return StructuredEngine(
            replace(layout, dense=layout.dense @ transform),
            self.standardised_response.values,
            axes=self._axes,
            class_of_cell=self.variance_classes.codes,
            log_scale=self.log_scale,
        )

    @override
    def convert_draws(
        self, draws: LinearDraws, rng: np.random.Generator, *, random_effects: bool
    ) -> TermDraws:
        """Read the variances from each draw's point, which `draws.sig2` multiplies."""
        axes = self.engine.axes
        points = draws.log_g[len(self.terms) :]
        log_sig2 = axes.pool_residual(points)[0]
        coefficients = self.prior_transform.transform_coefficients(draws.coefficients)
        rescaled = draws._replace(sig2=draws.sig2 * np.exp(log_sig2), coefficients=coefficients)
        converted = self.convert_coefficients(rescaled, random_effects=random_effects)
        residual = np.exp(points[axes.residual] - log_sig2)
        covariances: dict[tuple[int, ...], Array] = {(): residual[:, None, None]}
        parameters = dict(converted.parameters)
        if len(residual) > 1:
            names = (f"sig2_{label}" for label in self.variance_classes.labels)
            parameters |= zip(names, residual * parameters["sig2"], strict=True)
        if not random_effects:
            return replace(converted, parameters=parameters, covariances=covariances)

        log_g = draws.log_g[: len(self.terms)] - log_sig2
        block_terms = {term for block in axes.blocks for term in block.terms}
        keys = [block.terms for block in axes.blocks]
        keys += [(term,) for term in axes.variances if term not in block_terms]
        for key in (key for key in keys if key[0] in converted.coefficients):
            column_term = np.repeat(key, [converted.coefficients[term].shape[1] for term in key])
            factor = axes.build_factor(points, log_g, column_term)
            covariances[key] = np.einsum("cikn,cjkn->cijn", factor, factor)
            parameters |= name_correlations(
                self.term_labels, column_term.tolist(), covariances[key][0]
            )
        g = {term: np.exp(log_g[term]) for term in converted.coefficients}
        return replace(converted, g=g, parameters=parameters, covariances=covariances)
