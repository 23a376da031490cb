"""Weighted tempered Gibbs chains (Zanella and Roberts, 2019), and the probabilities they give.

Every step flips one term. A term leaves at a fixed rate, and enters at that rate times its
conditional odds, so it is soon replaced by any near duplicate. A state's weight is the reciprocal
of its total rate, and a term's probability is the weighted mean of its conditional probability.

In equilibrium each term enters as often as it leaves. The imbalance of a run is therefore a control
variate (Dellaportas and Kontoyiannis, 2012). It removes most of the error from the slow random walk
of the model's size.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Mask
from bayesfactor_py.numerics.evidence import REPLICATES, Evidence
from bayesfactor_py.search.active_sets import ActiveSets
from bayesfactor_py.search.exploration import average_replicates
from bayesfactor_py.search.space import SearchSpace
from bayesfactor_py.search.surrogate import ModelSurrogate

_SAMPLES_PER_RUN = 16  # states of each chain that are kept
_MAX_LOG_ODDS = 600  # exp overflows a little above this
_MIN_RATE = 0.1  # of an almost certain term, whose removal is nearly always reversed at once
_RATE_SLOPE = 4  # a term with a probability under 3/4 has the full rate
_MAX_SEPARATE_CONTROLS = 40  # the other terms share one, since each alone flips too seldom
_COVARIANCE_STRIDE = 4  # nearby steps are too similar to improve the controls' coefficients
_MAX_RELATIVE_CONTROL = 0.5  # a larger correction is beyond the linear approximation


class ChainRun(NamedTuple):
    """Weighted sums over the steps of n chains, and some of their states.

    Attributes
    ----------
    sums : ndarray, shape (n, 2 × terms + 1)
        Of the conditional probabilities with each term, and without it; and of 1.
    entries, exits : ndarray, shape (n, terms)
        The expected number of each.
    moments : ndarray, shape (1, controls + 1, terms + 1)
        The products of the controls and 1 with the conditional probabilities and 1.
    states, log_weights : ndarray, shapes (n, samples, terms) and (n, samples)
    last_state : ndarray, shape (n, terms)
    """

    sums: Array
    entries: Array
    exits: Array
    moments: Array
    states: Mask
    log_weights: Array
    last_state: Mask


@dataclass(frozen=True, eq=False)
class ChainSampler:
    """Each term's rate, and the weights (terms, controls) of the terms in each control.

    A term with a rate of 0 stays excluded. No term is in two controls.
    """

    space: SearchSpace
    surrogate: ModelSurrogate
    rates: Array
    controls: Array

    @classmethod
    def from_probabilities(
        cls, space: SearchSpace, surrogate: ModelSurrogate, probability: Array
    ) -> ChainSampler:
        """Tune the sampler to a pilot estimate of the `probability` of each term."""
        exclusion = np.maximum(1 - probability, 0)
        ranked = np.argsort(-probability * exclusion, kind="stable")
        separate = np.arange(space.term_count)[:, None] == ranked[:_MAX_SEPARATE_CONTROLS]
        controls = np.column_stack([separate, exclusion * ~separate.any(axis=1)])
        return cls(space, surrogate, np.clip(_RATE_SLOPE * exclusion, _MIN_RATE, 1), controls)

    def run_chains(self, start: Mask, step_count: int, rng: np.random.Generator) -> ChainRun:
        """Run a chain from each row of `start` (n, terms)."""
        sets = ActiveSets(self.space, self.surrogate, start)
        chain_count, term_count = start.shape
        excluded = np.flatnonzero(self.rates == 0)
        with_term, without_term, flips, occupancy = np.zeros((4, *start.shape))
        total = np.zeros(chain_count)
        moments = np.zeros((self.controls.shape[1] + 1, term_count + 1))
        states = np.zeros((chain_count, _SAMPLES_PER_RUN, term_count), bool)
        log_weights = np.full(states.shape[:2], -np.inf)
        for step in range(step_count):
            include = sets.include
            log_odds = sets.compute_flip_log_odds()
            log_odds[:, excluded] = -np.inf
            flip_rates, shift = self._compute_flip_rates(log_odds, include)
            cumulative = flip_rates.cumsum(axis=1)
            log_weight = -shift - np.log(cumulative[:, -1])
            weight = np.exp(log_weight)[:, None]

            odds = np.exp(np.minimum(log_odds, _MAX_LOG_ODDS, out=log_odds), out=log_odds)
            unflipped = weight / (1 + odds)
            flipped = odds * unflipped
            conditional = np.where(include, unflipped, flipped)
            with_term += conditional
            without_term += np.where(include, flipped, unflipped)
            total += weight[:, 0]
            flips += flip_rates / cumulative[:, -1:]
            np.add(occupancy, weight, out=occupancy, where=include)
            if step % _COVARIANCE_STRIDE == 0:
                controls = np.column_stack([include @ self.controls, np.ones(chain_count)])
                moments += controls.T @ np.hstack([conditional, weight])

            # One state of each stretch of steps is kept, with the stretch's weight.
            sample = step * _SAMPLES_PER_RUN // step_count
            log_weights[:, sample] = np.logaddexp(log_weights[:, sample], log_weight)
            is_kept = rng.random(chain_count) < np.exp(log_weight - log_weights[:, sample])
            states[is_kept, sample] = include[is_kept]
            threshold = (1 - rng.random(chain_count)) * cumulative[:, -1]
            sets.flip_terms((cumulative >= threshold[:, None]).argmax(axis=1))
        sums = np.column_stack([with_term, without_term, total])
        exits = self.rates * occupancy
        return ChainRun(
            sums, flips - exits, exits, moments[None], states, log_weights, sets.include
        )

    def _compute_flip_rates(self, log_odds: Array, include: Mask) -> tuple[Array, Array]:
        """Return the rates (n, terms) divided by exp(shift), and that shift (n,)."""
        log_rates = np.where(include, 0, log_odds)
        shift = np.maximum(log_rates.max(axis=1), -_MAX_LOG_ODDS)
        log_rates -= shift[:, None]
        return self.rates * np.exp(log_rates, out=log_rates), shift

    def estimate_log_probability(self, runs: list[ChainRun]) -> Evidence:
        """Return each region's. Chain i belongs to replicate i modulo `REPLICATES`."""
        sums, entries, exits = (
            np.sum(parts, axis=0).reshape(-1, REPLICATES, parts[0].shape[1]).sum(axis=0)
            for parts in zip(*((run.sums, run.entries, run.exits) for run in runs), strict=True)
        )
        moments = np.concatenate([run.moments for run in runs]).sum(axis=0)
        moments /= moments[-1, -1]
        covariance = moments[:-1, :-1] - np.outer(moments[:-1, -1], moments[-1, :-1])
        # The controls' flips are disjoint, so the optimal coefficients need no linear solve.
        flip_rate = (entries + exits).sum(axis=0) @ self.controls**2 / (2 * sums[:, -1].sum())
        imbalance = (entries - exits) @ self.controls
        change = (imbalance / np.where(flip_rate > 0, flip_rate, np.inf)) @ covariance
        smaller_side = np.minimum(*np.split(sums[:, :-1], 2, axis=1))
        change *= (np.abs(change) <= _MAX_RELATIVE_CONTROL * smaller_side).all(axis=0)
        sums[:, :-1] += np.hstack([change, -change])
        with np.errstate(divide="ignore"):
            log_mass = average_replicates(np.log(sums.T))
        return log_mass[:-1] - log_mass[-1:]
