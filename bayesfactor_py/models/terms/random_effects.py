"""Select the models' random slopes, and the unit of the prior scales.

1. A formula that contains a slope, or uses bars, is used unchanged.
2. Otherwise, if a unit has replicated rows in its cells, all the slopes are included.
3. Otherwise all the slopes are included if any one has a Bayes factor above 3.

With replicated cells or a covariate's slope, prior scales are in SDs of the units' own scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.slopes import RandomUnit, find_random_units, is_slope
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.formatting import join_with_and
from bayesfactor_py.formula.terms import Term, deduplicate_terms, format_term_label, is_random
from bayesfactor_py.models.assumptions.choice import AS_WRITTEN
from bayesfactor_py.models.covariance.structure import CovarianceStructure

EFFECT_UNITS = ("stratum", "mean", "row")
SCORE_UNITS = ("auto", "stratum")
"""The effect units that `score_units` computes."""

_MAX_TERMS_SHOWN = 8  # covers three within factors; the model labels list any others


@dataclass(frozen=True, slots=True)
class RandomStructure:
    """All of a model's terms, with any slopes that were added.

    Attributes
    ----------
    in_every_model : bool
        Whether the random terms are included in every model, and so not tested.
    effect_unit : str
        One of `EFFECT_UNITS`; or "auto", if that rule applies to these terms.
    reason : str
        Why these random terms were used, to follow their names in a sentence.
    """

    terms: tuple[Term, ...]
    in_every_model: bool
    effect_unit: str
    reason: str


def select_random_structures(
    cells: DesignCells,
    terms: Sequence[Term],
    *,
    has_bars: bool,
    random_slopes: bool | str,
    effect_unit: str,
) -> list[RandomStructure]:
    """Return the design's random structure; under rule 3, two: without and with slopes."""
    if not cells.random:
        if random_slopes is True or effect_unit in ("mean", "stratum"):
            name = "random_slopes" if random_slopes is True else f"effect_unit={effect_unit!r}"
            raise BayesFactorError(f"{name} needs the subject column. Name it in whichRandom.")
        return [RandomStructure(tuple(terms), False, "row", "")]
    formula_terms = list(terms)
    if random_slopes is False and effect_unit == "row":
        return [RandomStructure(tuple(terms), False, "row", AS_WRITTEN)]

    units = find_random_units(cells, terms)
    terms_with_slopes = deduplicate_terms(
        [*terms, *(slope for unit in units for slope in unit.slopes)]
    )

    def build_structure(
        selected_terms: list[Term], reason: str, *, in_every_model: bool
    ) -> RandomStructure:
        keeps_row_unit = effect_unit == "auto" and not _uses_score_units(
            cells, units, selected_terms
        )
        return RandomStructure(
            tuple(selected_terms), in_every_model, "row" if keeps_row_unit else effect_unit, reason
        )

    if random_slopes is False:
        return [build_structure(formula_terms, AS_WRITTEN, in_every_model=False)]
    if random_slopes is True:
        return [
            build_structure(terms_with_slopes, "as random_slopes=True asks", in_every_model=True)
        ]
    if has_bars or any(is_slope(term, cells) for term in terms):
        return [build_structure(formula_terms, AS_WRITTEN, in_every_model=True)]
    if len(terms_with_slopes) == len(formula_terms):
        return [
            build_structure(formula_terms, "since the design allows no slope", in_every_model=False)
        ]
    if replicated_units := [unit for unit in units if unit.is_replicated and unit.slopes]:
        names = join_with_and([format_term_label(unit.factors) for unit in replicated_units])
        reason = f"since the levels of {names} have repeated rows in their cells"
        return [build_structure(terms_with_slopes, reason, in_every_model=True)]
    return [
        build_structure(
            formula_terms, "since the data show no sign of slopes", in_every_model=False
        ),
        build_structure(
            terms_with_slopes, "since the data show that slopes vary", in_every_model=True
        ),
    ]


def _uses_score_units(
    cells: DesignCells, units: Sequence[RandomUnit], terms: Sequence[Term]
) -> bool:
    """Return whether prior scales are measured in SDs of the units' scores.

    This is false with one row in each cell, the design for which the default scales were chosen.
    """
    slopes = (term for term in terms if is_slope(term, cells))
    has_covariate_slope = any(name in cells.covariates for term in slopes for name in term)
    return has_covariate_slope or any(unit.is_replicated for unit in units)


def format_random_note(
    structure: RandomStructure, cells: DesignCells, covariance: CovarianceStructure, *, unit: str
) -> str:
    """Format one sentence with the random terms, the reason for them and the scales' `unit`."""
    labels = [format_term_label(term) for term in structure.terms if is_random(term, cells.random)]
    if not labels:
        return ""
    if len(labels) > _MAX_TERMS_SHOWN:
        labels = [*labels[: _MAX_TERMS_SHOWN - 1], f"{len(labels) - _MAX_TERMS_SHOWN + 1} more"]
    subject = "The random term is" if len(labels) == 1 else "The random terms are"
    slopes = [
        term
        for term in structure.terms
        if is_slope(term, cells) and not covariance.is_correlated(term)
    ]
    terms_text = (
        f"{join_with_and(labels)} ({_describe_slopes(slopes, cells)})"
        if slopes
        else join_with_and(labels)
    )
    return f"{subject} {terms_text}, {structure.reason}, and prior scales are in {unit}."


def _describe_slopes(slopes: Sequence[Term], cells: DesignCells) -> str:
    """Describe at which covariate value the slopes are uncorrelated with the intercept."""
    pairs = [(cells.random.intersection(t), n) for t in slopes for n in t if n in cells.covariates]
    centred = dict.fromkeys(pair[1] for pair in pairs if pair not in cells.uncentred)
    pivots = dict.fromkeys(f"{pair[1]} = 0" for pair in pairs if pair in cells.uncentred)
    phrase = (
        f"uncorrelated at the mean of {join_with_and(list(centred))}" if centred else "uncorrelated"
    )
    return (
        f"{phrase}; with no intercept, slopes pivot at {join_with_and(list(pivots))}"
        if pivots
        else phrase
    )
