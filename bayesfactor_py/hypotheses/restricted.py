"""Models whose prior is truncated to a region R: an ordering, or a region of equivalence.

    BF(restricted : unrestricted) = P(R | data) / P(R),    both under the unrestricted model.

Each probability is a proportion of draws or, if too few draws fall on one side, an integral.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, override

import numpy as np

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.estimates.averaged import require_term_analysis
from bayesfactor_py.formatting import format_log
from bayesfactor_py.hypotheses.regions import Region
from bayesfactor_py.models.analysis import Analysis, Draws, Model
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.prior import CoefficientPrior
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches
from bayesfactor_py.numerics.evidence import REPLICATES, Evidence
from bayesfactor_py.numerics.parallel import limit_blas_threads

INSIDE = 0
OUTSIDE = 1
DENOMINATORS = ("unrestricted", "complement", "null")

_TOLERANCE = 0.05  # for the Bayes factor; its two probabilities have much lower tolerances
_MIN_HITS = 4000  # gives a relative error of 1.6%; below this, integration is more accurate
_MIN_USABLE_HITS = 10
_PRIOR_DRAWS_PER_POSTERIOR_DRAW = 4  # prior draws are cheap, so keep their error small
_MIN_ACCEPTANCE_RATE = 0.002  # 10,000 draws then need five million proposals
_MAX_PROPOSALS_PER_BATCH = 50_000


@dataclass(frozen=True, eq=False)
class RestrictedModel(Analysis):
    """One model's prior inside a region (`INSIDE`), and outside it (`OUTSIDE`)."""

    kind: ClassVar[str] = "restricted"

    parent: TermAnalysis
    parent_index: int
    region: Region
    iterations: int
    seed: int

    @property
    @override
    def base_analysis(self) -> TermAnalysis:
        return self.parent

    @override
    def format_label(self, index: int) -> str:
        negation = "not " if index == OUTSIDE else ""
        return f"{self.parent.format_label(self.parent_index)}, {negation}{self.region.text}"

    @override
    def get_model_key(self, index: int) -> Hashable:
        return self.parent.get_model_key(self.parent_index), self.region.text, index

    @override
    def has_same_data(self, other: RestrictedModel) -> bool:
        return self.parent.has_same_data(other.parent)

    @override
    def format_notes(self) -> list[str]:
        if self.region.is_equality:
            return self.parent.format_notes()
        prior = format_log(self._log_prior.log_bf[INSIDE])
        posterior = format_log(self._log_posterior.log_bf[INSIDE])
        probability_note = (
            f"{self.region.text}: prior probability {prior}, posterior probability {posterior}"
        )
        return [*self.parent.format_notes(), probability_note]

    @property
    def probabilities(self) -> Array:
        """The region's prior and posterior probabilities."""
        return np.exp([self._log_prior.log_bf[INSIDE], self._log_posterior.log_bf[INSIDE]])

    @override
    def describe_method(self) -> list[str]:
        return self.parent.describe_method()

    @override
    def get_prior_settings(self) -> dict[str, float]:
        return self.parent.get_prior_settings()

    @override
    def replace_priors(self, **priors: float) -> RestrictedModel:
        return replace(self, parent=self.parent.replace_priors(**priors))

    @override
    def select_sequential_unit(self, unit: str | None) -> RestrictedModel:
        return replace(self, parent=self.parent.select_sequential_unit(unit))

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        return self.parent.get_sequential_steps()

    @override
    def take_first_observations(self, count: int) -> RestrictedModel:
        return replace(self, parent=self.parent.take_first_observations(count))

    @override
    def compute_evidence(
        self,
        indices: Ints,
        integration_options: IntegrationOptions,
        tolerance: Array,
        min_points: Ints,
    ) -> Evidence:
        configured = replace(
            self,
            iterations=max(self.iterations, int(min_points.max())),
            seed=integration_options.seed,
        )
        parent_indices = np.array([self.parent_index])
        # The unrestricted model uses `tolerance` / 20, but at least half its default tolerance.
        parent_tolerance = np.maximum(tolerance[:1] / 20, self.parent.default_tolerance / 2)
        parent_evidence = self.parent.compute_evidence(
            parent_indices, integration_options, parent_tolerance, np.zeros(1, np.intp)
        )
        return configured.evidence_against_parent[indices] - (-parent_evidence)

    @property
    def evidence_against_parent(self) -> Evidence:
        """The evidence for `INSIDE` and `OUTSIDE`, each against the unrestricted model."""
        return self._log_posterior - self._log_prior

    @cached_property
    def _log_prior(self) -> Evidence:
        exact_probability = self.region.exact_prior_probability
        if exact_probability == 0:
            raise BayesFactorError(
                f"{self.region.text!r} has a prior probability of 0 in "
                f"{self.parent.format_label(self.parent_index)!r}. Check that it does not "
                "contradict itself, and that the model has its terms."
            )
        if exact_probability is not None:
            return Evidence.from_exact(
                [math.log(exact_probability), math.log1p(-exact_probability)]
            )
        prior = CoefficientPrior.from_terms(self.parent, self.parent_index, self.region.terms)
        rng = np.random.default_rng([self.seed, 0])
        draw_count = _PRIOR_DRAWS_PER_POSTERIOR_DRAW * self.iterations
        batch_sizes = (
            batch_slice.stop - batch_slice.start
            for batch_slice in iter_batches(draw_count, 4 * len(prior.covariance))
        )
        with limit_blas_threads():
            hits = (
                self.region.contains(prior.sample_coefficients(size, rng)) for size in batch_sizes
            )
            return self._estimate_log_probabilities(
                hits, partial(prior.build_normal_mixture().compute_log_probability, seed=self.seed)
            )

    @cached_property
    def _log_posterior(self) -> Evidence:
        self._log_prior  # noqa: B018 - raises for a zero-probability region before sampling
        rng = np.random.default_rng([self.seed, 1])
        integration_options = IntegrationOptions(tolerance=_TOLERANCE / 3, seed=self.seed)
        integrate_tail = partial(
            self.parent.compute_log_tail_probability,
            self.parent_index,
            self.region.terms,
            integration_options=integration_options,
        )
        with limit_blas_threads():
            draws = self.parent.sample_term_draws(
                self.parent_index, self.iterations, rng, random_effects=False
            )
            return self._estimate_log_probabilities(map(self._is_inside, draws), integrate_tail)

    def _is_inside(self, draws: TermDraws) -> Mask:
        x = np.vstack([draws.coefficients[term][0] for term in self.region.terms])
        return self.region.contains(x / draws.sigma)

    def _estimate_log_probabilities(
        self, hits: Iterable[Mask], integrate_tail: Callable[..., Evidence | None]
    ) -> Evidence:
        """Estimate the log probabilities of `INSIDE` and `OUTSIDE`."""
        is_inside = np.zeros(1, bool) if self.region.is_equality else np.concatenate(list(hits))
        rare_side = OUTSIDE if is_inside.mean() > 0.5 else INSIDE
        is_rare = ~is_inside if rare_side == OUTSIDE else is_inside
        polytope = self.region.build_polytope() if is_rare.sum() < _MIN_HITS else None
        log_tail = (
            None if polytope is None else integrate_tail(polytope, outside=rare_side == OUTSIDE)
        )
        if log_tail is not None:
            log_probability = log_tail
        elif is_rare.sum() >= _MIN_USABLE_HITS:
            log_probability = estimate_log_proportion(is_rare)
        else:
            raise BayesFactorError(
                f"Only {is_rare.sum()} of {len(is_inside):,} draws fall on one side of "
                f"{self.region.text!r}, and for this model or so many levels there is no other way "
                "to find its probability. Raise iterations, or test fewer levels at a time."
            )
        log_probability = replace(log_probability, point_count=np.array([self.iterations]))
        sides = [log_probability, _compute_log_complement(log_probability)]
        return Evidence.concatenate(sides if rare_side == INSIDE else sides[::-1])

    @override
    def sample_posterior(self, index: int, count: int, rng: np.random.Generator) -> Draws:
        probability = math.exp(self._log_posterior.log_bf[index])
        if self.region.is_equality and index == INSIDE:
            raise BayesFactorError(
                "A model with an equality has no draws. Merge those levels, and fit it again."
            )
        if probability < _MIN_ACCEPTANCE_RATE:
            raise BayesFactorError(
                f"The posterior probability of this restriction is {probability:.2g}: too small to "
                "sample it. Use the unrestricted model's posterior."
            )
        accepted = self._sample_by_rejection(index, count, probability, rng)
        return self.parent.build_draws_table(self.parent_index, [], accepted, count, rng)

    def _sample_by_rejection(
        self, index: int, count: int, acceptance_rate: float, rng: np.random.Generator
    ) -> Iterator[TermDraws]:
        """Yield batches of the unrestricted model's draws on side `index`, `count` in total."""
        source_offset = 0
        while count:
            proposal_count = min(
                math.ceil(1.1 * (count + 50) / acceptance_rate),
                max(count, _MAX_PROPOSALS_PER_BATCH),
            )
            last_source = 0
            for draws in self.parent.sample_term_draws(
                self.parent_index, proposal_count, rng, random_effects=True
            ):
                is_accepted = self._is_inside(draws) == (index == INSIDE)
                accepted = draws.take_draws(np.flatnonzero(is_accepted)[:count])
                count -= len(accepted)
                if len(accepted) and accepted.source is not None:
                    last_source = max(last_source, int(accepted.source.max()))
                    accepted = replace(accepted, source=accepted.source + source_offset)
                if len(accepted):
                    yield accepted
            source_offset += last_source + 1


def estimate_log_proportion(hits: Mask | Array) -> Evidence:
    """Estimate the log mean of `hits`, with a batch-means error.

    The batches are consecutive, so the error is valid if adjacent draws share variance parameters.
    """
    block_means = np.array([block.mean() for block in np.array_split(hits, REPLICATES)])
    proportion = hits.mean()
    noise = (block_means / proportion - 1) / math.sqrt(REPLICATES * (REPLICATES - 1))
    return replace(Evidence.from_exact(math.log(proportion)), replicate_deviations=noise[None])


def _compute_log_complement(log_probability: Evidence) -> Evidence:
    """Compute log(1 − p), whose error is that of log p multiplied by −p / (1 − p)."""
    log_complement = np.log1p(-np.exp(log_probability.log_bf))
    odds = np.exp(log_probability.log_bf - log_complement)
    return replace(
        log_probability,
        log_bf=log_complement,
        replicate_deviations=-odds[:, None] * log_probability.replicate_deviations,
        error_bound=odds * log_probability.error_bound,
    )


def restrict_comparison(
    comparison: Comparison, region: Region, against: str, *, iterations: int, seed: int
) -> Comparison:
    """Compare the single model of `comparison`, truncated to `region`, with a denominator.

    `against` is one of `DENOMINATORS`.
    """
    (parent,) = comparison.models
    analysis = RestrictedModel(
        require_term_analysis(parent), parent.model_index, region, iterations, seed
    )
    sides = analysis.evidence_against_parent
    if against == "unrestricted":
        denominator = parent
        evidence = sides[[INSIDE]]
    elif against == "complement":
        denominator = Model(analysis, OUTSIDE)
        evidence = sides[[INSIDE]] - sides[[OUTSIDE]]
    else:
        denominator = comparison.denominator
        evidence = sides[[INSIDE]] - (-comparison.evidence)
    integration_options = replace(comparison.integration_options, tolerance=_TOLERANCE, seed=seed)
    return Comparison((Model(analysis, INSIDE),), denominator, evidence, integration_options)
