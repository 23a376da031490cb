"""Validate formulas, frames, `whichRandom` and the model options that accompany them."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.design.containers import InputTable
from bayesfactor_py.design.formula_data import read_variable_column
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.design.numeric import is_numeric_column
from bayesfactor_py.design.row_weights import get_weights_column
from bayesfactor_py.errors import BayesFactorError, FormulaError
from bayesfactor_py.formula.expressions import Expression
from bayesfactor_py.formula.formula import Formula
from bayesfactor_py.formula.parser import parse_formula
from bayesfactor_py.models.assumptions.choice import AssumptionSettings
from bayesfactor_py.models.families.registry import FAMILIES, FAMILY_ALIASES
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.terms.random_effects import EFFECT_UNITS

NamesArgument = str | Iterable[str] | None
ScaleArgument = str | float


def normalize_random_names(whichRandom: NamesArgument) -> list[str]:
    return [clean_label(name) for name in options.normalize_names(whichRandom, "whichRandom")]


def read_formula(
    formula: str,
    data: Any,
    whichRandom: NamesArgument,
    *,
    one_sided: bool = False,
    only_factors: bool = False,
    weights: Any = None,
    allows_offset: bool = True,
) -> tuple[Formula, InputTable]:
    """Return the parsed formula with its random factors marked, and `data` as a table."""
    if isinstance(data, str) and not isinstance(formula, str):
        parse_formula(formula, None)  # raises the error for swapped arguments
    table = InputTable(data)

    def is_covariate(variable: Expression) -> bool:
        is_named_random = variable.name in normalize_random_names(whichRandom)
        return not (only_factors or is_named_random) and is_numeric_column(
            read_variable_column(variable, table)
        )

    parsed = parse_formula(
        formula,
        table.variable_names,
        one_sided=one_sided,
        is_covariate=is_covariate,
        non_predictors=[*table.index_levels, get_weights_column(weights) or ""],
        allows_offset=allows_offset,
    )
    return parsed.add_random_factors(
        normalize_random_names(whichRandom), table.variable_names
    ), table


def read_column_pair(formula: str, table: InputTable, hint: str) -> tuple[pd.Series, pd.Series]:
    """Return the two columns of "y ~ x" as named series. `hint` ends the error message."""
    parsed = parse_formula(formula, table.variable_names)
    if len(parsed.responses) != 1 or len(parsed.variables) != 1 or parsed.random:
        raise FormulaError(f"This test takes one variable on each side, as in 'y ~ x'. {hint}")
    left, right = (
        read_variable_column(side, table).set_axis(table.index).rename(side.name)
        for side in (*parsed.responses, *parsed.variables.values())
    )
    return left, right


def validate_assumptions(**settings: object) -> AssumptionSettings:
    return AssumptionSettings(
        **{name: options.validate_setting(value, name) for name, value in settings.items()}
    )


def validate_effect_unit(effect_unit: object) -> str | None:
    return (
        None
        if effect_unit is None
        else options.validate_choice(effect_unit, EFFECT_UNITS, "effect_unit")
    )


def validate_family(family: object) -> str | None:
    if family is None:
        return None
    name = options.validate_choice(family, [*FAMILIES, *FAMILY_ALIASES], "family")
    return FAMILY_ALIASES.get(name, name)


def validate_link(link: object, family: str) -> str:
    link_names = FAMILIES[family].link_names
    if link is None:
        return link_names[0] if link_names else "logit"
    if FAMILIES[family].is_normal:
        raise BayesFactorError(
            "link is for binary and ordered outcomes, and this one is read as normal. Omit link, "
            "or pass family='ordinal'."
        )
    return options.validate_choice(link, link_names, "link")


def build_default_integration_options(family: str) -> IntegrationOptions:
    return IntegrationOptions(
        tolerance=FAMILIES[family].default_tolerance, has_default_tolerance=True
    )
