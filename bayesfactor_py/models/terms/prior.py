"""The prior of the fixed terms' standardised coefficients: θ ~ N(0, g·C), with g inverse gamma.

C is the identity for a term with its own g. For the covariate terms that share one, C = N·(X'X)⁻¹.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesfactor_py.design.collinearity import factorise_covariate_terms
from bayesfactor_py.models.g_prior import GPrior
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.draws import NormalMixture
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.mode import LogDensities

_MAX_LOG_G = 100.0  # the mass beyond is negligible; keeps covariances finite and positive


@dataclass(frozen=True, eq=False)
class CoefficientPrior:
    """The joint prior of the d coefficients of some terms, in order.

    Attributes
    ----------
    transform : ndarray, shape (d, k)
        Maps the k coefficients that have g priors to these. See `PriorTransform`.
    covariance : ndarray, shape (k, k)
        At g = 1.
    g_index_by_column : ndarray, shape (k,)
    log_scale : ndarray, shape (g's,)
    """

    transform: Array
    covariance: Array
    g_index_by_column: Ints
    log_scale: Array

    @classmethod
    def from_terms(cls, analysis: TermAnalysis, index: int, terms: list[int]) -> CoefficientPrior:
        slopes = [t for t in analysis.get_term_indices(index) if analysis.scales.shares_g[t]]
        row_terms = map_columns_to_terms(analysis, terms)
        terms = analysis.prior_transform.find_sources(terms, analysis.get_term_indices(index))
        term_of_column = map_columns_to_terms(analysis, terms)
        transform = analysis.prior_transform.build_matrix(row_terms, term_of_column)
        covariance = np.eye(len(term_of_column))
        is_slope = np.isin(term_of_column, slopes)
        if is_slope.any():
            r_factor = factorise_covariate_terms(
                analysis.cells, [analysis.terms[t] for t in slopes]
            )
            slope_covariance = linalg.inv(r_factor.T @ r_factor)
            slope_column_terms = map_columns_to_terms(analysis, slopes)
            selected = np.concatenate(
                [np.flatnonzero(slope_column_terms == term) for term in terms]
            )
            covariance[np.ix_(is_slope, is_slope)] = slope_covariance[np.ix_(selected, selected)]
            term_of_column[is_slope] = slopes[0]
        g_terms, g_of_column = np.unique(term_of_column, return_inverse=True)
        return cls(
            transform, covariance, g_of_column, np.log(analysis.scales.in_row_units[g_terms])
        )

    def build_marginal_prior(self, weights: Array) -> GPrior:
        """Build the Cauchy prior of one weighted sum. The scales of independent parts add."""
        source_weights = weights @ self.transform
        variances = np.bincount(
            self.g_index_by_column, source_weights * (self.covariance @ source_weights)
        )
        return GPrior(np.log(np.exp(self.log_scale) @ np.sqrt(variances)))

    def sample_coefficients(self, draw_count: int, rng: np.random.Generator) -> Array:
        """Sample from the prior, shape (d, draw_count)."""
        zero_squares = np.zeros(draw_count)
        g = np.array(
            [
                GPrior(log_scale).sample_conditional(zero_squares, 0, rng)
                for log_scale in self.log_scale
            ]
        )
        normal = rng.standard_normal((len(self.covariance), draw_count))
        sources = np.linalg.cholesky(self.covariance) @ normal * np.sqrt(g)[self.g_index_by_column]
        return self.transform @ sources

    def build_normal_mixture(self) -> NormalMixture:
        prior = GPrior(self.log_scale[:, None])

        def compute_moments(log_g: Array) -> tuple[Array, Array]:
            sd = np.exp(np.clip(log_g, -_MAX_LOG_G, _MAX_LOG_G) / 2)[self.g_index_by_column].T
            loadings = self.transform * sd[:, None]
            return np.zeros(loadings.shape[:2]), loadings @ self.covariance @ loadings.mT

        column_counts = np.bincount(self.g_index_by_column)[None]
        densities = LogDensities(
            log_f=lambda log_g, _: prior.compute_log_density(log_g).sum(axis=0),
            active=np.ones(column_counts.shape, bool),
            prior_mode=2 * self.log_scale[None],
            tail_rate=(column_counts + 1) / 2,
            leading_count=0,
            competing_axes=np.zeros(len(self.log_scale), bool),
        )
        return NormalMixture(densities, compute_moments, Evidence.from_exact(0.0))


def map_columns_to_terms(analysis: TermAnalysis, terms: list[int]) -> Ints:
    """Return the term of each coefficient of `terms`."""
    return np.repeat(terms, [analysis.build_term_effects(term).coefficient_count for term in terms])
