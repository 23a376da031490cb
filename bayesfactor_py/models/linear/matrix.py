"""A linear model that is given as a design matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, override

import numpy as np

from bayesfactor_py.design.cells import standardise_columns
from bayesfactor_py.formula.terms import INTERCEPT_ONLY
from bayesfactor_py.models.analysis import Analysis, Draws
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.linear.dispatch import compute_evidence
from bayesfactor_py.models.linear.engine import LinearEngine
from bayesfactor_py.models.linear.layout import Layout
from bayesfactor_py.models.linear.sampler import sample_g, sample_posterior
from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.evidence import Evidence


@dataclass(frozen=True, eq=False)
class MatrixAnalysis(Analysis):
    """Model 0 is the intercept alone, and model 1 has every column."""

    kind: ClassVar[str] = "BFlinearModel, JZS"

    response: Array
    matrix: Array
    group: Ints  # (columns,)
    scale: Array  # (groups,)
    covariate: Mask  # (groups,)
    ignored: tuple[int, ...] = ()  # the columns whose draws are omitted

    @cached_property
    def _column_scale(self) -> Array:
        """The SD of each covariate, whose prior is scale-invariant, and 1 for other columns."""
        return np.where(self.covariate[self.group], self.matrix.std(axis=0), 1.0)

    @cached_property
    def _engine(self) -> LinearEngine:
        centred = (self.matrix - self.matrix.mean(axis=0)) / self._column_scale
        layout = Layout.from_matrix(centred, self.group, self.covariate)
        return LinearEngine(layout, standardise_columns(self.response)[0])

    @override
    def format_label(self, index: int) -> str:
        if not index:
            return INTERCEPT_ONLY
        return f"{len(self.group)} columns, {len(self.scale)} g"

    @override
    def get_model_key(self, index: int) -> object:
        arrays = (self.matrix, self.group, self.scale, self.covariate)
        return tuple(array.tobytes() for array in arrays) if index else ()

    @override
    def has_same_data(self, other: MatrixAnalysis) -> bool:
        return np.array_equal(self.response, other.response)

    @override
    def compute_evidence(
        self,
        indices: Ints,
        integration_options: IntegrationOptions,
        tolerance: Array,
        min_points: Ints,
    ) -> Evidence:
        include = np.repeat(indices[:, None] > 0, len(self.scale), axis=1)
        log_scales = np.log(self.scale)[None]
        return compute_evidence(
            self._engine, include, log_scales, integration_options, tolerance, min_points
        )

    @override
    def sample_posterior(self, index: int, count: int, rng: np.random.Generator) -> Draws:
        _, mean, response_sd = standardise_columns(self.response)
        include = np.full(len(self.scale), bool(index))
        log_scale = np.log(self.scale)
        included = include[self.group]
        # mu is the response where the covariates are at their means and other columns are 0.
        offset = np.where(self.covariate[self.group], 0.0, self.matrix.mean(axis=0))[included]
        output_columns = np.setdiff1d(np.flatnonzero(included), self.ignored)
        blocks = []
        sources: list = []
        for batch_draws in sample_posterior(self._engine, include, log_scale, count, rng):
            beta = np.empty((included.sum(), len(batch_draws.sig2)))
            for group, values in batch_draws.coefficients.items():
                beta[self.group == group] = values[0]
            beta *= response_sd / self._column_scale[included, None]
            g = sample_g(self._engine, batch_draws, log_scale, rng)
            mu = mean + response_sd * batch_draws.intercept - offset @ beta
            sig2 = batch_draws.sig2 * response_sd**2
            blocks.append(
                np.vstack([mu, beta[output_columns], sig2, *(g[group] for group in sorted(g))])
            )
            sources.append(batch_draws.source)
        beta_names = [f"beta_{column + 1}" for column in output_columns]
        g_names = [f"g_{group + 1}" for group in range(include.sum())]
        draws = Draws(
            ["mu", *beta_names, "sig2", *g_names], np.hstack(blocks).T, np.concatenate(sources)
        )
        return draws.take_rows(rng.permutation(count))
