"""`weights`, against generalised least squares with dense covariance matrices."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special

from bayesfactor_py import (
    DataError,
    anovaBF,
    design_analysis,
    generalTestBF,
    lmBF,
    many_outcomes,
    regressionBF,
)
from tests.helpers import load_test_data
from tests.oracles.dense_linear import DenseModel


class WeightedModel(DenseModel):
    """The dense model after whitening by the column w, and projecting out the intercept."""

    def __init__(self, data, terms, random=()):
        super().__init__(data, terms, random)
        root = np.sqrt(data.w / data.w.mean()).to_numpy()
        self.whitening = (np.eye(len(data)) - np.outer(root, root) / len(data)) * root
        self.y = self.whitening @ self.y
        self.blocks = [self.whitening @ block for block in self.blocks]
        if -1 in self.g_of_term:
            self.blocks[-1] = linalg.orth(self.blocks[-1]) * np.sqrt(len(data))


def simulate_rows(seed=0, **sizes):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(np.indices(sizes.values()).reshape(len(sizes), -1).T, columns=list(sizes))
    signal = sum(rng.normal(0, 0.5, size)[data[name]] for name, size in sizes.items())
    x, z, log_weight, noise = rng.normal(size=(4, len(data)))
    weight = np.exp(log_weight + x / 2)
    return data.astype(str).assign(x=x, z=z, w=weight, y=signal + x / 3 + noise / np.sqrt(weight))


@pytest.mark.parametrize(
    ("sizes", "terms"),
    [
        ({"row": 30}, ["x", "z"]),
        ({"a": 3, "row": 8}, ["a"]),
        ({"a": 3, "b": 2, "row": 5}, ["a", "b", "a:b"]),
        ({"a": 3, "row": 10}, ["a", "x", "a:x"]),
        ({"a": 40, "b": 2}, ["a", "b"]),
        ({"s": 10, "a": 3}, ["a", "s"]),
        ({"s": 30, "a": 2}, ["a", "x", "s"]),
        ({"s": 12, "a": 2, "row": 3}, ["a", "s", "a:s"]),
        ({"s": 12, "i": 8}, ["x", "s", "i"]),
    ],
)
@pytest.mark.parametrize("weights_by", [None, "a"])
def test_evidence_matches_dense_model(sizes, terms, weights_by):
    data = simulate_rows(**sizes)
    if weights_by in sizes:  # these keep some of the design's symmetry
        data["w"] = data.groupby(weights_by).w.transform("first")
    random = [name for name in ("s", "i") if name in sizes]
    result = lmBF(f"y ~ {' + '.join(terms)}", data, random, weights="w")
    expected, error = WeightedModel(data, terms, random).estimate_log_bf_by_sampling(2**12)
    assert result.log_bf[0] == pytest.approx(expected, abs=4 * error + 0.003)


@pytest.mark.parametrize("sizes", [{"row": 5}, {"s": 8}])
def test_tables_match_dense_model(sizes):
    data = simulate_rows(a=3, b=2, **sizes)
    random = [name for name in sizes if name == "s"]
    formula = " + ".join(["~ a*b", *random])
    options = {"whichRandom": random, "weights": "w", "random_slopes": False}
    table = anovaBF(f"y {formula}", data, **options)
    outcomes = many_outcomes(formula, data, ["y", "x", "z"], **options)
    batched = outcomes.query("outcome == 'y' and kind == 'model'").set_index("label").log_bf
    null = WeightedModel(data, random, random).compute_log_bf_by_grid() if random else 0
    for label, log_bf in zip(table.labels, table.log_bf, strict=True):
        model = WeightedModel(data, label.split(" + "), random)
        expected, error = model.estimate_log_bf_by_sampling(2**12)
        assert log_bf == pytest.approx(expected - null, abs=4 * error + 0.003)
        assert batched[label] == pytest.approx(log_bf, abs=0.006)


@pytest.mark.parametrize(
    ("terms", "random"), [(["x"], []), (["a", "x"], []), (["a"], []), (["a", "s"], ["s"])]
)
def test_fitted_values_match_dense_model(terms, random):
    data = simulate_rows(s=30, a=2)
    model = WeightedModel(data, terms, random)
    design = np.hstack(model.blocks)
    axes = np.meshgrid(*[np.arange(-7, 10, 0.5)] * len(model.blocks))
    log_g = np.stack(axes, axis=-1).reshape(-1, len(model.blocks))
    per_column = np.repeat(log_g, [block.shape[1] for block in model.blocks], axis=1)
    precision = design.T @ design + np.eye(design.shape[1]) * np.exp(-per_column)[:, None]
    means = np.linalg.solve(precision, (design.T @ model.y)[:, None])[..., 0]
    whitened = design @ (special.softmax(model.compute_log_posterior(log_g)) @ means)
    expected = whitened / np.sqrt(data.w / data.w.mean()) + np.average(data.y, weights=data.w)
    result = lmBF(f"y ~ {' + '.join(terms)}", data, random, weights="w")
    fitted = result.predict(data, iterations=10_000)
    assert (np.abs(fitted["mean"] - expected) < 0.06 * fitted["sd"]).all()


def test_only_relative_weights_matter():
    data = simulate_rows(s=8, a=3, row=2)
    weighted = anovaBF("y ~ a + s", data, "s", weights="w")
    rescaled = anovaBF("y ~ a + s", data, "s", weights=(data.w * 1e-30 / 3).tolist())
    assert (weighted / rescaled).log_bf[0] == pytest.approx(0, abs=0.002)
    constant = anovaBF("y ~ a + s", data, "s", weights=np.full(len(data), 0.3))
    unweighted = anovaBF("y ~ a + s", data, "s")
    assert np.array_equal(constant.log_bf, unweighted.log_bf)
    with pytest.raises(ValueError, match="data"):
        weighted / unweighted


def test_zero_and_missing_weights_drop_rows():
    data = simulate_rows(row=30)[["x", "z", "w", "y"]]
    data.loc[:2, "w"] = [0, np.nan, 0]
    result = regressionBF("y ~ .", data, weights="w")
    assert result.labels == ["x", "z", "x + z"]
    assert np.array_equal(result.log_bf, regressionBF("y ~ .", data[3:], weights="w").log_bf)
    text = " ".join(str(pickle.loads(pickle.dumps(result))).split())
    assert "27 rows used; 3 with missing values left out" in text
    assert "weighted by w, as relative precisions; a weight of 0 counts as missing (2 of" in text
    assert "weighted by w" in " ".join(str(result.report()).split())


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([-1] + [1] * 19, "0 or more, but it is -1 at position 0"),
        ([np.inf] + [1] * 19, "infinite"),
        ([0] * 20, "0 or missing in every row"),
        ([1, 2], "20 rows, but it has 2"),
        (2, "a column's name"),
        ("row", "must be numeric"),
        ("ww", "'w'"),
        (pd.Series(np.arange(1, 21), range(19, -1, -1)), "different orders"),
    ],
)
def test_invalid_weights_are_rejected(weights, message):
    with pytest.raises((ValueError, KeyError), match=message):
        regressionBF("y ~ x", simulate_rows(row=20), weights=weights)


def test_other_families_are_rejected():
    data = simulate_rows(a=2, row=20).eval("success = y > 0")
    with pytest.raises(DataError, match="weights are for normal outcomes"):
        anovaBF("success ~ a", data, weights="w")
    with pytest.raises(DataError, match="weights are for normal outcomes"):
        many_outcomes("~ a", data, ["success"], weights="w", family="binomial")
    with pytest.warns(UserWarning, match="1 of 2 outcomes"):
        table = many_outcomes("~ a", data, ["y", "success"], weights="w")
    assert "normal outcomes" in table.problem.iloc[-1]


def test_classical_table_and_r_squared_match_r():
    # anova(lm(mpg ~ factor(cyl) + hp, mtcars, weights = wt)), and its summary
    cars = load_test_data("mtcars")
    result = generalTestBF("mpg ~ C(cyl) + hp", cars, weights="wt")
    table = result.classical(ss_type=1)
    assert table["ss"].tolist() == pytest.approx([2182.11785077, 65.70749311])
    assert table["F"].tolist() == pytest.approx([38.228321467, 2.302247029])
    change = (result["cyl + hp"] / result["cyl"]).r_squared_change()
    assert change["observed"].tolist()[:2] == pytest.approx([0.7161618387, 0.7377267597])
    assert result["cyl + hp"].r_squared()["mean"].item() == pytest.approx(
        change["mean"]["after"], abs=0.01
    )
    assert anovaBF("mpg ~ cyl", cars, weights="wt").classical()["F"].item() == pytest.approx(
        36.5854493063
    )


def test_classical_table_is_refused_with_subjects():
    result = anovaBF("y ~ a + s", simulate_rows(s=8, a=3), "s", weights="w")
    with pytest.raises(DataError, match="with weights"):
        result.classical()


def test_descriptives_are_weighted_within_cells():
    data = simulate_rows(a=2, b=2, row=10)
    result = anovaBF("y ~ a*b", data, weights="w")
    first = data.query("a == '0' and b == '0'")
    mean = np.average(first.y, weights=first.w)
    se = np.sqrt(np.average((first.y - mean) ** 2, weights=first.w) / 9)
    assert result.descriptives().loc[0, ["n", "mean", "se"]].tolist() == pytest.approx(
        [10, mean, se]
    )
    by_subject = anovaBF("y ~ a + row", data, "row", weights="w").descriptives()
    sums = data.eval("wy = w * y").groupby(["a", "row"])[["w", "wy"]].sum()
    assert by_subject["mean"].tolist() == pytest.approx(
        (sums.wy / sums.w).groupby("a").mean().tolist()
    )


def test_posthoc_refits_with_weights():
    data = simulate_rows(a=3, row=10)
    row = anovaBF("y ~ a", data, weights="w").posthoc("a").iloc[0]
    expected = anovaBF("y ~ a", data.query("a != '2'"), weights="w", equal_var=True)
    assert row["test"] == "refit"
    assert row["log_bf"] == pytest.approx(expected.log_bf[0], abs=0.002)


def test_sequential_steps_use_their_own_weights():
    data = simulate_rows(row=30)
    steps = regressionBF("y ~ x", data, weights="w", equal_var=True).sequential()
    expected = regressionBF("y ~ x", data[:20], weights="w", equal_var=True)
    assert steps.query("n == 20").log_bf.item() == pytest.approx(expected.log_bf[0])


def test_new_observations_have_their_own_precision():
    data = simulate_rows(row=400)
    result = lmBF("y ~ x", data, weights="w")
    new = pd.DataFrame({"x": 0.0, "w": data.w.mean() * np.array([1, 4, 0.25])})
    sd = result.predict(new, observation=True)["sd"].to_numpy()
    default_sd = result.predict(new[["x"]], observation=True)["sd"].to_numpy()
    assert sd / default_sd == pytest.approx([1, 0.5, 2], rel=0.02)
    with pytest.raises(DataError, match="must be positive"):
        result.predict(new.assign(w=0), observation=True)


def test_residual_plot_standardises_by_weight():
    data = simulate_rows(row=400).eval("y = z / sqrt(w)")
    residuals = lmBF("y ~ x", data, weights="w").plot_residuals().lines[-1].get_ydata()
    assert np.corrcoef(residuals, data.z)[0, 1] > 0.99


def test_pilot_studies_keep_the_weights():
    # Only the one row in five with a large weight shows the effect.
    data = simulate_rows(a=2, row=30).assign(w=np.resize([1e4, 1, 1, 1, 1], 60))
    data["y"] = 0.1 * (data.a == "1") + data.z / np.sqrt(data.w)
    plan = design_analysis(anovaBF("y ~ a", data, weights="w"), n=30, simulations=40).to_frame()
    assert plan["evidence_for"][0] > 0.95
    assert plan["misleading"][1] <= 0.05
