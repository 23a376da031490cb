"""The joint proposal for a model's hyperparameters, and its update from a pilot sample.

The g's come from a `VarianceProposal`. Each correlated block, and the latent scales, come from a
`SurrogateProposal`. All their log densities are linear in a few basis functions, so one regression
of the pilot's log weights refits them.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesfactor_py.models.g_prior import compute_log_g_prior
from bayesfactor_py.models.glmm.mode_approximation import ModeApproximation
from bayesfactor_py.models.glmm.surrogate_proposal import SurrogateProposal
from bayesfactor_py.models.glmm.variance_proposal import VarianceProposal
from bayesfactor_py.numerics.arrays import SINGLE_ROW_INDEX, Array

# Beyond this many SDs a feature grows only logarithmically. The second limit is in the coordinate's
# own unit: with many units and few trials, `centre` can be ten SDs from the posterior.
_FEATURE_RANGE = 3.0
_MIN_FEATURE_RANGE = 1.5
_RIDGE = 0.003  # regularises a correlated block's basis functions, which are nearly collinear
_MAX_DECREASE = 0.7  # of a g's coefficient B in one update, so that its marginal widens gradually
_MIN_PRODUCT_Z = 2.5  # a pair of g's enters the regression if its own z statistic is above this
_SURROGATE_NODES = 32  # a typical lattice, for the cost of a point before one is chosen
_SURROGATE_OVERHEAD = 4000  # the other work of a point, in evaluations of the link function


class HyperparameterSample(NamedTuple):
    """n points, with the log of the prior over the proposal density, and a control variate."""

    values: Array
    log_prior_ratio: Array
    control: Array


@dataclass(frozen=True, eq=False)
class HyperparameterProposal:
    """`centre` and `sd` (hyperparameters,) are rough, and define `compute_features`."""

    variances: VarianceProposal
    surrogates: list[SurrogateProposal]
    log_scale: Array
    centre: Array
    sd: Array

    @classmethod
    def from_approximation(
        cls, approximation: ModeApproximation, rng: np.random.Generator
    ) -> HyperparameterProposal:
        model = approximation.model
        operations = _SURROGATE_OVERHEAD + _SURROGATE_NODES * model.observation_count
        surrogates = [
            SurrogateProposal.from_surrogate(surrogate, operations, rng)
            for surrogate in approximation.build_surrogates()
        ]
        return cls(
            variances=VarianceProposal.from_approximation(approximation),
            surrogates=surrogates,
            log_scale=model.log_scale,
            centre=np.concatenate([approximation.log_g, *(part.mean for part in surrogates)]),
            sd=np.concatenate([approximation.log_g_sd, *(part.sd for part in surrogates)]),
        )

    @property
    def dimension(self) -> int:
        return self.variances.dimension + sum(part.dimension for part in self.surrogates)

    def compute_features(self, values: Array) -> Array:
        """Centre and scale `values` (hyperparameters, n), and compress their tails."""
        width = np.maximum(_FEATURE_RANGE * self.sd, _MIN_FEATURE_RANGE)[:, None]
        return np.asarray(np.arcsinh((values - self.centre[:, None]) / width))

    def sample_values(self, uniform: Array) -> HyperparameterSample:
        """Map `uniform` (dimension, n) to points."""
        start = self.variances.dimension
        sample = self.variances.transform(SINGLE_ROW_INDEX, uniform[:start])
        values = [sample.location[:, 0]]
        log_prior = compute_log_g_prior(values[0], self.log_scale[:, None]).sum(axis=0)
        log_prior_ratio = log_prior + sample.log_volume[0]
        control = sample.control[0]
        for surrogate in self.surrogates:
            part = surrogate.sample_coordinates(uniform[start : start + surrogate.dimension])
            values.append(part.coordinates)
            log_prior_ratio += part.log_weight
            control *= part.control
            start += surrogate.dimension
        return HyperparameterSample(np.vstack(values), log_prior_ratio, control)

    def compute_log_prior(self, values: Array) -> Array:
        """Return the log prior density (n,) of `values` (hyperparameters, n)."""
        log_g, *coordinates = self._split_values(values)
        log_prior = compute_log_g_prior(log_g, self.log_scale[:, None]).sum(axis=0)
        for part, part_values in zip(self.surrogates, coordinates, strict=True):
            log_prior += part.surrogate.compute_basis(part_values)[1]
        return np.asarray(log_prior)

    def _split_values(self, values: Array) -> list[Array]:
        ends = np.cumsum([self.variances.g_count, *(len(part.mean) for part in self.surrogates)])
        return np.split(values, ends[:-1])

    def refit(
        self, values: Array, log_likelihood: Array, weights: Array, rng: np.random.Generator
    ) -> HyperparameterProposal:
        """Fit to noisy `log_likelihood` (n,) at `values`, by least squares with `weights`."""
        log_g, *coordinates = self._split_values(values)
        first_basis, second_basis = g_basis = self.variances.compute_basis(log_g)
        # Each g's two functions are orthogonalised, since a narrow range makes them collinear.
        centred = first_basis - first_basis @ weights[:, None]
        overlap = (centred * second_basis) @ weights / (centred**2 @ weights + np.finfo(float).tiny)
        bases = [np.vstack([first_basis, second_basis - overlap[:, None] * first_basis])]
        components = self.variances.evaluate_components(log_g)
        residual = log_likelihood - np.tensordot(self.variances.coefficients, g_basis, 2)
        residual -= components.log_copula[0]
        for part, part_values in zip(self.surrogates, coordinates, strict=True):
            bases.append(part.surrogate.compute_basis(part_values)[0])
            residual -= part.surrogate.coefficients @ bases[-1]

        # Of the many products of two scores, only those that clearly matter are fitted.
        first, second = np.triu_indices(len(log_g), 1)
        scores = components.scores[0]
        products = scores[first] * scores[second]
        _, unexplained = _regress(np.vstack(bases), residual, weights)
        terms = (products - products @ weights[:, None]) * unexplained * weights
        is_used = terms.sum(axis=1) ** 2 > _MIN_PRODUCT_Z**2 * (terms**2).sum(axis=1)
        slopes, _ = _regress(np.vstack([*bases, products[is_used]]), residual, weights)

        g_change, *changes, couplings = np.split(slopes, np.cumsum([*map(len, bases)]))
        slope_change, curvature_change = g_change.reshape(2, -1)
        curvature_change = np.maximum(
            curvature_change, -_MAX_DECREASE * self.variances.coefficients[1]
        )
        g_change = np.array([slope_change - overlap * curvature_change, curvature_change])
        precision_change = np.zeros((len(log_g), len(log_g)))
        precision_change[first[is_used], second[is_used]] = -couplings
        return replace(
            self,
            variances=self.variances.update_fit(g_change, precision_change + precision_change.T),
            surrogates=[
                part.update_coefficients(change, rng)
                for part, change in zip(self.surrogates, changes, strict=True)
            ],
        )


def _regress(features: Array, target: Array, weights: Array) -> tuple[Array, Array]:
    """Return the ridge slopes of `target` on `features` (features, n), and its residuals."""
    x = features - features @ weights[:, None]
    sd = np.sqrt(x**2 @ weights) + np.finfo(float).tiny
    x /= sd[:, None]
    centred = target - target @ weights
    gram = (x * weights) @ x.T + _RIDGE * np.eye(len(x))
    slopes = np.linalg.solve(gram, (x * weights) @ centred)
    return slopes / sd, centred - slopes @ x
