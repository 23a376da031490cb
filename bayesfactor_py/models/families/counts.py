"""What the families of counts share: a log link, an exposure and a flat prior on the intercept.

    log E[y] = offset + μ + η

The first parameter is μ less the log of the pooled rate, which the observations' offsets include.
So the engine's values are near 0, and do not depend on the exposure's unit.
"""

from functools import cached_property
from typing import override

import numpy as np
import pandas as pd
from scipy import special

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.models.families.generalised import (
    GeneralisedFamily,
    LinearForms,
    Observations,
    WorkingResponse,
)
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.numerics.arrays import Array, Ints, exp

MAX_LOG_MEAN = 60.0
"""Larger log means are clipped, so that sums stay finite in float32. They have no mass."""
ZEROS = "zeros"

# A count's float32 log likelihood has a rounding error of about 5e-7 times the count.
_MAX_FLOAT32_NORM = 3e3  # of the counts, whose errors add in quadrature
_MAX_FLOAT32_TOTAL = 3e4  # the bias of a forward difference grows with the total count
_PSEUDO_COUNT = 0.5  # makes the log of a Poisson count unbiased to first order
_MAX_POISSON_MEAN = 1e18  # numpy's limit is 9e18; a draw's relative SD is negligible from here on


class CountFamily(GeneralisedFamily):
    """`data.response` is a count, whose expected value is proportional to exp(`data.offset`)."""

    link_names = ("log",)
    prior_target = "the log of the expected count"
    prior_unit = "log units"

    @property
    @override
    def scale(self) -> float:
        return 1.0

    @cached_property
    def _offset(self) -> Array:
        return np.zeros(len(self.data)) if self.data.offset is None else self.data.offset

    @cached_property
    def _log_pooled_rate(self) -> float:
        return float(np.log(self.data.response.sum()) - special.logsumexp(self._offset))

    # The data

    def _tabulate_rows(self, row: Ints) -> Observations:
        offset = self._offset + self._log_pooled_rate
        data = self.data
        return Observations(row, data.response, data.frequencies, offset).merge_duplicates()

    @override
    def tabulate_observations(self, cells: DesignCells) -> Observations:
        return self._tabulate_rows(cells.row_to_cell)

    @override
    def compute_working_response(self) -> WorkingResponse:
        """Use log rates. A count's score grows with its unit's mean, so it would mimic slopes.

        By the Stein-Chen identity, d E[h(y)] / dη = E[y · (h(y) − h(y − 1))] for any mixture of
        Poisson distributions. That slope restores the scale of small counts.
        """
        counts = self.data.response
        log_counts = np.log(counts + _PSEUDO_COUNT)
        slope = np.mean(counts * np.log1p(1 / (np.maximum(counts - 1, 0) + _PSEUDO_COUNT)))
        log_expected = np.log(np.exp(self._offset + self._log_pooled_rate) + _PSEUDO_COUNT)
        return WorkingResponse((log_counts - log_expected) / slope, 1 / (1 + counts.max()))

    @override
    def score_response(self, response: Array) -> Array:
        return response * np.exp(-self._offset)

    @property
    @override
    def score_precisions(self) -> Array | None:
        """The exposures, so that a weighted mean is the total count over the total exposure."""
        return None if self.data.offset is None else np.exp(self._offset - self._offset.max())

    # The likelihood

    @override
    def build_forms(self, observations: Observations) -> LinearForms:
        count = len(observations.row)
        ones = np.ones((count, 1))
        return LinearForms(np.arange(count), ones[:, 0], np.zeros((count, 1), np.intp), ones)

    @override
    def allows_single_precision(self, observations: Observations, t: Array) -> bool:
        totals = observations.frequency * observations.value
        return bool(
            totals.sum() <= _MAX_FLOAT32_TOTAL and np.linalg.norm(totals) <= _MAX_FLOAT32_NORM
        )

    @override
    def name_parameters(self, parameters: Array, sign: int) -> tuple[Array, dict[str, Array]]:
        return parameters[0] + self._log_pooled_rate, {}

    # Predictions

    @override
    def apply_link(self, means: Array) -> Array:
        return np.log(means)

    @override
    def apply_inverse_link(self, predictor: Array, draws: TermDraws) -> Array:
        return exp(predictor)

    @override
    def sample_response(
        self, predictor: Array, draws: TermDraws, rng: np.random.Generator
    ) -> Array:
        return sample_poisson(exp(predictor), rng)

    @override
    def compute_fit_terms(
        self, response: Array, predictor: Array, draws: TermDraws
    ) -> dict[str, Array]:
        return {ZEROS: (response == 0).astype(float)}

    # Text

    @property
    def _exposure_name(self) -> str:
        """Such as "service" for offset(log(service)), or "" without an offset."""
        variable = self.data.offset_variable
        if variable is None:
            return ""
        match variable.tree:
            case ("log", str(column)):
                return column
        return "exposure"

    @property
    @override
    def quantity(self) -> str:
        name = self.data.response_name
        return f"{name} per unit of {self._exposure_name}" if self._exposure_name else name

    @property
    @override
    def quantity_in_words(self) -> str:
        return f"rate of {self.quantity}" if self._exposure_name else f"mean {self.quantity}"

    @property
    @override
    def caption(self) -> str:
        return self.quantity if self._exposure_name else ""

    @property
    @override
    def ratio_name(self) -> str:
        return "rate"

    @override
    def format_notes(self) -> list[str]:
        variable = self.data.offset_variable
        if variable is None:
            return []
        return [f"Every model has offset({variable.name}), so means are {self.quantity}"]

    @override
    def format_method(self) -> list[str]:
        variable = self.data.offset_variable
        offset = [] if variable is None else [f"Every model had {variable.name} as an offset."]
        return [*offset, "The intercept had a flat prior."]

    @override
    def describe_fit(self, table: pd.DataFrame) -> list[str]:
        observed, mean, lower, upper = table.loc[ZEROS, ["observed", "mean", "lower", "upper"]]
        if observed == upper == 0:
            return []
        verb = "was" if observed == 1 else "were"
        verdict = ""
        if not lower <= observed <= upper:
            verdict = (
                f", so the data had {'more' if observed > upper else 'fewer'} than it explains"
            )
        return [
            f"Of the {len(self.data):,} counts, {observed:,.0f} {verb} "
            f"zero, and the model predicted {mean:,.0f}, 95% predictive interval "
            f"[{lower:,.0f}, {upper:,.0f}]{verdict}."
        ]


def sample_poisson(means: Array, rng: np.random.Generator) -> Array:
    """Sample a count for each of `means`, however large."""
    counts = rng.poisson(np.minimum(means, _MAX_POISSON_MEAN))
    return np.where(means < _MAX_POISSON_MEAN, counts, means)
