"""Prior and posterior odds, and the model probabilities that follow from them."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.comparison.space import ModelSpace
from bayesfactor_py.errors import (
    MAX_SUGGESTION_CANDIDATES,
    BayesFactorError,
    build_unknown_name_error,
)
from bayesfactor_py.numerics.arrays import Array, exp, log_sum_exp
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.public import public
from bayesfactor_py.reports.display import DisplayTable, format_display_rows, format_shared_terms
from bayesfactor_py.results.matrix import validate_reciprocal
from bayesfactor_py.results.parameter_docs import ODDS_SETUP
from bayesfactor_py.results.rows import ModelRows, build_value_table


@dataclass(frozen=True, eq=False, repr=False)
class Odds(ModelRows):
    """The odds of models against a denominator. Prior odds times a result are posterior odds.

    As with Bayes factors, `1 / odds` swaps one row with the denominator, and dividing by one row
    makes that the denominator.
    """

    is_posterior: bool

    @property
    def denominator(self) -> str:
        """The name of the model that every row is compared with."""
        return self.comparison.denominator.label

    @property
    def log_odds(self) -> Array:
        """The natural log of each row's odds."""
        return self.comparison.evidence.log_bf.copy()

    @property
    def odds(self) -> Array:
        """Each row's odds."""
        return exp(self.comparison.evidence.log_bf)

    @public(setup=ODDS_SETUP)
    def to_frame(self) -> pd.DataFrame:
        """The odds as a table.

        Returns
        -------
        DataFrame
            Indexed by label, with `odds`, `log_odds` and `error`.

        Examples
        --------
        >>> odds.to_frame()["odds"].round(1).tolist()
        [2.9, 2.9, 11.9, 4.4]
        """
        return build_value_table(self.comparison, "odds")

    def __mul__(self, result: Any) -> Odds:
        if self.is_posterior:
            raise BayesFactorError(
                "These odds already hold a Bayes factor. Multiply prior odds, from newPriorOdds."
            )
        is_bayes_factor = isinstance(result, ModelRows) and hasattr(result, "log_bf")
        if not (is_bayes_factor and _has_same_models(self.comparison, result.comparison)):
            raise BayesFactorError(
                "Odds multiply only a result with the same models, in the same order and against "
                "the same denominator. Make them with newPriorOdds(that result)."
            )
        evidence = result.comparison.evidence
        evidence = replace(evidence, log_bf=evidence.log_bf + self.log_odds)
        return Odds(replace(self.comparison, evidence=evidence), is_posterior=True)

    __rmul__ = __mul__

    def __truediv__(self, other: Odds) -> Odds:
        if not (isinstance(other, Odds) and other.is_posterior == self.is_posterior):
            raise BayesFactorError("Divide prior odds by prior odds, or posterior by posterior.")
        self.comparison.check_same_data(other.comparison, "divide")
        self.comparison.check_same_denominator(other.comparison, "divide")
        other.comparison.require_single_model("The divisor of odds")
        return replace(self, comparison=self.comparison.divide_by(other.comparison))

    def __rtruediv__(self, dividend: object) -> Odds:
        validate_reciprocal(dividend)
        return replace(self, comparison=self.comparison.make_denominator_row()) / self

    @public(setup=ODDS_SETUP)
    def probabilities(self) -> Probabilities:
        """The probability of each model, if one of them or the denominator is true.

        Returns
        -------
        Probabilities
            The denominator is last.

        Examples
        --------
        >>> odds.probabilities().probabilities.round(2)
        array([0.12, 0.12, 0.52, 0.19, 0.04])
        """
        extended = self.comparison.with_original_denominator
        space = ModelSpace.from_rows(
            extended.models, extended.denominator, extended.evidence, listed_count=len(self)
        )
        space.require_two_models()
        all_models = Comparison(
            tuple(space.models), extended.denominator, space.evidence, extended.integration_options
        )
        return normalise_probabilities(Probabilities(all_models, self.is_posterior), log_total=0)

    @override
    def _build_display_table(self) -> DisplayTable:
        denominator = self.comparison.denominator
        return DisplayTable(
            title="Posterior odds" if self.is_posterior else "Prior odds",
            preamble=format_shared_terms(self.comparison),
            value_header="Odds",
            rows=format_display_rows(self.comparison),
            denominator=denominator.description,
            notes=[f"Model type: {denominator.analysis.base_analysis.kind}"],
        )


def build_prior_odds(result: ModelRows, odds: Any) -> Odds:
    """Build prior odds for the rows of `result`, from one value or one value per row."""
    values = options.validate_numbers(odds, "Prior odds", 0)
    if len(values) not in (1, len(result)):
        raise BayesFactorError(
            f"Got {len(values)} prior odds for {len(result)} rows. Give one, or one for each."
        )
    comparison = result.comparison
    log_odds = Evidence.from_exact(np.log(values) + np.zeros(len(result)))
    return Odds(
        Comparison(
            comparison.models, comparison.denominator, log_odds, comparison.integration_options
        ),
        is_posterior=False,
    )


def _has_same_models(first: Comparison, second: Comparison) -> bool:
    return first.models == second.models and first.denominator == second.denominator


@dataclass(frozen=True, eq=False, repr=False)
class Probabilities(ModelRows):
    """Model probabilities. A subset keeps its values; `p / 1` makes it sum to 1 again."""

    is_posterior: bool

    @property
    def log_probabilities(self) -> Array:
        """The natural log of each probability."""
        return self.comparison.evidence.log_bf.copy()

    @property
    def probabilities(self) -> Array:
        """Each model's probability."""
        return exp(self.comparison.evidence.log_bf)

    @public(setup=ODDS_SETUP)
    def to_frame(self) -> pd.DataFrame:
        """The probabilities as a table.

        Returns
        -------
        DataFrame
            Indexed by label, with `probs`, `log_probs` and `error`.

        Examples
        --------
        >>> print(round(odds.probabilities().to_frame().loc["ID", "probs"], 3))
        0.043
        """
        return build_value_table(self.comparison, "probs")

    @public(setup=ODDS_SETUP)
    def sum(self) -> float:
        """The probability of all these models together.

        Returns
        -------
        float

        Examples
        --------
        >>> round(odds.probabilities().head(2).sum(), 2)
        0.71
        """
        return float(self.probabilities.sum())

    def __truediv__(self, total: float) -> Probabilities:
        return normalise_probabilities(
            self, log_total=math.log(options.validate_number(total, "The total", 0))
        )

    @public(setup=ODDS_SETUP)
    def filter(self, pattern: str, *, fixed: bool = False) -> Probabilities:
        """The models whose labels match a pattern. They keep their probabilities.

        Parameters
        ----------
        pattern : str
            A regular expression.
        fixed : bool
            Take the pattern as plain text.

        Returns
        -------
        Probabilities

        Examples
        --------
        >>> round(odds.probabilities().filter("shape").sum(), 2)
        0.83
        """
        try:
            search = re.compile(re.escape(pattern) if fixed else pattern).search
        except re.error, TypeError:
            raise BayesFactorError(
                f"{pattern!r} is not a regular expression. Pass fixed=True."
            ) from None
        matches = [bool(search(label)) for label in self.labels]
        if not any(matches):
            raise build_unknown_name_error(
                pattern, self.labels[:MAX_SUGGESTION_CANDIDATES], "model pattern"
            )
        return self[matches]

    @override
    def _build_display_table(self) -> DisplayTable:
        return DisplayTable(
            title="Posterior probabilities" if self.is_posterior else "Prior probabilities",
            preamble=format_shared_terms(self.comparison, shows_denominator=False),
            value_header="Probabilities",
            rows=format_display_rows(self.comparison),
            notes=[f"Total probability: {self.sum():.4g}"],
        )


def normalise_probabilities(probabilities: Probabilities, *, log_total: float) -> Probabilities:
    """Rescale to sum to exp(`log_total`). Each error becomes that of a ratio to the mean."""
    values = probabilities.comparison.evidence
    with np.errstate(under="ignore"):
        relative = values - values.compute_weighted_means(np.zeros((1, len(values))))
        rescaled = replace(relative, log_bf=values.log_bf - log_sum_exp(values.log_bf) + log_total)
    return replace(probabilities, comparison=replace(probabilities.comparison, evidence=rescaled))
