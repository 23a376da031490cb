"""Check a job's memory requirement against the process's limits before it allocates."""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from bayesfactor_py.errors import TooLargeError

_BYTES_PER_FLOAT = 8
_MAX_UNCHECKED_BYTES = 2**27  # querying the system would slow down the many small jobs
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def require_memory(float_count: float, job_description: str, remedy: str) -> None:
    """Raise `TooLargeError` unless `float_count` floats fit in free memory."""
    required_bytes = _BYTES_PER_FLOAT * float_count
    if required_bytes <= _MAX_UNCHECKED_BYTES:
        return
    free_bytes = _query_free_bytes()
    if required_bytes > free_bytes:
        raise TooLargeError(
            f"{job_description} would need about {required_bytes / 1e9:,.1f} GB of memory, and "
            f"{free_bytes / 1e9:,.1f} GB is free. {remedy}"
        )


def _query_free_bytes() -> int:
    """Return the minimum of the bytes available under the machine, cgroup and `ulimit -v`."""
    free_bytes = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        usage = process.memory_info()
        # Subtract RSS, because a cgroup's usage counter includes the reclaimable page cache.
        free_bytes += [limit - usage.rss for limit in _iter_cgroup_limits()]
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)  # 2⁶⁴ − 1 if there is no limit
        free_bytes.append(address_space - usage.vms)
    return max(min(free_bytes), 0)


def _iter_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits, in bytes, of this process's control group and its ancestors."""
    for line in _read_text_or_empty(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", maxsplit=2)
        if controllers not in ("", "memory"):  # version 2 names no controller
            continue
        filename = "memory.limit_in_bytes" if controllers else "memory.max"
        group = PurePosixPath(path.lstrip("/"))
        for directory in (group, *group.parents):
            limit = _read_text_or_empty(_CGROUP_ROOT / controllers / directory / filename)
            if limit.isdigit():
                yield int(limit)


def _read_text_or_empty(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
