import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from bayesfactor_py import datasets

DATA_DIRECTORY = Path(__file__).parent / "data"


def load_reference_values(name):
    return json.loads((DATA_DIRECTORY / f"{name}.json").read_text())


def load_test_data(name, factors=()):
    if name in datasets.names():
        data = datasets.load(name)
    else:
        data = pd.read_csv(next(DATA_DIRECTORY.glob(f"{name}.csv*")))
    return data.astype(dict.fromkeys(factors, "category"))


def parse_model_terms(label):
    return frozenset(frozenset(term.split(":")) for term in label.split(" + "))


def assert_results_agree(first, second, errors=4.5):
    """Assert that two results give the same log_bf to each model, within their stated errors."""
    second = second[first.labels]
    tolerance = errors * np.hypot(first.error, second.error) + 1e-9
    assert (np.abs(first.log_bf - second.log_bf) <= tolerance).all()


def make_factor_grid(**levels):
    """Return a frame with every combination of the factors' levels, as strings."""
    codes = np.indices(list(levels.values())).reshape(len(levels), -1)
    return pd.DataFrame(
        {n: [f"{n}{c}" for c in column] for n, column in zip(levels, codes, strict=True)}
    )


def sample_cell_effects(data, names, sd, rng):
    cell_codes = data.groupby(list(names)).ngroup().to_numpy()
    return rng.normal(0, sd, cell_codes.max() + 1)[cell_codes]


def assert_uniform_ranks(ranks):
    """Assert that each column of posterior ranks is uniform (simulation-based calibration)."""
    assert stats.kstest(ranks, "uniform").pvalue.min() > 0.003 / ranks.shape[1]
    rank_variance = ((ranks - 0.5) ** 2).mean(axis=0)  # sensitive to a wrong posterior variance
    assert np.abs(rank_variance - 1 / 12).max() < 4 * np.sqrt(1 / 180 / len(ranks))


def get_texts(artists):
    return [artist.get_text() for artist in artists]


def get_lines_by_label(ax):
    return {line.get_label(): line for line in ax.lines if not line.get_label().startswith("_")}


def get_band_bounds(band):
    """Return the lower and upper bound of a filled band, indexed by x."""
    vertices = pd.DataFrame(band.get_paths()[0].vertices, columns=["x", "y"])
    return vertices.groupby("x")["y"].agg(["min", "max"])
