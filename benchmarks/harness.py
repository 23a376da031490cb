"""Timing, R execution and table formatting for the benchmarks."""

import json
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

_PRELUDE = """
suppressMessages({library(jsonlite); library(%s)})
options(BFprogress = FALSE)
parameters <- fromJSON("parameters.json")
if (file.exists("data.csv")) data <- read.csv("data.csv", stringsAsFactors = TRUE)
measure_seconds <- function(expr) { start <- Sys.time(); force(expr); as.numeric(Sys.time() - start, units = "secs") }
write_result <- function(...) write_json(list(...), "result.json", digits = NA, auto_unbox = TRUE)
"""  # noqa: E501


def measure_time(
    call: Callable[[], Any], budget: float = 1.5, clock: Callable[[], float] = time.perf_counter
) -> tuple[float, Any]:
    """Return the median duration of `call` and its result.

    The call is repeated for `budget` seconds, at least once and at most 200 times.
    """
    durations: list[float] = []
    while not durations or (sum(durations) < budget and len(durations) < 200):
        start = clock()
        result = call()
        durations.append(clock() - start)
    return sorted(durations)[(len(durations) - 1) // 2], result


def measure_peak_megabytes(call: Callable[[], Any]) -> float:
    """Measure the peak memory that `call` allocates, in MB."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


@cache
def has_r(package: str = "BayesFactor") -> bool:
    """Return whether R and `package` are installed."""
    command = ["Rscript", "-e", f"library({package}); library(jsonlite)"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def run_r(
    script: str, data: pd.DataFrame | None = None, package: str = "BayesFactor", **parameters: Any
) -> Any:
    """Run R `script`, which reads `data` and `parameters` and calls `write_result(...)`."""
    with tempfile.TemporaryDirectory() as directory_name:
        working_directory = Path(directory_name)
        if data is not None:
            data.to_csv(working_directory / "data.csv", index=False)
        (working_directory / "parameters.json").write_text(json.dumps(parameters))
        (working_directory / "script.R").write_text(_PRELUDE % package + script)
        subprocess.run(
            ["Rscript", "script.R"], cwd=working_directory, check=True, stdout=subprocess.DEVNULL
        )
        return json.loads((working_directory / "result.json").read_text())


def format_duration(seconds: float) -> str:
    """Format `seconds` to two significant digits, in a suitable unit."""
    for unit, size in [("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)]:
        if seconds >= size * (1.5 if size > 1 else 0.995):
            return f"{float(f'{seconds / size:.2g}'):g} {unit}"
    return f"{float(f'{seconds * 1e6:.2g}'):g} µs"


def format_ratio(slow: float, fast: float) -> str:
    """Format the speed-up `slow` / `fast` to two significant digits."""
    return f"{float(f'{slow / fast:.2g}'):,.10g}×"


def format_percent(error: float) -> str:
    """Format a relative `error` as a percentage with two significant digits."""
    return "<0.001%" if error < 1e-5 else f"{float(f'{100 * error:.2g}'):g}%"


def print_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table, flushing each row as it is measured."""
    names = list(header)
    print("\n| " + " | ".join(names) + " |\n|" + "---|" * len(names), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
