"""Run one test on many responses that share a design, reusing the design's computations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.comparison.inclusion import Inclusion
from bayesfactor_py.comparison.model_priors import ModelPrior
from bayesfactor_py.design.dataset import Dataset, is_constant
from bayesfactor_py.design.perfect_fit import make_perfect_fit_error
from bayesfactor_py.errors import DataError
from bayesfactor_py.models.builder import build_candidates
from bayesfactor_py.models.candidates import CandidateAnalyses
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.specification import Specification
from bayesfactor_py.numerics.arrays import Array, Ints, find_unique_rows


class ResponseTable(NamedTuple):
    """The Bayes factors of k responses with the same model set: models first, then terms.

    Attributes
    ----------
    response_indices : ndarray, shape (k,)
        The index of each response.
    log_bf, error : ndarray, shape (k, models + terms)
        NaN for a response that cannot be analysed.
    problems : dict
        The reason for each such failure, keyed by response index.
    """

    response_indices: Ints
    model_labels: list[str]
    term_labels: list[str]
    log_bf: Array
    error: Array
    problems: dict[int, str]
    tolerance: float


@dataclass(frozen=True, eq=False)
class SharedDesign:
    """A test of `data` whose response is replaced. Each response is fitted as in its own call."""

    specification: Specification
    data: Dataset
    integration_options: IntegrationOptions
    prior: ModelPrior
    matched: bool

    @cached_property
    def candidates(self) -> CandidateAnalyses:
        return build_candidates(self.specification, self.data)

    @cached_property
    def _inclusion(self) -> Inclusion | None:
        return self._build_inclusion(self.candidates.classical)

    def _build_inclusion(self, analysis: TermAnalysis) -> Inclusion | None:
        """Return None for "top" and "bottom" model sets, whose rows already test each term."""
        space = Comparison.from_analysis(analysis, self.integration_options).model_space
        if space.complete_space is None:
            return None
        return Inclusion.from_model_space(space, self.prior, matched=self.matched)

    @property
    def term_labels(self) -> list[str]:
        """The labels of the terms that get inclusion Bayes factors."""
        inclusion = self._inclusion
        return [] if inclusion is None else inclusion.labels

    @property
    def caption(self) -> str | None:
        """The kind of inclusion Bayes factor that the terms have, or None."""
        inclusion = self._inclusion
        return None if inclusion is None else inclusion.caption

    def fit_responses(self, responses: Array) -> list[ResponseTable]:
        """Fit `responses`, shape (rows, k). Those with the same missing rows share a design."""
        tables = []
        patterns, pattern_indices = find_unique_rows(np.isnan(responses).T)
        for pattern_index, is_missing in enumerate(patterns):
            response_indices = np.flatnonzero(pattern_indices == pattern_index)
            try:
                design = self._drop_missing_rows(is_missing)
                tables += design._fit_complete(
                    responses[~is_missing][:, response_indices], response_indices
                )
            except DataError as error:
                tables.append(self._build_failure_table(response_indices, str(error)))
        return tables

    def _drop_missing_rows(self, is_missing: np.ndarray) -> SharedDesign:
        if not is_missing.any():
            return self
        if np.count_nonzero(~is_missing) < 2:
            raise DataError("It has fewer than two values that are not missing.")
        data = self.data.select_rows(~is_missing)
        data.check_variation()
        return replace(self, data=data)

    def _fit_complete(self, responses: Array, response_indices: Ints) -> list[ResponseTable]:
        tables = []
        checks = [
            (is_constant, "It is constant."),
            (self.candidates.find_perfect_fit_responses, str(make_perfect_fit_error())),
        ]
        for check, reason in checks:
            if len(response_indices) and (is_rejected := check(responses)).any():
                tables.append(self._build_failure_table(response_indices[is_rejected], reason))
                responses = responses[:, ~is_rejected]
                response_indices = response_indices[~is_rejected]
        if not len(response_indices):
            return tables
        relaxations = self.candidates.select_relaxations(
            self.candidates.prepare_responses(responses)
        )
        patterns, pattern_indices = find_unique_rows(relaxations)
        for pattern_index in range(len(patterns)):
            is_selected = pattern_indices == pattern_index
            analysis = self.candidates.get_analysis(patterns[pattern_index])
            tables.append(
                self._fit_candidate(
                    analysis, responses[:, is_selected], response_indices[is_selected]
                )
            )
        return tables

    def _fit_candidate(
        self, analysis: TermAnalysis, responses: Array, response_indices: Ints
    ) -> ResponseTable:
        is_classical = analysis is self.candidates.classical
        inclusion = self._inclusion if is_classical else self._build_inclusion(analysis)
        integration_options = replace(self.integration_options, n_jobs=1)
        integration_options = integration_options.apply_default_tolerance(
            analysis.default_tolerance
        )
        # Any model can be in the numerator or the denominator of an inclusion Bayes factor, so all
        # get the same tolerance.
        tolerances = np.full(
            len(analysis.models),
            integration_options.tolerance * np.mean(analysis.tolerance_fractions),
        )
        evidence, failures = analysis.compute_response_evidence(
            responses, integration_options, tolerances
        )
        evidence = evidence - evidence[:, -1:]
        parts = [evidence[:, : analysis.models.row_count]]
        if inclusion is not None:
            parts.append(
                inclusion.compute_bayes_factors(evidence[:, inclusion.model_space.row_indices])
            )
        log_bf = np.hstack([part.log_bf for part in parts])
        error = np.hstack([part.error for part in parts])
        log_bf[list(failures)] = np.nan
        error[list(failures)] = np.nan
        problems = {int(response_indices[column]): reason for column, reason in failures.items()}
        return ResponseTable(
            response_indices,
            *self._get_labels(analysis),
            log_bf,
            error,
            problems,
            integration_options.tolerance,
        )

    def _get_labels(self, analysis: TermAnalysis) -> tuple[list[str], list[str]]:
        return [
            analysis.format_label(row) for row in range(analysis.models.row_count)
        ], self.term_labels

    def _build_failure_table(self, response_indices: Ints, reason: str) -> ResponseTable:
        model_labels, term_labels = self._get_labels(self.candidates.classical)
        nan_values = np.full((len(response_indices), len(model_labels) + len(term_labels)), np.nan)
        problems = dict.fromkeys(response_indices.tolist(), reason)
        return ResponseTable(
            response_indices,
            model_labels,
            term_labels,
            nan_values,
            nan_values,
            problems,
            self.integration_options.tolerance,
        )
