import os
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from bayesfactor_py import anovaBF, datasets
from bayesfactor_py.numerics import parallel

os.environ["MPLBACKEND"] = "Agg"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def paper():
    return anovaBF("rt ~ a*d*p + s", datasets.load("less_than_five"), whichRandom="s")


@pytest.fixture
def puzzles():
    return datasets.load("puzzles")


@pytest.fixture
def slow_tasks(monkeypatch):
    """Make every task of `run_tasks` appear to take a minute."""
    monkeypatch.setattr(parallel, "perf_counter", count(step=60.0).__next__)


@pytest.fixture
def pyplot():
    from matplotlib import pyplot

    yield pyplot
    pyplot.close("all")


@pytest.fixture(scope="session")
def dask_cluster():
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, worker_dashboard_address="127.0.0.1:0", **loopback
    ) as cluster:
        yield cluster


@pytest.fixture
def dask_client(dask_cluster):
    with dask_cluster.get_client() as client:
        yield client
