import numpy as np
import pytest

from bayesfactor_py import linearReg_R2stat
from bayesfactor_py.search.active_sets import ActiveSets
from bayesfactor_py.search.space import RegionWeights, SearchSpace
from bayesfactor_py.search.surrogate import ModelSurrogate, ZellnerSiowScore


@pytest.mark.parametrize("row_count", [12, 300, 1_000_000])
def test_tabulated_score_matches_quadrature(row_count):
    score = ZellnerSiowScore(row_count, 0, np.log(0.5 * row_count**0.5))
    for size, r_squared in [(1, 1e-7), (3, 0.02), (9, 0.6), (2, 0.999)]:
        expected = linearReg_R2stat(row_count, size, r_squared, rscale=0.5, simple=True)
        actual = score.compute_log_bf(np.array([size]), -np.log1p([-r_squared]))
        if np.isfinite(expected):
            assert actual[0] == pytest.approx(np.log(expected), abs=1e-3)


def test_updated_odds_match_refits():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(40, 10)) + rng.normal(size=(40, 1))
    space = SearchSpace(np.zeros((9, 9), bool), rng.normal(size=10))
    surrogate = ModelSurrogate(
        np.corrcoef(columns.T), ZellnerSiowScore(40, 0, 1), rng.normal(size=9)
    )
    sets = ActiveSets(space, surrogate, np.zeros((5, 9), bool))
    for _ in range(150):
        sets.flip_terms(rng.integers(9, size=5), rng.random(5) < 0.8)
    for model, log_odds in zip(sets.include, sets.compute_flip_log_odds(), strict=True):
        log_posterior = surrogate.compute_log_posterior(
            space, np.vstack([model, space.list_neighbours(model)])
        )
        np.testing.assert_allclose(log_odds, log_posterior[1:] - log_posterior[0], atol=1e-8)


def test_region_sums_keep_masses_thousands_of_log_units_apart():
    regions = RegionWeights(np.array([0, -5000, -5000.0]), np.array([[1, 0], [1, 1], [0, 1]], bool))
    np.testing.assert_allclose(
        regions.compute_log_sums(np.ones((3, 1)))[:, 0], [0, np.log(2) - 5000]
    )
    np.testing.assert_allclose(regions.compute_priorities(np.ones(2)), [1, 0.5, 0.5])
