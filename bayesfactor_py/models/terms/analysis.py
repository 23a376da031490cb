"""The base class for sets of models made of terms. Subclasses compute evidence and draws."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self, override

import numpy as np

from bayesfactor_py.design.cell_means import compute_cell_mean_units, find_averaged_units
from bayesfactor_py.design.cells import DesignCells, split_by_cell, standardise_columns
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.display_names import DisplayNames
from bayesfactor_py.design.error_strata import ErrorStrata, ResponseMoments
from bayesfactor_py.design.unit_scores import ScoreCovariance, estimate_block_covariance
from bayesfactor_py.design.variance_classes import VarianceClasses
from bayesfactor_py.errors import DataError
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.hierarchy import ModelSet
from bayesfactor_py.formula.terms import Term, format_model_label, format_term_label
from bayesfactor_py.models.analysis import Analysis, Draws, Model
from bayesfactor_py.models.assumptions.choice import (
    Choice,
    format_choice_notes,
)
from bayesfactor_py.models.assumptions.weight_choice import record_weight_bias
from bayesfactor_py.models.covariance.rounding import find_constant_groups, format_rounding_note
from bayesfactor_py.models.covariance.sandwich import compute_sandwich_weights
from bayesfactor_py.models.covariance.structure import CovarianceStructure
from bayesfactor_py.models.covariance.unit_variance import (
    UnitVariance,
    build_score_regressions,
    find_unit_covariates,
)
from bayesfactor_py.models.covariance.variance_function import VarianceFunction, VarianceRegression
from bayesfactor_py.models.covariance.weight_bias import WeightBias, find_weight_bias
from bayesfactor_py.models.families.base import Family
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.terms import description
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.effects import TermEffects
from bayesfactor_py.models.terms.noise import ResponseNoise, compute_new_precisions
from bayesfactor_py.models.terms.parameters import build_named_draws
from bayesfactor_py.models.terms.prediction import GridClasses, GridPredictor, ReferenceGrid
from bayesfactor_py.models.terms.prior_transform import PriorTransform
from bayesfactor_py.models.terms.scales import TermScales
from bayesfactor_py.models.terms.score_units import compute_score_units
from bayesfactor_py.models.terms.specification import Specification
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, find_unique_rows
from bayesfactor_py.numerics.codes import sum_by_code
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.polytope import Polytope


@dataclass(frozen=True, eq=False)
class TermAnalysis(Analysis):
    """Models of one data set, with g priors on their terms' coefficients.

    Attributes
    ----------
    specification : Specification
        The user's arguments, from which the same analysis can be built for other data.
    covariance : CovarianceStructure
        How the errors and the random terms depart from independence and equal variances.
    variance_function : VarianceFunction or None
        The fit that gave `data.estimated_precisions`.
    unit_variances : dict
        By unit, the fits that gave `data.unit_sds`.
    weight_bias : WeightBias or None
        Why those fits were discarded. Any `data.estimated_precisions` are then sandwich weights.
    choices : tuple of Choice
        What was done about each assumption, and why.
    effect_unit : str or None
        How `scales.unit` follows from the data: "auto", "stratum", "mean" or "row". None keeps it.
    random_note : str
        Which random terms and which effect unit were chosen, and why.
    design_notes : tuple of str
        Empty cells, nesting, and terms that could not be tested.
    untested_terms : tuple of Term
        The interactions in the formula that have no degrees of freedom.
    unit : str or None
        The random factor that `get_sequential_steps` counts, in place of rows.
    """

    data: Dataset
    cells: DesignCells
    models: ModelSet
    scales: TermScales
    specification: Specification
    covariance: CovarianceStructure = field(default_factory=CovarianceStructure)
    variance_function: VarianceFunction | None = None
    unit_variances: dict[Term, UnitVariance] = field(default_factory=dict)
    weight_bias: WeightBias | None = None
    choices: tuple[Choice, ...] = ()
    effect_unit: str | None = "row"
    random_note: str = ""
    design_notes: tuple[str, ...] = ()
    untested_terms: tuple[Term, ...] = ()
    unit: str | None = None

    @cached_property
    def family(self) -> Family:
        return self.specification.family(self.data, self.specification.link)

    @property
    @override
    def default_tolerance(self) -> float:
        return self.family.default_tolerance

    # Abstract methods

    @abstractmethod
    @override
    def compute_evidence(
        self,
        indices: Ints,
        integration_options: IntegrationOptions,
        tolerance: Array,
        min_points: Ints,
    ) -> Evidence:
        """Compute Bayes factors against the intercept-only model, for the models `indices`.

        `tolerance` and `min_points` have one entry per model.
        """

    @abstractmethod
    def sample_term_draws(
        self, index: int, count: int, rng: np.random.Generator, *, random_effects: bool
    ) -> Iterator[TermDraws]:
        """Yield `count` posterior draws of model `index`, in batches and in arbitrary order."""

    # Optional overrides

    def sample_models(
        self, indices: Ints, counts: Ints, rng: np.random.Generator, *, random_effects: bool
    ) -> Iterator[TermDraws]:
        """Yield `counts[i]` posterior draws of each model `indices[i]`."""
        for index, count in zip(indices.tolist(), counts.tolist(), strict=True):
            yield from self.sample_term_draws(index, count, rng, random_effects=random_effects)

    def compute_log_tail_probability(
        self,
        index: int,
        terms: list[int],
        region: Polytope,
        *,
        outside: bool,
        integration_options: IntegrationOptions,
    ) -> Evidence | None:
        """Return the log posterior probability of `region`, or None if it is not implemented.

        `region` constrains the standardised coefficients of `terms`; `outside` selects its
        complement.
        """
        return None

    def compute_response_evidence(
        self, responses: Array, integration_options: IntegrationOptions, tolerance: Array
    ) -> tuple[Evidence, dict[int, str]]:
        """Return every model's evidence for `responses` (rows, k), and errors by column index."""
        indices = np.arange(len(self.models))
        min_points = np.full(len(indices), integration_options.iterations)
        parts = []
        errors = {}
        for column, response in enumerate(responses.T):
            try:
                analysis = self.replace_response(np.ascontiguousarray(response))
                parts.append(
                    analysis.compute_evidence(indices, integration_options, tolerance, min_points)
                )
            except DataError as error:
                parts.append(Evidence.from_exact(np.zeros(len(indices))))
                errors[column] = str(error)
        rows = np.arange(len(parts) * len(indices)).reshape(len(parts), -1)
        return Evidence.concatenate(parts)[rows], errors

    def can_batch_responses(self, integration_options: IntegrationOptions) -> bool:
        """Return whether `compute_response_evidence` is much faster than a loop."""
        return False

    def replace_response(self, response: Array) -> Self:
        """Return the same models and priors for another `response` in the same rows."""
        other = replace(self, data=replace(self.data, response=response))
        return other.estimate_weights().update_effect_units()

    def estimate_weights(self) -> Self:
        """Fit the variance along `covariance.variance_covariates`, if any, and weight the rows.

        A unit's random terms are scaled along those of the covariates that are constant in it.
        Weights that would bias a coefficient are discarded; see `weight_bias`.
        The effect units depend on the weights, so `update_effect_units` must follow.
        """
        names = self.covariance.variance_covariates
        if not names:
            return self
        data = self.data.drop_estimated_precisions()
        cells = DesignCells.from_dataset(data)
        regression = VarianceRegression.from_rows(data, cells, self.terms, names)
        function = regression.fit_function(data.response)
        unit_variances = {}
        if unit_covariates := find_unit_covariates(cells, self.terms, names):
            moments = ResponseMoments.from_rows(cells, data.response[:, None])
            strata = ErrorStrata(cells, self.terms, moments)
            by_unit = build_score_regressions(data, strata, self.terms, unit_covariates)
            unit_variances = {unit: scores.fit_variance() for unit, scores in by_unit.items()}
        fitted = replace(self, variance_function=function, unit_variances=unit_variances)
        unit_sds = fitted.compute_unit_sds(len(data), data.covariates)
        bias = find_weight_bias(regression, function, data.response, unit_sds)
        if bias is None:
            precisions = function.compute_precisions(len(data), data.covariates)
            data = replace(data, estimated_precisions=precisions, unit_sds=unit_sds)
        else:
            fitted = replace(self, variance_function=None, unit_variances={})
            if not regression.means.units:
                weights = compute_sandwich_weights(
                    regression.means, data.response, regression.user_weights, data.covariates
                )
                data = replace(data, estimated_precisions=weights)
        return replace(fitted, data=data, cells=DesignCells.from_dataset(data), weight_bias=bias)

    def compute_unit_sds(
        self, row_count: int, covariates: Mapping[str, Array]
    ) -> dict[Term, Array]:
        """Return, by scaled unit, the relative SD of its terms at each row of `covariates`.

        An omitted covariate takes its mean.
        """
        means = {name: np.full(row_count, mean) for name, mean in self.cells.centre.items()}
        return {
            unit: variance.compute_sds(row_count, {**means, **covariates})
            for unit, variance in self.unit_variances.items()
        }

    def build_predictor(self, grid: ReferenceGrid) -> GridPredictor:
        """Return the linear predictor at the rows of `grid`."""
        unit_sds = self.compute_unit_sds(grid.row_count, grid.covariates)
        return GridPredictor.from_terms(self.terms, self.cells, grid, self.covariance, unit_sds)

    def build_noise(self, grid: ReferenceGrid, weights: Array | None) -> ResponseNoise:
        """Return the noise at the rows of `grid`, whose `weights` default to the user's mean."""
        precisions = compute_new_precisions(
            self.data, self.variance_function, grid.row_count, weights, grid.covariates
        )
        classes = GridClasses.from_grid(self.covariance.variance_factors, self.cells, grid)
        return ResponseNoise(self.family, classes, precisions)

    def update_effect_units(self) -> Self:
        """Return a copy whose `scales.unit` is computed from `data.response`."""
        (unit,) = self.compute_effect_units(self.data.response[:, None])
        return replace(self, scales=replace(self.scales, unit=unit))

    def compute_effect_units(self, responses: Array) -> Array:
        """Return `scales.unit` (k, terms) for each column of `responses` (rows, k)."""
        if self.effect_unit in (None, "row"):
            return np.tile(self.scales.unit, (responses.shape[1], 1))
        if self.effect_unit == "mean":
            moments = ResponseMoments.from_rows(self.cells, responses)
            return compute_cell_mean_units(self.cells, self.terms, moments)
        return self.compute_score_units(self.build_strata(self.terms, responses))

    def build_strata(self, terms: Sequence[Term], responses: Array) -> ErrorStrata:
        """Build the error strata of `terms`, for `responses` (rows, k) on the linear scale."""
        return ErrorStrata(self.cells, terms, ResponseMoments.from_rows(self.cells, responses))

    def compute_score_units(self, strata: ErrorStrata) -> Array:
        """Return each term's effect unit, in residual SDs of the responses in `strata`."""
        return compute_score_units(
            strata, self.terms, self.scales.shares_g, use_cell_means=self.effect_unit == "auto"
        )

    def describe_effect_unit(self) -> str:
        """Return the unit of the prior scales, as a phrase that ends a sentence."""
        if self.effect_unit == "row":
            return "SDs of one row"
        if self.effect_unit == "mean":
            rows_per_cell = find_averaged_units(self.cells, self.terms)[0].rows_per_cell
            return f"SDs of a cell mean of {rows_per_cell:.3g} rows"
        unit_names = " or ".join(self.data.random_names)
        return f"SDs of the scores that each {unit_names} has for the term"

    def invert_response_transform(self, values: Array) -> Array:
        """Invert the formula's transform of a normal response. A mean becomes a median."""
        if not self.family.is_normal:
            return values
        return self.specification.formula.responses[0].invert_transform(values)

    # Names and identity

    def __getstate__(self) -> dict[str, Any]:
        # Pickle the fields only, without cached properties.
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @property
    def terms(self) -> tuple[Term, ...]:
        """The terms, in the order of the model labels."""
        return self.models.terms

    @cached_property
    def term_labels(self) -> list[str]:
        return [format_term_label(term) for term in self.terms]

    def get_term_indices(self, index: int) -> list[int]:
        """Return the indices of the terms in model `index`."""
        return np.flatnonzero(self.models.include[index]).tolist()

    @override
    def get_model_terms(self, index: int) -> tuple[Term, ...]:
        return tuple(compress(self.terms, self.models.include[index].tolist()))

    @override
    def match_model(self, indices: Ints, model: Model) -> Mask:
        if model.analysis is self or not isinstance(model.analysis, TermAnalysis):
            return super().match_model(indices, model)
        # Compare the terms first, because the identities of a large table are slow to build.
        model_terms = set(map(frozenset, model.terms))
        is_included = np.array([frozenset(term) in model_terms for term in self.terms], bool)
        is_equal = np.asarray((self.models.include[indices] == is_included).all(axis=1))
        is_equal[is_equal] = super().match_model(indices[is_equal], model)
        return is_equal

    def is_random(self, term_index: int) -> bool:
        return self.scales.kinds[term_index] == "random"

    def find_unit_terms(self, unit: Term) -> list[int]:
        """Return the indices of the random terms whose random factors are `unit`."""
        units = (self.cells.random.intersection(term) for term in self.terms)
        return [index for index, names in enumerate(units) if unit and names == set(unit)]

    @cached_property
    def variance_classes(self) -> VarianceClasses:
        return VarianceClasses.from_factors(self.cells, self.covariance.variance_factors)

    def estimate_score_covariance(self) -> ScoreCovariance | None:
        """Estimate it for the correlated block whose unit has the fewest levels, if any."""
        if not self.covariance.correlated_terms:
            return None
        strata = self.build_strata(self.terms, self.data.response[:, None])
        block = min(
            self.covariance.correlated_terms,
            key=lambda terms: self.cells.get_group_codes(strata.get_unit(terms[0]))[1],
        )
        return estimate_block_covariance(strata, block)

    @cached_property
    def prior_transform(self) -> PriorTransform:
        """The shape of the fixed terms' priors, which is isotropic in the classical model."""
        scores = self.estimate_score_covariance()
        if scores is None:
            return PriorTransform()
        effects = {
            index: self.build_term_effects(index)
            for index in range(len(self.terms))
            if not (self.is_random(index) or self.scales.shares_g[index])
        }
        return PriorTransform.from_scores(scores, effects, self.models.include)

    def build_term_effects(self, term_index: int) -> TermEffects:
        return TermEffects.from_term(self.terms[term_index], self.cells)

    @override
    def format_label(self, index: int) -> str:
        return format_model_label(compress(self.term_labels, self.models.include[index].tolist()))

    @override
    def format_description(self, index: int) -> str:
        if not self.models.include[index].any():
            return self.format_label(index)
        return f"{self.data.response_name} ~ {self.format_label(index)}"

    @cached_property
    def term_identities(self) -> list[Hashable]:
        """Each term's variables, how they are coded, and its prior scale."""
        data = self.data
        role = {
            name: (name, name in data.random, name in data.covariates, data.nested_in.get(name))
            for name in (*data.factors, *data.covariates)
        }
        # The effect unit is a sum over cells, whose last digits depend on the order of the rows.
        scales = [f"{scale:.7g}" for scale in self.scales.in_row_units]
        variables = [frozenset(role[name] for name in term) for term in self.terms]
        return list(zip(variables, scales, strict=True))

    @override
    def get_model_key(self, index: int) -> Hashable:
        term_indices = self.get_term_indices(index)
        terms = [self.terms[term_index] for term_index in term_indices]
        identities = frozenset(self.term_identities[term_index] for term_index in term_indices)
        return identities, self.covariance.build_key(terms)

    @override
    def has_same_data(self, other: TermAnalysis) -> bool:
        return self.data.has_same_rows(other.data)

    @override
    def get_choices(self) -> Sequence[Choice]:
        if (bias := self.weight_bias) is None:
            return self.choices
        has_sandwich = self.data.estimated_precisions is not None
        return [record_weight_bias(c, bias, has_sandwich=has_sandwich) for c in self.choices]

    def format_rounding_notes(self) -> list[str]:
        """Return a sentence on the variance classes whose rows are identical, if there are any."""
        if not (self.covariance.variance_factors and self.family.is_normal):
            return []
        classes = self.variance_classes
        codes = classes.codes[self.cells.row_to_cell]
        values = standardise_columns(self.data.response[:, None]).values
        squares = sum_by_code(codes, len(classes), split_by_cell(values, codes, None)[1])
        is_constant = find_constant_groups(squares, np.bincount(codes) - 1.0)[:, 0]
        labels = [repr(label) for label in compress(classes.labels, is_constant)]
        return [format_rounding_note(join_with_and(labels))] if labels else []

    @override
    def format_notes(self) -> list[str]:
        lines = [*description.format_data_notes(self.data, self.cells), *self.design_notes]
        lines += filter(None, [self.random_note])
        lines += format_choice_notes(self.get_choices())
        return [*lines, *self.format_rounding_notes(), *self.family.format_notes()]

    @override
    def describe_method(self) -> list[str]:
        return self.describe_priors(DisplayNames())

    def rename_family(self, names: DisplayNames) -> Family:
        """Return a family whose phrases use `names`."""
        return replace(self.family, data=names.rename_response(self.data))

    def describe_priors(self, names: DisplayNames) -> list[str]:
        """Return a report's sentences on the models and their priors."""
        opening = (
            f"{self.family.models_name} of {names.get_name(self.data.response_name)} were compared "
            "by Bayes factors with default g priors (Rouder et al., 2012)."
        )
        return [opening, *description.format_prior_sentences(self.models, self.scales, names)]

    @override
    def sample_posterior(self, index: int, draw_count: int, rng: np.random.Generator) -> Draws:
        return self.sample_posterior_excluding([], index, draw_count, rng)

    def sample_posterior_excluding(
        self, omitted: list[Term], index: int, count: int, rng: np.random.Generator
    ) -> Draws:
        """Sample the posterior of model `index`, without the effects of the `omitted` terms."""
        batches = self.sample_term_draws(index, count, rng, random_effects=True)
        return self.build_draws_table(index, omitted, batches, count, rng)

    def build_draws_table(
        self,
        index: int,
        omitted: list[Term],
        batches: Iterable[TermDraws],
        count: int,
        rng: np.random.Generator,
    ) -> Draws:
        """Combine `batches` of draws of model `index` into a table with R's column names."""
        effects = self.build_model_effects(index)
        return build_named_draws(effects, self.scales.shares_g, omitted, batches, count, rng)

    def build_model_effects(self, index: int) -> dict[int, TermEffects]:
        """Return the effects of the terms in model `index`, lowest degree first."""
        by_degree = sorted(
            self.get_term_indices(index), key=lambda term_index: len(self.terms[term_index])
        )
        return {term_index: self.build_term_effects(term_index) for term_index in by_degree}

    # Copies with other models, priors or rows

    def select_models(self, include: Mask) -> list[Model]:
        """Return the model for each row of `include` (models, terms), enumerated or not.

        They share one copy of this analysis, so their evidence is computed as one batch.
        """
        if include.shape[1:] != (len(self.terms),):
            raise ValueError(
                f"include must have shape (models, {len(self.terms)}), not {include.shape}."
            )
        # The copy keeps the enumerated models, because `prior_transform` depends on them.
        unique_rows, model_indices = find_unique_rows(np.vstack([self.models.include, include]))
        analysis = self.replace_models(unique_rows)
        return [Model(analysis, index) for index in model_indices[len(self.models) :].tolist()]

    def replace_models(self, include: Mask) -> Self:
        """Return the same terms and scales, with the distinct models `include` (models, terms)."""
        return replace(self, models=ModelSet(self.terms, self.models.nuisance, include))

    @override
    def get_prior_settings(self) -> dict[str, float]:
        return self.scales.to_arguments()

    @override
    def replace_priors(self, **priors: float) -> Self:
        return replace(self, scales=self.scales.with_arguments(priors))

    def replace_data(self, data: Dataset) -> Self:
        """Return the same models, scales and kind of effect unit for the rows of `data`."""
        other = replace(self, data=data, cells=DesignCells.from_dataset(data))
        return other.estimate_weights().update_effect_units()

    @override
    def select_sequential_unit(self, unit: str | None) -> Self:
        if unit is not None and unit not in self.data.factors:
            raise DataError(f"Every model must have {unit!r} to be followed subject by subject.")
        return replace(self, unit=unit)

    @cached_property
    def sequential_index(self) -> Ints:
        """For each row, the index of its `unit` in order of appearance; without one, its own."""
        if self.unit is None:
            return np.arange(len(self.data))
        return self.data.factors[self.unit].reorder_by_appearance().codes

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        return "n", np.arange(2, self.sequential_index.max() + 2)

    @override
    def take_first_observations(self, count: int) -> Self:
        data = self.data.select_rows(self.sequential_index < count)
        data.check_variation()
        subset = self.replace_data(data)
        for term_index, term in enumerate(self.terms):
            factors = [name for name in term if name in self.cells.fixed_factors]
            is_covered = (
                subset.cells.get_group_codes(factors)[1] == self.cells.get_group_codes(factors)[1]
            )
            if not is_covered:
                label = self.term_labels[term_index]
                raise DataError(f"The first {count} do not yet cover every level of {label!r}.")
        return subset
