"""Explore terms that have no hierarchy, by tempered Gibbs chains.

The chains' mean is unreliable for the exclusion of an almost certain term, if other terms would
then enter or leave. That probability comes from chains that never have the term, and from their
normalising constant (Ritter and Tanner, 1992).
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import log_expit

from bayesfactor_py.numerics.arrays import (
    Array,
    Ints,
    Mask,
    find_unique_rows,
    iter_batches,
    log_sum_exp,
)
from bayesfactor_py.numerics.evidence import REPLICATES, Evidence
from bayesfactor_py.numerics.parallel import run_tasks
from bayesfactor_py.progress import count_steps
from bayesfactor_py.search.active_sets import ActiveSets
from bayesfactor_py.search.chains import ChainRun, ChainSampler
from bayesfactor_py.search.exploration import (
    Exploration,
    ModelPool,
    average_replicates,
    compute_error_bound,
)
from bayesfactor_py.search.space import SearchSpace
from bayesfactor_py.search.surrogate import ModelSurrogate

_TASK_COUNT = 2  # more would make each step's arrays too short for numpy
_FLOATS_PER_TASK = 2**14  # chains × terms: amortises numpy's overhead, and stays in cache
_MAX_CHAINS_PER_REPLICATE = 16  # more chains would each be too short to reach equilibrium
_ROUND_STEPS = 128  # the first round's length, to which the starting model's size adds
_STEPS_PER_TERM = 4
_BURN_IN_FRACTION = 0.1  # of all the steps so far, and at least the first round
_ROUND_FRACTION = 0.2  # of the steps so far; the search overshoots its tolerance by at most this
# The limit on `ActiveSets.estimate_step_cost` over all steps: about 20 s. It grows if `max_error`
# is under `_LIMITED_ERROR`, since the user then asked for more than the default.
_MAX_ESTIMATED_COST = 2e10
_LIMITED_ERROR = 0.005
_MIN_MODE_GAIN = 3.0  # in log posterior; if a chain finds so much better a mode, all start again
_MIN_SAMPLED_EXCLUSION = 0.01  # the chains may miss the models behind a smaller probability
_MAX_EXCLUSION_ERROR = 0.25  # relative; with more, a few states dominate the mean
_MIN_LOG_EXCLUSION = -500  # the chains clip the odds a little beyond this
_MAX_SUBSTITUTION = 1.0  # the log of the factor that other terms recover when one is removed
_KERNEL_STARTS = 256  # states from which the normalising constant is estimated
_KERNEL_STARTS_IF_EXCLUDED = 4  # for each replicate, without each almost certain term
_RARE_DRAWS = 4  # for each replicate, that represent the models without an almost certain term
# The pool's models for rare regions have this much of their own mass. They then represent a
# region that has no other models, and do not distort the others.
_RARE_LOG_WEIGHT = np.log(1e-4)


@dataclass(frozen=True, eq=False)
class GibbsExplorer:
    """Chains that start near `mode`. Chain i belongs to replicate i modulo `REPLICATES`."""

    space: SearchSpace
    surrogate: ModelSurrogate
    mode: Mask
    rng: np.random.Generator
    n_jobs: int | None

    @property
    def _min_step_count(self) -> int:
        return _ROUND_STEPS + _STEPS_PER_TERM * int(self.mode.sum())

    def explore(self, max_error: float) -> Exploration:
        """Sample until every term's probability is within `max_error`."""
        term_count = self.space.term_count
        sampler, runs = self._run_to_tolerance(max_error)
        log_probability = sampler.estimate_log_probability(runs)
        states = np.concatenate([run.states for run in runs], axis=1)
        log_weights = np.hstack([run.log_weights for run in runs])
        log_weights += np.log(REPLICATES) - log_sum_exp(log_weights.ravel())
        by_step = states.swapaxes(0, 1).reshape(-1, term_count)
        samples = [(by_step, _assign_replicates(log_weights.T.ravel()))]
        starts = self._resample_states(states, log_weights, -(-_KERNEL_STARTS // len(states)))
        log_total, best = self._estimate_log_total(starts, np.ones(term_count, bool))

        certain = np.flatnonzero(
            log_probability.log_bf[term_count:] < np.log(_MIN_SAMPLED_EXCLUSION)
        )
        unreliable = self._find_unreliable_exclusions(certain, log_probability[term_count:], best)
        # Every rare region gets models in the pool: for a term's inclusion, the best with it.
        compute_log_posterior = partial(self.surrogate.compute_log_posterior, self.space)
        added = np.vstack([best, self.space.list_neighbours(best)[~best]])
        log_shares = compute_log_posterior(added) - log_total.log_bf
        samples.append((added, np.repeat(log_shares[:, None] + _RARE_LOG_WEIGHT, REPLICATES, 1)))
        draws = starts[: _RARE_DRAWS * REPLICATES]
        for term in np.setdiff1d(certain, unreliable):
            reduced = draws & (np.arange(term_count) != term)
            log_ratios = compute_log_posterior(reduced) - compute_log_posterior(draws)
            samples.append((reduced, _assign_replicates(log_ratios + _RARE_LOG_WEIGHT)))
        tasks = [
            (replace(self, rng=rng), sampler, starts[:REPLICATES], term)
            for term, rng in zip(unreliable, self.rng.spawn(len(unreliable)), strict=True)
        ]
        parts = run_tasks(GibbsExplorer._exclude_term, tasks, n_jobs=self.n_jobs)
        for term, (log_excluded, models) in zip(unreliable, parts, strict=True):
            log_share = log_excluded - log_total
            np.minimum(log_share.log_bf, np.log(0.5), out=log_share.log_bf)
            log_probability.assign_rows(np.array([term_count + term]), log_share)
            log_rest = Evidence.from_exact(np.log1p(-np.exp(log_share.log_bf)))
            log_probability.assign_rows(np.array([term]), log_rest)
            log_weight = np.full(len(models), log_share.log_bf[0] + _RARE_LOG_WEIGHT)
            samples.append((models, _assign_replicates(log_weight)))
        pool = ModelPool.from_samples(*map(np.vstack, zip(*samples, strict=True)))
        return Exploration(log_probability, log_total, pool)

    def _find_unreliable_exclusions(self, terms: Ints, log_exclusion: Evidence, best: Mask) -> Ints:
        """Return those of the almost certain `terms` whose exclusion needs chains of its own."""
        models = np.vstack([best, self.space.list_neighbours(best)[terms] & best])
        log_odds = ActiveSets(self.space, self.surrogate, models).compute_flip_log_odds()
        log_gains = np.logaddexp(0, log_odds)
        change = log_gains[1:] - log_gains[0]
        change[np.arange(len(terms)), terms] = 0
        evidence = log_exclusion[terms]
        is_reliable = np.isfinite(evidence.log_bf) & (evidence.error < _MAX_EXCLUSION_ERROR)
        is_reliable &= evidence.log_bf > _MIN_LOG_EXCLUSION
        return terms[~is_reliable | (change.sum(axis=1) > _MAX_SUBSTITUTION)]

    def _run_to_tolerance(self, max_error: float) -> tuple[ChainSampler, list[ChainRun]]:
        """Return the tuned sampler, and its rounds after burn-in."""
        term_count = self.space.term_count
        group_size = _FLOATS_PER_TASK * _TASK_COUNT // (REPLICATES * term_count)
        chain_count = REPLICATES * min(max(group_size, 1), _MAX_CHAINS_PER_REPLICATE)
        # Each chain lacks one term of the mode, so that the chains find its substitutes.
        removed = (self.rng.random((chain_count, term_count)) * self.mode).argmax(axis=1)
        state = self.mode & (np.arange(term_count) != removed[:, None])
        sampler = ChainSampler.from_probabilities(self.space, self.surrogate, np.zeros(term_count))
        runs: list[ChainRun] = []
        ends = [0]
        budget = _MAX_ESTIMATED_COST * max(_LIMITED_ERROR / max_error, 1) ** 2
        with count_steps("steps", 2 * self._min_step_count) as counter:
            while True:
                step_count = max(self._min_step_count, int(_ROUND_FRACTION * ends[-1]))
                starts = zip(np.split(state, _TASK_COUNT), self.rng.spawn(_TASK_COUNT), strict=True)
                tasks = [(start, step_count, rng) for start, rng in starts]
                parts = run_tasks(sampler.run_chains, tasks, n_jobs=self.n_jobs)
                runs.append(ChainRun(*map(np.concatenate, zip(*parts, strict=True))))
                ends.append(ends[-1] + step_count)
                state = runs[-1].last_state
                if (mode := self._find_better_mode(state)) is not None:
                    return replace(self, mode=mode)._run_to_tolerance(max_error)
                budget -= step_count * ActiveSets.estimate_step_cost(state)
                if len(runs) == 1:
                    pilot = np.exp(sampler.estimate_log_probability(runs).log_bf[:term_count])
                    sampler = ChainSampler.from_probabilities(self.space, self.surrogate, pilot)
                    continue
                kept = runs[np.searchsorted(ends, _BURN_IN_FRACTION * ends[-1]) :]
                error = compute_error_bound(sampler.estimate_log_probability(kept), term_count)
                if error <= max_error or budget < 0:
                    return sampler, kept
                counter.completed = ends[-1]
                counter.total = int(ends[-1] * (error / max_error) ** 2)

    def _find_better_mode(self, states: Mask) -> Mask | None:
        """Return a mode near the best of `states`, if the chains started at a far worse one."""
        log_posterior = self.surrogate.compute_log_posterior(self.space, states)
        mode, _ = self.surrogate.find_local_mode(self.space, states[log_posterior.argmax()])
        old, new = self.surrogate.compute_log_posterior(self.space, np.array([self.mode, mode]))
        return mode if new > old + _MIN_MODE_GAIN else None

    def _exclude_term(self, sampler: ChainSampler, state: Mask, term: int) -> tuple[Evidence, Mask]:
        """Return the log of the sum over the models without `term`, and draws of those models."""
        is_free = np.arange(self.space.term_count) != term
        sampler = replace(sampler, rates=sampler.rates * is_free)
        burn_in = sampler.run_chains(state & is_free, _ROUND_STEPS // 2, self.rng)
        run = sampler.run_chains(burn_in.last_state, _ROUND_STEPS // 2, self.rng)
        starts = self._resample_states(run.states, run.log_weights, _KERNEL_STARTS_IF_EXCLUDED)
        return self._estimate_log_total(starts, is_free)[0], starts

    def _resample_states(self, states: Mask, log_weights: Array, count: int) -> Mask:
        """Draw `count` states of each chain, in rows that keep the order of the replicates."""
        noise = self.rng.gumbel(size=(count, *log_weights.shape))
        chosen = (log_weights + noise).argmax(axis=2)
        return states[np.arange(len(states)), chosen].reshape(-1, self.space.term_count)

    def _estimate_log_total(self, starts: Mask, is_free: Mask) -> tuple[Evidence, Mask]:
        """Return the log of the sum over the models of the terms `is_free`, and the best model.

        That model's probability is the mean probability with which one Gibbs scan reaches it from
        the posterior draws `starts`.
        """
        distinct, codes = find_unique_rows(starts)
        log_posterior = self.surrogate.compute_log_posterior(self.space, distinct)
        best = distinct[log_posterior.argmax()]
        floats_per_start = starts.shape[1] * (distinct.sum(axis=1).max() + 1)
        log_kernel = np.concatenate(
            [
                self._compute_log_kernel(distinct[batch], best, is_free)
                for batch in iter_batches(len(distinct), floats_per_start)
            ]
        )
        by_replicate = log_kernel[codes].reshape(-1, REPLICATES)
        log_means = log_sum_exp(by_replicate) - np.log(len(by_replicate))
        return Evidence.from_exact(log_posterior.max()) - average_replicates(log_means[None]), best

    def _compute_log_kernel(self, starts: Mask, target: Mask, is_free: Mask) -> Array:
        """Return the log probability that one scan of the terms takes each start to `target`."""
        order = np.argsort(~target, kind="stable")  # a term enters before its substitute leaves
        order = order[is_free[order]]
        sets = ActiveSets(self.space, self.surrogate, starts)
        log_kernel = np.zeros(len(starts))
        is_pending = np.ones((len(starts), len(order)), bool)
        while is_pending.any():
            # Scan up to the next term that differs, since the odds change only with a flip.
            log_odds = sets.compute_flip_log_odds()[:, order]
            differs = (sets.include != target)[:, order] & is_pending
            is_scanned = is_pending & (differs.cumsum(axis=1) - differs == 0)
            log_steps = log_expit(np.where(differs, log_odds, -log_odds))
            log_kernel += np.where(is_scanned, log_steps, 0).sum(axis=1)
            is_pending &= ~is_scanned & np.isfinite(log_kernel)[:, None]
            is_flipped = differs.any(axis=1) & np.isfinite(log_kernel)
            sets.flip_terms(order[differs.argmax(axis=1)], is_flipped)
        return log_kernel


def _assign_replicates(log_weight: Array) -> Array:
    """Return log weights (n, REPLICATES), with draw i in replicate i modulo `REPLICATES` alone."""
    is_own_replicate = np.arange(len(log_weight))[:, None] % REPLICATES == np.arange(REPLICATES)
    return np.where(is_own_replicate, log_weight[:, None], -np.inf)
