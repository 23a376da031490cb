"""The t, correlation, proportion and contingency tests, compared with R and pingouin."""

import importlib.util
from collections.abc import Iterator

import numpy as np
import pandas as pd

import bayesfactor_py as bf
from benchmarks.harness import (
    format_duration,
    format_ratio,
    has_r,
    measure_time,
    print_table,
    run_r,
)

R_CALLS_SCRIPT = """
x <- data$x; y <- data$y; counts <- matrix(c(12, 5, 9, 4, 14, 7), 2, byrow = TRUE)
write_result(seconds = sapply(parameters$calls, function(text) {
  call <- parse(text = text)[[1]]
  median(replicate(60, measure_seconds(eval(call))))
}, USE.NAMES = FALSE))
"""


def _benchmark_calls(seed: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(seed)
    x = rng.normal(0.3, 1, 50)
    y, counts = x / 3 + rng.normal(size=50), [[12, 5, 9], [4, 14, 7]]
    calls = {
        "ttestBF(x)": lambda: bf.ttestBF(x),
        "ttestBF(x, y)": lambda: bf.ttestBF(x, y),
        "ttestBF(x, y, paired=TRUE)": lambda: bf.ttestBF(x, y, paired=True),
        "ttestBF(x, nullInterval=c(0, Inf))": lambda: bf.ttestBF(x, nullInterval=(0, np.inf)),
        "meta.ttestBF(c(2, 1, 3), c(20, 30, 40))": lambda: bf.meta_ttestBF([2, 1, 3], [20, 30, 40]),
        "correlationBF(y, x)": lambda: bf.correlationBF(y, x),
        "correlationBF(y, x, nullInterval=c(0, 1))": lambda: bf.correlationBF(
            y, x, nullInterval=(0, 1)
        ),
        "proportionBF(15, 25, 0.5)": lambda: bf.proportionBF(15, 25, 0.5),
        "proportionBF(15, 25, 0.5, nullInterval=c(0.5, 1))": lambda: bf.proportionBF(
            15, 25, 0.5, nullInterval=(0.5, 1)
        ),
        "contingencyTableBF(counts, 'poisson')": lambda: bf.contingencyTableBF(counts, "poisson"),
        "ttest.tstat(2, 30)": lambda: bf.ttest_tstat(2, 30),
        "oneWayAOV.Fstat(3, 10, 4)": lambda: bf.oneWayAOV_Fstat(3, 10, 4),
        "linearReg.R2stat(30, 3, 0.4)": lambda: bf.linearReg_R2stat(30, 3, 0.4),
    }
    frame = pd.DataFrame({"x": x, "y": y})
    r_timings = (
        run_r(R_CALLS_SCRIPT, frame, calls=list(calls))["seconds"]
        if has_r()
        else [None] * len(calls)
    )
    for (name, call), r_seconds in zip(calls.items(), r_timings, strict=True):
        seconds = measure_time(call)[0]
        r_columns = (
            [format_duration(r_seconds), format_ratio(r_seconds, seconds)]
            if r_seconds
            else ["not run", ""]
        )
        yield [f"`{name}`", format_duration(seconds), *r_columns]


def _benchmark_vectorised_t(seed: int) -> Iterator[list[str]]:
    t = np.random.default_rng(seed).normal(1, 2, 100_000)
    seconds = measure_time(lambda: bf.ttest_tstat(t, 30))[0]
    pingouin_columns = ["not run", ""]
    if importlib.util.find_spec("pingouin"):
        from pingouin import bayesfactor_ttest

        pingouin_seconds = measure_time(
            lambda: [bayesfactor_ttest(value, 30) for value in t.tolist()]
        )[0]
        pingouin_columns = [
            format_duration(pingouin_seconds),
            format_ratio(pingouin_seconds, seconds),
        ]
    yield ["100,000 t values", format_duration(seconds), *pingouin_columns]


def main(seed: int) -> None:
    print_table(["Call, in R's spelling", "Ours", "R", "Faster by"], _benchmark_calls(seed))
    print_table(
        ["Job", "Ours, in one call", "pingouin, in a loop", "Faster by"],
        _benchmark_vectorised_t(seed),
    )
