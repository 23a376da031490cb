"""Least squares with the random terms as fixed, against dense hat matrices."""

import numpy as np
import pandas as pd
import pytest

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.row_regression import RowRegression, WeightedFit


@pytest.mark.parametrize(
    ("labels", "ridge"),
    [
        ("x", 0),
        ("x s i", 0),
        ("x s s:x i i:x c", 0),
        ("x s c c:x", 0),
        ("s:x c", 0),
        ("x s s:x i", 0.5),
    ],
)
def test_fit_matches_dense_hat_matrix(labels, ridge):
    rng = np.random.default_rng(0)
    row_count = 90
    codes = {"s": pd.factorize(rng.integers(0, 20, row_count))[0], "i": np.arange(row_count) % 7}
    codes["c"] = codes["s"] // 5
    factors = {name: Factor(c, tuple(map(str, range(c.max() + 1)))) for name, c in codes.items()}
    x, response = rng.normal(size=(2, row_count))
    cells = DesignCells.from_dataset(Dataset("y", response, factors, {"x": x}, frozenset(codes)))
    terms = [tuple(label.split(":")) for label in labels.split()]
    weights = rng.lognormal(size=row_count)
    design = np.hstack([cells.build_columns(term) for term in [(), *terms]])
    design *= np.sqrt(weights)[:, None]
    augmented = np.vstack([design, np.sqrt(ridge) * np.eye(design.shape[1])])
    hat = design @ np.linalg.pinv(augmented, 1e-10)[:, :row_count]

    fit = WeightedFit(RowRegression.from_terms(cells, terms), weights, ridge)
    assert fit.compute_leverages() == pytest.approx(hat.diagonal(), abs=1e-8)
    expected = hat @ (response * np.sqrt(weights)) / np.sqrt(weights)
    assert fit.compute_fitted_values(response) == pytest.approx(expected, abs=1e-8)


def test_iterative_fit_of_large_crossed_units_matches_the_exact_one():
    rng = np.random.default_rng(1)
    row_count = 8000
    levels = tuple(map(str, range(300)))
    factors = {name: Factor(rng.permutation(row_count) % 300, levels) for name in "si"}
    x, response = rng.normal(size=(2, row_count))
    cells = DesignCells.from_dataset(Dataset("y", response, factors, {"x": x}, frozenset("si")))
    regression = RowRegression.from_terms(cells, [("x",), ("s",), ("i",)])
    iterative, exact = (WeightedFit(regression, np.ones(row_count), ridge) for ridge in (0, 1e-8))
    assert iterative.compute_leverages() == pytest.approx(exact.compute_leverages(), abs=0.01)
    expected = exact.compute_fitted_values(response)
    assert iterative.compute_fitted_values(response) == pytest.approx(expected, abs=1e-4)
