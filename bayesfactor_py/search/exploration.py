"""What an exploration of a `SearchSpace` returns, and the tools that the explorers share."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import erfc

from bayesfactor_py.numerics.arrays import Array, Mask, find_unique_rows, log_sum_exp
from bayesfactor_py.numerics.codes import sum_by_code
from bayesfactor_py.numerics.evidence import REPLICATES, Evidence
from bayesfactor_py.search.space import RegionWeights, SearchSpace

_MISS_PROBABILITY = 0.03  # under 0.05, since the standard errors are themselves estimates
_CANDIDATE_MULTIPLES = np.arange(2, 5, 0.05)  # of the largest error; enough for 10,000 terms
_MIN_ERROR = 1e-100  # avoids a division by 0
_THRESHOLD_ITERATIONS = 30  # an upper bound; the threshold usually settles within five


@dataclass(frozen=True, eq=False)
class ModelPool:
    """Distinct models (m, terms), whose weights estimate any sum over the posterior.

    A model's weight is exp(`log_weight`) on average, times its entry of `multipliers`
    (m, REPLICATES) in each replicate.
    """

    include: Mask
    log_weight: Array
    multipliers: Array

    @classmethod
    def from_samples(cls, include: Mask, log_weights: Array) -> ModelPool:
        """Merge equal models, given their log weights (m, REPLICATES) in each replicate."""
        log_maxima = log_weights.max(axis=1)
        is_kept = np.isfinite(log_maxima)
        distinct, codes = find_unique_rows(include[is_kept])
        shift = np.full(len(distinct), -np.inf)
        np.maximum.at(shift, codes, log_maxima[is_kept])
        sums = sum_by_code(codes, len(distinct), np.exp(log_weights[is_kept] - shift[codes, None]))
        means = sums.mean(axis=1)
        return cls(distinct, shift + np.log(means), sums / means[:, None])


@dataclass(frozen=True, eq=False)
class Exploration:
    """The log probability of each region, the log of the sum over all models, and a pool."""

    log_probability: Evidence
    log_total: Evidence
    pool: ModelPool

    @classmethod
    def from_pool(cls, space: SearchSpace, pool: ModelPool) -> Exploration:
        """Sum a pool whose weights are the models' unnormalised posterior probabilities."""
        regions = space.find_regions(pool.include)
        membership = np.column_stack([regions, np.ones(len(regions), bool)])
        log_sums = RegionWeights(pool.log_weight, membership).compute_log_sums(pool.multipliers)
        log_mass = average_replicates(log_sums)
        return cls(log_mass[:-1] - log_mass[-1:], log_mass[-1:], pool)


def average_replicates(log_values: Array) -> Evidence:
    """Return the log of the mean of each row of exp(`log_values`), shape (n, REPLICATES)."""
    log_mean = log_sum_exp(log_values, axis=1) - np.log(REPLICATES)
    ratios = np.exp(log_values - np.where(np.isfinite(log_mean), log_mean, 0)[:, None])
    deviations = (ratios - ratios.mean(axis=1, keepdims=True)) / np.sqrt(
        REPLICATES * (REPLICATES - 1)
    )
    return replace(Evidence.from_exact(log_mean), replicate_deviations=deviations)


def compute_error_bound(log_probability: Evidence, term_count: int) -> float:
    """Return a distance within which all the terms' probabilities lie, with 95% confidence."""
    with_term = log_probability[:term_count]
    without_term = log_probability[term_count : 2 * term_count]
    errors = np.exp(with_term.log_bf + without_term.log_bf) * (with_term - without_term).error
    bounds = errors.max() * _CANDIDATE_MULTIPLES
    miss_counts = erfc(bounds[:, None] / np.maximum(np.sqrt(2) * errors, _MIN_ERROR)).sum(axis=1)
    return float(bounds[np.argmax(miss_counts <= _MISS_PROBABILITY)])


def compute_selection_probabilities(priority: Array, count: float) -> Array:
    """Return min(1, c × `priority`), with the c that makes their sum `count` if there is one."""
    if np.count_nonzero(priority) <= count:
        return (priority > 0).astype(float)
    is_certain = np.zeros(priority.shape, bool)
    for _ in range(_THRESHOLD_ITERATIONS):
        threshold = priority[~is_certain].sum() / (count - is_certain.sum())
        was_certain, is_certain = is_certain, priority > threshold
        if np.array_equal(was_certain, is_certain):
            break
    return np.asarray(np.minimum(priority, threshold) / threshold)


def select_systematically(probability: Array, rng: np.random.Generator) -> Mask:
    """Select each entry with its `probability`, by systematic sampling along the first axis."""
    cumulative = probability.cumsum(axis=0) + rng.random(probability.shape[1:])
    return np.asarray((np.diff(np.floor(cumulative), axis=0, prepend=0) > 0) | (probability == 1))
