"""Whitening matrices of Gram matrices that may be singular."""

import numpy as np

from bayesfactor_py.numerics.arrays import Array

RANK_TOLERANCE = 1e-10  # a smaller relative eigenvalue of a Gram matrix is rounding error


def compute_whitening(
    grams: Array, min_eigenvalue: float | None = None, *, symmetric: bool = False
) -> Array:
    """Return W (..., m, m) such that W·W' is the pseudo-inverse of each of `grams` (..., m, m).

    Eigenvalues up to `min_eigenvalue` count as 0; the default is `RANK_TOLERANCE` times a matrix's
    largest. W has a zero column for each of them, unless `symmetric` selects the symmetric root.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(grams)
    threshold = RANK_TOLERANCE * eigenvalues[..., -1:] if min_eigenvalue is None else min_eigenvalue
    roots = np.sqrt(np.where(eigenvalues > threshold, eigenvalues, np.inf))
    whitening = eigenvectors / roots[..., None, :]
    return np.asarray(whitening @ eigenvectors.mT if symmetric else whitening)
