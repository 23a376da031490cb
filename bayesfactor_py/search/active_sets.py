"""A batch of regressions that each add or remove one column at a time, by rank-one updates."""

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.search.space import SearchSpace
from bayesfactor_py.search.surrogate import MIN_PIVOT, ModelSurrogate, convert_to_fit

_SPARE_SLOTS = 3  # a model can grow by this much before the arrays are rebuilt
_MAX_VARIANCE_INFLATION = 1e6  # removing a column with more leaves too much rounding error
_MAX_UPDATES = 128  # rebuilding then removes the rounding error, for a tenth of the updates' cost


class ActiveSets:
    """The models `include` (n, terms). Each has k *slots* for its columns, of which some are used.

    Memory and time are proportional to k × terms, so there may be more terms than rows.
    """

    def __init__(self, space: SearchSpace, surrogate: ModelSurrogate, include: Mask) -> None:
        self.space = space
        self.surrogate = surrogate
        self.include = include.copy()
        self._rows = np.arange(len(include))
        self._rebuild()

    @staticmethod
    def estimate_step_cost(include: Mask) -> float:
        """Estimate the nanoseconds of one step of all the models; fitted to timings, within 2×."""
        model_count, term_count = include.shape
        slot_count = int(include.sum(axis=1).max())
        return model_count * (3000 + term_count * (30 + slot_count / 2) + 5 * slot_count**2)

    def _rebuild(self) -> None:
        gram = self.surrogate.gram
        self._update_count = 0
        self._sizes = self.include.sum(axis=1)
        slot_count = min(self._sizes.max() + _SPARE_SLOTS, self.space.term_count)
        self._slots = np.argsort(~self.include, axis=1, kind="stable")[:, :slot_count].copy()
        self._is_used = np.arange(slot_count) < self._sizes[:, None]
        are_used = self._is_used[:, :, None] & self._is_used[:, None]
        matrices = gram[self._slots[:, :, None], self._slots[:, None]]
        self._inverse = np.linalg.inv(np.where(are_used, matrices, np.eye(slot_count))) * are_used
        self._borders = borders = gram[self._slots]  # (n, k, terms + 1)
        solved = self._inverse @ borders
        self._coefficients = solved[..., -1].copy()
        # Each column's residual sum of squares, and its residual product with the response.
        self._squares = gram.diagonal() - np.einsum("nkt,nkt->nt", borders, solved)
        self._products = gram[-1] - np.vecmat(self._coefficients, borders)

    def compute_flip_log_odds(self) -> Array:
        """Return the log posterior odds (n, terms) of each term's flip."""
        squares, unexplained = self._squares[:, :-1], self._squares[:, -1:]
        change = -(self._products[:, :-1] ** 2) / np.maximum(squares, MIN_PIVOT)
        rows, slots = self._is_used.nonzero()
        terms = self._slots[rows, slots]
        change[rows, terms] = (
            self._coefficients[rows, slots] ** 2 / self._inverse[rows, slots, slots]
        )
        larger = np.minimum(self._sizes + 1, self.space.term_count)
        fits = convert_to_fit(unexplained + change)
        current = self._score_models(self._sizes[:, None], convert_to_fit(unexplained))
        offsets = self.surrogate.offsets
        log_odds = self._score_models(larger[:, None], fits) - current + offsets
        log_odds[squares <= MIN_PIVOT] = -np.inf
        if len(rows):
            smaller = self._score_models(self._sizes[rows] - 1, fits[rows, terms])
            log_odds[rows, terms] = smaller - current[rows, 0] - offsets[terms]
        return log_odds

    def _score_models(self, sizes: Ints, fits: Array) -> Array:
        log_prior = self.space.log_prior_by_size[sizes]
        return self.surrogate.score.compute_log_bf(sizes, fits) + log_prior

    def flip_terms(self, terms: Ints, is_flipped: Mask | bool = True) -> None:
        """Add or remove one term of each model for which `is_flipped`."""
        rows, gram = self._rows, self.surrogate.gram
        is_removed = self.include[rows, terms] & is_flipped
        is_added = ~is_removed & is_flipped
        if self._update_count == _MAX_UPDATES or self._is_used[is_added].all(axis=1).any():
            self._rebuild()
        self._update_count += 1
        own_slot = ((self._slots == terms[:, None]) & self._is_used).argmax(axis=1)
        slot = np.where(is_removed, own_slot, self._is_used.argmin(axis=1))

        # `weights` combine the slots' columns into the part of the term that the others lack.
        added_weights = -np.matvec(self._inverse, self._borders[rows, :, terms])
        weights = np.where(is_removed[:, None], self._inverse[rows, slot], added_weights)
        weights[is_added, slot[is_added]] = 1
        self._slots[is_added, slot[is_added]] = terms[is_added]
        self._borders[is_added, slot[is_added]] = gram[terms[is_added]]
        products = (weights[:, None] @ self._borders)[:, 0]
        pivot = np.where(is_removed, -weights[rows, slot], products[rows, terms])
        reciprocal = 1 / np.where(is_flipped, pivot, np.inf)[:, None]

        self._inverse += (reciprocal * weights)[:, :, None] * weights[:, None]
        self._coefficients += reciprocal * products[:, -1:] * weights
        scaled_products = reciprocal * products
        self._squares -= scaled_products * products
        self._products -= scaled_products * products[:, -1:]

        freed = slot[is_removed]
        self._inverse[is_removed, freed] = self._inverse[is_removed, :, freed] = 0
        self._coefficients[is_removed, freed] = 0
        self._is_used[rows, slot] ^= is_flipped
        self.include[rows, terms] ^= is_flipped
        self._sizes += is_added.astype(np.intp) - is_removed
        if (is_removed & (pivot < -_MAX_VARIANCE_INFLATION)).any():
            self._rebuild()
