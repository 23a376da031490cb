"""The cost model: every estimate of running time that selects a route or sizes a task.

The figures are constants, tuned on the benchmarks. None is measured at run time and none depends
on the number of cores, so a result is the same on every machine.
"""

import numpy as np

from bayesfactor_py.models.integration_options import DEFAULT_TOLERANCE
from bayesfactor_py.models.linear.layout import Layout
from bayesfactor_py.models.linear.likelihood import LinearLikelihood
from bayesfactor_py.numerics.elimination import MIN_LAPACK_COLUMNS

# One evaluation of the likelihood
_NANOSECONDS_PER_COLUMN = 30  # numpy's overhead in each step of a dense factorisation
_NUMPY_CUBE_PER_NANOSECOND = 15  # s columns take s³ / this to factorise in numpy's loops
_LAPACK_CUBE_PER_NANOSECOND = 60  # and s³ / this in LAPACK
_PATTERN_OVERHEAD = 4  # nanoseconds, in addition to the m³ of inverting a pattern's M
_PRODUCTS_PER_NANOSECOND = 30  # multiply-adds in one large matrix product
_NANOSECONDS_PER_ENTRY = 3  # to move an entry of a parent's matrix

# Quadrature over a block of non-orthogonal terms, against sampling
_SAMPLING_NANOSECONDS = 4e7  # for one model
_REFERENCE_TOLERANCE = 3e-4  # below it, the cost of sampling grows much faster than that of a grid
_MAX_GRID_NODES = 1e6  # limited by memory
_RANDOM_STRATUM_POINTS = 600  # values of v and σ² at which a grid is summed, allowing for pruning
_RESIDUAL_STRATUM_POINTS = 30  # values of σ² alone
_NANOSECONDS_PER_SUMMAND = 3

# Posterior draws
_NANOSECONDS_PER_DRAW = 1e4  # a more expensive factorisation is reused for several draws
_NANOSECONDS_PER_FIXED_DRAW = 2e3  # a draw without the groupings' coefficients costs far less
_MIN_POINTS = 256  # of g, at any cost: the standard error of its mean is then 1/16 of its SD
_MAX_DRAWS_PER_POINT = 256  # so that a longer run still gets more points

# Tasks
STRATA_MODELS_PER_TASK = 8192  # these share nearly all their work, so only memory limits them
_NANOSECONDS_PER_TASK = 6e7  # long compared with sending a task to a worker
_TYPICAL_POINTS = 1500  # for one model at the default tolerance, including its mode search
_TYPICAL_COVARIANCE_POINTS = 10_000  # the same, with the further axes of a covariance structure
_TYPICAL_REPEAT = 4  # points that share the groupings' part of the work
_MAX_MODELS_PER_TASK = 48  # each model pays for the columns of all the others

# The cap on one model's points
_NANOSECONDS_PER_MODEL = 5e9
_MIN_POINT_CAP = 2**16
_MAX_POINT_CAP = 2**22
_MAX_CAP_FACTOR = 8  # for a tolerance below the default
_MAX_LOG2_REPEAT = 3  # sharing the groupings' g further adds more variance than it saves time

# A cluster of models, against a proposal for each. Those are tuned and sampled in batches.
_NANOSECONDS_PER_CLUSTER = 1.2e7  # Python's overhead in the searches and the elimination tree
_NANOSECONDS_PER_SEPARATE_MODEL = 2e6
_SEPARATE_POINTS = 4096  # at the default tolerance
_CLUSTER_POINTS = 1024  # fewer, since the dense terms' g's are nearly integrated out
_SEARCH_POINTS = 300  # for a mode and the slices through it

# The surrogate
MAX_SURROGATE_COLUMNS = 100  # with more, the dense columns cost more than the groupings
_MIN_SURROGATE_NANOSECONDS = 2e4  # per point, from which refining the table repays its cost

# Pooled responses. Beyond any of these limits, a fit for each response is faster.
MIN_POOLED_RESPONSES = 8
_MAX_POOLED_SIZE = (5, 1)  # terms, and columns of each group
_MAX_POOLED_SIZE_IF_LOOSE = (10, 6)
_LOOSE_TOLERANCE = 0.01
_MAX_POOLED_COLUMNS = 20


def count_models_per_task(likelihood: LinearLikelihood) -> int:
    """Return how many separately sampled models make one task."""
    model_nanoseconds = _TYPICAL_POINTS * _estimate_point_cost(likelihood, _TYPICAL_REPEAT)
    if len(likelihood.grouped.covariance_rows):
        model_nanoseconds = _TYPICAL_COVARIANCE_POINTS * _estimate_point_cost(likelihood, 1)
    return int(np.clip(_NANOSECONDS_PER_TASK / model_nanoseconds, 1, _MAX_MODELS_PER_TASK))


def choose_repeat(likelihood: LinearLikelihood) -> int:
    """Return how many points share the groupings' g's: more, the costlier the groupings are."""
    if len(likelihood.grouped.covariance_rows):  # nearly all the variance is along those axes
        return 1
    cost_ratio = _estimate_point_cost(likelihood, 1) / (2 * _estimate_dense_cost(likelihood))
    return 2 ** int(np.clip(np.log2(cost_ratio), 0, _MAX_LOG2_REPEAT))


def compute_max_points(likelihood: LinearLikelihood, tolerance: float) -> int:
    """Return the cap on one model's evaluations of the exact likelihood."""
    point_nanoseconds = _estimate_point_cost(likelihood, choose_repeat(likelihood))
    cap = np.clip(_NANOSECONDS_PER_MODEL / point_nanoseconds, _MIN_POINT_CAP, _MAX_POINT_CAP)
    return int(cap * np.clip(DEFAULT_TOLERANCE / tolerance, 1, _MAX_CAP_FACTOR))


def is_surrogate_worthwhile(likelihood: LinearLikelihood) -> bool:
    """Return whether eliminating the groupings costs enough to tabulate it."""
    return _estimate_grouping_cost(likelihood) > _MIN_SURROGATE_NANOSECONDS


def compute_min_cluster_size(likelihood: LinearLikelihood, tolerance: float) -> float:
    """Return the number of models from which common points are faster than a proposal for each."""
    share = DEFAULT_TOLERANCE / tolerance  # a Sobol sample's error falls about as 1 / points
    cluster = (_SEARCH_POINTS + share * _CLUSTER_POINTS) * _estimate_point_cost(likelihood, 1)
    separate = _SEARCH_POINTS + share * _SEPARATE_POINTS
    separate *= _estimate_point_cost(likelihood, choose_repeat(likelihood))
    return (_NANOSECONDS_PER_CLUSTER + cluster) / (_NANOSECONDS_PER_SEPARATE_MODEL + separate)


def is_pooling_worthwhile(layout: Layout, tolerance: float) -> bool:
    """Return whether a design has so few g's that one proposal can serve most responses."""
    if layout.is_covariate.all():  # regressions have their own quadrature
        return False
    groupings = [*layout.nested, *layout.crossed]
    if len(groupings) > 1 or any(grouping.sums_to_zero for grouping in groupings):
        return False
    is_loose = tolerance >= _LOOSE_TOLERANCE
    max_terms, max_group_columns = _MAX_POOLED_SIZE_IF_LOOSE if is_loose else _MAX_POOLED_SIZE
    return (
        len(layout.labels) <= max_terms
        and len(layout.dense_term) <= _MAX_POOLED_COLUMNS
        and sum(len(grouping.term) for grouping in groupings) <= max_group_columns
    )


def choose_draws_per_point(
    likelihood: LinearLikelihood, draw_count: int, *, include_groupings: bool
) -> int:
    """Return how many posterior draws share one value of g, and so one factorisation."""
    draw_nanoseconds = _NANOSECONDS_PER_DRAW if include_groupings else _NANOSECONDS_PER_FIXED_DRAW
    cost_ratio = _estimate_point_cost(likelihood, 1) / draw_nanoseconds
    return int(np.clip(min(cost_ratio, draw_count / _MIN_POINTS), 1, _MAX_DRAWS_PER_POINT))


def estimate_sampling_cost(tolerance: float) -> float:
    """Return the nanoseconds to sample one model of a design that has strata."""
    return _SAMPLING_NANOSECONDS * max(1, _REFERENCE_TOLERANCE / tolerance) ** 2


def estimate_grid_cost(node_count: float, column_count: int, *, is_residual: bool) -> float:
    """Return the nanoseconds to integrate a block of a stratum on a grid."""
    if node_count > _MAX_GRID_NODES:
        return np.inf
    point_count = _RESIDUAL_STRATUM_POINTS if is_residual else _RANDOM_STRATUM_POINTS
    factorisation = _NANOSECONDS_PER_COLUMN * column_count + column_count**3
    return node_count * (_NANOSECONDS_PER_SUMMAND * point_count + factorisation)


def _estimate_dense_cost(likelihood: LinearLikelihood) -> float:
    """Return the nanoseconds per point to eliminate the dense columns."""
    sizes = np.array([len(block) for block in likelihood.blocks])
    uses_numpy = sizes < MIN_LAPACK_COLUMNS
    speed = np.where(uses_numpy, _NUMPY_CUBE_PER_NANOSECOND, _LAPACK_CUBE_PER_NANOSECOND)
    return float((_NANOSECONDS_PER_COLUMN * sizes + sizes**2 + sizes**3 / speed).sum())


def _estimate_grouping_cost(likelihood: LinearLikelihood) -> float:
    """Return the nanoseconds per point to eliminate the groupings."""
    grouped = likelihood.grouped
    if not len(grouped.first_term):
        return 0.0
    _, m, q = grouped.between.shape
    pattern_count = len(grouped.root)
    nanoseconds_per_entry = (
        grouped.sum_products / q**2 / _PRODUCTS_PER_NANOSECOND
        + _NANOSECONDS_PER_ENTRY * len(grouped.within)
        + q / _LAPACK_CUBE_PER_NANOSECOND
    )
    return pattern_count * (_PATTERN_OVERHEAD + m**3) + q * q * nanoseconds_per_entry


def _estimate_point_cost(likelihood: LinearLikelihood, repeat: int) -> float:
    """Return the nanoseconds per point when `repeat` points share the groupings' g's."""
    return _estimate_dense_cost(likelihood) + _estimate_grouping_cost(likelihood) / repeat
