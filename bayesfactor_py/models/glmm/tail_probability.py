"""The posterior probability of a region that few posterior draws fall in.

The model is refitted with its prior density set to 0 outside the region. That Bayes factor is the
unconstrained one times the region's posterior probability, however small the probability is.
"""

from dataclasses import replace

import numpy as np

from bayesfactor_py.models.glmm.evidence import estimate_evidence
from bayesfactor_py.models.glmm.nested_sampler import NestedSampler
from bayesfactor_py.models.glmm.tuning import tune_sampler
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.polytope import Polytope


def compute_region_probability(
    sampler: NestedSampler,
    region: Polytope,
    options: IntegrationOptions,
    *,
    outside: bool,
) -> Evidence:
    """Return the log probability of `region` of the dense parameters, or of its complement."""
    model = sampler.model
    faces = region.simplify()
    subregions = [faces]
    if outside:
        # Partition the complement by the first constraint that a point violates.
        subregions = []
        for face in range(len(faces.bounds)):
            sign = np.r_[np.ones(face), -1]
            matrix = sign[:, None] * faces.matrix[: face + 1]
            subregions.append(Polytope(matrix, sign * faces.bounds[: face + 1]))
    constrained_models = [
        replace(model, constraints=subregion) for subregion in subregions if not subregion.is_empty
    ]
    samplers = [*map(tune_sampler, constrained_models), sampler]
    count = len(samplers)
    parts = estimate_evidence(
        samplers,
        [model.log_scale[None]] * count,
        np.full(count, options.tolerance),
        np.zeros(count, np.intp),
        options,
        has_denominator=True,
    )[:-1, 0]
    mean = parts.compute_weighted_means(np.zeros((1, len(parts))))
    return replace(mean, log_bf=mean.log_bf + np.log(len(parts)))
