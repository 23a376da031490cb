"""A call's formula and options, from which the same analysis can be built for any data set."""

from dataclasses import dataclass, field

from bayesfactor_py.formula.formula import Formula
from bayesfactor_py.formula.hierarchy import MAX_MODELS
from bayesfactor_py.models.assumptions.choice import AssumptionSettings
from bayesfactor_py.models.families.base import Family
from bayesfactor_py.models.terms.scales import PriorScales


@dataclass(frozen=True, eq=False, kw_only=True)
class Specification:
    """A call's formula and options, checked.

    Attributes
    ----------
    family : type
        The distribution of the response.
    link : str
        One of `LINKS`, for a family that has any.
    which_models : str or None
        One of `MODEL_SETS`, or None for the formula's one model.
    is_factorial : bool
        As anovaBF does: cross the fixed factors, and test against the random terms.
    estimates_weights : bool
        Whether the variance may change along the covariates. A follow-up that refits some rows
        keeps the `estimated_precisions` of the whole data instead.
    columns : tuple of str
        The data's columns, whose order R's anovaBF follows.
    """

    family: type[Family]
    formula: Formula
    scales: PriorScales
    link: str = "logit"
    which_models: str | None = None
    is_factorial: bool = False
    never_exclude: tuple[str, ...] = ()
    random_slopes: bool | str = "auto"
    settings: AssumptionSettings = field(default_factory=AssumptionSettings)
    effect_unit: str | None = None
    estimates_weights: bool = True
    columns: tuple[str, ...] = ()
    max_models: int = MAX_MODELS
    max_terms: int | None = None

    @property
    def assumptions(self) -> AssumptionSettings:
        """`settings`, which in R's model leave nothing to the data."""
        return (
            self.settings.resolve_to_classical() if self.random_slopes is False else self.settings
        )

    @property
    def unit_rule(self) -> str:
        """`effect_unit`, whose default is R's for R's model."""
        return self.effect_unit or ("row" if self.random_slopes is False else "auto")
