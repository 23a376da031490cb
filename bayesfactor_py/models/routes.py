"""The integrators that can compute the evidence of a model made of terms."""

from enum import IntFlag, auto


class Route(IntFlag):
    """Flags that `Evidence.route` records. docs/architecture.md says which design takes which."""

    REGRESSION = auto()
    """Quadrature over one g, from R² alone."""
    STRATA = auto()
    """Nested quadrature over the variances of the error strata."""
    QUADRATURE = auto()
    """Quadrature over one g, with the general likelihood."""
    COMMON_RANDOM_NUMBERS = auto()
    """Importance sampling of a cluster of similar models at the same points."""
    IMPORTANCE = auto()
    """Importance sampling with a proposal for each model. It is valid for every linear model."""
    SURROGATE = auto()
    """With either of the last two: a tabulated likelihood as the control variate."""
    POOLED_RESPONSES = auto()
    """Importance sampling of many responses at the same points."""
    LAPLACE = auto()
    """Laplace's approximation, for `method="laplace"`."""
    PRIOR_SAMPLING = auto()
    """Monte Carlo from the prior, for `method="simple"`."""
    GLMM = auto()
    """Nested importance sampling. It is valid for every model of a family other than the normal."""
    FIXED_EFFECTS = auto()
    """For those families: importance sampling of a batch of models that have no random terms."""
