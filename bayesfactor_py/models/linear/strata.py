"""Find the error strata of a design in which every subject is complete, and its sums of squares.

With at most one random factor, whose groups all have the same design, the data fall into *strata*,
as in a classical ANOVA: the residual, with variance v = σ², and one for each random term, with
v = σ²(1 + a·g). The *information* a is a term's X'X, where that is a multiple of the identity.

Each fixed term lies in one stratum. In a balanced design it is *orthogonal*: its X'X is a·I, and it
is orthogonal to all the others. With unequal groups the terms form `FixedTermBlock`s instead.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from bayesfactor_py.models.linear.fixed_terms import FixedTermBlock
from bayesfactor_py.models.linear.layout import INTERCEPT
from bayesfactor_py.models.linear.projection import Projection
from bayesfactor_py.numerics.arrays import Array, Ints

RESIDUAL = -1
"""The "random term" of the residual stratum, and the last of the sums of squares."""

# A relative departure from orthogonality below this is rounding error.
_ORTHOGONALITY_TOLERANCE = 1e-10
_ZERO_SQUARES_PER_ROW = 1e-26  # a smaller sum of squares per row is rounding error


class Stratum(NamedTuple):
    """A random term (or the residual), its degrees of freedom, and the fixed terms inside it."""

    term: int
    df: int  # of its error and its fixed terms together
    orthogonal_terms: Ints
    blocks: list[FixedTermBlock]


class StrataStatistics(NamedTuple):
    """The sufficient statistics of k responses.

    Attributes
    ----------
    squares : ndarray, shape (k, terms + 1)
        An orthogonal term has its own sum of squares, and a random term that of its stratum's
        error. The residual's is last.
    effects : ndarray, shape (k, dense columns)
        The least-squares coefficients.
    """

    squares: Array
    effects: Array

    def take_cases(self, cases: Ints) -> StrataStatistics:
        return StrataStatistics(self.squares[cases], self.effects[cases])

    def compute_scores(self, block: FixedTermBlock) -> Array:
        """Compute the whitened scores z of `block`, shape (k, rank)."""
        return self.effects[:, block.columns] @ block.root.T


@dataclass(frozen=True, eq=False)
class StratifiedDesign:
    """A design's strata. A term in a block has `information` 1, since its block stores X'X."""

    strata: tuple[Stratum, ...]
    information: Array  # (terms,)
    column_counts: Ints  # (terms,)
    row_count: int
    inverse_gram: Array  # of the dense columns

    @property
    def is_orthogonal(self) -> bool:
        return not any(stratum.blocks for stratum in self.strata)

    @classmethod
    def from_projection(cls, projection: Projection) -> StratifiedDesign | None:
        """Return the design's strata, or None if it has none."""
        layout = projection.layout
        if layout.crossed or len(layout.nested) > 1 or layout.is_covariate.any():
            return None
        if any(grouping.sums_to_zero for grouping in layout.nested):
            return None
        # Every group must have the same design, with orthogonal columns and X'X = a·I per term.
        root = projection.root[0].diagonal()
        if np.abs(projection.root - np.diag(root)).max() > _ORTHOGONALITY_TOLERANCE * root.max():
            return None
        random_term = layout.nested[0].term if layout.nested else np.zeros(0, np.intp)
        random_information = root[: len(random_term)] ** 2
        information = np.ones(len(layout.labels))
        information[random_term] = random_information
        if (
            information.min() <= 0
            or np.abs(random_information / information[random_term] - 1).max(initial=0)
            > _ORTHOGONALITY_TOLERANCE
        ):
            return None

        grams, df = _compute_stratum_grams(projection, random_term)
        total_gram = sum(grams.values(), np.zeros(()))
        if total_gram.diagonal().min() <= 0:
            return None
        strata = []
        for term, gram in grams.items():
            # Each dense term must lie wholly in one stratum.
            fraction = gram.diagonal() / total_gram.diagonal()
            in_stratum = np.isin(layout.dense_term, layout.dense_term[fraction > 0.5])
            if np.abs(fraction - in_stratum).max() > _ORTHOGONALITY_TOLERANCE:
                return None
            stratum = Stratum(term, df[term] - int(in_stratum[0]), np.zeros(0, np.intp), [])
            strata.append(_assign_fixed_terms(stratum, total_gram, layout.dense_term, in_stratum))
        for term in np.concatenate([stratum.orthogonal_terms for stratum in strata]):
            information[term] = total_gram.diagonal()[np.argmax(layout.dense_term == term)]
        inverse_gram = np.linalg.pinv(total_gram, _ORTHOGONALITY_TOLERANCE, hermitian=True).astype(
            float
        )
        return cls(
            tuple(strata), information, layout.column_counts, len(layout.cell_of_row), inverse_gram
        )

    def compute_statistics(self, projection: Projection, responses: Array) -> StrataStatistics:
        """Compute the statistics of `responses` (rows, k), which have mean 0 and variance 1."""
        layout = projection.layout
        projected = projection.project_responses(responses)
        response_count = responses.shape[1]
        # Least-squares coefficients (columns, k). Each column has a part in only one of the two.
        between = projection.between.reshape(-1, len(layout.dense_term))
        from_between = self.inverse_gram @ (
            between.T @ projected.between.reshape(-1, response_count)
        )
        from_within = self.inverse_gram @ (projection.other_columns.T @ projected.within)
        effects = from_between + from_within

        squares = np.zeros((len(self.information) + 1, response_count))
        terms = layout.dense_term[1:]
        np.add.at(squares, terms, self.information[terms, None] * effects[1:] ** 2)
        for grouping in layout.nested:
            errors = projected.between - projection.between @ from_between
            np.add.at(squares, grouping.term, np.einsum("gmk,gmk->mk", errors, errors))
        errors = projected.within - projection.other_columns @ from_within
        squares[RESIDUAL] = np.einsum("ck,ck->k", errors, errors) + projected.within_cell_squares
        return StrataStatistics(
            np.where(squares > _ZERO_SQUARES_PER_ROW * self.row_count, squares, 0.0).T, effects.T
        )


def _assign_fixed_terms(
    stratum: Stratum, gram: Array, term: Ints, in_stratum: np.ndarray
) -> Stratum:
    """Partition the terms of the dense columns `in_stratum` into orthogonal terms and blocks."""
    centred = gram - np.outer(gram[0], gram[0]) / gram[0, 0]  # the intercept's prior is flat
    columns = np.flatnonzero(in_stratum & (term != INTERCEPT))
    column_norm = np.sqrt(gram.diagonal()[columns])
    is_correlated = np.abs(centred[np.ix_(columns, columns)]) > _ORTHOGONALITY_TOLERANCE * np.outer(
        column_norm, column_norm
    )
    component_count, component = connected_components(
        is_correlated | (term[columns, None] == term[columns])
    )
    orthogonal_terms = []
    blocks = []
    for component_columns in (
        columns[component == component_index] for component_index in range(component_count)
    ):
        component_gram = centred[np.ix_(component_columns, component_columns)]
        off_identity = np.abs(
            component_gram / gram[component_columns[0], component_columns[0]]
            - np.eye(len(component_columns))
        ).max()
        if off_identity < _ORTHOGONALITY_TOLERANCE:
            orthogonal_terms.append(term[component_columns[0]])
            continue
        values, vectors = np.linalg.eigh(component_gram)
        is_nonzero = values > _ORTHOGONALITY_TOLERANCE * values[-1]
        root = (vectors[:, is_nonzero] * np.sqrt(values[is_nonzero])).T
        blocks.append(
            FixedTermBlock(
                np.unique(term[component_columns]), component_columns, term[component_columns], root
            )
        )
    return stratum._replace(orthogonal_terms=np.array(orthogonal_terms, np.intp), blocks=blocks)


def _compute_stratum_grams(
    projection: Projection, random_term: Ints
) -> tuple[dict[int, Array], dict[int, int]]:
    """Return the part of the dense columns' X'X in each stratum, and each stratum's dimension."""
    layout = projection.layout
    grams = {RESIDUAL: projection.within[0]}
    dimension = {RESIDUAL: len(layout.cell_of_row)}
    for term in np.unique(random_term).tolist():
        rows = projection.between[:, random_term == term].reshape(-1, len(layout.dense_term))
        grams[term] = rows.T @ rows
        dimension[term] = len(rows)
        dimension[RESIDUAL] -= len(rows)
    return grams, dimension
