"""Binomial models with a random effect for each row."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesfactor_py import BayesFactorError, anovaBF, generalTestBF, lmBF, regressionBF
from bayesfactor_py.models.overdispersed import ROW_FACTOR_NAME
from tests.helpers import load_test_data, make_factor_grid


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(list("abc"), 12), "x": rng.normal(size=36), "n": 50})
    return data.assign(k=rng.binomial(50, special.expit(rng.normal(data["g"] == "c", 0.8))))


@pytest.fixture(scope="module")
def result(counts):
    return anovaBF("k | n ~ g", counts)


def test_evidence_matches_quadrature():
    successes = np.array([[3, 11, 6, 14, 8], [17, 9, 19, 13, 16]])
    proportion = successes.mean() / 20
    row_scale = (20 * proportion * (1 - proportion)) ** -0.5 * (4 / 10) ** 0.25
    sd = np.geomspace(0.05, 15, 50)
    sd_weights = stats.invgamma.pdf(sd**2, 0.5, scale=row_scale**2 / 2) * sd**2
    mean = np.linspace(-6, 6, 121)
    predictor = np.linspace(-12, 12, 801)
    kernel = stats.norm.pdf(predictor, mean[:, None], sd[:, None, None])
    first, second = (
        (kernel @ stats.binom.pmf(group, 20, special.expit(predictor)[:, None])).prod(axis=2)
        for group in successes
    )
    likelihood = np.einsum("s,si,sj->ij", sd_weights, first, second)
    intercept_prior = stats.logistic.pdf((mean[:, None] + mean) / 2)
    difference_prior = stats.cauchy.pdf(mean[:, None] - mean, scale=np.pi / np.sqrt(6))
    joint = likelihood * intercept_prior
    expected = np.log((joint * difference_prior).sum() * (mean[1] - mean[0]) / joint.trace())

    data = pd.DataFrame({"g": np.repeat(["a", "b"], 5), "k": successes.ravel(), "n": 20})
    assert anovaBF("k | n ~ g", data).log_bf[0] == pytest.approx(expected, abs=0.01)


def test_cbpp_matches_lme4():
    """glmer(cbind(incidence, size - incidence) ~ period + (1 | herd) + (1 | row), binomial)."""
    cbpp = load_test_data("cbpp")
    fit = anovaBF("incidence | size ~ period + (1 | herd)", cbpp, rscaleFixed=10)[0]
    contrasts = fit.contrasts("period", scale="link").head(3)
    np.testing.assert_allclose(contrasts["mean"], [1.226, 1.329, 1.866], rtol=0.1)
    np.testing.assert_allclose(contrasts["sd"], [0.480, 0.494, 0.594], rtol=0.1)
    sds = fit.random_sds()["median"]
    assert sds["Residual"] == pytest.approx(0.891, rel=0.15)
    assert sds["herd"] < 0.874  # the profile interval, which starts at 0 where the g prior does not


def test_labels_omit_the_row_effect(counts):
    table, classical = (
        generalTestBF("k | n ~ g + x", counts, overdispersion=value) for value in ("auto", False)
    )
    assert table.labels == classical.labels
    assert str(table.denominator) == str(classical.denominator)
    assert list(table.inclusion().index) == ["g", "x"]
    with pytest.raises(BayesFactorError, match="overdispersed binomial"):
        table / classical["x"]


@pytest.mark.parametrize("random_term", ["", " + (1 | s)"])
def test_lmbf_ratios_equal_the_table(counts, random_term):
    data = counts.assign(s=np.arange(36) % 6)
    table = generalTestBF(f"k | n ~ g + x{random_term}", data)
    full, reduced = (
        lmBF(f"k | n ~ {fixed}{random_term}", data, overdispersion=True) for fixed in ("g + x", "x")
    )
    expected = (table["g + x"] / table["x"]).log_bf
    assert (full / reduced).log_bf == pytest.approx(expected, abs=0.03)


def test_regression_is_against_the_row_effect_alone(counts):
    log_bf = regressionBF("k | n ~ x", counts).log_bf
    assert log_bf < 0
    assert lmBF("k | n ~ x", counts, overdispersion=True).log_bf == log_bf


def test_row_order_and_column_names_do_not_matter(counts, result):
    shuffled = counts.sample(frac=1, random_state=0)
    assert anovaBF("k | n ~ g", shuffled).log_bf == pytest.approx(result.log_bf, abs=1e-9)
    renamed = counts.rename(columns={"g": ROW_FACTOR_NAME})
    renamed_result = anovaBF(f"k | n ~ `{ROW_FACTOR_NAME}`", renamed)
    assert renamed_result.log_bf == pytest.approx(result.log_bf, abs=0.01)


def test_text_states_the_choice(result):
    for text in (str(result), str(result.report())):
        words = " ".join(text.split())
        assert "a random effect for each row, since the data contradict" in words
        assert ROW_FACTOR_NAME not in words
    assert "overdispersion=False gives the classical model" in " ".join(str(result).split())


def test_estimates_have_the_spread_of_the_rows(counts, result):
    logits = special.logit((counts["k"] + 0.5) / 51).groupby(counts["g"])
    expected = np.sqrt(logits.var().mean() / 12)
    np.testing.assert_allclose(result.means("g", scale="link")["sd"], expected, rtol=0.15)
    proportions = (counts["k"] / 50).groupby(counts["g"])
    np.testing.assert_allclose(result.descriptives()["se"], proportions.sem())


def test_predictions_add_a_new_row_effect(result):
    row_sd = result.random_sds().loc["Residual"]
    assert row_sd["lower"] < 0.8 < row_sd["upper"]
    expected = np.hypot(result.means("g", scale="link")["sd"], np.hypot(*row_sd[["mean", "sd"]]))
    predicted = result.predict(pd.DataFrame({"g": list("abc")}), scale="link")
    np.testing.assert_allclose(predicted["sd"], expected, rtol=0.05)


def test_restriction_matches_the_posterior(result):
    draws = result.posterior(0, 20_000).to_frame()
    assert "sd_row" in draws
    expected = 2 * (draws["g-a"] < draws["g-b"]).mean()
    assert result.restrict("g: a < b").bf[0] == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("overdispersion", [True, False])
def test_posthoc_keeps_the_choice(counts, overdispersion):
    tests = anovaBF("k | n ~ g", counts, overdispersion=overdispersion).posthoc("g")
    pair = anovaBF("k | n ~ g", counts.query("g != 'c'"), overdispersion=overdispersion)
    assert tests["log_bf"].iloc[0] == pytest.approx(pair.log_bf[0], abs=0.01)
    assert tests["n"].iloc[0] == (24 if overdispersion else 1200)


def test_refits_keep_the_choice(counts, result):
    restored = pickle.loads(pickle.dumps(result))
    assert restored.recompute().log_bf == pytest.approx(result.log_bf, abs=0.01)
    wide = anovaBF("k | n ~ g", counts, rscaleFixed=1)
    curve = result.sensitivity(rscaleFixed=[1])
    assert curve["log_bf"].iloc[0] == pytest.approx(wide.log_bf[0], abs=0.01)
    first_rows = anovaBF("k | n ~ g", counts.head(30), overdispersion=True)
    steps = result.sequential(steps=[30])
    assert steps["log_bf"].iloc[0] == pytest.approx(first_rows.log_bf[0], abs=0.01)


def test_forced_row_effects_accept_equal_proportions():
    data = make_factor_grid(s=4, a=2).assign(k=5, n=10)
    assert anovaBF("k | n ~ a + (1 | s)", data, overdispersion=True, tolerance=0.1).log_bf < 0


def test_null_studies_rarely_give_strong_evidence():
    rng = np.random.default_rng(0)
    data = make_factor_grid(g=2, row=20).assign(n=50)
    studies = (data.assign(k=rng.binomial(50, rng.beta(3, 3, 40))) for _ in range(12))
    assert max(anovaBF("k | n ~ g", study, tolerance=0.1).bf[0] for study in studies) < 10
