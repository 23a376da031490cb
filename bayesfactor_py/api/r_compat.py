"""R-compatible function wrappers around the methods of results."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.public import public
from bayesfactor_py.results.bayes_factor import BayesFactor
from bayesfactor_py.results.odds import (
    Odds,
    Probabilities,
    build_prior_odds,
    normalise_probabilities,
)
from bayesfactor_py.results.parameter_docs import ODDS_SETUP, PUZZLES_SETUP, SAMPLING_PARAMETERS
from bayesfactor_py.results.posterior import Posterior

_TYPE_DESCRIPTIONS: dict[type, str] = {
    BayesFactor: "the result of a test",
    Odds: "odds, such as newPriorOdds(bf) * bf",
    Probabilities: "probabilities, such as as_BFprobability(newPriorOdds(bf) * bf)",
}


def _require_type[T](expected_type: type[T], value: object, function_name: str) -> T:
    if not isinstance(value, expected_type):
        raise BayesFactorError(
            f"{function_name} takes {_TYPE_DESCRIPTIONS[expected_type]}, "
            f"not a {type(value).__name__}."
        )
    return value


def _drop_none_arguments(**arguments: Any) -> dict[str, Any]:
    """Return the arguments that are not None, so that a method rejects only those that were set."""
    return {name: value for name, value in arguments.items() if value is not None}


@public(COMMON_DOCS, setup=PUZZLES_SETUP)
def recompute[Recomputable: BayesFactor | Posterior](
    x: Recomputable,
    *,
    iterations: int | None = None,
    tolerance: float | None = None,
    method: str | None = None,
    seed: int | None = None,
    n_jobs: int | None = None,
    multicore: bool | None = None,
    progress: bool | None = None,
) -> Recomputable:
    """Recompute a comparison with a smaller error, or extend a posterior with more draws.

    Parameters
    ----------
    x : BayesFactor or Posterior
        A posterior takes only `iterations` and `progress`.
    iterations : int, optional
        The number of integration points, or of draws, to add.

    Returns
    -------
    BayesFactor or Posterior

    Examples
    --------
    >>> from bayesfactor_py import recompute
    >>> len(recompute(bf.max().posterior(iterations=100), iterations=50))
    150
    """
    result: Any = x if isinstance(x, Posterior) else _require_type(BayesFactor, x, "recompute")
    settings = _drop_none_arguments(
        tolerance=tolerance,
        method=method,
        seed=seed,
        n_jobs=n_jobs,
        multicore=multicore,
        progress=progress,
    )
    return result.recompute(iterations, **settings)


@public(SAMPLING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
def posterior(
    model: BayesFactor,
    index: Any = None,
    *,
    iterations: int = options.DEFAULT_DRAW_COUNT,
    thin: int = 1,
    seed: int | None = None,
    progress: bool | None = None,
    columnFilter: str | Iterable[str] | None = None,
    units: bool | None = None,
) -> Posterior:
    """Draws from a model's posterior.

    Parameters
    ----------
    model : BayesFactor
        The result that holds the model.

    Returns
    -------
    Posterior

    Examples
    --------
    >>> from bayesfactor_py import posterior
    >>> posterior(bf, "shape + ID", iterations=1000)[:, "mu"].shape
    (1000,)
    """
    settings = _drop_none_arguments(
        seed=seed, progress=progress, columnFilter=columnFilter, units=units
    )
    return _require_type(BayesFactor, model, "posterior").posterior(
        index, iterations, thin=thin, **settings
    )


@public(setup=PUZZLES_SETUP)
def concat(*results: Any) -> BayesFactor:
    """Join results that have the same data and denominator, as R's `c` does.

    Parameters
    ----------
    *results : BayesFactor
        Singly, or as one list.

    Returns
    -------
    BayesFactor

    Examples
    --------
    >>> from bayesfactor_py import concat
    >>> concat(bf[2], bf[0]).labels
    ['shape + color + ID', 'shape + ID']
    """
    if len(results) == 1 and isinstance(results[0], list | tuple):
        results = tuple(results[0])
    first = _require_type(BayesFactor, results[0] if results else None, "concat")
    return first.concat(*results[1:])


@public(setup=PUZZLES_SETUP)
def extractBF(x: BayesFactor, logbf: bool = False, onlybf: bool = False) -> pd.DataFrame | Array:
    """The Bayes factors of a result.

    Parameters
    ----------
    x : BayesFactor
        The result.
    logbf : bool
        Return natural logs.
    onlybf : bool
        Return an array of the values instead of a table.

    Returns
    -------
    DataFrame or ndarray
        A table with `bf` and `error`, or the values.

    Examples
    --------
    >>> from bayesfactor_py import extractBF
    >>> extractBF(bf, onlybf=True).round(1)
    array([ 2.9,  2.9, 11.9,  4.4])
    """
    table = _require_type(BayesFactor, x, "extractBF").to_frame()
    return _extract_values(table, "bf", log=logbf, only_values=onlybf)


@public(setup=PUZZLES_SETUP)
def newPriorOdds(bf: BayesFactor, type: str = "equal", *, odds: Any = 1.0) -> Odds:
    """Prior odds of a result's models against its denominator. Multiply them by the result.

    Parameters
    ----------
    bf : BayesFactor
        The result.
    type : str
        "equal", as in R.
    odds : float or array_like
        One value, or one for each row.

    Returns
    -------
    Odds

    Examples
    --------
    >>> from bayesfactor_py import newPriorOdds
    >>> (newPriorOdds(bf, odds=0.5) * bf).odds.round(1)
    array([1.4, 1.4, 5.9, 2.2])
    """
    options.validate_choice(type, ["equal"], "type")
    return build_prior_odds(_require_type(BayesFactor, bf, "newPriorOdds"), odds)


@public(setup=ODDS_SETUP)
def extractOdds(x: Odds, logodds: bool = False, onlyodds: bool = False) -> pd.DataFrame | Array:
    """Extract the numeric values of odds.

    Parameters
    ----------
    x : Odds
        The odds.
    logodds : bool
        Return natural logs.
    onlyodds : bool
        Return an array of the values instead of a table.

    Returns
    -------
    DataFrame or ndarray
        A table with `odds` and `error`, or the values.

    Examples
    --------
    >>> from bayesfactor_py import extractOdds
    >>> list(extractOdds(odds).columns)
    ['odds', 'error']
    """
    table = _require_type(Odds, x, "extractOdds").to_frame()
    return _extract_values(table, "odds", log=logodds, only_values=onlyodds)


@public(setup=ODDS_SETUP)
def as_BFprobability(
    object: Odds, normalize: float | None = None, lognormalize: float | None = None
) -> Probabilities:
    """The probabilities that odds imply.

    Parameters
    ----------
    object : Odds
        The odds.
    normalize, lognormalize : float, optional
        The sum of the probabilities, by default 1; or its log.

    Returns
    -------
    Probabilities
        The denominator is last.

    Examples
    --------
    >>> from bayesfactor_py import as_BFprobability
    >>> as_BFprobability(odds).max().labels
    ['shape + color + ID']
    """
    log_total = (
        0.0 if lognormalize is None else options.validate_number(lognormalize, "lognormalize")
    )
    if normalize is not None:
        log_total = math.log(options.validate_number(normalize, "normalize", 0))
    probabilities = _require_type(Odds, object, "as_BFprobability").probabilities()
    return normalise_probabilities(probabilities, log_total=log_total)


@public(setup=ODDS_SETUP)
def extractProbabilities(
    x: Probabilities, logprobs: bool = False, onlyprobs: bool = False
) -> pd.DataFrame | Array:
    """Extract the numeric values of probabilities.

    Parameters
    ----------
    x : Probabilities
        The probabilities.
    logprobs : bool
        Return natural logs.
    onlyprobs : bool
        Return an array of the values instead of a table.

    Returns
    -------
    DataFrame or ndarray
        A table with `probs` and `error`, or the values.

    Examples
    --------
    >>> from bayesfactor_py import extractProbabilities
    >>> extractProbabilities(odds.probabilities(), onlyprobs=True).round(2)
    array([0.12, 0.12, 0.52, 0.19, 0.04])
    """
    table = _require_type(Probabilities, x, "extractProbabilities").to_frame()
    return _extract_values(table, "probs", log=logprobs, only_values=onlyprobs)


@public(setup=ODDS_SETUP)
def filterBF(x: Probabilities, name: str, *, fixed: bool = False) -> Probabilities:
    """The models whose labels match a pattern.

    They are not renormalised: `.sum()` is their probability, and `/ 1` makes them sum to 1.

    Parameters
    ----------
    x : Probabilities
        The probabilities.
    name : str
        A regular expression.
    fixed : bool
        Match `name` as literal text.

    Returns
    -------
    Probabilities

    Examples
    --------
    >>> from bayesfactor_py import filterBF
    >>> round(filterBF(odds.probabilities(), "shape").sum(), 2)
    0.83
    """
    return _require_type(Probabilities, x, "filterBF").filter(name, fixed=fixed)


def _extract_values(
    table: pd.DataFrame, name: str, *, log: bool, only_values: bool
) -> pd.DataFrame | Array:
    column = f"log_{name}" if log else name
    if only_values:
        return table[column].to_numpy(copy=True)
    return table[[column, "error"]].set_axis([name, "error"], axis=1)
