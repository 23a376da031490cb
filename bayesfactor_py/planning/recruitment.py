"""Build the rows of a planned study, in the order in which its subjects are enrolled."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import combine_codes, find_representatives
from bayesfactor_py.numerics.memory import require_memory

SUBJECT_FACTOR = "(subject)"  # the parentheses avoid collisions with user factor names
ITEM_FACTOR = "(item)"

_FLOATS_PER_ROW = 20


@dataclass(frozen=True, eq=False)
class RecruitmentPlan:
    """Template subjects, which are repeated cyclically within each group.

    Attributes
    ----------
    template : Dataset
        The rows of the template subjects. Its response is ignored.
    subject_codes, group_codes : ndarray
        The template subject of each row, and the group of each template subject.
    subject_factor : str or None
        The random factor that identifies subjects, if there is one.
    allocation : ndarray, shape (groups,)
        Each group's size divided by n, the size of the smallest group.
    """

    template: Dataset
    subject_codes: Ints
    group_codes: Ints
    subject_factor: str | None
    allocation: Array

    @classmethod
    def from_dataset(
        cls, data: Dataset, subject: str | None, between: Sequence[str], allocation: Array | None
    ) -> RecruitmentPlan:
        """Use the subjects of `data` as templates. If `subject` is None, each row is a subject.

        The groups are the cells of the `between` factors.
        """
        subject_codes = np.arange(len(data)) if subject is None else data.factors[subject].codes
        group_by_row, group_count = combine_codes(
            (data.factors[name].codes for name in between), len(data)
        )
        if allocation is not None and len(allocation) != group_count:
            raise BayesFactorError(
                f"allocation needs a relative size for each of the {group_count} groups, "
                f"not {len(allocation)}."
            )
        size_ratios = np.ones(group_count) if allocation is None else allocation / allocation.min()
        group_codes = group_by_row[
            find_representatives(subject_codes, int(subject_codes.max()) + 1)
        ]
        return cls(data, subject_codes, group_codes, subject, size_ratios)

    @classmethod
    def from_factor_levels(
        cls,
        levels: Mapping[str, tuple[str, ...]],
        *,
        within: Sequence[str],
        subject: str | None,
        allocation: Array | None,
        trial_count: int = 1,
        item_count: int = 0,
    ) -> RecruitmentPlan:
        """Build complete subjects. With items, each sees every item once, in a Latin square."""
        between = [name for name in levels if name not in within]
        group_count = math.prod(len(levels[name]) for name in between)
        cell_count = math.prod(len(levels[name]) for name in within)
        list_count = cell_count if item_count else 1
        shape = (group_count, list_count, item_count or cell_count, trial_count)
        require_memory(_FLOATS_PER_ROW * math.prod(shape), "This design", "Use fewer cells.")
        group_index, list_index, item_index, _ = np.indices(shape).reshape(len(shape), -1)
        cell_index = (list_index + item_index) % cell_count
        names = [*between, *within]
        level_counts = [len(levels[name]) for name in names] or [1]
        codes = dict(
            zip(
                names,
                np.unravel_index(group_index * cell_count + cell_index, level_counts),
                strict=False,
            )
        )
        factors = {name: Factor(codes[name], levels[name]) for name in levels}
        if subject:
            factors[subject] = _build_numbered_factor(group_index * list_count + list_index)
        if item_count:
            factors[ITEM_FACTOR] = _build_numbered_factor(item_index)
        random_names = frozenset(factors.keys() - levels.keys())
        data = Dataset("y", np.zeros(len(group_index)), factors, {}, random_names)
        return cls.from_dataset(data, subject, between, allocation)

    @property
    def sample_size_unit(self) -> str:
        """The unit of the sample size n, such as "subjects"."""
        if len(self.allocation) == 1:
            return "subjects"
        return "n per group" if (self.allocation == 1).all() else "n in the smallest group"

    def build_dataset(self, n: int) -> tuple[Dataset, Ints, Ints]:
        """Return the data set at sample size `n`, in order of enrolment.

        Also return each row's subject code, and the sample size at which that subject is enrolled.
        """
        templates_by_group = []
        enrolment_n_by_group = []
        for group, size_ratio in enumerate(self.allocation):
            added_counts = np.diff(np.round(size_ratio * np.arange(n + 1))).astype(np.intp)
            enrolment_n_by_group.append(np.arange(1, n + 1).repeat(added_counts))
            templates_by_group.append(
                np.resize(np.flatnonzero(self.group_codes == group), added_counts.sum())
            )
        order = np.concatenate(enrolment_n_by_group).argsort(kind="stable")
        template_codes = np.concatenate(templates_by_group)[order]
        rows_by_template = np.split(
            self.subject_codes.argsort(kind="stable"), np.bincount(self.subject_codes).cumsum()
        )
        subject_codes = np.arange(len(template_codes)).repeat(
            np.bincount(self.subject_codes)[template_codes]
        )
        data = self.template.select_rows(
            np.concatenate([rows_by_template[code] for code in template_codes])
        )
        factors = dict(data.factors)
        if self.subject_factor:
            factors[self.subject_factor] = _build_numbered_factor(subject_codes)
        data = replace(data, factors=factors, response=np.arange(float(len(subject_codes))))
        return data, subject_codes, np.concatenate(enrolment_n_by_group)[order][subject_codes]

    def estimate_row_count(self, n: int) -> float:
        """Return the approximate number of rows at sample size `n`."""
        return float(n * self.allocation.sum() * len(self.subject_codes) / len(self.group_codes))


def _build_numbered_factor(codes: Ints) -> Factor:
    return Factor(codes, tuple(map(str, range(codes.max() + 1))))
