"""Posterior sampling compared with R's sampler, and the cost of a sensitivity analysis."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bayesfactor_py import anovaBF, datasets, generalTestBF, lmBF, nle_test
from benchmarks.harness import (
    format_duration,
    format_ratio,
    has_r,
    measure_time,
    print_table,
    run_r,
)
from benchmarks.workloads import WORKLOADS

GIBBS_SCRIPT = """
data[c("s", "d")] <- lapply(data[c("s", "d")], factor)
fit <- function() lmBF(rt ~ a*d + s, data, whichRandom = "s", posterior = TRUE, iterations = 10000)
invisible(fit())
time <- measure_seconds(draws <- fit())
write_result(seconds = time, ess = min(coda::effectiveSize(draws)))
"""


def _benchmark_sampling(seed: int) -> Iterator[list[str]]:
    data = datasets.load("less_than_five")
    seconds, draws = measure_time(partial(lmBF, "rt ~ a*d + s", data, "s", posterior=True))
    min_ess, r_columns = draws.summary()["ess"].min(), ["not run", "", ""]
    if has_r():
        r_result = run_r(GIBBS_SCRIPT, data)
        r_columns = [
            format_duration(r_result["seconds"]),
            f"{r_result['ess']:,.0f}",
            format_ratio(min_ess / seconds, r_result["ess"] / r_result["seconds"]),
        ]
    yield ["less_than_five, `a*d + s`", format_duration(seconds), f"{min_ess:,.0f}", *r_columns]
    formula, random, data = WORKLOADS["slopes"](seed)
    seconds, draws = measure_time(partial(lmBF, formula, data, random, posterior=True))
    yield [
        "slopes, the full model",
        format_duration(seconds),
        f"{draws.summary()['ess'].min():,.0f}",
        "not run",
        "",
        "",
    ]


def _benchmark_sensitivity(seed: int) -> Iterator[list[str]]:
    fits = {}
    for name, build_workload in WORKLOADS.items():
        formula, random, data = build_workload(seed)
        fits[name] = partial(anovaBF, formula, data, random, random_slopes=False)
    data = WORKLOADS["between"](seed).data.assign(x=np.random.default_rng(seed).normal(size=300))
    fits["An ANCOVA"] = partial(generalTestBF, "y ~ a*b*x", data)
    fits["nle_test"] = partial(
        nle_test, "matches | population ~ baseline", datasets.load("saint_cities")
    )
    for name, fit in fits.items():
        fit_seconds, result = measure_time(fit, 0.7)
        seconds, curve = measure_time(result.sensitivity, 0.7)
        yield [
            name,
            format_duration(fit_seconds),
            format_duration(seconds),
            f"{seconds / fit_seconds:.1f}",
            f"{100 * curve['error'].max():.2g}%",
        ]


def main(seed: int) -> None:
    header = ["Ours", "Our least ESS", "R", "R's least ESS", "ESS a second, ours over R's"]
    print_table(["10,000 draws", *header], _benchmark_sampling(seed))
    print_table(
        ["Job", "One fit", "20 scales", "In fits", "Largest stated error"],
        _benchmark_sensitivity(seed),
    )
