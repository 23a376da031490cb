"""Random effects in meta_ttestBF, and the choice between them and R's fixed effect."""

import pickle

import numpy as np
import pytest
from scipy import stats

from bayesfactor_py import meta_ttestBF
from bayesfactor_py.models.meta.studies import TStudies
from bayesfactor_py.models.simple.t_likelihood import TLikelihood
from tests.oracles.meta import DEFAULT_PRIOR, DEFAULT_TAU_PRIOR, compute_t_likelihood

HETEROGENEOUS = [4.1, -1.2, 5.3, 0.4, 2.8, -0.6]
HOMOGENEOUS = ([-0.15, 2.39, 2.42, 2.43], [100, 150, 97, 99])


def simulate_t(rng, study_count, size, mean, tau):
    noncentrality = rng.normal(mean, tau, study_count) * size**0.5
    return stats.nct.rvs(size - 1, noncentrality, random_state=rng)


def test_likelihood_matches_integral_over_study_effects():
    statistics = np.array([[2.5, -0.4, 1.2], [8, 5, 12], [7, 18, 11]])
    points = [(0, 0), (0.4, 0), (0, 0.3), (-0.5, 0.2), (1, 0.4)]
    expected = np.log([compute_t_likelihood(*statistics, *point) for point in points])
    actual = TLikelihood(*statistics).compute_random_effects_log_likelihood(*np.array(points).T)
    np.testing.assert_allclose(actual - actual[0], expected - expected[0], atol=1e-8)


@pytest.mark.parametrize(("t", "n"), [([3, -2, 1], [2, 2, 3]), ([1000, 900], [10, 500])])
def test_interpolation_matches_direct_evaluation(t, n):
    studies = TStudies(TLikelihood(np.array(t, float), np.array(n, float), np.array(n) - 1.0))
    tau = np.array([0, 0.1, 3, 200])
    effects = np.linspace(0, max(t) / n[0] ** 0.5, 9)
    actual = studies.condition_on_tau(tau, np.zeros(1)).compute_log_likelihood(effects)
    expected = studies.compute_log_likelihood(np.repeat(effects[:, None], 4, axis=1), tau)
    np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-5)


def test_random_effects_match_brute_force():
    t = np.array([2.9, -0.8, 1.9, 3.4, 0.3])
    n1 = np.array([12, 20, 9, 25, 6])
    n2 = np.array([0, 15, 9, 0, 0])
    n = np.where(n2 > 0, n1 * n2 / (n1 + n2), n1)
    df = n1 + n2 - 1 - (n2 > 0)
    u = np.linspace(-3, 3, 121)
    tau = np.exp(np.linspace(-6, 4, 51))
    scale = np.sqrt(1 + n * tau[:, None] ** 2)
    noncentrality = np.clip(np.sinh(u)[:, None, None] * n**0.5 / scale, -12, 12)
    likelihood = (stats.nct.pdf(t / scale, df, noncentrality) / scale).prod(axis=2)
    marginal = likelihood @ (DEFAULT_TAU_PRIOR.pdf(tau) * tau)
    expected = marginal @ (DEFAULT_PRIOR.pdf(np.sinh(u)) * np.cosh(u)) * 0.05 / marginal[60]
    assert float(meta_ttestBF(t, n1, n2, heterogeneity=True)) == pytest.approx(expected, rel=1e-5)


def test_heterogeneous_studies_get_random_effects_and_keep_them():
    result = meta_ttestBF(HETEROGENEOUS, 120)
    forced = meta_ttestBF(HETEROGENEOUS, 120, heterogeneity=True)
    assert float(result / forced) == 1
    assert result.assumptions()["relaxed"].item()
    for text in (repr(result), pickle.loads(pickle.dumps(result)).report()):
        assert "a random effect for each study, since the data" in " ".join(text.split())
    assert "heterogeneity=False gives the classical model" in " ".join(repr(result).split())
    assert "heterogeneity=" not in result.report()
    assert result.posterior().columns == ["delta", "tau"]
    first_study = meta_ttestBF(HETEROGENEOUS[:1], 120, heterogeneity=True)
    assert result.sequential([1])["bf"].item() == pytest.approx(float(first_study))
    wide = meta_ttestBF(HETEROGENEOUS, 120, rscale=1, heterogeneity=True)
    assert result.sensitivity([1])["bf"].item() == pytest.approx(float(wide))


def test_fixed_effect_is_kept_in_sequential_steps():
    t = [4, -2, *[1] * 20]
    expected = float(meta_ttestBF(t[:2], 50, heterogeneity=False))
    assert meta_ttestBF(t, 50).sequential([2])["bf"].item() == pytest.approx(expected)


def test_cautions_if_evidence_depends_on_fixed_effect():
    result = meta_ttestBF(*HOMOGENEOUS)
    classical = meta_ttestBF(*HOMOGENEOUS, heterogeneity=False)
    assert float(result) == float(classical)
    random_bf = float(meta_ttestBF(*HOMOGENEOUS, heterogeneity=True))
    assert f"BF = {random_bf:.3g}" in " ".join(result.report().split())
    assert "random effects" not in repr(classical)
    assert "random effects" not in repr(meta_ttestBF([0.2, -0.4, 0.9], 50))
    assert meta_ttestBF(2, 50).assumptions().empty


def test_null_with_heterogeneity_seldom_gives_strong_evidence():
    rng = np.random.default_rng(0)
    bf = np.array([float(meta_ttestBF(simulate_t(rng, 12, 120, 0, 0.35), 120)) for _ in range(100)])
    assert (bf > 10).mean() <= 0.03
    assert (bf > 100).mean() <= 0.01


def test_homogeneous_studies_keep_fixed_effect():
    rng = np.random.default_rng(0)
    results = [meta_ttestBF(simulate_t(rng, 6, 30, 0.5, 0), 30) for _ in range(600)]
    assert np.mean([result.denominator == "Null, d = 0" for result in results]) >= 0.95
