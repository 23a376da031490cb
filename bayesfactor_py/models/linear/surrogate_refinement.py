"""Add exact evaluations to a surrogate, in the region where one model's posterior lies.

The table is centred on the full model, and assumes that the groupings' terms are nearly additive.
A model that omits a real effect lies far from that centre, and nested terms are not additive.

Each round weights a broad *pool* of points by the surrogate, and evaluates exactly those with the
largest product of weight and interpolation uncertainty. So mass that only the surrogate has is
found and removed. The change in the pool's weights measures the error before that round.
The refined surrogate is used only near its exact points, so it neither adds nor hides a far mode.
"""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from bayesfactor_py.models.linear.batch import ModelBatch
from bayesfactor_py.models.linear.likelihood import LinearLikelihood
from bayesfactor_py.models.linear.marginal import MarginalPosterior
from bayesfactor_py.models.linear.surrogate import Surrogate
from bayesfactor_py.numerics.arrays import Array, log_sum_exp, softmax
from bayesfactor_py.numerics.mode import find_modes
from bayesfactor_py.numerics.secondary_modes import ModeSearchResult, find_all_modes

# These were tuned empirically.
_FIRST_ROUND_POINTS = 12
_MAX_POINTS = 200
_MAX_AXES = 6  # in more, the points needed to interpolate cost more than they save
_POOL_POINTS_PER_EXACT_POINT = 8
_MIN_POOL_SIZE = 256
_DISPERSION = 1.3  # of the pool, in posterior SDs
_BROAD_SD = 2.5  # in log g: reaches a ridge, or the plateau where a term is absent
_BROAD_AXES_PER_POINT = 0.6  # the expected number of a point's coordinates that have that SD
_MAX_UNCERTAINTY = 0.003  # of the interpolant, which can be far off where it extrapolates
_MAX_ERROR_AT_SAME_MODE = 0.3  # a larger correction may move the mode

# Draws have no exact correction. These limits bound the bias of any mean, in posterior SDs.
_SAMPLING_TOLERANCE = 0.001
_MAX_SAMPLING_ERROR = 0.03
_VALIDATION_POINTS = 4


class Refinement(NamedTuple):
    """A surrogate, the modes of the groupings' g's, and the SD of its relative error in weights."""

    surrogate: Surrogate
    modes: ModeSearchResult
    error: float


class _Pool(NamedTuple):
    """Points (d, n) about some modes, and −log of the density that they were drawn from."""

    points: Array
    log_volume: Array

    @classmethod
    def from_modes(cls, modes: ModeSearchResult, size: int, rng: np.random.Generator) -> Self:
        centres = modes.stack_locations(0).T[..., None]  # (d, modes, 1)
        dimension, mode_count, _ = centres.shape
        mode_weight = np.full(mode_count, 0.5 / mode_count)
        mode_weight[0] += 0.5
        narrow_sd = _DISPERSION * np.sqrt(modes.highest.covariance[0].diagonal())
        sds = np.array([narrow_sd, np.maximum(narrow_sd, _BROAD_SD)])[..., None]  # (2, d, 1)
        broad_weight = _BROAD_AXES_PER_POINT / (dimension + 1)
        sd = np.where(rng.random((dimension, size)) < broad_weight, sds[1], sds[0])
        points = centres[:, rng.choice(mode_count, size, p=mode_weight), 0]
        points += sd * rng.standard_normal(sd.shape)

        scores = (points[:, None] - centres) / sds[..., None]
        height = np.array([1 - broad_weight, broad_weight])[:, None, None] / sds
        log_density = np.logaddexp(*(np.log(height[..., None]) - scores**2 / 2)).sum(axis=0)
        return cls(points, -log_sum_exp(log_density + np.log(mode_weight)[:, None]))

    def compute_weights(self, posterior: MarginalPosterior) -> Array:
        """Compute the importance weights for the one model of `posterior`. They sum to 1."""
        log_f = posterior.densities.log_f(self.points, np.zeros(len(self.log_volume), np.intp))
        return softmax(log_f + self.log_volume)


def can_tabulate(likelihood: LinearLikelihood) -> bool:
    """Return whether the groupings' terms are nearly additive, or few enough to interpolate."""
    return not _is_nested(likelihood) or len(likelihood.grouped.terms) <= _MAX_AXES


def _is_nested(likelihood: LinearLikelihood) -> bool:
    """The variances of nested groupings add within a stratum, and their parts of F do not."""
    return len(likelihood.grouped.within) > 1


def refine_surrogate(
    model: ModelBatch, surrogate: Surrogate, tolerance: float, rng: np.random.Generator
) -> Refinement:
    """Refine `surrogate` for the one `model`, until that costs more than correcting by sampling.

    Correcting an integral to `tolerance` takes about (error / tolerance)² exact points.
    """
    posterior = MarginalPosterior(model, surrogate)
    modes = find_all_modes(posterior.densities)
    # Interpolation gains little until it determines a cubic, which has this many coefficients.
    min_useful_count = math.comb(posterior.leading_count + 3, 3)
    point_count = 0
    round_size = _FIRST_ROUND_POINTS
    while True:
        pool_size = max(_POOL_POINTS_PER_EXACT_POINT * round_size, _MIN_POOL_SIZE)
        pool = _Pool.from_modes(modes, pool_size, rng)
        weights = pool.compute_weights(posterior)
        log_g = posterior.compute_log_g(pool.points)[0]
        refined = surrogate.add_exact_points(log_g, weights, round_size)
        posterior = MarginalPosterior(model, refined)
        refined_weights = pool.compute_weights(posterior)
        # This χ² distance is the variance of the ratio of the two densities, if that is small.
        total_weights = weights + refined_weights + np.finfo(float).tiny
        error = math.sqrt(2 * ((refined_weights - weights) ** 2 / total_weights).sum())

        is_first_round = not point_count
        point_count += round_size
        round_size = max(point_count, min_useful_count - point_count)
        is_accurate = (error / tolerance) ** 2 < 4 * round_size
        is_sufficient = is_accurate and not _is_nested(model.likelihood)
        if is_first_round and (is_sufficient or posterior.leading_count > _MAX_AXES):
            return Refinement(surrogate, modes, error)
        surrogate = refined
        guarded = replace(surrogate, max_uncertainty=_MAX_UNCERTAINTY)
        if is_first_round or error > _MAX_ERROR_AT_SAME_MODE:
            densities = MarginalPosterior(model, guarded).densities
            modes = find_all_modes(densities, find_modes(densities, modes.highest.location.copy()))
        elif is_accurate:
            return Refinement(guarded, modes, error)
        if point_count + round_size > _MAX_POINTS:
            return Refinement(guarded, modes, error)


def refine_for_sampling(model: ModelBatch, surrogate: Surrogate) -> Surrogate | None:
    """Refine `surrogate` for draws from the one `model`; return None if it stays inaccurate."""
    rng = np.random.default_rng(0)  # the result is cached, so it must not depend on a caller's seed
    surrogate, modes, error = refine_surrogate(model, surrogate, _SAMPLING_TOLERANCE, rng)
    # The density is insensitive to the estimates of coefficients that have a diffuse prior.
    mode = modes.highest
    points = rng.multivariate_normal(mode.location[0], mode.covariance[0], _VALIDATION_POINTS)
    log_g = MarginalPosterior(model, surrogate).compute_log_g(points.T)[0]
    error = max(error, surrogate.measure_estimate_error(log_g))
    return surrogate if error < _MAX_SAMPLING_ERROR else None
