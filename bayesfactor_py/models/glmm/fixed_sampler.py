"""Importance sampling of `FixedModels`, each from a multivariate t that needs no pilot sample.

The t has the moments of a variational normal approximation. That suits a posterior which
the data bound in every direction. A model that fails the tail test needs a `NestedSampler`.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesfactor_py.models.families.generalised import Smoothing
from bayesfactor_py.models.g_prior import LOG_ROOT_2PI
from bayesfactor_py.models.glmm.fixed_models import FixedModels
from bayesfactor_py.models.glmm.laplace import MIN_CURVATURE, compute_step_ratio
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches

MAX_WEIGHT_SD = 0.7
"""Of the normalised weights. Above it the t fits poorly, and a tuned sampler is safer."""

_MAX_ITERATIONS = 40  # a model that needs more is separated, and fails the tail test
_SMOOTHING_STEP = 0.3  # in maximum Newton steps: nearer the mode than this, sites are smoothed
_STEP_TOLERANCE = 0.03  # in the same unit
_LOG_G_TOLERANCE = 0.1
_SMOOTHING_NODES = np.array([-1.0, 1.0])  # Gauss-Hermite: exact for the skew that shifts the mean
_MAX_SMOOTHING_SD = 1.5  # in multiples of `family.scale`, as for the sites of `laplace`
# The t has these degrees of freedom and half as many more as parameters, so that it stays near the
# normal in high dimensions.
_DF = 3.0
# The tail test evaluates the density this many SDs towards each of the least determined forms.
_TAIL_TEST_DISTANCE = 5.0
_TAIL_TEST_FORMS = 6
_MIN_LOG_DENSITY_DROP = 6.0  # a normal has 12.5; with less, over 0.1% of the mass may lie beyond
_FLOATS_PER_FORM = 16  # temporary values of one model's derivatives


class FixedSample(NamedTuple):
    """Antithetic pairs of draws (M, q, 2n), whose first n mirror their last n.

    `log_weight` (M, 2n) lacks the coefficients' prior, which `squares` gives under any scales.
    """

    parameters: Array
    squares: Array
    log_weight: Array
    control: Array  # (M, n)


@dataclass(frozen=True, eq=False)
class FixedSampler:
    """Each model's `mean` (M, q), and the Cholesky `factor` (M, q, q) of its covariance.

    `is_regular` (M,) says whether a model passed the tail test.
    """

    models: FixedModels
    mean: Array
    factor: Array
    is_regular: Mask
    dtype: type

    @classmethod
    def from_models(cls, models: FixedModels, log_scale: Array) -> FixedSampler:
        """Fit the proposals, under the `log_scale` of each g."""
        form_count, size = models.matrix.shape
        # A tuned sampler whitens nearly collinear covariates. Here such a model is left empty.
        is_ill_conditioned = models.find_ill_conditioned()
        is_dropped = np.outer(is_ill_conditioned, np.arange(size) < models.coefficient_count)
        models = replace(models, mask=models.mask & ~is_dropped)
        parts = [
            _approximate_posteriors(models.take_models(batch), log_scale)
            for batch in iter_batches(len(models.mask), form_count * (size + _FLOATS_PER_FORM) / 4)
        ]
        mean, factor, directions = (np.concatenate(part) for part in zip(*parts, strict=True))
        t = models.matrix[: len(models.observations.value)] @ mean.T
        is_safe = models.family.allows_single_precision(models.observations, t)
        dtype = np.float32 if is_safe else np.float64
        sampler = cls(models, mean, factor, np.ones(len(mean), bool), dtype)

        z = np.pad(_TAIL_TEST_DISTANCE * directions, [(0, 0), (0, 0), (1, 0)])
        probes = sampler._weigh_draws(z)
        log_density = probes.log_weight + models.compute_log_prior(probes.squares, log_scale)
        log_density -= np.tile(np.log(probes.control) + (z**2).sum(axis=1) / 2, 2)
        by_side = log_density.reshape(len(mean), 2, -1)
        is_regular = by_side[:, 0, 0] - by_side[..., 1:].max(axis=(1, 2)) > _MIN_LOG_DENSITY_DROP
        return replace(sampler, is_regular=is_regular & ~is_ill_conditioned)

    def take_models(self, indices: Ints) -> FixedSampler:
        arrays = self.mean[indices], self.factor[indices], self.is_regular[indices]
        return FixedSampler(self.models.take_models(indices), *arrays, self.dtype)

    @property
    def dimension(self) -> int:
        return 1 + self.mean.shape[1]

    def sample_weighted(self, uniform: Array) -> FixedSample:
        """Map the points `uniform` (dimension, n) to 2n draws of each model."""
        df, df_index = np.unique(self._df, return_inverse=True)
        radius = np.sqrt(df[:, None] / special.chdtri(df[:, None], uniform[0]))[df_index]
        z = special.ndtri(uniform[:0:-1]) * (self.models.mask[..., None] * radius[:, None])
        return self._weigh_draws(z)

    @property
    def _df(self) -> Array:
        return np.asarray(_DF + self.models.mask.sum(axis=1) / 2)

    def _weigh_draws(self, z: Array) -> FixedSample:
        """Evaluate at ±`z` (M, q, n), which is 0 for absent parameters."""
        models, family = self.models, self.models.family
        size, df = models.mask.sum(axis=1)[:, None], self._df[:, None]
        squares = (z**2).sum(axis=1)
        log_volume = (df + size) / 2 * np.log1p(squares / df) + size / 2 * np.log(df * math.pi)
        log_volume += special.gammaln(df / 2) - special.gammaln((df + size) / 2)
        control = np.exp(log_volume - squares / 2 - size * LOG_ROOT_2PI)
        log_volume += np.log(np.einsum("mii->mi", self.factor)).sum(axis=1)[:, None]

        offset = self.factor @ z
        parameters = self.mean[..., None] + np.concatenate([offset, -offset], axis=2)
        family_axes = slice(models.coefficient_count, None)
        log_weight = np.tile(log_volume, 2) - family.compute_null_evidence(models.observations)
        log_weight += family.map_to_support(parameters[:, family_axes], self.mean[:, family_axes])
        log_weight += family.compute_log_prior(parameters[:, family_axes].swapaxes(0, 1))
        log_weight += models.compute_log_likelihood(parameters, self.dtype)
        return FixedSample(
            parameters, models.compute_prior_squares(parameters), log_weight, control
        )


def _approximate_posteriors(models: FixedModels, log_scale: Array) -> tuple[Array, Array, Array]:
    """Return the means, the factors, and whitened unit vectors (M, q, k) for the tail test.

    Newton steps in the parameters alternate with MacKay's update of each g.
    """
    family, observations, matrix = models.family, models.observations, models.matrix
    model_count, size = models.mask.shape
    coefficients = slice(models.coefficient_count)
    mean = np.zeros((model_count, size))
    mean[:, models.coefficient_count :] = family.fit_null(observations)
    g = np.tile(np.exp(2 * log_scale), (model_count, 1))
    form_sd = np.zeros((1, 1))
    design = matrix[: len(observations.value)]
    for _ in range(_MAX_ITERATIONS):
        t = matrix @ mean.T
        nodes = _SMOOTHING_NODES if form_sd.any() else np.zeros(1)
        offsets = np.multiply.outer(nodes, form_sd.clip(max=_MAX_SMOOTHING_SD * family.scale))
        smoothing = Smoothing(offsets, np.full(len(nodes), 1 / len(nodes)))
        gradient, curvature = family.compute_derivatives(observations, t, smoothing)
        curvature = np.maximum(curvature, MIN_CURVATURE)
        prior_precision = models.prior_gram / g[:, models.column_g, None]
        precision = (matrix.T * curvature.T[:, None]) @ matrix
        precision[:, coefficients, coefficients] += prior_precision
        covariance = np.linalg.inv(models.mask_matrices(precision))
        score = (gradient + curvature * t).T @ matrix * models.mask
        step = (covariance @ score[..., None])[..., 0] - mean
        step_ratio = compute_step_ratio(t, matrix @ step.T, family.scale, models.positive_count)
        mean += step / np.maximum(step_ratio, 1)[:, None]

        prior_df = (prior_precision * covariance[:, coefficients, coefficients]).sum(axis=2)
        effective_df = ((1 - prior_df) * models.mask[:, coefficients]) @ models.g_indicators.T
        squares = models.compute_prior_squares(mean[..., None])[..., 0]
        previous_g, g = g, (np.exp(2 * log_scale) + squares) / (1 + effective_df)
        is_converged = step_ratio.max() < _STEP_TOLERANCE and form_sd.any()
        if is_converged and np.abs(np.log(g / previous_g)).max() < _LOG_G_TOLERANCE:
            break
        if step_ratio.max() < _SMOOTHING_STEP or form_sd.any():
            masked = covariance * models.mask[:, None]
            form_sd = np.sqrt(np.abs(np.einsum("moq,oq->om", design @ masked, design)))

    # The mean moves with each log g, whose posterior variance is about 2 / (1 + effective_df).
    pull = (prior_precision @ mean[:, coefficients, None]) * models.mask[:, coefficients, None]
    slopes = covariance[:, :, coefficients] @ (pull * models.g_indicators.T)
    covariance += slopes * (2 / (1 + effective_df))[:, None] @ slopes.mT
    factor = np.asarray(np.linalg.cholesky(covariance), float)
    loadings = design @ (factor * models.mask[:, None])
    norms = np.linalg.norm(loadings, axis=2)
    widest = np.argsort(-norms, axis=1)[:, :_TAIL_TEST_FORMS, None]
    directions = np.take_along_axis(loadings / norms[..., None], widest, axis=1)
    return mean, factor, directions.mT
