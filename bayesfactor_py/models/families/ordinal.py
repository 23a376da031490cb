"""A response with ordered categories."""

from functools import cached_property
from typing import override

import numpy as np
import pandas as pd

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.models.families.cumulative import CumulativeLink
from bayesfactor_py.models.families.generalised import Observations
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.numerics.arrays import Array


class Ordinal(CumulativeLink):
    """`data.response` is a number, or an index into `data.categories`."""

    name = "ordinal"
    models_name = "Cumulative ordinal models"

    @cached_property
    def _observed_values(self) -> Array:
        return np.unique(self.data.response)

    @property
    @override
    def threshold_count(self) -> int:
        return len(self._observed_values) - 1

    @override
    def tabulate_observations(self, cells: DesignCells) -> Observations:
        observations = super().tabulate_observations(cells)
        category = np.searchsorted(self._observed_values, observations.value)
        return observations._replace(value=category.astype(float))

    @property
    @override
    def categories(self) -> list[str]:
        declared = self.data.categories
        values = self._observed_values
        return [declared[int(value)] if declared else clean_label(value) for value in values]

    @override
    def score_response(self, response: Array) -> Array:
        """Declared categories score as their numeric labels, or else as 1, 2, 3 and so on."""
        if not self.data.categories:
            return response
        numbers = pd.to_numeric(pd.Series(self.data.categories), errors="coerce").to_numpy(float)
        is_increasing = (np.diff(numbers) > 0).all()
        return np.asarray(numbers[response.astype(int)] if is_increasing else response + 1)

    @override
    def compute_category_probabilities(self, predictor: Array, draws: TermDraws) -> Array:
        return np.diff(self._compute_cdf(predictor, draws), axis=1, prepend=0, append=1)

    @override
    def apply_inverse_link(self, predictor: Array, draws: TermDraws) -> Array:
        scores = self.score_response(self._observed_values)
        return scores @ self.compute_category_probabilities(predictor, draws)

    @override
    def sample_response(
        self, predictor: Array, draws: TermDraws, rng: np.random.Generator
    ) -> Array:
        level = rng.random(predictor.shape)[:, None]
        category = (self._compute_cdf(predictor, draws) < level).sum(axis=1)
        return self.score_response(self._observed_values)[category]

    def _compute_cdf(self, predictor: Array, draws: TermDraws) -> Array:
        """Return P(y ≤ k), with shape (rows, thresholds, draws)."""
        return self.link.cdf(self._get_thresholds(draws) - predictor[:, None])

    def _get_thresholds(self, draws: TermDraws) -> Array:
        """Return shape (thresholds, draws). They are the first of `draws.parameters`."""
        if self.threshold_count == 1:
            return np.zeros((1, len(draws)))
        return np.array(list(draws.parameters.values())[: self.threshold_count])

    @property
    @override
    def quantity(self) -> str:
        return f"Mean {self.data.response_name}"

    @property
    @override
    def predictor_in_words(self) -> str:
        return f"the {self.link_name} of {self.data.response_name}"

    @override
    def format_notes(self) -> list[str]:
        line = f"The categories are {' < '.join(self.categories)}"
        if unused := [label for label in self.data.categories if label not in self.categories]:
            line += f"; unused and left out: {join_with_and(unused)}"
        return [line]

    @override
    def format_method(self) -> list[str]:
        return [f"The categories were ordered as {' < '.join(self.categories)}."]
