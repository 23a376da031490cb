"""The distinct models of a result, and checks that they support inclusion and averaging."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesfactor_py.comparison.model_priors import ModelPrior
from bayesfactor_py.comparison.term_table import TermTable
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.analysis import Model
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, exp, log_sum_exp, softmax
from bayesfactor_py.numerics.evidence import Evidence

# Posterior mass of the models with max_terms terms, at equal prior odds. Above this value, most of
# the mass would be on larger models if they were allowed.
_MAX_MASS_AT_TERM_LIMIT = 0.9


@dataclass(frozen=True, eq=False)
class ModelSpace:
    """Distinct competing models, with their evidence against the result's denominator.

    Attributes
    ----------
    row_indices : ndarray
        Each model's row in the result, where the denominator follows the last.
    is_listed : ndarray
        Whether a model is one of the result's own rows, and not only a denominator.
    """

    models: list[Model]
    row_indices: Ints
    is_listed: Mask
    evidence: Evidence

    @classmethod
    def from_rows(
        cls, models: Sequence[Model], denominator: Model, evidence: Evidence, *, listed_count: int
    ) -> ModelSpace:
        """Deduplicate `models` and `denominator`. The first `listed_count` are listed rows."""
        all_models = [*models, denominator]
        is_one_analysis = all(model.analysis is denominator.analysis for model in models)
        first_indices: dict[object, int] = {}
        for index, model in enumerate(all_models):
            first_indices.setdefault(
                model.model_index if is_one_analysis else model.identity, index
            )
        rows = np.array(list(first_indices.values()))
        distinct_models = [all_models[row] for row in first_indices.values()]
        return cls(
            distinct_models, rows, rows < listed_count, append_denominator_row(evidence)[rows]
        )

    def drop_reference_only_model(self) -> ModelSpace:
        """Drop an intercept-only denominator that lacks the nuisance terms: it is no candidate."""
        if not self.has_terms:
            return self
        has_nuisance_terms = np.asarray(
            self.term_table.include[:, self.term_table.nuisance].all(axis=1)
        )
        return (
            self
            if has_nuisance_terms.all() or not has_nuisance_terms.any()
            else self.take_models(has_nuisance_terms)
        )

    def take_models(self, mask: Mask) -> ModelSpace:
        models = [self.models[index] for index in np.flatnonzero(mask).tolist()]
        return ModelSpace(models, self.row_indices[mask], self.is_listed[mask], self.evidence[mask])

    @property
    def has_terms(self) -> bool:
        return all(
            isinstance(analysis, TermAnalysis) for analysis in {m.analysis for m in self.models}
        )

    @cached_property
    def term_table(self) -> TermTable:
        return TermTable.from_models(self.models)

    @cached_property
    def tested_term_table(self) -> TermTable:
        return self.term_table.select_varying_terms()

    @cached_property
    def is_truncated(self) -> bool:
        """Whether the posterior concentrates at `max_terms`, so that terms exclude each other."""
        max_terms = self.term_table.max_terms
        is_tested = ~self.term_table.nuisance
        if max_terms is None or max_terms >= is_tested.sum() or not self.evidence.log_bf.any():
            return False
        is_at_max_terms = self.term_table.include[:, is_tested].sum(axis=1) == max_terms
        posterior = softmax(self.evidence.log_bf)
        return bool(
            is_at_max_terms[posterior.argmax()]
            or posterior @ is_at_max_terms > _MAX_MASS_AT_TERM_LIMIT
        )

    def _check_not_truncated(self, action: str) -> None:
        if self.is_truncated:
            raise BayesFactorError(
                f"{action} is not possible here: the best models have all the terms that "
                f"max_terms={self.term_table.max_terms} allows, so real effects would exclude each "
                "other. Raise max_terms, or use whichModels='top' without it."
            )

    @cached_property
    def complete_space(self) -> ModelSpace | None:
        """These models if they form a complete set, without denominators if necessary; or None."""
        if self.is_truncated:
            return None
        denominators = np.flatnonzero(~self.is_listed).tolist()
        exclusion_sets: list[list[int]] = [[], *([index] for index in denominators), denominators]
        for excluded in exclusion_sets:
            is_kept = np.ones(len(self.models), bool)
            is_kept[excluded] = False
            if self.term_table.take_models(is_kept).is_complete():
                return self if is_kept.all() else self.take_models(is_kept)
        return None

    def select_for_inclusion(self, action: str) -> ModelSpace:
        """Return `complete_space`, or raise an error that names a missing model."""
        self.require_two_models()
        self._check_not_truncated(action)
        if self.complete_space is not None:
            return self.complete_space
        if not self.tested_term_table.terms:
            raise BayesFactorError("These models all have the same terms, so none can be tested.")
        raise BayesFactorError(
            f"{action} needs every model that its terms make, or a term would get the evidence "
            f"for others.{self._format_missing_model_hint()} Use the whole table of anovaBF or "
            "generalTestBF, with whichModels='withmain'; or, to test one term, "
            "divide a model by the same without it."
        )

    def select_for_averaging(self) -> ModelSpace:
        """Return `complete_space`, or else these models if one of them has every tested term."""
        self._check_not_truncated("Averaging over models")
        if self.complete_space is not None:
            return self.complete_space
        if self.tested_term_table.include.all(axis=1).any():
            return self
        raise BayesFactorError(
            "No model here has all the terms, so an average would set some real effects to 0."
            f"{self._format_missing_model_hint()} Choose one model, as in bf.max(), or use the "
            "whole table, with whichModels='withmain'."
        )

    def _format_missing_model_hint(self) -> str:
        label = self.term_table.find_missing_model()
        return f" The model {label!r} is missing." if label else ""

    def require_two_models(self) -> None:
        if len(self.models) < 2:
            raise BayesFactorError("There is only one model here. Keep at least two to compare.")

    def compute_log_prior(self, prior: ModelPrior, within: ModelSpace | None = None) -> Array:
        """Compute each model's log prior probability.

        If `within` is given, `prior.weights` has one weight for each model of that larger space.
        """
        if prior.weights is not None and within is not None:
            log_weight = within.compute_log_prior(prior)[
                np.isin(within.row_indices, self.row_indices)
            ]
        else:
            log_weight = prior.compute_log_weights(len(self.models), lambda: self.tested_term_table)
        return log_weight - log_sum_exp(log_weight)

    def build_probability_table(self, prior: ModelPrior) -> pd.DataFrame:
        """Return each model's prior and posterior probability and its Bayes factors."""
        self.require_two_models()
        log_prior = self.compute_log_prior(prior)
        log_joint = log_prior + self.evidence.log_bf
        log_bf_m = _compute_log_odds(log_joint) - _compute_log_odds(log_prior)
        columns = {
            "prior": np.exp(log_prior),
            "posterior": np.exp(log_joint - log_sum_exp(log_joint)),
            "bf_m": exp(log_bf_m),
            "bf": exp(self.evidence.log_bf),
            "error": self.evidence.error,
            "log_bf_m": log_bf_m,
            "log_bf": self.evidence.log_bf,
        }
        return pd.DataFrame(columns, pd.Index([model.label for model in self.models], name="model"))


def append_denominator_row(evidence: Evidence) -> Evidence:
    """Append the denominator's row, whose `log_bf` is exactly 0, to `evidence`."""
    return Evidence.concatenate([evidence, Evidence.from_exact(0.0)])


def _compute_log_odds(log_weight: Array) -> Array:
    """Compute the log odds of each weight against the others, without the cancellation in 1 - p."""
    log_prefix_sum = np.logaddexp.accumulate(np.r_[-np.inf, log_weight[:-1]])
    log_suffix_sum = np.logaddexp.accumulate(np.r_[-np.inf, log_weight[:0:-1]])[::-1]
    return np.asarray(log_weight - np.logaddexp(log_prefix_sum, log_suffix_sum))
