"""Predictions under an unstructured covariance.

A subject's random terms are V linear functions of its scores. The *remainder* is what those terms
leave of its T cells. The expected response includes the remainder's regression on the terms'
coefficients, and a new observation adds its conditional covariance.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self, override

import numpy as np

from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.noise import ResponseNoise
from bayesfactor_py.models.terms.prediction import GridGroups, GridPredictor
from bayesfactor_py.numerics.arrays import Array, Ints

_REMAINDER = -1  # its key among the terms' effects


class ScoreRemainder(NamedTuple):
    """The distribution of the remainder in each variance class, given the terms' coefficients.

    Attributes
    ----------
    loadings : dict of ndarray, shape (classes, T, columns)
        Its regression on each term's coefficients.
    root : ndarray, shape (classes, T, T)
        A factor of its conditional covariance.
    leverage : ndarray, shape (classes, T)
        The variance that unit noise in every cell gives a cell's expected response.
    """

    loadings: dict[int, Array]
    root: Array
    leverage: Array

    @classmethod
    def from_covariance(cls, covariance: Array, maps: Mapping[int, Array], cell_count: int) -> Self:
        """Condition `covariance` (classes, m, m) on the coefficients that `maps` give."""
        to_terms = np.vstack(list(maps.values()))
        cross = to_terms @ covariance
        regression = np.linalg.solve(cross @ to_terms.T, cross).mT[:, :cell_count]
        conditional = (covariance[:, :cell_count] - regression @ cross)[:, :, :cell_count]
        values, vectors = np.linalg.eigh(conditional)
        loadings = regression - np.linalg.pinv(to_terms)[:cell_count]
        ends = np.cumsum([*map(len, maps.values())])
        return cls(
            loadings=dict(zip(maps, np.split(loadings, ends[:-1], axis=2), strict=True)),
            root=vectors * np.sqrt(values.clip(0))[:, None],
            leverage=((regression @ to_terms[:, :cell_count]) ** 2).sum(axis=2),
        )


@dataclass(frozen=True, eq=False)
class RepeatedPredictor(GridPredictor):
    """Adds the expected remainder of each of `subjects`, in each row's cell `cell_indices`."""

    remainder: ScoreRemainder
    subjects: GridGroups
    cell_indices: Ints

    @property
    def _cell_count(self) -> int:
        return int(self.remainder.root.shape[1])

    @property
    @override
    def effect_count(self) -> int:
        return super().effect_count + len(self.subjects.fitted_indices) * self._cell_count

    @override
    def compute_effects(self, selected: TermDraws) -> dict[int, Array]:
        weights = self.subjects.classes.weights
        expected = np.zeros((len(weights), self._cell_count, len(selected)))
        for term in sorted(self.remainder.loadings.keys() & selected.coefficients.keys()):
            loadings = np.tensordot(weights, self.remainder.loadings[term], 1)
            expected += loadings @ selected.coefficients[term]
        return super().compute_effects(selected) | {_REMAINDER: expected}

    @override
    def compute_deviation(
        self, effects: Mapping[int, Array], draw_count: int, rows: slice
    ) -> Array:
        term_effects = {term: values for term, values in effects.items() if term != _REMAINDER}
        expected = effects[_REMAINDER][self.subjects.codes[rows], self.cell_indices[rows]]
        expected = self.subjects.scale_effects(expected, rows)
        return np.asarray(super().compute_deviation(term_effects, draw_count, rows) + expected)


@dataclass(frozen=True, eq=False)
class RepeatedNoise(ResponseNoise):
    """Noise that is correlated between the rows of one subject, in units of σ.

    Attributes
    ----------
    subject_codes : ndarray, shape (rows,)
    loadings : ndarray, shape (rows, T)
        Each row's regression on its subject's T independent standard normal variables.
    row_variances : ndarray, shape (rows,)
        The variance that a row has beyond that of a typical cell mean.
    refit_variances : ndarray, shape (rows,)
        The further variance of a new row, whose subject's fitted effects include earlier noise.
    """

    subject_codes: Ints
    loadings: Array
    row_variances: Array
    refit_variances: Array

    @override
    def compute_variances(self, draws: TermDraws, rows: slice) -> Array:
        variances = (self.loadings[rows] ** 2).sum(axis=1) + self.row_variances[rows]
        return np.asarray(variances[:, None])

    @override
    def sample_responses(
        self, predictor: Array, draws: TermDraws, rows: slice, rng: np.random.Generator
    ) -> Array:
        subjects, codes = np.unique(self.subject_codes[rows], return_inverse=True)
        row_sds = np.sqrt(self.row_variances[rows] + self.refit_variances[rows])
        noise = row_sds[:, None] * rng.standard_normal(predictor.shape)
        for loading in self.loadings[rows].T:
            shared = rng.spawn(1)[0].standard_normal((len(subjects), len(draws)))
            noise += loading[:, None] * shared[codes]
        return np.asarray(predictor + draws.sigma * noise)
