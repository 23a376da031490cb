"""Choose how to sum a surrogate posterior, or the prior, over a `SearchSpace`."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import gammaln

from bayesfactor_py.formula.hierarchy import enumerate_hierarchy
from bayesfactor_py.numerics.arrays import Array, Mask, log_sum_exp
from bayesfactor_py.numerics.evidence import REPLICATES, Evidence
from bayesfactor_py.search.beam import order_terms, run_beam
from bayesfactor_py.search.exploration import (
    Exploration,
    ModelPool,
    compute_error_bound,
)
from bayesfactor_py.search.gibbs import GibbsExplorer
from bayesfactor_py.search.space import SearchSpace
from bayesfactor_py.search.surrogate import ModelSurrogate

MAX_LISTED_MODELS = 2**15
"""Up to this many, summing the surrogate over all the models is faster than sampling them."""

_MIN_WIDTH = 512  # a narrower beam would leave some regions of six factors empty in a replicate
_MAX_WIDTH_TERMS = 2**19  # the cap on width × terms, which bounds memory to about 500 MB
_MAX_WIDTH_GROWTH = 8
_WIDTH_MARGIN = 1.3  # on the width that the last error predicts, so that one more run is enough
_PRIOR_WIDTH_TERMS = 2**16  # gives six factors' prior odds to about 1%
# With more terms, a nearly full model is too costly to score, and too heavily penalised to matter.
_MAX_TERMS_FOR_ALL_SIZES = 128


@dataclass(frozen=True, eq=False)
class Explorer:
    """Sums over `space`. If it has at most `max_listed` models, they are exact."""

    space: SearchSpace
    seed: int
    n_jobs: int | None
    max_listed: int = MAX_LISTED_MODELS

    def explore_posterior(
        self, surrogate: ModelSurrogate, start: Mask, max_error: float
    ) -> Exploration:
        """Sum until every term's probability is within `max_error`."""
        space = self.space
        compute_log_posterior = partial(surrogate.compute_log_posterior, space)
        if (include := self._list_models()) is not None:
            return self._sum_exactly(include, compute_log_posterior(include))
        rng = np.random.default_rng(self.seed)
        mode, neighbour_log_posterior = surrogate.find_local_mode(space, start)
        if not space.is_hierarchy:
            return GibbsExplorer(space, surrogate, mode, rng, self.n_jobs).explore(max_error)
        order = order_terms(space, mode, neighbour_log_posterior)
        covers_sizes = space.term_count <= _MAX_TERMS_FOR_ALL_SIZES
        max_width = _MAX_WIDTH_TERMS // space.term_count
        width = _MIN_WIDTH
        while True:
            exploration = run_beam(
                space, compute_log_posterior, order, width, rng, covers_sizes=covers_sizes
            )
            error = compute_error_bound(exploration.log_probability, space.term_count)
            if error <= max_error or width >= max_width:
                return exploration
            growth = min(_WIDTH_MARGIN * (error / max_error) ** 2, _MAX_WIDTH_GROWTH)
            width = min(int(width * growth), max_width)

    def sum_prior(self) -> tuple[Evidence, Evidence]:
        """Return each region's log prior probability, and the log of the sum of all the weights."""
        space = self.space
        if not space.is_hierarchy:
            return _sum_exchangeable_prior(space)

        def compute_log_prior(include: Mask) -> Array:
            return space.log_prior_by_size[include.sum(axis=1)]

        if (include := self._list_models()) is not None:
            prior = self._sum_exactly(include, compute_log_prior(include))
        else:
            order = np.arange(space.term_count)
            width = _PRIOR_WIDTH_TERMS // space.term_count
            rng = np.random.default_rng([self.seed, 1])
            prior = run_beam(space, compute_log_prior, order, width, rng, covers_sizes=True)
        return prior.log_probability, prior.log_total

    def _list_models(self) -> Mask | None:
        space = self.space
        main_effect_count = int(np.count_nonzero(~space.is_margin.any(axis=1)))
        sizes = range(min(main_effect_count, space.max_size) + 1)
        if sum(math.comb(main_effect_count, size) for size in sizes) > self.max_listed:
            return None
        include = enumerate_hierarchy(space.is_margin, space.max_size, self.max_listed)
        return include if len(include) <= self.max_listed else None

    def _sum_exactly(self, include: Mask, log_weight: Array) -> Exploration:
        is_allowed = np.isfinite(log_weight)
        multipliers = np.ones((is_allowed.sum(), REPLICATES))
        pool = ModelPool(include[is_allowed], log_weight[is_allowed], multipliers)
        return Exploration.from_pool(self.space, pool)


def _sum_exchangeable_prior(space: SearchSpace) -> tuple[Evidence, Evidence]:
    """Without a hierarchy, a term's prior probability is the mean fraction of terms in a model."""
    term_count = space.term_count
    size = np.arange(term_count + 1)
    log_count = gammaln(term_count + 1) - gammaln(size + 1) - gammaln(term_count - size + 1)
    log_mass = log_count + space.log_prior_by_size
    log_total = log_sum_exp(log_mass)
    with np.errstate(divide="ignore"):
        log_fractions = np.log(np.array([size, term_count - size]) / term_count)
    log_sides = log_sum_exp(log_mass + log_fractions, axis=1) - log_total
    return Evidence.from_exact(log_sides.repeat(term_count)), Evidence.from_exact(log_total)
