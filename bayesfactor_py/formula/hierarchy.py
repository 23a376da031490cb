"""Enumerate the models to compare, as a boolean matrix (models, terms) in R's order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from bayesfactor_py.errors import BayesFactorError, TooLargeError
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.numerics.arrays import Mask

MODEL_SETS = ("withmain", "all", "top", "bottom")
SEARCH = "search"
"""The set "withmain", of which a `ModelSet` lists only the full model and the denominator."""
MAX_MODELS = 50_000

_MAX_CROSSED_FACTORS = 11  # 2,047 terms, as many as a formula may expand to
# The number of models of a full factorial that respect marginality, keyed by its term count.
# These are the Dedekind numbers minus two, which are too large to count by enumeration.
_FACTORIAL_MODEL_COUNTS = {
    63: 7_828_352,
    127: 2_414_682_040_996,
    255: 56_130_437_228_687_557_907_786,
}
_SCIENTIFIC_NOTATION_THRESHOLD = 10**24


@dataclass(frozen=True, eq=False)
class ModelSet:
    """Models (models, terms), of which the last is the denominator.

    Nuisance terms are never tested. They are in every model but an intercept-only denominator.
    With `lists_denominator`, the denominator is also the last row of the table.
    """

    terms: tuple[Term, ...]
    nuisance: Mask
    include: Mask
    top_down: bool = False
    max_terms: int | None = None  # counts tested terms only
    lists_denominator: bool = False

    @classmethod
    def from_enumeration(
        cls,
        tested: Sequence[Term],
        nuisance: Sequence[Term],
        *,
        variables: Sequence[str],
        which: str,
        limit: int,
        max_terms: int | None = None,
    ) -> ModelSet:
        """Build the set `which`, against the nuisance terms or, for "top", the full model."""
        tested = sort_terms(tested, variables, by_degree=which not in ("withmain", SEARCH))
        denominator = np.full(len(tested), which == "top")
        rows = np.vstack([enumerate_models(tested, which, limit, max_terms), denominator])
        include = np.hstack([rows, np.ones((len(rows), len(nuisance)), bool)])
        is_nuisance = np.arange(include.shape[1]) >= len(tested)
        return cls((*tested, *nuisance), is_nuisance, include, which == "top", max_terms)

    @classmethod
    def from_full_model(cls, terms: Sequence[Term]) -> ModelSet:
        """Build the set of one model with all `terms`, against the intercept-only model."""
        include = np.repeat([[True], [False]], len(terms), axis=1)
        return cls(tuple(terms), np.zeros(len(terms), bool), include)

    def __len__(self) -> int:
        return len(self.include)

    @property
    def row_count(self) -> int:
        """The number of models, from the first, that are rows of the table."""
        return len(self) - (not self.lists_denominator)

    def use_intercept_denominator(self) -> ModelSet:
        """Return a copy with an intercept-only denominator; any other one becomes a row."""
        if not self.include[-1].any():
            return self
        include = np.vstack([self.include, np.zeros(len(self.terms), bool)])
        return replace(self, include=include, top_down=False)


def cross_factors(factors: Sequence[str]) -> list[Term]:
    """Return every main effect and interaction of `factors`."""
    if len(factors) > _MAX_CROSSED_FACTORS:
        raise TooLargeError(
            f"Crossing {len(factors)} factors gives {2 ** len(factors) - 1:,} terms. Use fewer "
            "factors, or generalTestBF, which fits only the terms that are written."
        )
    return [term for size in range(len(factors)) for term in combinations(factors, size + 1)]


def sort_terms(terms: Sequence[Term], variables: Sequence[str], *, by_degree: bool) -> list[Term]:
    """Sort `terms` as a, b, a:b, c, a:c, ..., or with lower degrees first if `by_degree`."""
    bit_by_name = {name: 1 << index for index, name in enumerate(variables)}
    ordered = sorted(terms, key=lambda term: sum(bit_by_name[name] for name in term))
    return sorted(ordered, key=len) if by_degree else ordered


def compute_margin_matrix(terms: Sequence[Term]) -> Mask:
    """Return a mask whose entry [t, u] is whether term u is a proper subset of term t."""
    names = list({name for term in terms for name in term})
    incidence = np.array([[name in term for name in names] for term in terms], float)
    incidence = incidence.reshape(len(terms), len(names))
    is_subset: Mask = (1 - incidence) @ incidence.T == 0
    return is_subset & ~np.eye(len(terms), dtype=bool)


def compute_eligibility(terms: Sequence[Term], include: Mask) -> Mask:
    """Return a mask (models, terms) of whether the model includes every margin of the term."""
    return (~include).astype(np.float32) @ compute_margin_matrix(terms).T == 0


def enumerate_models(
    terms: Sequence[Term], which: str, limit: int, max_terms: int | None = None
) -> Mask:
    """Enumerate the set `which` of `MODEL_SETS`; for "withmain", margins must precede terms."""
    term_count = len(terms)
    max_size = term_count if max_terms is None else min(max_terms, term_count)
    if which == "top" and max_size < term_count:
        raise BayesFactorError("whichModels='top' starts from the full model. Leave max_terms out.")
    if which == SEARCH:
        if max_terms is not None:
            raise BayesFactorError(
                "whichModels='search' does not support max_terms. Leave max_terms out; to favour "
                "small models, pass model_prior='wilson'."
            )
        return np.ones((1, term_count), bool)
    if which == "bottom":
        return np.eye(term_count, dtype=bool)
    if which == "top":
        return ~np.eye(term_count, dtype=bool)[::-1]
    is_margin = (
        compute_margin_matrix(terms)
        if which == "withmain"
        else np.zeros((term_count, term_count), bool)
    )
    subset_count = sum(math.comb(term_count, size + 1) for size in range(max_size))
    if not is_margin.any() and subset_count > limit:
        raise _make_model_limit_error(_format_count(subset_count), limit)
    models = enumerate_hierarchy(is_margin, max_size, limit + 1)
    if len(models) - 1 > limit:
        raise _make_model_limit_error(
            _format_model_count(terms, enumerated_count=len(models) - 1), limit
        )
    if which == "all":  # by size, and then by the first term in which two differ
        models = models[np.lexsort([*~models.T[::-1], models.sum(axis=1)])]
    return models[1:]


def enumerate_hierarchy(is_margin: Mask, max_size: int, limit: int) -> Mask:
    """List the models that have their terms' margins, the empty one first; stop above `limit`."""
    models = np.zeros((1, len(is_margin)), bool)
    for index, margins in enumerate(is_margin):
        extended = models[models[:, margins].all(axis=1) & (models.sum(axis=1) < max_size)]
        extended[:, index] = True
        models = np.vstack([models, extended])
        if len(models) > limit:
            break
    return models


def _format_model_count(terms: Sequence[Term], enumerated_count: int) -> str:
    variables = {name for term in terms for name in term}
    is_full_factorial = len(terms) == 2 ** len(variables) - 1
    if is_full_factorial and len(terms) in _FACTORIAL_MODEL_COUNTS:
        return _format_count(_FACTORIAL_MODEL_COUNTS[len(terms)])
    return f"at least {enumerated_count:,}"


def _format_count(count: int) -> str:
    return (
        f"{count:,}"
        if count < _SCIENTIFIC_NOTATION_THRESHOLD
        else f"about 1e{math.log10(count):.0f}"
    )


def _make_model_limit_error(count_text: str, limit: int) -> TooLargeError:
    return TooLargeError(
        f"This would compare {count_text} models, and the limit is {limit:,}. Use "
        "whichModels='search' for each term's inclusion over all of them, or whichModels='top' "
        "to test each term against the full model; use fewer terms (generalTestBF with "
        "(a + b + c)^2, or neverExclude); or raise max_models."
    )
