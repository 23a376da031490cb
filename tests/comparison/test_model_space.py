"""A model set tracks its null model, and rejects queries that need models it lacks."""

import pickle

import numpy as np
import pytest

from bayesfactor_py import (
    BayesFactorError,
    anovaBF,
    as_BFprobability,
    concat,
    design_analysis,
    generalTestBF,
    lmBF,
    newPriorOdds,
    posterior,
    recompute,
    ttestBF,
)
from tests.helpers import load_test_data, make_factor_grid

PUZZLES = load_test_data("puzzles")
TERM_TESTS = {
    "inclusion": lambda result: result.inclusion(),
    "matched": lambda result: result.inclusion(matched=True),
    "best_by_term": lambda result: result.best_by_term(),
    "plot_inclusion": lambda result: result.plot_inclusion(),
    "sensitivity": lambda result: result.sensitivity([1], inclusion=True),
    "sequential": lambda result: result.sequential(inclusion=True),
    "plan": lambda result: design_analysis(result, term="shape", matched=False, n=20),
}


def fit_model(rhs):
    return lmBF(f"RT ~ {rhs}", PUZZLES, "ID" if "ID" in rhs else None)


@pytest.mark.parametrize("query", TERM_TESTS.values(), ids=TERM_TESTS)
def test_term_tests_require_random_effects_null_model(query):
    with pytest.raises(BayesFactorError, match="The model 'ID' is missing"):
        query(fit_model("shape + ID"))


def test_inclusion_of_separate_fits_excludes_common_denominator():
    for result in (
        concat(fit_model("shape + ID"), fit_model("ID")),
        fit_model("shape + ID") / fit_model("ID"),
    ):
        assert result.inclusion()["bf"].to_dict() == {"shape": pytest.approx(2.865, abs=1e-3)}


def test_prior_weights_stay_aligned_when_denominator_is_excluded():
    result = concat(
        fit_model("shape + ID"), fit_model("color + ID"), fit_model("shape + color + ID")
    ) / fit_model("ID")
    assert result.probabilities().index[3:].tolist() == ["Intercept only", "ID"]
    table = result.inclusion(prior=[1, 2, 3, 100, 4])
    assert table["prior"].to_dict() == pytest.approx({"shape": 0.4, "color": 0.5})


def test_pilot_with_subjects_in_both_models_has_low_misleading_rate():
    pilot = anovaBF("RT ~ shape + ID", PUZZLES, "ID")
    plan = design_analysis(pilot, term="shape", matched=False, n=20, simulations=200)
    assert plan.to_frame().set_index("truth").loc["null", "misleading"] <= 0.02


@pytest.fixture(scope="module")
def two_effects():
    data = make_factor_grid(a=2, b=2, r=15)
    noise = np.random.default_rng(0).normal(size=60)
    return data.assign(y=noise + 12 * (data["a"] == "a0") + 1.2 * (data["b"] == "b0"))


@pytest.mark.parametrize("which", ["top", "bottom"])
def test_partial_model_sets_reject_term_tests(two_effects, which):
    partial = anovaBF("y ~ a*b", two_effects, whichModels=which)
    for query in list(TERM_TESTS.values())[:-1]:
        with pytest.raises(BayesFactorError, match="withmain"):
            query(partial)
    assert "Averaged" not in partial.report()


def test_model_averaging_requires_model_with_all_terms(two_effects):
    with pytest.raises(BayesFactorError, match="No model here has all the terms"):
        anovaBF("y ~ a*b", two_effects, whichModels="bottom").effects()
    top, complete = (anovaBF("y ~ a*b", two_effects, whichModels=w) for w in ("top", "withmain"))
    np.testing.assert_allclose(top.effects()["mean"][:4], complete.effects()["mean"][:4], atol=0.02)


def test_probabilities_and_inclusion_use_same_models():
    data = PUZZLES.assign(noise=np.random.default_rng(0).normal(size=48))
    result = generalTestBF(
        "noise ~ shape + ID", data, "ID", neverExclude="^ID$", random_slopes=False
    )
    table = result.probabilities()
    assert table.index.tolist() == ["shape + ID", "ID"]
    assert table["posterior"].iloc[0] == pytest.approx(result.inclusion()["posterior"].iloc[0])


def test_null_model_is_retained_when_denominator_changes():
    result = anovaBF("RT ~ shape*color", PUZZLES)
    divided = result / result["shape"]
    variants = [
        divided,
        result / fit_model("shape"),
        result / pickle.loads(pickle.dumps(result))["shape"],
        concat(divided[2:], divided[:2]),
        concat([row / result.max() for row in result]),
        result / fit_model("ID"),
    ]
    for variant in variants:
        assert variant.inclusion().loc["shape", "bf"] == pytest.approx(0.471, abs=1e-3)
    assert len(divided.probabilities()) == 5
    assert len((result["shape"] / result["color"]).probabilities()) == 2


def test_concat_keeps_top_down_labels():
    def fit_top_down(never_exclude):
        return generalTestBF(
            "RT ~ shape + color + ID", PUZZLES, "ID", "top", neverExclude=never_exclude
        )

    lines = repr(concat(fit_top_down("^shape$"), fit_top_down("^ID$"))).splitlines()
    omitted = [line.split()[2] for line in lines if "Omit" in line]
    assert omitted == ["ID", "color", "color", "shape"]


def test_concat_with_restricted_row_keeps_methods_of_other_rows():
    linear = anovaBF("RT ~ shape + ID", PUZZLES, "ID")
    restricted = linear.restrict("shape: round > square", "null")
    assert concat(restricted, linear)[1].means().equals(concat(linear, restricted)[0].means())
    assert float((restricted / linear) / linear.restrict("shape: round > square")) == pytest.approx(
        1
    )
    with pytest.raises(BayesFactorError, match="restricted model"):
        concat(restricted, linear).means()


def test_rejects_ratio_of_different_test_types():
    with pytest.raises(BayesFactorError, match="different kinds of test"):
        ttestBF("RT ~ shape", PUZZLES) / anovaBF("RT ~ shape", PUZZLES)


def test_results_support_container_protocol_and_r_vignette_calls(pyplot):
    result = anovaBF("RT ~ shape*color + ID", PUZZLES, "ID")
    assert "shape + ID" in result
    np.testing.assert_array_equal(np.array(result), result.bf)
    odds = newPriorOdds(result) * result
    assert float(1 / odds[0]) == pytest.approx(1 / result.bf[0])
    np.testing.assert_allclose((odds / odds[2]).odds, result.bf / result.bf[2])
    assert as_BFprobability(odds).max().labels == ["shape + color + ID"]
    chains = posterior(result, 2, iterations=200, progress=False)
    assert "mu" in chains
    assert "nu" not in chains
    np.testing.assert_array_equal(chains[:, "mu"], chains["mu"])
    extended = recompute(chains)
    np.testing.assert_array_equal(extended[:200, ["mu", "sig2"]], chains[:, ["mu", "sig2"]])
    assert len(np.unique(extended["mu"])) == 400
    medians = chains.plot(["shape-round", "sig2"]).collections[-1].get_offsets()[:, 1]
    np.testing.assert_allclose(medians, np.median(chains[:, ["shape-round", "sig2"]], axis=0))
