"""Simulated data with many terms, for the tests and benchmarks of model search."""

from itertools import combinations_with_replacement, product

import numpy as np
import pandas as pd


def simulate_regression(rng, row_count, predictor_count, slopes=()):
    """Simulate independent predictors x0, x1, ..., of which the first have `slopes`."""
    x = rng.normal(size=(row_count, predictor_count))
    y = x[:, : len(slopes)] @ np.array(slopes, float) + rng.normal(size=row_count)
    return pd.concat([pd.DataFrame(x).add_prefix("x"), pd.Series(y, name="y")], axis=1)


def simulate_response_surface(rng, row_count=178):
    """Simulate 7 correlated predictors and their 28 uncentred products: all nearly collinear."""
    x = 3 + 0.8 * rng.normal(size=(row_count, 7)) + 0.6 * rng.normal(size=(row_count, 1))
    columns = {f"x{index}": x[:, index] for index in range(7)}
    for first, second in combinations_with_replacement(range(7), 2):
        columns[f"x{first}_{second}"] = x[:, first] * x[:, second]
    signal = 0.2 * columns["x0_1"] + 0.08 * columns["x2_2"] - 0.1 * columns["x3_4"]
    return pd.DataFrame(columns).assign(y=signal + rng.normal(size=row_count))


def simulate_factorial(rng, factor_count, subject_count, level_count=2):
    """Simulate subjects s in every cell of the factors a, b, ...; d:e has no main effects."""
    names = list("abcdefg"[:factor_count])
    cells = product(*[range(level_count)] * factor_count, range(subject_count))
    data = pd.DataFrame(cells, columns=[*names, "s"])
    x = (data[names] > 0) - 0.5
    signal = 0.6 * x.a + 0.3 * x.b + 0.7 * x.a * x.b + 0.25 * x.c + 0.8 * x.d * x.e
    return data.astype(str).assign(y=signal + rng.normal(size=len(data)))
