"""Evidence and draws for linear models with normal errors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Self, override

import numpy as np
from scipy import linalg

from bayesfactor_py.design.cells import StandardisedColumns, standardise_columns
from bayesfactor_py.design.coding import build_sum_to_zero_basis
from bayesfactor_py.models.covariance.structure import CovarianceStructure
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.linear import cost
from bayesfactor_py.models.linear.conditionals import build_contrast_mixture
from bayesfactor_py.models.linear.dispatch import compute_evidence, compute_response_evidence
from bayesfactor_py.models.linear.engine import LinearEngine
from bayesfactor_py.models.linear.layout import build_layout
from bayesfactor_py.models.linear.sampler import (
    LinearDraws,
    sample_g,
    sample_models,
    sample_posterior,
)
from bayesfactor_py.models.linear.scale_curves import compute_evidence_curve
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.prior import map_columns_to_terms
from bayesfactor_py.numerics.arrays import BATCH_FLOATS, Array, Ints, Mask
from bayesfactor_py.numerics.codes import find_representatives
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.polytope import Polytope

_MAX_COUNT_TABLE_SIZE = 1e7  # units × cells, above which the search for balanced steps is skipped
_MIN_BALANCED_STEPS = 8  # fewer are too few to plot a curve
# A sampler's setup costs as much as 1,000 draws, so models with few draws are set up in batches.
_MAX_BATCHED_DRAWS = 128
_MIN_BATCHED_MODELS = 8
_TYPICAL_DRAWS = 8
_SETUP_FLOATS_PER_MODEL = 2**12  # a model's modes and slices


def _iter_model_batches(engine: LinearEngine, include: Mask) -> Iterator[slice]:
    """Yield slices of the models (m, terms) whose draws fit in one batch.

    With no groupings, a batch's matrices cover only its own terms, which may be few of very many.
    """
    column_counts = engine.layout.column_counts
    floats_per_draw = engine.likelihood.grouped.floats_per_point + int(column_counts.sum())
    start = 0
    while start < len(include):
        candidates = include[start : start + BATCH_FLOATS // _SETUP_FLOATS_PER_MODEL]
        fractions = np.logical_or.accumulate(candidates) @ column_counts / column_counts.sum()
        scale = np.ones(len(candidates)) if engine.layout.nested else fractions**2
        floats = floats_per_draw * scale * _TYPICAL_DRAWS * np.arange(1, len(candidates) + 1)
        size = max(int(np.count_nonzero(floats <= BATCH_FLOATS)), 1)
        yield slice(start, start + size)
        start += size


class LinearAnalysis(TermAnalysis):
    """y = μ + σ(Σ Xₖθₖ + ε). Its engines work on the standardised response."""

    kind: ClassVar[str] = "BFlinearModel, JZS"

    @cached_property
    def standardised_response(self) -> StandardisedColumns:
        return standardise_columns(self.data.response, self.cells.row_precisions)

    @cached_property
    def log_scale(self) -> Array:
        return np.log(self.scales.in_row_units)

    @cached_property
    def engine(self) -> LinearEngine:
        return LinearEngine(
            build_layout(self.cells, self.terms, self.scales.shares_g),
            self.standardised_response.values,
            log_scale=self.log_scale,
        )

    @cached_property
    def engine_include(self) -> Mask:
        """The terms of each model that `engine` integrates."""
        return self.models.include

    @cached_property
    def _posterior_engine(self) -> LinearEngine:
        """`engine`, or one without sum-to-zero groupings, which the sampler cannot invert."""
        if not any(grouping.sums_to_zero for grouping in self.engine.layout.nested):
            return self.engine
        layout = build_layout(self.cells, self.terms, self.scales.shares_g, allow_constraints=False)
        return LinearEngine(layout, self.standardised_response.values, log_scale=self.log_scale)

    @override
    def compute_evidence(
        self,
        indices: Ints,
        integration_options: IntegrationOptions,
        tolerance: Array,
        min_points: Ints,
    ) -> Evidence:
        if not self.terms:
            return Evidence.from_exact(np.zeros(len(indices)))
        include = self.engine_include[indices]
        return compute_evidence(
            self.engine, include, self.log_scale[None], integration_options, tolerance, min_points
        )

    @override
    def compute_evidence_under_priors(
        self,
        settings: Sequence[dict[str, float]],
        indices: Ints,
        integration_options: IntegrationOptions,
        tolerance: Array,
    ) -> list[Evidence]:
        if not self.terms:
            return super().compute_evidence_under_priors(
                settings, indices, integration_options, tolerance
            )
        log_scales = np.log(
            [self.scales.with_arguments(setting).in_row_units for setting in settings]
        )
        include = self.engine_include[indices]
        return compute_evidence_curve(
            self.engine, include, log_scales, integration_options, tolerance
        )

    @override
    def replace_models(self, include: Mask) -> Self:
        other = super().replace_models(include)
        # Under any other covariance, the engine's columns may depend on the set of models.
        if self.terms and self.covariance == CovarianceStructure():
            vars(other)["engine"] = self.engine
        return other

    # Draws

    @override
    def sample_term_draws(
        self, index: int, count: int, rng: np.random.Generator, *, random_effects: bool
    ) -> Iterator[TermDraws]:
        samples = sample_posterior(
            self._posterior_engine,
            self.engine_include[index],
            self.log_scale,
            count,
            rng,
            include_groupings=random_effects or self._has_fixed_grouping,
            engine_for_g=self.engine,
        )
        return (self.convert_draws(draws, rng, random_effects=random_effects) for draws in samples)

    @override
    def sample_models(
        self, indices: Ints, counts: Ints, rng: np.random.Generator, *, random_effects: bool
    ) -> Iterator[TermDraws]:
        include = self.engine_include[indices]
        is_batched = (counts <= _MAX_BATCHED_DRAWS) & include.any(axis=1)
        has_surrogate = self.engine.get_surrogate() is not None
        if is_batched.sum() < _MIN_BATCHED_MODELS or has_surrogate:
            is_batched[:] = False
        is_separate = ~is_batched
        yield from super().sample_models(
            indices[is_separate], counts[is_separate], rng, random_effects=random_effects
        )
        batched = np.flatnonzero(is_batched)
        if not len(batched):
            return
        batched = batched[counts[batched].argsort(kind="stable")]  # a batch has one pool size
        engine = self._posterior_engine
        for batch_slice in _iter_model_batches(engine, include[batched]):
            draws = sample_models(
                engine,
                include[batched[batch_slice]],
                counts[batched[batch_slice]],
                self.log_scale,
                rng,
                include_groupings=random_effects or self._has_fixed_grouping,
            )
            converted = self.convert_draws(draws, rng, random_effects=random_effects)
            has_term = self.models.include[indices[batched[batch_slice]]].T.repeat(
                counts[batched[batch_slice]], axis=1
            )
            yield replace(
                converted,
                g={t: g * has_term[t] for t, g in converted.g.items() if self.is_random(t)},
            )

    @cached_property
    def _has_fixed_grouping(self) -> bool:
        return any(grouping.sums_to_zero for grouping in self._posterior_engine.layout.nested)

    def convert_draws(
        self, draws: LinearDraws, rng: np.random.Generator, *, random_effects: bool
    ) -> TermDraws:
        """Convert the engine's draws, and add each g if `random_effects` is true."""
        converted = self.convert_coefficients(draws, random_effects=random_effects)
        if not random_effects:
            return converted
        g = sample_g(self._posterior_engine, draws, self.log_scale, rng)
        g_of_term = self._posterior_engine.layout.g_of_term
        return replace(converted, g={term: g[g_of_term[term]] for term in converted.coefficients})

    def convert_coefficients(self, draws: LinearDraws, *, random_effects: bool) -> TermDraws:
        """Convert σ and the coefficients to the response's units."""
        _, mean, response_sd = self.standardised_response
        return TermDraws(
            intercept=mean + response_sd * draws.intercept,
            sigma=response_sd * np.sqrt(draws.sig2),
            coefficients={
                term: response_sd * self._get_group_sds(term) * self._recode_by_group(term, values)
                for term, values in draws.coefficients.items()
                if random_effects or not self.is_random(term)
            },
            parameters={"sig2": draws.sig2 * response_sd * response_sd},
            source=draws.source,
        )

    def _get_group_sds(self, term_index: int) -> Array | float:
        """Return the relative SDs (groups, 1, 1) by which a term's columns were multiplied."""
        unit = tuple(sorted(self.cells.random.intersection(self.terms[term_index])))
        if unit not in self.cells.unit_sds:
            return 1.0
        group_cells = find_representatives(*self.cells.get_group_codes(unit))
        return self.cells.unit_sds[unit][group_cells, None, None]

    def _recode_by_group(self, term_index: int, values: Array) -> Array:
        """Convert a term's coefficients from the layout's coding to that of `TermDraws`."""
        is_dense = term_index in self._posterior_engine.layout.dense_term
        if is_dense != self.is_random(term_index):
            return values
        if not is_dense:  # a fixed factor with many levels, coded by indicators
            return (build_sum_to_zero_basis(len(values)).T @ values[:, 0])[None]
        # A small random term has a column for every level of its random factors.
        effects = self.build_term_effects(term_index)
        sizes = {name: len(self.cells.factors[name].levels) for name in effects.groups}
        for coding in effects.codings:
            sizes[next(reversed(coding.levels))] = coding.matrix.shape[1]
        is_nested = {
            name: name in self.data.nested_in and name not in effects.groups for name in sizes
        }
        axes = sorted(sizes, key=lambda name: (not is_nested[name], effects.term.index(name)))
        by_factor = values.reshape(*(sizes[name] for name in axes), -1)
        group_axes = [axes.index(name) for name in effects.groups]
        groups_first = np.moveaxis(by_factor, group_axes, range(len(group_axes)))
        observed = groups_first[tuple(effects.groups.values())]
        return observed.reshape(effects.group_count, effects.coefficient_count, -1)

    @override
    def compute_log_tail_probability(
        self,
        index: int,
        terms: list[int],
        region: Polytope,
        *,
        outside: bool,
        integration_options: IntegrationOptions,
    ) -> Evidence | None:
        engine = self._posterior_engine
        if not np.isin(terms, engine.layout.dense_term).all():
            return None
        include = self.engine_include[[index]]
        likelihood = engine.build_batch(include, self.log_scale).drop_unused_columns().likelihood
        # Project onto the directions that `region` bounds, which may be one of hundreds.
        basis = linalg.orth(region.matrix.T)
        row_terms = map_columns_to_terms(self, terms)
        weights = basis.T @ self.prior_transform.build_matrix(row_terms, likelihood.dense_term)
        batch = self.engine.build_batch(include, self.log_scale).drop_unused_columns()
        mixture = build_contrast_mixture(batch, likelihood, weights, integration_options.seed)
        projected_region = Polytope(region.matrix @ basis, region.bounds)
        return mixture.compute_log_probability(
            projected_region, outside=outside, seed=integration_options.seed
        )

    # Other responses, and fewer rows

    @override
    def replace_response(self, response: Array) -> Self:
        other = super().replace_response(response)
        if self.covariance == CovarianceStructure():
            vars(other)["engine"] = self.engine.with_response(
                other.standardised_response.values, other.log_scale
            )
        return other

    @override
    def can_batch_responses(self, integration_options: IntegrationOptions) -> bool:
        if self.covariance != CovarianceStructure():
            return False
        engine = self.engine
        has_fast_path = engine.strata is not None or cost.is_pooling_worthwhile(
            engine.layout, integration_options.tolerance
        )
        return integration_options.method == "auto" and has_fast_path

    @override
    def compute_response_evidence(
        self, responses: Array, integration_options: IntegrationOptions, tolerance: Array
    ) -> tuple[Evidence, dict[int, str]]:
        if not self.can_batch_responses(integration_options):
            return super().compute_response_evidence(responses, integration_options, tolerance)
        log_scale = np.log(self.scales.specified * self.compute_effect_units(responses))
        standardised = standardise_columns(responses, self.cells.row_precisions).values
        batched_evidence = compute_response_evidence(
            self.engine,
            self.models.include,
            standardised,
            log_scale,
            integration_options,
            tolerance,
        )
        is_unresolved = ~np.isfinite(batched_evidence.error).all(axis=1)
        if not is_unresolved.any():
            return batched_evidence, {}
        unresolved = np.flatnonzero(is_unresolved)
        separate_evidence, failures = super().compute_response_evidence(
            responses[:, unresolved], integration_options, tolerance
        )
        evidence = Evidence.gather(
            [batched_evidence[~is_unresolved], separate_evidence],
            [np.flatnonzero(~is_unresolved), unresolved],
        )
        return evidence, {int(unresolved[column]): reason for column, reason in failures.items()}

    @override
    def get_preferred_steps(self) -> Ints:
        """Return the sample sizes that keep a balanced design balanced, if there are enough."""
        candidate_steps = self.get_sequential_steps()[1]
        cell_codes, cell_count = self.cells.get_group_codes(self.cells.fixed_factors)
        table_size = candidate_steps[-1] * cell_count
        strata = self.engine.strata if self.terms else None
        if strata is None or not strata.is_orthogonal or table_size > _MAX_COUNT_TABLE_SIZE:
            return candidate_steps
        step_counts = np.bincount(
            self.sequential_index * cell_count + cell_codes[self.cells.row_to_cell],
            minlength=table_size,
        )
        cumulative_counts = step_counts.reshape(-1, cell_count).cumsum(axis=0)[1:]
        balanced_steps = candidate_steps[np.ptp(cumulative_counts, axis=1) == 0]
        return balanced_steps if len(balanced_steps) >= _MIN_BALANCED_STEPS else candidate_steps
