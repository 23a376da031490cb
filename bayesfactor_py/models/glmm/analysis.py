"""Bayes factors and posterior draws for generalised linear mixed models."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, cast, override

import numpy as np

from bayesfactor_py.design.cell_means import compute_latent_cell_mean_units, find_averaged_units
from bayesfactor_py.design.cells import split_by_cell
from bayesfactor_py.design.display_names import DisplayNames
from bayesfactor_py.design.error_strata import ErrorStrata, ResponseMoments
from bayesfactor_py.design.slopes import is_slope
from bayesfactor_py.errors import DataError
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.models.families.base import Family
from bayesfactor_py.models.families.generalised import GeneralisedFamily, Observations, Smoothing
from bayesfactor_py.models.families.ordinal import Ordinal
from bayesfactor_py.models.families.scaled_ordinal import ScaledOrdinal
from bayesfactor_py.models.glmm.engine import GlmmEngine
from bayesfactor_py.models.glmm.tail_probability import compute_region_probability
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.terms import description
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.parameters import name_correlations
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.polytope import Polytope

# In multiples of `family.scale`. The between-unit SD is infinite if every unit has only minimum or
# only maximum responses.
_MAX_EFFECT_UNIT = 3.0
# The settings of a sensitivity curve share one sample, and the outer ones use a fraction of it.
# So a long curve has a larger tolerance, which is still invisible in a plot.
_MAX_EXACT_SETTINGS = 7
_CURVE_TOLERANCE_FACTOR = 4
_MIN_SCALED_CATEGORIES = 3  # with one threshold, a class's scale is confounded with its mean


class GlmmAnalysis(TermAnalysis):
    """Models with the linear model's terms and priors on the linear predictor of a family."""

    # For models of different analyses, whose errors add in quadrature at worst.
    tolerance_fractions: ClassVar[tuple[float, float]] = (0.7, 0.7)

    @cached_property
    @override
    def family(self) -> Family:
        family = self.specification.family(self.data, self.specification.link)
        factors = self.covariance.variance_factors
        if self.cells.get_group_codes(factors)[1] == 1:
            return family
        if not isinstance(family, Ordinal) or len(family.categories) < _MIN_SCALED_CATEGORIES:
            raise DataError(
                f"A latent scale for each level of {':'.join(factors)} needs an ordinal response "
                f"with at least {_MIN_SCALED_CATEGORIES} observed categories, which "
                f"{self.data.response_name!r} is not. Use equal_var=True."
            )
        return ScaledOrdinal(self.data, self.specification.link)

    @property
    def _family(self) -> GeneralisedFamily:
        return cast(GeneralisedFamily, self.family)

    @cached_property
    def _observations(self) -> Observations:
        return self._family.tabulate_observations(self.cells)

    @property
    @override
    def kind(self) -> str:
        return f"{self.family.name.replace('_', ' ')} ({self.specification.link}), JZS"

    @override
    def compute_effect_units(self, responses: Array) -> Array:
        """Return `scales.unit` for `data.response`, in multiples of `family.scale`.

        A prior scale that the user sets for a specific random term is not rescaled.
        """
        if self.effect_unit in (None, "row"):
            return super().compute_effect_units(responses)
        if self.effect_unit == "mean":
            units = compute_latent_cell_mean_units(self.cells, self.terms)
        else:
            units = self._compute_latent_score_units()
        overridden_terms = self.specification.scales.find_overridden_terms(self.terms)
        units[[term_index for term_index in overridden_terms if self.is_random(term_index)]] = 1
        return units[None]

    def _compute_latent_score_units(self) -> Array:
        """Compute each term's effect unit by linearising the likelihood.

        The variance v of a row's score equals the score's slope in the linear predictor (the
        information identity), so the SD of one row on the link scale is 1/√v. A working response
        is on that scale already.
        """
        strata = self.build_strata(self.terms, self.data.response[:, None])
        (units,) = self.compute_score_units(strata)
        (variance,) = strata.residual_variance
        working = self._family.compute_working_response()
        row_variance = 1 / variance if working is None else max(variance, working.min_variance)
        row_sd = np.sqrt(row_variance) / self._family.scale
        return np.where(self.scales.shares_g, 1.0, np.minimum(units * row_sd, _MAX_EFFECT_UNIT))

    @override
    def build_strata(self, terms: Sequence[Term], responses: Array) -> ErrorStrata:
        """Build the strata of the rows' scores, which linearise the likelihood."""
        parts = [
            replace(self, data=replace(self.data, response=response))._compute_score_moments()
            for response in responses.T
        ]
        moments = ResponseMoments(*(np.hstack(arrays) for arrays in zip(*parts, strict=True)))
        return ErrorStrata(self.cells, terms, moments)

    def _compute_score_moments(self) -> ResponseMoments:
        """Compute the moments of each row's score, d log likelihood / dη, in the null model.

        A family's working response replaces the scores.
        """
        family = self._family
        if (working := family.compute_working_response()) is not None:
            means, squares = split_by_cell(working.values[:, None], self.cells.row_to_cell, None)
            return ResponseMoments(means, squares.sum(axis=0))
        observations, _ = family.canonicalise_observations(self._observations)
        cell, _, frequency, _ = observations
        forms = family.build_forms(observations)
        t = (forms.parameter_weight * family.fit_null(observations)[forms.parameter]).sum(axis=1)
        no_smoothing = Smoothing(np.zeros((1, len(cell), 1)), np.ones(1))
        gradient, _ = family.compute_derivatives(observations, t[:, None], no_smoothing)
        score_sums = np.bincount(forms.observation, forms.predictor_weight * gradient[:, 0])
        cell_means = np.bincount(cell, score_sums) / self.cells.counts
        within_squares = frequency @ (score_sums / frequency - cell_means[cell]) ** 2
        return ResponseMoments(cell_means[:, None], np.array([within_squares]))

    @override
    def describe_effect_unit(self) -> str:
        if self.effect_unit == "row":
            return self._family.prior_unit
        if self.effect_unit == "mean":
            rows_per_cell = find_averaged_units(self.cells, self.terms)[0].rows_per_cell
            has_slopes = any(is_slope(term, self.cells) for term in self.terms)
            scaled_terms = "slopes" if has_slopes else "random terms"
            unit = self._family.prior_unit
            return f"{unit}, divided for {scaled_terms} by the root of {rows_per_cell:.3g} trials"
        return f"{super().describe_effect_unit()}, on the {self.specification.link} scale"

    @override
    def describe_priors(self, names: DisplayNames) -> list[str]:
        family = self.rename_family(names)
        opening = (
            f"{family.models_name} of {family.data.response_name}, with a "
            f"{self.specification.link} link, were compared by Bayes factors with default g priors "
            f"(Rouder et al., 2012) on {self._family.prior_target}."
        )
        priors = description.format_prior_sentences(self.models, self.scales, names)
        return [opening, *priors, *family.format_method()]

    # Evidence

    @cached_property
    def engine(self) -> GlmmEngine:
        return GlmmEngine(self, self._family, self._observations)

    @override
    def compute_evidence(
        self,
        indices: Ints,
        integration_options: IntegrationOptions,
        tolerance: Array,
        min_points: Ints,
    ) -> Evidence:
        """The reference is the intercept-only model with one latent scale, whatever `covariance`.

        With a scale for each class, the intercept-only model therefore has a Bayes factor too.
        """
        log_scales = self.engine.log_scale[None]
        return self.engine.compute_evidence(
            indices, log_scales, integration_options, tolerance, min_points
        )[:, 0]

    @override
    def compute_ratios(
        self,
        settings: Sequence[dict[str, float]],
        indices: Ints,
        denominator_index: int,
        integration_options: IntegrationOptions,
        min_points: Ints,
    ) -> list[Evidence] | None:
        scales = np.array([self.scales.with_arguments(values).in_row_units for values in settings])
        is_changed = ~np.isclose(scales, self.scales.in_row_units).all(axis=0)
        if self.covariance.correlated_terms and any(
            map(self.is_random, np.flatnonzero(is_changed).tolist())
        ):
            return None  # a correlated block's proposal follows one prior
        if len(settings) > _MAX_EXACT_SETTINGS:
            tolerance = _CURVE_TOLERANCE_FACTOR * integration_options.tolerance
            integration_options = replace(integration_options, tolerance=tolerance)
        evidence = self.engine.compute_ratios(
            indices,
            denominator_index,
            np.log(self._family.scale * scales),
            integration_options,
            min_points,
        )
        return [evidence[:, setting] for setting in range(len(settings))]

    # Posterior draws

    @override
    def sample_term_draws(
        self, index: int, count: int, rng: np.random.Generator, *, random_effects: bool
    ) -> Iterator[TermDraws]:
        batches = self.engine.iter_draws(
            np.array([index]),
            np.array([count]),
            rng,
            random_effects=random_effects,
            is_for_summary=False,
        )
        return map(self._name_correlations, batches)

    @override
    def sample_models(
        self, indices: Ints, counts: Ints, rng: np.random.Generator, *, random_effects: bool
    ) -> Iterator[TermDraws]:
        batches = self.engine.iter_draws(
            indices, counts, rng, random_effects=random_effects, is_for_summary=True
        )
        return map(self._name_correlations, batches)

    def _name_correlations(self, draws: TermDraws) -> TermDraws:
        parameters = dict(draws.parameters)
        for key in filter(None, draws.covariances):
            column_term = [t for t in key for _ in range(draws.coefficients[t].shape[1])]
            parameters |= name_correlations(
                self.term_labels, column_term, draws.covariances[key][0]
            )
        return replace(draws, parameters=parameters)

    @override
    def compute_log_tail_probability(
        self,
        index: int,
        terms: list[int],
        region: Polytope,
        *,
        outside: bool,
        integration_options: IntegrationOptions,
    ) -> Evidence:
        ((parameterisation, sampler),) = self.engine.tune_models([index], integration_options)
        constraints = Polytope(
            parameterisation.map_constraints_to_dense(terms, region.matrix), region.bounds
        )
        return compute_region_probability(
            sampler, constraints, integration_options, outside=outside
        )
