"""The likelihood of the mean effect μ at each of several values of τ, in a form that is cheap.

The cost of an evaluation does not depend on the number of studies. Methods take `effects` of shape
(n,), and return the shape (n, τ).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import override

import numpy as np
from numpy.polynomial.chebyshev import chebval

from bayesfactor_py.numerics import chebyshev
from bayesfactor_py.numerics.arrays import Array

_TERM_COUNTS = (20, 40, 80, 160, 320)  # the first suffices for effect sizes up to about 2
_SERIES_TOLERANCE = 1e-8  # of the log likelihood
_RELATIVE_ROUNDING_ERROR = 1e-13  # of a sum over studies; more terms cannot reduce it


@dataclass(frozen=True, eq=False)
class ConditionalLikelihood(ABC):
    """For each τ: the approximate mode and width in μ, and the log likelihood at that mode."""

    location: Array
    width: Array
    log_peak: Array

    @abstractmethod
    def compute_log_ratio(self, effects: Array, reference: Array | float) -> Array:
        """Compute the log likelihood at `effects`, less that at `reference`."""

    def compute_log_likelihood(self, effects: Array) -> Array:
        return self.log_peak + self.compute_log_ratio(effects, self.location)


class NormalConditional(ConditionalLikelihood):
    """A log likelihood that is exactly quadratic in μ."""

    @override
    def compute_log_ratio(self, effects: Array, reference: Array | float) -> Array:
        # A factorised difference of squares has no cancellation, however far the mode is.
        step = (effects[:, None] - reference) / self.width
        return -step * (step / 2 + (reference - self.location) / self.width)


@dataclass(frozen=True, eq=False)
class InterpolatedConditional(ConditionalLikelihood):
    """A log likelihood that is interpolated from `low` to `high`, and negligible outside.

    With μ = `scale` · sinh(u), the Chebyshev series in u is of the log likelihood over cosh²(u).
    That quotient is bounded, so a wide range does not reduce the accuracy near the mode.
    """

    low: Array
    high: Array
    scale: Array
    coefficients: Array  # (terms, τ)

    @classmethod
    def from_function(
        cls,
        compute_log_likelihood: Callable[[Array], Array],
        *,
        location: Array,
        width: Array,
        low: Array,
        high: Array,
        scale: Array,
    ) -> InterpolatedConditional:
        """Interpolate a function of effects (n, τ) that is analytic within `scale` of 0."""
        log_peak = compute_log_likelihood(location[None])[0]
        start = np.arcsinh(low / scale)
        end = np.arcsinh(high / scale)
        for term_count in _TERM_COUNTS:
            nodes, fit_matrix = chebyshev.build_nodes_and_fit_matrix(term_count)
            u = start + (end - start) * (nodes[:, None] + 1) / 2
            values = (compute_log_likelihood(scale * np.sinh(u)) - log_peak) / np.cosh(u) ** 2
            coefficients = fit_matrix @ values
            magnitude = np.abs(values).max(axis=0) + np.abs(log_peak)
            tolerance = _SERIES_TOLERANCE + _RELATIVE_ROUNDING_ERROR * magnitude
            if (chebyshev.estimate_truncation_error(coefficients) < tolerance).all():
                break
        return cls(location, width, log_peak, low, high, scale, coefficients)

    @override
    def compute_log_ratio(self, effects: Array, reference: Array | float) -> Array:
        return self._interpolate(effects[:, None]) - self._interpolate(np.asarray(reference))

    def _interpolate(self, effects: Array) -> Array:
        clipped = np.clip(effects, self.low, self.high)
        u = np.arcsinh(clipped / self.scale)
        start = np.arcsinh(self.low / self.scale)
        end = np.arcsinh(self.high / self.scale)
        series = chebval(2 * (u - start) / (end - start) - 1, self.coefficients, tensor=False)
        return np.asarray(series * np.cosh(u) ** 2 - ((effects - clipped) / self.width) ** 2 / 2)
