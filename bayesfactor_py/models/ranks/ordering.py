"""The sufficient statistic of a rank test: the order of values from two latent normals."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfactor_py.models.one_effect import LikelihoodPeak
from bayesfactor_py.numerics.arrays import Array, Ints, Mask

_PLATEAU_TOLERANCE = 1e-8  # a likelihood this close to its limit is treated as constant


@dataclass(frozen=True, eq=False)
class RankOrdering:
    """Blocks of values, in ascending order. Within a block they may fall in any order.

    A block is a tie, or a run of values from one density, whose internal order is uninformative.

    Attributes
    ----------
    counts : ndarray, shape (blocks, 2)
        The values from each density: the first sample and the second, or positive and negative.
    is_signed : bool
        Whether these are absolute values of N(δ, 1) variables, rather than values of N(±δ/2, 1).
    """

    counts: Ints
    is_signed: bool

    @classmethod
    def from_values(cls, values: Array, in_first: Mask, *, is_signed: bool) -> RankOrdering:
        """Build the blocks from `values`; `in_first` marks those from the first density."""
        distinct, tie_indices = np.unique(values, return_inverse=True)
        counts = np.bincount(2 * tie_indices + ~in_first, minlength=2 * len(distinct)).reshape(
            -1, 2
        )
        is_present = counts > 0
        is_mixed = counts.min(axis=1) > 0
        continues_run = (is_present[1:] == is_present[:-1]).all(axis=1) & ~is_mixed[1:]
        starts = np.flatnonzero(np.r_[True, ~continues_run])
        return cls(np.add.reduceat(counts, starts), is_signed)

    @property
    def lower_bound(self) -> float:
        """The lower bound of the latent values."""
        return 0.0 if self.is_signed else -np.inf

    def compute_latent_means(self, delta: Array) -> Array:
        """Compute the means of the two latent densities, shape (2, δ)."""
        first_mean = delta if self.is_signed else delta / 2
        return np.array([first_mean, -first_mean])

    def compute_null_log_probability(self) -> float:
        """Compute log(probability of the order at δ = 0 / product of the counts' factorials)."""
        block_sizes = self.counts.sum(axis=1)
        total = block_sizes.sum()
        log_permutations = (
            special.gammaln(block_sizes + 1).sum() - special.gammaln(self.counts + 1).sum()
        )
        return float(
            log_permutations - math.lgamma(total + 1) - self.is_signed * total * math.log(2)
        )

    def compute_rank_statistic(self) -> tuple[float, float]:
        """Compute the Mann–Whitney U or the sum of the positive ranks, and its maximum."""
        block_sizes = self.counts.sum(axis=1)
        rank_sum = float(self.counts[:, 0] @ (block_sizes.cumsum() - (block_sizes - 1) / 2))
        first_count, second_count = self.counts.sum(axis=0).tolist()
        if self.is_signed:
            return rank_sum, (first_count + second_count) * (first_count + second_count + 1) / 2
        return rank_sum - first_count * (first_count + 1) / 2, first_count * second_count

    def estimate_peak(self) -> LikelihoodPeak:
        """Estimate δ from the rank statistic, with an approximate standard error."""
        statistic, max_statistic = self.compute_rank_statistic()
        z = float(special.ndtri((statistic + 0.5) / (max_statistic + 1)))  # finite under separation
        first_count, second_count = self.counts.sum(axis=0).tolist()
        if self.is_signed:
            return LikelihoodPeak(
                z / math.sqrt(2), math.sqrt((1 + z * z / 4) / (first_count + second_count))
            )
        return LikelihoodPeak(
            z * math.sqrt(2), math.sqrt((1 + z * z / 4) * (1 / first_count + 1 / second_count))
        )

    def find_plateau_bounds(self) -> tuple[float, float]:
        """Find the δ on each side beyond which the likelihood is flat; ±inf without separation."""
        first_blocks, second_blocks = (np.flatnonzero(column).tolist() for column in self.counts.T)
        totals = self.counts.sum(axis=0)
        if self.is_signed:
            has_plateau = (not len(first_blocks), not len(second_blocks))
            plateau_start = -special.ndtri(_PLATEAU_TOLERANCE / totals.sum())
        else:
            has_plateau = (
                first_blocks[-1] <= second_blocks[0],
                second_blocks[-1] <= first_blocks[0],
            )
            plateau_start = -math.sqrt(2) * special.ndtri(_PLATEAU_TOLERANCE / totals.prod())
        return (
            -plateau_start if has_plateau[0] else -np.inf,
            plateau_start if has_plateau[1] else np.inf,
        )
