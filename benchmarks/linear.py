"""anovaBF compared with R's BayesFactor, on the same models, both at their default accuracy."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bayesfactor_py import BayesFactor, anovaBF
from benchmarks.harness import (
    format_duration,
    format_percent,
    format_ratio,
    has_r,
    measure_peak_megabytes,
    measure_time,
    print_table,
    run_r,
)
from benchmarks.workloads import WORKLOADS, Workload
from tests.oracles.experiments import simulate_experiment

FULL_RUN_WORKLOADS = ("paper", "between", "four_factors")

FULL_RUN_SCRIPT = """
random <- if (length(parameters$random)) parameters$random
time <- measure_seconds(bf <- anovaBF(as.formula(parameters$formula), data, whichRandom = random))
write_result(seconds = time, labels = names(bf)$numerator, log_bf = extractBF(bf, logbf = TRUE)$bf)
"""
# R's anovaBF drops slopes, so the equivalent job is one lmBF call per model. "simple" sampling
# omits the mode search of R's default method, so this underestimates R's time. The total is
# extrapolated from the model of median size.
EXTRAPOLATED_RUN_SCRIPT = """
invisible(lmBF(extra ~ group + ID, sleep, iterations = 2))  # warm-up call
fit <- function(n) measure_seconds(lmBF(as.formula(paste("y ~", parameters$model)), data,
                                whichRandom = parameters$random, method = "simple", iterations = n))
short_run <- fit(2)
n <- 16
while ((long_run <- fit(n)) < 1.5 * short_run + 2 && n < 10000) n <- 8 * n
write_result(seconds = short_run + (long_run - short_run) / (n - 2) * 9998)
"""

_fit_r_model = partial(anovaBF, random_slopes=False)


def _format_max_error(log_bf: np.ndarray, reference: BayesFactor) -> str:
    return format_percent(np.expm1(np.abs(log_bf - reference.log_bf).max()))


def _benchmark_against_r(name: str, workload: Workload) -> list[str]:
    def fit(**settings: object) -> BayesFactor:
        return _fit_r_model(
            workload.formula, workload.data, whichRandom=workload.random, **settings
        )

    seconds, result = measure_time(fit)
    # The reference is a much longer run with another seed or, for balanced data, a finer
    # quadrature.
    is_exact = result.error.max() < 1e-4
    reference = fit(tolerance=1e-8) if is_exact else fit(tolerance=1.5e-4, iterations=2**15, seed=1)
    row = [
        name,
        f"{len(result):,}",
        format_duration(seconds),
        _format_max_error(result.log_bf, reference),
    ]
    if name == "million_rows" or not has_r():
        return [*row, "not run", "", ""]
    if name in FULL_RUN_WORKLOADS:
        r_result = run_r(
            FULL_RUN_SCRIPT, workload.data, formula=workload.formula, random=workload.random
        )
        r_error = _format_max_error(np.array(r_result["log_bf"]), reference[r_result["labels"]])
        return [
            *row,
            format_duration(r_result["seconds"]),
            r_error,
            format_ratio(r_result["seconds"], seconds),
        ]
    by_size = sorted([result.denominator, *result.labels], key=len)
    r_result = run_r(
        EXTRAPOLATED_RUN_SCRIPT,
        workload.data,
        model=by_size[len(result) // 2],
        random=workload.random,
    )
    r_seconds = r_result["seconds"] * len(by_size)
    return [
        *row,
        f"{format_duration(r_seconds)} (extrapolated)",
        "",
        format_ratio(r_seconds, seconds),
    ]


def _benchmark_million_rows(seed: int) -> Iterator[list[str]]:
    formula, random, text_data = WORKLOADS["million_rows"](seed)
    for kind, data in [
        ("text", text_data),
        ("category", text_data.astype(dict.fromkeys("sabc", "category"))),
    ]:

        def fit(data: object = data) -> BayesFactor:
            return _fit_r_model(formula, data, whichRandom=random)

        fit_seconds = measure_time(fit)[0]
        groupby_seconds = measure_time(
            lambda data=data: data.groupby(list("sabc"), observed=True)["y"].mean()
        )[0]
        yield [
            kind,
            format_duration(fit_seconds),
            format_duration(groupby_seconds),
            format_ratio(fit_seconds, groupby_seconds),
            f"{measure_peak_megabytes(fit):.0f} MB",
        ]


def _benchmark_cores(seed: int) -> Iterator[list[str]]:
    formula, random, balanced = WORKLOADS["five_factors"](seed)
    unequal = simulate_experiment(
        seed, 80, dict.fromkeys("cde", 2), dict.fromkeys("ab", 2), equal_groups=False
    )
    _fit_r_model(formula, balanced, random, method="importance", n_jobs=2)  # starts the workers
    for name, data, method in [
        ("five_factors", balanced, "auto"),
        ('five_factors, `method="importance"`', balanced, "importance"),
        ("five_factors with unequal groups", unequal, "auto"),
    ]:
        serial_seconds, parallel_seconds = (
            measure_time(
                lambda d=data, m=method, n=n: _fit_r_model(formula, d, random, method=m, n_jobs=n)
            )[0]
            for n in (1, 2)
        )
        yield [
            name,
            format_duration(serial_seconds),
            format_duration(parallel_seconds),
            format_ratio(serial_seconds, parallel_seconds),
        ]


def main(seed: int) -> None:
    anovaBF("y ~ a*b", WORKLOADS["between"](seed).data)  # warm-up: triggers the lazy imports
    print_table(
        ["Workload", "Models", "Ours", "Our largest error", "R", "R's largest error", "Faster by"],
        (
            _benchmark_against_r(name, build_workload(seed))
            for name, build_workload in WORKLOADS.items()
        ),
    )
    print_table(
        ["million_rows as", "Ours", "groupby-mean", "Ratio", "Peak memory"],
        _benchmark_million_rows(seed),
    )
    print_table(["Job", "One core", "Two cores", "Faster by"], _benchmark_cores(seed))
