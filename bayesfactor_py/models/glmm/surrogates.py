"""Cheap approximations to the likelihood of a correlated block, and of the latent scales.

Each is the likelihood of the analogous normal model. Its logarithm is linear in a few basis
functions, so a regression on a pilot sample's log weights can refit their coefficients.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self, override

import numpy as np

from bayesfactor_py.models.covariance.priors import CLASS_CONCENTRATION
from bayesfactor_py.models.glmm.correlated_terms import CorrelatedTerms
from bayesfactor_py.models.glmm.latent_scales import LatentScales
from bayesfactor_py.numerics.arrays import Array, log_sum_exp, softmax
from bayesfactor_py.numerics.elimination import invert_augmented

_MIN_SHRINKAGE = 1e-4  # keeps a group's noise covariance finite and positive definite
# Bounds of a column's log variance, around the posterior and prior modes. Under separation a
# fraction e⁻¹¹ of the mass lies above the upper one, and far less lies below the lower one.
_LOWER_MARGIN = 14.0
_UPPER_MARGIN = 22.0
_MAX_FISHER_Z = 8.0  # the prior probability beyond it is at most 2e-7
_MAX_LOG_VARIANCE_RATIO = 16.0  # of two classes; the prior probability beyond it is 1e-10
_MIN_CLASS_CURVATURE = 0.05  # in place of a finite difference that is negative, far from the mode


@dataclass(frozen=True, eq=False)
class LikelihoodSurrogate(ABC):
    """A likelihood of d coordinates, fitted at `centre`.

    Attributes
    ----------
    coefficients : ndarray, shape (basis functions,)
    centre, sd : ndarray, shape (d,)
        A rough posterior location and spread.
    bounds : ndarray, shape (2, d)
        The limits outside which the posterior mass is negligible.
    """

    coefficients: Array
    centre: Array
    sd: Array
    bounds: Array

    @abstractmethod
    def compute_basis(self, coordinates: Array) -> tuple[Array, Array]:
        """Return the basis functions (functions, n) at `coordinates` (d, n), and the log prior."""

    @abstractmethod
    def project_coefficients(self, coefficients: Array) -> Array:
        """Return the nearest coefficients that some normal data would give."""

    def update_coefficients(self, change: Array | float) -> Self:
        """Add `change`, within the range in which the likelihood has no spurious distant mode."""
        return replace(self, coefficients=self.project_coefficients(self.coefficients + change))


@dataclass(frozen=True, eq=False)
class BlockSurrogate(LikelihoodSurrogate):
    """A groups, each observed with noise precision WW'. For a covariance Σ and T = I + W'ΣW::

        log likelihood = −(A/2) log |T| − tr(B T⁻¹) / 2

    `coefficients` are A and the lower triangle of B, the whitened observations' scatter matrix.
    """

    block: CorrelatedTerms
    noise_root: Array

    @classmethod
    def from_moments(
        cls, block: CorrelatedTerms, centre: Array, mean_products: Array, covariance_sum: Array
    ) -> BlockSurrogate:
        """Match the posterior moments at `centre`, as `update_coordinates` takes them."""
        group_count, m = block.indices.shape
        inverse = np.linalg.inv(block.build_factor(centre[:, None])[0][..., 0])
        shrinkage, axes = np.linalg.eigh(inverse @ covariance_sum @ inverse.T / group_count)
        shrinkage = np.clip(shrinkage, _MIN_SHRINKAGE, 1 - _MIN_SHRINKAGE)
        noise_root = inverse.T @ axes * np.sqrt(1 / shrinkage - 1)
        unshrink = noise_root / (1 - shrinkage)
        scatter = unshrink.T @ mean_products @ unshrink
        sd = np.full(block.dimension, (1 + group_count * np.mean((1 - shrinkage) ** 2)) ** -0.5)
        sd[:m] *= np.sqrt(2)
        bounds = np.outer([-1, 1], np.full(block.dimension, _MAX_FISHER_Z))
        bounds[0, :m] = np.minimum(centre, block.prior_mode)[:m] - _LOWER_MARGIN
        bounds[1, :m] = np.maximum(centre, block.prior_mode)[:m] + _UPPER_MARGIN
        coefficients = np.r_[group_count, scatter[np.tril_indices(m)]]
        return cls(coefficients, centre, sd, bounds, block, noise_root)

    @override
    def compute_basis(self, coordinates: Array) -> tuple[Array, Array]:
        factor, log_prior = self.block.build_factor(coordinates)
        whitened = np.tensordot(self.noise_root.T, factor, 1)
        signal = np.einsum("ikn,jkn->ijn", whitened, whitened)
        _, negative_inverse, log_det = invert_augmented(signal, 1.0)
        rows, columns = np.tril_indices(self.block.m)
        entries = negative_inverse[rows, columns] * np.where(rows == columns, 0.5, 1)[:, None]
        return np.vstack([-log_det / 2, entries]), log_prior

    @override
    def project_coefficients(self, coefficients: Array) -> Array:
        lower = np.tril_indices(self.block.m)
        scatter = np.zeros((self.block.m, self.block.m))
        scatter[lower] = coefficients[1:]
        eigenvalues, axes = np.linalg.eigh(scatter)  # reads only the lower triangle
        scatter = axes * np.maximum(eigenvalues, 0) @ axes.T
        return np.r_[max(coefficients[0], 0), scatter[lower]]


@dataclass(frozen=True, eq=False)
class ScaleSurrogate(LikelihoodSurrogate):
    """Normal samples whose variances are known up to a factor, which the thresholds absorb::

        log likelihood = Σₖ aₖ log(wₖ / Σ w),        wₖ = pₖ exp(−δₖ)

    δ is each class's log variance minus its value at `centre`, and p its share of the information.
    `coefficients` are a.
    """

    scales: LatentScales
    centre_log_variances: Array
    information_shares: Array

    @classmethod
    def from_derivatives(
        cls, scales: LatentScales, centre: Array, gradient: Array, curvature: Array
    ) -> ScaleSurrogate:
        """Match the log likelihood's derivatives (K,) along each class's coordinate at `centre`."""
        information = np.maximum(curvature, _MIN_CLASS_CURVATURE) / (1 - scales.row_shares)
        variance = 1 / (information + CLASS_CONCENTRATION)
        log_variances = scales.compute_log_variances(centre[:, None])[0][:, 0]
        # The gradient is orthogonal to a common shift, except for the error of its differences.
        gradient = gradient - gradient.sum() * information / information.sum()
        return cls(
            coefficients=information - gradient,
            centre=centre,
            sd=np.sqrt(variance[:-1] + variance[-1]),
            bounds=np.outer([-1, 1], np.full(scales.dimension, _MAX_LOG_VARIANCE_RATIO)),
            scales=scales,
            centre_log_variances=log_variances,
            information_shares=information / information.sum(),
        )

    @override
    def compute_basis(self, coordinates: Array) -> tuple[Array, Array]:
        log_variances, log_prior = self.scales.compute_log_variances(coordinates)
        change = log_variances - self.centre_log_variances[:, None]
        log_weights = np.log(self.information_shares)[:, None] - change
        return log_weights - log_sum_exp(log_weights), log_prior

    @override
    def project_coefficients(self, coefficients: Array) -> Array:
        return np.maximum(coefficients, 0)

    def compute_newton_step(self) -> Array:
        """Return the step from `centre` towards the posterior mode of the coordinates."""
        shares = np.array([self.information_shares, softmax(self.centre_log_variances)])
        totals = np.array([self.coefficients.sum(), CLASS_CONCENTRATION * self.scales.class_count])
        gradient = CLASS_CONCENTRATION - self.coefficients + (totals * [1, -1]) @ shares
        hessian = np.diag(totals @ shares) - (shares.T * totals) @ shares
        return np.asarray(np.linalg.solve(hessian[:-1, :-1], gradient[:-1]), float)
