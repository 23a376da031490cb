"""Models with their evidence against one denominator: the state of every result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from bayesfactor_py.comparison.evidence import compare_models
from bayesfactor_py.comparison.model_priors import ModelPrior, PriorArgument
from bayesfactor_py.comparison.searched import SearchedSpace
from bayesfactor_py.comparison.space import ModelSpace
from bayesfactor_py.comparison.term_table import TermTable
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.formula.terms import format_term_label
from bayesfactor_py.models.analysis import Analysis, Model
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Ints
from bayesfactor_py.numerics.evidence import Evidence


@dataclass(frozen=True, eq=False)
class Comparison:
    """Rows of models, each against the same denominator.

    Attributes
    ----------
    top_down : bool
        Whether each row is the denominator with one term removed.
    original_denominator : Comparison or None
        After a division, the denominator that the rows had before it. It is not listed as a row,
        but it remains in the model space.
    search : SearchedSpace or None
        The whole space, if the rows are the best models of a search.
    """

    models: tuple[Model, ...]
    denominator: Model
    evidence: Evidence
    integration_options: IntegrationOptions
    top_down: bool = False
    original_denominator: Comparison | None = None
    search: SearchedSpace | None = None

    @classmethod
    def fit_models(
        cls, models: Sequence[Model], denominator: Model, integration_options: IntegrationOptions
    ) -> Comparison:
        return cls(
            tuple(models),
            denominator,
            compare_models(models, denominator, integration_options),
            integration_options,
        )

    @classmethod
    def from_analysis(
        cls, analysis: TermAnalysis, integration_options: IntegrationOptions
    ) -> Comparison:
        """Return an unfitted comparison of the models of `analysis`, with every `log_bf` 0."""
        models = [Model(analysis, model_index) for model_index in range(analysis.models.row_count)]
        denominator = Model(analysis, len(analysis.models) - 1)
        placeholder_evidence = Evidence.from_exact(np.zeros(len(models)))
        return cls(
            tuple(models),
            denominator,
            placeholder_evidence,
            integration_options,
            analysis.models.top_down,
        )

    def refit_models(
        self, integration_options: IntegrationOptions, min_points: Ints | int = 0
    ) -> Comparison:
        """Recompute the same rows, with at least `min_points` integration points each."""
        evidence = compare_models(self.models, self.denominator, integration_options, min_points)
        original_denominator = self.original_denominator and self.original_denominator.refit_models(
            integration_options
        )
        return replace(
            self,
            evidence=evidence,
            integration_options=integration_options,
            original_denominator=original_denominator,
        )

    def __getstate__(self) -> dict[str, Any]:
        # omits cached properties
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.models)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(model.label for model in self.models)

    @cached_property
    def term_table(self) -> TermTable:
        """The term table of the rows' models."""
        return TermTable.from_models(self.models)

    @cached_property
    def cache(self) -> dict[str, Any]:
        """Intermediate results that follow-up methods share, keyed by the kind of result."""
        return {}

    @property
    def analyses(self) -> list[Analysis]:
        """The distinct analyses of the rows, followed by the denominator's."""
        return list(dict.fromkeys(model.analysis for model in (*self.models, self.denominator)))

    @property
    def largest_analysis(self) -> Analysis:
        """The analysis of a restriction if there is one, otherwise the one with the most terms."""

        def count_terms(analysis: Analysis) -> float:
            return len(analysis.terms) if isinstance(analysis, TermAnalysis) else np.inf

        return max(self.analyses, key=count_terms)

    @cached_property
    def with_original_denominator(self) -> Comparison:
        """This comparison with `original_denominator` appended as the last row.

        A single row is a test of exactly two models, and is returned unchanged.
        """
        if self.original_denominator is None or len(self) < 2:
            return self
        return replace(
            self.concatenate_rows([self.original_denominator]), original_denominator=None
        )

    @cached_property
    def model_space(self) -> ModelSpace:
        """The distinct models, the denominator included."""
        extended = self.with_original_denominator
        distinct_models = ModelSpace.from_rows(
            extended.models, extended.denominator, extended.evidence, listed_count=len(self)
        )
        return distinct_models.drop_reference_only_model()

    def resolve_model_prior(
        self, prior: PriorArgument | None, arguments: Mapping[str, object]
    ) -> ModelPrior:
        """Validate the user's `prior`, which defaults to a search's own, or else is uniform."""
        default_name = "uniform" if self.search is None else self.search.prior.name
        return ModelPrior.from_arguments(prior, arguments, default_name)

    def require_enumeration(self, action: str) -> None:
        if self.search is not None:
            raise BayesFactorError(
                f"{action} needs a complete table of models, and these are only the best of a "
                "search. Use inclusion(); choose one model, as in bf.max(); or enumerate the terms "
                "that matter, with whichModels='withmain'."
            )

    def require_rows(self) -> None:
        if not self.models:
            raise BayesFactorError("This result has no rows. Select at least one.")

    def require_single_model(self, action: str) -> Model:
        """Return the only model, or raise an error that names `action`."""
        if len(self) != 1:
            raise BayesFactorError(
                f"{action} needs one model, but there are {len(self)}. "
                "Choose one first, as in bf[0], bf['a + b'] or bf.max()."
            )
        return self.models[0]

    def format_row_label(self, row: int) -> str:
        """Return the model's label or, in a top-down table, the term that it omits."""
        model = self.models[row]
        if not self.top_down:
            return model.label
        full_terms = _get_term_labels_by_variables(self.denominator)
        (omitted,) = full_terms.keys() - _get_term_labels_by_variables(model).keys()
        return f"Omit {full_terms[omitted]}"

    def abbreviate_labels(self) -> tuple[list[str], list[str]]:
        """Return each row's label without the terms common to all models, and those terms."""
        models = [*self.models, self.denominator]
        if self.top_down or not all(isinstance(model.analysis, TermAnalysis) for model in models):
            return [self.format_row_label(row) for row in range(len(self))], []
        table = TermTable.from_models(models)
        is_common = table.include[:-1].all(axis=0) & (table.include[-1] | table.nuisance)
        common_labels = list(compress(table.labels, is_common))
        row_labels = (
            " + ".join(compress(table.labels, row & ~is_common)) for row in table.include[:-1]
        )
        return [label or "(those alone)" for label in row_labels], common_labels

    def take_rows(self, rows: Ints) -> Comparison:
        models = tuple(self.models[row] for row in rows.tolist())
        keeps_all_rows = np.array_equal(np.sort(rows), np.arange(len(self)))
        search = self.search if keeps_all_rows else None
        return replace(self, models=models, evidence=self.evidence[rows], search=search)

    def concatenate_rows(self, others: Sequence[Comparison]) -> Comparison:
        """Return these rows followed by those of `others`, which have the same denominator."""
        parts = [self, *others]
        return replace(
            self,
            models=tuple(model for part in parts for model in part.models),
            evidence=Evidence.concatenate([part.evidence for part in parts]),
            search=None,
            top_down=all(part.top_down for part in parts),
            original_denominator=next(
                (part.original_denominator for part in parts if part.original_denominator), None
            ),
        )

    def make_denominator_row(self) -> Comparison:
        """Return the one-row comparison of the denominator with itself."""
        return Comparison(
            (self.denominator,),
            self.denominator,
            Evidence.from_exact(0.0),
            self.integration_options,
        )

    def divide_by(self, other: Comparison) -> Comparison:
        """Compare these models with the single model of `other`, which has the same denominator."""
        (denominator,) = other.models

        def divide_rows(rows: Comparison) -> Comparison:
            evidence = rows.evidence - other.evidence
            return Comparison(rows.models, denominator, evidence, self.integration_options)

        return replace(
            divide_rows(self),
            search=self.search,
            original_denominator=divide_rows(
                self.original_denominator or self.make_denominator_row()
            ),
        )

    def check_same_data(self, other: Comparison, action: str) -> None:
        """Raise an error unless `other` is the same kind of test of the same data."""
        own_basis = self.denominator.analysis.base_analysis
        other_basis = other.denominator.analysis.base_analysis
        have_terms = isinstance(own_basis, TermAnalysis) and isinstance(other_basis, TermAnalysis)
        is_same_class = have_terms or type(own_basis) is type(other_basis)
        if own_basis.kind != other_basis.kind or not is_same_class:
            raise BayesFactorError(
                f"Cannot {action} Bayes factors from different kinds of test ({own_basis.kind}; "
                f"{other_basis.kind}), whose models are specified differently. If their "
                "denominators are the same hypothesis about the same data, divide the values: "
                "one.bf / other.bf."
            )
        if own_basis is not other_basis and not own_basis.has_same_data(other_basis):
            raise BayesFactorError(
                f"Cannot {action} Bayes factors from different data: the responses or the rows "
                "used differ. If values are missing, drop those rows before both fits."
            )

    def check_same_denominator(self, other: Comparison, action: str) -> None:
        """Raise an error if the denominator of `other` has different terms or priors."""
        if self.denominator != other.denominator:
            raise BayesFactorError(
                f"Cannot {action} Bayes factors with different denominators: "
                f"{self.denominator.label!r} and {other.denominator.label!r} differ in their "
                "terms, priors or covariance. First divide each by a model that they share. If "
                "their assumptions() differ, give both calls the same equal_var and sphericity."
            )


def _get_term_labels_by_variables(model: Model) -> dict[frozenset[str], str]:
    return {frozenset(term): format_term_label(term) for term in model.terms}
