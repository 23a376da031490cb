"""Sample many responses at the same points of g, where integration by strata is unavailable.

A point's eliminations depend on the design alone. A response enters only through its products with
the dense columns and with itself, and those are linear in each pattern's M⁻¹ (see
`group_elimination`). So each additional response costs a few small products.

The points come from a `HistogramProposal`. Sampling stops early for a response that it fits poorly.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from bayesfactor_py.models.g_prior import GPrior
from bayesfactor_py.models.linear.batch import ModelBatch
from bayesfactor_py.models.linear.likelihood import ABSENT_LOG_G, FLAT_PRIOR_LOG_G, SchurComplement
from bayesfactor_py.models.linear.projection import Projection
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches, log_sum_exp
from bayesfactor_py.numerics.codes import sum_by_code
from bayesfactor_py.numerics.elimination import get_diagonal
from bayesfactor_py.numerics.evidence import REPLICATES, Evidence
from bayesfactor_py.numerics.sampling.estimators import RatioEstimator
from bayesfactor_py.numerics.sampling.histogram import HistogramProposal
from bayesfactor_py.numerics.sampling.points import SobolPoints
from bayesfactor_py.numerics.sampling.proposal import ProposalSample
from bayesfactor_py.numerics.sampling.stopping import StoppingRule, integrate_to_tolerance

_MAX_POINTS = 2**18
_MAX_WEIGHT_SD = 2.0  # standard error × √points, regardless of the tolerance

_PILOT_ROUNDS = 2
_PILOT_RESPONSES = 64
_PILOT_POINTS = 2**11
_MIN_POINTS = 2**11  # with fewer, the replicates' spread understates the error
_POINTS_PER_BATCH = 2**8
_RESPONSES_PER_BATCH = 16
_PRODUCT_COPIES = 2  # of the products, among the working arrays


@dataclass(frozen=True, eq=False)
class PooledResponses:
    """k responses, for a design that `select_routes` pools. The batch's own response is ignored.

    Attributes
    ----------
    within : ndarray, shape (p + 1, k)
        Each response's products with the dense columns and with itself, within the groups.
    between : ndarray, shape (patterns·m·m, p + 1, k)
        The same products between the groups, for each entry of each pattern's M⁻¹.
    log_scale : ndarray, shape (k, terms)
    """

    batch: ModelBatch
    within: Array
    between: Array
    log_scale: Array

    @classmethod
    def from_projection(
        cls, batch: ModelBatch, projection: Projection, responses: Array, log_scale: Array
    ) -> PooledResponses:
        """Compute the products of `responses` (rows, k), which have mean 0 and variance 1."""
        projected = projection.project_responses(responses)
        has_within_variance = (
            projection.within[0].diagonal() > 0
        )  # other products are rounding error
        sum_of_squares = (projected.within**2).sum(axis=0) + projected.within_cell_squares
        within = np.vstack(
            [
                has_within_variance[:, None] * (projection.other_columns.T @ projected.within),
                sum_of_squares,
            ]
        )
        group_count, m, response_count = projected.between.shape
        between = np.empty((len(projection.root) * m * m, *within.shape))
        for batch_slice in iter_batches(
            response_count, group_count * m * m * len(within), preferred_size=_RESPONSES_PER_BATCH
        ):
            response_between = projected.between[..., batch_slice]
            columns = projection.between[..., None].repeat(response_between.shape[2], axis=3)
            augmented = np.concatenate([columns, response_between[:, :, None]], axis=2)
            products = (augmented[:, :, None] * response_between[:, None, :, None]).reshape(
                group_count, -1
            )
            by_pattern = sum_by_code(projection.pattern, len(projection.root), products)
            between[..., batch_slice] = by_pattern.reshape(len(between), len(within), -1)
        return cls(batch, within, between, log_scale)

    def compute_evidence(self, tolerance: Array, min_points: int, seed: int) -> Evidence:
        """Estimate log Bayes factors (k, models), excluding the covariates' ½ log|X'X / N|.

        Errors may exceed `tolerance`.
        """
        rows = np.arange(len(self.log_scale) * len(tolerance)).reshape(-1, len(tolerance))
        stopping = StoppingRule(
            tolerance=np.tile(tolerance, len(rows)),
            min_points=np.full(rows.size, max(min_points, _MIN_POINTS)),
            max_points=_MAX_POINTS,
            max_weight_sd=min(tolerance.max() * _MAX_POINTS**0.5, _MAX_WEIGHT_SD),
        )
        compute_sums = partial(self._compute_sums, self._fit_proposal(seed))
        estimator = RatioEstimator(compute_sums, SobolPoints(len(self.batch.axes), seed), rows.size)
        return integrate_to_tolerance(estimator, rows.ravel(), stopping)[rows]

    def _fit_proposal(self, seed: int) -> HistogramProposal:
        """Fit a proposal to pilot samples of a subset of the responses, starting from the prior."""
        prior = GPrior(np.median(self.log_scale[:, self.batch.axes], axis=0)[:, None])
        proposal = HistogramProposal.from_prior(
            self.batch.densities.active, prior.mode[:, 0], prior.compute_log_density
        )
        response_count = len(self.log_scale)
        pilot_responses = np.unique(
            np.linspace(0, response_count - 1, _PILOT_RESPONSES).astype(np.intp)
        )
        evaluation_mask = np.ones((len(self.batch.include), len(pilot_responses)), bool)
        sobol_points = SobolPoints(len(self.batch.axes), seed + 1)
        for _ in range(_PILOT_ROUNDS):
            uniform = sobol_points(_PILOT_POINTS // REPLICATES).reshape(-1, _PILOT_POINTS)
            sample = proposal.transform(np.arange(len(evaluation_mask)), uniform)
            log_weights = self._iter_log_weights(sample, pilot_responses, evaluation_mask)
            proposal = proposal.fit_weights(sample.location[:, 0], log_weights)
        return proposal

    def _compute_sums(
        self, proposal: HistogramProposal, rows: Ints, uniform: Array
    ) -> tuple[Array, Array]:
        response, model = np.divmod(rows, len(self.batch.include))
        active_responses, response_index = np.unique(response, return_inverse=True)
        evaluation_mask = np.zeros((len(self.batch.include), len(active_responses)), bool)
        evaluation_mask[model, response_index] = True
        log_total = np.full((*evaluation_mask.shape, REPLICATES), -np.inf)
        floats_per_item = REPLICATES * _PRODUCT_COPIES * len(self.within) * len(active_responses)
        for batch_slice in iter_batches(
            uniform.shape[2], floats_per_item, preferred_size=_POINTS_PER_BATCH // REPLICATES
        ):
            sample = proposal.transform(
                np.arange(len(evaluation_mask)), uniform[..., batch_slice].reshape(len(uniform), -1)
            )
            per_model = zip(
                log_total,
                evaluation_mask,
                self._iter_log_weights(sample, active_responses, evaluation_mask),
                strict=True,
            )
            for total, response_mask, log_weight in per_model:
                by_replicate = log_weight.reshape(
                    REPLICATES, batch_slice.stop - batch_slice.start, response_mask.sum()
                )
                total[response_mask] = np.logaddexp(
                    total[response_mask], log_sum_exp(by_replicate, axis=1).T
                )
        return log_total[model, response_index], np.full((len(rows), REPLICATES), uniform.shape[2])

    def _iter_log_weights(
        self, sample: ProposalSample, responses: Ints, evaluation_mask: Mask
    ) -> Iterator[Array]:
        """Yield each model's log weights (n, selected) at the points (d, n) of `sample`.

        The columns are the `responses` that the model's row of `evaluation_mask` selects.
        """
        batch = self.batch
        likelihood = batch.likelihood
        axis_log_g = sample.location[:, 0]
        log_g = np.minimum(axis_log_g[batch.axis_of_term], likelihood.max_log_g)

        @cache
        def eliminate_groupings(absent_terms: tuple[int, ...]) -> tuple[SchurComplement, Array]:
            """Return the design's Schur complement and the products, without `absent_terms`."""
            model_log_g = log_g.copy()
            model_log_g[list(absent_terms)] = ABSENT_LOG_G
            inverses = likelihood.grouped.compute_pattern_inverses(model_log_g).reshape(
                log_g.shape[1], -1
            )
            products = np.tensordot(inverses, self.between[..., responses], axes=1)
            products += self.within[:, responses]
            return SchurComplement(*likelihood.grouped.eliminate_groupings(model_log_g)), products

        prior = GPrior(self.log_scale[responses][:, batch.axes])
        constant_basis, squared_scale_basis = GPrior.evaluate_basis(axis_log_g)

        models = zip(
            batch.include, batch.densities.active, sample.log_volume, evaluation_mask, strict=True
        )
        for include, axes, log_volume, response_mask in models:
            columns = np.flatnonzero(likelihood.get_column_mask(include))
            absent_terms = tuple(term for term in likelihood.grouped.terms if not include[term])
            complement, products = eliminate_groupings(absent_terms)
            whitener, log_det = self._compute_whitener(complement, columns, log_g)
            model_products = products if response_mask.all() else products[..., response_mask]
            whitened = whitener @ model_products
            residual = model_products[:, -1] - np.einsum("npk,npk->nk", whitened, whitened)
            log_weight = likelihood.compute_residual_term(np.maximum(residual, 1e-300))
            log_weight += (
                squared_scale_basis[axes].T @ prior.coefficients[1][response_mask][:, axes].T
            )
            log_weight += prior.log_constant[response_mask] @ axes
            point_terms = axes @ constant_basis + log_volume - log_det / 2
            yield log_weight + point_terms[:, None]

    def _compute_whitener(
        self, complement: SchurComplement, columns: Ints, log_g: Array
    ) -> tuple[Array, Array]:
        """Compute L⁻¹ (n, columns, p + 1) for dense `columns` with their prior, and B's log|V|."""
        column_count = len(columns)
        workspace = np.zeros((2 * column_count, 2 * column_count, log_g.shape[1]))
        workspace[:column_count, :column_count] = complement.matrix[columns[:, None], columns]
        get_diagonal(workspace[column_count:, :column_count])[...] = 1
        _, log_det = self.batch.likelihood.marginalize_dense_columns(workspace, columns, log_g)
        whitener = np.zeros((log_g.shape[1], column_count, len(self.within)))
        whitener[:, :, columns] = workspace[column_count:, :column_count].T
        null_log_det = FLAT_PRIOR_LOG_G + np.log(self.batch.likelihood.row_count)
        return whitener, complement.log_det + log_det - null_log_det
