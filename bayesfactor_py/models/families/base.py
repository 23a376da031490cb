"""What estimates, plots and reports need to know about a response's distribution."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.models.integration_options import DEFAULT_TOLERANCE
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """The distribution of `data.response` given a linear predictor, under the named link."""

    name: ClassVar[str]
    models_name: ClassVar[str]
    """The family's name in a report, such as "Linear models"."""
    is_normal: ClassVar[bool] = False
    """Whether the response is the predictor plus normal noise, as t tests and R² assume."""
    default_tolerance: ClassVar[float] = DEFAULT_TOLERANCE
    link_names: ClassVar[tuple[str, ...]] = ()
    """The values that `link` may take. The first is the default."""

    data: Dataset
    link_name: str

    @abstractmethod
    def apply_inverse_link(self, predictor: Array, draws: TermDraws) -> Array:
        """Return the expected response for a linear predictor of shape (rows, draws)."""

    def apply_link(self, means: Array) -> Array:
        """Return the linear predictor of expected responses, for a plan that assumes `means`."""
        raise NotImplementedError(f"The means of {self.models_name} do not determine a predictor.")

    @abstractmethod
    def sample_response(
        self, predictor: Array, draws: TermDraws, rng: np.random.Generator
    ) -> Array:
        """Draw a new response for each entry of `predictor`."""

    def build_count_distribution(self, predictor: Array, draws: TermDraws) -> Any:
        """Return the scipy distribution of each row's count, at `predictor` (rows, nodes).

        A count is the response times the row's trials. A family with `categories` needs none.
        """
        raise NotImplementedError(f"{self.models_name} have no distribution of counts.")

    def score_response(self, response: Array) -> Array:
        """Return values of `data.response` on the scale of `apply_inverse_link`."""
        return response

    @property
    def score_precisions(self) -> Array | None:
        """Each row's weight in a mean of `score_response`, or None if they are equal."""
        return self.data.precisions

    @property
    def categories(self) -> list[str]:
        """The labels of the second axis of `compute_category_probabilities`."""
        return []

    def compute_category_probabilities(self, predictor: Array, draws: TermDraws) -> Array:
        """Return shape (rows, categories, draws)."""
        return np.empty((len(predictor), 0, len(draws)))

    # Posterior predictive checks

    @property
    def checked_parameters(self) -> list[str]:
        """The keys of `TermDraws.parameters` that are shown with the checks."""
        return []

    def compute_fit_terms(
        self, response: Array, predictor: Array, draws: TermDraws
    ) -> dict[str, Array]:
        """Return by name the terms (rows, draws) whose sum over all the rows is a statistic."""
        return {}

    @property
    def has_fit_checks(self) -> bool:
        return type(self).compute_fit_terms is not Family.compute_fit_terms

    def describe_fit(self, table: pd.DataFrame) -> list[str]:
        """Return a report's sentences on `table`, which has a row for each check."""
        return []

    # Text

    @property
    def quantity(self) -> str:
        """The expected response, as an axis label."""
        return self.data.response_name

    @property
    def quantity_in_words(self) -> str:
        """The expected response, inside a sentence."""
        return f"mean {self.data.response_name}"

    @property
    def predictor_in_words(self) -> str:
        """The linear predictor, inside a sentence."""
        return f"the {self.link_name} of the {self.quantity_in_words}"

    @property
    def ratio_name(self) -> str:
        """What a difference in the linear predictor is the log ratio of: "odds", "rate" or ""."""
        return ""

    @property
    def success_label(self) -> str:
        """The level of a binary response whose probability is modelled, unless that is 1."""
        return ""

    @property
    def caption(self) -> str:
        """`quantity`, if the response's name would not identify a table's values; otherwise ""."""
        return self.quantity if self.success_label else ""

    def require_direction(self, purpose: str) -> None:  # noqa: B027
        """Raise if `purpose` depends on a coding of the response that the user did not choose."""

    def format_notes(self) -> list[str]:
        """Return lines for the footer of a printed result."""
        return []

    def format_method(self) -> list[str]:
        """Return sentences for the methods paragraph of a report."""
        return []
