"""Evaluate many models at the same points, by eliminating their shared terms once.

At one point of g, a model's elimination continues that of the model without its last term. So the
models form a tree, and each costs only the elimination of one term from the few columns that its
descendants still need. In a large table, that is about 1/50 of the cost of a full elimination.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesfactor_py.models.linear.likelihood import LinearLikelihood, SchurComplement
from bayesfactor_py.numerics.arrays import Array, Ints, Mask


class _EliminationStep(NamedTuple):
    """Select `rows` of the matrix at `depth` and eliminate `columns`, which completes `models`.

    Only the root's matrix has a valid upper triangle, so all later `rows` are in ascending order.
    """

    depth: int
    terms: list[int]
    columns: Ints
    rows: Ints
    models: list[int]


@dataclass(frozen=True, eq=False)
class EliminationTree:
    """The steps that eliminate each model's dense terms, depth first."""

    likelihood: LinearLikelihood
    steps: list[_EliminationStep]
    model_count: int

    @classmethod
    def from_models(
        cls, likelihood: LinearLikelihood, include: Mask, columns: Ints
    ) -> EliminationTree:
        """Build the tree for models (m, terms) with the same covariates, over dense `columns`.

        Terms that most models have come first. So the covariates, whose prior couples them, are all
        in the first step.
        """
        term_of_column = likelihood.dense_term[columns]
        order = [
            t
            for t in np.argsort(-include.sum(axis=0), kind="stable").tolist()
            if t in term_of_column
        ]
        term_columns = [np.flatnonzero(term_of_column == term).tolist() for term in order]
        paths = [np.flatnonzero(row).tolist() for row in include[:, order]]
        response_column = len(columns)
        steps = []

        def build_subtree(
            models: list[int], depth: int, eliminated_count: int, available_columns: list[int]
        ) -> None:
            """Append the steps for `models`, which share their first `eliminated_count` terms."""
            first_path = paths[models[0]]
            prefix_length = eliminated_count
            while prefix_length < len(first_path) and all(
                paths[model][prefix_length : prefix_length + 1] == [first_path[prefix_length]]
                for model in models
            ):
                prefix_length += 1
            eliminated_columns = [
                column
                for rank in first_path[eliminated_count:prefix_length]
                for column in term_columns[rank]
            ]
            remaining_ranks = {rank for model in models for rank in paths[model][prefix_length:]}
            kept_columns = [
                column for rank in sorted(remaining_ranks) for column in term_columns[rank]
            ] + [response_column]
            step = _EliminationStep(
                depth=depth,
                terms=[order[rank] for rank in first_path[eliminated_count:prefix_length]],
                columns=columns[eliminated_columns],
                rows=np.array(
                    [
                        available_columns.index(column)
                        for column in eliminated_columns + kept_columns
                    ]
                ),
                models=[model for model in models if len(paths[model]) == prefix_length],
            )
            steps.append(step)
            branches: dict[int, list[int]] = {}
            for model in models:
                if len(paths[model]) > prefix_length:
                    branches.setdefault(paths[model][prefix_length], []).append(model)
            for branch in branches.values():
                build_subtree(branch, depth + 1, prefix_length, kept_columns)

        build_subtree(list(range(len(include))), 0, 0, list(range(response_column + 1)))
        return cls(likelihood, steps, len(include))

    def compute_log_bf(
        self, complement: SchurComplement, log_g: Array, log_offsets: Array
    ) -> Array:
        """Compute log B (models, n) plus `log_offsets` (terms, n) for each model's dense terms."""
        likelihood = self.likelihood
        path = [(complement.matrix, -complement.log_det / 2)]
        log_bf = np.empty((self.model_count, len(complement.log_det)))
        for step in self.steps:
            del path[step.depth + 1 :]
            matrix, partial_log_bf = path[-1]
            matrix = matrix[step.rows[:, None], step.rows]
            matrix, log_det = likelihood.marginalize_dense_columns(matrix, step.columns, log_g)
            partial_log_bf = partial_log_bf + log_offsets[step.terms].sum(axis=0) - log_det / 2
            path.append((matrix, partial_log_bf))
            if step.models:
                log_bf[step.models] = partial_log_bf + likelihood.compute_residual_term(
                    np.maximum(matrix[-1, -1], 1e-300)
                )
        return log_bf
