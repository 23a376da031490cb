"""Simulated studies for term-based models, each analysed as the public function would do it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import override

import numpy as np

from bayesfactor_py.comparison.model_priors import ModelPrior
from bayesfactor_py.comparison.responses import SharedDesign
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.errors import BayesFactorError, DataError
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.terms import Term, format_term_label, require_term_index
from bayesfactor_py.models.assumptions.choice import AUTO
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.terms.specification import Specification
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.memory import require_memory
from bayesfactor_py.numerics.parallel import run_tasks
from bayesfactor_py.planning.recruitment import RecruitmentPlan
from bayesfactor_py.planning.studies import STUDIES_PER_BLOCK, SimulatedStudies, split_into_blocks

_RESPONSE_COPY_COUNT = 8  # copies of a block's responses held during sampling and reduction
_STUDIES_PER_UNBATCHED_BLOCK = 10  # these are fitted individually, and share their covariates
# Multiplies the family's default tolerance. The added integration error changes the outcome of far
# fewer studies than sampling noise does.
_TOLERANCE_MULTIPLIER = 10


class ParameterGenerator(ABC):
    """Holds the true parameters of each simulated study, and generates its responses."""

    @property
    @abstractmethod
    def description(self) -> str:
        """A sentence that describes the true parameters, for the report."""

    @abstractmethod
    def simulate_responses(
        self,
        data: Dataset,
        subject_codes: Ints,
        study_slice: slice,
        has_effect: bool,
        rng: np.random.Generator,
    ) -> tuple[Dataset, Array]:
        """Return `data` with any covariates sampled, and responses of shape (rows, studies).

        Each noise source has its own random stream, so that a larger sample extends a smaller one.
        """


def select_tested_term(label: str | None, terms: Sequence[Term]) -> Term:
    """Return the term that `label` names, or the only term if `label` is None."""
    if label is None and len(terms) > 1:
        labels = ", ".join(map(format_term_label, terms))
        raise BayesFactorError(f"Name the effect of interest in term: one of {labels}.")
    return terms[0 if label is None else require_term_index(label, terms)]


@dataclass(frozen=True, eq=False)
class FactorialStudies(SimulatedStudies):
    """Studies that track the inclusion Bayes factor of `term`. Null studies omit only that term."""

    specification: Specification
    recruitment: RecruitmentPlan
    generator: ParameterGenerator
    term: Term
    matched: bool
    study_count: int

    @property
    @override
    def title(self) -> str:
        return f"inclusion of {format_term_label(self.term)}"

    @property
    @override
    def min_sample_size(self) -> int:
        return 2 + len(self.recruitment.template.covariates)

    @property
    @override
    def sample_size_unit(self) -> str:
        return self.recruitment.sample_size_unit

    @override
    def describe_assumptions(self) -> list[str]:
        scales = self.specification.scales.by_kind
        data = self.recruitment.template
        names_by_kind = {
            "fixed": data.factors.keys() - data.random,
            "covariate": data.covariates,
            "random": data.random,
        }
        scale_descriptions = [
            f"{scales[kind]:.3g} for {kind} terms" for kind, names in names_by_kind.items() if names
        ]
        rows_per_subject = len(self.recruitment.subject_codes) / len(self.recruitment.group_codes)
        model_set = "matched" if self.matched else "all"
        return [
            self.generator.description,
            f"{self.specification.family.models_name} were fitted, to about "
            f"{rows_per_subject:,.0f} observations of each subject.",
            f"The Bayes factor was averaged over {model_set} models, with default g priors of "
            f"scale {join_with_and(scale_descriptions)}.",
            *self._describe_fixed_assumptions(),
        ]

    def _describe_fixed_assumptions(self) -> list[str]:
        settings = asdict(self.specification.settings)
        fixed = [f"{name}={value}" for name, value in settings.items() if value != AUTO]
        return [f"Every study was analysed with {join_with_and(fixed)}."] if fixed else []

    @override
    def simulate_log_bf(
        self,
        has_effect: bool,
        sample_sizes: Ints,
        integration_options: IntegrationOptions,
        stopping_bounds: tuple[float, float] | None,
    ) -> Array:
        family = self.specification.family
        is_unbatched = is_fitted_individually(self.recruitment.template, is_normal=family.is_normal)
        block_size = _STUDIES_PER_UNBATCHED_BLOCK if is_unbatched else STUDIES_PER_BLOCK
        float_count = (
            _RESPONSE_COPY_COUNT
            * block_size
            * self.recruitment.estimate_row_count(int(sample_sizes[-1]))
        )
        require_memory(float_count, "Simulating these studies", "Use a smaller n.")
        study_options = replace(
            integration_options, tolerance=_TOLERANCE_MULTIPLIER * family.default_tolerance
        )
        tasks = [
            (block, has_effect, sample_sizes, study_options, stopping_bounds)
            for block in split_into_blocks(self.study_count, block_size)
        ]
        block_results = run_tasks(
            self._simulate_block,
            tasks,
            n_jobs=integration_options.n_jobs,
        )
        return np.vstack(block_results)

    def _simulate_block(
        self,
        block: slice,
        has_effect: bool,
        sample_sizes: Ints,
        integration_options: IntegrationOptions,
        stopping_bounds: tuple[float, float] | None,
    ) -> Array:
        """Return one block's log Bayes factors at each sample size, until each study stops."""
        rng = np.random.default_rng((integration_options.seed, int(has_effect), block.start))
        rows, subject_codes, enrolment_n = self.recruitment.build_dataset(int(sample_sizes[-1]))
        rows, responses = self.generator.simulate_responses(
            rows, subject_codes, block, has_effect, rng
        )
        log_bf = np.full((responses.shape[1], len(sample_sizes)), np.nan)
        active_studies = np.arange(len(log_bf))
        for size_index, n in enumerate(sample_sizes.tolist()):
            is_enrolled = enrolment_n <= n
            design = SharedDesign(
                self.specification,
                rows.select_rows(is_enrolled),
                integration_options,
                ModelPrior(),
                self.matched,
            )
            for table in design.fit_responses(responses[is_enrolled][:, active_studies]):
                if table.problems and self.specification.family.is_normal:
                    reason = next(iter(table.problems.values()))
                    raise DataError(f"A simulated study cannot be analysed. {reason}")
                column = len(table.model_labels) + table.term_labels.index(
                    format_term_label(self.term)
                )
                # A small study with a constant response is uninformative: its NaN becomes 0.
                log_bf[active_studies[table.response_indices], size_index] = np.nan_to_num(
                    table.log_bf[:, column]
                )
            if stopping_bounds:
                current_log_bf = log_bf[active_studies, size_index]
                active_studies = active_studies[
                    (stopping_bounds[0] < current_log_bf) & (current_log_bf < stopping_bounds[1])
                ]
            if not len(active_studies):
                break
        return log_bf


def is_fitted_individually(data: Dataset, *, is_normal: bool) -> bool:
    """Return whether studies of this design often differ too much to be integrated as a batch."""
    return bool(data.covariates) or len(data.random) > 1 or not is_normal
