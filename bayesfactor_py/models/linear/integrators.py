"""Integrators over g for one batch of linear models. One call is one task.

Each returns log Bayes factors against the intercept, without the covariates' ½ log|X'X / N|.
"""

from dataclasses import dataclass

import numpy as np

from bayesfactor_py.design.perfect_fit import make_perfect_fit_error
from bayesfactor_py.models.g_prior import GPrior
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.linear import cost
from bayesfactor_py.models.linear.batch import ModelBatch
from bayesfactor_py.models.linear.likelihood import ABSENT_LOG_G
from bayesfactor_py.models.linear.surrogate_refinement import refine_surrogate
from bayesfactor_py.numerics.arrays import Array, Ints, log_sum_exp
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.sampling.estimators import RatioEstimator, make_replicate_sums
from bayesfactor_py.numerics.sampling.importance import integrate_densities
from bayesfactor_py.numerics.sampling.points import make_random_points
from bayesfactor_py.numerics.sampling.proposal import ProposalSample
from bayesfactor_py.numerics.sampling.stopping import StoppingRule, integrate_to_tolerance
from bayesfactor_py.numerics.secondary_modes import find_all_modes

_MIN_PRIOR_POINTS = 2**12  # with fewer, the replicates can all miss the posterior
_MAX_PRIOR_POINTS = 2**17  # sampling from the prior converges too slowly to be worth more
_PERFECT_FIT_LOG_SHARE = -3  # of the mass above `max_trusted_log_g`: a twentieth of the total
_QUADRATURE_TAIL = 25  # in log g above the likelihood's limit, where only the prior still falls
_LIKELIHOOD_ROUNDING = 1e-7  # of log B, which the quadrature's error estimate cannot detect


def integrate_by_quadrature(
    batch: ModelBatch, integration_options: IntegrationOptions, tolerance: Array, min_points: Ints
) -> Evidence:
    """Integrate models that have one term each."""
    batch = batch.drop_unused_columns()
    models = np.arange(len(batch.include))

    def compute_log_bf(log_g: Array) -> Array:
        points = np.where(batch.include.T[:, :, None], log_g[:, 0], ABSENT_LOG_G)  # (terms, m, n)
        log_bf = batch.likelihood.compute_log_bf(points.reshape(len(points), -1))
        return log_bf.reshape(len(models), -1).T

    term = batch.include.argmax(axis=1)
    integral = GPrior(batch.log_scale[models, term]).integrate_bayes_factor(
        compute_log_bf,
        column_count=batch.column_counts[term].astype(float),
        max_log_g=batch.likelihood.max_log_g + _QUADRATURE_TAIL,
    )
    log_untrusted = integral.log_integrand[integral.nodes > batch.max_trusted_log_g]
    if len(log_untrusted):
        log_share = log_sum_exp(log_untrusted) - log_sum_exp(integral.log_integrand)
        if (log_share > _PERFECT_FIT_LOG_SHARE).any():
            raise make_perfect_fit_error()
    return Evidence.from_exact(integral.log_value, integral.error + _LIKELIHOOD_ROUNDING)


def integrate_by_importance(
    batch: ModelBatch, integration_options: IntegrationOptions, tolerance: Array, min_points: Ints
) -> Evidence:
    """Sample each model from its own proposal, with `batch.surrogate` if there is one."""
    batch = batch.drop_unused_columns()
    max_points = cost.compute_max_points(batch.likelihood, integration_options.tolerance)
    rule = StoppingRule(tolerance, min_points, max_points)
    if batch.surrogate is not None:
        rng = np.random.default_rng(integration_options.seed)
        surrogate = refine_surrogate(batch, batch.surrogate, tolerance.min(), rng).surrogate
        surrogates = batch.build_surrogate_densities(surrogate)
        modes = find_all_modes(surrogates)
        return integrate_densities(
            surrogates, modes, rule, integration_options.seed, exact=batch.densities
        )
    modes = batch.find_all_modes()
    repeat = cost.choose_repeat(batch.likelihood)
    return integrate_densities(
        batch.densities, modes, rule, integration_options.seed, repeat=repeat
    )


def integrate_by_laplace(
    batch: ModelBatch, integration_options: IntegrationOptions, tolerance: Array, min_points: Ints
) -> Evidence:
    """Apply Laplace's approximation at each model's highest mode of log g."""
    batch = batch.drop_unused_columns()
    mode = batch.find_all_modes(precise=True).highest
    return Evidence.from_exact(mode.compute_log_laplace(batch.densities.active))


def integrate_by_prior_sampling(
    batch: ModelBatch, integration_options: IntegrationOptions, tolerance: Array, min_points: Ints
) -> Evidence:
    """Average the likelihood over independent draws of g from its prior."""
    batch = batch.drop_unused_columns()
    batch.find_all_modes()  # raises for a perfect fit
    proposal = PriorProposal(batch)
    estimator = RatioEstimator(
        make_replicate_sums(batch.densities, proposal),
        make_random_points(proposal.dimension, np.random.default_rng(integration_options.seed)),
        len(batch.include),
    )
    rule = StoppingRule(tolerance, np.maximum(min_points, _MIN_PRIOR_POINTS), _MAX_PRIOR_POINTS)
    return integrate_to_tolerance(estimator, np.arange(len(batch.include)), rule)


@dataclass(frozen=True, eq=False)
class PriorProposal:
    """Each model's prior of log g, in the coordinates of `batch.densities`."""

    batch: ModelBatch

    @property
    def dimension(self) -> int:
        return len(self.batch.axes)

    def transform(self, rows: Ints, uniform: Array) -> ProposalSample:
        batch = self.batch
        prior = GPrior(batch.log_scale[rows][:, batch.axes].T[..., None])
        log_g = prior.compute_log_quantile(1 - uniform[:, None])  # (d, m, n)
        log_density = prior.compute_log_density(log_g) * batch.densities.active[rows].T[..., None]
        # The transform shifts some axes by a function of another, so subtraction inverts it.
        shift = batch.transform_to_log_g(log_g, rows[:, None]) - log_g
        return ProposalSample(log_g - shift, -log_density.sum(axis=0), np.ones(log_g.shape[1:]))
