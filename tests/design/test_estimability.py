"""Aliased terms are not tested, and nested factors get nested coding."""

import numpy as np
import pytest
from scipy import linalg
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from bayesfactor_py import DataError, anovaBF, generalTestBF, lmBF, nWayAOV
from tests.helpers import load_test_data, make_factor_grid, sample_cell_effects


def add_response(data, seed=0, **sizes):
    rng = np.random.default_rng(seed)
    effects = sum(sample_cell_effects(data, names, size, rng) for names, size in sizes.items())
    return data.assign(y=rng.normal(size=len(data)) + effects)


def test_omits_interaction_with_zero_df():
    data = add_response(make_factor_grid(a=2, b=2, r=10).query("a == 'a0' or b == 'b0'"), a=3, b=3)
    for result in (anovaBF("y ~ a*b", data), generalTestBF("y ~ a*b", data)):
        assert result.labels == ["a", "b", "a + b"]
        assert "a:b has an empty cell: a1:b1" in repr(result)
        assert "no degrees of freedom: a:b" in repr(result)
    assert lmBF("y ~ a*b", data).labels == ["a + b"]


def test_keeps_interaction_with_empty_cell_and_positive_df():
    result = anovaBF("mpg ~ cyl*gear", load_test_data("mtcars"))
    assert len(result) == 4
    assert "cyl:gear has an empty cell: 8:4" in repr(result)


def test_highest_interaction_is_residual_without_replicates():
    result = anovaBF("y ~ a*b", add_response(make_factor_grid(a=4, b=5), a=2))
    assert result.labels == ["a", "b", "a + b"]
    assert "it is the residual: a:b" in repr(result)


def test_latin_square_tests_only_main_effects():
    data = make_factor_grid(a=4, b=4, r=2)
    data["c"] = (data["a"].str[1].astype(int) + data["b"].str[1].astype(int)) % 4
    assert anovaBF("y ~ a*b*c", add_response(data, a=1)).inclusion().index.tolist() == [
        "a",
        "b",
        "c",
    ]


@pytest.mark.parametrize(
    ("rhs", "random", "message"),
    [
        ("a + copy", None, "divide the rows in the same way"),
        ("a + s + id", "s", "one level of the random factor 's'"),
        ("a + dose", None, "one value in each level of 'a'"),
        ("a + row", None, "has one row"),
    ],
)
def test_rejects_aliased_factor(rhs, random, message):
    data = add_response(make_factor_grid(s=5, a=3, r=2), a=1)
    data = data.assign(copy=data["a"] + "!", id=data["s"], dose=data["a"].str[1].astype(float))
    with pytest.raises(DataError, match=message):
        generalTestBF(f"y ~ {rhs}", data.assign(row=[f"r{i}" for i in range(30)]), random)


@pytest.fixture(scope="module")
def nested():
    data = add_response(make_factor_grid(a=2, b=3, r=10)[:-10], a=1, ab=2)[
        3:
    ]  # a1 has two levels of b
    return data.assign(own=data["a"] + data["b"])


@pytest.mark.parametrize("rhs", ["a/b", "a/own", "a + own", "a*own"])
def test_nested_fixed_factor_matches_explicit_design(nested, rhs):
    result = generalTestBF(f"y ~ {rhs}", nested)
    name = "own" if "own" in rhs else "b"
    assert result.labels == ["a", f"a + a:{name}"]
    cell = np.unique(nested["own"], return_inverse=True)[1]
    within = linalg.block_diag(*(linalg.null_space(np.ones((1, size))) for size in (3, 2)))
    matrix = np.column_stack([np.where(nested["a"] == "a0", 1, -1) / 2**0.5, within[cell]])
    explicit = nWayAOV(nested["y"], matrix, [0, 1, 1, 1], [0.5, 0.5])
    assert result.log_bf[1] == pytest.approx(explicit.log_bf[0], abs=0.003)

    expected = anova_lm(ols("y ~ a", nested).fit(), ols("y ~ own", nested).fit()).iloc[1]
    assert result.classical().iloc[1][["df", "F"]].tolist() == [3, pytest.approx(expected["F"])]
    observed = nested.groupby("own")["y"].mean()
    cells = result[1].means(name)
    np.testing.assert_allclose(cells["mean"], observed, atol=0.15)
    by_parent = result[1].means("a")
    np.testing.assert_allclose(by_parent["mean"], cells.groupby("a")["mean"].mean())
    assert by_parent["sd"].max() < 0.3
    pairs = result[1].posthoc(name)
    assert pairs["a"].tolist() == ["a0"] * 3 + ["a1"]
    np.testing.assert_array_equal(pairs["difference"], result[1].contrasts(name)["mean"])


def test_predict_rejects_cell_excluded_by_nesting(nested):
    with pytest.raises(DataError, match="no cell with a = a1, b = b2"):
        lmBF("y ~ a/b", nested).predict(make_factor_grid(a=2, b=3))


def test_covariate_nested_in_factor_equals_interaction_model():
    cars = load_test_data("mtcars", ["am"])
    assert float(lmBF("mpg ~ am/wt", cars) / lmBF("mpg ~ am*wt", cars)) == pytest.approx(
        1, abs=0.003
    )


def make_dose_data(group_count):
    data = make_factor_grid(g=group_count, r=30)
    dose = np.where(data["g"] == "g0", 0, np.tile(np.linspace(1, 5, 30), group_count))
    return add_response(data).assign(dose=dose).eval("y = y + 5*dose")


def test_omits_covariate_interaction_with_zero_df():
    data = make_dose_data(2)
    assert np.linalg.matrix_rank(ols("y ~ g*dose", data).exog) == 3
    result, additive = (generalTestBF(f"y ~ g {operator} dose", data) for operator in "*+")
    assert result.labels == additive.labels
    np.testing.assert_allclose(result.log_bf, additive.log_bf)
    assert "no degrees of freedom: g:dose" in repr(result)


def test_keeps_covariate_interaction_with_positive_df():
    assert "g + dose + g:dose" in generalTestBF("y ~ g*dose", make_dose_data(3)).labels


@pytest.mark.parametrize("terms", ["g + z + s", "g*z + s", "g*h + cell_value", "g + x + shifted"])
def test_rejects_covariate_determined_by_factor_terms(terms):
    data = add_response(make_factor_grid(g=2, h=3, r=5))
    data["s"] = data["g"] + data["h"]
    data["z"] = data["cell_value"] = np.sqrt(data["s"].factorize()[0])
    data["x"] = np.cos(np.arange(len(data)))
    data["shifted"] = data["x"] + (data["g"] == "g0")
    with pytest.raises(DataError, match="is confounded with those of 'g'"):
        generalTestBF(f"y ~ {terms}", data)
    assert len(generalTestBF("y ~ g + h + z", data)) == 7
