"""The words that a manuscript uses for a data set's variables, levels and units."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.errors import BayesFactorError, build_unknown_name_error
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.expressions import Expression
from bayesfactor_py.formula.terms import Term

_NAME_WITH_UNIT = re.compile(r"(?P<name>.+?)\s+\((?P<unit>[^()]+)\)")
_TREND_NAMES = {2: "quadratic", 3: "cubic", 4: "quartic"}


@dataclass(frozen=True, slots=True)
class DisplayNames:
    """Names by variable, units by numeric variable, and names by factor and level."""

    names: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    levels: Mapping[tuple[str, str], str] = field(default_factory=dict)

    @classmethod
    def from_argument(
        cls, labels: Any, datasets: Sequence[Dataset], written: Sequence[Expression]
    ) -> DisplayNames:
        """Parse the argument `labels`, which may be None, for the variables of `datasets`.

        `written` has the responses and the predictors as the formula wrote them.
        """
        if not isinstance(labels, Mapping | None):
            raise BayesFactorError("labels must be a dict, such as {'rt': 'response time (ms)'}.")
        expressions: dict[str, Expression] = {}
        known_levels: dict[str, Sequence[str]] = {}
        for data in datasets:
            expressions |= data.variables
            if data.offset_variable is not None:
                expressions[data.offset_variable.name] = data.offset_variable
            known_levels |= {n: f.levels for n, f in data.factors.items() if n not in data.random}
            known_levels |= {data.response_name: data.categories} if data.categories else {}
        expressions |= {expression.name: expression for expression in written}
        variables = [*expressions, *(name for e in expressions.values() for name in e.columns)]
        factors = {name for data in datasets for name in data.factors}

        names: dict[str, str] = {}
        units: dict[str, str] = {}
        levels: dict[tuple[str, str], str] = {}
        for key, value in _flatten_labels(labels or {}):
            factor, level = key if len(key) == 2 else ("", key[0])
            if not factor and level in variables:
                match = None if level in factors else _NAME_WITH_UNIT.fullmatch(value)
                names[level] = match["name"] if match else value
                units |= {level: match["unit"]} if match else {}
                continue
            owners = [n for n, own in known_levels.items() if level in own and factor in ("", n)]
            if not owners:
                choices = [*variables, *(text for own in known_levels.values() for text in own)]
                raise build_unknown_name_error(level, choices, "variable or level in labels:")
            levels |= {(owner, level): value for owner in owners}
        derived = {name: _name_transform(e, names) for name, e in expressions.items()}
        return cls(derived | names, units, levels)

    def get_name(self, variable: str) -> str:
        return self.names.get(variable, variable)

    def get_singular_unit(self, variable: str) -> str:
        """Return the word after "per": "day" for a unit of "days", and "unit" if there is none."""
        return re.sub(r"^([a-z]{3,}[^siu])s$", r"\1", self.units.get(variable, "unit"))

    def get_level(self, factor: str, level: str) -> str:
        return self.levels.get((factor, level), level)

    def format_condition(self, variable: str, value: object) -> str:
        """Format "dose = high", or only the level's name if it was given one."""
        text = clean_label(value)
        default = f"{self.get_name(variable)} = {text} {self.units.get(variable, '')}".rstrip()
        return self.levels.get((variable, text), default)

    def format_cell(self, values: Mapping[str, object]) -> str:
        return " with ".join(self.format_condition(*pair) for pair in values.items())

    def format_term(self, term: Term) -> str:
        return " × ".join(map(self.get_name, term))

    def describe_terms(self, terms: Sequence[Term], random: frozenset[str] = frozenset()) -> str:
        """Return a phrase such as "age, dose, and the age × dose interaction"."""

        def describe_term(term: Term) -> str:
            unit = self.format_term(tuple(name for name in term if name in random))
            effect = tuple(name for name in term if name not in random)
            if unit and effect:
                return f"the random slope of {self.format_term(effect)} by {unit}"
            name = self.format_term(term)
            return name if unit or len(term) == 1 else f"the {name} interaction"

        return join_with_and(list(map(describe_term, terms)))

    def rename_response(self, data: Dataset) -> Dataset:
        """Return `data` with the names that a family puts into its phrases."""
        name = data.response_name
        categories = tuple(self.get_level(name, level) for level in data.categories)
        if name != self.get_name(name) and categories[1:] in (("1",), ("True",)):
            categories = ()  # the name is then that of the event
        offset = data.offset_variable
        if (
            offset is not None
            and len(offset.columns) == 1
            and offset.tree == ("log", *offset.columns)
        ):
            exposure = self.get_name(offset.columns[0])
            offset = Expression(f"log({exposure})", ("log", exposure))
        return replace(
            data, response_name=self.get_name(name), categories=categories, offset_variable=offset
        )


def _flatten_labels(labels: Mapping[Any, Any]) -> list[tuple[tuple[str, ...], str]]:
    """Return pairs of a key, which is (name,) or (factor, level), and its text."""
    pairs = []
    for key, value in labels.items():
        keys = tuple(map(clean_label, key if isinstance(key, tuple) else [key]))
        if isinstance(value, Mapping) and len(keys) == 1:
            pairs += _flatten_labels({(*keys, level): text for level, text in value.items()})
        elif isinstance(value, str) and len(keys) <= 2:
            pairs.append((keys, value))
        else:
            raise BayesFactorError(
                f"labels[{key!r}] must be text, such as 'response time (ms)', or a dict by level."
            )
    return pairs


def _name_transform(expression: Expression, names: Mapping[str, str]) -> str:
    """Name a call such as log(rt) or poly(x,2) after its column."""
    match expression.tree:
        case ("poly", str(column), float(degree)):
            trend = _TREND_NAMES.get(int(degree), f"degree-{degree:g}")
            return f"{trend} {names.get(column, column)}"
        case _ if expression.name.startswith("I(") and not names.keys() & set(expression.columns):
            return re.sub(r"([<>=!]=?)", r" \1 ", expression.name[2:-1])
        case (str(function), str(column)) if column in names:
            return f"{function}({names[column]})"
    return expression.name
