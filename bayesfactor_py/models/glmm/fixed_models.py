"""A batch of models with no random terms, as masks over the columns of one dense design.

The g's are integrated out, so the coefficients under each have a multivariate Cauchy prior. The q
parameters are the coefficients and then the family's. The M models are the first axis.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesfactor_py.design.collinearity import factorise_covariates
from bayesfactor_py.models.families.generalised import GeneralisedFamily, Observations
from bayesfactor_py.models.glmm.distinct_rows import find_distinct_rows
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches

# A batch of observations and draws stays in the CPU cache, and its float32 sums stay accurate.
_OBSERVATIONS_PER_BATCH = 256
_FLOATS_PER_OBSERVATION = 6
_MIN_EIGENVALUE = 1e-6  # for standardised covariates; coefficients are then under about 1,000


@dataclass(frozen=True, eq=False)
class FixedModels:
    """Some of an analysis's models, whose `terms` are all fixed.

    Attributes
    ----------
    matrix : ndarray, shape (forms, q)
        Maps the parameters to the family's linear forms, of which the last `positive_count` must be
        positive.
    column_term, column_g : ndarray, shape (coefficients,)
        Each coefficient's term, and its g as an index into `g_terms`.
    g_terms : ndarray, shape (g_count,)
        A term that has each g.
    prior_root : ndarray, shape (coefficients, coefficients)
        R such that the prior precision is R'R/g. It is block diagonal by g.
    centre : ndarray, shape (coefficients,)
        The mean that was subtracted from each column.
    sign : int
        −1 if the family recoded the response so that η is negated.
    mask : ndarray, shape (M, q)
    """

    family: GeneralisedFamily
    observations: Observations
    matrix: Array
    positive_count: int
    column_term: Ints
    column_g: Ints
    g_terms: Ints
    prior_root: Array
    centre: Array
    sign: int
    mask: Mask

    @classmethod
    def from_analysis(
        cls, analysis: TermAnalysis, include: Mask, family: GeneralisedFamily, by_cell: Observations
    ) -> FixedModels:
        """Build the models `include` (M, terms) of `analysis`, whose cells index `by_cell`."""
        cells, shares_g = analysis.cells, analysis.scales.shares_g
        terms = sorted(
            np.flatnonzero(include.any(axis=0)).tolist(), key=lambda t: sorted(analysis.terms[t])
        )
        cell, by_row = find_distinct_rows(analysis, terms, by_cell)
        observations, sign = family.canonicalise_observations(by_row)
        blocks = [cells.build_columns(analysis.terms[term])[cell] for term in terms]
        column_term = np.repeat(terms, [block.shape[1] for block in blocks])
        columns = np.hstack(blocks)

        is_covariate = shares_g[column_term]
        counts = np.bincount(by_row.row, by_row.frequency).astype(float)
        centre = np.average(columns, axis=0, weights=counts) * is_covariate
        prior_root = np.eye(len(centre))
        covariate_root = factorise_covariates(columns[:, is_covariate], counts)
        prior_root[np.ix_(is_covariate, is_covariate)] = covariate_root
        g_terms, column_g = np.unique(
            np.where(is_covariate, shares_g.argmax(), column_term), return_inverse=True
        )

        forms = family.build_forms(observations)
        design = (columns - centre)[observations.row[forms.observation]]
        parameter_count = int(forms.parameter.max()) + 1
        indicators = forms.parameter[..., None] == np.arange(parameter_count)
        family_columns = (forms.parameter_weight[..., None] * indicators).sum(axis=1)
        return cls(
            family=family,
            observations=observations,
            matrix=np.hstack([forms.predictor_weight[:, None] * design, family_columns]),
            positive_count=forms.positive_count,
            column_term=column_term,
            column_g=column_g,
            g_terms=g_terms,
            prior_root=prior_root,
            centre=centre,
            sign=sign,
            mask=np.pad(include[:, column_term], [(0, 0), (0, parameter_count)], constant_values=1),
        )

    def take_models(self, indices: Ints | slice) -> FixedModels:
        return replace(self, mask=self.mask[indices])

    @property
    def coefficient_count(self) -> int:
        return len(self.column_g)

    @cached_property
    def g_indicators(self) -> Array:
        """Shape (g_count, coefficients)."""
        return (self.column_g == np.arange(len(self.g_terms))[:, None]).astype(float)

    @cached_property
    def coefficient_counts(self) -> Array:
        """The number of coefficients under each g, shape (M, g_count)."""
        return self.mask[:, : self.coefficient_count] @ self.g_indicators.T

    @cached_property
    def prior_gram(self) -> Array:
        """The prior precision at g = 1 of all the coefficients."""
        return self.prior_root.T @ self.prior_root

    def mask_matrices(self, matrices: Array) -> Array:
        """Replace the rows and columns of each model's absent parameters by the identity's."""
        size = matrices.shape[-1]
        mask = self.mask[:, :size]
        return np.where(mask[:, :, None] & mask[:, None], matrices, np.eye(size))

    def find_ill_conditioned(self) -> Mask:
        """Return which models have covariates that are too nearly collinear for `prior_gram`."""
        if np.linalg.eigvalsh(self.prior_gram)[0] > _MIN_EIGENVALUE:  # then so is every submatrix's
            return np.zeros(len(self.mask), bool)
        smallest = np.linalg.eigvalsh(self.mask_matrices(self.prior_gram))[:, 0]
        return np.asarray(smallest <= _MIN_EIGENVALUE)

    @cached_property
    def log_prior_constant(self) -> Array:
        """The part (M,) of the coefficients' log prior that no parameter or scale changes."""
        shape = (self.coefficient_counts + 1) / 2
        by_g = special.gammaln(shape) - shape * np.log(np.pi)
        log_det = np.linalg.slogdet(self.mask_matrices(self.prior_gram)).logabsdet
        return np.asarray(by_g.sum(axis=1) + log_det / 2)

    def compute_prior_squares(self, parameters: Array) -> Array:
        """Return θ'R'Rθ (M, g_count, n) under each g, for `parameters` (M, q, n)."""
        return self.g_indicators @ (self.prior_root @ parameters[:, : self.coefficient_count]) ** 2

    def compute_log_prior(self, squares: Array, log_scale: Array) -> Array:
        """Return the coefficients' log prior (M, n), given `compute_prior_squares`."""
        shape = (self.coefficient_counts + 1) / 2
        log_kernel = np.log(squares + np.exp(2 * log_scale)[:, None])
        constant = self.log_prior_constant + log_scale.sum()
        return np.asarray(constant[:, None] - (shape[:, None] @ log_kernel)[:, 0])

    def compute_log_likelihood(self, parameters: Array, dtype: type) -> Array:
        """Return the log likelihood (M, n) at `parameters` (M, q, n), computed in `dtype`."""
        _, values, frequency, _ = self.observations
        flat: Array = np.ascontiguousarray(parameters.swapaxes(0, 1), dtype)
        flat = flat.reshape(len(flat), -1)
        design: Array = self.matrix[: len(values)].astype(dtype)
        total = np.zeros(flat.shape[1])
        for draws in iter_batches(len(total), _FLOATS_PER_OBSERVATION * _OBSERVATIONS_PER_BATCH):
            for start in range(0, len(values), _OBSERVATIONS_PER_BATCH):
                rows = slice(start, start + _OBSERVATIONS_PER_BATCH)
                t = (design[rows] @ flat[:, draws])[:, None]
                family_parameters = flat[self.coefficient_count :, draws]
                batch = self.observations.take_rows(rows)
                terms = self.family.compute_log_likelihood(batch, t, family_parameters)
                total[draws] += frequency[rows].astype(dtype) @ terms[:, 0]
        return total.reshape(len(parameters), -1)

    def build_term_draws(self, parameters: Array, g: Array | None) -> TermDraws:
        """Convert draws (q, n) of the first model, and any draws of the g's (g_count, n)."""
        family = self.family
        coefficients, family_parameters = np.split(parameters, [self.coefficient_count])
        coefficients = self.sign * coefficients
        intercept, named = family.name_parameters(family_parameters, self.sign)
        is_present = self.mask[0, : self.coefficient_count]
        pairs = zip(self.column_term[is_present], self.column_g[is_present], strict=True)
        g_index = {int(term): index for term, index in pairs}
        return TermDraws(
            intercept=intercept - self.centre @ coefficients,
            sigma=np.full(len(intercept), family.scale),
            coefficients={term: coefficients[None, self.column_term == term] for term in g_index},
            g={} if g is None else {t: g[index] / family.scale**2 for t, index in g_index.items()},
            parameters=named,
        )
