"""Simulated factorial experiments, for the tests and the benchmarks."""

from itertools import combinations, product

import numpy as np
import pandas as pd


def simulate_experiment(
    seed: int,
    subject_count: int,
    within: dict[str, int],
    between: dict[str, int],
    *,
    equal_groups: bool = True,
    trials: int = 1,
    lost: float = 0.0,
    slopes: float = 0.0,
    items: int = 0,
) -> pd.DataFrame:
    """Simulate long-format data in which about half of the effects are nonzero.

    Each row is dropped with probability `lost`.
    """
    rng = np.random.default_rng(seed)
    replicate_name = "item" if items else "trial"
    shape = {"s": subject_count, **within, replicate_name: items or trials}
    data = pd.DataFrame(
        np.indices(list(shape.values())).reshape(len(shape), -1).T, columns=[*shape]
    )
    groups = np.array(list(product(*map(range, between.values()))), dtype=int)
    subject_groups = np.arange(subject_count) % len(groups)
    if not equal_groups:
        subject_groups = np.where(
            np.arange(subject_count) < 2 * len(groups),
            subject_groups,
            rng.choice(subject_groups, subject_count),
        )
    for column, name in enumerate(between):
        data[name] = groups[subject_groups[data["s"]], column]

    def sample_effect(names: tuple[str, ...], sd: float) -> np.ndarray:
        cell = data.groupby(list(names)).ngroup().to_numpy()
        return rng.normal(0, sd, cell.max() + 1)[cell]

    y = rng.normal(size=len(data)) + sample_effect(("s",), 1.5)
    fixed = [*between, *within]
    for term in [*combinations(fixed, 1), *combinations(fixed, 2)]:
        y += sample_effect(term, rng.choice([0, 0.3 / len(term)]))
    for name in within:
        y += sample_effect(("s", name), slopes)
    if items:
        y += sample_effect(("item",), 0.5)
    data = data.drop(columns="trial", errors="ignore")
    data = data.apply(lambda column: column.name + column.astype(str))
    return data.assign(y=y)[rng.random(len(data)) >= lost].reset_index(drop=True)


def simulate_latin_square(seed: int) -> pd.DataFrame:
    """Simulate 60 subjects who each see 40 items once, in one of four conditions."""
    data = simulate_experiment(seed, 60, {"a": 2, "b": 2}, {}, items=40, lost=0.05, slopes=0.2)
    s, item, a, b = (data[n].str.removeprefix(n).astype(int) for n in ("s", "item", "a", "b"))
    return data[(s + item) % 4 == 2 * a + b]
