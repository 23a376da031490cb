"""A binary response, or counts of successes out of trials."""

from typing import Any, override

import numpy as np
lazy from scipy import stats

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.errors import DataError
from bayesfactor_py.models.families.cumulative import CumulativeLink
from bayesfactor_py.models.families.generalised import Observations
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.numerics.arrays import Array


class Binomial(CumulativeLink):
    """`data.response` is the proportion of successes among a row's trials."""

    name = "binomial"
    models_name = "Binomial models"

    @property
    @override
    def threshold_count(self) -> int:
        return 1

    @override
    def tabulate_observations(self, cells: DesignCells) -> Observations:
        successes = np.bincount(
            cells.row_to_cell, np.round(self.data.response * self.data.frequencies)
        )
        counts = np.column_stack([cells.counts - successes, successes])
        cell, category = np.nonzero(counts)
        return Observations.from_frequencies(cell, category.astype(float), counts[cell, category])

    @override
    def apply_link(self, means: Array) -> Array:
        return self.link.quantile(means)

    @override
    def apply_inverse_link(self, predictor: Array, draws: TermDraws) -> Array:
        return self.link.cdf(predictor)

    @override
    def sample_response(
        self, predictor: Array, draws: TermDraws, rng: np.random.Generator
    ) -> Array:
        return (rng.random(predictor.shape) < self.link.cdf(predictor)).astype(float)

    @override
    def build_count_distribution(self, predictor: Array, draws: TermDraws) -> Any:
        return stats.binom(self.data.frequencies[:, None], self.link.cdf(predictor))

    @property
    @override
    def quantity(self) -> str:
        name = self.data.response_name
        success = self.data.categories[1:]
        return f"P({name} = {success[0]})" if success else f"P({name})"

    @property
    @override
    def quantity_in_words(self) -> str:
        name = self.data.response_name
        success = self.data.categories[1:]
        return f"probability that {name} is {success[0]}" if success else f"probability of {name}"

    @property
    @override
    def success_label(self) -> str:
        return "".join(label for label in self.data.categories[1:] if label not in ("1", "True"))

    @override
    def require_direction(self, purpose: str) -> None:
        if self.data.is_success_assumed:
            first, second = self.data.categories
            raise DataError(
                f"{purpose} depends on which value of {self.data.response_name!r} is the success, "
                f"and {second!r} was taken only because it sorts last. Fit again with "
                f"success={first!r} or success={second!r}."
            )

    @override
    def format_notes(self) -> list[str]:
        return [
            f"The models are of {self.quantity}, from {self.data.frequencies.sum():,.0f} trials"
        ]

    @override
    def format_method(self) -> list[str]:
        return [f"The models were of the {self.quantity_in_words}."] if self.success_label else []
