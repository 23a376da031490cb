"""Realistic designs: unequal groups, missing cells, trials, items and covariates."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bayesfactor_py import anovaBF, generalTestBF
from benchmarks.harness import (
    format_duration,
    format_percent,
    format_ratio,
    has_r,
    measure_time,
    print_table,
    run_r,
)
from benchmarks.workloads import REALISTIC_WORKLOADS
from tests.oracles.experiments import simulate_experiment

RANDOM_STUDY_COUNT = 200
LME4_SCRIPT = """
formula <- as.formula(paste("y ~", parameters$fixed, "+", parameters$bars))
write_result(seconds = measure_seconds(suppressMessages(suppressWarnings(lmer(formula, data)))))
"""


def sample_study(seed: int) -> tuple[str, Callable[[], Any]]:
    """Sample a random design, and return its description and its default call."""
    rng = np.random.default_rng(seed)
    subject_count = round(8 * 25 ** rng.random())
    factor_count = int(rng.choice([1, 2, 3, 4], p=[0.2, 0.4, 0.3, 0.1]))
    within: dict[str, int] = {}
    between: dict[str, int] = {}
    for name in "abcd"[:factor_count]:
        levels = int(
            rng.choice([2, 3, 4], p=[0.6, 0.3, 0.1] if factor_count < 4 else [0.8, 0.2, 0])
        )
        has_enough_subjects = 3 * levels * np.prod(list(between.values())) <= subject_count
        (between if has_enough_subjects and rng.random() < 0.35 else within)[name] = levels
    has_items = bool(within) and factor_count < 4 and rng.random() < 0.15
    options = {
        "equal_groups": bool(rng.random() < 0.3),
        "items": int(rng.integers(8, 41)) if has_items else 0,
        "trials": int(rng.choice([1, 1, 5, 40])) if within and not has_items else 1,
        "lost": float(rng.choice([0, 0.03, 0.1])),
        "slopes": float(rng.choice([0, 0.3, 0.6])),
    }
    data = simulate_experiment(seed, subject_count, within, between, **options)
    random = ["s"] * bool(within) + ["item"] * has_items
    terms = ["*".join([*between, *within]), *random]
    fit: Any = anovaBF
    if rng.random() < 0.15:
        data["x"] = rng.normal(size=subject_count)[data["s"].str.removeprefix("s").astype(int)]
        terms.append("x")
        fit = partial(generalTestBF, neverExclude=[f"^{name}$" for name in random])
    parts = [f"{subject_count} subjects"]
    parts += [
        f"{side} {'×'.join(map(str, levels.values()))}"
        for side, levels in (("between", between), ("within", within))
        if levels
    ]
    parts += [f"{options[name]} {name}" for name in ("items", "trials") if options[name] > 1]
    parts += [f"{options['lost']:.0%} lost"] * bool(options["lost"]) + ["a covariate"] * (
        "x" in data
    )
    return ", ".join(parts), partial(fit, "y ~ " + " + ".join(terms), data, random, n_jobs=1)


def _benchmark_workload(name: str, seed: int) -> list[str]:
    formula, random, data = REALISTIC_WORKLOADS[name](seed)
    call = partial(anovaBF, formula, data, random, random_slopes="five" not in name, n_jobs=1)
    seconds, result = measure_time(call)
    row = [name, f"{len(result):,}", format_duration(seconds), format_percent(result.error.max())]
    if "item" not in random or not has_r("lme4"):
        return [*row, "", ""]
    # The same uncorrelated slopes, for two-level factors.
    fixed = formula.split(" ~ ")[1].split(" + ")[0]
    coded = data.assign(**{f: (data[f] == f"{f}0") - 0.5 for f in fixed.split("*")})
    terms = (term.partition(":") for term in result.denominator.split(" + "))
    bars = " + ".join(f"({'0 + ' + slope if slope else 1} | {unit})" for unit, _, slope in terms)
    lme4_seconds = run_r(LME4_SCRIPT, coded, "lme4", fixed=fixed, bars=bars)["seconds"]
    return [*row, format_duration(lme4_seconds), format_ratio(lme4_seconds, seconds)]


def main(seed: int) -> None:
    header = ["Workload", "Models", "Ours", "Largest error", "lme4's full model", "Faster by"]
    print_table(header, (_benchmark_workload(name, seed) for name in REALISTIC_WORKLOADS))
    studies = (sample_study(seed + number) for number in range(RANDOM_STUDY_COUNT))
    times = sorted((measure_time(call, budget=0)[0], name) for name, call in studies)
    quantiles = {"Median": 0.5, "Upper quartile": 0.75, "95th percentile": 0.95, "Worst": 1}
    selected = {
        label: times[round(quantile * (len(times) - 1))] for label, quantile in quantiles.items()
    }
    rows = ([label, format_duration(seconds), name] for label, (seconds, name) in selected.items())
    print_table([f"Of {RANDOM_STUDY_COUNT} random designs", "Time", "That design"], rows)
