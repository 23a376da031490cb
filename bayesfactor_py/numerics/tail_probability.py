"""The mass of a polytope under a mixture of normal distributions, however small it is.

For a density f of hyperparameters ψ, given which x is normal::

    mass = ∫ f(ψ) P(x ∈ region | ψ) dψ

If the data contradict the region, this mass lies far from the mode of f. So ψ is sampled around
the modes of f times a deterministic approximation to P. Each point is then weighted by an
independent, unbiased estimate of P, so the approximation affects only the efficiency, and the
replicates' variance includes the noise of both stages.

Shapes: points of ψ are (axes, n), means of x are (n, d), and covariances (n, d, d).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesfactor_py.numerics import normal_mass
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.mode import LogDensities, find_modes
from bayesfactor_py.numerics.normal_mass import WhitenedConstraints
from bayesfactor_py.numerics.polytope import Polytope, TriangularConstraints
from bayesfactor_py.numerics.sampling.estimators import RatioEstimator, make_replicate_sums
from bayesfactor_py.numerics.sampling.fallback import run_with_fallback
from bayesfactor_py.numerics.sampling.points import SobolPoints
from bayesfactor_py.numerics.sampling.proposal import Proposal
from bayesfactor_py.numerics.sampling.stopping import StoppingRule, integrate_to_tolerance
from bayesfactor_py.numerics.secondary_modes import find_all_modes

MomentFunction = Callable[[Array], tuple[Array, Array]]
"""The mean and the covariance of x at each point of ψ."""

_PATHS_PER_POINT = 32  # for each point of ψ; together they cost about as much as finding its tilts
_MIN_POINTS = 2**10  # with fewer, the replicates can all miss a skewed tail
_MAX_COORDINATES = 2**16  # points × rank: limits the run time to about a second
_MAX_PRODUCT_ERROR = 0.025  # above this error, fitting a mixture proposal is worth its cost
_MIN_UNIFORM = 2.0**-53  # zero has no normal quantile


def estimate_log_region_mass(
    region: Polytope,
    densities: LogDensities,
    moments: MomentFunction,
    *,
    outside: bool,
    tolerance: float,
    seed: int,
) -> Evidence:
    """Estimate the log of the unnormalised mass in `region`, or `outside` it, as one row.

    `densities` holds one density, with every axis active. Neither the region nor its complement
    may be empty. If `_MAX_COORDINATES` is reached first, the returned error exceeds `tolerance`.
    """
    rng = np.random.default_rng(seed)
    constraints = _order_constraints(region, densities, moments)
    integrand = _TailIntegrand(densities, moments, constraints, outside)
    approximation = integrand.build_approximation(rng)
    unbiased = integrand.build_unbiased_estimate(rng)
    max_points = max(_MAX_COORDINATES // len(constraints.basis), _MIN_POINTS)
    rule = StoppingRule(np.array([tolerance]), np.array([_MIN_POINTS]), max_points)
    result = Evidence.from_exact(0.0)

    def integrate_with_proposal(proposal: Proposal, rows: Ints, is_fallback: bool) -> Mask:
        points = SobolPoints(proposal.dimension, seed)
        estimator = RatioEstimator(make_replicate_sums(unbiased, proposal), points, row_count=1)
        result.assign_rows(rows, integrate_to_tolerance(estimator, rows, rule))
        return result.error <= max(tolerance, _MAX_PRODUCT_ERROR)

    run_with_fallback(
        approximation, find_all_modes(approximation, precise=True), integrate_with_proposal, rng
    )
    return result


def _order_constraints(
    region: Polytope, densities: LogDensities, moments: MomentFunction
) -> TriangularConstraints:
    """Order rows by decreasing Lagrange multiplier at the mode of f, to reduce weight variance."""
    simplified = region.simplify()
    unsorted = TriangularConstraints.from_polytope(simplified, np.zeros(len(simplified.bounds)))
    whitened_at_mode = normal_mass.whiten_constraints(
        unsorted, *moments(find_modes(densities).location.T)
    )
    return TriangularConstraints.from_polytope(
        simplified, normal_mass.solve_lagrange_multipliers(unsorted, whitened_at_mode)[0]
    )


@dataclass(frozen=True, eq=False)
class _TailIntegrand:
    """f(ψ) P(ψ), as a deterministic approximation or an unbiased estimate."""

    densities: LogDensities
    moments: MomentFunction
    constraints: TriangularConstraints
    outside: bool

    def build_approximation(self, rng: np.random.Generator) -> LogDensities:
        """Build an approximation that is smooth enough for the mode search."""
        if self.outside:
            return self._multiply_by_mass(normal_mass.approximate_log_mass_outside)
        fixed_uniform = _sample_latin_hypercube(rng, len(self.constraints.basis), 1)
        return self._multiply_by_mass(
            lambda whitened: normal_mass.estimate_log_mass_inside(
                self.constraints, whitened, fixed_uniform
            )
        )

    def build_unbiased_estimate(self, rng: np.random.Generator) -> LogDensities:
        """Build an unbiased stochastic estimate of the integrand."""

        def compute_log_mass(whitened: WhitenedConstraints) -> Array:
            point_count, _, rank = whitened.rows.shape
            if self.outside:
                return normal_mass.estimate_log_mass_outside(
                    whitened, _sample_latin_hypercube(rng, rank + 2, point_count)
                )
            return normal_mass.estimate_log_mass_inside(
                self.constraints, whitened, _sample_latin_hypercube(rng, rank, point_count)
            )

        return self._multiply_by_mass(compute_log_mass)

    def _multiply_by_mass(
        self, compute_log_mass: Callable[[WhitenedConstraints], Array]
    ) -> LogDensities:
        floats_per_point = _PATHS_PER_POINT * sum(self.constraints.region.matrix.shape)

        def compute_log_integrand(points: Array, rows: Ints) -> Array:
            values = np.array(self.densities.log_f(points, rows))
            finite_indices = np.flatnonzero(np.isfinite(values))
            for batch_slice in iter_batches(len(finite_indices), floats_per_point):
                indices = finite_indices[batch_slice]
                whitened = normal_mass.whiten_constraints(
                    self.constraints, *self.moments(points[:, indices])
                )
                values[indices] += compute_log_mass(whitened)
            return values

        # Any variance, the residual's too, may absorb an effect that the region excludes.
        return replace(
            self.densities,
            log_f=compute_log_integrand,
            competing_axes=np.ones_like(self.densities.competing_axes),
        )


def _sample_latin_hypercube(rng: np.random.Generator, dimension: int, point_count: int) -> Array:
    """Sample a Latin hypercube for each point, shape (dimension, point_count, _PATHS_PER_POINT)."""
    shape = (dimension, point_count, _PATHS_PER_POINT)
    strata = rng.permuted(np.broadcast_to(np.arange(_PATHS_PER_POINT), shape), axis=2)
    return np.clip((strata + rng.random(shape)) / _PATHS_PER_POINT, _MIN_UNIFORM, 1 - _MIN_UNIFORM)
