"""Inclusion Bayes factors: each term's evidence, averaged over models in log space."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesfactor_py.comparison.model_priors import ModelPrior
from bayesfactor_py.comparison.space import ModelSpace
from bayesfactor_py.comparison.term_table import TermTable
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.formula.hierarchy import compute_eligibility, compute_margin_matrix
from bayesfactor_py.numerics.arrays import Array, Mask, log_sum_exp
from bayesfactor_py.numerics.evidence import Evidence


@dataclass(frozen=True, eq=False)
class Inclusion:
    """For each term of a complete model space, the models on each side of its inclusion odds.

    Attributes
    ----------
    with_term, without_term : ndarray, shape (terms, models)
        Masks of the models in the numerator and in the denominator.
    """

    model_space: ModelSpace
    log_prior: Array
    with_term: Mask
    without_term: Mask
    is_matched: bool

    @classmethod
    def from_model_space(
        cls, space: ModelSpace, prior: ModelPrior, *, matched: bool, action: str = "Inclusion"
    ) -> Inclusion:
        complete_space = space.select_for_inclusion(action)
        with_term = complete_space.tested_term_table.include.T
        without_term = ~with_term
        if matched:
            is_paired = _find_matched_models(complete_space.tested_term_table).T
            with_term = with_term & is_paired
            without_term = without_term & is_paired
        return cls(
            complete_space,
            complete_space.compute_log_prior(prior, within=space),
            with_term,
            without_term,
            matched,
        )

    @property
    def labels(self) -> list[str]:
        return self.model_space.tested_term_table.labels

    @property
    def caption(self) -> str:
        """The name of the column axis in a result table."""
        return "matched models" if self.is_matched else "all models"

    def compute_bayes_factors(self, evidence: Evidence) -> Evidence:
        """Compute each term's inclusion Bayes factor from the `evidence` of the models."""
        numerator = evidence.compute_weighted_means(
            np.where(self.with_term, self.log_prior, -np.inf)
        )
        denominator = evidence.compute_weighted_means(
            np.where(self.without_term, self.log_prior, -np.inf)
        )
        return numerator - denominator

    def to_frame(self) -> pd.DataFrame:
        log_joint = self.log_prior + self.model_space.evidence.log_bf
        probabilities = {"prior": self.log_prior, "posterior": log_joint - log_sum_exp(log_joint)}
        columns = {
            name: np.minimum(self.with_term @ np.exp(log_probability), 1)
            for name, log_probability in probabilities.items()
        }
        table = self._build_term_frame(
            columns | self.compute_bayes_factors(self.model_space.evidence).to_columns()
        )
        return table.rename_axis(columns=self.caption)

    def compare_best_models(self) -> pd.DataFrame:
        """Compare the best model with each term against the best model without it."""
        evidence = self.model_space.evidence
        best_with = np.where(self.with_term, evidence.log_bf, -np.inf).argmax(axis=1)
        best_without = np.where(self.without_term, evidence.log_bf, -np.inf).argmax(axis=1)
        columns = {
            "best_with": [self.model_space.models[row].label for row in best_with],
            "best_without": [self.model_space.models[row].label for row in best_without],
        }
        return self._build_term_frame(
            columns | (evidence[best_with] - evidence[best_without]).to_columns()
        )

    def _build_term_frame(self, columns: dict) -> pd.DataFrame:
        return pd.DataFrame(columns, pd.Index(self.labels, name="term"))


def _find_matched_models(table: TermTable) -> Mask:
    """Return whether each model has all of each term's margins and none of its interactions."""
    if not table.respects_marginality():
        raise BayesFactorError(
            "Matched inclusion needs models that have the main effects of their interactions. "
            "Use whichModels='withmain', or matched=False."
        )
    has_higher_order_term = (
        table.include.astype(np.float32) @ compute_margin_matrix(table.terms) > 0
    )
    is_at_max_terms = table.include.sum(axis=1, keepdims=True) == table.max_terms
    return (
        compute_eligibility(table.terms, table.include)
        & ~has_higher_order_term
        & (table.include | ~is_at_max_terms)
    )
