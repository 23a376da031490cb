"""The posterior sampler of linear models: the `source` index that marks dependent draws."""

import numpy as np
import pandas as pd
import pytest

from bayesfactor_py import lmBF
from bayesfactor_py.design.cells import standardise_columns
from bayesfactor_py.models.linear import sampler
from bayesfactor_py.models.linear.engine import LinearEngine
from bayesfactor_py.models.linear.layout import Layout


def sample_source_batches(include, draw_count, *, column_count=2, draws_per_point=None):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(15 * column_count, column_count))
    term_of_column = np.arange(column_count) * 2 // column_count
    layout = Layout.from_matrix(matrix - matrix.mean(axis=0), term_of_column, np.zeros(2, bool))
    response = standardise_columns(matrix[:, 0] + rng.normal(size=len(matrix))).values
    batches = list(
        sampler.sample_posterior(
            LinearEngine(layout, response),
            np.array(include),
            np.zeros(2),
            draw_count,
            rng,
            draws_per_point=draws_per_point,
        )
    )
    assert all(len(batch.source) == len(batch.sig2) for batch in batches)
    return [batch.source for batch in batches]


def test_draws_with_shared_factorisation_share_source_index():
    source = np.concatenate(sample_source_batches([True, True], 2560, draws_per_point=10))
    assert (source.reshape(256, 10) == source[::10, None]).all()
    assert 200 < len(np.unique(source)) <= 256


def test_resampled_point_keeps_source_index_across_batches():
    batches = sample_source_batches([True, True], 4096, column_count=30, draws_per_point=1)
    assert len(batches) > 2
    distinct_count = len(np.unique(np.concatenate(batches)))
    # Indices that restarted in each batch would fail the first bound, and offset ones the second.
    assert 2048 < distinct_count < sum(len(np.unique(batch)) for batch in batches)


def test_draws_without_g_are_independent():
    source = np.concatenate(sample_source_batches([False, False], 2561, draws_per_point=10))
    assert len(np.unique(source)) == 2561


def test_nested_term_sd_counts_only_observed_groups():
    rng = np.random.default_rng(0)
    room = np.arange(200).repeat(6)
    y = rng.normal(size=200)[room] + rng.normal(size=40)[room // 5] + rng.normal(size=1200)
    data = pd.DataFrame({"y": y, "x": rng.normal(size=1200), "room": room, "school": room // 5})
    nested = lmBF("y ~ x + (1 | school/room)", data).random_sds()["mean"]
    separate = lmBF("y ~ x + (1 | school) + (1 | room)", data).random_sds()["mean"]
    assert nested["school:room"] == pytest.approx(separate["room"], rel=0.02)
    assert nested["school:room"] == pytest.approx(1, abs=0.15)
