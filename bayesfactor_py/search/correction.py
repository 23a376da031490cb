"""Correct a surrogate's sums by the exact Bayes factors of a sample of its models.

A region's exact mass is the surrogate's, times the mean over the region of the ratio of the two
Bayes factors. The ratio varies little, so a few hundred models give that mean accurately.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesfactor_py.comparison.evidence import compare_models
from bayesfactor_py.models.analysis import Model
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, log_sum_exp, softmax
from bayesfactor_py.numerics.evidence import REPLICATES, Evidence
from bayesfactor_py.search.exploration import Exploration, compute_selection_probabilities
from bayesfactor_py.search.space import RegionWeights, SearchSpace
from bayesfactor_py.search.surrogate import CalibratedScore, ModelSurrogate

_REGION_IMPORTANCE = 0.5  # the part of the sample that goes to regions, against 1 for the total
COARSE_TOLERANCE = 0.04  # of a model with little posterior mass, whose error averages out
_MIN_PRECISE_MASS = 0.03  # a model with more could alone move a probability by 0.001
_OFFSET_SD = 0.5  # the prior SD of the calibration's change to a term's offset
_SHAPE_SD = 10.0  # that of its other coefficients, on standardised features
_ROBUST_ITERATIONS = 8
_ROBUST_SCALE = 0.5  # in log BF; a model with a larger residual is down-weighted
_SLOPE_BOUNDS = (0.5, 2.0)  # on the calibration's factor, which a small sample could reverse


@dataclass(frozen=True, eq=False)
class ExactEvidence:
    """The exact Bayes factors of the models of `analysis` against its denominator, cached."""

    analysis: TermAnalysis
    integration_options: IntegrationOptions
    _cache: dict[bytes, tuple[float, Evidence]] = field(default_factory=dict)
    """By model, the tolerance and the value."""

    def build_models(self, include: Mask) -> tuple[list[Model], Model]:
        """Return the models that have the tested terms `include`, and the denominator."""
        models = self.analysis.models
        rows = np.tile(models.nuisance, (len(include), 1))
        rows[:, ~models.nuisance] = include
        *selected, denominator = self.analysis.select_models(np.vstack([rows, models.include[-1]]))
        return selected, denominator

    def compute_evidence(self, include: Mask, tolerance: float) -> Evidence:
        keys = [row.tobytes() for row in include]
        missing = [
            index
            for index, key in enumerate(keys)
            if key not in self._cache or self._cache[key][0] > tolerance
        ]
        if missing:
            options = replace(self.integration_options, tolerance=tolerance)
            evidence = compare_models(*self.build_models(include[missing]), options)
            for row, index in enumerate(missing):
                self._cache[keys[index]] = tolerance, evidence[row : row + 1]
        return Evidence.concatenate([self._cache[key][1] for key in keys])


@dataclass(frozen=True, eq=False)
class CorrectionSample:
    """The models `rows` of an exploration's pool, which were selected with `probability`."""

    space: SearchSpace
    surrogate: ModelSurrogate
    exploration: Exploration
    rows: Ints
    probability: Array
    evidence: Evidence

    @classmethod
    def from_exploration(
        cls,
        space: SearchSpace,
        surrogate: ModelSurrogate,
        exploration: Exploration,
        exact: ExactEvidence,
        *,
        count: int,
        tolerance: float,
    ) -> CorrectionSample:
        """Evaluate about `count` models, and each region's best. A larger count adds to them."""
        pool = exploration.pool
        probability = select_pool_models(space, exploration, count)
        uniform = np.random.default_rng(exact.integration_options.seed).random(len(probability))
        rows = np.flatnonzero(uniform < probability)
        is_precise = softmax(pool.log_weight)[rows] > _MIN_PRECISE_MASS
        if is_precise.any():
            exact.compute_evidence(pool.include[rows[is_precise]], tolerance)
        evidence = exact.compute_evidence(pool.include[rows], max(tolerance, COARSE_TOLERANCE))
        return cls(space, surrogate, exploration, rows, probability[rows], evidence)

    @cached_property
    def include(self) -> Mask:
        return self.exploration.pool.include[self.rows]

    @cached_property
    def _log_ratio(self) -> Array:
        return self.evidence.log_bf - self.surrogate.compute_log_bf(self.include)

    @cached_property
    def _surrogate_log_weight(self) -> Array:
        return self.exploration.pool.log_weight[self.rows] - np.log(self.probability)

    @property
    def log_weight(self) -> Array:
        """Weights under which the sample represents the exact posterior."""
        return self._surrogate_log_weight + self._log_ratio

    @property
    def log_ratio_sd(self) -> float:
        """The SD of the surrogate's error in log BF, midway between the two posteriors."""
        weights = (softmax(self._surrogate_log_weight) + softmax(self.log_weight)) / 2
        return float(np.sqrt(weights @ (self._log_ratio - weights @ self._log_ratio) ** 2))

    def correct_sums(self) -> tuple[Evidence, Evidence]:
        """Return the exact log probability of each region, and the log of the whole sum."""
        regions = self.space.find_regions(self.include)
        membership = np.column_stack([regions, np.ones(len(regions), bool)]).T
        has_models = membership.any(axis=1)
        log_weights = np.where(membership[has_models], self._surrogate_log_weight, -np.inf)
        log_ratios = replace(self.evidence, log_bf=self._log_ratio)
        log_means = log_ratios.compute_weighted_means(log_weights)

        # The variance of a ratio estimator under Poisson sampling, and that of the pool itself.
        shares, exact_shares = softmax(log_weights), softmax(log_weights + self._log_ratio)
        pool_variance = self.exploration.pool.multipliers[self.rows].var(axis=1) / (REPLICATES - 1)
        sampled_fraction = 1 - self.probability * (1 - pool_variance)
        variance = (exact_shares - shares) ** 2 @ sampled_fraction
        # A region's n effective models cannot show their spread if n is small. So a prior
        # variance is added as if from one more model, which contributes 1/n² of it. It is larger
        # where the surrogate's mean error is.
        effective_count = 1 / (shares**2).sum(axis=1)
        unsampled_mass = self._compute_unsampled_mass(membership, has_models)
        prior_variance = self.log_ratio_sd**2 + (log_means.log_bf - log_means.log_bf[-1]) ** 2
        variance += prior_variance * unsampled_mass / effective_count**2
        correction = Evidence.from_exact(np.zeros(len(membership)))
        error_bound = np.sqrt(log_means.error_bound**2 + variance)
        correction.assign_rows(
            np.flatnonzero(has_models), replace(log_means, error_bound=error_bound)
        )
        # The total's own sampling error cancels in every term's odds.
        log_mean = replace(correction[-1:], error_bound=np.zeros(1))
        log_probability = self.exploration.log_probability + (correction[:-1] - log_mean)
        return log_probability, self.exploration.log_total + correction[-1:]

    def _compute_unsampled_mass(self, membership: Mask, has_models: Mask) -> Array:
        """Return the fraction of each region's surrogate mass that the sample's models lack."""
        exploration = self.exploration
        log_mass = np.r_[exploration.log_probability.log_bf, 0] + exploration.log_total.log_bf
        log_posterior = self.surrogate.compute_log_posterior(self.space, self.include)
        log_sampled = log_sum_exp(np.where(membership[has_models], log_posterior, -np.inf), axis=1)
        return np.asarray(-np.expm1(np.minimum(log_sampled - log_mass[has_models], 0)))

    def calibrate_surrogate(self) -> ModelSurrogate:
        """Return the surrogate after a robust ridge regression of its errors on its own inputs."""
        surrogate, errors = self.surrogate, self._log_ratio
        log_bf = self.evidence.log_bf - errors
        sizes = self.include.sum(axis=1)
        # Beyond the sample's sizes the intercept is constant, since a trend could diverge.
        all_sizes = np.arange(self.space.term_count + 1).clip(sizes.min(), sizes.max())
        size_features = np.column_stack([all_sizes, np.log1p(all_sizes)])
        shape = np.column_stack([log_bf, size_features[sizes]])
        shape_scale = _SHAPE_SD / np.maximum(shape.std(axis=0), 1)
        design = np.hstack([shape * shape_scale, _OFFSET_SD * self.include])
        weights = np.ones(len(design))
        for _ in range(_ROBUST_ITERATIONS):
            centred = design - np.average(design, axis=0, weights=weights)
            target = errors - np.average(errors, weights=weights)
            weighted = centred.T * weights / _ROBUST_SCALE**2
            coefficients = np.linalg.solve(
                weighted @ centred + np.eye(len(weighted)), weighted @ target
            )
            weights = 1 / (1 + ((target - centred @ coefficients) / _ROBUST_SCALE) ** 2)
        shape_coefficients, offset_coefficients = np.split(coefficients, [len(shape_scale)])
        slope_change, *size_coefficients = shape_coefficients * shape_scale
        slope = float(np.clip(1 + slope_change, *_SLOPE_BOUNDS))
        score = CalibratedScore(surrogate.score, slope, size_features @ size_coefficients)
        offsets = slope * surrogate.offsets + _OFFSET_SD * offset_coefficients
        return ModelSurrogate(surrogate.gram, score, offsets)


def select_pool_models(space: SearchSpace, exploration: Exploration, count: int) -> Array:
    """Return selection probabilities that give about `count` models, and each region's best."""
    pool = exploration.pool
    regions = RegionWeights(pool.log_weight, space.find_regions(pool.include))
    region_count = regions.membership.shape[1]
    importance = np.full(region_count, _REGION_IMPORTANCE / region_count)
    priority = softmax(pool.log_weight) + regions.compute_priorities(importance)
    probability = compute_selection_probabilities(priority, count)
    probability[regions.best_model_indices] = 1
    return probability
