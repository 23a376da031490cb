"""The proposal for log g: fitted marginals joined by a Gaussian copula, and a defensive part.

In a balanced normal model, p coefficients that are each observed with noise variance v give::

    log posterior = log π(g) − (A/2) log(1 + g/v) − (B/2) / (1 + g/v),        A = p

with B their χ². The marginals have this form. v, A and B are initialised from the
`ModeApproximation`, and A and B are then fitted to the weights of a pilot sample. Each marginal is
tabulated as a histogram, shape (g_count, bins). With several settings of the prior scales, the
proposal is a mixture with one fitted component for each.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesfactor_py.models.g_prior import GPrior, evaluate_likelihood_basis
from bayesfactor_py.models.glmm.mode_approximation import ModeApproximation
from bayesfactor_py.numerics.arrays import Array, Ints, log_sum_exp, softmax
from bayesfactor_py.numerics.inverse_cdf import sample_piecewise_constant
from bayesfactor_py.numerics.sampling.proposal import ProposalSample

_BIN_COUNT = 400  # makes the bins near the mode much narrower than the posterior SD of log g
# In log g, below the posterior or the prior mode. The prior density decays doubly exponentially
# there.
_LOWER_MARGIN = 10.0
_UPPER_MARGIN = 22.0  # under separation, a fraction e⁻¹¹ of the mass lies above it
_MIN_SHRINKAGE = 1e-4  # keeps v finite and positive
_TEMPERING_EXPONENT = 0.25  # doubles the SD of a normal density, to cover the tails
# The prior's fraction of the defensive mixture. If another term explains the same variation, the
# posterior of this g is close to its prior.
_PRIOR_FRACTION = 0.3
# The defensive component widens this many marginals on average, and at most this fraction of them.
# A point that is extreme in all of them would protect no single tail.
_WIDENED_COUNT = 1.5
_MAX_WIDENED_FRACTION = 0.8
_MAX_SCORE = 7.0  # keeps Φ(score) below 1 in double precision
_MIN_MASS = 1e-200  # keeps a bin's log density finite
_SCORE_PRECISION_LIMITS = (0.2, 3.0)  # of its eigenvalues, so that a noisy fit stays a proposal


class ComponentValues(NamedTuple):
    """The fitted components at n points, with the settings on the first axis, and the mixture."""

    scores: Array
    log_copula: Array
    log_fitted: Array
    log_mixture: Array


@dataclass(frozen=True, eq=False)
class VarianceProposal:
    """A mixture of histograms with bin `edges` (g_count, bins + 1).

    Attributes
    ----------
    prior : GPrior
        With `log_scale` of shape (settings, g_count, 1).
    coefficients : ndarray, shape (2, g_count)
        A and B.
    correlation : ndarray, shape (g_count, g_count)
        The covariance of the *scores*, which are Φ⁻¹ of each fitted marginal's CDF.
    """

    prior: GPrior
    log_noise_variance: Array
    coefficients: Array
    correlation: Array
    edges: Array
    defensive_weight: float = 0.15  # the control variate removes most of the variance that it adds

    @classmethod
    def from_approximation(cls, approximation: ModeApproximation) -> VarianceProposal:
        model = approximation.model
        reliability = np.clip(
            approximation.effective_df / model.coefficient_counts,
            _MIN_SHRINKAGE,
            1 - _MIN_SHRINKAGE,
        )
        log_noise_variance = approximation.log_g + np.log(1 / reliability - 1)
        chi2 = approximation.sum_squares / reliability**2 / np.exp(log_noise_variance)
        # Sinh spacing: bins are narrowest within one posterior SD of `approximation.log_g`.
        sd = approximation.log_g_sd
        low = np.minimum(2 * model.log_scale - approximation.log_g, 0) - _LOWER_MARGIN
        steps = np.linspace(np.arcsinh(low / sd), np.arcsinh(_UPPER_MARGIN / sd), _BIN_COUNT + 1)
        return cls(
            prior=GPrior(model.log_scale[None, :, None]),
            log_noise_variance=log_noise_variance[:, None],
            coefficients=np.array([model.coefficient_counts, chi2]),
            correlation=np.eye(model.g_count),
            edges=(approximation.log_g + sd * np.sinh(steps)).T,
        )

    def compute_basis(self, log_g: Array) -> Array:
        """Return the two basis functions that A and B multiply, shape (2, g_count, n)."""
        return np.array(evaluate_likelihood_basis(np.exp(log_g - self.log_noise_variance)))

    def compute_log_marginal(self, log_g: Array) -> Array:
        """Return the fitted log density (settings, g_count, n) of each log g, up to a constant."""
        log_likelihood = (self.coefficients[..., None] * self.compute_basis(log_g)).sum(axis=0)
        return np.asarray(self.prior.compute_log_density(log_g) + log_likelihood)

    def update_fit(self, change: Array, precision_change: Array) -> VarianceProposal:
        """Add `change` to A and B, which are clipped at 0, and update the scores' precision."""
        precision = np.linalg.inv(self.correlation) + precision_change
        values, vectors = np.linalg.eigh(precision)
        return replace(
            self,
            coefficients=np.maximum(self.coefficients + change, 0),
            correlation=vectors / values.clip(*_SCORE_PRECISION_LIMITS) @ vectors.T,
        )

    @cached_property
    def _masses(self) -> Array:
        """Shape (settings + 1, g_count, bins). The last component is the defensive one."""
        midpoints = (self.edges[:, 1:] + self.edges[:, :-1]) / 2
        log_width = np.log(np.diff(self.edges))
        log_marginal = self.compute_log_marginal(midpoints)
        fitted = softmax(log_marginal + log_width)
        tempered = softmax(_TEMPERING_EXPONENT * log_marginal + log_width)
        prior = softmax(self.prior.compute_log_density(midpoints) + log_width)
        wide = tempered + _PRIOR_FRACTION * (prior - tempered)
        fraction = min(_WIDENED_COUNT / max(self.g_count, 1), _MAX_WIDENED_FRACTION)
        defensive = (fitted + fraction * (wide - fitted)).mean(axis=0, keepdims=True)
        return np.maximum(np.concatenate([fitted, defensive]), _MIN_MASS)

    @cached_property
    def _component_weights(self) -> Array:
        setting_count = len(self._masses) - 1
        fitted_weights = np.full(setting_count, (1 - self.defensive_weight) / setting_count)
        return np.r_[fitted_weights, self.defensive_weight]

    @cached_property
    def _correlation_factor(self) -> Array:
        return np.asarray(np.linalg.cholesky(self.correlation), float)

    def evaluate_components(self, log_g: Array) -> ComponentValues:
        """Evaluate every component at `log_g` (g_count, n)."""
        per_g = zip(self.edges, log_g, strict=True)
        bins = [np.searchsorted(edges[1:-1], values) for edges, values in per_g]
        index = np.arange(self.g_count)[:, None], np.reshape(bins, log_g.shape).astype(np.intp)
        mass = self._masses[:, *index]
        density = mass / np.diff(self.edges)[index]
        levels = self._masses.cumsum(axis=2)[:, *index] - mass
        levels += density * (log_g - self.edges[index])
        scores = special.ndtri(levels[:-1].clip(0, 1)).clip(-_MAX_SCORE, _MAX_SCORE)
        whitened = np.linalg.inv(self._correlation_factor) @ scores
        log_copula = (scores**2 - whitened**2).sum(axis=1) / 2
        log_copula -= np.log(self._correlation_factor.diagonal()).sum()
        log_density = np.log(density).sum(axis=1)
        log_density[:-1] += log_copula
        log_mixture = log_sum_exp(log_density + np.log(self._component_weights)[:, None])
        return ComponentValues(scores, log_copula, log_density[:-1], log_mixture)

    @property
    def g_count(self) -> int:
        return len(self.edges)

    @property
    def dimension(self) -> int:
        return 1 + self.g_count

    def transform(self, rows: Ints, uniform: Array) -> ProposalSample:
        """Return log g. The control is the density without its defensive part, over this one."""
        component = np.searchsorted(self._component_weights.cumsum()[:-1], uniform[0])
        scores = self._correlation_factor @ special.ndtri(uniform[1:])
        levels = special.ndtr(scores.clip(-_MAX_SCORE, _MAX_SCORE))
        levels = np.where(component < len(self._masses) - 1, levels, uniform[1:])
        log_g = np.empty_like(levels)
        for index, mass in enumerate(self._masses):
            is_used = component == index
            log_g[:, is_used], _ = sample_piecewise_constant(mass, self.edges, levels[:, is_used])
        values = self.evaluate_components(log_g)
        control = np.exp(values.log_fitted - values.log_mixture).mean(axis=0)
        return ProposalSample(log_g[:, None], -values.log_mixture[None], control[None])
