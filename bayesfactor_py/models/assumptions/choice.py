"""The rule behind every automatic choice of model, and the record that a result keeps of each.

A check measures how far the data depart from one assumption, in the full fixed model. The classical
model is kept unless the evidence against it is above `MIN_BAYES_FACTOR` and relaxing it changes a
standard error by more than `MIN_SE_RATIO`. All the models of a table then share the choice.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np
import pandas as pd

from bayesfactor_py.formatting import format_log, join_with_and
from bayesfactor_py.numerics.arrays import Array, Mask, exp

AUTO: Final = "auto"
AS_WRITTEN: Final = "as written"  # the reason for random terms that no argument changes
MIN_BAYES_FACTOR = 3.0  # data that meet an assumption pass it in about 2% of studies
MIN_SE_RATIO = 1.1  # a smaller change seldom moves a Bayes factor to another category

type Setting = bool | str
"""An argument's value: True, False or `AUTO`."""


@dataclass(frozen=True, slots=True)
class AssumptionSettings:
    """The arguments that fix an assumption, or leave it to the data."""

    equal_var: Setting = AUTO
    sphericity: Setting = AUTO
    correlated: Setting = AUTO
    overdispersion: Setting = AUTO

    def resolve_to_classical(self) -> AssumptionSettings:
        """Replace each `AUTO` by the classical model's value."""
        classical = AssumptionSettings(True, True, False, False)
        names = [field.name for field in fields(self) if getattr(self, field.name) == AUTO]
        return replace(self, **{name: getattr(classical, name) for name in names})


class Assumption(NamedTuple):
    """The words for one assumption.

    Attributes
    ----------
    name : str
        Such as "sphericity".
    argument, classical_value
        The argument that fixes it, and that argument's value in the classical model.
    classical, relaxed : str
        What the models have in each case, such as "one variance".
    size_name : str
        What `Departure.size` measures.
    has_own_note : bool
        Whether the analysis already says what it does about this assumption.
    estimates_weights : bool
        Whether relaxing it estimates a weight for each row.
    """

    name: str
    argument: str
    classical_value: bool
    classical: str
    relaxed: str
    size_name: str
    has_own_note: bool = False
    estimates_weights: bool = False


class Departure(NamedTuple):
    """How far each of k responses departs from an assumption. Every shape is (k,).

    Attributes
    ----------
    log_bf : ndarray
        The relaxed model against the classical one.
    size : ndarray
    se_ratio : ndarray or float
        The largest factor, up or down, by which relaxing the assumption changes a standard error.
        It is infinite if the evidence alone decides.
    threshold : ndarray or float
        The Bayes factor above which the evidence is enough.
    """

    log_bf: Array
    size: Array
    se_ratio: Array | float = math.inf
    threshold: Array | float = MIN_BAYES_FACTOR

    @property
    def is_decisive(self) -> Mask:
        """Whether the classical model is rejected."""
        return (self.log_bf > np.log(self.threshold)) & (self.se_ratio > MIN_SE_RATIO)


@dataclass(frozen=True, eq=False)
class Choice:
    """What one analysis does about an assumption.

    Attributes
    ----------
    setting : bool or str
        The argument's value.
    measure : callable
        Returns the departure of the analysis's own response. It is called only to be shown, and
        must be picklable.
    reason : str
        Why the choice was made, if neither the argument nor the data made it.
    caution : str
        Sentences that the printed result and the report add.
    superseded_arguments : tuple of str
        The classical arguments of the assumptions that the data reject too, but that another
        choice made irrelevant.
    """

    assumption: Assumption
    setting: Setting
    is_relaxed: bool
    measure: Callable[[], Departure]
    reason: str = ""
    caution: str = ""
    superseded_arguments: tuple[str, ...] = ()

    @cached_property
    def departure(self) -> Departure:
        return self.measure()

    def format_argument(self, *, is_relaxed: bool) -> str:
        """Format the argument that selects one of the two models, such as "equal_var=True"."""
        return f"{self.assumption.argument}={self.assumption.classical_value != is_relaxed}"

    def format_evidence(self, bf_suffix: str = "") -> str:
        """Format the departure, such as "BF = 120; largest SD / smallest SD = 3.1"."""
        log_bf, size, *_ = self.departure
        bf = f"BF = {format_log(log_bf[0], 3)}{bf_suffix}"
        return f"{bf}; {self.assumption.size_name} = {size[0]:.3g}"

    @property
    def _has_evidence_against(self) -> bool:
        return bool((self.departure.log_bf > np.log(self.departure.threshold))[0])

    @property
    def _has_evidence_for(self) -> bool:
        return bool(self.departure.log_bf[0] < -math.log(MIN_BAYES_FACTOR))

    def format_reason(self) -> str:
        """Format why the choice was made, as a clause."""
        if self.reason:
            return self.reason
        if self.setting != AUTO:
            return f"as {self.format_argument(is_relaxed=self.is_relaxed)} asks"
        if self.is_relaxed:
            return f"since the data contradict the assumption of {self.assumption.name}"
        if self._has_evidence_against:
            return f"since no standard error would change by {MIN_SE_RATIO - 1:.0%}"
        if self._has_evidence_for:
            return "since the data support the assumption"
        return "since there is no decisive evidence against the assumption"

    def format_finding(self) -> str:
        """Format what the check found, for an assumption that was kept."""
        subject = (
            f"the assumption of {self.assumption.name} ({self.format_evidence(' against it')})"
        )
        if self._has_evidence_against:
            return (
                f"The data departed from {subject}, but it was kept, since no standard error "
                f"would change by {MIN_SE_RATIO - 1:.0%}."
            )
        if self._has_evidence_for:
            return f"The data supported {subject}."
        return f"There was no decisive evidence for or against {subject}, so it was kept."

    def format_relaxation(self) -> str:
        """Format what the relaxed model has and why, with no full stop."""
        opening = f"Every model has {self.assumption.relaxed}, {self.format_reason()}"
        return f"{opening} ({self.format_evidence()})" if self.setting == AUTO else opening

    @property
    def is_contradicted(self) -> bool:
        """Whether the formula keeps an assumption that the data reject."""
        is_kept = self.reason and not (self.is_relaxed or self.caution)
        return bool(is_kept and self.departure.is_decisive[0])

    def format_contradiction(self) -> str:
        """Format the caution for a choice that `is_contradicted`."""
        return (
            f"The data contradict the random terms as written: they call for "
            f"{self.assumption.relaxed} ({self.format_evidence()}), so the evidence for effects "
            f"may be overstated; {self.format_argument(is_relaxed=True)} corrects that."
        )


def combine_departures(departures: Sequence[Departure], *, worst_size: np.ufunc) -> Departure:
    """Return the evidence that at least one of several independent `departures` is present.

    Every non-empty subset of them has the same prior probability.
    """
    by_field = zip(*departures, strict=True)
    log_bf, size, se_ratio, threshold = (np.array(values) for values in by_field)
    log_product = np.logaddexp(0, log_bf).sum(axis=0)  # of 1 + BF, which sums over all subsets
    log_sum = log_product + np.log(-np.expm1(-log_product).clip(max=-np.finfo(float).tiny))
    log_mean = log_sum - math.log(2 ** len(log_bf) - 1)
    return Departure(log_mean, worst_size.reduce(size), se_ratio.max(axis=0), threshold.min(axis=0))


def format_choice_notes(choices: Sequence[Choice]) -> list[str]:
    """Return a sentence for each assumption that was relaxed, or kept against the evidence."""
    relaxed = [c for c in choices if c.is_relaxed and not c.assumption.has_own_note]
    clauses = [choice.format_relaxation() for choice in relaxed]
    if any(choice.setting == AUTO for choice in relaxed):
        clauses[-1] += f"; {_format_classical_arguments(choices)}"
    return [
        *(f"{clause}." for clause in clauses),
        *(choice.caution for choice in choices if choice.caution),
        *(choice.format_contradiction() for choice in choices if choice.is_contradicted),
    ]


def _format_classical_arguments(choices: Sequence[Choice]) -> str:
    """Format a clause that names, once each, all the arguments that the classical model needs."""
    arguments = [
        argument
        for choice in choices
        if choice.is_relaxed and choice.reason != AS_WRITTEN
        for argument in (choice.format_argument(is_relaxed=False), *choice.superseded_arguments)
    ]
    distinct = list(dict.fromkeys(arguments))
    verb = "gives" if len(distinct) == 1 else "together give"
    return f"{join_with_and(distinct)} {verb} the classical model"


def format_choice_method(choices: Sequence[Choice]) -> list[str]:
    """Return `format_choice_notes`, and the finding of each check that kept its assumption."""
    findings = [
        choice.format_finding()
        for choice in choices
        if choice.setting == AUTO
        and not (choice.is_relaxed or choice.assumption.has_own_note or choice.reason)
    ]
    return format_choice_notes(choices) + findings


def build_choice_table(choices: Sequence[Choice]) -> pd.DataFrame:
    """Tabulate `choices`, with a row for each."""
    log_bf = np.array([choice.departure.log_bf[0] for choice in choices], float)
    columns = {
        "bf": exp(log_bf),
        "log_bf": log_bf,
        "size": np.array([choice.departure.size[0] for choice in choices], float),
        "size_of": [choice.assumption.size_name for choice in choices],
        "relaxed": np.array([choice.is_relaxed for choice in choices], bool),
        "used": [
            choice.assumption.relaxed if choice.is_relaxed else choice.assumption.classical
            for choice in choices
        ],
        "reason": [
            ". ".join(filter(None, [choice.format_reason(), choice.caution])) for choice in choices
        ],
        "override": [
            choice.format_argument(is_relaxed=not choice.is_relaxed) for choice in choices
        ],
    }
    names = [choice.assumption.name for choice in choices]
    return pd.DataFrame(columns, pd.Index(names, name="assumption"))
