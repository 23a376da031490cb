"""Each proposal's stated density is normalised and is the density of the points that it draws."""

import numpy as np
import pytest
from scipy import stats

from bayesfactor_py import lmBF
from bayesfactor_py.models.g_prior import GPrior
from bayesfactor_py.models.glmm.variance_proposal import VarianceProposal
from bayesfactor_py.models.linear.integrators import PriorProposal
from bayesfactor_py.numerics.evidence import REPLICATES
from bayesfactor_py.numerics.mode import LogDensities, find_modes
from bayesfactor_py.numerics.sampling.block import BlockProposal
from bayesfactor_py.numerics.sampling.estimators import RatioEstimator, RegressionEstimator
from bayesfactor_py.numerics.sampling.grid import GridProposal2D
from bayesfactor_py.numerics.sampling.histogram import HistogramProposal
from bayesfactor_py.numerics.sampling.mixture import MixtureProposal
from bayesfactor_py.numerics.sampling.points import SobolPoints, make_random_points
from bayesfactor_py.numerics.sampling.product import ProductProposal, SharedProductProposal
from bayesfactor_py.numerics.sampling.resampling import resample_indices
from bayesfactor_py.numerics.sampling.stopping import StoppingRule, integrate_to_tolerance
from bayesfactor_py.numerics.sampling.student import StudentMixtureProposal
from tests.helpers import make_factor_grid

ROW = np.zeros(1, np.intp)
TARGET = stats.multivariate_normal([0.2, -0.3], [[1.0, 0.5], [0.5, 1.5]])
PRIOR = GPrior(np.zeros((2, 1)))
DENSITY = LogDensities(
    log_f=lambda points, rows: np.atleast_1d(TARGET.logpdf(points.T)),
    active=np.ones((1, 2), bool),
    prior_mode=np.zeros((1, 2)),
    tail_rate=np.full((1, 2), 4.0),
    leading_count=2,
    competing_axes=np.zeros(2, bool),
)


def build_mixture(density=DENSITY):
    centres = np.zeros(density.active.shape)
    return MixtureProposal.fit_density(density, centres, np.random.default_rng(0))


def build_block():
    is_first = np.array([True, False])
    first, second = (
        DENSITY.restrict_to_axes(0, axes, TARGET.mean) for axes in (is_first, ~is_first)
    )
    product = ProductProposal.from_densities(second, find_modes(second))
    return BlockProposal([(is_first, build_mixture(first)), (~is_first, product)])


def build_prior():
    data = make_factor_grid(a=2, b=2, r=3).assign(y=np.random.default_rng(0).normal(size=12))
    engine = lmBF("y ~ a + b", data).comparison.denominator.analysis.engine
    return PriorProposal(engine.build_batch(np.ones((1, 2), bool), np.zeros(2)))


PROPOSALS = {
    "product": lambda: ProductProposal.from_densities(DENSITY, find_modes(DENSITY)),
    "shared product": lambda: SharedProductProposal.from_log_density(
        lambda points: np.array([TARGET.logpdf(points.T + shift) for shift in (0, 0.5)]),
        find_modes(DENSITY),
    ),
    "mixture": build_mixture,
    "student": lambda: StudentMixtureProposal.fit_density(
        DENSITY, np.zeros((1, 2)), np.eye(2), np.random.default_rng(0)
    ),
    "grid": lambda: GridProposal2D.from_density(DENSITY, np.zeros((1, 2))),
    "block": build_block,
    "histogram": lambda: HistogramProposal.from_prior(
        DENSITY.active, np.zeros(2), PRIOR.compute_log_density
    ),
    "prior": build_prior,
    "variance": lambda: VarianceProposal(
        prior=GPrior(np.log([[[1.0], [0.5]], [[0.3], [2.0]]])),
        log_noise_variance=np.zeros((2, 1)),
        coefficients=np.ones((2, 2)),
        correlation=np.array([[1.2, 0.6], [0.6, 0.9]]),
        edges=np.tile(np.linspace(-8, 22, 401), (2, 1)),
    ),
}


@pytest.mark.parametrize("name", PROPOSALS)
def test_proposal_weights_integrate_known_densities(name):
    proposal = PROPOSALS[name]()
    uniform = SobolPoints(proposal.dimension, seed=1)(2**13).reshape(proposal.dimension, -1)
    rows = np.arange(2) if name == "shared product" else ROW
    sample = proposal.transform(rows, uniform)
    for mean in ([0, 0], [1, -0.5], [-0.5, 1]):
        log_f = stats.multivariate_normal(mean, 0.3).logpdf(sample.location[:, 0].T)
        assert np.exp(log_f + sample.log_volume).mean() == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(sample.control.mean(axis=1), 1, atol=0.005)


def compute_lognormal_weights(rows, uniform):
    """Return log weights whose mean weight is e^0.5, and a control."""
    return stats.norm.ppf(uniform), 2 * uniform


def compute_lognormal_sums(rows, uniform):
    log_weights, control = compute_lognormal_weights(rows, uniform)
    return np.log(np.exp(log_weights).sum(axis=2)), control.sum(axis=2)


@pytest.mark.parametrize(
    "build_estimator",
    [
        lambda points: RatioEstimator(compute_lognormal_sums, points, row_count=1),
        lambda points: RegressionEstimator(compute_lognormal_weights, points),
    ],
)
def test_stopping_loop_meets_tolerance_and_error_covers_truth(build_estimator):
    rng = np.random.default_rng(0)
    rule = StoppingRule(np.array([0.02]), np.array([REPLICATES**2 * 4]), max_points=2**20)
    results = [
        integrate_to_tolerance(build_estimator(make_random_points(1, rng)), ROW, rule)
        for _ in range(1000)
    ]
    errors = np.array([result.error[0] for result in results])
    deviations = np.array([result.log_bf[0] - 0.5 for result in results])
    assert errors.max() <= 0.02
    assert np.mean(np.abs(deviations) <= 3 * errors) >= 0.95


def test_regression_estimator_accepts_constant_control():
    points = make_random_points(1, np.random.default_rng(0))
    estimator = RegressionEstimator(lambda rows, u: (np.log(2 * u), np.ones_like(u)), points)
    result = estimator.extend_sample(ROW, 4096)
    assert result.log_bf[0] == pytest.approx(0, abs=4 * result.error[0])


def test_resampling_counts_are_within_one_of_expectation():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(50))
    counts = np.bincount(resample_indices(np.log(probabilities) + 900, 1000, rng), minlength=50)
    assert np.abs(counts - 1000 * probabilities).max() < 1
