"""The progress bar."""

import io
import subprocess
import sys
import threading

import numpy as np
import pytest

from bayesfactor_py import ttestBF
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.parallel import run_tasks
from bayesfactor_py.numerics.sampling.stopping import StoppingRule, integrate_to_tolerance
from bayesfactor_py.progress import show_progress
from bayesfactor_py.public import public

TIMEOUT_SECONDS = 60


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.condition = threading.Condition()

    def isatty(self):
        return True

    def write(self, text):
        with self.condition:
            super().write(text)
            self.condition.notify_all()

    def wait_for_text(self, text):
        with self.condition:
            return self.condition.wait_for(lambda: text in self.getvalue(), TIMEOUT_SECONDS)


def attach_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    return sys.stderr


def test_long_public_call_shows_bar_without_any_loop(monkeypatch):
    terminal = attach_terminal(monkeypatch)

    @public()
    def fit_slowly():
        return terminal.wait_for_text("fit_slowly |")

    assert fit_slowly()


def test_bar_counts_tasks(monkeypatch):
    terminal = attach_terminal(monkeypatch)
    with show_progress("fit", None, delay=0):
        assert all(run_tasks(terminal.wait_for_text, [("",), ("1/2 tasks",)], n_jobs=1))


def test_bar_counts_points_within_one_integral(monkeypatch):
    terminal = attach_terminal(monkeypatch)

    class Estimator:
        def extend_sample(self, rows, target_points):
            assert target_points == 64 or terminal.wait_for_text("64/256 points")
            evidence = Evidence.from_exact(0.0, target_points**-0.5)
            evidence.point_count[:] = target_points
            return evidence

    rule = StoppingRule(np.array([1 / 16]), np.array([64]), 1000)
    with show_progress("fit", None, delay=0):
        assert integrate_to_tolerance(Estimator(), np.arange(1), rule).point_count == 256


def test_short_call_prints_nothing_and_leaves_no_thread(monkeypatch):
    terminal = attach_terminal(monkeypatch)
    threads = set(threading.enumerate())
    with show_progress("fit", True, delay=TIMEOUT_SECONDS):
        pass
    assert not terminal.getvalue()
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize(
    ("stream", "setting", "is_shown"),
    [
        (Terminal(), None, True),
        (Terminal(), False, False),
        (io.StringIO(), None, False),
        (io.StringIO(), True, True),
        (None, True, False),
    ],
)
def test_follow_up_keeps_setting_of_fit(monkeypatch, stream, setting, is_shown):
    monkeypatch.setattr(sys, "stderr", stream)
    result = ttestBF([1.0, 2.0, 4.0], progress=setting)
    threads = set(threading.enumerate())
    starts_thread = public()(lambda _: bool(set(threading.enumerate()) - threads))
    assert starts_thread(result) == is_shown


NO_WIDGETS_SCRIPT = """
import sys, time, types
from bayesfactor_py.progress import show_progress
sys.modules["ipykernel.zmqshell"] = types.ModuleType("ipykernel.zmqshell")
sys.modules["IPython"] = types.SimpleNamespace(get_ipython=object)
sys.modules["ipywidgets"] = None
with show_progress("fit", None, delay=0):
    while "tqdm" not in sys.modules:
        time.sleep(0.01)
"""


def test_notebook_without_widgets_shows_progress_without_warning():
    command = [sys.executable, "-c", NO_WIDGETS_SCRIPT]
    completed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert "fit |" in completed.stderr
    assert "Warning" not in completed.stderr
