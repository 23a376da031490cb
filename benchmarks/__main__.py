"""`python -m benchmarks [part ...]` prints tables of times, errors and calibration."""

import argparse
import importlib

BENCHMARK_NAMES = [
    "linear",
    "everyday",
    "scaling",
    "latent",
    "real_data",
    "counts",
    "search",
    "name_letter",
    "simple",
    "robust",
    "followup",
    "batches",
    "methods",
    "routes",
    "calibration",
    "latent_calibration",
    "clusters",
    "assumptions",
    "covariance",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help=", ".join(BENCHMARK_NAMES))
    parser.add_argument("--seed", type=int, default=4242, help="seed of the simulated data")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(BENCHMARK_NAMES):
        parser.error(f"unknown part {unknown.pop()!r}; choose from {', '.join(BENCHMARK_NAMES)}")
    for part in arguments.parts or BENCHMARK_NAMES:
        print(f"\n## {part}")
        importlib.import_module(f"benchmarks.{part}").main(arguments.seed)
