"""What the GLMM engine needs to know about a response's distribution.

A family has P *parameters* α of its own, which include the intercept or its equivalent. Its log
likelihood and its log prior of α are sums of functions of *linear forms* t of η and α. The engine
approximates each function by a quadratic to build a proposal, and corrects it by exact weights.

The exact likelihood may also use α directly, as it would a dispersion. Give such a parameter a form
whose `predictor_weight` is 0. Its cross-derivatives are then omitted from the proposal only.
"""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.models.families.base import Family
from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.codes import combine_codes, find_representatives


class Observations(NamedTuple):
    """Distinct triples of a design row, a response value and an offset, with their frequencies.

    Only the family reads `offset`, which it adds to t.
    """

    row: Ints
    value: Array
    frequency: Array
    offset: Array

    @classmethod
    def from_frequencies(cls, row: Ints, value: Array, frequency: Array) -> Observations:
        """Build with offsets of 0."""
        return cls(row, value, frequency, np.zeros(len(row)))

    def take_rows(self, indices: Ints | Mask | slice) -> Observations:
        return Observations._make(column[indices] for column in self)

    def merge_duplicates(self) -> Observations:
        """Sum the frequencies of equal triples, and sort them by row and then by value."""
        codes = [np.unique(part, return_inverse=True)[1] for part in (self.value, self.offset)]
        triple, triple_count = combine_codes([self.row, *codes], len(self.row))
        distinct = self.take_rows(find_representatives(triple, triple_count))
        return distinct._replace(frequency=np.bincount(triple, self.frequency).astype(float))


class WorkingResponse(NamedTuple):
    """Each row's response on the scale of the link, and a lower bound on its residual variance."""

    values: Array
    min_variance: float


class LinearForms(NamedTuple):
    """t = predictor_weight · η[observation] + Σₖ parameter_weight[k] · α[parameter[k]].

    The first forms are those that `compute_log_likelihood` takes, one for each observation in
    order. The last `positive_count` are positive throughout the support of α.
    """

    observation: Ints  # (forms,)
    predictor_weight: Array  # (forms,); 0 for a form of α alone
    parameter: Ints  # (forms, k)
    parameter_weight: Array  # (forms, k)
    positive_count: int = 0


class Smoothing(NamedTuple):
    """A quadrature rule over the posterior uncertainty of each observation's form."""

    offsets: Array  # (nodes, observations, 1)
    weights: Array  # (nodes,), with sum 1

    def average_nodes(self, values: Array) -> Array:
        """Average values (nodes, ...) over the first axis."""
        return np.tensordot(self.weights, values, 1)


class GeneralisedFamily(Family):
    """A family whose coefficients are integrated numerically, by `models.glmm`."""

    default_tolerance = 0.01  # each digit costs a hundred times more points
    prior_target: ClassVar[str] = "the linear predictor"
    """What the g priors apply to, inside a sentence."""
    prior_unit: ClassVar[str] = "units of the linear predictor"
    """What `scale` is, inside a sentence."""
    has_dispersion: ClassVar[bool] = False
    """Whether the last of α changes every observation's precision. It then has the last form."""

    @property
    @abstractmethod
    def scale(self) -> float:
        """The unit of the prior scales, on the scale of the link."""

    # The data

    def tabulate_observations(self, cells: DesignCells) -> Observations:
        """Return the observations of `data`, with the cells as their rows."""
        return Observations.from_frequencies(
            cells.row_to_cell, self.data.response, self.data.frequencies
        ).merge_duplicates()

    def canonicalise_observations(self, observations: Observations) -> tuple[Observations, int]:
        """Return them in the order and coding that the methods below take, and the sign of η."""
        return observations, 1

    def compute_working_response(self) -> WorkingResponse | None:
        """Return the values whose error strata give the effect units; None for the rows' scores."""
        return None

    # The likelihood and the prior

    @abstractmethod
    def build_forms(self, observations: Observations) -> LinearForms:
        """Return the linear forms of the log likelihood and of the log prior of α."""

    @abstractmethod
    def compute_log_likelihood(
        self, observations: Observations, t: Array, parameters: Array
    ) -> Array:
        """Return each log probability at t (observations, nodes, draws) and α (P, draws).

        `observations` is a subsequence of the canonical ones. It must not overwrite t.
        """

    @abstractmethod
    def compute_derivatives(
        self, observations: Observations, t: Array, smoothing: Smoothing
    ) -> tuple[Array, Array]:
        """Return the log posterior's gradient and −Hessian along each form t (forms, n)."""

    def compute_conditional_derivatives(
        self, observations: Observations, t: Array, smoothing: Smoothing
    ) -> tuple[Array, Array]:
        """As `compute_derivatives`, with 0 for a dispersion's form, which is held at its value."""
        return self.compute_derivatives(observations, t, smoothing)

    @abstractmethod
    def compute_log_prior(self, parameters: Array) -> Array:
        """Return the log prior density of α (P, ...), normalised as in `compute_null_evidence`."""

    def map_to_support(self, parameters: Array, mode: Array) -> Array | float:
        """Map normal draws of α (n, P, 2) into its support in place; return the log Jacobian.

        `mode` has shape (P,), or (n, P) if it differs between the draws.
        """
        return 0.0

    def allows_single_precision(self, observations: Observations, t: Array) -> bool:
        """Return whether `compute_log_likelihood` is accurate in float32 near the mode's t."""
        return False

    # The model with α alone

    @abstractmethod
    def fit_null(self, observations: Observations) -> Array:
        """Return the maximum-likelihood α (P,) at η = 0."""

    @abstractmethod
    def compute_null_evidence(self, observations: Observations) -> float:
        """Return the log marginal likelihood at η = 0."""

    @abstractmethod
    def sample_null(
        self, observations: Observations, count: int, rng: np.random.Generator
    ) -> Array:
        """Draw α (P, count) from its posterior at η = 0."""

    @abstractmethod
    def name_parameters(self, parameters: Array, sign: int) -> tuple[Array, dict[str, Array]]:
        """Return the intercept and `TermDraws.parameters`, from α (P, draws) and the sign of η."""
