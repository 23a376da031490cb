"""The posterior of the fixed coefficients as a mixture of normals, over log g and log σ².

With V = X'X + G⁻¹ and RSS the residual sum of squares at that g::

    σ² | g ~ InverseGamma((N − 1)/2, RSS/2),        θ/σ | g, σ² ~ N(V⁻¹X'y / σ, V⁻¹)
"""

import math
from dataclasses import replace

import numpy as np

from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.linear.batch import ModelBatch
from bayesfactor_py.models.linear.integrators import integrate_by_importance
from bayesfactor_py.models.linear.likelihood import LinearLikelihood
from bayesfactor_py.models.terms.draws import NormalMixture
from bayesfactor_py.numerics.arrays import Array, Ints, iter_batches
from bayesfactor_py.numerics.elimination import solve_forward

_TOLERANCE = 0.001  # of the normalising constant, well under that of a tail probability
_MAX_LOG_VALUE = 200.0  # far beyond any mass, and its exponential does not overflow


def build_contrast_mixture(
    batch: ModelBatch, likelihood: LinearLikelihood, weights: Array, seed: int
) -> NormalMixture:
    """Build the posterior of the linear combinations `weights` (k, dense columns) for one model.

    The mixture's last axis is log σ², less `batch.compute_log_variance_unit`. `likelihood` has
    those dense columns; `batch.likelihood` may use a cheaper layout of the same terms.
    """
    g_densities = batch.densities
    all_columns = np.arange(len(likelihood.dense_term))
    shape = (likelihood.row_count - 1) / 2

    def compute_conditional_moments(points: Array, contrasts: Array) -> tuple[Array, Array, Array]:
        """Return RSS (n,), and the means (n, k) and covariances / σ² (n, k, k) of `contrasts`."""
        model_indices = np.zeros(points.shape[1], np.intp)
        log_g = batch.expand_to_terms(
            batch.transform_to_log_g(points[:-1], model_indices), model_indices
        )
        log_g = np.minimum(log_g, likelihood.max_log_g)
        parts = []
        for batch_slice in iter_batches(len(model_indices), likelihood.grouped.floats_per_point):
            matrix = np.array(likelihood.grouped.eliminate_groupings(log_g[:, batch_slice])[0])
            likelihood.marginalize_dense_columns(matrix, all_columns, log_g[:, batch_slice])
            factor = np.moveaxis(matrix, 2, 0)  # of V, bordered by L⁻¹X'y and the RSS
            rhs = np.broadcast_to(contrasts.T, (len(factor), *contrasts.T.shape))
            whitened = solve_forward(factor[:, :-1, :-1], rhs) if len(contrasts) else rhs
            mean = (factor[:, -1:, :-1] @ whitened)[:, 0]
            parts.append((factor[:, -1, -1].copy(), mean, whitened.mT @ whitened))
        residual, mean, covariance = map(np.concatenate, zip(*parts, strict=True))
        return residual, mean, covariance

    def log_f(points: Array, models: Ints) -> Array:
        residual = np.maximum(
            compute_conditional_moments(points, weights[:0])[0], np.finfo(float).tiny
        )
        log_rate = np.minimum(np.log(residual / 2) - points[-1], _MAX_LOG_VALUE)
        log_sig2_density = shape * log_rate - np.exp(log_rate) - math.lgamma(shape)
        return g_densities.log_f(points[:-1], models) + log_sig2_density

    def compute_moments(points: Array) -> tuple[Array, Array]:
        _, mean, covariance = compute_conditional_moments(points, weights)
        sigma = np.exp(np.clip(points[-1], -_MAX_LOG_VALUE, _MAX_LOG_VALUE) / 2)
        unit = np.exp(batch.compute_log_variance_unit(points[:-1]) / 2)[:, None]
        return mean / (sigma[:, None] * unit), covariance / unit[:, None] ** 2

    densities = replace(
        g_densities,
        log_f=log_f,
        active=np.column_stack([g_densities.active, [True]]),
        prior_mode=np.column_stack([g_densities.prior_mode, [0.0]]),
        tail_rate=np.column_stack([g_densities.tail_rate, [shape]]),
        competing_axes=np.r_[g_densities.competing_axes, False],
    )
    tolerance = np.array([_TOLERANCE])
    log_total = integrate_by_importance(
        batch, IntegrationOptions(seed=seed), tolerance, np.zeros(1, np.intp)
    )
    return NormalMixture(densities, compute_moments, log_total)
