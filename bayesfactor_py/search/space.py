"""The models that a search ranges over, and the regions whose mass it estimates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches

_REGIONS_PER_BATCH = 8  # fewer would spend most of the time on the sums over the batches
_LOG_RANGE = 500  # within it, weights can be summed in float64 after one common shift


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """Every set of the tested terms that respects marginality. Margins precede their terms.

    A *region* is one side of a term's inclusion odds. The regions are, for every term in turn: the
    models with it, and those without it; then, in a hierarchy, the two sides of its matched models.

    Attributes
    ----------
    is_margin : ndarray, shape (terms, terms)
        As from `compute_margin_matrix`.
    log_prior_by_size : ndarray, shape (terms + 1,)
        The log prior weight of one model with that many terms; −inf if it has too few rows.
    """

    is_margin: Mask
    log_prior_by_size: Array

    @property
    def term_count(self) -> int:
        return len(self.is_margin)

    @cached_property
    def is_hierarchy(self) -> bool:
        return bool(self.is_margin.any())

    @cached_property
    def max_size(self) -> int:
        return int(np.isfinite(self.log_prior_by_size).sum()) - 1

    def find_regions(self, include: Mask, is_pending: Mask | bool = False) -> Mask:
        """Return whether each model (m, terms) is in each region, shape (m, regions).

        With terms that are not yet decided, `is_pending`, return whether it can still enter it.
        """
        if not self.is_hierarchy:
            return np.hstack([include | is_pending, ~include])
        margins = self.is_margin.astype(np.float32)
        is_possible = include | is_pending
        is_eligible = ~is_possible @ margins.T == 0
        has_interaction = include @ margins > 0
        has_term = is_possible & is_eligible
        return np.hstack([has_term, ~include, has_term & ~has_interaction, is_eligible & ~include])

    def list_neighbours(self, model: Mask) -> Mask:
        """Add each term to `model` with its margins, or remove it with its interactions."""
        identity = np.eye(self.term_count, dtype=bool)
        added = model | identity | self.is_margin
        removed = model & ~identity & ~self.is_margin.T
        return np.where(model[:, None], removed, added)


@dataclass(frozen=True, eq=False)
class RegionWeights:
    """Models with finite `log_weight` (m,), and the regions (m, regions) that each is in.

    The regions' masses may differ by thousands of log units. So the regions are summed in tiers of
    similar mass, each by one matrix product.
    """

    log_weight: Array
    membership: Mask

    @cached_property
    def _by_region(self) -> Mask:
        """`membership` transposed, so that each region's models are contiguous."""
        return np.ascontiguousarray(self.membership.T)

    @cached_property
    def best_model_indices(self) -> Ints:
        """The index of each region's model with the largest weight; arbitrary if it is empty."""
        order = np.argsort(-self.log_weight, kind="stable")
        return order[self._by_region.take(order, axis=1).argmax(axis=1)]

    def _iter_tiers(self) -> Iterator[tuple[Ints, float, Array]]:
        """Yield some regions, a shift, and each model's weight divided by exp(shift)."""
        pending = np.flatnonzero(self._by_region.any(axis=1))
        while len(pending):
            log_maximum = self.log_weight[self.best_model_indices[pending]]
            shift = log_maximum.max()
            is_in_tier = log_maximum > shift - _LOG_RANGE
            weight = np.exp(np.minimum(self.log_weight - shift, 0))
            for batch in iter_batches(
                int(is_in_tier.sum()), len(weight), preferred_size=_REGIONS_PER_BATCH
            ):
                yield pending[is_in_tier][batch], shift, weight
            pending = pending[~is_in_tier]

    def compute_log_sums(self, multipliers: Array) -> Array:
        """Return each region's log Σ weight × multiplier (regions, k), for `multipliers` (m, k)."""
        log_sums = np.full((self.membership.shape[1], multipliers.shape[1]), -np.inf)
        for regions, shift, weight in self._iter_tiers():
            sums = (self._by_region[regions] * weight) @ multipliers
            with np.errstate(divide="ignore"):
                log_sums[regions] = np.log(sums) + shift
        return log_sums

    def compute_priorities(self, importance: Array) -> Array:
        """Return the sum (m,) of each model's shares of its regions, times their `importance`."""
        priority = np.zeros(len(self.log_weight))
        for regions, _, weight in self._iter_tiers():
            membership = self._by_region[regions].astype(float)
            priority += weight * (importance[regions] / (membership @ weight) @ membership)
        return priority
