"""The t test with unequal variances, for many simulated studies of one pair of sample sizes.

Given s = log(σ₁/σ₂) it is an ordinary t test, whose log Bayes factor is a smooth function of t and
of the effective sample size. That function is interpolated, and averaged over each study's s.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesfactor_py.models.assumptions.choice import AUTO, Setting
from bayesfactor_py.models.simple.heteroscedastic import (
    DEFAULT_VARIANCE_RSCALE,
    VarianceFractionPrior,
    condition_samples,
)
from bayesfactor_py.models.simple.t_likelihood import TLikelihood
from bayesfactor_py.models.simple.variance_choice import select_unequal_variances
from bayesfactor_py.numerics import chebyshev
from bayesfactor_py.numerics.arrays import Array, Mask, iter_batches, log_sum_exp

_NODE_COUNTS = (12, 24, 48, 128)  # along asinh t, tried in increasing order
_INTERPOLATION_TOLERANCE = 5e-3  # in log BF; it changes the outcome of under 1 study in 1,000
_RANGE_MARGIN = 0.01  # keeps the interpolant's range from being empty
_MAX_RUN_FRACTION = 0.005  # of the studies; it bounds those whose choice could be missed
_MIN_SIZE_NODES = 3
_SIZE_NODES_PER_LOG_RATIO = 1.5  # the effective size varies by the ratio of the sample sizes
_MARGIN_IN_SDS = 4  # of s, beyond its modes
_TAIL_DEPTH = 10  # in a sample of n, the log density of s falls only linearly, with slope n + 1
_MAX_STEP = 0.35  # in s; it resolves the prior
_STEP_IN_SDS = 1.3  # the trapezoidal rule's relative error is then about 1e-5


class SampleSummaries(NamedTuple):
    """k pairs of samples: `sizes` (2,), `variances` (2, k) and differences of means (k,)."""

    sizes: Array
    variances: Array
    differences: Array

    def select_studies(self, studies: Mask | slice) -> SampleSummaries:
        return SampleSummaries(self.sizes, self.variances[:, studies], self.differences[studies])

    def compute_pooled_t(self) -> Array:
        variance = (self.sizes - 1) @ self.variances / (self.sizes.sum() - 2)
        return np.asarray(self.differences / np.sqrt(variance * (1 / self.sizes).sum()))

    def find_unequal_variances(self, equal_var: Setting) -> Mask:
        """Return the studies to which `ttestBF` would give two variances."""
        study_count = len(self.differences)
        if equal_var != AUTO:
            return np.full(study_count, not equal_var)
        # The choice depends only on the ratio of the variances, and changes at a few values of it.
        # So a run of sorted studies needs no more checks if both of its ends agree.
        order = np.argsort(self.variances[0] / self.variances[1])
        run_length = math.ceil(_MAX_RUN_FRACTION * study_count)
        ends = np.r_[0:study_count:run_length, study_count - 1]
        at_ends = select_unequal_variances(self.sizes, self.variances[:, order[ends]])
        runs = np.argsort(order) // run_length
        is_unequal = at_ends[runs]
        is_undecided = is_unequal != at_ends[runs + 1]
        is_unequal[is_undecided] = select_unequal_variances(
            self.sizes, self.variances[:, is_undecided]
        )
        return np.asarray(is_unequal)


@dataclass(frozen=True, eq=False)
class _ConditionalSurface:
    """Chebyshev `coefficients` of the log Bayes factor, over asinh t and the log effective size."""

    coefficients: Array
    low: Array
    span: Array

    def evaluate_log_bf(self, tests: TLikelihood) -> Array:
        points = 2 * (np.column_stack([np.arcsinh(tests.t), np.log(tests.n)]) - self.low)
        t_points, size_points = (points / self.span - 1).T
        t_basis = chebyshev.evaluate_basis(t_points, self.coefficients.shape[0])
        size_basis = chebyshev.evaluate_basis(size_points, self.coefficients.shape[1])
        return np.asarray(np.vecdot(t_basis @ self.coefficients, size_basis))


def compute_unequal_variance_log_bf(
    studies: SampleSummaries, compute_conditional: Callable[[TLikelihood], Array]
) -> Array:
    """Return each study's log Bayes factor, given the function for ordinary t tests."""
    surface = _fit_surface(studies, compute_conditional)
    sizes = studies.sizes
    log_sds = np.log(studies.variances) / 2
    log_inflations = np.log1p(studies.differences**2 / studies.variances) / 2
    sd = math.sqrt((0.5 / sizes).sum())
    # Under the null, either group's variance can absorb the difference.
    margins = _MARGIN_IN_SDS * sd + _TAIL_DEPTH / (sizes[:, None] + 1) + log_inflations
    low = log_sds[0] - log_sds[1] - margins[1]
    span = margins.sum(axis=0)
    node_count = math.ceil(span.max() / min(_STEP_IN_SDS * sd, _MAX_STEP)) + 1
    prior = VarianceFractionPrior(DEFAULT_VARIANCE_RSCALE)
    log_bf = np.empty(len(span))
    for batch in iter_batches(len(span), node_count * len(surface.coefficients)):
        s = low[batch] + np.linspace(0, 1, node_count)[:, None] * span[batch]
        tests, _, null_log_likelihood = condition_samples(
            sizes,
            np.tile(log_sds[:, batch], node_count),
            np.tile(studies.differences[batch], node_count),
            s.ravel(),
        )
        log_weights = (null_log_likelihood + prior.compute_log_density(s.ravel())).reshape(s.shape)
        conditional = surface.evaluate_log_bf(tests).reshape(s.shape)
        log_bf[batch] = log_sum_exp(log_weights + conditional) - log_sum_exp(log_weights)
    return log_bf


def _fit_surface(
    studies: SampleSummaries, compute_conditional: Callable[[TLikelihood], Array]
) -> _ConditionalSurface:
    sizes = studies.sizes
    df = sizes.sum() - 2
    # The largest |t| at any s, by the Cauchy-Schwarz inequality.
    min_se = np.sqrt((sizes - 1) / sizes / df) @ np.sqrt(studies.variances)
    extremes = np.r_[0, np.arcsinh(studies.differences / min_se)]
    low = np.array([extremes.min(), math.log(sizes.min() / 2)]) - _RANGE_MARGIN
    span = np.array([extremes.max(), math.log(sizes.max() / 2)]) + _RANGE_MARGIN - low
    size_count = _MIN_SIZE_NODES + int(_SIZE_NODES_PER_LOG_RATIO * span[1])
    size_nodes, size_matrix = chebyshev.build_nodes_and_fit_matrix(size_count)
    for node_count in _NODE_COUNTS:
        nodes, matrix = chebyshev.build_nodes_and_fit_matrix(node_count)
        t = np.sinh(low[0] + span[0] * (nodes + 1) / 2).repeat(size_count)
        n = np.tile(np.exp(low[1] + span[1] * (size_nodes + 1) / 2), node_count)
        values = compute_conditional(TLikelihood(t, n, np.full(len(t), df)))
        coefficients = matrix @ values.reshape(node_count, size_count) @ size_matrix.T
        if chebyshev.estimate_truncation_error(coefficients).max() < _INTERPOLATION_TOLERANCE:
            break
    return _ConditionalSurface(coefficients, low, span)
