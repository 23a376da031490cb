"""Simulated clustered data with a known effect, and the t test on the units' scores."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesfactor_py import generalTestBF, ttestBF

EXPECTED_T = 4
TOLERANCE = 0.05  # far finer than any threshold here
DRAW_COUNT = 1000  # for an interval
BASE_LOG_ODDS = 0.8
COMMON_TREND = 8.0  # per SD of time: far larger than any difference between the groups' slopes
CLASSES_PER_UNIT = 4
NUISANCE_SD = 0.5  # of classes and of items
THRESHOLDS = (-2.0, -0.7, 0.7, 2.0)
FORMULAS = {
    "clusters": "y ~ g + (1 | s)",
    "binary": "y ~ g + (1 | s)",
    "ordinal": "y ~ g + (1 | s)",
    "covariate": "y ~ z + (1 | s)",
    "nested": "y ~ g + (1 | s/form)",
    "crossed": "y ~ g + (1 | s) + (1 | row)",
    "within": "y ~ a + (a | s)",
    "growth": "y ~ g*time + (time | s)",
}
TESTED_TERMS = {"covariate": "z", "within": "a", "growth": "g:time"}


class StudyResult(NamedTuple):
    log_bf: float
    reference_log_bf: float
    covers_truth: bool


@dataclass(frozen=True)
class ClusterDesign:
    """Units s in two groups g. `unit_sd` is that of their true scores, in SDs of one row.

    With `min_rows`, each unit's number of rows is uniform between that and `row_count`.
    """

    kind: Literal[
        "clusters", "binary", "ordinal", "covariate", "nested", "crossed", "within", "growth"
    ]
    unit_count: int
    row_count: int
    unit_sd: float
    min_rows: int | None = None

    def __str__(self) -> str:
        rows = f"{self.min_rows} to " if self.min_rows else ""
        return f"{self.kind}, {self.unit_count} units of {rows}{self.row_count:,} rows"

    @property
    def is_latent(self) -> bool:
        return self.kind in ("binary", "ordinal")

    def make_rows(self, rng: np.random.Generator) -> pd.DataFrame:
        sizes = rng.integers(self.min_rows or self.row_count, self.row_count + 1, self.unit_count)
        unit = np.arange(self.unit_count).repeat(sizes)
        row = np.concatenate([np.arange(size) for size in sizes])
        columns = {
            "s": unit,
            "g": np.array(["a", "b"])[unit % 2],
            "z": unit % 2 - 0.5,
            "row": row,
            "form": row % CLASSES_PER_UNIT,
            "a": np.array(["a", "b"])[row % 2],
            "time": (row - row.mean()) / row.std(),
        }
        return pd.DataFrame(columns)

    def simulate(self, has_effect: bool, rng: np.random.Generator) -> tuple[pd.DataFrame, float]:
        """Return rows with a response y, and the true difference for the tested term."""
        data = self.make_rows(rng)
        row_variance = {"binary": 4.7, "ordinal": 3.2}.get(self.kind, 1.0)  # 1 / information
        variance = self.unit_sd**2 + row_variance * (1 / data.groupby("s").size()).mean()
        if self.kind == "nested":
            variance += NUISANCE_SD**2 / CLASSES_PER_UNIT
        difference = has_effect * 2 * EXPECTED_T * np.sqrt(variance / self.unit_count)

        unit_effects = rng.normal(0, self.unit_sd, self.unit_count)[data["s"]]
        predictor = unit_effects + difference * data["z"]
        intercepts = rng.normal(size=self.unit_count)[data["s"]]
        if self.kind == "within":
            predictor = intercepts + (unit_effects + difference / 2) * np.where(
                data["a"] == "b", 1, -1
            )
        elif self.kind == "growth":
            predictor = intercepts + (COMMON_TREND + predictor) * data["time"]
        elif self.kind in ("nested", "crossed"):
            group = data.groupby(["s", "form"] if self.kind == "nested" else "row").ngroup()
            predictor += rng.normal(0, NUISANCE_SD, group.max() + 1)[group]

        response = predictor + (rng.logistic if self.is_latent else rng.normal)(size=len(data))
        if self.kind == "binary":
            response = (response > -BASE_LOG_ODDS).astype(int)
        elif self.kind == "ordinal":
            response = np.digitize(response, THRESHOLDS)
        return data.assign(y=response), float(difference)

    def compute_reference(self, data: pd.DataFrame) -> float:
        """Compute the t test's log BF on the units' means, log odds, contrasts or slopes."""
        by_unit = data.groupby("s")
        scores = by_unit["y"].mean()
        if self.kind == "within":
            cell_means = data.pivot_table("y", "s", "a")
            return ttestBF(cell_means["b"] - cell_means["a"]).log_bf[0]
        if self.kind == "growth":
            time = data["time"] - by_unit["time"].transform("mean")
            scores = (time * data["y"]).groupby(data["s"]).sum() / (time**2).groupby(
                data["s"]
            ).sum()
        elif self.is_latent:
            maximum = 1 if self.kind == "binary" else len(THRESHOLDS)
            scores = special.logit((by_unit["y"].sum() + 0.5) / (maximum * by_unit.size() + 1))
        return ttestBF(scores.to_numpy()[::2], scores.to_numpy()[1::2]).log_bf[0]

    def run_study(self, has_effect: bool, rng: np.random.Generator) -> StudyResult:
        data, difference = self.simulate(has_effect, rng)
        family = {"binary": "binomial", "ordinal": "ordinal"}.get(self.kind)
        result = generalTestBF(FORMULAS[self.kind], data, family=family, tolerance=TOLERANCE)
        log_bf = result.inclusion(matched=True)["log_bf"][TESTED_TERMS.get(self.kind, "g")]
        if not has_effect:
            return StudyResult(log_bf, np.nan, False)

        full = result[int(np.argmax([len(label) for label in result.labels]))]
        if self.kind == "covariate":
            estimate = full.slopes("z", iterations=DRAW_COUNT).iloc[0]
        elif self.kind == "growth":
            estimate = full.contrasts(
                "g", {"b - a": [-1, 1]}, at={"time": 1.0}, iterations=DRAW_COUNT
            ).iloc[0]
        else:
            factor = TESTED_TERMS.get(self.kind, "g")
            estimate = full.contrasts(
                factor, {"b - a": [-1, 1]}, scale="link", iterations=DRAW_COUNT
            ).iloc[0]
        covers_truth = estimate["lower"] <= difference <= estimate["upper"]
        return StudyResult(log_bf, self.compute_reference(data), covers_truth)

    def run_studies(self, study_count: int, has_effect: bool, seed: int) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        return pd.DataFrame([self.run_study(has_effect, rng) for _ in range(study_count)])
