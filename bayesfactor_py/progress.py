"""The progress bar of a long call.

A thread draws it, so that it also advances within one long step. The loops only count their steps.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from threading import Event, Thread

_DELAY_SECONDS = 2.0  # shorter calls need no progress bar
_REFRESH_SECONDS = 0.25
_BAR_FORMAT = "{desc} |{bar}| {elapsed}{postfix}"


@dataclass(slots=True, eq=False)
class StepCounter:
    """A running loop. Its `total` may be an estimate, which the loop revises."""

    unit: str
    total: int
    completed: int = 0


_counters: ContextVar[list[StepCounter]] = ContextVar("counters")
"""The running loops of the outermost public call, from the outer to the inner."""


class ProgressOwner:
    """A result whose methods follow the `progress` argument of the call that made it."""

    def __progress_setting__(self) -> bool | None:
        return None


@contextmanager
def count_steps(unit: str, total: int) -> Iterator[StepCounter]:
    """Show a loop in the current call's bar, if it has one."""
    counter = StepCounter(unit, total)
    counters = _counters.get([])
    counters.append(counter)
    try:
        yield counter
    finally:
        counters.remove(counter)


@contextmanager
def show_progress(name: str, setting: bool | None, delay: float = _DELAY_SECONDS) -> Iterator[None]:
    """Show a bar from `delay` seconds on, unless this is inside another such block.

    With a `setting` of None, it is shown only on a terminal or in a notebook.
    """
    if _counters.get(None) is not None:
        yield
        return
    counters: list[StepCounter] = []
    with _counters.set(counters):
        if not _is_visible(setting):
            yield
            return
        is_finished = Event()
        thread = Thread(target=_draw_bar, args=(name, counters, is_finished, delay), daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_finished.set()
            thread.join()


def _is_visible(setting: bool | None) -> bool:
    if sys.stderr is None:  # as under pythonw
        return False
    if setting is None:
        return "ipykernel.zmqshell" in sys.modules or sys.stderr.isatty()
    return setting


def _draw_bar(name: str, counters: list[StepCounter], is_finished: Event, delay: float) -> None:
    if is_finished.wait(delay):
        return
    # In a notebook that lacks widgets, tqdm.auto warns. A text bar works there.
    tqdm = import_module("tqdm.auto" if find_spec("ipywidgets") else "tqdm").tqdm
    with tqdm(desc=name, total=1, leave=False, bar_format=_BAR_FORMAT) as bar:
        bar.start_t -= delay
        while not is_finished.is_set():
            running = [counter for counter in counters.copy() if counter.total > 1]
            bar.n = min(running[0].completed / running[0].total, 1) if running else 0
            counts = (f"{part.completed:,}/{part.total:,} {part.unit}" for part in running)
            bar.set_postfix_str(", ".join(counts))
            is_finished.wait(_REFRESH_SECONDS)
