"""Posterior draws of a model's coefficients, in the form that every family supplies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.mode import LogDensities
from bayesfactor_py.numerics.polytope import Polytope
from bayesfactor_py.numerics.tail_probability import estimate_log_region_mass

_TAIL_TOLERANCE = 0.005


@dataclass(frozen=True, eq=False)
class TermDraws:
    """n draws on the scale of the link, for standardised covariates.

    Attributes
    ----------
    intercept : ndarray, shape (n,)
    sigma : ndarray, shape (n,)
        The SD of the noise, in which prior scales and standardised effects are measured.
    coefficients : dict of ndarray, shape (groups, columns, n)
        By the index of each term that the model has. The groups are the level combinations of the
        term's random factors, so a fixed term has one. The columns are those of its other factors.
    g : dict of ndarray, shape (n,)
        Each term's g. Like the random terms' coefficients, it is drawn only on request.
    parameters : dict of ndarray, shape (n,)
        The family's own parameters by name, such as "sig2".
    covariances : dict of ndarray, shape (classes, m, m, n)
        For a model with a `CovarianceStructure`, in units of sigma². A key lists random terms of
        one unit in increasing order, and its value is the covariance of their m columns in each
        variance class, or in all if it has one. The key () is the residual, with m = 1.
    source : ndarray or None, shape (n,)
        As in `Draws`.
    """

    intercept: Array
    sigma: Array
    coefficients: dict[int, Array]
    g: dict[int, Array] = field(default_factory=dict)
    parameters: dict[str, Array] = field(default_factory=dict)
    covariances: dict[tuple[int, ...], Array] = field(default_factory=dict)
    source: Ints | None = None

    def __len__(self) -> int:
        return len(self.intercept)

    def take_draws(self, indices: Ints) -> TermDraws:
        return TermDraws(
            intercept=self.intercept[indices],
            sigma=self.sigma[indices],
            coefficients={term: values[..., indices] for term, values in self.coefficients.items()},
            g={term: values[indices] for term, values in self.g.items()},
            parameters={name: values[indices] for name, values in self.parameters.items()},
            covariances={key: values[..., indices] for key, values in self.covariances.items()},
            source=None if self.source is None else self.source[indices],
        )

    def select_class(self, index: int) -> TermDraws:
        """Return a copy whose `covariances` are those of variance class `index` alone."""
        covariances = {
            key: values if len(values) == 1 else values[index : index + 1]
            for key, values in self.covariances.items()
        }
        return replace(self, covariances=covariances)

    @classmethod
    def concatenate(cls, parts: Sequence[TermDraws]) -> TermDraws:
        """Concatenate `parts`. In a part that lacks a term, its coefficients and g are 0."""
        sizes = [len(part) for part in parts]
        return cls(
            intercept=np.concatenate([part.intercept for part in parts]),
            sigma=np.concatenate([part.sigma for part in parts]),
            coefficients=_concatenate_by_key([part.coefficients for part in parts], sizes),
            g=_concatenate_by_key([part.g for part in parts], sizes),
            parameters=_concatenate_by_key([part.parameters for part in parts], sizes),
            covariances=_concatenate_by_key([part.covariances for part in parts], sizes),
        )


def _concatenate_by_key(parts: Sequence[dict], sizes: Sequence[int]) -> dict:
    result: dict = {}
    for part, size, end in zip(parts, sizes, np.cumsum(sizes), strict=True):
        for key, values in part.items():
            if key not in result:
                result[key] = np.zeros((*values.shape[:-1], sum(sizes)))
            result[key][..., end - size : end] = values
    return result


class NormalMixture(NamedTuple):
    """The distribution of some standardised coefficients, as normal given the log variances.

    It gives probabilities that are too small to estimate by counting draws.

    Attributes
    ----------
    densities : Densities
        The single density of the log variances, up to a constant.
    moments : callable
        From log variances (axes, n) to the coefficients' means (n, d) and covariances (n, d, d).
    log_normaliser : Evidence
        The log of the density's integral.
    """

    densities: LogDensities
    moments: Callable[[Array], tuple[Array, Array]]
    log_normaliser: Evidence

    def compute_log_probability(self, region: Polytope, *, outside: bool, seed: int) -> Evidence:
        log_mass = estimate_log_region_mass(
            region,
            self.densities,
            self.moments,
            outside=outside,
            tolerance=_TAIL_TOLERANCE,
            seed=seed,
        )
        return log_mass - self.log_normaliser
