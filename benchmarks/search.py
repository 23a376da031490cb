"""Model search: beside the BMS package at equal accuracy, on large spaces, and on pure noise."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bayesfactor_py import anovaBF, regressionBF
from benchmarks.harness import (
    format_duration,
    format_ratio,
    has_r,
    measure_time,
    print_table,
    run_r,
)
from tests.oracles.search import (
    simulate_factorial,
    simulate_regression,
    simulate_response_surface,
)

SEED_COUNT = 5
BMS_STEPS = 200_000
NOISE_STUDY_COUNT = 100

BMS_SCRIPT = """
columns <- data[c("y", setdiff(names(data), "y"))]
run <- function(index) {  # bms seeds itself from the clock
  fit <- bms(columns, burn = 2000, iter = parameters$steps, g = "UIP", mprior = "random",
             nmodel = 0, user.int = FALSE)
  unname(coef(fit, order.by.pip = FALSE)[, "PIP"])
}
seconds <- measure_seconds(runs <- lapply(seq_len(parameters$seeds), run))
write_result(seconds = seconds / parameters$seeds, probabilities = runs)
"""

search_regression = partial(regressionBF, "y ~ .", whichModels="search", n_jobs=1)


def compute_spread(probabilities: Any) -> float:
    """Return the root mean square over the terms of their probabilities' SD between seeds."""
    return float(np.sqrt(np.var(probabilities, axis=0, ddof=1).mean()))


def compare_with_bms(seed: int) -> list[str]:
    """Scale the time of BMS to our spread, since its variance is inverse to its steps."""
    data = simulate_response_surface(np.random.default_rng(seed))
    start = time.process_time()
    runs = [search_regression(data, equal_var=True, seed=index) for index in range(SEED_COUNT)]
    seconds = (time.process_time() - start) / SEED_COUNT
    spread = compute_spread([run.inclusion()["posterior"] for run in runs])
    bms = run_r(BMS_SCRIPT, data, "BMS", steps=BMS_STEPS, seeds=SEED_COUNT)
    bms_spread = compute_spread(bms["probabilities"])
    return [
        format_duration(seconds),
        f"{spread:.4f}",
        format_duration(bms["seconds"]),
        f"{bms_spread:.4f}",
        format_ratio(bms["seconds"] * (bms_spread / spread) ** 2, seconds),
    ]


def iter_size_rows(seed: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(seed)
    factorial = simulate_factorial(rng, 6, 6)
    binary = simulate_regression(rng, 500, 30, [0.5] * 5).eval("y = y > 0")
    search_factors = partial(anovaBF, "y ~ a*b*c*d*e*f", whichModels="search", n_jobs=1)
    calls: dict[str, Callable[[], Any]] = {
        f"500 rows, 1,000 predictors, ten slopes of {slope}": partial(
            search_regression, simulate_regression(rng, 500, 1000, [slope] * 10)
        )
        for slope in (0.5, 0.25)
    }
    calls["Logistic, 500 rows, 30 predictors"] = partial(search_regression, binary)
    calls["Six factors, balanced"] = partial(search_factors, factorial)
    calls["Six factors, 15% of rows lost"] = partial(
        search_factors, factorial.sample(frac=0.85, random_state=seed)
    )
    for name, call in calls.items():
        seconds, result = measure_time(call, clock=time.process_time)
        yield [name, format_duration(seconds), f"{result.inclusion().posterior_error.max():.4f}"]


def count_false_positives(seed: int) -> int:
    rng = np.random.default_rng(seed)
    studies = (simulate_regression(rng, 400, 200) for _ in range(NOISE_STUDY_COUNT))
    tables = (search_regression(data, tolerance=0.05).inclusion() for data in studies)
    return sum(table["posterior"].max() > 0.9 for table in tables)


def main(seed: int) -> None:
    if has_r("BMS"):
        header = ["Our time", "Our spread", "BMS's time", "BMS's spread", "At equal spread"]
        print_table(header, [compare_with_bms(seed)])
    print_table(["Search", "Time", "Largest standard error"], iter_size_rows(seed))
    print(
        f"\nWith 400 rows and 200 noise predictors, {count_false_positives(seed)} of "
        f"{NOISE_STUDY_COUNT} data sets gave a predictor a probability over 0.9."
    )
