"""A Laplace approximation to the posterior of the parameters, for n hyperparameters at once.

The log likelihood of each linear form is replaced by a quadratic, its *site*. The result is a
weighted linear model, with precision and right-hand side::

    H = A' diag(curvature) A + G⁻¹,        h = A' (gradient + curvature · t)

The units' blocks of H are eliminated first, which leaves a Schur complement for the shared
parameters, with a diagonal block for each parent.

A site's gradient and curvature are averaged over the posterior of its linear form, instead of
evaluated at the mode. This removes the bias that arises with few trials per unit, where the mode is
far from the mean. The approximation only defines the proposal, so it cannot bias a result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesfactor_py.models.families.generalised import Observations, Smoothing
from bayesfactor_py.models.glmm.prior_precision import PriorPrecision
from bayesfactor_py.models.glmm.sparse_model import SparseGlmm
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.arrowhead import ArrowheadFactor
from bayesfactor_py.numerics.elimination import invert_augmented

# Gauss-Hermite. Four nodes suffice, since the sites only define the proposal.
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(4)
# In multiples of `family.scale`. With a larger SD the nodes would miss the region where the log
# likelihood is curved.
_MAX_SMOOTHING_SD = 2.0
# Trust region of a linear form at t = 0, in multiples of `family.scale`. It grows by |t| / 2.
_MAX_FORM_STEP = 1.5
# Fraction-to-boundary rule: a step leaves at least this fraction of a positive form or of a
# constraint's slack, so iterates stay feasible.
_MIN_SLACK_RATIO = 0.2
MIN_CURVATURE = 1e-12  # keeps H positive definite where the curvature underflows


class QuadraticSites(NamedTuple):
    """The likelihood's part of H and h. If n is 1, the sites apply to every g."""

    local_rows: Array  # (n, U, m, m + k)
    shared: Array  # (n, P, k, k)
    score: Array  # (n, parameters)

    @classmethod
    def from_mean(
        cls, model: SparseGlmm, mean: Array, form_sd: Array, hyperparameters: Array
    ) -> QuadraticSites:
        """Expand about `mean` (n, parameters), smoothing over `form_sd` (observations,).

        A dispersion gets no site.
        """
        differentiate = model.family.compute_conditional_derivatives
        curvature, response = _expand_forms(model, mean, form_sd, hyperparameters, differentiate)
        return cls.from_forms(model, curvature, response, mean)

    @classmethod
    def from_forms(
        cls, model: SparseGlmm, curvature: Array, response: Array, mean: Array
    ) -> QuadraticSites:
        """Sum the forms' sites (forms, n), and add the constraints' to the last len(`mean`)."""
        entries = (model.outer_products.T @ curvature).T
        m, k = model.m, model.parents.width
        local_rows, shared = np.split(entries, [model.local_count * (m + k)], axis=1)
        local_rows = local_rows.reshape(len(entries), model.unit_count, m, m + k)
        shared = shared.reshape(len(entries), -1, k, k)
        score = (model.matrix.T @ response).T
        if model.constraints is not None:
            # At an active constraint the slack u is exponential. A barrier term log u gives a mode
            # and a curvature that match its mean and its variance.
            constraints = model.constraints.matrix
            inverse_slack = 1 / model.compute_slack(mean.T).T
            last = slice(-len(mean), None)
            dense = slice(-model.dense_count, None)
            barrier = constraints.T * inverse_slack[:, None] ** 2 @ constraints
            shared[last, 0, dense, dense] += barrier
            score[last, dense] += (
                2 * inverse_slack + model.constraints.bounds * inverse_slack**2
            ) @ constraints
        return cls(local_rows, shared, score)


class FixedSites(NamedTuple):
    """Sites that are fitted once, and then serve for any hyperparameters.

    With latent scales, a site is fixed as a function of its form over s. `by_class` then has one
    entry for each row of `multipliers`, which are the values of 1/s at the fit.
    """

    by_class: QuadraticSites
    multipliers: Array

    @classmethod
    def from_mean(
        cls, model: SparseGlmm, mean: Array, form_sd: Array, hyperparameters: Array
    ) -> FixedSites:
        """Expand about one `mean` (1, parameters), at `hyperparameters` (hyperparameters, 1)."""
        differentiate = model.family.compute_derivatives
        curvature, response = _expand_forms(model, mean, form_sd, hyperparameters, differentiate)
        multipliers = model.compute_class_multipliers(hyperparameters)
        if model.scales is not None:
            is_in_class = model.form_class[:, None] == np.arange(len(multipliers))
            curvature, response = curvature * is_in_class, response * is_in_class
        return cls(QuadraticSites.from_forms(model, curvature, response, mean), multipliers)

    def rescale_sites(self, model: SparseGlmm, hyperparameters: Array) -> QuadraticSites:
        """Return the sites at the latent scales in `hyperparameters` (hyperparameters, n)."""
        if model.scales is None:
            return self.by_class
        ratio = (model.compute_class_multipliers(hyperparameters) / self.multipliers).T
        local_rows, shared, score = self.by_class
        return QuadraticSites(
            np.tensordot(ratio**2, local_rows, 1), np.tensordot(ratio**2, shared, 1), ratio @ score
        )


def _expand_forms(
    model: SparseGlmm,
    mean: Array,
    form_sd: Array,
    hyperparameters: Array,
    differentiate: Callable[[Observations, Array, Smoothing], tuple[Array, Array]],
) -> tuple[Array, Array]:
    """Return each linear form's curvature, and its gradient + curvature · t, both (forms, n)."""

    def standardise_forms(values: Array) -> Array:
        return model.standardise_forms(values, hyperparameters)

    t = standardise_forms(model.matrix @ mean.T)
    clipped_sd = np.minimum(form_sd, _MAX_SMOOTHING_SD * model.family.scale)
    offsets = np.multiply.outer(_NODES, clipped_sd)[..., None]
    smoothing = Smoothing(offsets, _NODE_WEIGHTS / _NODE_WEIGHTS.sum())
    gradient, curvature = differentiate(model.observations, t, smoothing)
    curvature = np.maximum(curvature, MIN_CURVATURE)
    # By the chain rule, each derivative with respect to the unscaled form has one factor 1/s.
    response = standardise_forms(gradient + curvature * t)
    return standardise_forms(standardise_forms(curvature)), response


class PosteriorVariances(NamedTuple):
    """Second moments of a `LaplaceApproximation`."""

    parameters: Array
    forms: Array
    block_sums: list[Array]  # (m, m) for each `CorrelatedTerms`: its groups' covariances, summed


@dataclass(frozen=True, eq=False)
class LaplaceApproximation:
    """The shared parameters' marginal, and each unit's conditional. For standard normal z::

        shared = mean + factor'⁻¹ z,        local = root (root' (h − H · shared) + z)

    Attributes
    ----------
    root : ndarray, shape (m, m, U, n)
        A square root of each unit's conditional covariance.
    local_rows : ndarray, shape (n or 1, U, m, k + 1)
        The local-by-shared block of H, with the local part of h as its last column.
    local_squares : ndarray, shape (n,)
        The sum of squares of root' times that column.
    local_log_det : ndarray, shape (n,)
        The sum of the log determinants of the units' precisions.
    factor : ArrowheadFactor
        Of the shared parameters' precision.
    whitened_mean : ndarray, shape (n, q, 1)
        factor' times the shared parameters' mean.
    """

    model: SparseGlmm
    root: Array
    local_rows: Array
    local_squares: Array
    local_log_det: Array
    factor: ArrowheadFactor
    whitened_mean: Array
    precision: PriorPrecision

    @classmethod
    def from_sites(
        cls, model: SparseGlmm, sites: QuadraticSites, hyperparameters: Array
    ) -> LaplaceApproximation:
        """Factorise H at `hyperparameters` (hyperparameters, n)."""
        m, parents = model.m, model.parents
        precision = PriorPrecision.from_hyperparameters(model, hyperparameters)
        blocks = sites.local_rows[..., :m].transpose(2, 3, 1, 0)
        root, _, log_det = invert_augmented(
            precision.local.add_correlated_part(blocks), precision.local.diagonal[:, None]
        )
        # The score is eliminated with the rows, as their last column.
        score, shared_score = np.split(sites.score, [model.local_count], axis=1)
        score = score.reshape(len(score), model.unit_count, m, 1)
        rows = np.concatenate([sites.local_rows[..., m:], score], axis=3)
        eliminated = parents.sum_squares(root, rows)

        schur_complement = sites.shared - eliminated[..., :-1, :-1]
        precision.add_to_shared(schur_complement, parents)
        factor = ArrowheadFactor.from_parts(schur_complement, parents.block_size)
        shared_score = shared_score - parents.collect_shared(eliminated[..., -1, :-1])
        return cls(
            model=model,
            root=root,
            local_rows=rows,
            local_squares=eliminated[..., -1, -1].sum(axis=1),
            local_log_det=log_det.sum(axis=0),
            factor=factor,
            whitened_mean=factor.solve_forward(shared_score[..., None]),
            precision=precision,
        )

    def compute_log_integral(self) -> Array:
        """Return the sites' log marginal likelihood (n,), up to a constant."""
        squares = self.local_squares + (self.whitened_mean**2).sum(axis=(1, 2))
        log_det = self.local_log_det + 2 * self.factor.log_determinant + self.precision.log_det
        return np.asarray(squares - log_det) / 2

    def compute_local_offset(self, shared: Array) -> Array:
        """Return root⁻¹ times the local parameters' mean (U, m, j, n), given `shared` (q, j, n)."""
        parents = self.model.parents
        weights = np.pad(
            -shared[parents.columns], [(0, 0), (0, 1), (0, 0), (0, 0)], constant_values=1
        )
        residual = parents.multiply_rows(self.local_rows, weights)
        return np.asarray(np.einsum("baun,ubjn->uajn", self.root, residual, order="C"))

    @cached_property
    def mean(self) -> Array:
        """Shape (n, parameters)."""
        shared = self.factor.solve_backward(self.whitened_mean)
        offset = self.compute_local_offset(shared.transpose(1, 2, 0))[:, :, 0]
        local = np.einsum("abun,ubn->nua", self.root, offset)
        return np.hstack([local.reshape(len(local), self.model.local_count), shared[..., 0]])

    def compute_variances(self) -> PosteriorVariances:
        """Return the variances at the first of the n hyperparameters."""
        model, parents = self.model, self.model.parents
        root = np.moveaxis(self.root[..., 0], 2, 0)
        shared = self.factor.invert_first()
        regression = root @ root.mT @ self.local_rows[0, ..., :-1]
        cross_covariance = -parents.multiply_rows(regression[None], shared[..., None])[..., 0]
        local = root @ root.mT - cross_covariance @ regression.mT
        local_rows = np.concatenate([local, 2 * cross_covariance], axis=2)  # with its transpose
        form_variances = model.outer_products @ np.r_[local_rows.ravel(), shared.ravel()]
        shared_variances = np.empty(model.q)
        shared_variances[parents.columns] = np.einsum("bii->bi", shared)
        block_sums = []
        for block in model.blocks:
            if model.is_local(block):
                covariances = local[:, block.indices[0, :, None], block.indices[0]]
            else:
                indices = block.indices - model.local_count
                parent, position = parents.find_owners(indices), parents.find_positions(indices)
                covariances = shared[parent[:, :, None], position[:, :, None], position[:, None]]
            block_sums.append(covariances.sum(axis=0))
        parameter_variances = np.r_[np.einsum("uii->ui", local).ravel(), shared_variances]
        return PosteriorVariances(parameter_variances, form_variances, block_sums)


def take_damped_step(
    model: SparseGlmm, mean: Array, target: Array, hyperparameters: Array
) -> tuple[Array, Array]:
    """Take a Newton step from `mean` (n, parameters) to `target`, limited to a trust region.

    Also return the largest ratio of the full step in any linear form to its maximum step.
    """
    t = model.standardise_forms(model.matrix @ mean.T, hyperparameters)
    form_step = model.standardise_forms(model.matrix @ (target - mean).T, hyperparameters)
    slack_decrease = 1 - model.compute_slack(target.T) / model.compute_slack(mean.T)
    step_ratio = np.maximum(
        compute_step_ratio(t, form_step, model.family.scale, model.positive_count),
        np.abs(slack_decrease).max(axis=0, initial=0) / (1 - _MIN_SLACK_RATIO),
    )
    return mean + (target - mean) / np.maximum(step_ratio, 1)[:, None], step_ratio


def compute_step_ratio(t: Array, step: Array, scale: float, positive_count: int) -> Array:
    """Return the largest ratio (n,) of the `step` in any linear form t to its maximum step."""
    ratio = (np.abs(step) / (_MAX_FORM_STEP * scale + np.abs(t) / 2)).max(axis=0)
    positive = slice(len(t) - positive_count, None)
    relative_step = np.abs(step[positive] / t[positive]).max(axis=0, initial=0)
    return np.asarray(np.maximum(ratio, relative_step / (1 - _MIN_SLACK_RATIO)))
