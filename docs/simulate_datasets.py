"""`python docs/simulate_datasets.py` writes the simulated example data into the package."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "bayesfactor_py" / "datasets"


def simulate_priming(rng: np.random.Generator) -> pd.DataFrame:
    """Simulate a Latin square with main effects of prime and frequency, and no interaction."""
    subject_count, item_count = 36, 48
    subject, item = np.indices([subject_count, item_count]).reshape(2, -1)
    unrelated = (subject + item) % 2 - 0.5
    low_frequency = item // (item_count // 2) - 0.5

    def sample_by_subject(mean: float, sd: float) -> np.ndarray:
        return rng.normal(mean, sd, subject_count)[subject]

    def sample_by_item(sd: float) -> np.ndarray:
        return rng.normal(0, sd, item_count)[item]

    log_rt = (
        sample_by_subject(np.log(600), 0.12) + sample_by_item(0.05) + rng.normal(0, 0.17, len(item))
    )
    log_rt += (sample_by_subject(0.05, 0.05) + sample_by_item(0.03)) * unrelated
    log_rt += (
        sample_by_subject(0.08, 0.04) + sample_by_subject(0, 0.12) * unrelated
    ) * low_frequency
    log_odds = (
        sample_by_subject(2.4, 0.7)
        + sample_by_item(0.5)
        + sample_by_subject(-1, 0.4) * low_frequency
    )
    columns = {
        "subject": subject + 1,
        "item": item + 1,
        "prime": np.where(unrelated > 0, "unrelated", "related"),
        "frequency": np.where(low_frequency > 0, "low", "high"),
        "rt": np.exp(log_rt).round().astype(int),
        "correct": (rng.random(len(item)) < special.expit(log_odds)).astype(int),
    }
    return pd.DataFrame(columns)


def simulate_pain(rng: np.random.Generator) -> pd.DataFrame:
    """Simulate pain that falls over visits, faster with the drug. Age has no effect."""
    patient_count, visit_count = 70, 3
    patient, visit = np.indices([patient_count, visit_count]).reshape(2, -1)
    on_drug = (rng.random(patient_count) < 0.55)[patient]
    latent = rng.normal(1, 1.2, patient_count)[patient] - (0.3 + 1.4 * on_drug) * visit
    level = np.digitize(latent + rng.logistic(size=len(patient)), [-2, 0, 2])
    columns = {
        "patient": patient + 1,
        "group": np.where(on_drug, "drug", "placebo"),
        "age": rng.integers(25, 75, patient_count)[patient],
        "visit": visit + 1,
        "pain": np.array(["none", "mild", "moderate", "severe"])[level],
    }
    return pd.DataFrame(columns)[(visit == 0) | (rng.random(len(patient)) > 0.08)]


if __name__ == "__main__":
    simulate_pain(np.random.default_rng(1)).to_csv(OUTPUT_DIRECTORY / "pain.csv", index=False)
    simulate_priming(np.random.default_rng(2)).to_csv(OUTPUT_DIRECTORY / "priming.csv", index=False)
