"""The interface that results use for every kind of test."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, override

import numpy as np

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.models.assumptions.choice import Choice
from bayesfactor_py.models.integration_options import DEFAULT_TOLERANCE, IntegrationOptions
from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.evidence import Evidence


@dataclass(frozen=True, eq=False)
class Draws:
    """Posterior draws, shape (draws, parameters).

    Attributes
    ----------
    source_indices : ndarray or None, shape (draws,)
        Draws with the same index share their variances. None if all draws are independent.
    notes : dict
        Explanatory notes, by column name.
    """

    columns: list[str]
    values: Array
    source_indices: Ints | None = None
    notes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_columns(cls, columns: dict[str, Array]) -> Draws:
        return cls(list(columns), np.column_stack(list(columns.values())))

    def take_rows(self, rows: Ints | slice) -> Draws:
        source = None if self.source_indices is None else self.source_indices[rows]
        return Draws(self.columns, self.values[rows], source, self.notes)

    def concatenate_draws(self, other: Draws) -> Draws:
        """Return these draws followed by `other`, which must be from an independent run."""
        source = None
        if self.source_indices is not None and other.source_indices is not None:
            source = np.r_[
                self.source_indices, other.source_indices + self.source_indices.max(initial=0) + 1
            ]
        return Draws(self.columns, np.vstack([self.values, other.values]), source, self.notes)


class EffectCurves(NamedTuple):
    """Densities of an effect on a grid and at the null value, and a 95% credible interval."""

    name: str
    grid: Array
    prior: Array
    posterior: Array
    null: float
    densities_at_null: tuple[float, float]
    interval: tuple[float, float]


class Analysis(ABC):
    """One data set, its priors, and the indexed models that can be compared on it."""

    reference_index: ClassVar[int | None] = None
    """The denominator of `compute_evidence`, if that is always one of its own models."""
    tolerance_fractions: ClassVar[tuple[float, float]] = (0.68, 0.32)
    """The fractions of a row's tolerance allocated to its numerator and to the denominator.

    Fractions that sum to 1 guarantee the total tolerance. The denominator is shared by every row,
    so its fraction is smaller.
    """

    @property
    def default_tolerance(self) -> float:
        """The error of a row, unless the user asks for another."""
        return DEFAULT_TOLERANCE

    @property
    @abstractmethod
    def kind(self) -> str:
        """The printed test type. Only results of the same kind can be divided or concatenated."""

    @abstractmethod
    def format_label(self, index: int) -> str:
        """Return the name of model `index` for a table."""

    def format_label_without_prior(self, index: int) -> str:
        """Return `format_label(index)` without the prior scale."""
        return self.format_label(index)

    def format_description(self, index: int) -> str:
        """Return the name of model `index` as a denominator."""
        return self.format_label(index)

    @abstractmethod
    def get_model_key(self, index: int) -> Hashable:
        """Return a key that is equal for the same model and priors in any analysis of the data."""

    def get_model_terms(self, index: int) -> tuple[Term, ...]:
        """Return the terms of model `index`."""
        raise BayesFactorError(f"A test of the type {self.kind!r} has no terms.")

    def match_model(self, indices: Ints, model: Model) -> Mask:
        """Return which of the models `indices` equal `model`, which may be another analysis's."""
        if model.analysis is self:
            return np.asarray(indices == model.model_index)
        return np.array([Model(self, index) == model for index in indices.tolist()], bool)

    @property
    def base_analysis(self) -> Analysis:
        """The analysis that holds the data: `self`, unless it only restricts another analysis."""
        return self

    @abstractmethod
    def has_same_data(self, other: Any) -> bool:
        """Return whether another analysis of the same `kind` has the same observations."""

    def format_notes(self) -> list[str]:
        """Return notes on the data, printed below the table."""
        return []

    def get_choices(self) -> Sequence[Choice]:
        """Return what was done about each assumption that these data could depart from."""
        return ()

    def describe_method(self) -> list[str]:
        """Return report sentences that describe the test and its priors."""
        return []

    def describe_hypothesis(self, index: int) -> str:
        """Return the name of model `index` for use inside a sentence."""
        return f"“{self.format_label(index)}”"

    def describe_effect(self) -> str:
        """Return a sentence on the effect's estimate and interval, without the full stop."""
        return "The data were analysed"

    @abstractmethod
    def compute_evidence(
        self,
        indices: Ints,
        integration_options: IntegrationOptions,
        tolerance: Array,
        min_points: Ints,
    ) -> Evidence:
        """Compute the Bayes factors of models `indices` against the simplest model.

        `tolerance` and `min_points` have one entry per model.
        """

    @abstractmethod
    def sample_posterior(self, index: int, draw_count: int, rng: np.random.Generator) -> Draws:
        """Sample from the posterior of model `index`."""

    def get_prior_settings(self) -> dict[str, float]:
        """Return the adjustable prior settings by argument name, the main one first."""
        return {}

    def replace_priors(self, **priors: float) -> Analysis:
        """Return a copy with new values for the settings in `get_prior_settings()`."""
        return self

    def compute_evidence_under_priors(
        self,
        settings: Sequence[dict[str, float]],
        indices: Ints,
        integration_options: IntegrationOptions,
        tolerance: Array,
    ) -> list[Evidence]:
        """Run `compute_evidence` under each of the prior `settings`."""
        min_points = np.full(len(indices), integration_options.iterations)
        updated_analyses = [self.replace_priors(**setting) for setting in settings]
        return [
            analysis.compute_evidence(indices, integration_options, tolerance, min_points)
            for analysis in updated_analyses
        ]

    def compute_ratios(
        self,
        settings: Sequence[dict[str, float]],
        indices: Ints,
        denominator_index: int,
        integration_options: IntegrationOptions,
        min_points: Ints,
    ) -> list[Evidence] | None:
        """Compute Bayes factors against one of these models, under each of the prior `settings`.

        Return None, unless that is faster than dividing the results of `compute_evidence`.
        """
        return None

    def select_sequential_unit(self, unit: str | None) -> Analysis:
        """Return a copy whose sequential steps count the levels of the random factor `unit`."""
        return self

    def get_sequential_steps(self) -> tuple[str, Ints]:
        """Return the unit of sample size, and the sample sizes at which the test can be run."""
        raise BayesFactorError(f"The data of a {self.kind!r} test have no observation order.")

    def get_preferred_steps(self) -> Ints:
        """Return the sample sizes from `get_sequential_steps` to prefer when any is acceptable."""
        return self.get_sequential_steps()[1]

    def take_first_observations(self, count: int) -> Analysis:
        """Return a copy restricted to the first `count` units of `get_sequential_steps`."""
        return self

    def compute_effect_curves(self, index: int) -> EffectCurves:
        """Compute the prior and posterior densities of the effect that model `index` tests."""
        raise BayesFactorError(f"A test of the type {self.kind!r} has no single effect to plot.")


class Model(NamedTuple):
    """A reference to one model of an analysis.

    Models are equal if they have the same `identity`: for a model made of terms, those terms and
    their priors. The data are not compared. One analysis never holds a model twice.
    """

    analysis: Analysis
    model_index: int

    @property
    def label(self) -> str:
        return self.analysis.format_label(self.model_index)

    @property
    def description(self) -> str:
        return self.analysis.format_description(self.model_index)

    @property
    def identity(self) -> Hashable:
        return self.analysis.get_model_key(self.model_index)

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.analysis.get_model_terms(self.model_index)

    @override
    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model):
            return False
        if self.analysis is other.analysis:
            return self.model_index == other.model_index
        return self.identity == other.identity

    @override
    def __ne__(self, other: object) -> bool:  # a tuple's would compare the fields
        return not self == other

    @override
    def __hash__(self) -> int:
        return hash(self.identity)


def group_by_analysis(models: Sequence[Model]) -> Iterator[tuple[Analysis, Ints, Ints]]:
    """Yield each analysis, its models' positions in `models`, and their model indices."""
    analyses, model_indices = zip(*models, strict=True)
    analysis_ids = np.array(list(map(id, analyses)))
    for analysis in dict.fromkeys(analyses):
        positions = np.flatnonzero(analysis_ids == id(analysis))
        yield analysis, positions, np.array(model_indices)[positions]


def transform_analyses(
    models: Sequence[Model], transform: Callable[[Analysis], Analysis]
) -> list[Model]:
    """Return the same models with `transform` applied once to each distinct analysis."""
    updated_analyses = {
        analysis: transform(analysis) for analysis in {model.analysis for model in models}
    }
    return [Model(updated_analyses[model.analysis], model.model_index) for model in models]
