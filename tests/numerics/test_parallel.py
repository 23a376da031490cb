"""Workers, clusters and interruption."""

import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info

from bayesfactor_py import anovaBF, generalTestBF
from bayesfactor_py.models.linear import dispatch
from bayesfactor_py.numerics import parallel
from tests.oracles.experiments import simulate_experiment


def fit_models(trials=1, **settings):
    data = simulate_experiment(0, 24, {"b": 2, "c": 2, "d": 2}, {"a": 2}, lost=0.05, trials=trials)
    # Models with s share their integration points; those without s form several tasks.
    return generalTestBF("y ~ a*b*c*d + s", data, "s", **settings).to_frame()


@pytest.fixture(scope="module")
def serial():
    return fit_models(n_jobs=1)


def test_results_identical_across_runs_and_n_jobs(serial):
    assert fit_models().equals(serial)
    assert fit_models(n_jobs=2).equals(serial)
    assert fit_models(multicore=True).equals(serial)
    with joblib.parallel_config(backend="threading", n_jobs=3):
        assert fit_models().equals(serial)
    assert not fit_models(seed=1).equals(serial)


def test_results_identical_on_dask_cluster(serial, dask_client):
    from distributed import get_task_stream

    with joblib.parallel_config(backend="dask"), get_task_stream(dask_client) as stream:
        assert fit_models().equals(serial)
    assert len(stream.data) > 1


def test_small_jobs_start_no_workers(monkeypatch, puzzles):
    monkeypatch.setattr(parallel, "Parallel", None)
    assert len(anovaBF("RT ~ shape*color + ID", puzzles[1:], whichRandom="ID")) == 4
    assert parallel.run_tasks(abs, [(-1,)] * 50, n_jobs=None) == [1] * 50


def test_long_jobs_move_to_workers_with_one_blas_thread(slow_tasks):
    def get_pid_and_blas_threads():
        import os

        return os.getpid(), {i["num_threads"] for i in threadpool_info() if i["user_api"] == "blas"}

    processes, threads = zip(
        *parallel.run_tasks(get_pid_and_blas_threads, [()] * 4, n_jobs=None),
        strict=True,
    )
    assert (processes[0] != processes[-1]) == (joblib.cpu_count() > 1)
    assert all(counts <= {1} for counts in threads)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_nested_parallel_call_runs_serially(backend):
    def is_run_in_calling_thread():
        threads = parallel.run_tasks(threading.get_ident, [()] * 8, n_jobs=None)
        return set(threads) == {threading.get_ident()}

    loop = joblib.Parallel(n_jobs=2, backend=backend)
    assert loop(joblib.delayed(is_run_in_calling_thread)() for _ in range(2)) == [True, True]


def get_blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def test_overlapping_calls_restore_blas_thread_count():
    first_started, second_started = threading.Event(), threading.Event()

    def run_first_task():
        first_started.set()
        assert second_started.wait(60)

    def run_second_task(first_call):
        assert get_blas_thread_counts() <= {1}
        second_started.set()
        first_call.result(60)

    initial_counts = get_blas_thread_counts()
    with ThreadPoolExecutor(1) as pool:
        first_call = pool.submit(parallel.run_tasks, run_first_task, [()], n_jobs=1)
        assert first_started.wait(60)
        parallel.run_tasks(run_second_task, [(first_call,)], n_jobs=1)
    assert get_blas_thread_counts() == initial_counts


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
@pytest.mark.slow
def test_tasks_ignore_underflow_under_any_errstate(backend, n_jobs):
    with np.errstate(all="raise"), joblib.parallel_config(backend=backend):
        results = parallel.run_tasks(np.exp, [(-1000.0,)] * 3, n_jobs=n_jobs)
        assert np.geterr()["under"] == "raise"
    assert results == [0, 0, 0]


def test_task_payload_is_smaller_than_data(monkeypatch):
    sizes = []

    def record_task_size(function, tasks, **settings):
        sizes.extend(len(pickle.dumps(task)) for task in tasks[:1])
        return parallel.run_tasks(function, tasks, **settings)

    monkeypatch.setattr(dispatch, "run_tasks", record_task_size)
    data = simulate_experiment(0, 20, {"b": 2}, {"a": 2}, lost=0.1, trials=3000)
    anovaBF("y ~ a*b + s", data, whichRandom="s")
    assert max(sizes) < len(data) / 4


INTERRUPT_SCRIPT = """
import signal
from bayesfactor_py import anovaBF, datasets
signal.signal(signal.SIGINT, signal.default_int_handler)
data = datasets.load("less_than_five")[1:]
first = anovaBF("rt ~ a*d*p + s", data, "s", "all", n_jobs=2)
try:
    print("running", flush=True)
    anovaBF("rt ~ a*d*p + s", data, "s", "all", iterations=10**9, n_jobs=2)
except KeyboardInterrupt:
    print((anovaBF("rt ~ a*d*p + s", data, "s", "all", n_jobs=2).log_bf == first.log_bf).all())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.slow
def test_sigint_stops_workers_and_later_calls_succeed():
    command = [sys.executable, "-c", INTERRUPT_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "running\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120)[0] == "True\n"
        finally:
            process.kill()
    assert process.returncode == 0
