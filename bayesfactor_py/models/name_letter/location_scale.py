"""The units' effects around their mean: α = μ + σ·T, with T normal or Student's t.

Given μ and σ the units are independent, so each α integrates out alone. With ℓ a unit's
likelihood (see `units`) and f the density of T::

    L(μ, σ) = Π ∫ ℓ(α) f((α − μ)/σ) dα / σ

These integrals are vectorised. Each unit's α is mapped from a common position in [0, 1],
so the innermost array has the shape (positions, values of σ, values of μ, units).
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, override

import numpy as np

from bayesfactor_py.models.g_prior import LOG_ROOT_2PI
from bayesfactor_py.models.name_letter.hierarchy import Hierarchy
from bayesfactor_py.models.name_letter.units import IntegrationWindow
from bayesfactor_py.numerics.arrays import Array, iter_batches
from bayesfactor_py.numerics.inverse_cdf import compute_quantiles
from bayesfactor_py.numerics.quadrature import compute_log_integral, compute_truncation_depth

# The units' errors are additive, and their sum must not exceed the tolerance of a surface patch.
_UNIT_TOLERANCE = 1e-8
_TOTAL_TOLERANCE = 3e-6
_INITIAL_STEP = 1 / 40  # with normal effects, this usually needs no refinement

# The expected nodes per integral, for sizing batches. Units in a batch are refined together, and
# with heavy tails a few need many more nodes, so those batches are kept small.
_EXPECTED_NODES = 64
_HEAVY_TAIL_EXPECTED_NODES = 1000

# Sampling needs the density to only a few digits, and omits the far tails.
_SAMPLING_NODES = 40
_HEAVY_TAIL_SAMPLING_NODES = 120
_SAMPLING_LOG_DROP = 13.0
_MIN_DRAWS_PER_BATCH = 64

# With heavy tails, the integration range covers at least ten scales of the prior and of the
# likelihood, and eight likelihood widths on each side of the mean.
_MIN_RANGE_IN_SCALES = 10
_MEAN_MARGIN_IN_WIDTHS = 8
# With t-distributed effects the likelihood can decay only as a power of σ, so the logarithmically
# spaced panels of a surface start lower by this factor.
_HEAVY_TAIL_SCALE_DIVISOR = 100


class _SinhSubstitution(NamedTuple):
    """α = centre + scale · sinh(angle), with the angle uniformly spaced from `start` to `stop`."""

    centre: Array
    scale: Array
    start: Array
    stop: Array

    @classmethod
    def from_window(cls, window: IntegrationWindow) -> _SinhSubstitution:
        """Build a substitution over `window`, with the densest nodes at its centre."""
        start, stop = np.arcsinh((window.edges - window.centre) / window.scale)
        return cls(window.centre, window.scale, start, stop)

    def transform_positions(self, position: Array) -> tuple[Array, Array]:
        """Return α and its derivative with respect to `position`."""
        span = self.stop - self.start
        angle = self.start + span * position
        return self.centre + self.scale * np.sinh(angle), self.scale * span * np.cosh(angle)


@dataclass(frozen=True, eq=False)
class LocationScaleHierarchy(Hierarchy):
    """Units, and the degrees of freedom of their distribution: None for the normal."""

    distribution: ClassVar[str] = "normal"
    kind: ClassVar[str] = "hierarchical binomial"
    method_description: ClassVar[str] = (
        "A hierarchical binomial model (Dyjas et al., 2012) tested the mean effect size δ."
    )
    relative_noise: ClassVar[float] = 1e-9  # from the quadrature over each α

    df: float | None

    @property
    @override
    def sigma_resolution(self) -> float:
        return super().sigma_resolution / (1 if self.df is None else _HEAVY_TAIL_SCALE_DIVISOR)

    @property
    @override
    def model_key(self) -> Hashable:
        return super().model_key, self.df

    @override
    def format_distribution(self) -> str:
        return "normal effects" if self.df is None else f"t({self.df:g}) effects"

    @override
    def compute_log_likelihood(self, mu: Array, sigma: Array) -> Array:
        tolerance = min(_UNIT_TOLERANCE, _TOTAL_TOLERANCE / len(self))
        node_count = _EXPECTED_NODES if self.df is None else _HEAVY_TAIL_EXPECTED_NODES
        scale = sigma[:, None]
        mu_bounds = np.array([mu.min(axis=1), mu.max(axis=1)])[..., None]
        total = np.zeros(mu.shape)
        for unit_slice in iter_batches(len(self), node_count * mu.size):
            unit_batch = self.take_units(unit_slice)
            substitution = _SinhSubstitution.from_window(
                unit_batch._find_window(mu_bounds, scale, compute_truncation_depth(tolerance))
            )
            integrand = partial(unit_batch._compute_log_integrand, substitution, mu, scale)
            integral = compute_log_integral(
                integrand, 0, 1, step=_INITIAL_STEP, tolerance=tolerance
            )
            total += integral.log_value.sum(axis=2)
        return total + len(self) * self._log_constant

    @override
    def approximate_log_likelihood(self, mu: Array, sigma: Array) -> Array:
        """Compute a normal approximation to log L at points (n,), to select initial panels."""
        scale = sigma[:, None]
        total = np.zeros(len(mu))
        for unit_slice in iter_batches(len(self), len(mu)):
            width = self.units.width[unit_slice]
            deviation = self.units.centre[unit_slice] - mu[:, None]
            marginal_sd = np.hypot(width, scale)
            terms = -((deviation / marginal_sd) ** 2) / 2 - np.log(marginal_sd)
            if self.df is not None:  # an outlier is explained by the t tail, not by sampling error
                tail_terms = self._compute_log_kernel(np.hypot(deviation, width) / scale) - np.log(
                    scale
                )
                terms = np.maximum(terms, tail_terms)
            total += terms.sum(axis=1)
        return total

    @override
    def sample_effects(self, mu: Array, sigma: Array, rng: np.random.Generator) -> Array:
        node_count = _SAMPLING_NODES if self.df is None else _HEAVY_TAIL_SAMPLING_NODES
        positions = np.linspace(0, 1, node_count)[:, None, None]
        effects = np.empty((len(mu), len(self)))
        for unit_slice in iter_batches(len(self), _MIN_DRAWS_PER_BATCH * node_count):
            unit_batch = self.take_units(unit_slice)
            for draw_slice in iter_batches(len(mu), 4 * node_count * len(unit_batch)):
                effects[draw_slice, unit_slice] = unit_batch._sample_batch(
                    positions, mu[draw_slice, None], sigma[draw_slice, None], rng
                )
        return effects

    def _sample_batch(
        self, positions: Array, mu: Array, sigma: Array, rng: np.random.Generator
    ) -> Array:
        """Run `sample_effects` on one batch, with `mu` and `sigma` of shape (n, 1)."""
        substitution = _SinhSubstitution.from_window(
            self._find_window(np.array([mu, mu]), sigma, _SAMPLING_LOG_DROP)
        )
        alpha, jacobian = substitution.transform_positions(positions)
        log_density = self.units.compute_log_likelihood(alpha) + self._compute_log_kernel(
            (alpha - mu) / sigma
        )
        levels = rng.random(alpha.shape[1:])
        effects, _ = substitution.transform_positions(
            compute_quantiles(positions, log_density + np.log(jacobian), levels)
        )
        return effects

    def _compute_log_integrand(
        self, substitution: _SinhSubstitution, mu: Array, sigma: Array, positions: Array
    ) -> Array:
        """Compute the log integrand (positions, s, m, units), for `mu` (s, m), `sigma` (s, 1)."""
        alpha, jacobian = substitution.transform_positions(
            positions[:, None, None]
        )  # (positions, s, units)
        values = self._compute_log_kernel((alpha / sigma)[:, :, None] - (mu / sigma)[..., None])
        values += (self.units.compute_log_likelihood(alpha) + np.log(jacobian / sigma))[:, :, None]
        return values

    def _compute_log_kernel(self, t: Array) -> Array:
        """Compute log f without its constant. Overwrites `t`, the array of the innermost loop."""
        t *= t
        if self.df is None:
            t *= -0.5
            return t
        return -(self.df + 1) / 2 * np.log1p(t / self.df)

    @property
    def _log_constant(self) -> float:
        if self.df is None:
            return -LOG_ROOT_2PI
        half = self.df / 2
        return math.lgamma(half + 0.5) - math.lgamma(half) - math.log(half) / 2 - LOG_ROOT_2PI

    def _find_window(self, mu_bounds: Array, sigma: Array, log_drop: float) -> IntegrationWindow:
        """Extend `UnitLikelihoods.find_window` to normal or t-distributed effects."""
        units = self.units
        normal_window = units.find_window(mu_bounds, sigma, log_drop)
        if self.df is None:
            return normal_window
        # With heavy tails the window must cover the likelihood, which a diffuse prior locates.
        tail_distance = sigma * max(math.exp(log_drop / self.df), _MIN_RANGE_IN_SCALES)
        likelihood_distance = _MIN_RANGE_IN_SCALES * units.width + np.abs(
            units.centre - mu_bounds
        ).max(axis=0)
        diffuse_window = units.find_window(
            mu_bounds, np.maximum(tail_distance, likelihood_distance), log_drop
        )
        mean_margin = np.minimum(tail_distance, _MEAN_MARGIN_IN_WIDTHS * units.width)
        candidates = np.array(
            [
                *normal_window.edges,
                *diffuse_window.edges,
                mu_bounds[0] - mean_margin,
                mu_bounds[1] + mean_margin,
            ]
        )
        edges = np.array([candidates.min(axis=0), candidates.max(axis=0)])
        return units.build_window(edges, mu_bounds, sigma)
