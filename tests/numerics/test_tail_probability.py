"""Compare polytope masses with permutation counts, recursions and direct simulation."""

import math
from itertools import pairwise, permutations, product

import numpy as np
import pytest
from scipy.special import log_ndtr, logsumexp

from bayesfactor_py.numerics.mode import LogDensities
from bayesfactor_py.numerics.polytope import Polytope
from bayesfactor_py.numerics.tail_probability import estimate_log_region_mass
from tests.oracles import one_way as oracle
from tests.oracles.one_way import BalancedOneWayModel

TOLERANCE = 0.01
ORACLE_ERROR = 0.001


def make_difference_region(level_count, pairs, lower_bound=0.0):
    identity = np.eye(level_count)
    matrix = np.array([identity[high] - identity[low] for high, low in pairs])
    return Polytope(matrix, np.full(len(matrix), lower_bound))


def make_descending_region(level_count):
    return make_difference_region(level_count, pairwise(range(level_count)))


def make_equivalence_region(level_count, bound):
    return make_difference_region(level_count, permutations(range(level_count), 2), -bound)


def make_linear_trend_model(level_count, step, n):
    return BalancedOneWayModel(step * (np.arange(level_count) - (level_count - 1) / 2), n)


def make_prior_model(level_count):
    return BalancedOneWayModel(np.zeros(level_count), 0)


def estimate_mass(region, model, *, outside=False, seed=1):
    return estimate_log_region_mass(
        region,
        model.build_densities(),
        model.compute_moments,
        outside=outside,
        tolerance=TOLERANCE,
        seed=seed,
    )


def assert_log_mass_matches(result, expected_log_mass):
    assert result.error[0] <= TOLERANCE
    assert result.log_bf[0] == pytest.approx(
        expected_log_mass, abs=4 * result.error[0] + ORACLE_ERROR
    )


SEPARATED_HALVES = make_difference_region(12, product(range(6), range(6, 12)))
DIAMOND_ORDER = make_difference_region(5, [(0, 1), (0, 2), (1, 3), (2, 3)])
CROWN_ORDER = make_difference_region(6, [(0, 3), (1, 3), (1, 4), (2, 4), (2, 5), (0, 5)])


@pytest.mark.parametrize(
    ("region", "is_empty"),
    [
        (make_descending_region(12), False),
        (make_equivalence_region(8, 1e-9), False),
        (make_equivalence_region(3, 0.0), True),
        (make_difference_region(3, [(0, 1), (1, 2), (2, 0)]), True),
        (make_difference_region(2, [(0, 0)]), True),
        (make_difference_region(2, [(0, 0), (0, 1)], -1.0), False),
        (Polytope(np.array([[1.0], [-2.0]]), np.array([1.0, -1.0])), True),
    ],
)
def test_is_empty_detects_infeasible_constraints(region, is_empty):
    assert region.is_empty is is_empty


def test_contains_excludes_boundary_points():
    points = np.array([[3.0, 2, 1], [3, 2, 2], [1, 2, 3]]).T
    assert make_descending_region(3).contains(points).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("region", "probability"),
    [
        (make_descending_region(2), 1 / 2),
        (make_descending_region(12), 1 / math.factorial(12)),
        (make_difference_region(5, [(0, 1), (0, 1), (1, 2), (0, 2)]), 1 / 6),
        (SEPARATED_HALVES, 1 / math.comb(12, 6)),
        (DIAMOND_ORDER, 2 / 24),
        (CROWN_ORDER, 48 / 720),
    ],
)
def test_rankings_of_exchangeable_levels_are_equally_likely(region, probability):
    model = make_prior_model(region.matrix.shape[1])
    assert_log_mass_matches(estimate_mass(region, model), math.log(probability))
    assert_log_mass_matches(estimate_mass(region, model, outside=True), math.log1p(-probability))


@pytest.mark.parametrize(
    ("region", "model", "log_probability"),
    [
        (
            make_descending_region(10),
            make_linear_trend_model(10, 1, 20),
            oracle.compute_log_p_descending,
        ),
        (
            make_descending_region(12),
            make_linear_trend_model(12, 3, 2000),
            oracle.compute_log_p_descending,
        ),
        (
            SEPARATED_HALVES,
            make_linear_trend_model(12, 1, 50),
            oracle.compute_log_p_halves_separated,
        ),
        (
            make_equivalence_region(8, 0.1),
            make_prior_model(8),
            oracle.make_range_log_probability(0.1),
        ),
        (
            make_equivalence_region(12, 2),
            make_prior_model(12),
            oracle.make_range_log_probability(2),
        ),
        (
            make_equivalence_region(8, 0.2),
            make_linear_trend_model(8, 0.1, 30),
            oracle.make_range_log_probability(0.2),
        ),
        (
            make_equivalence_region(12, 1),
            make_linear_trend_model(12, 1, 200),
            oracle.make_range_log_probability(1),
        ),
    ],
)
def test_low_probability_regions_match_oracle(region, model, log_probability):
    assert_log_mass_matches(estimate_mass(region, model), model.compute_log_mass(log_probability))


def test_complement_of_supported_order_matches_oracle():
    model = make_linear_trend_model(10, -2, 500)
    result = estimate_mass(make_descending_region(10), model, outside=True)
    assert_log_mass_matches(result, model.compute_log_mass(oracle.compute_log_p_any_inversion))


def test_reported_error_matches_variation_across_seeds():
    model = make_linear_trend_model(8, 0.3, 30)
    expected_log_mass = model.compute_log_mass(oracle.make_range_log_probability(0.3))
    results = [
        estimate_mass(make_equivalence_region(8, 0.3), model, seed=seed) for seed in range(20)
    ]
    z_scores = np.array(
        [(result.log_bf[0] - expected_log_mass) / result.error[0] for result in results]
    )
    assert 0.6 < np.sqrt(np.mean(z_scores**2)) < 1.5


def make_single_density(compute_log_density, prior_mode, tail_rate):
    axis_count = len(prior_mode)
    return LogDensities(
        log_f=lambda points, rows: compute_log_density(points),
        active=np.ones((1, axis_count), bool),
        prior_mode=np.array([prior_mode]),
        tail_rate=np.array([tail_rate]),
        leading_count=0,
        competing_axes=np.zeros(axis_count, bool),
    )


def compute_log_g_prior(points):
    """Return the log density of log g, for independent g = 1/χ²₁."""
    return -(points + np.exp(-points) + np.log(2 * np.pi)).sum(axis=0) / 2


@pytest.mark.parametrize("outside", [False, True])
def test_oblique_constraints_with_many_axes_match_simulation(outside):
    axis_count = 12
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(4, axis_count))
    centre = np.array([3.0, 0, -2, 1])
    region = Polytope(rng.normal(size=(7, 4)) + centre / 3, np.full(7, -4.0))

    def compute_moments(points):
        covariance = loadings * np.exp(points).T[:, None] @ loadings.T + np.eye(4)
        return np.tile(centre, (points.shape[1], 1)), covariance

    draw_count = 400_000
    x = centre[:, None] + loadings @ rng.standard_cauchy((axis_count, draw_count))
    probability = np.mean(region.contains(x + rng.normal(size=x.shape)) != outside)
    density = make_single_density(compute_log_g_prior, np.zeros(axis_count), np.ones(axis_count))
    result = estimate_log_region_mass(
        region, density, compute_moments, outside=outside, tolerance=TOLERANCE, seed=1
    )
    error = np.hypot(result.error[0], np.sqrt((1 - probability) / (probability * draw_count)))
    assert error < 0.02
    assert result.log_bf[0] == pytest.approx(np.log(probability), abs=4 * error)


def test_bimodal_tail_mass_matches_grid_integral():
    """x ~ N(−300, g₁ + g₂) is positive if either g is large, which gives two distant modes."""
    rates = np.array([[6.0], [6.0]])

    def compute_log_density(points):
        return -(rates * (points + np.exp(-points))).sum(axis=0)

    def compute_moments(points):
        return np.full((points.shape[1], 1), -300.0), np.exp(points).sum(axis=0)[:, None, None]

    axis, step = np.linspace(-4, 20, 240, retstep=True)
    grid = np.reshape(np.meshgrid(axis, axis), (2, -1))
    log_positive = log_ndtr(-300 / np.sqrt(np.exp(grid).sum(axis=0)))
    expected_log_mass = logsumexp(compute_log_density(grid) + log_positive) + 2 * np.log(step)
    positive = Polytope(np.ones((1, 1)), np.zeros(1))
    density = make_single_density(compute_log_density, np.zeros(2), rates[:, 0])
    result = estimate_log_region_mass(
        positive, density, compute_moments, outside=False, tolerance=TOLERANCE, seed=1
    )
    assert_log_mass_matches(result, expected_log_mass)
