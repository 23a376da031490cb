"""Options for the numerical integration of a Bayes factor."""

from dataclasses import dataclass, replace

from bayesfactor_py import options
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.routes import Route

DEFAULT_SEED = 2017  # arbitrary, but fixed so that results are reproducible
DEFAULT_TOLERANCE = 0.001  # a relative error of 0.1% in a Bayes factor
METHODS = ("auto", "importance", "simple", "laplace")

_MIN_TOLERANCE = 1e-12  # below it, rounding error dominates
_ALL_CORES = -1
_MIN_N_JOBS = -4096  # joblib counts negative values back from the number of cores


@dataclass(frozen=True, slots=True)
class IntegrationOptions:
    """The numerical settings of an analysis. None of them changes the estimand."""

    tolerance: float = DEFAULT_TOLERANCE
    iterations: int = 0
    method: str = "auto"
    seed: int = DEFAULT_SEED
    n_jobs: int | None = None
    progress: bool | None = None
    has_default_tolerance: bool = False
    """Whether the user left the tolerance to the analysis."""
    routes: Route | None = None
    """For tests and benchmarks: the only routes that may replace `Route.IMPORTANCE`."""

    def apply_default_tolerance(self, tolerance: float) -> IntegrationOptions:
        """Return a copy with an analysis's default `tolerance`, unless the user chose one."""
        return replace(self, tolerance=tolerance) if self.has_default_tolerance else self

    def apply_arguments(
        self,
        *,
        tolerance: float | None = None,
        iterations: int | None = None,
        method: str | None = None,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        multicore: bool = False,
    ) -> IntegrationOptions:
        """Return a copy with the validated arguments. None keeps a setting's current value."""
        changes: dict = {}
        if tolerance is not None:
            changes["tolerance"] = options.validate_number(
                tolerance, "tolerance", _MIN_TOLERANCE, 1
            )
            changes["has_default_tolerance"] = False
        if iterations is not None:
            changes["iterations"] = options.validate_count(iterations, "iterations", 0)
        if method is not None:
            changes["method"] = options.validate_choice(method, METHODS, "method")
        if seed is not None:
            changes["seed"] = options.validate_count(seed, "seed", 0)
        if options.validate_flag(multicore, "multicore"):
            changes["n_jobs"] = _ALL_CORES
        if n_jobs == 0:
            raise BayesFactorError("n_jobs cannot be 0. Use 1 for one core, or -1 for all.")
        if n_jobs is not None:
            changes["n_jobs"] = options.validate_count(n_jobs, "n_jobs", _MIN_N_JOBS)
        if progress is not None:
            changes["progress"] = options.validate_flag(progress, "progress")
        return replace(self, **changes) if changes else self
