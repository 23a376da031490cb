"""Posterior draws of linear models, and the estimates made from them."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from bayesfactor_py import BayesFactorError, TooLargeError, anovaBF, lmBF, posterior, regressionBF
from tests.helpers import (
    assert_uniform_ranks,
    load_reference_values,
    load_test_data,
    make_factor_grid,
)
from tests.oracles.dense_linear import DenseModel
from tests.oracles.linear_designs import simulate_design


@pytest.mark.parametrize(
    "case", load_reference_values("posterior"), ids=lambda case: case["formula"]
)
def test_means_and_sds_match_r_reference(case):
    data = load_test_data(case["data"], case["factors"])
    draws = lmBF(
        case["formula"], data, case["random"], posterior=True, iterations=60_000
    ).to_frame()
    assert list(draws.columns) == case["columns"]
    draws = draws.apply(lambda column: np.log(column) if column.name.startswith("g_") else column)
    # R's sampler, unlike its Bayes factor, does not centre a product term in the prior.
    tolerance = 0.08 if "wt*am" in case["formula"] else 0.025
    np.testing.assert_allclose((draws.mean() - case["mean"]) / case["sd"], 0, atol=tolerance)
    np.testing.assert_allclose(draws.std(), case["sd"], rtol=0.03)


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("covariates", "x a x:a"),
        ("covariates", "x s s:x"),
        ("crossed", "s i:a"),
        ("few crossed", "s i"),
        ("nested", "s c"),
        ("many levels", "a b"),
        ("many levels", "a a:b"),
        ("many levels, nested", "a s"),
    ],
)
@pytest.mark.slow
def test_fitted_values_match_dense_grid_for_each_layout(name, terms):
    data, _, random = simulate_design(name, 0, 0.1)
    terms = terms.split()
    random = [factor for factor in random if any(factor in term.split(":") for term in terms)]
    dense = DenseModel(data, terms, random)
    axis = np.arange(-5.5, 5, 0.25)
    points = np.stack(np.meshgrid(*[axis] * len(dense.blocks)), -1).reshape(-1, len(dense.blocks))
    weight = special.softmax(dense.compute_log_posterior(points))
    x, mean, second_moment = np.hstack(dense.blocks), 0, 0
    for log_g, point_weight in zip(points[weight > 1e-6], weight[weight > 1e-6], strict=True):
        prior = np.repeat(np.exp(-log_g), [block.shape[1] for block in dense.blocks])
        covariance = np.linalg.inv(x.T @ x + np.diag(prior))
        fitted = x @ (covariance @ (x.T @ dense.y))
        sig2 = dense.y @ (dense.y - fitted) / (len(x) - 3)
        mean += point_weight * fitted
        second_moment += point_weight * (
            fitted**2 + sig2 * (1 / len(x) + (x @ covariance * x).sum(axis=1))
        )
    actual = lmBF("y ~ " + " + ".join(terms), data, random).predict(data, iterations=10_000)
    sd = np.sqrt(second_moment - mean**2)
    np.testing.assert_allclose((actual["mean"] - data["y"].mean() - mean) / sd, 0, atol=0.06)
    np.testing.assert_allclose(actual["sd"], sd, rtol=0.04)


@pytest.mark.slow
def test_mixed_design_with_slopes_passes_simulation_based_calibration():
    rng, ranks = np.random.default_rng(0), []
    data = make_factor_grid(s=5, a=2, b=3, r=2)[2:].eval("s = s + a")
    terms = ["a", "b", "a:b", "s", "s:b"]
    dense = DenseModel(data.assign(y=0.0), terms, ["s"])
    while len(ranks) < 120:
        g = dense.scales**2 / rng.chisquare(1, 5)
        term_effects = [
            block @ rng.normal(0, sd, block.shape[1])
            for block, sd in zip(dense.blocks, g**0.5, strict=True)
        ]
        data["y"] = sum(term_effects) + rng.normal(size=len(data))
        if data["y"].std() > 30:  # selecting on the data keeps the calibration, and saves time
            continue
        draws = lmBF(
            "y ~ " + " + ".join(terms), data, "s", posterior=True, iterations=100, seed=len(ranks)
        )
        sigma = np.sqrt(draws["sig2"])
        difference = term_effects[1][data["b"] == "b0"][0] - term_effects[1][data["b"] == "b1"][0]
        ranks.append(
            [
                (draws[f"g_{name}"] < true).mean()
                for name, true in zip(["a", "b", "a:b", "s", "b:s"], g, strict=True)
            ]
            + [((draws["b-b0"] - draws["b-b1"]) / sigma < difference).mean(), (sigma < 1).mean()]
        )
    assert_uniform_ranks(np.array(ranks))


def test_posterior_has_expected_columns_and_summary(paper):
    draws = posterior(paper, "d + a + a:d + s", iterations=8000, thin=2, columnFilter="^s$")
    assert len(draws) == 4000
    assert draws.columns[:4] == ["mu", "a-old", "a-young", "d-1"]
    assert draws.columns[7:9] + draws.columns[-5:] == [
        "a:d-old.&.1",
        "a:d-old.&.2",
        "sig2",
        "g_a",
        "g_d",
        "g_s",
        "g_a:d",
    ]
    frame, summary = draws.to_frame(), draws.summary(0.8)
    np.testing.assert_allclose(frame.filter(regex="^d-").sum(axis=1), 0, atol=1e-12)
    np.testing.assert_allclose(
        summary[["lower", "median", "upper"]].T, frame.quantile([0.1, 0.5, 0.9])
    )
    np.testing.assert_allclose(summary[["mean", "sd"]].T, frame.agg(["mean", "std"]))
    assert summary["ess"].min() > 3000
    assert summary["r_hat"].max() < 1.01
    assert frame.equals(paper.max().posterior(iterations=4000, columnFilter=["s"]).to_frame())
    with pytest.raises(BayesFactorError, match="one model"):
        paper.posterior()
    with pytest.raises(TooLargeError):
        paper.max().posterior(iterations=10**10)


def test_recompute_appends_distinct_draws(puzzles):
    draws = lmBF("RT ~ shape", puzzles).posterior(iterations=50)
    assert len(np.unique(draws.recompute(50).recompute(50)["mu"])) == 150


def test_to_arviz_preserves_draws(paper):
    draws = paper.max().posterior(iterations=400)
    exported = draws.to_arviz().posterior["d"].sel(d_level="1")
    assert exported.shape == (4, 100)
    np.testing.assert_array_equal(np.ravel(exported), draws["d-1"])
    cell = draws.to_arviz().posterior["a:d"].sel(a_level="young", d_level="3")
    np.testing.assert_array_equal(np.ravel(cell), draws["a:d-young.&.3"])
    assert set(draws.to_arviz().posterior.data_vars) >= {"mu", "a", "d", "a:d", "s", "sig2", "g_s"}


@pytest.fixture(scope="module")
def ancova():
    result = lmBF("mpg ~ wt*am + cyl", load_test_data("mtcars", ["am", "cyl"]))
    return result, result.posterior(iterations=40_000).to_frame()


def assert_summary_matches(row, draws):
    expected = [draws.mean(), draws.std(), *np.quantile(draws, [0.025, 0.975])]
    np.testing.assert_allclose(
        row[["mean", "sd", "lower", "upper"]].astype(float), expected, atol=0.13 * draws.std()
    )


def test_estimates_match_posterior_draws(ancova):
    result, draws = ancova
    data = load_test_data("mtcars")
    wt_offset, sigma = 2 - data["wt"].mean(), np.sqrt(draws["sig2"])
    assert_summary_matches(result.means("cyl").iloc[1], draws["mu"] + draws["cyl-6"])
    assert_summary_matches(result.means([]).iloc[0], draws["mu"])
    at_two = draws["mu"] + draws["am-1"] + wt_offset * (draws["wt-wt"] + draws["wt:am-1"])
    assert_summary_matches(result.means("am", at={"wt": [2, 4]}).iloc[2], at_two)
    pairs = result.contrasts("cyl", standardised=True)
    assert pairs["contrast"].tolist() == ["4 - 6", "4 - 8", "6 - 8"]
    assert_summary_matches(pairs.iloc[1], (draws["cyl-4"] - draws["cyl-8"]) / sigma)
    custom = result.contrasts("cyl", {"curve": [1, -2, 1], "ends": {4: 1, "8": -1}}, within="am")
    assert custom[["am", "contrast"]].to_numpy().tolist()[1:3] == [["0", "ends"], ["1", "curve"]]
    assert_summary_matches(custom.iloc[2], draws["cyl-4"] - 2 * draws["cyl-6"] + draws["cyl-8"])
    effects = result.effects(standardised=True).set_index(["term", "level"])
    assert_summary_matches(effects.loc["wt:am", "0"], draws["wt:am-0"] * data["wt"].std() / sigma)
    new_data = pd.DataFrame({"wt": [2], "am": [1.0], "cyl": ["8"]})
    assert_summary_matches(
        result.predict(new_data, iterations=20_000).iloc[0], at_two + draws["cyl-8"]
    )
    noise = sigma * np.random.default_rng(0).normal(size=len(draws))
    assert_summary_matches(
        result.predict(new_data, observation=True, iterations=20_000).iloc[0],
        at_two + draws["cyl-8"] + noise,
    )


def test_r_squared_and_new_subject_predictions_match_draws(puzzles):
    result = lmBF("RT ~ shape + ID + ID:color", puzzles, "ID")
    draws = result.posterior(iterations=20_000).to_frame()
    fitted = np.array(
        [
            draws[f"shape-{r.shape}"] + draws[f"ID-{r.ID}"] + draws[f"ID:color-{r.ID}.&.{r.color}"]
            for r in puzzles.itertuples()
        ]
    )
    residual = puzzles[["RT"]].to_numpy() - fitted
    assert_summary_matches(
        result.r_squared(iterations=20_000).iloc[0],
        fitted.var(0) / (fitted.var(0) + residual.var(0)),
    )
    new_data = pd.DataFrame(
        {"shape": "round", "color": "color", "ID": ["3", "someone new"]}, ["p", "q"]
    )
    average, subject_sd = (
        draws["mu"] + draws["shape-round"],
        np.sqrt(draws["sig2"] * (draws["g_ID"] + draws["g_ID:color"] / 2)),
    )
    table = result.predict(new_data, iterations=20_000)
    assert_summary_matches(table.loc["p"], average + draws["ID-3"] + draws["ID:color-3.&.color"])
    assert_summary_matches(
        table.loc["q"], average + subject_sd * np.random.default_rng(0).normal(size=len(draws))
    )
    assert_summary_matches(
        result.predict(new_data.drop(columns="ID"), iterations=20_000).iloc[0], average
    )


def test_r_squared_with_covariate_matches_draws():
    data = load_test_data("ToothGrowth")
    result = lmBF("len ~ dose", data)
    fitted = np.outer(data["dose"], result.posterior(iterations=20_000)["dose"])
    residual = data[["len"]].to_numpy() - fitted
    assert_summary_matches(
        result.r_squared(iterations=20_000).iloc[0],
        fitted.var(0) / (fitted.var(0) + residual.var(0)),
    )


def test_r_squared_weights_cells_by_row_count():
    data = load_test_data("mtcars", ["carb"])
    result = lmBF("hp ~ carb", data)  # R² is far from 1/2, so it depends on the weights
    fitted = result.posterior(iterations=20_000)[[f"carb-{level}" for level in data["carb"]]].T
    residual = data[["hp"]].to_numpy() - fitted
    assert_summary_matches(
        result.r_squared(iterations=20_000).iloc[0],
        fitted.var(0) / (fitted.var(0) + residual.var(0)),
    )


@pytest.mark.parametrize(
    "estimate",
    [
        lambda r, **options: r.means("shape", **options),
        lambda r, **options: r.contrasts("shape", **options),
        lambda r, **options: r.effects(**options),
        lambda r, **options: r.random_sds(**options),
        lambda r, **options: r.r_squared(**options),
        lambda r, **options: r.predict(pd.DataFrame({"shape": ["round"]}), **options),
        lambda r, **options: r.posthoc("shape", **options),
    ],
)
def test_estimates_use_level_and_seed(puzzles, estimate):
    result = lmBF("RT ~ shape + ID", puzzles, "ID")

    def compute_width(**options):
        table = estimate(result, iterations=4000, **options)
        return (table["upper"] - table["lower"]).iloc[-1]

    # These posteriors are nearly normal.
    expected = special.ndtri(0.75) / special.ndtri(0.975)
    assert compute_width(level=0.5) / compute_width() == pytest.approx(expected, rel=0.1)
    assert compute_width(seed=1) != compute_width(seed=2)


def test_model_average_uses_posterior_model_probabilities(puzzles):
    result = anovaBF("RT ~ shape*color + ID", puzzles, "ID", rscaleFixed=2)
    weights = result.probabilities()["posterior"].to_numpy()[:-1]
    model_means = np.array([row.contrasts("shape")["mean"][0] for row in result])
    has_shape = model_means != 0
    assert has_shape.tolist() == [True, False, True, True]
    assert result.contrasts("shape")["mean"][0] == pytest.approx(weights @ model_means, abs=0.015)
    conditional = result.contrasts("shape", given="shape")["mean"][0]
    assert conditional == pytest.approx(weights @ model_means / weights[has_shape].sum(), abs=0.015)


def test_average_given_term_keeps_relative_model_weights():
    result = regressionBF("mpg ~ wt + hp", load_test_data("mtcars"))
    models_with_hp = result[["hp", "wt + hp"]]
    slopes = [row.posterior()["hp"].mean() for row in models_with_hp]
    actual = result.effects(given="hp").set_index("term").loc["hp"]
    expected = np.average(slopes, weights=models_with_hp.bf)
    assert actual["mean"] == pytest.approx(expected, abs=0.06 * actual["sd"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.means("cly"), "Did you mean 'cyl'"),
        (lambda r: r.means("am", at={"hp": 1}), "Unknown covariate"),
        (lambda r: r.means(itrations=5), "Did you mean 'iterations'"),
        (lambda r: r.effects(given="gear"), "Unknown term"),
        (lambda r: r.contrasts("cyl", [1, -1]), "each of the 3 levels"),
        (
            lambda r: r.contrasts("am", {"gap": [1, -1], "sum": [1, 1]}, standardised=True),
            "sum to zero",
        ),
        (lambda r: r.predict(pd.DataFrame({"wt": [2], "am": [3], "cyl": [4]})), "level of 'am'"),
        (lambda r: r.predict(pd.DataFrame({"wt": [2], "am": [1]})), "column 'cyl'"),
    ],
)
def test_rejects_invalid_estimate_arguments(ancova, call, message):
    with pytest.raises(BayesFactorError, match=message):
        call(ancova[0])


def test_predict_scales_new_rows_with_training_statistics():
    data, new_data = load_test_data("mtcars"), pd.DataFrame({"wt": [9.0]})
    scaled, unscaled = (lmBF(f"mpg ~ {rhs}", data).predict(new_data) for rhs in ("scale(wt)", "wt"))
    np.testing.assert_allclose(scaled, unscaled, rtol=1e-6)


def test_series_weights_are_aligned_by_label(ancova):
    by_label = ancova[0].contrasts("am", pd.Series({"1": 1, "0": -1}))
    assert by_label.equals(ancova[0].contrasts("am", [-1, 1]))


@pytest.mark.parametrize(
    ("rhs", "column"),
    [
        ("a:b", "a:b-a0.&.b1"),
        ("a:x", "a:x-a0.&.x"),
        ("s*i", "s:i-s0.&.i1"),
        ("x*z + s + x:s", "x:s-s0"),
    ],
)
def test_nonstandard_models_have_posterior(rhs, column):
    rng = np.random.default_rng(0)
    data = make_factor_grid(s=4, i=3, a=2, b=2).query("s != 's1' or i != 'i2'")
    data = data.assign(**{name: rng.normal(size=len(data)) for name in "xyz"})
    result = lmBF(f"y ~ {rhs}", data, [name for name in "si" if name in rhs])
    assert np.isfinite(result.log_bf[0])
    assert result.posterior(iterations=200)[column].std() > 0
