"""Simulated repeated measures with a known effect, and the analysis of their cell means."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from bayesfactor_py import generalTestBF, many_outcomes

EXPECTED_T = 3  # of the effect, where there is one
TOLERANCE = 0.02  # far finer than any threshold here
ONE_FACTOR = {"a": 2}
TWO_BY_TWO = {"a": 2, "b": 2}


@dataclass(frozen=True)
class RepeatedMeasuresDesign:
    """A design whose first factor, a, is tested. SDs are relative to the SD of one trial.

    Every within-subject term has a slope of the same SD, and a between-subject factor g has a real
    effect. With items, each subject sees each once, in a Latin square.
    """

    subject_count: int
    within: dict[str, int]
    trial_count: int = 1
    slope_sd: float = 0.0
    min_trials: int | None = None
    group_count: int = 1
    item_count: int = 0
    has_covariate: bool = False
    slope_factors: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = [f"{self.subject_count} subjects"]
        if self.group_count > 1:
            parts[0] += f" in {self.group_count} groups"
        parts.append(
            "a covariate" if self.has_covariate else "×".join(map(str, self.within.values()))
        )
        if len(self.within) == 1 and not self.has_covariate:
            parts[-1] += " levels"
        if self.item_count:
            parts.append(f"{self.item_count} items")
        elif self.trial_count > 1:
            range_prefix = f"{self.min_trials} to " if self.min_trials else ""
            parts.append(f"{range_prefix}{self.trial_count} trials")
        return ", ".join(parts)

    def build_rows(self, rng: np.random.Generator) -> pd.DataFrame:
        shape = {
            "s": self.subject_count,
            **self.within,
            "item": self.item_count or self.trial_count,
        }
        data = pd.DataFrame(np.indices(shape.values()).reshape(len(shape), -1).T, columns=[*shape])
        cell = data.groupby(list(self.within)).ngroup() if self.within else 0
        if self.item_count:
            data = data[(data["s"] + data["item"]) % (cell.max() + 1) == cell]
        elif self.min_trials:
            subject_cell = data.groupby(["s", *self.within]).ngroup()
            counts = rng.integers(self.min_trials, self.trial_count + 1, size=len(data))
            data = data[data["item"] < counts[subject_cell]]
        if self.has_covariate:
            data["a"] = rng.normal(size=len(data))
        return data.assign(g=data["s"] % self.group_count).reset_index(drop=True)

    def simulate_responses(
        self, data: pd.DataFrame, study_count: int, has_effect: bool, rng: np.random.Generator
    ) -> np.ndarray:
        def sample_effects(names: list[str], sd: float) -> np.ndarray:
            group = data.groupby(names).ngroup().to_numpy()
            return rng.normal(0, sd, (group.max() + 1, study_count))[group]

        a = data[["a"]].to_numpy(float)
        contrast = (a - a.mean()) / a.std()
        y = (
            rng.normal(size=(len(data), study_count))
            + sample_effects(["s"], 1)
            + 0.5 * data[["g"]].to_numpy()
        )
        for unit in ["s", "item"] if self.item_count else ["s"]:
            for size in range(len(self.within)):
                for term in combinations(self.slope_factors or self.within, size + 1):
                    y += sample_effects([unit, *term], self.slope_sd)
        if self.item_count:
            y += sample_effects(["item"], 0.5)
        if self.has_covariate:
            y += contrast * sample_effects(["s"], self.slope_sd)
        if has_effect:
            y += contrast * EXPECTED_T * (contrast * y).mean(axis=0).std()
        return y

    @property
    def factors(self) -> list[str]:
        return [*self.within, "g"] if self.group_count > 1 else list(self.within)

    def compute_log_bf(
        self, data: pd.DataFrame, responses: np.ndarray, **options: object
    ) -> np.ndarray:
        """Compute the log matched inclusion Bayes factor of a, for each study."""
        random = ["s", "item"] if self.item_count else ["s"]
        formula_rhs = " + ".join(["*".join(self.factors) or "a", *random])
        options = {"whichRandom": random, "tolerance": TOLERANCE} | options
        if self.has_covariate:
            fits = (
                generalTestBF(f"y ~ {formula_rhs}", data.assign(y=y), **options)
                for y in responses.T
            )
            return np.array([fit.inclusion(matched=True).loc["a", "log_bf"] for fit in fits])
        rows = many_outcomes(f"~ {formula_rhs}", data, responses, matched=True, **options)
        return rows.query("kind == 'term' and label == 'a'")["log_bf"].to_numpy()

    def compute_cell_means_distance(self, data: pd.DataFrame, responses: np.ndarray) -> float:
        """Compute the median |Δ log BF| from the analysis of cell means with JASP's slopes."""
        means = (
            pd.DataFrame(responses).groupby([data[name] for name in ["s", *self.factors]]).mean()
        )
        cells = means.index.to_frame(index=False)
        reference_log_bf = self.compute_log_bf(cells, means.to_numpy(), random_slopes=True)
        return float(np.median(np.abs(self.compute_log_bf(data, responses) - reference_log_bf)))


def compute_false_positive_rate(log_bf: np.ndarray) -> float:
    return float(np.mean(log_bf > np.log(10)))


def simulate_outcomes(
    design: RepeatedMeasuresDesign,
    study_count: int,
    latent_mean: float,
    category_count: int,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, np.ndarray]:
    """Simulate null studies by thresholding the design's normal response plus `latent_mean`."""
    data = design.build_rows(rng)
    latent = latent_mean + design.simulate_responses(data, study_count, False, rng)
    thresholds = np.linspace(-2, 2, category_count - 1) if category_count > 2 else [0]
    return data, np.digitize(latent, thresholds)
