"""Route each model of an analysis to a sampler, and keep the samplers for its posterior draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched

import numpy as np

from bayesfactor_py.models.families.generalised import GeneralisedFamily, Observations
from bayesfactor_py.models.families.scaled_ordinal import ScaledOrdinal
from bayesfactor_py.models.glmm.evidence import estimate_evidence
from bayesfactor_py.models.glmm.fixed_evidence import estimate_fixed_evidence
from bayesfactor_py.models.glmm.fixed_models import FixedModels
from bayesfactor_py.models.glmm.fixed_sampler import FixedSampler
from bayesfactor_py.models.glmm.nested_sampler import NestedSampler
from bayesfactor_py.models.glmm.parameterisation import TermParameterisation
from bayesfactor_py.models.glmm.resampling import iter_nested_draws, sample_fixed_draws
from bayesfactor_py.models.glmm.tuning import tune_sampler
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.routes import Route
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.parallel import run_tasks

_NESTED_BATCH_SIZE = 32  # models whose samplers are in memory at once; also the cache's size
_FIXED_BATCH_SIZE = 128  # amortises the setup of a batch, and leaves several for the workers
_MAX_UNUSED_TERMS = 24  # more cost each model as much as the setup of another batch

type TunedModel = tuple[TermParameterisation, NestedSampler]


@dataclass(frozen=True, eq=False)
class GlmmEngine:
    """The models of `analysis`, whose cells are the rows of `observations`."""

    analysis: TermAnalysis
    family: GeneralisedFamily
    observations: Observations
    _tuned_models: dict[int, TunedModel] = field(default_factory=dict)

    @cached_property
    def has_closed_form(self) -> Mask:
        """Whether each model has no terms and no latent scales."""
        has_terms = self.analysis.models.include.any(axis=1)
        return np.asarray(~(has_terms | isinstance(self.family, ScaledOrdinal)))

    @cached_property
    def _is_random(self) -> Mask:
        return np.array([*map(self.analysis.is_random, range(len(self.analysis.terms)))], bool)

    @cached_property
    def is_fixed(self) -> Mask:
        """Whether each model has fixed terms and nothing else."""
        analysis = self.analysis
        has_random_terms = analysis.models.include[:, self._is_random].any(axis=1)
        is_shaped = isinstance(self.family, ScaledOrdinal) or bool(analysis.prior_transform.blocks)
        return np.asarray(~(has_random_terms | self.has_closed_form | is_shaped))

    @cached_property
    def log_scale(self) -> Array:
        """Each term's prior scale, on the scale of the link."""
        return np.log(self.family.scale * self.analysis.scales.in_row_units)

    # Samplers

    def build_fixed_sampler(self, indices: Ints) -> FixedSampler:
        include = self.analysis.models.include[indices]
        models = FixedModels.from_analysis(self.analysis, include, self.family, self.observations)
        return FixedSampler.from_models(models, self.log_scale[models.g_terms])

    def _iter_fixed_batches(self, indices: Ints) -> Iterator[Ints]:
        """Yield positions in `indices` of fixed models, in batches whose terms overlap."""
        pending = np.flatnonzero(self.is_fixed[indices])
        while len(pending):
            include = self.analysis.models.include[indices[pending[:_FIXED_BATCH_SIZE]]]
            term_counts = np.logical_or.accumulate(include).sum(axis=1)
            size = np.count_nonzero(term_counts <= include.sum(axis=1).max() + _MAX_UNUSED_TERMS)
            yield pending[:size]
            pending = pending[size:]

    def tune_models(self, indices: Sequence[int], options: IntegrationOptions) -> list[TunedModel]:
        """Return each model's parameterisation and sampler, which are tuned on first use."""
        cache = self._tuned_models
        missing = [index for index in dict.fromkeys(indices) if index not in cache]
        templates = {index: self._find_template(index) for index in missing}
        first = [index for index in dict.fromkeys(templates.values()) if index not in cache]
        self._tune_batch(first, [None] * len(first), options)
        others = [index for index in missing if index not in cache]
        self._tune_batch(others, [cache[templates[index]] for index in others], options)
        tuned_models = [cache[index] for index in indices]
        for index in [*cache][: max(len(cache) - 2 * _NESTED_BATCH_SIZE, 0)]:
            del cache[index]
        return tuned_models

    def _find_template(self, index: int) -> int:
        """Return the smallest model that has the random terms of model `index`, if it has any."""
        include = self.analysis.models.include
        random_terms = include[:, self._is_random]
        if not random_terms[index].any():
            return index
        candidates = np.flatnonzero((random_terms == random_terms[index]).all(axis=1))
        return int(candidates[include[candidates].sum(axis=1).argmin()])

    def _tune_batch(
        self,
        indices: list[int],
        templates: Sequence[TunedModel | None],
        options: IntegrationOptions,
    ) -> None:
        parameterisations = [
            TermParameterisation.from_analysis(self.analysis, index, self.family, self.observations)
            for index in indices
        ]
        tasks = [
            (own.model, template[1] if template and template[0].sign == own.sign else None)
            for own, template in zip(parameterisations, templates, strict=True)
        ]
        samplers = run_tasks(tune_sampler, tasks, n_jobs=options.n_jobs)
        tuned_models = zip(parameterisations, samplers, strict=True)
        self._tuned_models.update(zip(indices, tuned_models, strict=True))

    # Evidence

    def compute_evidence(
        self,
        indices: Ints,
        log_scales: Array,
        options: IntegrationOptions,
        tolerance: Array,
        min_points: Ints,
    ) -> Evidence:
        """Return evidence (models, settings), for the terms' `log_scales` (settings, terms)."""
        evidence = Evidence.from_exact(np.zeros((len(indices), len(log_scales))))
        is_pending = ~self.has_closed_form[indices]
        if options.routes is None or Route.FIXED_EFFECTS in options.routes:
            batches = list(self._iter_fixed_batches(indices))
            tasks = [
                (indices[batch], log_scales, options.seed, tolerance[batch], min_points[batch])
                for batch in batches
            ]
            parts = run_tasks(self._estimate_fixed, tasks, n_jobs=options.n_jobs)
            for batch, part in zip(batches, parts, strict=True):
                evidence.assign_rows(batch, part)
                is_pending[batch] = ~np.isfinite(part.error).all(axis=1)
        for batch in _iter_index_batches(is_pending, _NESTED_BATCH_SIZE):
            samplers, scales = self._prepare_samplers(indices[batch], log_scales, options)
            part = estimate_evidence(samplers, scales, tolerance[batch], min_points[batch], options)
            evidence.assign_rows(batch, part)
        return evidence

    def compute_ratios(
        self,
        indices: Ints,
        denominator: int,
        log_scales: Array,
        options: IntegrationOptions,
        min_points: Ints,
    ) -> Evidence:
        """As `compute_evidence`, against the model `denominator`."""
        is_other = indices != denominator
        evidence = Evidence.from_exact(np.zeros((len(indices), len(log_scales))))
        if self.has_closed_form[denominator]:
            tolerance = np.full(len(indices), options.tolerance)
            return self.compute_evidence(indices, log_scales, options, tolerance, min_points)

        # Models with random terms are integrated at the denominator's points.
        is_nested = ~(self.is_fixed | self.has_closed_form)
        is_paired = is_other & is_nested[indices] & is_nested[denominator]
        for batch in _iter_index_batches(is_paired, _NESTED_BATCH_SIZE):
            members = np.r_[indices[batch], denominator]
            samplers, scales = self._prepare_samplers(members, log_scales, options)
            tolerance = np.full(len(members), options.tolerance)
            points = np.r_[min_points[batch], 0]
            part = estimate_evidence(
                samplers, scales, tolerance, points, options, has_denominator=True
            )
            evidence.assign_rows(batch, part[:-1])

        others = np.flatnonzero(is_other & ~is_paired)
        if len(others):
            members = np.r_[indices[others], denominator]
            tolerance = np.full(len(members), options.tolerance / 2)
            points = np.r_[min_points[others], 0]
            part = self.compute_evidence(members, log_scales, options, tolerance, points)
            evidence.assign_rows(others, part[:-1] - part[-1:])
        return evidence

    def _estimate_fixed(
        self, indices: Ints, log_scales: Array, seed: int, tolerance: Array, min_points: Ints
    ) -> Evidence:
        sampler = self.build_fixed_sampler(indices)
        g_scales = log_scales[:, sampler.models.g_terms]
        return estimate_fixed_evidence(sampler, g_scales, tolerance, min_points, seed)

    def _prepare_samplers(
        self, indices: Ints, log_scales: Array, options: IntegrationOptions
    ) -> tuple[list[NestedSampler], list[Array]]:
        """Return each model's sampler, and the log scales (settings, g_count) of its g's."""
        parameterisations, samplers = zip(*self.tune_models(indices.tolist(), options), strict=True)
        return list(samplers), [log_scales[:, part.g_terms] for part in parameterisations]

    # Draws

    def iter_draws(
        self,
        indices: Ints,
        counts: Ints,
        rng: np.random.Generator,
        *,
        random_effects: bool,
        is_for_summary: bool,
    ) -> Iterator[TermDraws]:
        """Yield `counts[i]` draws of each model `indices[i]`, in batches."""
        is_pending = ~self.has_closed_form[indices]
        for count in counts[~is_pending].tolist():
            yield self._sample_null(count, rng)
        for batch in self._iter_fixed_batches(indices):
            sampler = self.build_fixed_sampler(indices[batch])
            log_scale = self.log_scale[sampler.models.g_terms]
            for row, position in enumerate(batch.tolist()):
                draws = sample_fixed_draws(
                    sampler.take_models(np.array([row])),
                    log_scale,
                    int(counts[position]),
                    rng,
                    random_effects=random_effects,
                )
                if draws is not None:
                    is_pending[position] = False
                    yield draws
        for index, count in np.column_stack([indices, counts])[is_pending].tolist():
            ((parameterisation, nested_sampler),) = self.tune_models([index], IntegrationOptions())
            yield from iter_nested_draws(
                parameterisation,
                nested_sampler,
                count,
                rng,
                random_effects=random_effects,
                is_for_summary=is_for_summary,
            )

    def _sample_null(self, count: int, rng: np.random.Generator) -> TermDraws:
        observations, sign = self.family.canonicalise_observations(self.observations)
        draws = self.family.sample_null(observations, count, rng)
        intercept, parameters = self.family.name_parameters(draws, sign)
        return TermDraws(intercept, np.full(count, self.family.scale), {}, parameters=parameters)

    def __getstate__(self) -> dict[str, object]:
        return vars(replace(self, _tuned_models={}))  # a worker needs no other model's sampler


def _iter_index_batches(mask: Mask, size: int) -> Iterator[Ints]:
    return map(np.array, batched(np.flatnonzero(mask), size, strict=False))
