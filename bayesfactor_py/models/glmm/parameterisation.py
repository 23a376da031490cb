"""Map a model's terms to a `SparseGlmm`, and its parameters back to the terms."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesfactor_py.design.collinearity import factorise_covariate_terms
from bayesfactor_py.models.families.generalised import GeneralisedFamily, Observations
from bayesfactor_py.models.glmm.distinct_rows import find_distinct_rows
from bayesfactor_py.models.glmm.sparse_model import SparseGlmm, TermBlock
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class TermParameterisation:
    """A `SparseGlmm` that is invariant to row order, aggregation and response coding.

    Attributes
    ----------
    random_terms : list of int
        The term of each of the first `model.term_indices`.
    fixed_widths : dict
        The number of columns of each fixed term, in the order of `model`.
    g_terms : list of int
        A term that has each g.
    g_index : dict
        The index of each independent term's g.
    block_terms : list
        The terms of each of `model.blocks`, in the order of its columns.
    class_labels : list of str
        The label of each variance class.
    fixed_transform : ndarray, shape (fixed columns, fixed columns)
        Maps the fixed coefficients of `model`, whose covariates are whitened, to the terms'.
    centre : ndarray, shape (fixed columns,)
        The mean that was subtracted from each fixed column.
    sign : int
        −1 if the family recoded the response so that η is negated.
    """

    model: SparseGlmm
    random_terms: list[int]
    fixed_widths: dict[int, int]
    g_terms: list[int]
    g_index: dict[int, int]
    block_terms: list[list[int]]
    class_labels: list[str]
    fixed_transform: Array
    centre: Array
    sign: int

    @classmethod
    def from_analysis(
        cls, analysis: TermAnalysis, index: int, family: GeneralisedFamily, by_cell: Observations
    ) -> TermParameterisation:
        """Build model `index` of `analysis`, whose cells are the rows of `by_cell`."""
        cells = analysis.cells
        terms = analysis.terms
        term_indices = sorted(
            analysis.get_term_indices(index), key=lambda t: (len(terms[t]), sorted(terms[t]))
        )
        cell, by_row = find_distinct_rows(analysis, term_indices, by_cell)
        observations, sign = family.canonicalise_observations(by_row)

        slopes = [term for term in term_indices if analysis.scales.shares_g[term]]
        block_terms = _find_block_terms(analysis, term_indices)
        block_index = {term: i for i, members in enumerate(block_terms) for term in members}
        independent = [term for term in term_indices if term not in block_index]
        g_terms = [term for term in independent if term not in slopes[1:]]
        g_terms.sort(key=analysis.is_random, reverse=True)
        g_index = {
            term: g_terms.index(slopes[0] if term in slopes else term) for term in independent
        }
        groupings = {
            term: tuple(sorted(cells.random.intersection(terms[term]))) for term in term_indices
        }
        blocks = {}
        for term in term_indices:
            group, group_count = cells.get_group_codes(groupings[term])
            within = [name for name in terms[term] if name not in groupings[term]]
            columns = cells.build_columns(within, groupings[term])
            blocks[term] = TermBlock(
                columns[cell],
                group[cell],
                group_count,
                g_index.get(term, len(g_terms)),
                block_index.get(term),
            )

        def count_coefficients(grouping: tuple[str, ...]) -> int:
            return sum(
                blocks[t].group_count * blocks[t].width
                for t in term_indices
                if groupings[t] == grouping
            )

        largest_grouping = max(
            filter(None, groupings.values()), key=count_coefficients, default=None
        )
        local = [term for term in term_indices if groupings[term] == largest_grouping]
        crossed = [
            term for term in term_indices if groupings[term] and groupings[term] != largest_grouping
        ]
        factors = [term for term in term_indices if not groupings[term] and term not in slopes]
        column_term = np.repeat(factors, [blocks[term].width for term in factors]).astype(np.intp)
        fixed_transform = analysis.prior_transform.build_matrix(column_term, column_term)
        columns = np.hstack([np.empty((len(cell), 0)), *(blocks[t].columns for t in factors)])
        shaped = columns @ fixed_transform if analysis.prior_transform.blocks else columns
        fixed = [blocks[term]._replace(columns=shaped[:, column_term == term]) for term in factors]
        centre = np.zeros(len(column_term))
        if slopes:
            columns = np.hstack([blocks[term].columns for term in slopes])
            means = np.average(columns, axis=0, weights=np.bincount(by_row.row, by_row.frequency))
            whitening = _compute_whitening(analysis, slopes)
            fixed.append(blocks[slopes[0]]._replace(columns=(columns - means) @ whitening))
            centre = np.r_[centre, means]
            fixed_transform = linalg.block_diag(fixed_transform, whitening)

        log_scale = np.log(family.scale * analysis.scales.in_row_units)
        classes = analysis.variance_classes
        model = SparseGlmm.from_blocks(
            family,
            observations,
            log_scale[g_terms],
            local=[blocks[term] for term in local],
            crossed=[blocks[term] for term in crossed],
            fixed=fixed,
            block_log_scales=[log_scale[members] for members in block_terms],
            row_class=classes.codes[cell],
        )
        return cls(
            model=model,
            random_terms=local + crossed,
            fixed_widths={term: blocks[term].width for term in factors + slopes},
            g_terms=g_terms,
            g_index=g_index,
            block_terms=block_terms,
            class_labels=classes.labels,
            fixed_transform=fixed_transform,
            centre=centre,
            sign=sign,
        )

    def map_constraints_to_dense(self, terms: list[int], matrix: Array) -> Array:
        """Convert `matrix` from the standardised coefficients of `terms` to the dense ones."""
        rows = _split_by_term(self.fixed_transform, self.fixed_widths)
        fixed_matrix = matrix @ np.vstack([rows[term][0] for term in terms])
        padded = np.pad(fixed_matrix, [(0, 0), (0, self.model.family_parameter_count)])
        return self.sign * padded / self.model.family.scale

    def build_term_draws(
        self, shared: Array, hyperparameters: Array, local: Array | None
    ) -> TermDraws:
        """Convert draws (..., n) of `model`, with the random effects unless `local` is None."""
        model = self.model
        crossed, fixed, _ = np.split(
            self.sign * shared, [model.crossed_count, -model.family_parameter_count]
        )
        fixed = self.fixed_transform @ fixed
        intercept, family_parameters = model.family.name_parameters(
            shared[-model.family_parameter_count :], self.sign
        )
        coefficients = _split_by_term(fixed, self.fixed_widths)
        g: dict[int, Array] = {}
        covariances: dict[tuple[int, ...], Array] = {}
        if local is not None:
            random = np.vstack([self.sign * local, crossed])
            for term, indices in zip(self.random_terms, model.term_indices, strict=False):
                coefficients[term] = random[indices]
            g, covariances = self._convert_variances(hyperparameters)
        if model.scales is not None:
            scales = 1 / model.compute_class_multipliers(hyperparameters)[:-1]
            covariances[()] = scales[:, None, None] ** 2
            names = [f"scale_{label}" for label in self.class_labels]
            family_parameters |= dict(zip(names, scales, strict=True))
        return TermDraws(
            intercept=intercept - self.centre @ fixed,
            sigma=np.full(shared.shape[1], model.family.scale),
            coefficients=coefficients,
            g=g,
            parameters=family_parameters,
            covariances=covariances,
        )

    def _convert_variances(
        self, hyperparameters: Array
    ) -> tuple[dict[int, Array], dict[tuple[int, ...], Array]]:
        """Return each term's g and each block's covariance, as `TermDraws` has them."""
        model = self.model
        unit = model.family.scale**2
        log_g, block_coordinates, _ = model.split_hyperparameters(hyperparameters)
        g = {term: np.exp(log_g[g_index]) / unit for term, g_index in self.g_index.items()}
        covariances = {}
        for block, terms, coordinates in zip(
            model.blocks, self.block_terms, block_coordinates, strict=True
        ):
            g |= dict(zip(terms, np.exp(block.pool_columns(coordinates)[0]) / unit, strict=True))
            order = np.array(terms)[block.column_term].argsort(kind="stable")
            factor = block.build_factor(coordinates)[0][order]
            covariance = np.einsum("ikn,jkn->ijn", factor, factor) / unit
            covariances[tuple(sorted(terms))] = covariance[None]
        return g, covariances


def _find_block_terms(analysis: TermAnalysis, term_indices: list[int]) -> list[list[int]]:
    """Return the members of each correlated block among `term_indices`, all in that order."""
    blocks = [set(map(frozenset, block)) for block in analysis.covariance.correlated_terms]
    members = [
        [term for term in term_indices if frozenset(analysis.terms[term]) in block]
        for block in blocks
    ]
    return sorted(filter(None, members), key=lambda terms: term_indices.index(terms[0]))


def _compute_whitening(analysis: TermAnalysis, slopes: list[int]) -> Array:
    """Return W such that the covariates' columns times W have identity covariance."""
    r_factor = factorise_covariate_terms(analysis.cells, [analysis.terms[term] for term in slopes])
    _, singular_values, right_vectors = np.linalg.svd(r_factor)
    return np.asarray(right_vectors.T / singular_values @ right_vectors)


def _split_by_term(values: Array, widths: dict[int, int]) -> dict[int, Array]:
    """Split the rows of `values` into one array (1, columns, n) per term."""
    parts = np.split(values[None], np.cumsum(list(widths.values()), dtype=int), axis=1)
    return dict(zip(widths, parts, strict=False))
