"""The posterior of one term model, or of several averaged by posterior model probability."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.comparison.model_priors import ModelPrior
from bayesfactor_py.comparison.term_table import TermTable
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.estimates.estimability import NullSpace
from bayesfactor_py.formula.terms import require_term_index
from bayesfactor_py.models.analysis import Model, group_by_analysis
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.numerics.arrays import Array, Ints, log_sum_exp
from bayesfactor_py.numerics.memory import require_memory
from bayesfactor_py.numerics.parallel import limit_blas_threads

_MAX_CACHED_POSTERIORS = 2  # one for estimates, and one with fewer draws for residuals
_DRAW_COPY_COUNT = 3  # the batches, their concatenation and the derived effects


def require_term_analysis(model: Model) -> TermAnalysis:
    """Return the `TermAnalysis` of `model`, or raise if the model is restricted."""
    if not isinstance(model.analysis, TermAnalysis):
        raise BayesFactorError(
            f"{model.label!r} is a restricted model. Use its posterior(), or the unrestricted one."
        )
    return model.analysis


@dataclass(frozen=True, eq=False)
class AveragedPosterior:
    """Models and their log posterior weights, from which `iterations` draws are sampled."""

    models: Sequence[Model]
    log_weight: Array
    iterations: int
    seed: int
    is_searched: bool = False

    @classmethod
    def from_comparison(
        cls,
        comparison: Comparison,
        *,
        averaged: bool,
        prior: ModelPrior,
        given: str | None,
        iterations: int,
        seed: int,
    ) -> AveragedPosterior:
        """Return the posterior of `comparison`, cached so that follow-up calls reuse its draws."""
        cache_key = (averaged, prior, given, iterations, seed)
        cache = comparison.cache.setdefault("posteriors", [])
        for cached_key, posterior in cache:
            if cached_key == cache_key:
                return posterior
        comparison.require_rows()
        for model in {model.analysis: model for model in comparison.models}.values():
            require_term_analysis(model)
        if averaged and comparison.search is not None:
            summary = comparison.search.get_summary(prior)
            posterior = cls(summary.models, summary.log_weight, iterations, seed, is_searched=True)
        elif averaged:
            require_term_analysis(comparison.denominator)
            space = comparison.model_space.select_for_averaging()
            log_weight = (
                space.compute_log_prior(prior, within=comparison.model_space)
                + space.evidence.log_bf
            )
            posterior = cls(space.models, log_weight, iterations, seed)
        else:
            posterior = cls(
                [comparison.require_single_model("averaged=False")], np.zeros(1), iterations, seed
            )
        if given is not None:
            posterior = posterior.condition_on_term(given)
        cache[:] = [(cache_key, posterior), *cache][:_MAX_CACHED_POSTERIORS]
        return posterior

    @cached_property
    def term_table(self) -> TermTable:
        return TermTable.from_models(self.models)

    @cached_property
    def analyses(self) -> list[TermAnalysis]:
        """The distinct analyses of `models`, in descending order of term count."""
        distinct = map(
            require_term_analysis, {model.analysis: model for model in self.models}.values()
        )
        return sorted(distinct, key=lambda analysis: -len(analysis.terms))

    @cached_property
    def null_space(self) -> NullSpace:
        return NullSpace.from_models(self.models)

    @property
    def caption(self) -> str:
        """A table or plot caption: whether estimates are averaged, and any family's caption."""
        source = "one model" if len(self.models) == 1 else "averaged estimates"
        scope = "searched" if self.is_searched else ""
        return ", ".join(filter(None, [source, scope, self.analyses[0].family.caption]))

    def condition_on_term(self, label: str) -> AveragedPosterior:
        """Return the posterior over only the models that include the term `label`."""
        term_indices = self.term_table.included_term_indices
        terms = [self.term_table.terms[index] for index in term_indices]
        has_term = self.term_table.include[
            :, term_indices[require_term_index(label, terms, "term of these models:")]
        ]
        models = [self.models[row] for row in np.flatnonzero(has_term).tolist()]
        return replace(self, models=models, log_weight=self.log_weight[has_term])

    def create_rng(self, stream_id: int) -> np.random.Generator:
        """Create the generator for `stream_id`, whose draws do not affect other streams."""
        return np.random.default_rng([self.seed, stream_id])

    @cached_property
    def _draw_allocation(self) -> tuple[Ints, Ints]:
        """The indices of the sampled models and their draw counts, by systematic sampling.

        The models are sorted canonically first, so the allocation is invariant to their order.
        """
        sorted_include = self.term_table.include[:, np.argsort(self.term_table.labels)]
        order = np.lexsort([np.zeros(len(sorted_include)), *sorted_include.T])
        cumulative = np.exp(self.log_weight - log_sum_exp(self.log_weight))[order].cumsum()
        quantiles = (np.arange(self.iterations) + self.create_rng(0).random()) / self.iterations
        counts = np.bincount(np.searchsorted(cumulative[:-1], quantiles), minlength=len(order))
        return order[counts > 0], counts[counts > 0]

    def iter_draw_batches(
        self, *, random_effects: bool
    ) -> Iterator[tuple[TermAnalysis, TermDraws]]:
        """Yield all the draws in batches, grouped by analysis."""
        model_indices, counts = self._draw_allocation
        models = [self.models[index] for index in model_indices.tolist()]
        rng = self.create_rng(1)
        with limit_blas_threads():
            for _, member_indices, analysis_indices in group_by_analysis(models):
                analysis = require_term_analysis(models[member_indices[0]])
                for draws in analysis.sample_models(
                    analysis_indices, counts[member_indices], rng, random_effects=random_effects
                ):
                    yield analysis, draws

    @cached_property
    def fixed_draws(self) -> dict[TermAnalysis, TermDraws]:
        """Each analysis's draws, without the random effects."""
        analysis = self.analyses[0]
        fixed_terms = [t for t in range(len(analysis.terms)) if not analysis.is_random(t)]
        self.check_memory(sum(analysis.build_term_effects(term).cell_count for term in fixed_terms))
        return concatenate_draw_batches(self.iter_draw_batches(random_effects=False))

    @cached_property
    def mean_draw(self) -> TermDraws:
        """The mean of every parameter but the g's, for the models of one analysis."""
        intercept, sigma = np.zeros((2, 1))
        parameters: dict[str, Array] = {}
        means: dict[int, Array] = {}
        covariances: dict[tuple[int, ...], Array] = {}
        for _, draws in self.iter_draw_batches(random_effects=True):
            intercept += draws.intercept.sum() / self.iterations
            sigma += draws.sigma.sum() / self.iterations
            for name, values in draws.parameters.items():
                contribution = values.sum(keepdims=True) / self.iterations
                parameters[name] = parameters.get(name, 0) + contribution
            for term, values in draws.coefficients.items():
                contribution = values.sum(axis=2, keepdims=True) / self.iterations
                means[term] = means.get(term, 0) + contribution
            if () in draws.covariances:
                contribution = draws.covariances[()].sum(axis=3, keepdims=True) / self.iterations
                covariances[()] = covariances.get((), 0) + contribution
        return TermDraws(intercept, sigma, means, parameters=parameters, covariances=covariances)

    def check_memory(self, quantity_count: float) -> None:
        require_memory(
            _DRAW_COPY_COUNT * (quantity_count + 1) * self.iterations,
            f"{self.iterations:,} draws of {quantity_count:,.0f} quantities",
            "Ask for fewer at a time, or use fewer iterations.",
        )


def concatenate_draw_batches(
    batches: Iterator[tuple[TermAnalysis, TermDraws]],
) -> dict[TermAnalysis, TermDraws]:
    """Concatenate the batches of draws of each analysis."""
    grouped_batches: dict[TermAnalysis, list[TermDraws]] = {}
    for analysis, draws in batches:
        grouped_batches.setdefault(analysis, []).append(draws)
    return {
        analysis: TermDraws.concatenate(analysis_batches)
        for analysis, analysis_batches in grouped_batches.items()
    }
