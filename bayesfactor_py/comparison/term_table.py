"""The model-by-term inclusion matrix, and whether it holds every model of its terms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from bayesfactor_py.errors import BayesFactorError, TooLargeError
from bayesfactor_py.formula.hierarchy import compute_eligibility, enumerate_models
from bayesfactor_py.formula.terms import Term, format_model_label, format_term_label
from bayesfactor_py.models.analysis import Model, group_by_analysis
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Ints, Mask, find_unique_rows

# Models searched for a missing neighbour to report: the largest few always have one.
_MAX_MODELS_SEARCHED = 50


@dataclass(frozen=True, eq=False)
class TermTable:
    """`include` has shape (models, terms). Nuisance terms are those that no analysis tests."""

    terms: list[Term]
    include: Mask
    nuisance: Mask
    kinds: list[str]
    max_terms: int | None = None

    @classmethod
    def from_models(cls, models: Sequence[Model]) -> TermTable:
        column_indices: dict[frozenset[str], int] = {}
        terms: list[Term] = []
        kinds = []
        parts = []
        for analysis, rows, model_indices in group_by_analysis(models):
            if not isinstance(analysis, TermAnalysis):
                raise BayesFactorError(
                    f"A test of the type {analysis.kind!r} has no terms to include. Use "
                    "probabilities() with the uniform prior, or with one weight for each model."
                )
            for term, kind in zip(analysis.terms, analysis.scales.kinds, strict=True):
                if frozenset(term) not in column_indices:
                    column_indices[frozenset(term)] = len(terms)
                    terms.append(term)
                    kinds.append(kind)
            columns = np.array(
                [column_indices[frozenset(term)] for term in analysis.terms], np.intp
            )
            parts.append((analysis.models, rows, model_indices, columns))
        include = np.zeros((len(models), len(terms)), bool)
        nuisance = np.ones(len(terms), bool)
        for model_set, rows, model_indices, columns in parts:
            include[rows[:, None], columns] = model_set.include[model_indices]
            nuisance[columns] &= model_set.nuisance
        term_limits = {model_set.max_terms for model_set, *_ in parts}
        return cls(
            terms, include, nuisance, kinds, term_limits.pop() if len(term_limits) == 1 else None
        )

    @property
    def labels(self) -> list[str]:
        return [format_term_label(term) for term in self.terms]

    @property
    def included_term_indices(self) -> list[int]:
        """The indices of the terms that are in at least one model."""
        return np.flatnonzero(self.include.any(axis=0)).tolist()

    def take_models(self, models: Ints | Mask) -> TermTable:
        return replace(self, include=self.include[models])

    def select_varying_terms(self) -> TermTable:
        """Return the table of the terms that some models have and others lack, by degree."""
        varies = self.include.any(axis=0) & ~self.include.all(axis=0)
        order = sorted(np.flatnonzero(varies).tolist(), key=lambda t: len(self.terms[t]))
        return TermTable(
            terms=[self.terms[index] for index in order],
            include=self.include[:, order],
            nuisance=self.nuisance[order],
            kinds=[self.kinds[index] for index in order],
            max_terms=self.max_terms,
        )

    def respects_marginality(self) -> bool:
        """Return whether every model has the margins of each of its interactions."""
        return not (self.include & ~compute_eligibility(self.terms, self.include)).any()

    def is_complete(self) -> bool:
        """Return whether the models are every subset of the varying terms.

        Every subset that respects marginality also qualifies. Only then is each term tested both
        with and without each of the others, as far as `max_terms` allows.
        """
        tested = self.select_varying_terms()
        if not tested.terms:
            return False
        model_count = len(find_unique_rows(tested.include)[0])
        max_size = min(self.max_terms or len(tested.terms), len(tested.terms))
        if model_count == sum(math.comb(len(tested.terms), size) for size in range(max_size + 1)):
            return True
        if not tested.respects_marginality():
            return False
        try:
            enumerate_models(tested.terms, "withmain", model_count - 1, self.max_terms)
        except TooLargeError:
            return False
        return True

    def find_missing_model(self) -> str | None:
        """Return the label of an absent model that is one term from a present model, or None."""
        present = {row.tobytes() for row in self.include}
        largest_first = self.include[np.argsort(-self.include.sum(axis=1), kind="stable")]
        varies = self.include.any(axis=0) & ~self.include.all(axis=0)
        fixed_first = sorted(np.flatnonzero(varies), key=lambda t: self.kinds[t] == "random")
        for row in largest_first[:_MAX_MODELS_SEARCHED]:
            neighbours = row ^ np.eye(len(row), dtype=bool)[fixed_first]
            is_valid = ~(neighbours & ~compute_eligibility(self.terms, neighbours) & varies).any(
                axis=1
            )
            for neighbour in neighbours[is_valid]:
                if neighbour.tobytes() not in present:
                    return format_model_label(compress(self.labels, neighbour))
        return None
