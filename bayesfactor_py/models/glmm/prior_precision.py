"""The inverse prior covariance of a model's coefficients, at n values of its hyperparameters.

This is the only module that knows which coefficients are independent and which are correlated.
"""

from dataclasses import dataclass

import numpy as np

from bayesfactor_py.models.glmm.parents import Parents
from bayesfactor_py.models.glmm.sparse_model import SparseGlmm
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.elimination import get_diagonal


@dataclass(frozen=True, eq=False)
class GroupPrecision:
    """The precision diag(`diagonal`) + W'W of each group's m coefficients.

    W stays a factor, since its square loses too many digits in float32 if a correlation is near 1.

    Attributes
    ----------
    diagonal : ndarray, shape (m, n)
        1/g for an independent column, and 0 for a correlated one.
    whitening : ndarray, shape (correlated columns, m, n)
        W, the inverse Cholesky factor of the correlated columns' covariance.
    """

    diagonal: Array
    whitening: Array

    def compute_correlated_part(self) -> Array:
        """Return W'W, shape (m, m, n)."""
        return np.asarray(np.einsum("kin,kjn->ijn", self.whitening, self.whitening))

    def add_correlated_part(self, matrices: Array) -> Array:
        """Return `matrices` (m, m, groups, n or 1) plus W'W."""
        if not len(self.whitening):
            return matrices
        return matrices + self.compute_correlated_part()[:, :, None]

    def compute_half_squares(self, values: Array) -> Array:
        """Return half the quadratic form (groups, nodes, n) of `values` (groups, m, nodes, n)."""
        total: Array = np.zeros((), values.dtype)
        if len(self.whitening) < len(self.diagonal):
            total = np.einsum("uisd,uisd,id->usd", values, values, self.diagonal / 2)
        if len(self.whitening):
            whitened = np.einsum("kid,uisd->uksd", self.whitening, values)
            total = total + np.einsum("uksd,uksd->usd", whitened, whitened) / 2
        return total


@dataclass(frozen=True, eq=False)
class PriorPrecision:
    """The precision of all the coefficients.

    Attributes
    ----------
    local : GroupPrecision
    shared_diagonal : ndarray, shape (shared coefficients, n)
        As `GroupPrecision.diagonal`.
    crossed : list
        For each correlated block of crossed terms, its indices (groups, m) among the shared
        parameters, and its precision.
    log_det : ndarray, shape (n,)
        The log determinant of the covariance.
    """

    local: GroupPrecision
    shared_diagonal: Array
    crossed: list[tuple[Ints, GroupPrecision]]
    log_det: Array

    @classmethod
    def from_hyperparameters(cls, model: SparseGlmm, hyperparameters: Array) -> PriorPrecision:
        log_g, block_coordinates, _ = model.split_hyperparameters(hyperparameters)
        count = hyperparameters.shape[1]
        diagonal = np.vstack([np.exp(-log_g), np.zeros(count)])
        log_det = model.coefficient_counts @ log_g
        local_whitening = [np.empty((0, model.m, count))]
        crossed = []
        for block, coordinates in zip(model.blocks, block_coordinates, strict=True):
            factor, _ = block.build_factor(coordinates)
            log_det += 2 * len(block.indices) * np.log(get_diagonal(factor)).sum(axis=0)
            whitening = _invert_factor(factor)
            if model.is_local(block):
                local_whitening.append(np.zeros((block.m, model.m, count)))
                local_whitening[-1][:, block.indices[0]] = whitening
            else:
                precision = GroupPrecision(np.zeros((block.m, count)), whitening)
                crossed.append((block.indices - model.local_count, precision))
        local = GroupPrecision(diagonal[model.g_index[: model.m]], np.concatenate(local_whitening))
        return cls(local, diagonal[model.g_index[model.local_count :]], crossed, log_det)

    def add_to_shared(self, parts: Array, parents: Parents) -> None:
        """Add the shared coefficients' precision to the parents' `parts` (n, P, k, k), in place."""
        indices = np.arange(len(self.shared_diagonal))
        parent, position = parents.find_owners(indices), parents.find_positions(indices)
        parts[:, parent, position, position] += self.shared_diagonal.T
        for indices, precision in self.crossed:
            parent, position = parents.find_owners(indices), parents.find_positions(indices)
            block = precision.compute_correlated_part().T[:, None]
            parts[:, parent[:, :, None], position[:, :, None], position[:, None]] += block

    def multiply_shared(self, paired: Array) -> Array:
        """Return the precision times the shared parameters `paired` (q, 2, n)."""
        product = np.zeros_like(paired)
        count = len(self.shared_diagonal)
        product[:count] = paired[:count] * self.shared_diagonal[:, None]
        for indices, precision in self.crossed:
            whitened = np.einsum("kin,uijn->ukjn", precision.whitening, paired[indices])
            product[indices] = np.einsum("kin,ukjn->uijn", precision.whitening, whitened)
        return product


def _invert_factor(factor: Array) -> Array:
    """Invert lower triangular matrices (m, m, n) by forward substitution."""
    inverse = np.zeros_like(factor)
    for row in range(len(factor)):
        inverse[row] = -np.einsum("kn,kjn->jn", factor[row, :row], inverse[:row])
        inverse[row, row] = 1
        inverse[row] /= factor[row, row]
    return inverse
