"""Run independent tasks, in parallel when that is faster."""

import multiprocessing
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import LokyBackend, get_active_backend
from threadpoolctl import ThreadpoolController

from bayesfactor_py.progress import count_steps

Task = tuple[Any, ...]

_MIN_PARALLEL_SECONDS = 3.0  # starting the workers takes about one second
_WARM_UP_SECONDS = 0.15  # the first tasks are slowed by imports and cold caches

_BLAS_LOCK = threading.Lock()


@dataclass(frozen=True, slots=True)
class LazyTasks(Sequence[Task]):
    """Tasks that are built on access, so that only a few are in memory at once."""

    length: int
    build_task: Callable[[int], Task]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self.build_task(range(self.length)[index])


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, for reproducible rounding and to avoid oversubscription.

    The BLAS thread count is process-wide, so only one caller at a time sets and restores it. A
    concurrent caller would save the first caller's limit as the original value, and restore that.
    """
    if not _BLAS_LOCK.acquire(blocking=False):
        yield
        return
    try:
        with _get_blas_controller().limit(limits=1):
            yield
    finally:
        _BLAS_LOCK.release()


def run_tasks[Result](
    function: Callable[..., Result], tasks: Sequence[Task], *, n_jobs: int | None
) -> list[Result]:
    """Return `[function(*task) for task in tasks]`; the results do not depend on `n_jobs`.

    `n_jobs=None` follows `joblib.parallel_config` if it is set, and means one job inside another
    parallel loop. Otherwise work starts in this process, and moves to all cores if the estimated
    remaining time exceeds `_MIN_PARALLEL_SECONDS`.
    """
    if len(tasks) == 1:
        return [_run_task(function, tasks[0])]
    with limit_blas_threads(), count_steps("tasks", len(tasks)) as counter:
        results: list[Result] = []
        for result in _iter_results(function, tasks, n_jobs):
            results.append(result)
            counter.completed += 1
        return results


def _iter_results[Result](
    function: Callable[..., Result], tasks: Sequence[Task], n_jobs: int | None
) -> Iterator[Result]:
    backend, configured_jobs = get_active_backend()
    if n_jobs is None:
        n_jobs = configured_jobs
    in_worker = backend.nesting_level or multiprocessing.current_process().daemon
    if n_jobs is None and in_worker:
        n_jobs = 1
    may_parallelise = n_jobs is None and isinstance(backend, LokyBackend)

    completed_count = 0
    if n_jobs == 1 or may_parallelise:
        start_time = perf_counter()
        while completed_count < len(tasks):
            yield _run_task(function, tasks[completed_count])
            completed_count += 1
            if may_parallelise and _should_parallelise(
                perf_counter() - start_time, completed_count, len(tasks) - completed_count
            ):
                break
    if completed_count < len(tasks):
        return_as = "generator" if backend.supports_return_generator else "list"
        workers = Parallel(n_jobs=n_jobs or -1, return_as=return_as)
        yield from workers(
            delayed(_run_task)(function, tasks[i]) for i in range(completed_count, len(tasks))
        )


def _should_parallelise(elapsed: float, completed_count: int, remaining_count: int) -> bool:
    """Return whether workers would finish the remaining tasks sooner."""
    if remaining_count <= 1 or elapsed <= _WARM_UP_SECONDS:
        return False
    return elapsed / completed_count * remaining_count > _MIN_PARALLEL_SECONDS


def _run_task[Result](function: Callable[..., Result], task: Task) -> Result:
    """Run `task` with fixed BLAS and numpy error settings; a reused worker may have others."""
    with limit_blas_threads(), np.errstate(all="warn", under="ignore"):
        return function(*task)
