"""The automatic choices: their evidence, their rates, and what a result says about them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

from bayesfactor_py import BayesFactorError, anovaBF, datasets, generalTestBF, lmBF, ttestBF
from tests.helpers import (
    assert_results_agree,
    load_test_data,
    make_factor_grid,
    sample_cell_effects,
)
from tests.oracles import violations


def get_relaxed(result):
    return result.assumptions().query("relaxed").index.tolist()


@pytest.mark.parametrize(
    "simulate",
    [
        violations.simulate_two_samples,
        violations.simulate_one_way,
        violations.simulate_skewed_predictor,
        violations.simulate_random_walk,
        violations.simulate_meta_analysis,
    ],
)
def test_null_studies_that_mislead_the_classical_model_rarely_give_strong_evidence(simulate):
    rng = np.random.default_rng(0)
    studies = [simulate(rng, True, 0) for _ in range(60)]
    log_bf = np.array([study.get_log_bf(study.fit()) for study in studies])
    assert np.count_nonzero(log_bf > np.log(10)) <= 2
    assert log_bf.max() < np.log(100)


@pytest.mark.parametrize("simulate", [violations.simulate_factorial, violations.simulate_growth])
def test_real_effects_are_found_and_data_that_meet_the_assumptions_keep_them(simulate):
    rng = np.random.default_rng(1)
    effects = [simulate(rng, True, 4) for _ in range(15)]
    assert np.median([study.get_log_bf(study.fit()) for study in effects]) > np.log(5)
    assert sum(bool(get_relaxed(simulate(rng, False, 0).fit())) for _ in range(30)) <= 3


def test_variance_evidence_matches_prior_sampling():
    rng = np.random.default_rng(2)
    data = make_factor_grid(g=3, r=8)[4:]
    data["y"] = rng.normal(size=len(data)) * np.where(data["g"] == "g0", 3, 1)
    groups = data.groupby("g")["y"]
    df = groups.size().to_numpy() - 1
    squares = groups.var().to_numpy() * df
    shares = 3 * rng.dirichlet([1.5] * 3, 200_000)
    log_ratios = -np.log(shares) @ df / 2 - df.sum() / 2 * np.log(
        (1 / shares) @ squares / squares.sum()
    )
    row = anovaBF("y ~ g", data).assumptions().loc["equal variances"]
    assert row["log_bf"] == pytest.approx(
        special.logsumexp(log_ratios, b=1 / len(shares)), abs=0.03
    )
    assert row["size"] == pytest.approx(groups.std().max() / groups.std().min())


def test_sphericity_evidence_matches_prior_sampling_and_epsilon_is_classical():
    data = violations.simulate_random_walk(np.random.default_rng(3), True, 0, 12, 3).fit.args[1]
    result = anovaBF("y ~ t + s", data, "s")
    scores = data["y"].to_numpy().reshape(12, 3) @ linalg.helmert(3).T
    scatter = 11 * np.cov(scores.T)
    precisions = stats.wishart(4, np.eye(2)).rvs(200_000, random_state=0)
    log_ratios = 11 / 2 * np.linalg.slogdet(precisions).logabsdet
    log_ratios -= 11 * np.log(np.einsum("nij,ij->n", precisions, scatter) / np.trace(scatter))
    row = result.assumptions().loc["sphericity"]
    assert row["log_bf"] == pytest.approx(special.logsumexp(log_ratios, b=1 / 200_000), abs=0.02)
    assert row["size"] == pytest.approx(np.trace(scatter) ** 2 / (2 * (scatter**2).sum()))


def test_the_paper_and_two_equal_groups_keep_the_classical_model():
    assert not get_relaxed(anovaBF("rt ~ a*d*p + s", datasets.load("less_than_five"), "s"))
    rng = np.random.default_rng(4)
    data = make_factor_grid(g=2, r=50).assign(y=rng.normal(size=100) * np.repeat([1, 5], 50))
    for result in (anovaBF("y ~ g", data), ttestBF("y ~ g", data)):
        (row,) = result.assumptions().itertuples()
        assert row.bf > 1e6
        assert not row.relaxed
        assert "no standard error" in row.reason


def test_a_result_says_what_was_used_and_each_override_restores_the_classical_model():
    sprays = load_test_data("InsectSprays")
    result = pickle.loads(pickle.dumps(anovaBF("count ~ spray", sprays)))
    assert result.assumptions()["override"].tolist() == ["equal_var=True"]
    for text in (str(result), result.report()):
        assert "separate variance for each level of spray" in " ".join(text.split())
    assert "equal_var=True" in str(result)
    assert "equal_var" not in result.report()
    classical = [
        anovaBF("count ~ spray", sprays, equal_var=True),
        anovaBF("count ~ spray", sprays, random_slopes=False),
        lmBF("count ~ spray", sprays),
    ]
    assert [item.log_bf[0] for item in classical] == pytest.approx([classical[0].log_bf[0]] * 3)
    assert abs(classical[0].log_bf[0] - result.log_bf[0]) > 1


def test_one_bar_may_be_correlated_and_two_never_are():
    sleep = load_test_data("sleepstudy")
    name = "independent random terms for Subject"
    assert name in get_relaxed(generalTestBF("Reaction ~ Days + (Days | Subject)", sleep))
    for terms in ("(Days || Subject)", "(1 | Subject) + (0 + Days | Subject)"):
        assert name not in generalTestBF(f"Reaction ~ Days + {terms}", sleep).assumptions().index


def test_written_random_terms_stay_and_the_result_says_when_the_data_contradict_them():
    rng = np.random.default_rng(5)
    data = make_factor_grid(s=20, a=3, trial=20)
    data["y"] = sample_cell_effects(data, ["s"], 1, rng) + rng.normal(size=len(data))
    assert "contradict" not in str(anovaBF("y ~ a + (1 | s)", data))
    data["y"] += sample_cell_effects(data, ["s"], 1, rng) * (data["a"] == "a0")
    result = anovaBF("y ~ a + (1 | s)", data)
    assert result.labels == ["a + s"]
    assert not get_relaxed(result)
    for text in (str(result), result.report()):
        assert "contradict the random terms" in " ".join(text.split())


@pytest.mark.parametrize(
    ("full", "reduced", "options"),
    [
        ("y ~ g*t + (1 | s)", "y ~ t + (1 | s)", {"equal_var": False}),
        ("y ~ g*t + (1 | s)", "y ~ (1 | s)", {"sphericity": False}),
        ("y ~ g*x + (x | s)", "y ~ x + (x | s)", {"correlated": True}),
        ("y ~ g + x", "y ~ g", {"equal_var": False}),
    ],
)
def test_a_ratio_of_single_models_equals_that_of_the_table(full, reduced, options):
    study = violations.simulate_growth(np.random.default_rng(6), True, 3, (8, 16), 4, sd=2)
    data = study.fit.args[1].eval("x = t").astype({"g": str, "t": str})
    classical = {"equal_var": True, "sphericity": True, "correlated": False}
    table = generalTestBF(full, data, **classical | options)
    first, second = (lmBF(formula, data, **options) for formula in (full, reduced))
    expected = table[first.labels] / table[second.labels]
    assert_results_agree(first / second, expected)
    assert (second / first).log_bf[0] == pytest.approx(-expected.log_bf[0], abs=0.03)


def test_calls_with_different_covariances_are_not_divided():
    data = load_test_data("warpbreaks")
    with pytest.raises(BayesFactorError, match="same equal_var"):
        lmBF("breaks ~ tension", data, equal_var=False) / lmBF("breaks ~ wool", data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sphericity": False}, "varies within subjects"),
        ({"correlated": True}, "random slope"),
        ({"overdispersion": True}, "trials"),
        ({"equal_var": "welch"}, "'auto', True or False"),
    ],
)
def test_an_argument_that_cannot_apply_is_an_error(options, message):
    data = pd.DataFrame({"g": list("aabbb"), "y": [1, 2, 4, 3, 7]})
    with pytest.raises(BayesFactorError, match=message):
        anovaBF("y ~ g", data, **options)
