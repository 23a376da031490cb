"""Give the fixed terms' priors the shape of a unit's score covariance.

The coefficients are θ = T·θ', where θ' has the usual independent, isotropic priors.

- A term's own block has the axes of its scores' covariance. With λ an eigenvalue over their mean,
  the prior variance along it is λ, since an isotropic prior would pay for every direction in which
  the scores hardly vary. Where λ > 1 it is λ², since effects tend to lie where the subjects differ
  most, and the term's other contrasts would otherwise shrink them.
- A term is centred on its regression on the higher terms that contain it. A group that grows faster
  is then expected to be higher on average, by as much as a subject that grows faster is.

The evidence for a term is then close to that of the test on its own scores.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayesfactor_py.design.unit_scores import ScoreCovariance
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.models.terms.effects import TermEffects
from bayesfactor_py.numerics.arrays import Array, Ints, Mask


class _ScoredTerm(NamedTuple):
    """A fixed term as its between-unit variables and its part, with that order of its columns."""

    between: frozenset[str]
    part: Term
    order: Ints


@dataclass(frozen=True, eq=False)
class PriorTransform:
    """T, as `blocks` by the terms of their rows and columns. A term with none is unchanged."""

    blocks: dict[int, dict[int, Array]] = field(default_factory=dict)

    @classmethod
    def from_scores(
        cls, scores: ScoreCovariance, effects: Mapping[int, TermEffects], include: Mask
    ) -> PriorTransform:
        """Build T for the fixed terms `effects`, of the models `include` (m, terms)."""
        scored = {
            index: term
            for index, term_effects in effects.items()
            if (term := _split_term(term_effects, scores)) is not None
        }
        blocks: dict[int, dict[int, Array]] = {}
        for index, term in sorted(scored.items(), key=lambda item: -len(item[1].part)):
            own = scores.columns[term.part]
            values, vectors = np.linalg.eigh(scores.matrix[np.ix_(own, own)])
            relative = values / values.mean()
            root = vectors * np.sqrt(np.maximum(relative, relative**2)) @ vectors.T
            blocks[index] = {index: _expand_block(root, term, term)}
            # A model that has the higher term alone must not gain this one through it.
            higher = [
                other
                for other, candidate in scored.items()
                if candidate.between == term.between
                and set(candidate.part) > set(term.part)
                and (include[:, index] >= include[:, other]).all()
            ]
            slopes = _regress_scores(scores, term.part, [scored[other].part for other in higher])
            for other, slope in zip(higher, slopes, strict=False):
                link = _expand_block(slope, term, scored[other])
                for source, block in blocks[other].items():
                    blocks[index][source] = blocks[index].get(source, 0) + link @ block
        return cls({index: row for index, row in blocks.items() if not _is_identity(row)})

    def find_sources(self, terms: Sequence[int], present: Sequence[int]) -> list[int]:
        """Return `terms`, and then the other terms among `present` whose θ' enter their θ."""
        sources = {source for term in terms for source in self.blocks.get(term, ())}
        return [*terms, *sorted(sources.intersection(present) - set(terms))]

    def build_matrix(self, row_terms: Ints, column_terms: Ints) -> Array:
        """Assemble T, given the term of each of its rows and columns."""
        matrix = np.zeros((len(row_terms), len(column_terms)))
        for term in np.unique(row_terms).tolist():
            rows = row_terms == term
            for source, block in self.blocks.get(term, {term: np.eye(rows.sum())}).items():
                if source in column_terms:
                    matrix[np.ix_(rows, column_terms == source)] = block
        return matrix

    def transform_coefficients(self, coefficients: dict[int, Array]) -> dict[int, Array]:
        """Map draws of θ' (1, columns, n), by term, to θ."""
        return coefficients | {
            term: np.sum(
                [row[source] @ coefficients[source] for source in row if source in coefficients],
                axis=0,
            )
            for term, row in self.blocks.items()
            if term in coefficients
        }


def _is_identity(row: dict[int, Array]) -> bool:
    first, *others = row.values()
    return not others and np.array_equal(first, np.eye(len(first)))


def _split_term(effects: TermEffects, scores: ScoreCovariance) -> _ScoredTerm | None:
    """Return None if the unit has no scores for the term."""
    within = scores.within_names.intersection(effects.term)
    part = next((part for part in scores.columns if set(part) == within), None)
    if part is None:
        return None
    names = [next(reversed(coding.levels)) for coding in effects.codings]
    shape = [coding.matrix.shape[1] for coding in effects.codings]
    ordered = sorted(set(names) - within) + [name for name in part if name in names]
    order = np.arange(math.prod(shape)).reshape(shape).transpose([*map(names.index, ordered)])
    return _ScoredTerm(frozenset(effects.term) - within, part, order.ravel())


def _regress_scores(scores: ScoreCovariance, part: Term, higher_parts: list[Term]) -> list[Array]:
    """Return the slopes of the scores of `part` on those of each of `higher_parts`, jointly."""
    columns = [scores.columns[higher] for higher in higher_parts]
    predictors = np.concatenate([np.zeros(0, np.intp), *columns])
    slopes = np.linalg.solve(
        scores.matrix[np.ix_(predictors, predictors)],
        scores.matrix[np.ix_(predictors, scores.columns[part])],
    )
    return np.split(slopes.T, np.cumsum([*map(len, columns)], dtype=int), axis=1)


def _expand_block(block: Array, rows: _ScoredTerm, columns: _ScoredTerm) -> Array:
    """Repeat `block` for each between-unit contrast, in the two terms' own orders of columns."""
    expanded = np.kron(np.eye(len(rows.order) // len(block)), block)
    return expanded[np.ix_(rows.order.argsort(), columns.order.argsort())]
