"""many_outcomes: analyse many responses that share one design."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Unpack

import numpy as np
import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.api.formulas import (
    NamesArgument,
    ScaleArgument,
    build_default_integration_options,
    read_formula,
    validate_assumptions,
    validate_effect_unit,
    validate_family,
    validate_link,
)
from bayesfactor_py.api.linear_parameter_docs import LINEAR_DOCS
from bayesfactor_py.comparison.model_priors import ModelPrior, PriorArgument, PriorParameters
from bayesfactor_py.comparison.outcomes import build_outcome_table
from bayesfactor_py.comparison.responses import SharedDesign
from bayesfactor_py.design.containers import InputTable, is_frame
from bayesfactor_py.design.counts import add_offset, resolve_count_family
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.formula_data import add_predictors, has_continuous_predictor
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.design.precision import get_epsilon
from bayesfactor_py.design.response import ResponseValues, read_response
from bayesfactor_py.design.row_weights import add_weights, check_family_takes_weights
from bayesfactor_py.design.vectors import check_aligned
from bayesfactor_py.errors import DataError, FormulaError, build_unknown_name_error
from bayesfactor_py.formula.formula import Formula
from bayesfactor_py.formula.hierarchy import MAX_MODELS, MODEL_SETS
from bayesfactor_py.models.families.registry import FAMILIES
from bayesfactor_py.models.integration_options import DEFAULT_SEED
from bayesfactor_py.models.terms.scales import PriorScales
from bayesfactor_py.models.terms.specification import Specification
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.public import public
from bayesfactor_py.results.parameter_docs import MODEL_AVERAGING_PARAMETERS


@public(LINEAR_DOCS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS)
def many_outcomes(
    formula: str,
    data: Any,
    outcomes: Any,
    whichRandom: NamesArgument = None,
    whichModels: str = "withmain",
    *,
    rscaleFixed: ScaleArgument = "medium",
    rscaleRandom: ScaleArgument = "nuisance",
    rscaleCont: ScaleArgument = "medium",
    neverExclude: NamesArgument = None,
    rscaleEffects: Mapping[str, ScaleArgument] | None = None,
    family: str | None = None,
    link: str | None = None,
    success: Any = None,
    weights: Any = None,
    equal_var: bool | str = "auto",
    sphericity: bool | str = "auto",
    correlated: bool | str = "auto",
    overdispersion: bool | str = "auto",
    random_slopes: bool | str = "auto",
    effect_unit: str | None = None,
    matched: bool = False,
    prior: PriorArgument = "uniform",
    iterations: int | None = None,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int = DEFAULT_SEED,
    n_jobs: int | None = None,
    multicore: bool = False,
    progress: bool | None = None,
    max_models: int = MAX_MODELS,
    **parameters: Unpack[PriorParameters],
) -> pd.DataFrame:
    """`anovaBF` and its `inclusion` table for each of many responses that share a design.

    Each outcome gets the result of a separate call, including its family and its slopes. If a
    numeric predictor has more than ten values, that call is `generalTestBF`.

    Parameters
    ----------
    formula : str
        The right side alone: "~ a*b + s".
    outcomes : list of str, array or DataFrame
        Columns of `data`; or a matrix with a row for each row of `data`, in the same order, and a
        column for each outcome.

    Returns
    -------
    DataFrame
        For each `outcome`, a row for each model and each term: its `kind` ("model" or "term"),
        `label`, `bf`, `log_bf`, `error` and the `rows` used. An outcome that cannot be analysed
        has NaN there, the reason under `problem`, and is named in a warning.

    Examples
    --------
    >>> from bayesfactor_py import datasets, many_outcomes
    >>> puzzles = datasets.load("puzzles").eval("speed = 1 / RT")
    >>> table = many_outcomes("~ shape + color + (1 | ID)", puzzles, ["RT", "speed"])
    >>> table.query("label == 'shape'")["outcome"].tolist()
    ['RT', 'speed']
    """
    if not isinstance(formula, str) or not formula.strip().startswith("~"):
        raise FormulaError(
            "Give the right side alone, as in '~ a*b + s'; outcomes has the responses."
        )
    parsed, table = read_formula(
        formula, data, whichRandom, one_sided=True, only_factors=True, weights=weights
    )
    is_factorial = not has_continuous_predictor(parsed, table)
    if not is_factorial:
        parsed, table = read_formula(formula, data, whichRandom, one_sided=True, weights=weights)
    family = resolve_count_family(parsed, validate_family(family))
    # Use row indices as a placeholder response; those that remain identify the complete rows.
    placeholder = Dataset("outcome", np.arange(len(table.index), dtype=float), {}, {})
    placeholder = add_offset(placeholder, parsed, table)
    placeholder = add_weights(placeholder, weights, table, family or "gaussian")
    dataset = add_predictors(placeholder, parsed, table, only_factors=is_factorial)
    complete_rows = dataset.response.astype(np.intp)
    names, get_column = _resolve_outcomes(outcomes, table, parsed)
    epsilon = max(get_epsilon(get_column(index)) for index in range(len(names)))
    dataset = replace(dataset, epsilon=max(dataset.epsilon, epsilon))

    @cache
    def build_design(family_name: str) -> SharedDesign:
        specification = Specification(
            family=FAMILIES[family_name],
            link=validate_link(link, family_name),
            formula=parsed,
            settings=validate_assumptions(
                equal_var=equal_var,
                sphericity=sphericity,
                correlated=correlated,
                overdispersion=overdispersion,
            ),
            scales=PriorScales.from_arguments(rscaleFixed, rscaleRandom, rscaleCont, rscaleEffects),
            which_models=options.validate_choice(whichModels, MODEL_SETS, "whichModels"),
            is_factorial=is_factorial,
            never_exclude=tuple(options.normalize_names(neverExclude, "neverExclude")),
            random_slopes=options.validate_setting(random_slopes, "random_slopes"),
            effect_unit=validate_effect_unit(effect_unit),
            columns=tuple(table.variable_names),
            max_models=options.validate_count(max_models, "max_models"),
        )
        integration_options = build_default_integration_options(family_name).apply_arguments(
            tolerance=tolerance,
            iterations=iterations,
            method=method,
            seed=seed,
            n_jobs=n_jobs,
            progress=progress,
            multicore=multicore,
        )
        model_prior = ModelPrior.from_arguments(prior, parameters)
        is_matched = options.validate_flag(matched, "matched")
        return SharedDesign(specification, dataset, integration_options, model_prior, is_matched)

    def read_outcome(index: int) -> ResponseValues:
        try:
            response = read_response(get_column(index), "It", family, success)
        except DataError as error:
            raise DataError(str(error).replace("'It'", "It")) from None
        if weights is not None:
            check_family_takes_weights(response.family)
        return response._replace(values=response.values[complete_rows])

    return build_outcome_table(build_design, names, read_outcome)


def _resolve_outcomes(
    outcomes: Any, table: InputTable, formula: Formula
) -> tuple[Sequence[Any], Callable[[int], Any]]:
    """Return the outcome names, and a function that returns an outcome's column by index."""
    names: Sequence[Any]
    get_column: Callable[[int], Any]
    if is_frame(outcomes):
        responses = InputTable(outcomes)
        names = responses.keys
        get_column = responses.get_column_at
    elif np.ndim(outcomes) == 2 and not isinstance(outcomes[0], tuple):
        matrix = np.asanyarray(outcomes)
        names = range(matrix.shape[1])
        get_column = matrix.T.__getitem__
    else:
        names = [outcomes] if np.ndim(outcomes) == 0 else list(outcomes)
        get_column = _build_column_getter(names, table, formula)
    row_count = len(table.index)
    if not len(names) or len(get_column(0)) != row_count:
        raise DataError(
            "outcomes needs at least one column, and a row for each of the data's "
            f"{row_count} rows."
        )
    check_aligned(pd.DataFrame(index=table.index), outcomes, "data and outcomes")
    return names, get_column


def _build_column_getter(
    names: Sequence[Any], table: InputTable, formula: Formula
) -> Callable[[int], Any]:
    valid_names = dict.fromkeys(name for name in table.names if name not in formula.variables)
    cleaned_names = [clean_label(name) for name in names]
    for name in cleaned_names:
        if name not in valid_names:
            raise build_unknown_name_error(name, valid_names, "outcome column")
    return lambda index: table.get_column(cleaned_names[index])
