"""Simulated experiments like those that users report as slow, for timing against R.

`w = WORKLOADS[name](seed)` is run as `anovaBF(w.formula, w.data, w.random, random_slopes=False)`.
R's anovaBF drops random slopes, so there the same job is one lmBF call per model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from tests.oracles.experiments import simulate_experiment, simulate_latin_square


class Workload(NamedTuple):
    formula: str
    random: list[str]
    data: pd.DataFrame


WORKLOADS: dict[str, Callable[[int], Workload]] = {
    "paper": lambda seed: Workload(
        "y ~ a*d*p + s", ["s"], simulate_experiment(seed, 50, {"d": 4, "p": 2}, {"a": 2})
    ),
    "between": lambda seed: Workload(
        "y ~ a*b*c",
        [],
        simulate_experiment(seed, 300, {}, {"a": 2, "b": 3, "c": 2}, equal_groups=False),
    ),
    "four_factors": lambda seed: Workload(
        "y ~ a*b*c*d + s", ["s"], simulate_experiment(seed, 40, {"b": 2, "c": 2, "d": 3}, {"a": 2})
    ),
    "five_factors": lambda seed: Workload(
        "y ~ a*b*c*d*e + s",
        ["s"],
        simulate_experiment(seed, 80, {"c": 2, "d": 2, "e": 2}, {"a": 2, "b": 2}),
    ),
    "unequal_groups": lambda seed: Workload(
        "y ~ a*b*c + s",
        ["s"],
        simulate_experiment(seed, 700, {"b": 3, "c": 3}, {"a": 2}, equal_groups=False),
    ),
    "slopes": lambda seed: Workload(
        "y ~ a*b*c + s + s:a + s:b + s:c + s:a:b + s:a:c + s:b:c",
        ["s"],
        simulate_experiment(seed, 240, {"a": 2, "b": 2, "c": 2}, {}, slopes=0.5),
    ),
    "lost_cells": lambda seed: Workload(
        "y ~ a*b*c + s + s:b + s:c",
        ["s"],
        simulate_experiment(
            seed, 80, {"b": 2, "c": 3}, {"a": 2}, equal_groups=False, lost=0.1, slopes=0.5
        ),
    ),
    "trials": lambda seed: Workload(
        "y ~ a*b + s + s:a + s:b + s:a:b",
        ["s"],
        simulate_experiment(seed, 100, {"a": 2, "b": 3}, {}, trials=100, lost=0.1, slopes=0.2),
    ),
    "crossed": lambda seed: Workload(
        "y ~ a*b + s + item",
        ["s", "item"],
        simulate_experiment(seed, 120, {"a": 2, "b": 2}, {}, items=80, lost=0.1),
    ),
    "million_rows": lambda seed: Workload(
        "y ~ a*b*c + s",
        ["s"],
        simulate_experiment(
            seed, 10_000, {"b": 2, "c": 2}, {"a": 3}, equal_groups=False, trials=28, lost=0.1
        ),
    ),
}


def simulate_lexical_decision(seed: int) -> pd.DataFrame:
    """Simulate 45 subjects in two tasks (a), each seeing half of 600 items of four kinds (b, c)."""
    rng = np.random.default_rng(seed)
    s, item = np.nonzero(rng.random((45, 600)) < 0.48)
    a, b, c = (s < 20) * 1, item % 2, item // 2 % 2
    y = rng.normal(size=len(s)) + 0.4 * a * b + 0.15 * c
    y += rng.normal(0, 0.7, 45)[s] + rng.normal(0, 0.15, (45, 2, 2))[s, b, c]
    y += rng.normal(0, 0.3, 600)[item] + rng.normal(0, 0.2, (600, 2))[item, a]
    data = pd.DataFrame({"s": s, "item": item, "a": a, "b": b, "c": c})
    return data.apply(lambda column: column.name + column.astype(str)).assign(y=y)


_FIVE_FACTOR_DESIGN = (80, {"c": 2, "d": 2, "e": 2}, {"a": 2, "b": 2})

REALISTIC_WORKLOADS: dict[str, Callable[[int], Workload]] = {
    "small_unequal": lambda seed: Workload(
        "y ~ a*b*c + s",
        ["s"],
        simulate_experiment(seed, 16, {"b": 3, "c": 5}, {"a": 3}, equal_groups=False, slopes=0.5),
    ),
    "five_unequal": lambda seed: Workload(
        "y ~ a*b*c*d*e + s",
        ["s"],
        simulate_experiment(seed, *_FIVE_FACTOR_DESIGN, equal_groups=False),
    ),
    "three_within_lost": lambda seed: Workload(
        "y ~ a*b*c + s",
        ["s"],
        simulate_experiment(seed, 20, {"a": 4, "b": 4, "c": 3}, {}, lost=0.1, slopes=0.5),
    ),
    "five_lost": lambda seed: Workload(
        "y ~ a*b*c*d*e + s",
        ["s"],
        simulate_experiment(seed, *_FIVE_FACTOR_DESIGN, equal_groups=False, lost=0.1),
    ),
    "latin_square": lambda seed: Workload(
        "y ~ a*b + s + item", ["s", "item"], simulate_latin_square(seed)
    ),
    "lexical_decision": lambda seed: Workload(
        "y ~ a*b*c + s + item", ["s", "item"], simulate_lexical_decision(seed)
    ),
}
