import numpy as np
import pytest

from bayesfactor_py import anovaBF
from bayesfactor_py.models.routes import Route
from tests.oracles.experiments import simulate_experiment


@pytest.mark.slow
def test_surrogate_stays_accurate_for_a_slope_with_no_variance_among_many_units():
    data = simulate_experiment(
        1, 10_000, {"b": 2, "c": 2}, {"a": 3}, equal_groups=False, trials=28, lost=0.1
    )
    first, second = (anovaBF("y ~ a*b*c + s", data, "s", seed=seed) for seed in (1, 2))
    assert first.prior_scales().loc["s:b:c", "scale_per_row"] < 0.005
    routes = first.comparison.evidence.route
    assert (routes == Route.COMMON_RANDOM_NUMBERS | Route.SURROGATE).all()
    assert first.error.max() <= 0.001
    assert (abs(first.log_bf - second.log_bf) < 4 * np.hypot(first.error, second.error)).all()
