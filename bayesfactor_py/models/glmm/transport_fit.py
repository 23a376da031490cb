"""Update a `SharedTransport` from the gradient of the log importance weights.

If log w = Σ cₖ Heₖ(z) in Hermite polynomials, moving z by Σ cₖ Heₖ₋₁(z) makes w constant to first
order. The coefficients come from regressing each axis's gradient on that axis, on the features h
and on the dense axes. A draw gives one gradient for every axis, so a small pilot sample suffices.
"""

from dataclasses import replace

import numpy as np

from bayesfactor_py.models.glmm.transport import SharedTransport
from bayesfactor_py.numerics.arrays import Array, iter_batches

_MAX_GRADIENT = 4.0  # in SDs; beyond it a draw is past a steep edge, and would dominate the fit
_RIDGE = 0.02  # relative; z repeats among the dense axes, and features may be collinear
_PRECISION_LIMITS = (0.35, 3.0)  # one update changes an SD by at most 1.7 times
_MAX_SHIFT = 2.0  # of one update, in SDs
_MAX_SKEW = 0.45  # the log of an exponential variable, the most skewed here, has 0.38


def refit_transport(
    transport: SharedTransport, z: Array, features: Array, gradient: Array, weights: Array
) -> SharedTransport:
    """Return the map that removes the `gradient` (q, draws) of log w in `z`.

    `features` has shape (H, draws), and the regression's `weights` sum to 1.
    """
    gradient = gradient.clip(-_MAX_GRADIENT, _MAX_GRADIENT)
    crossed_count = transport.crossed_count
    crossed, dense = slice(crossed_count), slice(crossed_count, None)
    if not transport.skew[dense].any():
        rotation = _find_skew_axes(z[dense], features, gradient[dense], weights)
        z = np.vstack([z[crossed], rotation.T @ z[dense]])
        gradient = np.vstack([gradient[crossed], rotation.T @ gradient[dense]])
        transport = replace(transport, dense_columns=transport.dense_columns @ rotation)

    centre = features @ weights
    centred = features - centre[:, None]
    shift, coupling, own, scale_slopes, quadratic = (
        np.concatenate(parts)
        for parts in zip(
            _regress_gradient(gradient[crossed], z[crossed], centred, z[dense], weights),
            _regress_gradient(gradient[dense], z[dense], centred, z[dense], weights),
            strict=True,
        )
    )
    shift[:, 0] -= shift[:, 1:] @ centre

    # A Newton step, with the crossed axes eliminated.
    crossed_variance = 1 / (1 - own[crossed]).clip(*_PRECISION_LIMITS)
    regression = crossed_variance[:, None] * coupling[crossed]
    curvature = coupling[dense] + np.diag(own[dense]) + coupling[crossed].T @ regression
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    dense_root = vectors / np.sqrt((1 - values).clip(*_PRECISION_LIMITS)) @ vectors.T
    dense_shift = dense_root @ dense_root @ (shift[dense] + regression.T @ shift[crossed])
    crossed_shift = crossed_variance[:, None] * shift[crossed] + regression @ dense_shift
    step = np.vstack([crossed_shift, dense_shift])
    at_centre = step[:, 0] + step[:, 1:] @ centre
    step[:, 0] += at_centre.clip(-_MAX_SHIFT, _MAX_SHIFT) - at_centre

    skew = (transport.skew + 2 / 3 * quadratic).clip(-_MAX_SKEW, _MAX_SKEW)
    step[:, 0] -= (skew - transport.skew) / 2  # the skew adds a·z²/2, and He₂ is z² − 1
    rescaling = np.exp(-scale_slopes @ centre / 2)
    columns = transport.multiply_columns(np.vstack([regression @ dense_root, dense_root]))
    mean_scale = np.exp(transport.scale_slopes @ centre)
    return SharedTransport(
        crossed_scale=transport.crossed_scale * np.sqrt(crossed_variance) * rescaling[crossed],
        dense_columns=columns * rescaling[dense],
        shift=transport.shift + transport.multiply_columns(mean_scale[:, None] * step),
        scale_slopes=transport.scale_slopes + scale_slopes / 2,
        skew=skew,
    )


def _find_skew_axes(z: Array, features: Array, gradient: Array, weights: Array) -> Array:
    """Return the principal axes of the part of the dense `gradient` that is not linear.

    In a factorial design these are the cells' own predictors, whose likelihoods are skewed.
    """
    root_weights = np.sqrt(weights)
    design = (np.vstack([np.ones(len(weights)), features, z]) * root_weights).T
    target = (gradient * root_weights).T
    residuals = target - design @ np.linalg.lstsq(design, target)[0]
    return np.asarray(np.linalg.eigh(residuals.T @ residuals).eigenvectors, float)


def _regress_gradient(
    gradient: Array, z: Array, features: Array, dense_z: Array, weights: Array
) -> list[Array]:
    """Return each axis's coefficients of [1, h], `dense_z`, its own z, z·h, and z² − 1."""
    common = np.vstack([np.ones(len(weights)), features, dense_z])
    ends = np.cumsum([1 + len(features), len(dense_z), 1, len(features)])
    coefficients = np.empty((len(z), ends[-1] + 1))
    variances = np.empty_like(coefficients)
    root_weights = np.sqrt(weights)
    for batch in iter_batches(len(z), coefficients.shape[1] * len(weights)):
        own = z[batch, None]
        shared = np.broadcast_to(common, (len(own), *common.shape))
        design = np.hstack([shared, own, own * features, own**2 - 1]) * root_weights
        target = gradient[batch, :, None] * root_weights[:, None]
        gram = design @ design.mT
        squares = np.einsum("jii->ji", gram)
        squares *= 1 + _RIDGE
        squares += np.finfo(float).eps
        solution = np.linalg.solve(gram, design @ target)
        residual_variance = ((target - design.mT @ solution) ** 2).sum(axis=1)
        coefficients[batch] = solution[..., 0]
        # The two draws of a pair mirror each other, so they count as one.
        variances[batch] = 2 * (weights @ weights) * residual_variance / squares

    # Shrink each feature's coefficients by the fraction of their size that is noise.
    squares = (coefficients**2).sum(axis=0) + np.finfo(float).tiny
    coefficients *= 1 - np.minimum(variances.sum(axis=0), squares) / squares
    shift, coupling, own, scale_slopes, quadratic = np.split(coefficients, ends, axis=1)
    return [shift, coupling, own[:, 0], scale_slopes, quadratic[:, 0]]
