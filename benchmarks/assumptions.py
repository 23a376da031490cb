"""The default call beside R's model, in studies that break the classical assumptions."""

from collections.abc import Callable

import numpy as np
from joblib import Parallel, delayed

from benchmarks.harness import print_table
from tests.oracles.violations import SCENARIOS, Study

NULL_STUDY_COUNT = 400  # a rate of 1% then has a standard error of 0.5 points
EFFECT_STUDY_COUNT = 200
EXPECTED_T = 4


def format_false_rates(log_bf: list[float]) -> str:
    return " / ".join(f"{100 * np.mean(np.array(log_bf) > np.log(k)):.1f}" for k in (10, 100))


def measure_scenario(name: str, simulate: Callable[..., Study], seed: int) -> list[str]:
    rng = np.random.default_rng(seed)
    nulls = [simulate(rng, True, 0) for _ in range(NULL_STUDY_COUNT)]
    default_log_bf = [study.get_log_bf(study.fit()) for study in nulls]
    classical_log_bf = [study.get_log_bf(study.fit(**study.classical_options)) for study in nulls]

    effects = [simulate(rng, True, EXPECTED_T) for _ in range(EFFECT_STUDY_COUNT)]
    fits = ((study, study.fit()) for study in effects)
    log_bf, is_covered = np.array([(s.get_log_bf(fit), s.is_covered(fit)) for s, fit in fits]).T

    choices = (simulate(rng, False, 0).fit().assumptions() for _ in range(NULL_STUDY_COUNT))
    is_kept = [
        not table["relaxed"].drop("constant slopes", errors="ignore").any() for table in choices
    ]
    return [
        name,
        format_false_rates(classical_log_bf),
        format_false_rates(default_log_bf),
        f"{np.exp(np.median(log_bf)):,.0f}",
        f"{100 * is_covered.mean():.0f}",
        f"{100 * np.mean(is_kept):.1f}",
    ]


def main(seed: int) -> None:
    header = [
        "Study",
        "Classical: % over 10 / 100",
        "Default: % over 10 / 100",
        "Median BF at t = 4",
        "Coverage, %",
        "Classical model kept, %",
    ]
    tasks = (
        delayed(measure_scenario)(name, simulate, seed) for name, simulate in SCENARIOS.items()
    )
    print_table(header, Parallel(n_jobs=-1, return_as="generator")(tasks))
