"""One generalised linear mixed model, as sparse matrices over its parameters.

    y ~ family(η, α),      η = Σ Xₜθₜ,      θₜ ~ N(0, s²·gₜ·I)

with s the family's `scale`, except for the blocks of `CorrelatedTerms`. The parameters come in
three parts, in this order:

- *local*: m coefficients for each of the U units of the largest random factor;
- *crossed*: the coefficients of the other random terms, in order of their `Parents`;
- *dense*: the fixed coefficients, and then the family's parameters α.

The last two are the q *shared* parameters. Given those, the units are independent.

The *hyperparameters* are the log g of each independent term, then the coordinates of each
block, then those of any `LatentScales`.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesfactor_py.models.families.generalised import GeneralisedFamily, Observations
from bayesfactor_py.models.families.scaled_ordinal import ScaledOrdinal
from bayesfactor_py.models.glmm.correlated_terms import CorrelatedTerms
from bayesfactor_py.models.glmm.latent_scales import LatentScales
from bayesfactor_py.models.glmm.parents import Parents
from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.codes import find_representatives, is_nested
from bayesfactor_py.numerics.memory import require_memory
from bayesfactor_py.numerics.polytope import Polytope

_FLOATS_PER_PRODUCT = 5  # peak memory per pair of entries in a form, while the matrix is built
_PRECISION_COPIES = 8  # allowance for the temporary arrays of one factorisation


class TermBlock(NamedTuple):
    """A term's columns (rows, width), and the group of each row. A fixed term has one group."""

    columns: Array
    group: Ints
    group_count: int
    g_index: int  # the index of the term's g, or g_count if the term is correlated
    block_index: int | None = None  # the index of the term's `CorrelatedTerms`

    @property
    def width(self) -> int:
        return self.columns.shape[1]


class SparseLinearMap(NamedTuple):
    """Linear forms of the parameters, each with at most k non-zero coefficients."""

    parameter_index: Ints  # (forms, k): the m local parameters first
    value: Array  # (forms, k)


@dataclass(frozen=True, eq=False)
class SparseGlmm:
    """A family's observations, and its linear forms as functions of all the parameters.

    Attributes
    ----------
    linear_map : SparseLinearMap
        The family's `LinearForms`, of which the last `positive_count` must be positive.
    unit : ndarray, shape (observations,)
        The index of each observation's unit.
    term_indices : list of ndarray, shape (groups, width)
        The parameter indices of each local, crossed and fixed term, in that order.
    g_index : ndarray, shape (coefficients,)
        The index of each coefficient's g, or g_count if it is in one of `blocks`. The random terms'
        g's come first.
    log_scale : ndarray, shape (g_count,)
        The log prior scale of each g, on the link scale.
    blocks : list of CorrelatedTerms
    scales : LatentScales or None
    constraints : Polytope or None
        A region of the dense parameters, outside which the prior density is 0.
    stretch_pivot : float or None
        If set, the proposal's sites are for a link whose variance grows with the first g, and is
        the true one where log g has this value. The proposal then scales with that g's root.
    """

    family: GeneralisedFamily
    observations: Observations
    linear_map: SparseLinearMap
    positive_count: int
    unit: Ints
    unit_count: int
    m: int
    family_parameter_count: int
    crossed_count: int
    parents: Parents
    term_indices: list[Ints]
    g_index: Ints
    log_scale: Array
    blocks: list[CorrelatedTerms]
    scales: LatentScales | None
    constraints: Polytope | None = None
    stretch_pivot: float | None = None

    @classmethod
    def from_blocks(
        cls,
        family: GeneralisedFamily,
        observations: Observations,
        log_scale: Array,
        *,
        local: list[TermBlock],
        crossed: list[TermBlock],
        fixed: list[TermBlock],
        block_log_scales: list[Array],
        row_class: Ints,
    ) -> SparseGlmm:
        """Build from `observations` in canonical order, whose rows index the blocks.

        `block_log_scales` has each `CorrelatedTerms.log_scale`, and `row_class` each row's variance
        class.
        """
        row = observations.row
        terms = local + crossed + fixed
        unit = local[0].group[row] if local else np.zeros(len(row), np.intp)
        unit_count = local[0].group_count if local else 1
        unit_parent = _find_unit_parents(local, crossed)
        has_parents = unit_parent.any()
        crossed_runs = [crossed] if has_parents else [[term] for term in crossed]
        term_indices = _assign_indices([local, *crossed_runs, *([term] for term in fixed)])
        g_index = np.empty(sum(indices.size for indices in term_indices), np.intp)
        for term, indices in zip(terms, term_indices, strict=True):
            g_index[indices] = term.g_index

        forms = family.build_forms(observations)
        design = np.hstack([np.empty((len(row), 0)), *(term.columns[row] for term in terms)])
        index = [idx[term.group[row]] for term, idx in zip(terms, term_indices, strict=True)]
        parameter_index = [
            np.hstack([np.empty((len(row), 0), np.intp), *index])[forms.observation],
            len(g_index) + forms.parameter,
        ]
        value = [
            forms.predictor_weight[:, None] * design[forms.observation],
            forms.parameter_weight,
        ]
        family_parameter_count = int(forms.parameter.max()) + 1
        crossed_count = sum(term.group_count * term.width for term in crossed)
        dense_count = sum(term.width for term in fixed) + family_parameter_count
        return cls(
            family=family,
            observations=observations,
            linear_map=SparseLinearMap(np.hstack(parameter_index), np.hstack(value)),
            positive_count=forms.positive_count,
            unit=unit,
            unit_count=unit_count,
            m=sum(term.width for term in local),
            family_parameter_count=family_parameter_count,
            crossed_count=crossed_count,
            parents=Parents.from_counts(unit_parent, crossed_count, dense_count),
            term_indices=term_indices,
            g_index=g_index,
            log_scale=log_scale,
            blocks=_build_correlated_blocks(terms, term_indices, block_log_scales),
            scales=_build_scales(family, observations, row_class[row], forms.observation),
        )

    # Sizes

    @property
    def q(self) -> int:
        return len(self.g_index) - self.local_count + self.family_parameter_count

    @property
    def dense_count(self) -> int:
        return self.q - self.crossed_count

    @property
    def local_count(self) -> int:
        return self.unit_count * self.m

    @property
    def observation_count(self) -> int:
        return len(self.unit)

    @cached_property
    def coefficient_counts(self) -> Ints:
        """The number of coefficients under each g."""
        return np.bincount(self.g_index, minlength=self.g_count)[: self.g_count]

    def sum_by_g(self, values: Array) -> Array:
        """Sum `values` (parameters,) over the coefficients under each g."""
        sums = np.bincount(self.g_index, values[: len(self.g_index)], self.g_count)
        return sums[: self.g_count].astype(float)

    def is_local(self, block: CorrelatedTerms) -> bool:
        return bool(block.indices[0, 0] < self.local_count)

    # Hyperparameters

    @property
    def g_count(self) -> int:
        return len(self.log_scale)

    @cached_property
    def random_g_count(self) -> int:
        random_g_index = self.g_index[: self.local_count + self.crossed_count]
        return len(np.unique(random_g_index[random_g_index < self.g_count]))

    @property
    def prior_mode(self) -> Array:
        """The hyperparameters at which their prior density is largest."""
        parts = [2 * self.log_scale, *(block.prior_mode for block in self.blocks)]
        return np.concatenate([*parts, self.scales.prior_mode] if self.scales else parts)

    @property
    def common_hyperparameters(self) -> Ints:
        """Indices of all but the fixed terms' g's, in any model with these random terms."""
        return np.asarray(np.r_[: self.random_g_count, self.g_count - len(self.prior_mode) : 0])

    @property
    def is_log_variance(self) -> Mask:
        """Whether each hyperparameter is the log variance of some coefficients."""
        by_block = [np.arange(block.dimension) < block.m for block in self.blocks]
        mask = np.concatenate([np.ones(self.g_count, bool), *by_block])
        return np.pad(mask, (0, len(self.prior_mode) - len(mask)))

    def split_hyperparameters(self, values: Array) -> tuple[Array, list[Array], Array]:
        """Split the rows of `values` into those of log g, of each block, and of the scales."""
        ends = np.cumsum([self.g_count, *(block.dimension for block in self.blocks)])
        by_block = [values[start:stop] for start, stop in pairwise(ends)]
        return values[: self.g_count], by_block, values[ends[-1] :]

    def compute_class_multipliers(self, hyperparameters: Array) -> Array:
        """Return `LatentScales.compute_multipliers`, or one row of 1 if there are no scales."""
        if self.scales is None:
            return np.ones((1, hyperparameters.shape[1]))
        return self.scales.compute_multipliers(hyperparameters[-self.scales.dimension :])

    @cached_property
    def form_class(self) -> Ints:
        """Each linear form's row of `compute_class_multipliers`."""
        if self.scales is None:
            return np.zeros(len(self.linear_map.value), np.intp)
        return self.scales.form_class

    def standardise_forms(self, values: Array, hyperparameters: Array) -> Array:
        """Divide the first linear forms' `values` (forms, n or 1) by their latent scales."""
        if self.stretch_pivot is not None:
            log_noise = 2 * np.log(self.family.scale)
            change = np.logaddexp(hyperparameters[0], log_noise)
            change -= np.logaddexp(self.stretch_pivot, log_noise)
            is_observed = np.arange(len(values))[:, None] < self.observation_count
            values = values * np.where(is_observed, np.exp(-change / 2), 1)
        if self.scales is None:
            return values
        multipliers = self.compute_class_multipliers(hyperparameters)
        return values * multipliers[self.form_class[: len(values)]]

    # Matrices

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The matrix A that maps the parameters to the linear forms."""
        return _build_csr_matrix(*self.linear_map, self.local_count + self.q)

    @cached_property
    def local_design(self) -> sparse.csr_array:
        """The matrix that maps the local parameters to their part of each observation's t."""
        return self.matrix[: self.observation_count, : self.local_count]

    @cached_property
    def shared_design(self) -> sparse.csr_array:
        return self.matrix[: self.observation_count, self.local_count :]

    @cached_property
    def outer_products(self) -> sparse.csr_array:
        """The outer product of each linear form's coefficients, flattened to one row.

        A row holds the local rows (U, m, m + k), whose columns are the unit's local parameters and
        its parent's k shared ones, and then each parent's shared block (P, k, k). Other entries are
        zero or follow by symmetry.
        """
        index, value = self.linear_map
        m, k = self.m, self.parents.width
        local_rows_size = self.local_count * (m + k)
        size = local_rows_size + self.parents.count * k * k
        require_memory(
            _FLOATS_PER_PRODUCT * index.size * index.shape[1] + _PRECISION_COPIES * size,
            f"A model with {self.observation_count:,} distinct rows and {self.q:,} crossed or "
            "fixed effects",
            "Leave out some slopes, or round the covariates so that rows coincide.",
        )
        shared = self.parents.find_positions(index[:, m:] - self.local_count)
        parent = self.parents.unit_parent[index[:, :1] // m] if m else 0
        column_index = np.hstack([np.broadcast_to(np.arange(m), (len(index), m)), m + shared])
        local_rows_index = index[:, :m, None] * (m + k) + column_index[:, None]
        shared_index = local_rows_size + (parent * k + shared)[:, :, None] * k + shared[:, None]
        values = [value[:, :m, None] * value[:, None], value[:, m:, None] * value[:, None, m:]]
        return _build_csr_matrix(
            np.hstack([part.reshape(len(index), -1) for part in (local_rows_index, shared_index)]),
            np.hstack([part.reshape(len(index), -1) for part in values]),
            size,
        )

    # Constraints and null model

    def compute_slack(self, parameters: Array) -> Array:
        """Return each constraint's slack at `parameters` (..., n), whose last rows are dense."""
        if self.constraints is None:
            return np.empty((0, parameters.shape[1]))
        dense = parameters[-self.dense_count :]
        return np.asarray(self.constraints.matrix @ dense - self.constraints.bounds[:, None])

    @cached_property
    def log_null_evidence(self) -> float:
        """The log marginal likelihood of the model with no terms and no `scales`."""
        return self.family.compute_null_evidence(self.observations)


def _find_unit_parents(local: list[TermBlock], crossed: list[TermBlock]) -> Ints:
    """Return each unit's parent, which is 0 unless one grouping has all the `crossed` terms."""
    if not local:
        return np.zeros(1, np.intp)
    unit, unit_count = local[0].group, local[0].group_count
    has_one_grouping = crossed and all(np.array_equal(t.group, crossed[0].group) for t in crossed)
    if has_one_grouping and is_nested(unit, crossed[0].group):
        return crossed[0].group[find_representatives(unit, unit_count)]
    return np.zeros(unit_count, np.intp)


def _assign_indices(runs: list[list[TermBlock]]) -> list[Ints]:
    """Number the coefficients of each run of terms, which share their groups, group by group."""
    term_indices: list[Ints] = []
    start = 0
    for terms in filter(None, runs):
        widths = [term.width for term in terms]
        indices = start + np.arange(terms[0].group_count * sum(widths)).reshape(-1, sum(widths))
        term_indices += np.split(indices, np.cumsum(widths[:-1], dtype=int), axis=1)
        start += indices.size
    return term_indices


def _build_correlated_blocks(
    terms: list[TermBlock], term_indices: list[Ints], log_scales: list[Array]
) -> list[CorrelatedTerms]:
    """Find the parameter indices of the terms that have each `block_index`."""
    blocks = []
    for block_index, log_scale in enumerate(log_scales):
        pairs = zip(terms, term_indices, strict=True)
        members = [part for term, part in pairs if term.block_index == block_index]
        column_term = np.repeat(np.arange(len(members)), [part.shape[1] for part in members])
        blocks.append(CorrelatedTerms(np.hstack(members), column_term, log_scale))
    return blocks


def _build_scales(
    family: GeneralisedFamily, observations: Observations, classes: Ints, form_observation: Ints
) -> LatentScales | None:
    """Return the scales of the observations' `classes`, if `family` has any."""
    if not isinstance(family, ScaledOrdinal):
        return None
    row_counts = np.bincount(classes, observations.frequency)
    form_class = classes[form_observation]
    form_class[-family.prior_form_count :] = len(row_counts)
    return LatentScales(form_class, row_counts / row_counts.sum())


def _build_csr_matrix(index: Ints, value: Array, width: int) -> sparse.csr_array:
    """Build a matrix with `width` columns, whose row i has `value[i]` at columns `index[i]`."""
    row_starts = np.arange(len(index) + 1) * index.shape[1]
    parts = (value.ravel(), index.ravel(), row_starts)
    matrix = sparse.csr_array(parts, shape=(len(index), width), copy=True)
    matrix.eliminate_zeros()
    return matrix
