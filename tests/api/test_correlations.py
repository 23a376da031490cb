"""Kendall's τ, partial correlations, tests from a published r, and correlation matrices."""

from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from bayesfactor_py import (
    BayesFactorError,
    correlation_matrix,
    correlation_rstat,
    correlationBF,
    plot_correlations,
    ttestBF,
    variance_test,
)
from bayesfactor_py.models.simple.kendall import SampleTau
from tests.helpers import load_test_data

CARS = load_test_data("mtcars")[["mpg", "qsec", "wt", "hp", "drat", "cyl"]]
RANGES = {"two-sided": (-1, 1), "greater": (0, 1), "less": (-1, 0)}


def compute_prior_mean(ratio, density, low, high):
    joint = integrate.quad(lambda effect: ratio(effect) * density(effect), low, high, epsabs=0)[0]
    return joint / integrate.quad(density, low, high)[0]


@pytest.mark.parametrize("alternative", RANGES)
@pytest.mark.parametrize(("rscale", "slope"), [(1, 0.5), (1 / 3, -0.3), (1, 1e9)])
def test_kendall_matches_quadrature(alternative, rscale, slope):
    x, noise = np.random.default_rng(3).normal(size=(2, 25))
    y = slope * x + noise
    concordance_sum = (np.sign(x - x[:, None]) * np.sign(y - y[:, None])).sum() / 2
    statistic = concordance_sum / np.sqrt(25 * 24 * 55 / 18)
    expected = compute_prior_mean(
        lambda tau: stats.norm.pdf(statistic, 1.5 * tau * 5) / stats.norm.pdf(statistic),
        lambda tau: np.cos(np.pi * tau / 2) ** (2 / rscale - 1),
        *RANGES[alternative],
    )
    actual = correlationBF(y, x, rscale, kind="kendall", alternative=alternative)
    assert actual.log_bf[0] == pytest.approx(np.log(expected), abs=1e-6)


def test_kendall_statistic_has_unit_variance_with_ties():
    x = [0, 0, 0, 1, 1, 2]
    orders = set(permutations([0, 0, 1, 1, 1, 1]))
    statistics = [SampleTau.from_pairs(np.array([y, x], float)).statistic for y in orders]
    assert np.mean(np.square(statistics)) == pytest.approx(1)


def test_kendall_estimates_tau_b_and_accepts_ordered_categories():
    rng = np.random.default_rng(4)
    x = rng.integers(0, 3, 4000)
    y = (x + rng.normal(0, 2, 4000) > 1).astype(int)
    rated = pd.Categorical.from_codes(x, ["low", "middle", "high"], ordered=True)
    result = correlationBF("y ~ x", pd.DataFrame({"y": y, "x": rated}), kind="kendall")
    assert result.log_bf == correlationBF(np.exp(y), x**3, kind="kendall").log_bf
    assert result.posterior()["tau"].mean() == pytest.approx(stats.kendalltau(x, y)[0], abs=0.002)


@pytest.mark.parametrize("alternative", RANGES)
def test_partial_correlation_matches_density_of_r(alternative):
    """Compare with Fisher's integral for the density of r, with n reduced by the covariates."""
    precision = np.linalg.inv(CARS[["mpg", "qsec", "wt", "hp"]].cov())
    r = -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    n = len(CARS) - 2

    def compute_density(rho):
        integral = integrate.quad(lambda w: (np.cosh(w) - rho * r) ** (1 - n), 0, 10)[0]
        return (1 - rho**2) ** ((n - 1) / 2) * integral

    mean = compute_prior_mean(compute_density, lambda rho: (1 - rho**2) ** 2, *RANGES[alternative])
    expected = pytest.approx(np.log(mean / compute_density(0)), abs=1e-6)
    assert (
        correlationBF("mpg ~ qsec", CARS, partial=["wt", "hp"], alternative=alternative).log_bf
        == expected
    )
    assert correlation_rstat(r, len(CARS), covariates=2, alternative=alternative).log_bf == expected


def test_covariate_input_forms_are_equivalent():
    y, x, covariates = CARS["mpg"], CARS["qsec"], CARS[["wt", "hp"]]
    expected = pytest.approx(correlationBF(y, x, partial=covariates).log_bf)
    redundant = covariates.assign(
        both=1e9 * covariates["wt"] + 1e7 * covariates["hp"], constant=3.0
    )
    for partial in [covariates.to_numpy(), [covariates["wt"], covariates["hp"]], redundant]:
        assert correlationBF(y, x, partial=partial).log_bf == expected
    dummies = pd.get_dummies(CARS["cyl"], dtype=float)
    as_factor = correlationBF(y, x, partial=CARS["cyl"].astype("category"))
    assert as_factor.log_bf == pytest.approx(correlationBF(y, x, partial=dummies).log_bf)
    with_missing = correlationBF(y, x, partial=covariates.mask(covariates["hp"] > 300))
    assert "31 rows used; 1 with missing" in repr(with_missing)


@settings(max_examples=25)
@given(st.integers(5, 200), st.floats(-5, 5), st.floats(0.1, 3))
def test_log_bf_invariant_to_affine_transform_and_input_form(n, slope, rscale):
    x, y, z = np.random.default_rng(n).normal(size=(3, n))
    expected = correlationBF(y, x, rscale, partial=z).log_bf
    transformed = correlationBF(1e6 + x - slope * z, y + slope * z, rscale, partial=3 - 1e-8 * z)
    assert transformed.log_bf == pytest.approx(expected, abs=1e-5)
    y += slope * x
    published = correlation_rstat([np.corrcoef(x, y)[0, 1], 0.999], [n, 10**6], rscale=rscale)
    assert published.log_bf[0] == pytest.approx(correlationBF(y, x, rscale).log_bf[0], abs=1e-6)


def test_correlation_rstat_matches_closed_form():
    r, n = 0.6, 20
    expected = special.beta(0.5, (n + 1) / 2) / 2 * special.hyp2f1(9.5, 9.5, n / 2 + 1, r * r)
    assert correlation_rstat(r, n, rscale=1, simple=True) == pytest.approx(expected)


@pytest.mark.parametrize(
    "options", [{}, {"alternative": "less"}, {"kind": "kendall"}, {"prior": stats.norm(0.3, 0.2)}]
)
def test_correlation_matrix_equals_pairwise_calls(options):
    data = CARS.iloc[:, :3].mask(np.random.default_rng(5).random((len(CARS), 3)) < 0.15)
    data["twin"] = 1e9 + data["wt"] + 1e-5 * CARS["hp"]
    data.loc[data["mpg"].isna(), "qsec"] = 1e9  # extreme values only in rows that mpg lacks
    original = data.copy()
    table = correlation_matrix(data, **options)
    assert len(table) == 6
    for row in table.itertuples():
        single_call = correlationBF(data[row.y], data[row.x], **options)
        assert row.log_bf == pytest.approx(single_call.log_bf[0], abs=1e-6)
        assert row.n == len(data[[row.x, row.y]].dropna())
    pd.testing.assert_frame_equal(data, original)
    from_polars = correlation_matrix(pl.DataFrame(data.to_dict("list")), **options)
    pd.testing.assert_frame_equal(from_polars, table)


def test_correlation_matrix_reports_untestable_pairs(pyplot):
    data = CARS[["mpg", "wt"]].assign(copy=CARS["wt"], flat=0.1, empty=np.nan, name="car")
    with pytest.warns(UserWarning) as caught:
        table = correlation_matrix(data)
    assert "not numeric: name" in str(caught[0].message)
    assert "8 of 10 pairs" in str(caught[1].message)
    assert (table["log_bf"].isna() == (table["problem"] != "")).all()
    ax = plot_correlations(table)
    assert ax.texts[0].get_text().startswith("-0.87")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["wt", "copy", "flat", "empty"]


@pytest.mark.parametrize("options", [{"kind": "kendall"}, {"partial": "wt"}])
def test_follow_up_methods_match_refits(options, pyplot):
    def fit_correlation(data=CARS, **overrides):
        return correlationBF("mpg ~ drat", data, **options, **overrides)

    result = fit_correlation()
    assert ("Kendall's tau" if "kind" in options else "controlling for wt") in result.report()
    assert result.sensitivity([1.0])["log_bf"][0] == pytest.approx(
        fit_correlation(rscale=1).log_bf[0]
    )
    assert result.sequential().set_index("n")["log_bf"][20] == fit_correlation(CARS[:20]).log_bf[0]
    prior, posterior = result.plot_posterior().collections[-1].get_offsets()[:, 1]
    assert prior / posterior == pytest.approx(float(result), rel=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: correlationBF("mpg ~ wt + hp", CARS), "covariates in partial"),
        (lambda: correlationBF("mpg ~ wt", CARS, partial="hpp"), "Did you mean 'hp'"),
        (lambda: correlationBF("mpg ~ wt", CARS, partial="wt"), "determine x exactly"),
        (lambda: correlationBF("mpg ~ wt", CARS[:4], partial=["hp", "qsec"]), "too few"),
        (lambda: correlationBF("mpg ~ wt", CARS, partial="hp", kind="kendall"), "for Pearson"),
        (lambda: correlationBF("mpg ~ wt", CARS, kind="spearman"), "'pearson', 'kendall'"),
        (lambda: correlationBF(CARS["mpg"], CARS["wt"], partial="hp"), "need a formula"),
        (lambda: correlationBF(CARS["mpg"], CARS["wt"], partial=CARS["hp"][::-1]), "Align"),
        (lambda: correlationBF([1, 2, 3], pd.Categorical(list("abc"), ordered=True)), "kendall"),
        (lambda: correlation_rstat(1.2, 30), "below 1"),
        (lambda: correlation_rstat(0.2, 5, covariates=3), "at most n - 3"),
        (lambda: correlation_matrix(CARS, ["mpg"]), "two numeric columns"),
        (lambda: plot_correlations(CARS), "correlation_matrix"),
    ],
)
def test_rejects_invalid_input(call, message):
    with pytest.raises(BayesFactorError, match=message):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda data: correlationBF("y ~ x", data=data, partial="z"),
        lambda data: ttestBF("y ~ x", data),
        lambda data: ttestBF(data["y"][:3], data["y"][3:]),
        lambda data: variance_test("y ~ x", data),
    ],
)
def test_normal_models_reject_only_sparse_binary_tables(call):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": [1] * 3 + [0] * 197, "y": [1, 0, 0, 1, 1] + [0] * 195, "z": rng.normal(size=200)}
    )
    with pytest.raises(BayesFactorError, match=r"overstate.*Use contingencyTableBF"):
        call(data)
    dense = data.assign(x=np.arange(200) % 2, y=rng.integers(0, 2, 200))
    assert np.isfinite(call(dense).log_bf).all()


def test_variance_test_rejects_rare_events_with_similar_means():
    with pytest.raises(BayesFactorError, match="contingencyTableBF"):
        variance_test([1] + [0] * 19, [1] + [0] * 179)


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_partial_matrix_equals_separate_tests(missing_fraction):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(50, 4)) + rng.normal(size=(50, 1)), columns=list("abcz"))
    data[["c", "z"]] = data[["c", "z"]].mask(rng.random((50, 2)) < missing_fraction)
    data["site"] = rng.choice(["u", "v", "w"], 50)
    table = correlation_matrix(data, partial=["z", "site"])
    assert table[["x", "y"]].sum(axis=1).tolist() == ["ab", "ac", "bc"]
    for row in table.itertuples():
        expected = correlationBF(f"{row.y} ~ {row.x}", data, partial=["z", "site"])
        assert row.log_bf == pytest.approx(expected.log_bf[0])
        assert row.n == len(data[[row.x, row.y, "z"]].dropna())
