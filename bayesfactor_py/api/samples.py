"""Read the one or two samples of a test, from vectors or from a formula and a frame."""

from typing import Any, NamedTuple

from bayesfactor_py.api.formulas import normalize_random_names
from bayesfactor_py.design import groups
from bayesfactor_py.design.containers import InputTable
from bayesfactor_py.design.formula_data import read_dataset
from bayesfactor_py.design.group_codes import is_probably_group_codes
from bayesfactor_py.design.missing_codes import check_no_missing_codes
from bayesfactor_py.design.ordered import (
    get_ordered_labels,
    read_ordered_dataset,
    read_ordinal_values,
)
from bayesfactor_py.design.precision import get_epsilon
from bayesfactor_py.design.vectors import check_aligned, check_same_length, read_vector
from bayesfactor_py.errors import BayesFactorError, DataError, FormulaError, emit_warning
from bayesfactor_py.formatting import join_truncated
from bayesfactor_py.formula.parser import parse_formula
from bayesfactor_py.models.simple.sparse_ties import check_not_sparse_groups
from bayesfactor_py.numerics.arrays import Array


class SampleReader(NamedTuple):
    """Reads the samples of one test.

    `test_name` and `function_name` appear in messages. `accepts_ordered` allows ordered categories.
    """

    test_name: str
    function_name: str
    accepts_ordered: bool = False

    def read_samples(
        self, x: Any, y: Any, formula: str | None, data: Any, paired: bool, whichRandom: str | None
    ) -> groups.GroupSamples:
        """Read the samples. `x` and `y` may hold a formula and a frame instead of vectors."""
        if isinstance(x, str) and formula is None:
            formula = x
            x = None
            if data is None:
                data = y
                y = None
        if formula is not None and x is None and y is None:
            samples = self._read_long_data(formula, data, paired, whichRandom)
        elif formula is None and data is None and whichRandom is None and x is not None:
            samples = self._read_vectors(x, y, paired)
        else:
            raise BayesFactorError(
                "Give either x (and y), or a formula with data (and whichRandom)."
            )
        if not self.accepts_ordered:  # a test of ranks does not assume normal values
            check_not_sparse_groups(
                samples, compares_variances=self.function_name == "variance_test"
            )
        return samples

    @property
    def _formula_hint(self) -> str:
        return f"To compare groups, use {self.function_name}(formula='outcome ~ group', data=...)."

    def _read_vectors(self, x: Any, y: Any, paired: bool) -> groups.GroupSamples:
        read_values = read_ordinal_values if self.accepts_ordered else read_vector
        epsilon = max(get_epsilon(x), get_epsilon(y))
        if y is None:
            if paired:
                raise BayesFactorError("paired=True needs both x and y.")
            values = read_values(x, "x")
            check_no_missing_codes(values, "x")
            return groups.build_one_sample(values, epsilon)._replace(
                categories=self._get_categories(x)
            )
        try:
            x_values = read_values(x, "x")
            y_values = read_values(y, "y")
        except DataError as error:
            raise DataError(f"{error} {self._formula_hint}") from None
        categories = self._get_categories(x)
        if categories != self._get_categories(y):
            raise DataError(
                "x and y must have the same ordered categories, or both be numbers. "
                f"{self._formula_hint}"
            )
        if not categories:
            self._check_group_and_missing_codes(x_values, y_values)
        if not paired:
            return groups.build_two_samples(x_values, y_values)._replace(
                categories=categories, epsilon=epsilon
            )
        check_same_length(x=x_values, y=y_values)
        check_aligned(x, y, "x and y")
        return groups.build_paired_samples(x_values, y_values, epsilon)._replace(
            categories=categories
        )

    def _get_categories(self, values: Any) -> tuple[str, ...]:
        return get_ordered_labels(values, "x") if self.accepts_ordered else ()

    def _check_group_and_missing_codes(self, x: Array, y: Array) -> None:
        """Warn if `x` or `y` looks like group codes; otherwise reject missing-value codes."""
        if is_probably_group_codes(y, outcome=x):
            name = "y"
        elif is_probably_group_codes(x, outcome=y):
            name = "x"
        else:
            check_no_missing_codes(x, "x")
            check_no_missing_codes(y, "y")
            return
        emit_warning(
            f"{name} has only a few distinct values, and is being treated as a second sample of "
            f"the outcome. Is it a group code? {self._formula_hint}"
        )

    def _read_long_data(
        self, formula: str, data: Any, paired: bool, whichRandom: str | None
    ) -> groups.GroupSamples:
        table = InputTable(data)
        declared_random = normalize_random_names(whichRandom)
        parsed = parse_formula(formula, table.variable_names)
        parsed = parsed.add_columns(
            name for name in declared_random if name in table.variable_names
        )
        parsed = parsed.add_random_factors(declared_random, table.variable_names)
        subjects = parsed.random_names
        if paired and not subjects:
            raise BayesFactorError(
                "Long data are paired by subject, never by row order. "
                "Name the subject column in whichRandom."
            )
        terms = parsed.fixed_terms
        if len(terms) > 1 or len(subjects) > 1 or any(len(term) > 1 for term in terms):
            raise FormulaError(
                f"{self.test_name} takes one factor: 'outcome ~ group'. For more, use anovaBF."
            )
        factor = terms[0][0] if terms else None
        subject = subjects[0] if subjects else None

        if self.accepts_ordered:
            dataset = read_ordered_dataset(parsed, table)
        else:
            dataset = read_dataset(parsed, table, only_factors=True)
        if factor and len(levels := dataset.factors[factor].levels) != 2:
            raise DataError(
                f"{self.test_name} compares two levels, but {factor!r} has {len(levels)}: "
                f"{join_truncated(levels, 5)}. Filter the data, or use anovaBF."
            )
        observed = groups.extract_group_samples(dataset, factor, subject)
        if paired and observed.design == "two-sample":
            raise DataError(
                f"No level of {subject!r} has both levels of {factor!r}, so there are no pairs."
            )
        return observed._replace(categories=dataset.categories)
