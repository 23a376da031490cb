"""A response with normal errors."""

from typing import override

import numpy as np

from bayesfactor_py.design.counts import is_skewed_count
from bayesfactor_py.models.families.base import Family
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.numerics.arrays import Array


class Gaussian(Family):
    """y = η + σε. Its coefficients integrate in closed form, so it has its own engine."""

    name = "gaussian"
    models_name = "Linear models"
    is_normal = True

    @override
    def apply_link(self, means: Array) -> Array:
        return means

    @override
    def apply_inverse_link(self, predictor: Array, draws: TermDraws) -> Array:
        return predictor

    @override
    def sample_response(
        self, predictor: Array, draws: TermDraws, rng: np.random.Generator
    ) -> Array:
        return predictor + draws.sigma * rng.standard_normal(predictor.shape)

    @property
    @override
    def predictor_in_words(self) -> str:
        return self.data.response_name

    @override
    def format_notes(self) -> list[str]:
        if not is_skewed_count(self.data.response):
            return []
        return [
            f"The values of {self.data.response_name} are skewed whole numbers near 0, which a "
            "normal model fits poorly. If they are counts, pass family='count'."
        ]
