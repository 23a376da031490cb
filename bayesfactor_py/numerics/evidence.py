"""Log Bayes factors with error propagation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesfactor_py.numerics.arrays import Array, Ints, exp, log_sum_exp

REPLICATES = 16
"""Randomisations of a sample: enough to estimate its error to 20%, with many points in each."""


@dataclass(frozen=True, slots=True)
class Evidence:
    """Log Bayes factors of several models against one reference.

    The arrays may have a further, leading axis, with one entry for each of several responses.

    Attributes
    ----------
    log_bf : ndarray, shape (n,)
    replicate_deviations : ndarray, shape (n, REPLICATES)
        Each sampling replicate's deviation, scaled so that a row's norm is its standard error.
        Models share their points, so the error of a ratio or an average is found by combining
        these rows, not their norms.
    error_bound : ndarray, shape (n,)
        The error that replicates do not measure, such as that of quadrature; NaN if unknown.
    point_count : ndarray, shape (n,)
        The number of sampled points; 0 for quadrature.
    route : ndarray, shape (n,)
        Bit flags for the integrators behind each value, from `models.routes.Route`.
    """

    log_bf: Array
    replicate_deviations: Array
    error_bound: Array
    point_count: Ints
    route: Ints

    @classmethod
    def from_exact(cls, log_bf: ArrayLike, bound: ArrayLike = 0.0) -> Evidence:
        """Create evidence from values without sampling error."""
        values = np.array(log_bf, dtype=float, ndmin=1)
        shape = values.shape
        return cls(
            log_bf=values,
            replicate_deviations=np.zeros((*shape, REPLICATES)),
            error_bound=np.zeros(shape) + np.asarray(bound),
            point_count=np.zeros(shape, np.intp),
            route=np.zeros(shape, np.intp),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Evidence]) -> Evidence:
        """Concatenate the rows of `parts`, in order."""
        return cls(
            np.concatenate([part.log_bf for part in parts]),
            np.concatenate([part.replicate_deviations for part in parts]),
            np.concatenate([part.error_bound for part in parts]),
            np.concatenate([part.point_count for part in parts]),
            np.concatenate([part.route for part in parts]),
        )

    @classmethod
    def gather(cls, parts: Sequence[Evidence], row_indices: Sequence[Ints]) -> Evidence:
        """Reassemble parts that were computed for the given `row_indices`."""
        return cls.concatenate(parts)[np.argsort(np.concatenate(row_indices))]

    @property
    def error(self) -> Array:
        """The standard error of `log_bf`, which is the proportional error of the Bayes factor."""
        with np.errstate(under="ignore"):
            return np.sqrt((self.replicate_deviations**2).sum(axis=-1) + self.error_bound**2)

    def to_columns(self) -> dict[str, Any]:
        """Return the three columns that every table of Bayes factors has."""
        return {"bf": exp(self.log_bf), "log_bf": self.log_bf, "error": self.error}

    def __len__(self) -> int:
        return len(self.log_bf)

    def __getitem__(self, rows: Any) -> Evidence:
        return Evidence(
            self.log_bf[rows],
            self.replicate_deviations[rows],
            self.error_bound[rows],
            self.point_count[rows],
            self.route[rows],
        )

    def assign_rows(self, rows: Ints, values: Evidence) -> None:
        """Overwrite `rows` in place. Only the code that created this object may call it."""
        for name in self.__slots__:
            getattr(self, name)[rows] = getattr(values, name)

    def with_route(self, route: int) -> Evidence:
        """Return a copy whose rows also have the flags in `route`."""
        return replace(self, route=self.route | int(route))

    def __neg__(self) -> Evidence:
        return replace(self, log_bf=-self.log_bf, replicate_deviations=-self.replicate_deviations)

    def __add__(self, other: Evidence) -> Evidence:
        """Return the products of these Bayes factors with those of `other`."""
        return self - -other

    def __sub__(self, other: Evidence) -> Evidence:
        """Return these models against `other`. A model against itself has a ratio of exactly 1."""
        is_different_model = self.log_bf != other.log_bf
        return Evidence(
            log_bf=self.log_bf - other.log_bf,
            replicate_deviations=self.replicate_deviations - other.replicate_deviations,
            error_bound=np.where(
                is_different_model, np.hypot(self.error_bound, other.error_bound), 0.0
            ),
            point_count=np.maximum(self.point_count, other.point_count),
            route=self.route | other.route,
        )

    def compute_weighted_means(self, log_weights: Array) -> Evidence:
        """Compute a weighted mean Bayes factor for each row of `log_weights`, shape (k, n)."""
        log_terms = log_weights + self.log_bf[..., None, :]
        log_total = log_sum_exp(log_terms, axis=-1)
        weights = np.exp(log_terms - log_total[..., None])
        return Evidence(
            log_bf=log_total - log_sum_exp(log_weights, axis=1),
            replicate_deviations=weights @ self.replicate_deviations,
            error_bound=(weights @ self.error_bound[..., None])[..., 0],
            point_count=np.zeros(log_total.shape, np.intp),
            route=np.zeros(log_total.shape, np.intp),
        )
