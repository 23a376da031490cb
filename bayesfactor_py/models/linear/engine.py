"""The cached statistics of one design and response, from which every integrator starts."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bayesfactor_py.models.linear import cost
from bayesfactor_py.models.linear.batch import ModelBatch
from bayesfactor_py.models.linear.covariates import CovariateQR
from bayesfactor_py.models.linear.layout import INTERCEPT, Layout
from bayesfactor_py.models.linear.likelihood import LinearLikelihood
from bayesfactor_py.models.linear.marginal import MarginalPosterior
from bayesfactor_py.models.linear.projection import Projection
from bayesfactor_py.models.linear.strata import StratifiedDesign
from bayesfactor_py.models.linear.surrogate import Surrogate
from bayesfactor_py.models.linear.surrogate_refinement import can_tabulate, refine_for_sampling
from bayesfactor_py.models.routes import Route
from bayesfactor_py.numerics.arrays import Array, Mask
from bayesfactor_py.numerics.mode import find_modes


@dataclass(frozen=True, eq=False)
class LinearEngine:
    """A design and one response of mean 0 and variance 1. Statistics are computed lazily."""

    routes: ClassVar[Route] = ~Route(0)
    """The routes that are valid for its likelihood."""
    has_covariance_axes: ClassVar[bool] = False
    """Whether even the intercept-only model has parameters to integrate."""

    layout: Layout
    response: Array
    log_scale: Array | float = field(default=0.0, kw_only=True)
    """The prior under which tables and searches are centred. They serve any other prior too."""

    @cached_property
    def projection(self) -> Projection:
        return Projection.from_layout(self.layout)

    @cached_property
    def covariates(self) -> CovariateQR:
        return CovariateQR.from_layout(self.layout, self.response)

    @cached_property
    def likelihood(self) -> LinearLikelihood:
        return LinearLikelihood.from_projection(self.projection, self.response, self.covariates)

    @cached_property
    def strata(self) -> StratifiedDesign | None:
        if Route.STRATA not in self.routes or self.layout.is_covariate.any():
            return None
        return StratifiedDesign.from_projection(self.projection)

    def with_response(self, response: Array, log_scale: Array) -> LinearEngine:
        """Return an engine for `response` that reuses the cached statistics of the design."""
        engine = LinearEngine(self.layout, response, log_scale=log_scale)
        vars(engine).update(projection=self.projection, strata=self.strata)  # preset the caches
        return engine

    def build_batch(self, include: Mask, log_scale: Array) -> ModelBatch:
        """Build a batch of the models `include` (m, terms), at `log_scale`.

        `log_scale` has shape (terms,) or (m, terms).
        """
        return ModelBatch(**self.list_batch_fields(include, log_scale))

    def list_batch_fields(self, include: Mask, log_scale: Array) -> dict[str, Any]:
        """Return the fields of `build_batch`, by name."""
        return {
            "likelihood": self.likelihood,
            "g_of_term": self.layout.g_of_term,
            "column_counts": self.layout.column_counts,
            "competing_terms": self.layout.competing_terms,
            "include": include,
            "log_scale": np.broadcast_to(log_scale, include.shape),
        }

    def can_use_common_points(self, include: Mask) -> Mask:
        """Return a mask of the models (m, terms) with all groupings' terms and more than one g."""
        terms = self.likelihood.grouped.terms
        return include[:, terms].all(axis=1) & (include.sum(axis=1) > 1) & bool(len(terms))

    @cached_property
    def _surrogate_likelihood(self) -> LinearLikelihood | None:
        """The likelihood to tabulate; None if the groupings or the dense column count forbid it."""
        layout = self.layout
        if not can_tabulate(self.likelihood):
            return None
        # Crossed groupings' parts of F add only if their common span is in the dense columns.
        confounded_columns = (
            self.projection.find_confounded_columns() if layout.crossed else layout.dense[:, :0]
        )
        if len(layout.dense_term) + confounded_columns.shape[1] > cost.MAX_SURROGATE_COLUMNS:
            return None
        if not confounded_columns.size:
            return self.likelihood
        # The confounded columns belong to no term. They are tabulated, but have no prior.
        extended_layout = replace(
            layout,
            dense=np.hstack([layout.dense, confounded_columns]),
            dense_term=np.pad(
                layout.dense_term, (0, confounded_columns.shape[1]), constant_values=INTERCEPT
            ),
        )
        return LinearLikelihood.from_projection(
            Projection.from_layout(extended_layout), self.response, self.covariates
        )

    def get_surrogate(self, *, ignore_cost: bool = False) -> Surrogate | None:
        """Return the groupings' elimination tabulated about the full model's mode, if costly."""
        if Route.SURROGATE not in self.routes:
            return None
        if not (ignore_cost or cost.is_surrogate_worthwhile(self.likelihood)):
            return None
        return self._surrogate

    def get_sampling_surrogate(self, include: Mask, log_scale: Array) -> Surrogate | None:
        """Return a surrogate that can replace the likelihood in draws from one model (terms,)."""
        if not self.can_use_common_points(include[None])[0] or not self.get_surrogate():
            return None
        key = include.tobytes() + log_scale.tobytes()
        if key not in self._sampling_surrogates and self._surrogate is not None:
            model = self.build_batch(include[None], log_scale)
            self._sampling_surrogates[key] = refine_for_sampling(model, self._surrogate)
        return self._sampling_surrogates[key]

    @cached_property
    def _sampling_surrogates(self) -> dict[bytes, Surrogate | None]:
        return {}

    @cached_property
    def _surrogate(self) -> Surrogate | None:
        if self._surrogate_likelihood is None:
            return None
        full_model = np.ones((1, len(self.layout.labels)), bool)
        full_posterior = MarginalPosterior(
            self.build_batch(full_model, np.asarray(self.log_scale)), self.likelihood
        )
        mode = find_modes(
            full_posterior.densities, coupled_count=0
        )  # an approximate mode is sufficient
        if full_posterior.is_near_perfect_fit(mode):
            return None
        return Surrogate.from_likelihood(
            self._surrogate_likelihood, full_posterior.compute_log_g(mode.location.T)[0][:, 0]
        )
