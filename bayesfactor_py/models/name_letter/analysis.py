"""The test of δ = μ/σ: its normal prior against the null δ = 0.

With m(δ) the likelihood once σ and every unit's effect are integrated out (see `surface`)::

    BF = ∫ m(δ) N(δ; 0, rscale²) dδ / m(0)

Columns of the surface are computed outward from δ = 0, until the posterior is negligible.
"""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self, override

import numpy as np

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.analysis import Draws
from bayesfactor_py.models.name_letter.hierarchy import Hierarchy
from bayesfactor_py.models.name_letter.surface import (
    DELTA_AXIS,
    LOG_DENSITY_CUTOFF,
    LikelihoodSurface,
)
from bayesfactor_py.models.one_effect import (
    NULL,
    EffectInterval,
    LogBF,
    Quadrature,
    Region,
    SingleEffectAnalysis,
    SmoothQuadrature,
)
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.memory import require_memory
from bayesfactor_py.numerics.parallel import limit_blas_threads
from bayesfactor_py.numerics.regions import DoubleExponentialRule, Interval

REGIONS_BY_ALTERNATIVE = frozendict(
    {
        "two-sided": None,
        "greater": EffectInterval(0, np.inf),
        "less": EffectInterval(-np.inf, 0),
    }
)

_DIRECTIONS = {"two-sided": (1, -1), "greater": (1,), "less": (-1,)}
_MAX_RSCALE = 1000.0  # columns cost more the further they are from δ = 0
_PROFILE_POSITIONS = np.linspace(-1, 1, 33)  # enough to locate the posterior mode within a column
_INTERIOR_FACTOR = 1 - 1e-12  # prevents rounding into a column that was not computed


class _ColumnProfile(NamedTuple):
    """δ's log posterior density, up to a constant, on a coarse grid across one column."""

    delta: Array
    log_density: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalPriorAnalysis(SingleEffectAnalysis):
    """δ ~ N(0, rscale²), with a likelihood that is the product of one or more surfaces."""

    symbol: ClassVar[str] = "d"
    effect_name: ClassVar[str] = "Effect size δ"

    rscale: float
    alternative: str

    @property
    @abstractmethod
    def surfaces(self) -> list[LikelihoodSurface]:
        """The likelihood surface of each study that shares δ."""

    @override
    def get_region(self, index: int) -> Region:
        return REGIONS_BY_ALTERNATIVE[self.alternative]

    @override
    def compute_log_prior(self, theta: Array) -> Array:
        return -((theta / self.rscale) ** 2) / 2

    @override
    def compute_log_ratio(self, theta: Array) -> Array:
        low, high = DELTA_AXIS.compute_edge(
            np.array([min(self._profiles), max(self._profiles) + 1])
        )
        is_inside = (low * _INTERIOR_FACTOR < theta) & (theta < high * _INTERIOR_FACTOR)
        log_marginal = sum(
            surface.compute_log_marginal(theta[is_inside]) for surface in self.surfaces
        )
        log_ratio = np.where(theta == 0, 0.0, -np.inf)
        log_ratio[is_inside] = log_marginal - self._log_marginal_at_null
        return log_ratio

    @override
    def build_quadrature(self, intervals: Sequence[Interval]) -> Quadrature:
        delta, log_density = np.concatenate(list(self._profiles.values()), axis=1)
        pieces = DoubleExponentialRule.from_region(
            intervals, [0.0, delta[log_density.argmax()]], self.rscale
        )
        return SmoothQuadrature(pieces, self.compute_log_ratio, self.compute_log_prior)

    @override
    def compute_log_bf(self, index: int) -> LogBF:
        with limit_blas_threads():
            value, quadrature_error = super().compute_log_bf(index)
        # Each column's error is weighted by its posterior density; the null adds a weight of 1.
        column_maxima = {
            column: profile.log_density.max() for column, profile in self._profiles.items()
        }
        max_log_density = max(column_maxima.values())
        weights = {
            column: np.exp(column_max - max_log_density)
            for column, column_max in column_maxima.items()
        }
        weights[self._null_column] += 1
        surface_error = sum(
            weight * surface.get_column_error(column)
            for column, weight in weights.items()
            for surface in self.surfaces
        )
        return LogBF(value, quadrature_error + surface_error)

    @override
    def get_prior_settings(self) -> dict[str, float]:
        return {"rscale": self.rscale}

    @override
    def replace_priors(self, **priors: float) -> Self:
        return replace(self, **priors)  # type: ignore[arg-type]

    def _compute_column_log_marginal(self, column: int, positions: Array) -> Array:
        return sum(
            (surface.compute_column_log_marginal(column, positions) for surface in self.surfaces),
            np.zeros(()),
        )

    @cached_property
    def _profiles(self) -> dict[int, _ColumnProfile]:
        """The profiles of the columns with posterior mass, and of those between them and δ = 0."""
        if self.rscale > _MAX_RSCALE:
            raise BayesFactorError(
                f"rscale is the prior SD of delta, and can be at most {_MAX_RSCALE:g}."
            )
        profiles: dict[int, _ColumnProfile] = {}
        max_log_density = -np.inf
        for direction in _DIRECTIONS[self.alternative]:
            if profiles and profiles[0].log_density[0] < max_log_density - LOG_DENSITY_CUTOFF:
                break  # the posterior is already negligible at δ = 0
            column = 0 if direction > 0 else -1
            outer_index = -1 if direction > 0 else 0
            while True:
                delta = DELTA_AXIS.compute_means(column, _PROFILE_POSITIONS)
                log_density = self._compute_column_log_marginal(
                    column, _PROFILE_POSITIONS
                ) + self.compute_log_prior(delta)
                profiles[column] = _ColumnProfile(delta, log_density)
                max_log_density = max(max_log_density, log_density.max())
                if log_density[outer_index] < max_log_density - LOG_DENSITY_CUTOFF:
                    break
                column += direction
        return profiles

    @property
    def _null_column(self) -> int:
        """δ = 0 starts column 0 and ends column −1, and one of them is always computed."""
        return 0 if 0 in self._profiles else -1

    @cached_property
    def _log_marginal_at_null(self) -> float:
        positions = -1.0 if self._null_column == 0 else 1.0
        return float(self._compute_column_log_marginal(self._null_column, np.array([positions]))[0])


@dataclass(frozen=True, eq=False, kw_only=True)
class NameLetterAnalysis(NormalPriorAnalysis):
    """One hierarchy of named units. In a meta-analysis, the units are studies."""

    hierarchy: Hierarchy
    names: tuple[str, ...]
    sigma_max: float
    description: tuple[str, ...]
    # Shared with copies from `replace_priors`: the surface does not depend on the prior on δ.
    surface_cache: dict[float, LikelihoodSurface] = field(default_factory=dict, repr=False)

    @property
    @override
    def kind(self) -> str:
        return self.hierarchy.kind

    @property
    def surface(self) -> LikelihoodSurface:
        """The likelihood over δ and σ."""
        if self.sigma_max not in self.surface_cache:
            self.surface_cache[self.sigma_max] = LikelihoodSurface(self.hierarchy, self.sigma_max)
        return self.surface_cache[self.sigma_max]

    @property
    @override
    def surfaces(self) -> list[LikelihoodSurface]:
        return [self.surface]

    @override
    def format_label(self, index: int) -> str:
        if index == NULL:
            return "Null, d = 0"
        label = f"Alt., r={self.rscale:.3g}"
        region = self.get_region(index)
        return label if region is None else f"{label} {region.format_label(self.symbol)}"

    @override
    def get_model_key(self, index: int) -> Hashable:
        shared = (self.sigma_max, self.hierarchy.model_key)
        return shared if index == NULL else (*shared, self.rscale, self.alternative)

    @override
    def has_same_data(self, other: NameLetterAnalysis) -> bool:
        return self.hierarchy.units.data_key == other.hierarchy.units.data_key

    @override
    def format_notes(self) -> list[str]:
        priors = f"delta ~ N(0, {self.rscale:g}^2), sigma ~ Uniform(0, {self.sigma_max:g})"
        return [*self.description, f"{priors}, {self.hierarchy.format_distribution()}"]

    @override
    def describe_method(self) -> list[str]:
        return [self.hierarchy.method_description]

    @override
    def get_prior_settings(self) -> dict[str, float]:
        return {"rscale": self.rscale, "sigma_max": self.sigma_max}

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        return "units", np.arange(1, len(self.names) + 1)

    @override
    def take_first_observations(self, count: int) -> NameLetterAnalysis:
        hierarchy = self.hierarchy.take_units(slice(0, count))
        return replace(self, hierarchy=hierarchy, names=self.names[:count], surface_cache={})

    @override
    def sample_posterior(
        self, index: int, draw_count: int, rng: np.random.Generator, *, units: bool = True
    ) -> Draws:
        """Sample δ, μ, σ and, if `units` is true, each unit's α."""
        names = [f"alpha[{name}]" for name in self.names] if units else []
        require_memory(
            2 * draw_count * len(names),
            f"{draw_count:,} draws of {len(names):,} units",
            "Use fewer iterations, or pass units=False.",
        )
        delta = self.sample_theta(index, draw_count, rng)
        sigma = self.surface.sample_sigma(delta, rng)
        mu = delta * sigma
        columns = [delta, mu, sigma]
        if units:
            columns.append(self.hierarchy.sample_effects(mu, sigma, rng))
        return Draws(["delta", "mu", "sigma", *names], np.column_stack(columns))
