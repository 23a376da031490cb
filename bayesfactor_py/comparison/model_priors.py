"""Prior probabilities of models."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np
import pandas as pd
from scipy.special import betaln

from bayesfactor_py import options
from bayesfactor_py.comparison.term_table import TermTable
from bayesfactor_py.errors import BayesFactorError, build_unknown_name_error
from bayesfactor_py.formula.hierarchy import compute_eligibility
from bayesfactor_py.formula.terms import require_term_index
from bayesfactor_py.numerics.arrays import Array, Ints

PriorArgument = str | Mapping[str, float] | Sequence[float]

_DEFAULT_PARAMETERS: dict[str, dict[str, float]] = {
    "uniform": {},
    "beta-binomial": {"a": 1.0, "b": 1.0},
    "wilson": {"lambda_": 1.0},
    "castillo": {"u": 1.0},
    "bernoulli": {"q": 0.5},
}
_MAX_PARAMETER = 1e9
_MAX_LOG_PARAMETER = 300  # keeps Castillo's pᵘ finite


class PriorParameters(TypedDict, total=False):
    """The parameters of the named priors, as users pass them."""

    a: float | None
    b: float | None
    lambda_: float | None
    u: float | None
    q: float | None


@dataclass(frozen=True, slots=True)
class ModelPrior:
    """A named prior with its parameters; or each term's probability; or each model's weight."""

    name: str = "uniform"
    parameters: dict[str, float] = field(default_factory=dict)
    term_probabilities: dict[str, float] | None = None
    weights: list[float] | None = None

    @classmethod
    def from_arguments(
        cls,
        prior: PriorArgument | None,
        arguments: Mapping[str, object],
        default_name: str = "uniform",
    ) -> ModelPrior:
        """Validate the user's `prior` and any `PriorParameters` keys in `arguments`."""
        names = PriorParameters.__annotations__
        parameters = {name: arguments[name] for name in names if arguments.get(name) is not None}
        if prior is None or isinstance(prior, str):
            return cls._from_name(prior or default_name, parameters)
        if parameters:
            raise BayesFactorError(f"{', '.join(parameters)} applies to a named prior only.")
        if isinstance(prior, pd.Series) and not pd.api.types.is_integer_dtype(prior.index):
            raise BayesFactorError(
                "A labelled Series is ambiguous as a prior. For the terms' probabilities pass "
                ".to_dict(); for the models' weights, a list in the order of probabilities()."
            )
        if not isinstance(prior, Mapping):
            return cls(weights=options.validate_numbers(prior, "Each prior weight", 0))
        term_probabilities = {
            label: options.validate_number(value, f"The prior probability of {label!r}", 0, 1)
            for label, value in prior.items()
        }
        return cls(term_probabilities=term_probabilities)

    @classmethod
    def _from_name(cls, text: str, arguments: Mapping[str, object]) -> ModelPrior:
        normalised_name = re.sub(r"beta[ _.-]?binomial", "beta-binomial", text.lower())
        name = options.validate_choice(normalised_name, _DEFAULT_PARAMETERS, "prior")
        parameters = dict(_DEFAULT_PARAMETERS[name])
        for key, value in arguments.items():
            if key not in parameters:
                raise build_unknown_name_error(key, parameters, f"parameter of the {name} prior:")
            parameters[key] = options.validate_number(
                value, key, 0, 1 if key == "q" else _MAX_PARAMETER
            )
        return cls(name, parameters)

    def describe(self) -> str:
        """Return the name of a named prior, with its parameters."""
        name = self.name if self.name in ("uniform", "beta-binomial") else self.name.capitalize()
        values = ", ".join(f"{value:g}" for value in self.parameters.values())
        return f"{name}({values})" if values else name

    def compute_log_weights(
        self, model_count: int, get_tested_terms: Callable[[], TermTable]
    ) -> Array:
        """Compute the log prior weights of `model_count` models, up to an additive constant.

        `get_tested_terms` is called only for priors that depend on the models' terms.
        """
        if self.term_probabilities is not None:
            return _compute_log_weights_by_term(self.term_probabilities, get_tested_terms())
        if self.weights is None:
            if self.name == "uniform":
                return np.zeros(model_count)
            table = get_tested_terms()
            return self.compute_log_weights_by_size(table.include.sum(axis=1), len(table.terms))
        if len(self.weights) != model_count:
            raise BayesFactorError(
                f"prior has {len(self.weights)} weights, but there are {model_count} models. "
                "Give one for each row of probabilities()."
            )
        return np.log(self.weights)

    def compute_log_weights_by_size(self, model_size: Ints, term_count: int) -> Array:
        """Compute a named prior's log weights, of models with `model_size` of the tested terms."""
        if self.weights is not None or self.term_probabilities is not None:
            raise BayesFactorError(
                "A search needs a named prior, such as 'beta-binomial' or 'bernoulli'. Weights and "
                "the terms' own probabilities need a complete table."
            )
        term_count = max(term_count, 1)
        if self.name == "uniform":
            return np.zeros(len(model_size))
        if self.name == "bernoulli":
            q = self.parameters["q"]
            return np.asarray(model_size * np.log(q) + (term_count - model_size) * np.log1p(-q))
        if self.name == "wilson":
            b = self.parameters["lambda_"] * term_count
        elif self.name == "castillo":
            b = np.exp(min(self.parameters["u"] * np.log(term_count), _MAX_LOG_PARAMETER))
        else:
            b = self.parameters["b"]
        return np.asarray(
            betaln(model_size + self.parameters.get("a", 1.0), term_count - model_size + b)
        )


def _compute_log_weights_by_term(prior: Mapping[str, float], table: TermTable) -> Array:
    """Compute log weights from each term's inclusion probability, given its margins."""
    probabilities = np.full(len(table.terms), 0.5)
    for label, value in prior.items():
        probabilities[require_term_index(label, table.terms, "tested term")] = value
    is_omitted = ~table.include
    if table.respects_marginality():  # otherwise every term is always eligible
        is_omitted &= compute_eligibility(table.terms, table.include)
    return table.include @ np.log(probabilities) + is_omitted @ np.log1p(-probabilities)
