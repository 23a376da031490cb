"""The fixed-effect, random-effects and averaged models of the same studies and priors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
from numpy.polynomial.legendre import leggauss
lazy from scipy.interpolate import CubicSpline

from bayesfactor_py.models.meta.marginal import MarginalLikelihood, TauGrid, build_tau_grid
from bayesfactor_py.models.meta.priors import TauPrior
from bayesfactor_py.models.meta.studies import Studies
from bayesfactor_py.models.one_effect import LogBF, PriorMean, Quadrature
from bayesfactor_py.models.simple.priors import EffectPrior
from bayesfactor_py.numerics.arrays import Array, log_sum_exp
from bayesfactor_py.numerics.inverse_cdf import compute_quantiles
from bayesfactor_py.numerics.regions import Interval

type ModelName = Literal["fixed", "random", "averaged"]
MODEL_NAMES: tuple[ModelName, ...] = ("fixed", "random", "averaged")

_EFFECT_QUANTILE_COUNT = 96  # Gauss–Legendre nodes; τ's quantiles then have errors under 0.1%
_GRID_REFINEMENT = 8  # quantiles interpolate the log density linearly, so they need more nodes
_MIN_RELATIVE_LOG_DENSITY = -60.0  # negligible, and keeps the spline's values finite


@dataclass(frozen=True, slots=True)
class _RescaledQuadrature:
    """A quadrature of the likelihood ratio against a reference value, converted to the null."""

    quadrature: Quadrature
    reference: LogBF  # the likelihood ratio of the reference value against the null

    def compute_prior_mean(self) -> PriorMean:
        log_bf, error, log_prior_mass = self.quadrature.compute_prior_mean()
        return PriorMean(
            log_bf + self.reference.value, error + self.reference.error, log_prior_mass
        )

    def compute_prior_quantiles(self, levels: Array) -> Array:
        return self.quadrature.compute_prior_quantiles(levels)

    def compute_posterior_quantiles(self, levels: Array) -> Array:
        return self.quadrature.compute_posterior_quantiles(levels)


@dataclass(frozen=True, eq=False)
class EffectModels:
    """The three models. Each is built on first use.

    Attributes
    ----------
    intervals
        Every interval of μ that a hypothesis allows.
    """

    studies: Studies
    prior: EffectPrior
    tau_prior: TauPrior
    intervals: Sequence[Interval]

    @cached_property
    def _anchors(self) -> Array:
        """The values of μ, other than the best, around which a hypothesis can have its mass."""
        endpoints = np.ravel(self.intervals)
        return np.unique(
            np.concatenate([[0], self.prior.centres, endpoints[np.isfinite(endpoints)]])
        )

    @cached_property
    def _grid(self) -> TauGrid:
        return build_tau_grid(self.studies, self.tau_prior, self._anchors)

    @cached_property
    def _fixed(self) -> MarginalLikelihood:
        conditional = self.studies.condition_on_tau(np.zeros(1), self._anchors)
        return MarginalLikelihood((conditional,), np.zeros(1), 0.0)

    @cached_property
    def _random(self) -> MarginalLikelihood:
        tau = self.tau_prior.to_tau(self._grid.coordinates)
        conditional = self.studies.condition_on_tau(tau, self._anchors)
        return MarginalLikelihood((conditional,), self._grid.log_weights, self._grid.error)

    @cached_property
    def _averaged(self) -> MarginalLikelihood:
        return MarginalLikelihood.from_average([self._fixed, self._random])

    def get_likelihood(self, name: ModelName) -> MarginalLikelihood:
        if name == "averaged":
            return self._averaged
        return self._fixed if name == "fixed" else self._random

    def build_quadrature(self, name: ModelName, intervals: Sequence[Interval]) -> Quadrature:
        """Build the quadrature of model `name` over `intervals` of μ."""
        likelihood = self.get_likelihood(name)
        reference, quadrature = self._build_relative_quadrature(likelihood, intervals)
        log_ratio = float(likelihood.compute_log_ratio_to_null(np.array([reference]))[0])
        return _RescaledQuadrature(quadrature, LogBF(log_ratio, likelihood.error))

    def _build_relative_quadrature(
        self, likelihood: MarginalLikelihood, intervals: Sequence[Interval]
    ) -> tuple[float, Quadrature]:
        """Return the μ in `intervals` nearest to the mode, and a quadrature relative to it.

        A ratio against the null can be so large that rounding hides its variation.
        """
        mode = likelihood.peak.location
        candidates = [min(max(mode, low), high) for low, high in intervals]
        reference = min(candidates, key=lambda effect: abs(effect - mode))
        log_ratio = partial(likelihood.compute_log_ratio, reference=reference)
        return reference, self.prior.build_quadrature(intervals, log_ratio, likelihood.peak)

    def compute_heterogeneity_log_bf(self, intervals: Sequence[Interval]) -> LogBF:
        """Compare random effects with a fixed effect.

        In each, μ is 0 or in `intervals`, with equal probabilities.
        """
        log_evidence = []
        error = 0.0
        for likelihood in (self._random, self._fixed):
            reference, quadrature = self._build_relative_quadrature(likelihood, intervals)
            prior_mean = quadrature.compute_prior_mean()
            log_alternative = likelihood.compute_log_likelihood(reference) + prior_mean.log_bf
            log_evidence.append(np.logaddexp(likelihood.compute_log_likelihood(0), log_alternative))
            error += prior_mean.error + likelihood.error
        return LogBF(float(log_evidence[0] - log_evidence[1]), error)

    def compute_tau_quantiles(self, intervals: Sequence[Interval], levels: Array) -> Array:
        """Compute posterior quantiles of τ under random effects, with μ in `intervals`."""
        nodes, weights = leggauss(_EFFECT_QUANTILE_COUNT)
        quadrature = self.build_quadrature("random", intervals)
        effects = quadrature.compute_posterior_quantiles((nodes + 1) / 2)
        log_terms = self._random.compute_log_terms(effects)
        log_scales = np.log(weights) - log_sum_exp(log_terms, axis=1)
        log_density = log_sum_exp(log_terms + log_scales[:, None])
        log_density = np.maximum(log_density - log_density.max(), _MIN_RELATIVE_LOG_DENSITY)
        coordinates = self._grid.coordinates
        refined = np.linspace(coordinates[0], coordinates[-1], _GRID_REFINEMENT * len(coordinates))
        refined_log_density = np.asarray(CubicSpline(coordinates, log_density)(refined), float)
        return self.tau_prior.to_tau(compute_quantiles(refined, refined_log_density, levels))

    def sample_tau(self, name: ModelName, effects: Array, rng: np.random.Generator) -> Array:
        """Sample τ given draws of μ. In the averaged model, 0 is a draw of the fixed effect."""
        tau = np.zeros(len(effects))
        if name == "fixed":
            return tau
        for batch in self._random.list_batches(len(effects)):
            log_terms = self._random.compute_log_terms(effects[batch]).T
            levels = rng.random(size=(log_terms.shape[1],))
            coordinates = compute_quantiles(self._grid.coordinates[:, None], log_terms, levels)
            tau[batch] = self.tau_prior.to_tau(coordinates)
            if name == "averaged":
                log_fixed = self._fixed.compute_log_terms(effects[batch])[:, 0]
                is_random = rng.logistic(size=len(levels)) < log_sum_exp(log_terms) - log_fixed
                tau[batch] *= is_random
        return tau
