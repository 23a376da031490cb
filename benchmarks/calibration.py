"""False-positive rates on repeated measures, and agreement with the analysis of cell means."""

import numpy as np

from benchmarks.harness import print_table
from tests.oracles.repeated_measures import (
    ONE_FACTOR,
    TWO_BY_TWO,
    RepeatedMeasuresDesign,
    compute_false_positive_rate,
)

NULL_STUDY_COUNT = 400  # a rate of 1% then has a standard error of about 0.5 points
EFFECT_STUDY_COUNT = 60


DESIGNS = [
    RepeatedMeasuresDesign(10, ONE_FACTOR, trial_count=5, slope_sd=0.5),
    RepeatedMeasuresDesign(10, ONE_FACTOR, trial_count=200, slope_sd=1),
    RepeatedMeasuresDesign(30, ONE_FACTOR, trial_count=100),
    RepeatedMeasuresDesign(30, ONE_FACTOR, trial_count=100, slope_sd=0.3),
    RepeatedMeasuresDesign(100, {"a": 3}, trial_count=300, slope_sd=0.1),
    RepeatedMeasuresDesign(20, {"a": 4}, trial_count=3, slope_sd=1, min_trials=1),
    RepeatedMeasuresDesign(30, TWO_BY_TWO),
    RepeatedMeasuresDesign(30, TWO_BY_TWO, slope_sd=0.5),
    RepeatedMeasuresDesign(20, {"a": 2, "b": 6}, slope_sd=1.5, slope_factors=("a",)),
    RepeatedMeasuresDesign(10, TWO_BY_TWO, trial_count=20, slope_sd=0.2),
    RepeatedMeasuresDesign(30, TWO_BY_TWO, trial_count=2, slope_sd=1),
    RepeatedMeasuresDesign(30, TWO_BY_TWO, trial_count=100, slope_sd=0.3),
    RepeatedMeasuresDesign(30, TWO_BY_TWO, trial_count=100, slope_sd=0.15, slope_factors=("a",)),
    RepeatedMeasuresDesign(40, TWO_BY_TWO, trial_count=60, slope_sd=0.3, min_trials=20),
    RepeatedMeasuresDesign(40, TWO_BY_TWO, trial_count=60, slope_sd=0.3, min_trials=1),
    RepeatedMeasuresDesign(24, {"a": 2, "b": 2, "c": 2}, slope_sd=0.7),
    RepeatedMeasuresDesign(24, {"a": 2, "b": 2, "c": 2}, trial_count=30, slope_sd=0.3),
    RepeatedMeasuresDesign(60, {"a": 3}, trial_count=40, slope_sd=0.3, group_count=2),
    RepeatedMeasuresDesign(40, TWO_BY_TWO, trial_count=10, slope_sd=0.5, group_count=2),
    RepeatedMeasuresDesign(24, ONE_FACTOR, item_count=24, slope_sd=0.3),
    RepeatedMeasuresDesign(20, TWO_BY_TWO, item_count=16, slope_sd=0.2),
    RepeatedMeasuresDesign(30, {}, trial_count=50, slope_sd=0.2, has_covariate=True),
    RepeatedMeasuresDesign(12, {}, trial_count=4, slope_sd=1, has_covariate=True),
]


def _benchmark_design(design: RepeatedMeasuresDesign, seed: int) -> list[str]:
    rng = np.random.default_rng(seed)
    data = design.build_rows(rng)
    null_responses = design.simulate_responses(data, NULL_STUDY_COUNT, False, rng)
    default_rate = compute_false_positive_rate(design.compute_log_bf(data, null_responses))
    r_model_rate = compute_false_positive_rate(
        design.compute_log_bf(data, null_responses, random_slopes=False)
    )
    distances = ["", ""]
    if design.slope_sd and design.within and design.trial_count > 1:
        effect_responses = design.simulate_responses(data, EFFECT_STUDY_COUNT, True, rng)
        response_sets = (null_responses[:, :EFFECT_STUDY_COUNT], effect_responses)
        distances = [
            f"{design.compute_cell_means_distance(data, responses):.2f}"
            for responses in response_sets
        ]
    slopes = f"{design.slope_sd:g}{' on a alone' if design.slope_factors else ''}"
    return [str(design), slopes, f"{default_rate:.1%}", f"{r_model_rate:.1%}", *distances]


def main(seed: int) -> None:
    header = [
        "Design",
        "Slope SD",
        "BF > 10, default",
        "R's model",
        "From cell means: null",
        "Effect",
    ]
    print_table(header, (_benchmark_design(design, seed) for design in DESIGNS))
