"""False-positive rates of null studies with binary and ordinal outcomes."""

import numpy as np

from benchmarks.harness import print_table
from tests.oracles.repeated_measures import (
    ONE_FACTOR,
    TWO_BY_TWO,
    RepeatedMeasuresDesign,
    compute_false_positive_rate,
    simulate_outcomes,
)

STUDY_COUNT = 200


def _benchmark_design(
    design: RepeatedMeasuresDesign, latent_mean: float, category_count: int, seed: int
) -> list[str]:
    data, y = simulate_outcomes(
        design, STUDY_COUNT, latent_mean, category_count, np.random.default_rng(seed)
    )
    options = {"family": "ordinal", "tolerance": 0.1}
    rates = [
        compute_false_positive_rate(design.compute_log_bf(data, y, random_slopes=slopes, **options))
        for slopes in ("auto", False)
    ]
    outcome = f"{y.mean():.0%} correct" if category_count == 2 else f"{category_count} categories"
    return [str(design), outcome, f"{design.slope_sd:g}", *(f"{rate:.1%}" for rate in rates)]


def main(seed: int) -> None:
    cases = [
        (RepeatedMeasuresDesign(12, ONE_FACTOR, 200, 0.5), 0.5, 2),
        (RepeatedMeasuresDesign(30, ONE_FACTOR, 60, 0.4), 2.5, 2),
        (RepeatedMeasuresDesign(60, ONE_FACTOR, 4, 0.7), 0.5, 2),
        (RepeatedMeasuresDesign(20, TWO_BY_TWO, 40, 0.3, min_trials=10), 1.5, 2),
        (RepeatedMeasuresDesign(24, ONE_FACTOR, item_count=24, slope_sd=0.4), 1, 2),
        (RepeatedMeasuresDesign(30, {"a": 3}, 10, 0.5), 0, 5),
    ]
    header = ["Design", "Outcome", "Slope SD", "BF > 10, default", "Without slopes"]
    print_table(header, (_benchmark_design(*case, seed) for case in cases))
