"""The interface of simulated studies, which give Bayes factors at increasing sample sizes.

Every block of studies has its own seed and samples its subjects in order. A larger sample therefore
extends a smaller one, and no result depends on how tasks are divided among workers.
"""

from abc import ABC, abstractmethod

from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.numerics.arrays import Array, Ints

STUDIES_PER_BLOCK = 250  # per task: large enough to batch integrals, small enough to parallelise


class SimulatedStudies(ABC):
    """Equal numbers of simulated studies with and without the effect."""

    @property
    @abstractmethod
    def title(self) -> str:
        """The name of the test, such as "paired t test"."""

    @property
    @abstractmethod
    def min_sample_size(self) -> int:
        """The minimum sample size that the test supports."""

    @property
    @abstractmethod
    def sample_size_unit(self) -> str:
        """The unit of the sample size n, such as "pairs"."""

    @abstractmethod
    def describe_assumptions(self) -> list[str]:
        """Return sentences that describe the true effects and the priors."""

    @abstractmethod
    def simulate_log_bf(
        self,
        has_effect: bool,
        sample_sizes: Ints,
        integration_options: IntegrationOptions,
        stopping_bounds: tuple[float, float] | None,
    ) -> Array:
        """Simulate log Bayes factors, with shape (studies, sample sizes).

        A study's values after it has crossed one of `stopping_bounds` may be NaN.
        """


def split_into_blocks(study_count: int, block_size: int = STUDIES_PER_BLOCK) -> list[slice]:
    """Split `study_count` studies into consecutive slices of at most `block_size`."""
    return [
        slice(start, min(start + block_size, study_count))
        for start in range(0, study_count, block_size)
    ]
