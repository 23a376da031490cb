"""Effects in clustered data, compared with the default t test on the units' scores."""

import numpy as np

from benchmarks.harness import print_table
from tests.oracles.clusters import ClusterDesign

STUDY_COUNT = 400  # with an effect, and as many without


DESIGNS = [
    ClusterDesign("clusters", 6, 5, 0),
    ClusterDesign("clusters", 6, 1000, 2),
    ClusterDesign("clusters", 12, 200, 0.05),
    ClusterDesign("clusters", 12, 200, 0),
    ClusterDesign("clusters", 30, 200, 0.3, min_rows=5),
    ClusterDesign("clusters", 200, 5, 2),
    ClusterDesign("clusters", 200, 1000, 0),
    ClusterDesign("covariate", 20, 50, 0.3),
    ClusterDesign("nested", 12, 80, 0.2),
    ClusterDesign("crossed", 24, 30, 0.1),
    ClusterDesign("within", 8, 40, 0),
    ClusterDesign("within", 60, 40, 0.5),
    ClusterDesign("growth", 8, 10, 2),
    ClusterDesign("growth", 40, 10, 0),
    ClusterDesign("growth", 40, 12, 0.5, min_rows=6),
    ClusterDesign("binary", 12, 200, 0),
    ClusterDesign("binary", 30, 200, 0.15),
    ClusterDesign("binary", 60, 20, 2),
    ClusterDesign("ordinal", 20, 50, 0.3),
]


def _make_row(design: ClusterDesign, seed: int) -> list[str]:
    effect = design.run_studies(STUDY_COUNT, True, seed)
    null = design.run_studies(STUDY_COUNT, False, seed + 1)
    medians = np.exp(effect[["log_bf", "reference_log_bf"]].median())
    return [
        str(design),
        f"{design.unit_sd:g}",
        *(f"{median:.3g}" for median in medians),
        f"{effect['covers_truth'].mean():.0%}",
        f"{np.mean(null['log_bf'] > np.log(10)):.1%}",
    ]


def main(seed: int) -> None:
    header = ["Design", "Unit SD", "Median BF", "t test", "Coverage", "No effect: BF > 10"]
    print_table(header, (_make_row(design, seed) for design in DESIGNS))
