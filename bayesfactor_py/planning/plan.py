"""The results of a Bayes factor design analysis (Schönbrodt and Wagenmakers, 2018)."""

from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.formatting import format_log
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.planning.report import format_design_report
from bayesfactor_py.planning.studies import SimulatedStudies
from bayesfactor_py.plots.canvas import Axes
from bayesfactor_py.plots.curves import plot_probability_curves
from bayesfactor_py.public import public
from bayesfactor_py.reports.markup import FORMATS

_TRUE_HYPOTHESES = ("effect", "null")
_MAX_SEARCH_N = 20_000  # upper bound of the search in `sample_size`
_SIZES_PER_ITERATION = 6  # sizes in one search iteration share their simulated subjects
_GROWTH_PER_ITERATION = 8
_DOCTEST_SETUP = """
>>> from bayesfactor_py import design_analysis
>>> plan = design_analysis("two-sample", 0.5, n=[50, 100], threshold=6)
"""


@dataclass(frozen=True, eq=False, repr=False)
class DesignAnalysis:
    """The results of simulated studies, with the effect and without it.

    `evidence_for` is the probability of reaching the upper threshold, and `evidence_against` the
    lower. `misleading` is whichever of the two contradicts the truth. Each `_se` is a simulation
    standard error.
    """

    _studies: SimulatedStudies
    _sample_sizes: Ints
    _log_thresholds: tuple[float, float]  # lower and upper, on the log Bayes factor
    _is_sequential: bool
    _integration_options: IntegrationOptions
    _log_bf: Array  # (truths, studies, sizes)

    @property
    def _stopping_sizes(self) -> Ints:
        is_undecided = _is_undecided(self._log_bf, self._log_thresholds)
        return self._sample_sizes[is_undecided[..., :-1].sum(axis=2)]

    @public(setup=_DOCTEST_SETUP)
    def to_frame(self) -> pd.DataFrame:
        """The probabilities at each n; under a sequential rule, of having stopped by then.

        Returns
        -------
        DataFrame
            A row for each `truth` and `n`.

        Examples
        --------
        >>> plan.to_frame()["evidence_for"].round(1).tolist()
        [0.4, 0.8, 0.0, 0.0]
        """
        upper_rate = (self._log_bf >= self._log_thresholds[1]).mean(axis=1)
        lower_rate = (self._log_bf <= self._log_thresholds[0]).mean(axis=1)
        probabilities = {
            "evidence_for": upper_rate.ravel(),
            "evidence_against": lower_rate.ravel(),
            "misleading": np.r_[lower_rate[0], upper_rate[1]],
        }
        sample_sizes = self._sample_sizes
        table = pd.DataFrame(
            {"truth": np.repeat(_TRUE_HYPOTHESES, len(sample_sizes)), "n": np.tile(sample_sizes, 2)}
        )
        study_count = self._log_bf.shape[1]
        for name, probability in probabilities.items():
            # A pseudo-count of 0.5 per outcome keeps the standard error positive at 0 and 1.
            smoothed = (probability * study_count + 0.5) / (study_count + 1)
            table[name] = probability
            table[f"{name}_se"] = np.sqrt(smoothed * (1 - smoothed) / study_count)
        return table.assign(inconclusive=(1 - upper_rate - lower_rate).ravel())

    @public(setup=_DOCTEST_SETUP)
    def summary(self) -> pd.DataFrame:
        """`to_frame`; for a sequential rule, its last step with a summary of the stopping n.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> list(design_analysis("paired", 0.5, max_n=40).summary().columns[-4:])
        ['mean_n', 'mean_n_se', 'median_n', 'q90_n']
        """
        table = self.to_frame()
        if not self._is_sequential:
            return table
        final_rows = table[table["n"] == self._sample_sizes[-1]].reset_index(drop=True)
        stopping_sizes = self._stopping_sizes
        median, q90 = np.quantile(stopping_sizes, [0.5, 0.9], axis=1, method="inverted_cdf")
        return final_rows.rename(columns={"n": "max_n"}).assign(
            mean_n=stopping_sizes.mean(axis=1),
            mean_n_se=stopping_sizes.std(axis=1) / np.sqrt(stopping_sizes.shape[1]),
            median_n=median,
            q90_n=q90,
        )

    @public(setup=_DOCTEST_SETUP)
    def runs(self) -> pd.DataFrame:
        """Each simulated study: at every size, or where it stopped.

        Returns
        -------
        DataFrame
            With its `truth`, its number `study`, its `n` and its `log_bf`.

        Examples
        --------
        >>> plan.runs().shape
        (40000, 4)
        """
        log_bf = self._log_bf[..., -1:] if self._is_sequential else self._log_bf
        n = self._stopping_sizes[..., None] if self._is_sequential else self._sample_sizes
        truth, study, _ = np.indices(log_bf.shape).reshape(3, -1)
        columns = {
            "truth": np.array(_TRUE_HYPOTHESES)[truth],
            "study": study,
            "n": np.broadcast_to(n, log_bf.shape).ravel(),
            "log_bf": log_bf.ravel(),
        }
        return pd.DataFrame(columns, copy=True)

    @public(setup=_DOCTEST_SETUP)
    def sample_size(self, probability: float = 0.8, truth: str = "effect") -> int:
        """The minimum n that gives compelling evidence for `truth` with the given `probability`.

        For fixed sizes it searches, simulating as needed. For a sequential rule it is the minimum
        sufficient `max_n`.

        Parameters
        ----------
        probability : float
            The required probability of compelling evidence.
        truth : str
            "effect" or "null".

        Returns
        -------
        int

        Examples
        --------
        >>> round(plan.sample_size(0.8), -1)
        110
        """
        target_probability = options.validate_number(probability, "probability", 0, 1)
        has_effect = options.validate_choice(truth, _TRUE_HYPOTHESES, "truth") == "effect"
        max_insufficient_n = self._studies.min_sample_size - 1
        min_sufficient_n = None
        sample_sizes = self._sample_sizes
        log_bf = self._log_bf[_TRUE_HYPOTHESES.index(truth)]
        while True:
            is_compelling = (
                log_bf >= self._log_thresholds[1]
                if has_effect
                else log_bf <= self._log_thresholds[0]
            )
            for size, compelling_rate in zip(
                sample_sizes.tolist(), is_compelling.mean(axis=0), strict=True
            ):
                if compelling_rate >= target_probability:
                    min_sufficient_n = size
                    break
                max_insufficient_n = size
            if (
                self._is_sequential
                or min_sufficient_n == max_insufficient_n + 1
                or max_insufficient_n >= _MAX_SEARCH_N
            ):
                break
            max_candidate = (
                min_sufficient_n - 1
                if min_sufficient_n
                else min(_GROWTH_PER_ITERATION * max_insufficient_n, _MAX_SEARCH_N)
            )
            candidates = np.geomspace(max_insufficient_n + 1, max_candidate, _SIZES_PER_ITERATION)
            sample_sizes = np.unique(candidates.round().astype(np.intp))
            log_bf = self._studies.simulate_log_bf(
                has_effect, sample_sizes, self._integration_options, None
            )
        if min_sufficient_n is None:
            hint = "Raise max_n, or ask" if self._is_sequential else "Ask"
            raise BayesFactorError(
                f"No n up to {max_insufficient_n:,} reaches a probability of "
                f"{target_probability:g}. {hint} for a lower probability or threshold."
            )
        return min_sufficient_n

    @public(COMMON_DOCS, setup=_DOCTEST_SETUP)
    def plot(self, *, ax: Axes | None = None) -> Axes:
        """The probabilities of compelling and of misleading evidence, against n.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> plan.plot().get_xlabel()
        'n per group'
        """
        quantity = "Probability of having stopped" if self._is_sequential else "Probability"
        return plot_probability_curves(
            self.to_frame(), self._studies.sample_size_unit, quantity, ax
        )

    @public(setup=_DOCTEST_SETUP)
    def report(self, format: str = "text") -> str:
        """The plan as a paragraph and a table, for a preregistration.

        Parameters
        ----------
        format : str
            "text", "markdown" or "latex".

        Returns
        -------
        str

        Examples
        --------
        >>> print(plan.report())
        A Bayes factor design analysis...
        """
        return format_design_report(
            self.summary(),
            self._studies,
            study_count=self._log_bf.shape[1],
            thresholds=self._format_thresholds(),
            interim_sizes=self._sample_sizes if self._is_sequential else None,
            style=options.validate_choice(format, FORMATS, "format"),
        )

    def _format_thresholds(self) -> list[str]:
        low, high = self._log_thresholds
        texts = {high: format_log(high, 3), low: f"1/{format_log(-low, 3)}"}
        return [text for log_threshold, text in texts.items() if np.isfinite(log_threshold)]

    def _format_heading(self) -> list[str]:
        max_error = self.to_frame().filter(like="_se").to_numpy().max()
        return [
            f"Design analysis: {self._studies.title}, by {self._studies.sample_size_unit}",
            f"Thresholds {' and '.join(self._format_thresholds())}; "
            f"{self._log_bf.shape[1]:,} studies for each truth; "
            f"simulation errors at most {max_error:.2g}",
        ]

    def _build_display_table(self) -> pd.DataFrame:
        table = self.summary()
        return table.drop(columns=table.filter(like="_se").columns).round(3)

    def __repr__(self) -> str:
        return "\n".join(
            [*self._format_heading(), self._build_display_table().to_string(index=False)]
        )

    def _repr_html_(self) -> str:
        heading = "<br>".join(map(escape, self._format_heading()))
        return f"<p>{heading}</p>{self._build_display_table().to_html(index=False)}"


def run_design_analysis(
    studies: SimulatedStudies,
    sample_sizes: Ints,
    log_thresholds: tuple[float, float],
    integration_options: IntegrationOptions,
    *,
    sequential: bool,
) -> DesignAnalysis:
    """Simulate `studies` with and without the effect, at each of `sample_sizes`."""
    stopping_bounds = log_thresholds if sequential else None
    log_bf = np.array(
        [
            studies.simulate_log_bf(
                truth == "effect", sample_sizes, integration_options, stopping_bounds
            )
            for truth in _TRUE_HYPOTHESES
        ]
    )
    if sequential:  # a study that has stopped keeps its last value
        has_stopped = ~_is_undecided(log_bf, log_thresholds)
        has_stopped[..., -1] = True
        size_indices = np.minimum(
            np.arange(len(sample_sizes)), has_stopped.argmax(axis=2)[..., None]
        )
        log_bf = np.take_along_axis(log_bf, size_indices, axis=2)
    return DesignAnalysis(
        studies, sample_sizes, log_thresholds, sequential, integration_options, log_bf
    )


def _is_undecided(log_bf: Array, log_thresholds: tuple[float, float]) -> Mask:
    return (log_thresholds[0] < log_bf) & (log_bf < log_thresholds[1])
