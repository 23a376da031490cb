"""The Laplace approximation at the mode of the hyperparameters, on which the proposal is built."""

from dataclasses import dataclass, replace

import numpy as np

from bayesfactor_py.models.glmm.laplace import (
    FixedSites,
    LaplaceApproximation,
    PosteriorVariances,
    QuadraticSites,
    take_damped_step,
)
from bayesfactor_py.models.glmm.sparse_model import SparseGlmm
from bayesfactor_py.models.glmm.surrogates import (
    BlockSurrogate,
    LikelihoodSurrogate,
    ScaleSurrogate,
)
from bayesfactor_py.numerics.arrays import Array, Ints

_MAX_ITERATIONS = 100  # bounds the time; an unconverged mode only makes sampling less efficient
# Convergence tolerance, as a fraction of the maximum Newton step. A proposal needs no more.
_STEP_TOLERANCE = 0.02
# Multiplies the tolerance for log g, in units of 1 / √(1 + effective_df), since pilot samples refit
# the proposal of g.
_LOG_G_TOLERANCE_FACTOR = 4
_DAMPING = 0.3  # weight of the previous `form_sd` in each update, to prevent oscillation
_MAX_LOG_G_STEP = 2.0  # the sites are only valid near the g at which they were fitted
_MAX_SCALE_STEP = 0.7  # in the log variance ratios of latent scales, for the same reason
_DIFFERENCE_STEP = 0.02  # in a class's log variance; far above the rounding error of the sites
_MAX_REFIT_ITERATIONS = 25  # lower than `_MAX_ITERATIONS`, since a refit runs for every sampled g
_REFIT_TOLERANCE = 0.05  # as a fraction of the maximum Newton step; coarser for the same reason


@dataclass(frozen=True, eq=False)
class ModeApproximation:
    """Quadratic sites at a fixed point: they are consistent with the posterior that they imply.

    Attributes
    ----------
    mean : ndarray, shape (1, parameters)
    form_sd : ndarray, shape (observations,)
        The posterior SD of each observation's linear form t, over any latent scale.
    hyperparameters : ndarray, shape (hyperparameters,)
    sum_squares, effective_df : ndarray, shape (g_count,)
        For each g: the sum of its coefficients' squared means, and their effective degrees of
        freedom.
    block_moments : list
        For each `CorrelatedTerms`, the two sums that its `update_coordinates` takes.
    """

    model: SparseGlmm
    sites: FixedSites
    mean: Array
    form_sd: Array
    hyperparameters: Array
    sum_squares: Array
    effective_df: Array
    block_moments: list[tuple[Array, Array]]

    @classmethod
    def from_model(
        cls, model: SparseGlmm, fixed: Array | None = None, start: ModeApproximation | None = None
    ) -> ModeApproximation:
        """Alternate Newton steps in the parameters with updates of the hyperparameters.

        If `fixed` is given, the hyperparameters keep those values. `start` is the approximation of
        a model with the same random terms.
        """
        mean = np.r_[np.zeros(len(model.g_index)), model.family.fit_null(model.observations)][None]
        if model.constraints is not None:
            mean[0, model.local_count + model.crossed_count :] += model.constraints.interior_point
        form_sd = np.zeros(model.observation_count)
        hyperparameters = model.prior_mode
        if start is not None:
            random = slice(model.local_count + model.crossed_count)
            mean[0, random] = start.mean[0, random]
            form_sd += start.form_sd.mean()
            common = model.common_hyperparameters
            hyperparameters[common] = start.hyperparameters[common]
        if fixed is not None:
            hyperparameters = fixed
        for _ in range(_MAX_ITERATIONS):
            column = hyperparameters[:, None]
            sites = FixedSites.from_mean(model, mean, form_sd, column)
            laplace = _build_from_fixed_sites(model, sites, column)
            mean, step_ratio = take_damped_step(model, mean, laplace.mean, column)
            variances = laplace.compute_variances()
            form_sd += (1 - _DAMPING) * (_compute_form_sd(model, variances, column) - form_sd)

            prior_df = model.sum_by_g(variances.parameters) / np.exp(column[: model.g_count, 0])
            block_means = [mean[0, block.indices] for block in model.blocks]
            mean_products = [values.T @ values for values in block_means]
            result = cls(
                model=model,
                sites=sites,
                mean=mean,
                form_sd=form_sd,
                hyperparameters=hyperparameters,
                sum_squares=model.sum_by_g(mean[0] ** 2),
                effective_df=np.maximum(model.coefficient_counts - prior_df, 0),
                block_moments=list(zip(mean_products, variances.block_sums, strict=True)),
            )
            step, step_size = result._compute_step() if fixed is None else (np.zeros(1), 0.0)
            if max(step_ratio[0], step_size / _LOG_G_TOLERANCE_FACTOR) < _STEP_TOLERANCE:
                break
            hyperparameters = hyperparameters + step
        sites = FixedSites.from_mean(model, mean, form_sd, hyperparameters[:, None])
        return replace(result, sites=sites, hyperparameters=hyperparameters)

    @property
    def log_g(self) -> Array:
        return self.hyperparameters[: self.model.g_count]

    @property
    def log_g_sd(self) -> Array:
        """A rough posterior SD of each log g."""
        return np.asarray(np.sqrt(2 / (1 + self.effective_df)))

    def _compute_step(self) -> tuple[Array, float]:
        """Return the hyperparameters' next step, and its largest entry in posterior SDs, roughly.

        Variances take MacKay's fixed-point update, and latent scales a Newton step.
        """
        model = self.model
        log_g, block_coordinates, _ = model.split_hyperparameters(self.hyperparameters)
        variance = (np.exp(2 * model.log_scale) + self.sum_squares) / (1 + self.effective_df)
        steps = [np.log(variance) - log_g]
        for block, coordinates, moments in zip(
            model.blocks, block_coordinates, self.block_moments, strict=True
        ):
            steps.append(block.update_coordinates(coordinates, *moments) - coordinates)
        surrogates = self.build_surrogates()
        for surrogate in surrogates:
            if isinstance(surrogate, ScaleSurrogate):
                step = surrogate.compute_newton_step()
                steps.append(step / max(1, np.abs(step).max() / _MAX_SCALE_STEP))
        step = np.concatenate(steps)
        inverse_sds = [np.sqrt(1 + self.effective_df), *(1 / part.sd for part in surrogates)]
        step_size = np.abs(step * np.concatenate(inverse_sds)).max()
        return np.clip(step, -_MAX_LOG_G_STEP, _MAX_LOG_G_STEP), float(step_size)

    def build_surrogates(self) -> list[LikelihoodSurrogate]:
        """Approximate the likelihood of each block, and then that of any latent scales."""
        model = self.model
        _, block_coordinates, centre = model.split_hyperparameters(self.hyperparameters)
        parts = zip(model.blocks, block_coordinates, self.block_moments, strict=True)
        surrogates: list[LikelihoodSurrogate] = [
            BlockSurrogate.from_moments(block, coordinates, *moments)
            for block, coordinates, moments in parts
        ]
        if model.scales is None:
            return surrogates
        # Raising the last class's variance lowers every log ratio.
        steps = _DIFFERENCE_STEP * np.column_stack([np.eye(len(centre)), -np.ones(len(centre))])
        points = self.hyperparameters[:, None].repeat(2 * steps.shape[1] + 1, axis=1)
        points[-len(centre) :, 1:] += np.hstack([steps, -steps])
        log_integral = self.build_laplace(points).compute_log_integral()
        above, below = (log_integral[1:] - log_integral[0]).reshape(2, -1)
        gradient = (above - below) / (2 * _DIFFERENCE_STEP)
        curvature = -(above + below) / _DIFFERENCE_STEP**2
        scale_surrogate = ScaleSurrogate.from_derivatives(model.scales, centre, gradient, curvature)
        return [*surrogates, scale_surrogate]

    def compute_max_form_sd(self, hyperparameters: Array) -> float:
        """Return the largest SD of an observation's t over `scale`, at one column of values."""
        laplace = self.build_laplace(hyperparameters)
        sds = _compute_form_sd(self.model, laplace.compute_variances(), hyperparameters)
        return float(sds.max() / self.model.family.scale)

    def build_laplace(self, hyperparameters: Array) -> LaplaceApproximation:
        """Approximate at n columns of values, with `sites`."""
        return _build_from_fixed_sites(self.model, self.sites, hyperparameters)

    def refit_laplace(self, hyperparameters: Array, last_axis: Array) -> LaplaceApproximation:
        """Approximate at n columns of values, with new sites for each.

        If the family has a dispersion, they are fitted at its whitened values `last_axis` (n,). Its
        own site stays fixed, so the map from whitened values to parameters is still triangular.
        """
        laplace = self.build_laplace(hyperparameters)
        mean = self.mean.repeat(hyperparameters.shape[1], axis=0)
        dispersion = (laplace.whitened_mean[:, -1, 0] + last_axis) / laplace.factor.corner[
            :, -1, -1
        ]

        def refit_sites(indices: Ints) -> LaplaceApproximation:
            model, centre, columns = self.model, mean[indices], hyperparameters[:, indices]
            if model.family.has_dispersion:
                centre[:, -1] = dispersion[indices]
            sites = QuadraticSites.from_mean(model, centre, self.form_sd, columns)
            if model.family.has_dispersion:
                sites.shared[..., -1, -1] = self.sites.by_class.shared[..., -1, -1]
                sites.score[:, -1] = self.sites.by_class.score[:, -1]
            return LaplaceApproximation.from_sites(model, sites, columns)

        active_indices = np.arange(len(mean))
        for _ in range(_MAX_REFIT_ITERATIONS):
            mean[active_indices], step_ratio = take_damped_step(
                self.model, mean[active_indices], laplace.mean, hyperparameters[:, active_indices]
            )
            active_indices = active_indices[step_ratio > _REFIT_TOLERANCE]
            if not len(active_indices):
                break
            laplace = refit_sites(active_indices)
        return refit_sites(np.arange(len(mean)))


def _compute_form_sd(model: SparseGlmm, variances: PosteriorVariances, column: Array) -> Array:
    """Return `ModeApproximation.form_sd` at one `column` of hyperparameters."""
    sd = np.sqrt(np.abs(variances.forms[: model.observation_count, None]))
    return model.standardise_forms(sd, column)[:, 0]


def _build_from_fixed_sites(
    model: SparseGlmm, sites: FixedSites, hyperparameters: Array
) -> LaplaceApproximation:
    rescaled = sites.rescale_sites(model, hyperparameters)
    return LaplaceApproximation.from_sites(model, rescaled, hyperparameters)
