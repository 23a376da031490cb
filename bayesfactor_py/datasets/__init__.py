"""The example data sets that ship with the package."""

from importlib.resources import files

import pandas as pd

from bayesfactor_py.errors import build_unknown_name_error
from bayesfactor_py.public import public

__all__ = ["describe", "load", "names"]

_PARAMETER_DOCS = {
    "name": """str
        One of `names()`.""",
}
_DYJAS_CITATION = (
    "as printed in Dyjas, Grasman, Wetzels, van der Maas and Wagenmakers (2012), CC BY."
)
_CITY_COLUMNS_DESCRIPTION = (
    "`matches` of the `population` who died in a city bore its `name`, a `proportion` to be set "
    "against that name's national `baseline`."
)
# name: (factors, or None for a crosstab; description)
_CATALOGUE: dict[str, tuple[list[str] | None, str]] = {
    "less_than_five": (
        ["s", "a", "d", "p"],
        "Response times `rt` of 50 subjects `s`, by age `a` (between subjects), distance `d` and "
        "presentation `p` (within). Simulated to have the sums of squares of Table 1 in Rouder, "
        "Morey, Verhagen, Swagman and Wagenmakers (2017), which fix its Bayes factors.",
    ),
    "pain": (
        ["patient", "group", "visit"],
        "A trial in which 70 patients of some `age`, in a drug or a placebo `group`, rated their "
        "`pain` as none, mild, moderate or severe at up to three visits. Simulated.",
    ),
    "priming": (
        ["subject", "item", "prime", "frequency"],
        "Lexical decisions of 36 subjects on 48 items of high or low `frequency`, each seen once "
        "after a related or an unrelated `prime`: the time `rt` in ms, and whether the answer was "
        "`correct`. Simulated, with effects that vary between subjects and between items.",
    ),
    "puzzles": (
        ["ID", "shape", "color"],
        "The time `RT` that 12 children `ID` took over puzzles of each `shape` and `color`. "
        "From Hays (1994), Statistics, 5th edition.",
    ),
    "race_dolls": (
        None,
        "A table of counts: the children who chose a doll of their own race or of another. "
        "From Hraba and Grant (1970), Black is beautiful.",
    ),
    "saint_cities": (
        [],
        f"27 cities named after saints. {_CITY_COLUMNS_DESCRIPTION} "
        f"From Pelham, Mirenberg and Jones (2002), {_DYJAS_CITATION}",
    ),
    "surname_cities": (
        [],
        f"Cities that contain one of 30 surnames. {_CITY_COLUMNS_DESCRIPTION} "
        f"From Pelham, Carvallo, DeHart and Jones (2003), {_DYJAS_CITATION}",
    ),
}


@public()
def names() -> list[str]:
    """List the names of the data sets.

    Returns
    -------
    list of str

    Examples
    --------
    >>> from bayesfactor_py import datasets
    >>> "puzzles" in datasets.names()
    True
    """
    return list(_CATALOGUE)


@public(_PARAMETER_DOCS)
def load(name: str) -> pd.DataFrame:
    """Load a new copy of a data set.

    Returns
    -------
    DataFrame
        With its factors as categories.

    Examples
    --------
    >>> from bayesfactor_py import datasets
    >>> datasets.load("puzzles").shape
    (48, 4)
    """
    factors, _ = _get_catalogue_entry(name)
    with (files(__name__) / f"{name}.csv").open("rb") as file:
        if factors is None:
            return pd.read_csv(file, index_col=0)
        return pd.read_csv(file).astype(dict.fromkeys(factors, "category"))


@public(_PARAMETER_DOCS)
def describe(name: str) -> str:
    """Describe the contents and the source of a data set.

    Returns
    -------
    str

    Examples
    --------
    >>> from bayesfactor_py import datasets
    >>> datasets.describe("puzzles")
    'The time `RT` that 12 children `ID` took over puzzles...'
    """
    return _get_catalogue_entry(name)[1]


def _get_catalogue_entry(name: str) -> tuple[list[str] | None, str]:
    if name not in _CATALOGUE:
        raise build_unknown_name_error(name, _CATALOGUE, "data set")
    return _CATALOGUE[name]
