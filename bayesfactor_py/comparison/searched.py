"""What a result knows about a model space that was searched, and not enumerated."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesfactor_py.comparison.model_priors import ModelPrior
from bayesfactor_py.comparison.space import ModelSpace
from bayesfactor_py.formula.terms import Term, format_term_label
from bayesfactor_py.models.analysis import Model
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.numerics.arrays import Array, Mask, exp
from bayesfactor_py.numerics.evidence import Evidence

DEFAULT_SEARCH_PRIOR = "beta-binomial"  # unlike a uniform prior, it corrects for multiplicity
DEFAULT_SEARCH_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class SearchSummary:
    """The posterior over all the models of the tested `terms`, under one model prior.

    Attributes
    ----------
    log_prior, log_posterior : Evidence
        The log probability of the models with each term, and then without each. In a hierarchy,
        the same two for the matched models follow.
    log_prior_by_size : ndarray, shape (terms + 1,)
        The log prior probability of one model with that many tested terms.
    log_mean_bf : float
        The log of the prior mean of the Bayes factor against the denominator.
    models, log_weight
        A weighted sample that represents the posterior. Every term is in some model.
    best_models : ndarray, shape (m, terms)
    error_bound : float
        The distance within which all the terms' probabilities lie, with 95% confidence.
    """

    terms: list[Term]
    log_prior: Evidence
    log_posterior: Evidence
    log_prior_by_size: Array
    log_mean_bf: float
    models: list[Model]
    log_weight: Array
    best_models: Mask
    error_bound: float

    @property
    def is_hierarchy(self) -> bool:
        return len(self.log_prior) > 2 * len(self.terms)

    def build_inclusion_table(self, *, matched: bool) -> pd.DataFrame:
        """Return the columns of `Inclusion.to_frame`, and the error of each `posterior`."""
        indices = np.arange(len(self.terms))
        with_term = indices + 2 * len(indices) * (matched and self.is_hierarchy)
        without_term = with_term + len(indices)
        log_odds = self.log_posterior[with_term] - self.log_posterior[without_term]
        log_prior_odds = self.log_prior[with_term] - self.log_prior[without_term]
        if matched and self.is_hierarchy:
            posterior = np.minimum(exp(self.log_posterior.log_bf[with_term]), 1)
            error = posterior * self.log_posterior.error[with_term]
        else:
            posterior = expit(log_odds.log_bf)
            error = posterior * expit(-log_odds.log_bf) * log_odds.error
        columns = {"prior": exp(self.log_prior.log_bf[with_term]), "posterior": posterior}
        columns |= (log_odds - log_prior_odds).to_columns() | {
            "posterior_error": np.minimum(error, 0.5)
        }
        table = pd.DataFrame(columns, pd.Index(map(format_term_label, self.terms), name="term"))
        by_degree = np.argsort([len(term) for term in self.terms], kind="stable")
        caption = "matched models, searched" if matched else "all models, searched"
        return table.iloc[by_degree].rename_axis(columns=caption)

    def build_probability_table(self, space: ModelSpace, log_shift: float) -> pd.DataFrame:
        """Return the shares of the whole space that the models of `space` have.

        `log_shift` is the log Bayes factor of the search's denominator against theirs.
        """
        models, evidence = space.models, space.evidence
        tested = set(self.terms)
        log_prior = self.log_prior_by_size[[len(tested.intersection(m.terms)) for m in models]]
        log_posterior = np.minimum(log_prior + evidence.log_bf - log_shift - self.log_mean_bf, 0)
        columns = {"prior": exp(log_prior), "posterior": exp(log_posterior)}
        index = pd.Index([model.label for model in models], name="model")
        return pd.DataFrame(columns | evidence.to_columns(), index)


@dataclass(frozen=True, eq=False)
class SearchedSpace(ABC):
    """A search under the model `prior`, to a `tolerance` in each term's probability."""

    prior: ModelPrior
    tolerance: float

    @abstractmethod
    def get_summary(self, prior: ModelPrior) -> SearchSummary:
        """Return the summary under `prior`, which takes another search if it is a new one."""

    @abstractmethod
    def repeat(self, tolerance: float, integration_options: IntegrationOptions) -> SearchedSpace:
        """Return the same search with other settings, and no cached summaries."""
