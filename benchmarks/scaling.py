"""Scaling of time and memory with problem size, and designs that the workloads omit."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from bayesfactor_py import BayesFactor, anovaBF, generalTestBF, regressionBF
from benchmarks.harness import (
    format_duration,
    format_percent,
    measure_peak_megabytes,
    measure_time,
    print_table,
)
from tests.oracles.experiments import simulate_experiment

Job = Callable[[], BayesFactor]
TWO_BY_TWO = {"a": 2, "b": 2}


def build_trials_job(seed: int, subject_count: int = 100, trial_count: int = 100) -> Job:
    data = simulate_experiment(
        seed, subject_count, {"a": 2, "b": 3}, {}, trials=trial_count, lost=0.1, slopes=0.2
    )
    return partial(anovaBF, "y ~ a*b + s", data, "s", random_slopes=True)


def build_crossed_job(
    seed: int, subject_count: int = 120, item_count: int = 80, *, slopes: bool = False
) -> Job:
    data = simulate_experiment(
        seed, subject_count, TWO_BY_TWO, {}, items=item_count, lost=0.1, slopes=0.2 * slopes
    )
    return partial(anovaBF, "y ~ a*b + s + item", data, ["s", "item"], random_slopes=slopes)


def build_covariate_slope_job(seed: int, subject_count: int = 100) -> Job:
    rng = np.random.default_rng(seed)
    data = simulate_experiment(seed, subject_count, {"a": 2}, {}, trials=250, lost=0.1)
    data["x"] = rng.normal(size=len(data))
    data["y"] += data["x"] * rng.normal(0.2, 0.2, subject_count)[pd.factorize(data["s"])[0]]
    return partial(generalTestBF, "y ~ a*x + s + s:x", data, "s", neverExclude="s")


def build_schools_job(seed: int, school_count: int = 100) -> Job:
    """Build a job with pupils tested twice, in classes of about 20, four to a school."""
    rng = np.random.default_rng(seed)
    data = simulate_experiment(seed, 80 * school_count, {"time": 2}, {}, lost=0.1)
    data["form"] = rng.integers(4 * school_count, size=80 * school_count)[
        pd.factorize(data["s"])[0]
    ]
    data["school"], data["treated"] = data["form"] // 4, data["form"] // 4 % 2
    data["y"] += (
        rng.normal(0, 0.5, 4 * school_count)[data["form"]]
        + rng.normal(0, 0.5, school_count)[data["school"]]
    )
    return partial(anovaBF, "y ~ treated*time + s + form + school", data, ["s", "form", "school"])


def build_many_levels_job(seed: int, level_count: int = 200) -> Job:
    data = simulate_experiment(
        seed, 10 * level_count, {"b": 2}, {"a": level_count}, equal_groups=False, lost=0.1
    )
    return partial(anovaBF, "y ~ a*b + s", data, "s")


def build_few_subjects_job(seed: int) -> Job:
    data = simulate_experiment(seed, 5, {"a": 4, "b": 2}, {}, trials=40, lost=0.1, slopes=0.5)
    data["y"] += 8 * (data["a"] == "a0")
    return partial(anovaBF, "y ~ a*b + s", data, "s", random_slopes=True)


def build_regression_job(seed: int) -> Job:
    values = np.random.default_rng(seed).normal(size=(500, 16))
    data = pd.DataFrame(values).add_prefix("x").eval("x0 = x0 + 0.3 * (x1 + x2)")
    return partial(regressionBF, "x0 ~ .", data)


JOBS: dict[str, Callable[[int], Job]] = {
    "trials: 100 subjects, 54,000 rows": build_trials_job,
    "… ten times the rows": partial(build_trials_job, trial_count=1000),
    "… ten times the subjects": partial(build_trials_job, subject_count=1000),
    "crossed: 120 subjects, 80 items": build_crossed_job,
    "… ten times the subjects ": partial(build_crossed_job, subject_count=1200),
    "… ten times the items": partial(build_crossed_job, item_count=800),
    "Slopes for 120 subjects and 80 items, 2×2": partial(build_crossed_job, slopes=True),
    "… ten times the subjects  ": partial(build_crossed_job, subject_count=1200, slopes=True),
    "A trial-level covariate with a slope, 45,000 rows": build_covariate_slope_job,
    "… ten times the subjects   ": partial(build_covariate_slope_job, subject_count=1000),
    "8,000 pupils in 400 classes in 100 schools": build_schools_job,
    "… ten times the schools": partial(build_schools_job, school_count=1000),
    "A fixed factor with 200 levels, mixed design": build_many_levels_job,
    "… ten times the levels": partial(build_many_levels_job, level_count=2000),
    "5 subjects, slopes, unequal trials, a huge effect": build_few_subjects_job,
    "regressionBF on 15 predictors": build_regression_job,
}


def _benchmark_jobs(seed: int) -> Iterator[list[str]]:
    build_trials_job(seed, 5, 5)()  # warm-up: triggers the lazy imports
    for name, build_job in JOBS.items():
        job = partial(build_job(seed), n_jobs=1)
        seconds, result = measure_time(job)
        error, memory = format_percent(result.error.max()), f"{measure_peak_megabytes(job):.0f} MB"
        yield [name.strip(), f"{len(result):,}", format_duration(seconds), memory, error]


def main(seed: int) -> None:
    print_table(
        ["Job, on one core", "Models", "Time", "Peak memory", "Largest stated error"],
        _benchmark_jobs(seed),
    )
