"""Rank tests, unequal variances and the correlation matrix, each against a baseline call."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

import bayesfactor_py as bf
from bayesfactor_py.numerics.parallel import limit_blas_threads
from benchmarks.harness import format_duration, format_ratio, measure_time, print_table

SAMPLE_SIZES = (50, 1000, 10_000)
TIE_TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "no ties": lambda values: values,
    "a 5-point scale": lambda values: np.clip(values.round(), -2, 2),
    "rounded to 0.1 SD": lambda values: values.round(1),
    "rounded to 0.01 SD": lambda values: values.round(2),
}


def _measure_cpu_seconds(call: Callable[[], Any]) -> float:
    call()  # warm-up: triggers the lazy imports
    return measure_time(call, clock=time.process_time)[0]


def _simulate_samples(seed: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    return rng.normal(0.4, 1, size), rng.normal(0, 1, size)


def _benchmark_against_t_test(seed: int) -> Iterator[list[str]]:
    x, y = _simulate_samples(seed, SAMPLE_SIZES[0])
    calls = {
        "ttestBF(x, y)": lambda: bf.ttestBF(x, y),
        "ttestBF(x, y, equal_var=False)": lambda: bf.ttestBF(x, y, equal_var=False),
        'ttestBF(x, y, equal_var=False, alternative="greater")': lambda: bf.ttestBF(
            x, y, equal_var=False, alternative="greater"
        ),
        "variance_test(x, y)": lambda: bf.variance_test(x, y),
        "rank_test(x, y)": lambda: bf.rank_test(x, y),
        "rank_test(x, y, paired=True)": lambda: bf.rank_test(x, y, paired=True),
        'correlationBF(y, x, kind="kendall")': lambda: bf.correlationBF(y, x, kind="kendall"),
    }
    seconds = {name: _measure_cpu_seconds(call) for name, call in calls.items()}
    for name, call_seconds in seconds.items():
        yield [
            f"`{name}`",
            format_duration(call_seconds),
            format_ratio(call_seconds, seconds["ttestBF(x, y)"]),
        ]


def _benchmark_rank_scaling(seed: int) -> Iterator[list[str]]:
    for name, transform in TIE_TRANSFORMS.items():
        calls = [
            partial(bf.rank_test, *map(transform, _simulate_samples(seed, size)))
            for size in SAMPLE_SIZES
        ]
        seconds = [_measure_cpu_seconds(call) for call in calls]
        ratios = [format_ratio(seconds[-1], smaller) for smaller in seconds[:-1]]
        yield [name, *map(format_duration, seconds), *ratios]


def _correlate_pairs(columns: np.ndarray) -> list[bf.BayesFactor]:
    return [bf.correlationBF(y, x) for x, y in combinations(columns, 2)]


def _benchmark_correlation_matrix(seed: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(seed)
    for name, missing_rate in [("complete", 0), ("10% missing", 0.1)]:
        columns = rng.normal(size=(100, 200)) + rng.normal(0, 0.5, 200)
        columns[rng.random(columns.shape) < missing_rate] = np.nan
        matrix_seconds = _measure_cpu_seconds(
            partial(bf.correlation_matrix, pd.DataFrame(columns.T))
        )
        loop_seconds = _measure_cpu_seconds(partial(_correlate_pairs, columns))
        yield [
            name,
            format_duration(matrix_seconds),
            format_duration(loop_seconds),
            format_ratio(loop_seconds, matrix_seconds),
        ]


@limit_blas_threads()  # an idle second thread would spin, and count as processor time
def main(seed: int) -> None:
    print_table(["Call, with 50 a group", "Time", "In t tests"], _benchmark_against_t_test(seed))
    sizes = [f"{size:,} a group" for size in SAMPLE_SIZES]
    print_table(
        ["Rank-sum test", *sizes, "For 200× the data", "For 10× the data"],
        _benchmark_rank_scaling(seed),
    )
    header = ["100 columns, 200 rows", "`correlation_matrix`", "A loop of `correlationBF`"]
    print_table([*header, "Faster by"], _benchmark_correlation_matrix(seed))
