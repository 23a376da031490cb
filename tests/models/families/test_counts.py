"""Poisson and negative binomial outcomes."""

import pickle

import numpy as np
import pandas as pd
import pytest

from bayesfactor_py import (
    BayesFactorError,
    anovaBF,
    design_analysis,
    generalTestBF,
    lmBF,
    many_outcomes,
)
from tests.helpers import (
    assert_results_agree,
    load_reference_values,
    load_test_data,
    make_factor_grid,
)
from tests.oracles.counts import integrate_two_groups, simulate_count_study

REFERENCE_ROWS = [(case, row) for case in load_reference_values("counts") for row in case["rows"]]
SHIPS_FORMULA = "incidents ~ type + C(year) + offset(log(service))"


@pytest.fixture(scope="module")
def ships():
    return load_test_data("ships")


@pytest.fixture(scope="module")
def ships_result(ships):
    return generalTestBF(SHIPS_FORMULA, ships)


@pytest.mark.parametrize(
    ("case", "row"), REFERENCE_ROWS, ids=[f"{c['id']}: {r['model']}" for c, r in REFERENCE_ROWS]
)
def test_log_bf_matches_reference_values(case, row):
    data = load_test_data(case["data"].removesuffix(".csv"), case["factors"])
    result = lmBF(f"{case['response']} ~ {row['model']}", data, **case["args"])
    assert result.error[0] <= 0.01
    assert result.log_bf[0] == pytest.approx(row["log_bf"], abs=0.03)


@pytest.mark.parametrize("family", ["count", "poisson"])
@pytest.mark.parametrize(
    ("rates", "dispersion", "decades"),
    [((5, 0), 0.5, 0), ((3e6, 4e6), 0.05, 0), ((5, 7), 1e-12, 0), ((5, 7), 0.3, 6)],
    ids=["a group of zeros", "millions", "no overdispersion", "wide exposures"],
)
def test_hard_cases_match_quadrature(family, rates, dispersion, decades):
    rng = np.random.default_rng(0)
    sign = np.repeat([1, -1], 10)
    exposure = 10 ** rng.uniform(-decades / 2, decades / 2, 20)
    means = np.where(sign > 0, *rates) * exposure * rng.gamma(1 / dispersion, dispersion, 20)
    data = pd.DataFrame({"a": sign.astype(str), "e": exposure, "y": rng.poisson(means)})
    result = lmBF("y ~ a + offset(log(e))", data, family=family)
    counts = data["y"].to_numpy()
    expected = integrate_two_groups(counts, sign, exposure, is_poisson=family == "poisson")
    assert result.error[0] <= 0.01
    assert result.log_bf[0] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("factor", [1e-6, 12])
def test_exposure_unit_changes_only_the_rates(ships, ships_result, factor):
    rescaled = generalTestBF(SHIPS_FORMULA, ships.assign(service=ships["service"] * factor))
    np.testing.assert_allclose(rescaled.log_bf, ships_result.log_bf, atol=1e-6)
    rates = [result.means("type", iterations=500)["mean"] for result in (rescaled, ships_result)]
    np.testing.assert_allclose(rates[0] * factor, rates[1], rtol=1e-4)


def test_poisson_rates_are_counts_over_exposure(ships):
    result = lmBF("incidents ~ type + offset(log(service))", ships, family="poisson", rscaleFixed=5)
    totals = ships.groupby("type")[["incidents", "service"]].sum()
    rates = totals["incidents"] / totals["service"]
    np.testing.assert_allclose(result.means("type")["mean"], rates, rtol=0.03)
    contrast = result.contrasts("type").iloc[0]
    assert contrast["rate_ratio"] == pytest.approx(rates["A"] / rates["B"], rel=0.02)
    new_rows = pd.DataFrame({"type": "B", "service": [1, 1000]})
    np.testing.assert_allclose(
        result.predict(new_rows)["mean"], rates["B"] * new_rows["service"], rtol=0.01
    )


def test_estimates_match_glmmtmb():
    # glmmTMB(y ~ trt + lbase + (1 | subject), epil, family = nbinom2)
    result = lmBF("y ~ trt + lbase + (1 | subject)", load_test_data("epil"), family="count")
    assert result.slopes("lbase")["mean"].iloc[0] == pytest.approx(1.011, abs=0.04)
    assert np.log(result.contrasts("trt")["rate_ratio"].item()) == pytest.approx(0.333, abs=0.05)
    assert result.random_sds().loc["subject", "median"] == pytest.approx(0.488, abs=0.06)
    assert result.check_fit().loc["dispersion", "median"] == pytest.approx(0.139, abs=0.01)


def test_check_fit_detects_excess_zeros_and_overdispersion():
    rng = np.random.default_rng(0)
    data = make_factor_grid(a=2, r=120)
    data["y"] = rng.poisson(30, len(data)) * (rng.random(len(data)) < 0.9)
    zeros = anovaBF("y ~ a", data, family="count").check_fit().loc["zeros"]
    assert zeros["observed"] == (data["y"] == 0).sum() > zeros["upper"]
    assert "were overdispersed" in " ".join(
        anovaBF("y ~ a", data, family="poisson").report().split()
    )
    data = simulate_count_study(rng, "negative binomial", mean=1, is_between=True, trials=10)
    zeros = anovaBF("y ~ a", data, family="count").check_fit().loc["zeros"]
    assert zeros["lower"] <= zeros["observed"] <= zeros["upper"]


def test_follow_ups_equal_refits(ships, ships_result):
    wider = generalTestBF(SHIPS_FORMULA, ships, rscaleFixed=1.5)
    np.testing.assert_allclose(ships_result.sensitivity([1.5])["log_bf"], wider.log_bf, atol=0.04)
    assert_results_agree(pickle.loads(pickle.dumps(wider)).recompute(seed=1), wider)
    table = many_outcomes("~ type + C(year) + offset(log(service))", ships, ["incidents"])
    np.testing.assert_allclose(table["log_bf"][:3], ships_result.log_bf, atol=0.04)


def test_report_and_plots_name_the_rate(ships_result, pyplot):
    assert ships_result.plot_means("type").get_ylabel() == "incidents per unit of service"
    report = " ".join(ships_result.report().split())
    for phrase in ("rate ratio", "The dispersion was", "were zero", "Negative binomial models"):
        assert phrase in report
    assert not {"latent", "logit"} & set(report.split())


def test_plan_from_pilot_separates_the_hypotheses():
    data = simulate_count_study(np.random.default_rng(0), "negative binomial", effect=1)
    pilot = anovaBF("y ~ a", data, family="count")
    plan = design_analysis(pilot, n=[60], simulations=10)
    medians = plan.runs().groupby("truth")["log_bf"].median()
    assert medians["null"] < 0 < np.log(10) < medians["effect"]


@pytest.mark.parametrize("slope_sd", [0, 0.8])
def test_null_studies_seldom_give_evidence(slope_sd):
    rng = np.random.default_rng(0)
    studies = [
        simulate_count_study(rng, "lognormal", subjects=12, slope_sd=slope_sd) for _ in range(10)
    ]
    results = [anovaBF("y ~ a + s", data, "s", family="count", tolerance=0.1) for data in studies]
    assert max(result.bf[0] for result in results) < 10
    data = simulate_count_study(rng, "lognormal", slope_sd=slope_sd, effect=1.2)
    assert anovaBF("y ~ a + s", data, "s", family="count").bf[0] > 10


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("incidents", -1, "row 3 .*whole number"),
        ("incidents", 2.5, "row 3 .*whole number"),
        ("service", 0, "row 3 .*must be above 0"),
        ("service", -2, "row 3 .*must be above 0"),
    ],
)
def test_invalid_value_is_reported_with_its_row(ships, column, value, message):
    data = ships.astype({column: float})
    data.loc[3, column] = value
    with pytest.raises(BayesFactorError, match=message):
        generalTestBF(SHIPS_FORMULA, data)


def test_invalid_offsets_and_responses_are_rejected(ships):
    with pytest.raises(BayesFactorError, match=r"Write offset\(log\(exposure\)\)"):
        generalTestBF("incidents ~ type + offset(service)", ships)
    with pytest.raises(BayesFactorError, match="is for counts"):
        generalTestBF(SHIPS_FORMULA, ships, family="gaussian")
    with pytest.raises(BayesFactorError, match="incidents"):
        generalTestBF(SHIPS_FORMULA, ships.assign(incidents=0))


def test_normal_model_of_skewed_counts_names_the_family(ships):
    assert "family='count'" in str(anovaBF("incidents ~ type", ships))
    assert "family='count'" not in str(anovaBF("breaks ~ wool", load_test_data("warpbreaks")))
