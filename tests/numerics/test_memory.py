"""The memory guard under ulimit and cgroup limits."""

import subprocess
import sys

import psutil
import pytest

from bayesfactor_py.errors import TooLargeError
from bayesfactor_py.numerics import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")

ULIMIT_SCRIPT = """
import psutil
from bayesfactor_py import anovaBF, datasets
from bayesfactor_py.errors import TooLargeError
fit = anovaBF("RT ~ shape + ID", datasets.load("puzzles"), whichRandom="ID")
fit.posterior(iterations=10)
process = psutil.Process()
process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 3 * 10**8,) * 2)
try:
    fit.posterior(iterations=4 * 10**6)
except TooLargeError as error:
    print(error)
"""


def test_rejects_allocation_above_ulimit():
    command = [sys.executable, "-c", ULIMIT_SCRIPT]
    completed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "0.3 GB is free" in completed.stdout


@pytest.mark.parametrize(
    ("membership", "limit_path", "unlimited_files"),
    [
        ("0::/", "memory.max", {}),
        ("0::/job/step", "job/memory.max", {"job/step/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/docker/abc", "memory/memory.limit_in_bytes", {}),
        (
            "4:memory:/job\n0::/",
            "memory/job/memory.limit_in_bytes",
            {"memory/memory.limit_in_bytes": 2**63 - 4096},
        ),
    ],
)
def test_rejects_allocation_above_cgroup_limit(
    monkeypatch, tmp_path, membership, limit_path, unlimited_files
):
    limit = psutil.Process().memory_info().rss + 2 * 10**8
    for name, text in {"cgroup": membership, limit_path: limit, **unlimited_files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    memory.require_memory(1.5e8 / 8, "A job", "Do less.")
    with pytest.raises(TooLargeError, match=r"about 0\.3 GB of memory, and 0\.2 GB is free"):
        memory.require_memory(3e8 / 8, "A job", "Do less.")
