"""Time many_outcomes against anovaBF loops in Python and R, and time design_analysis."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bayesfactor_py import anovaBF, datasets, design_analysis, many_outcomes
from benchmarks.harness import (
    format_duration,
    format_ratio,
    has_r,
    measure_peak_megabytes,
    measure_time,
    print_table,
    run_r,
)
from tests.oracles.experiments import simulate_experiment

R_LOOP_SCRIPT = """
fit <- function() anovaBF(y ~ a*b + s, data, whichRandom = "s")
write_result(seconds = median(replicate(9, measure_seconds(fit()))))
"""


def _benchmark_outcomes(seed: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(seed)
    for name, outcome_count, missing_rate, slopes in [
        ("10,000", 10_000, 0, False),
        ("100,000", 100_000, 0, False),
        ("10,000, with slopes", 10_000, 0, True),
        ("10,000, in unequal groups", 10_000, 0, False),
        ("1,000, with lost cells", 1000, 0.05, False),
    ]:
        data = simulate_experiment(seed, 30, {"a": 2, "b": 2}, {}, lost=missing_rate)
        if "unequal" in name:
            data = simulate_experiment(seed, 31, {"b": 2}, {"a": 2}, equal_groups=False)
        values = data[["y"]].to_numpy() * rng.uniform(0, 2, outcome_count) + rng.normal(
            size=(len(data), outcome_count)
        )
        job = partial(many_outcomes, "~ a*b + s", data, values, "s", random_slopes=slopes, n_jobs=1)
        frames = [data.assign(y=column) for column in values.T[:50]]
        fit_one = partial(anovaBF, "y ~ a*b + s", whichRandom="s", random_slopes=slopes)
        batch_seconds, loop_seconds = (
            measure_time(job)[0],
            measure_time(lambda f=frames, o=fit_one: list(map(o, f)))[0] * outcome_count / 50,
        )
        r_columns = ["not run", ""]
        if name == "10,000" and has_r():
            r_seconds = run_r(R_LOOP_SCRIPT, data)["seconds"] * outcome_count
            r_columns = [format_duration(r_seconds), format_ratio(r_seconds, batch_seconds)]
        yield [
            name,
            format_duration(batch_seconds),
            f"{measure_peak_megabytes(job):.0f} MB",
            format_duration(loop_seconds),
            format_ratio(loop_seconds, batch_seconds),
            *r_columns,
        ]


def _benchmark_design_analysis(seed: int) -> Iterator[list[str]]:
    pilot = anovaBF("rt ~ a*d*p + s", datasets.load("less_than_five"), "s")
    for name, arguments, settings in [
        ("The paper's design, 1,000 studies of 50 subjects", [pilot], {"term": "a:d", "n": 25}),
        (
            "… sequential, a look every 5 per group up to 50",
            [pilot],
            {"term": "a:d", "max_n": 50, "step": 5},
        ),
        (
            "Two-sample t, 10,000 studies, every n from 10 to 200",
            ["two-sample", 0.4],
            {"max_n": 200},
        ),
    ]:
        job = partial(design_analysis, *arguments, **settings, seed=seed, n_jobs=1)
        yield [name, format_duration(measure_time(job)[0])]


def main(seed: int) -> None:
    header = [
        "Loop of our anovaBF (extrapolated)",
        "Faster by",
        "Loop in R (extrapolated)",
        "Faster by",
    ]
    print_table(
        ["Outcomes, 2×2, about 30 subjects", "On one core", "Peak memory", *header],
        _benchmark_outcomes(seed),
    )
    print_table(
        ["Design analysis, for each of the two truths", "On one core"],
        _benchmark_design_analysis(seed),
    )
