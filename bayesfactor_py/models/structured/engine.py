"""The cached statistics of one design and response with a covariance structure."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, override

import numpy as np

from bayesfactor_py.models.g_prior import GPrior
from bayesfactor_py.models.linear.class_statistics import ClassStatistics
from bayesfactor_py.models.linear.engine import LinearEngine
from bayesfactor_py.models.routes import Route
from bayesfactor_py.models.structured.axes import CovarianceAxes
from bayesfactor_py.models.structured.batch import StructuredBatch
from bayesfactor_py.models.structured.likelihood import StructuredLikelihood, StructuredStatistics
from bayesfactor_py.numerics.arrays import SINGLE_ROW_INDEX, Array, Ints, Mask

_FIXED_TERM_START = 2.0  # in log variance: large, so that no random term absorbs a fixed effect


@dataclass(frozen=True, eq=False)
class StructuredEngine(LinearEngine):
    """Every model, the intercept-only one included, is sampled over the structure's `axes`."""

    routes: ClassVar[Route] = Route.IMPORTANCE | Route.LAPLACE
    has_covariance_axes: ClassVar[bool] = True

    axes: CovarianceAxes
    class_of_cell: Ints

    @cached_property
    @override
    def likelihood(self) -> StructuredLikelihood:
        classes = ClassStatistics.from_layout(self.layout, self.response, self.class_of_cell)
        grouped = StructuredStatistics.from_classes(classes, self.axes, len(self.layout.labels))
        return StructuredLikelihood.from_statistics(
            grouped, self.layout, self.covariates, len(self.response)
        )

    @override
    def build_batch(self, include: Mask, log_scale: Array) -> StructuredBatch:
        return self._build_batch_from(include, log_scale, self._full_mode)

    def _build_batch_from(self, include: Mask, log_scale: Array, start: Array) -> StructuredBatch:
        return StructuredBatch(**self.list_batch_fields(include, log_scale), full_mode=start)

    @cached_property
    def _full_mode(self) -> Array:
        term_count = len(self.layout.labels)
        start = np.zeros(term_count + self.axes.count)
        start[:term_count] = np.maximum(GPrior(self.log_scale).mode, 0) + _FIXED_TERM_START
        start[self.likelihood.grouped.terms] = 0
        full_model = np.ones((1, term_count), bool)
        batch = self._build_batch_from(full_model, np.asarray(self.log_scale), start)
        mode = batch.find_highest_modes(batch.build_start())
        return batch.expand_to_terms(mode.location.T, SINGLE_ROW_INDEX)[:, 0]
