"""meta_analysis against brute force and closed forms, with its follow-ups and its input checks."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

from bayesfactor_py import BayesFactorError, meta_analysis
from tests.oracles.meta import DEFAULT_PRIOR, GridPosterior, build_normal_likelihood

ESTIMATES = np.array([0.42, 0.11, 0.35, 0.58, 0.2])
ERRORS = np.array([0.15, 0.12, 0.2, 0.18, 0.1])
FRAME = pd.DataFrame({"d": ESTIMATES, "se": ERRORS, "lab": list("abcde")})
LIKELIHOOD = build_normal_likelihood(ESTIMATES, ERRORS)
LEVELS = [0.5, 0.025, 0.975]


@pytest.fixture(scope="module")
def result():
    return meta_analysis("d | se ~ 1", FRAME, labels="lab")


@pytest.mark.parametrize(
    "priors", [{}, {"prior": stats.norm(0.35, 0.1)}, {"tau_prior": stats.halfnorm(scale=0.3)}]
)
def test_evidence_and_estimates_match_brute_force(priors):
    actual = meta_analysis(ESTIMATES, ERRORS, **priors)
    expected = GridPosterior(LIKELIHOOD, **priors)
    np.testing.assert_allclose(actual.evidence()["bf"], expected.bf, rtol=1e-5)
    assert float(actual) == pytest.approx(expected.bf[2], rel=1e-5)
    estimates = actual.estimates()
    # The oracle's quantiles are linear interpolations.
    for row, name in (("random", "mu"), ("tau", "tau")):
        quantiles = expected.compute_quantiles(name, LEVELS)
        np.testing.assert_allclose(estimates.loc[row], quantiles, atol=1e-3)


def test_interval_matches_brute_force():
    actual = meta_analysis(ESTIMATES, ERRORS, nullInterval=(-0.1, 0.2))
    expected = GridPosterior(LIKELIHOOD, low=-0.1, high=0.2)
    np.testing.assert_allclose(actual.evidence(0)["bf"][:3], expected.bf[:3], rtol=1e-5)


def test_one_sided_tests_average_to_two_sided(result):
    sides = [float(meta_analysis(ESTIMATES, ERRORS, alternative=s)) for s in ("greater", "less")]
    assert np.mean(sides) == pytest.approx(float(result), rel=1e-7)


@pytest.mark.parametrize(("heterogeneity", "row"), [(False, "fixed"), (True, "random")])
def test_heterogeneity_selects_one_model(result, heterogeneity, row):
    actual = meta_analysis(ESTIMATES, ERRORS, heterogeneity=heterogeneity)
    assert float(actual) == pytest.approx(result.evidence().loc[row, "bf"])
    assert actual.assumptions()["relaxed"].item() == heterogeneity
    with pytest.raises(BayesFactorError, match="denominator"):
        actual / result


@pytest.mark.parametrize(
    ("count", "mean", "tau", "error"),
    [(2, 100, 0, 1e-6), (5000, 0.3, 0.2, 0.2), (5000, 0, 0, 0.2), (50, 30, 3, 1e-8)],
)
def test_extreme_data_match_closed_form_given_tau(count, mean, tau, error):
    """With equal errors and a normal prior, μ integrates out, and leaves one integral over τ."""
    estimates = np.random.default_rng(0).normal(mean, np.hypot(tau, error), count)
    prior_sd = 50
    log_tau = np.linspace(-14, 16, 60_001)
    variance = error**2 + np.exp(2 * np.r_[-np.inf, log_tau])
    log_spread = -((count - 1) * np.log(variance) + count * estimates.var() / variance) / 2
    log_weights = stats.invgamma.logpdf(np.exp(log_tau), 1, scale=0.15) + log_tau + np.log(5e-4)
    log_evidence = []
    for sd in (0, prior_sd):
        terms = log_spread + stats.norm.logpdf(
            estimates.mean(), 0, np.sqrt(sd**2 + variance / count)
        )
        log_evidence.append([terms[0], special.logsumexp(terms[1:] + log_weights)])
    null, alternative = np.array(log_evidence)
    expected = [
        *(alternative - null),
        special.logsumexp(alternative) - special.logsumexp(null),
        np.diff(np.logaddexp(null, alternative)).item(),
    ]
    actual = meta_analysis(
        estimates, np.full(count, error), prior=stats.norm(0, prior_sd), effect_scale="d"
    )
    np.testing.assert_allclose(actual.evidence()["log_bf"], expected, rtol=1e-9, atol=1e-6)


def test_fixed_effect_is_exact_when_studies_conflict():
    actual = meta_analysis([-1, 1 + 2e-8], [1e-8, 1e-8], heterogeneity=False, effect_scale="d")
    error = 1e-8 / 2**0.5
    mass = integrate.quad(lambda z: np.exp(z * 2**0.5 - z * z / 2), -20, 20)[0]
    assert float(actual) == pytest.approx(DEFAULT_PRIOR.pdf(0) * error * mass, rel=1e-6)


def test_draws_match_brute_force(result):
    expected = GridPosterior(LIKELIHOOD)
    draws = result.posterior(iterations=40_000)
    is_random = draws["tau"] > 0
    assert 1 - is_random.mean() == pytest.approx(expected.fixed_probability, abs=0.01)
    for name in ("mu", "tau"):
        quantiles = expected.compute_quantiles(name, LEVELS)
        fractions = (draws[name][is_random, None] < quantiles).mean(axis=0)
        np.testing.assert_allclose(fractions, LEVELS, atol=0.015)


@pytest.mark.parametrize(("effect_scale", "size"), [(15, 15), ("log_odds", np.pi / 3**0.5)])
def test_effect_scale_converts_both_priors(result, effect_scale, size):
    actual = meta_analysis(size * ESTIMATES, size * ERRORS, effect_scale=effect_scale)
    np.testing.assert_allclose(actual.evidence()["bf"], result.evidence()["bf"], rtol=1e-7)
    np.testing.assert_allclose(actual.estimates(), size * result.estimates(), rtol=1e-4)
    assert f"multiplied by {size:.3g}" in " ".join(repr(actual).split())


def test_warns_if_estimates_are_implausible_as_d():
    with pytest.warns(UserWarning, match="effect_scale"):
        meta_analysis(100 * ESTIMATES, 100 * ERRORS)


def test_sensitivity_and_sequential_match_separate_calls(result):
    varied = result.sensitivity([1], tau_scale=[0.3])["bf"].item()
    assert varied == pytest.approx(float(meta_analysis(ESTIMATES, ERRORS, rscale=1, tau_scale=0.3)))
    steps = result.sequential().set_index("studies")["bf"]
    assert steps[3] == pytest.approx(float(meta_analysis(ESTIMATES[:3], ERRORS[:3])))
    informed = meta_analysis(ESTIMATES, ERRORS, prior=stats.norm(0.3, 0.1))
    assert informed.sensitivity([0.15])["bf"].item() == pytest.approx(float(informed))


def test_input_forms_agree(result):
    with_missing = pd.concat([FRAME[::-1], pd.DataFrame({"d": [1.0]})])
    dropped = meta_analysis("d ~ 1", data=with_missing, standard_errors="se")
    assert float(dropped / result) == pytest.approx(1)
    assert "5 studies used" in repr(dropped)
    assert pickle.loads(pickle.dumps(result)).report() == result.report()


def test_report_states_each_result_and_prior(result):
    report = " ".join(result.report().split())
    assert report.isascii()
    for text in ("BF10 = 15.7", "6.428 with", "BF = 0.7929", "Cohen's d", "Gamma(1, 0.15)"):
        assert text in report


def test_plots(result, pyplot):
    ax = result.plot_forest()
    assert [label.get_text() for label in ax.get_yticklabels()[:5]] == list("abcde")
    np.testing.assert_allclose(ax.collections[1].get_offsets()[:, 0], ESTIMATES)
    assert ax.patches[-1].get_xy()[0, 0] == result.estimates().loc["averaged", "lower"]
    many = meta_analysis(np.tile(ESTIMATES, 100), np.tile(ERRORS, 100)).plot_forest()
    assert many.figure.get_figheight() < 8
    assert "μ" in result.plot_posterior().get_xlabel()


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (([0.1], [0.1]), {}, "at least 2 studies"),
        (([0.1, 0.2], [0.1, 0]), {}, "positive, but it is 0 at position 1"),
        (([0.1, 0.2], [0.1]), {}, "has 2 values"),
        (([0.1, 0.2],), {}, "one number for each estimate"),
        ((ESTIMATES, ERRORS, FRAME), {}, "must be a formula"),
        (("d ~ 1", FRAME), {}, "column of standard errors"),
        (("d | se ~ 1", "se", FRAME), {}, "column of standard errors"),
        (("d | se ~ lab", FRAME), {}, "cannot have predictors"),
        ((ESTIMATES, ERRORS), {"labels": ["a"]}, "labels has 1"),
        ((ESTIMATES, ERRORS), {"heterogeneity": "yes"}, "'auto', True or False"),
        ((ESTIMATES, ERRORS), {"effect_scale": "logodds"}, "log_odds"),
        ((ESTIMATES, ERRORS), {"tau_prior": 0.3}, "tau_prior must be"),
        ((ESTIMATES, ERRORS), {"tau_prior": stats.uniform(-2, 1)}, "no mass above 0"),
        ((ESTIMATES, ERRORS), {"tau_prior": stats.gamma(0.05)}, "smoother"),
        ((ESTIMATES, ERRORS), {"tau_prior": stats.expon(), "tau_scale": 1}, "not both"),
    ],
)
def test_rejects_invalid_input(arguments, keywords, message):
    with pytest.raises(BayesFactorError, match=message):
        meta_analysis(*arguments, **keywords)
