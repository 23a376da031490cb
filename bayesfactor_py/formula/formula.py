"""A parsed formula: its responses, its terms, and which of its factors are random."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bayesfactor_py.errors import FormulaError, build_unknown_name_error
from bayesfactor_py.formula.expressions import Expression
from bayesfactor_py.formula.terms import Term, find_term_index, is_random


class Bar(NamedTuple):
    """The terms of one grouping in one bar, and whether it was written `||`."""

    terms: tuple[Term, ...]
    is_independent: bool


@dataclass(frozen=True, slots=True)
class Formula:
    """A parsed formula. Both lme4's bars and `whichRandom` populate `terms` and `random`.

    Attributes
    ----------
    responses : tuple of Expression
        One response, or a count and its trials.
    terms : tuple of Term
        Sorted by degree, then in source order; those from bars come last.
    variables : dict
        The expression of each variable, in order of first appearance.
    declared_factors : frozenset
        The variables written as C(x) or factor(x).
    random : frozenset
        The random factors.
    bar_terms : tuple of Term
        The terms that were written with bars. They are in every model.
    bars : tuple of Bar
        Those terms again, by the bar and the grouping that they came from.
    nested_in : dict
        For b in a/b, the variables on the left of its slash.
    offset : Expression or None
        The sum of the arguments of offset().
    reference_levels : dict
        For C(x, Treatment("a")), that level.
    """

    responses: tuple[Expression, ...]
    terms: tuple[Term, ...]
    variables: dict[str, Expression]
    declared_factors: frozenset[str] = frozenset()
    random: frozenset[str] = frozenset()
    bar_terms: tuple[Term, ...] = ()
    bars: tuple[Bar, ...] = ()
    nested_in: dict[str, tuple[str, ...]] = field(default_factory=dict)
    offset: Expression | None = None
    reference_levels: dict[str, str] = field(default_factory=dict)

    @property
    def random_names(self) -> list[str]:
        """The random factors, in order of appearance."""
        return [name for name in self.variables if name in self.random]

    @property
    def fixed_terms(self) -> list[Term]:
        return [term for term in self.terms if not is_random(term, self.random)]

    @property
    def random_terms(self) -> list[Term]:
        return [term for term in self.terms if is_random(term, self.random)]

    def add_columns(self, names: Iterable[str]) -> Formula:
        """Return a copy with the columns `names` in `variables`, even if no term uses them."""
        columns = {name: Expression(name, name) for name in names}
        return replace(self, variables=columns | self.variables)

    def add_random_factors(self, names: Iterable[str], columns: Sequence[str] = ()) -> Formula:
        """Return a copy with the `whichRandom` factors `names` added to `random`."""
        variables = list(self.variables)
        random = set(self.random)
        for name in names:
            if name in columns and name not in variables:
                raise FormulaError(
                    f"whichRandom names {name!r}, which is not a predictor. "
                    f"Add '+ {name}' to the formula."
                )
            index = find_term_index(name, [(variable,) for variable in variables])
            if index is None:
                known_names = dict.fromkeys([*variables, *columns])
                raise build_unknown_name_error(name, known_names, "name in whichRandom:")
            random.add(variables[index])
        return replace(self, random=frozenset(random))
