"""The evidence as a function of the prior scales, by Chebyshev interpolation."""

from dataclasses import replace

import numpy as np

from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.linear.dispatch import compute_evidence
from bayesfactor_py.models.linear.engine import LinearEngine
from bayesfactor_py.numerics import chebyshev
from bayesfactor_py.numerics.arrays import Array, Mask
from bayesfactor_py.numerics.evidence import Evidence

_CURVE_TOLERANCE_FACTOR = 10  # the curve's tolerance, as a multiple of the result's
_NODE_TOLERANCE_FRACTION = 0.7  # of the curve's tolerance; the rest is for interpolation error
# Empirically, this many Chebyshev nodes reach the default tolerance.
_MIN_NODES = 3
_NODES_PER_LOG_UNIT = 1.5
_MAX_ADDED_NODES = 4  # with more, the nodes would amplify the sampling error


def compute_evidence_curve(
    engine: LinearEngine,
    include: Mask,
    log_scales: Array,
    integration_options: IntegrationOptions,
    tolerance: Array,
) -> list[Evidence]:
    """Compute the evidence of `include` (m, terms) under each row of `log_scales` (k, terms).

    log BF is a very smooth function of a log scale. So if the rows lie on a line, it is computed
    at a few Chebyshev nodes and interpolated, and the interpolation error is added to `bound`.
    """
    model_count = len(include)
    min_points = np.full(model_count, integration_options.iterations)

    def compute_rows(points: Array, tolerance_factor: float) -> list[Evidence]:
        relaxed = replace(
            integration_options, tolerance=tolerance_factor * integration_options.tolerance
        )
        rows = compute_evidence(
            engine, include, points, relaxed, tolerance_factor * tolerance, min_points
        )
        return [rows[k * model_count : (k + 1) * model_count] for k in range(len(points))]

    low = log_scales.min(axis=0)
    span = log_scales.max(axis=0) - low
    node_count = _MIN_NODES + int(np.ceil(_NODES_PER_LOG_UNIT * span.max(initial=0)))
    position = ((log_scales - low) @ span) / max(span @ span, 1e-300)  # from 0 to 1
    is_collinear = np.allclose(log_scales, low + position[:, None] * span)
    if len(log_scales) <= node_count or not is_collinear:
        return compute_rows(log_scales, tolerance_factor=1)

    node_factor = _CURVE_TOLERANCE_FACTOR * _NODE_TOLERANCE_FRACTION
    nodes, fit_matrix = chebyshev.build_nodes_and_fit_matrix(node_count)
    node_evidence: list[Evidence] = []
    while True:
        new_nodes = nodes[len(node_evidence) :]
        node_evidence += compute_rows(low + (new_nodes[:, None] + 1) / 2 * span, node_factor)
        log_bf = np.array([node.log_bf for node in node_evidence])
        error = chebyshev.estimate_truncation_error(fit_matrix @ log_bf)
        if error.max() <= _CURVE_TOLERANCE_FACTOR * integration_options.tolerance:
            break
        if len(nodes) >= min(node_count + _MAX_ADDED_NODES, len(log_scales)):
            return compute_rows(log_scales, node_factor)
        nodes, fit_matrix = chebyshev.extend_nodes(nodes, 2)
    noise = np.array([node.replicate_deviations for node in node_evidence])
    bound = np.max([node.error_bound for node in node_evidence], axis=0) + error
    return [
        replace(
            node_evidence[0],
            log_bf=weights @ log_bf,
            replicate_deviations=np.tensordot(weights, noise, axes=1),
            error_bound=bound,
        )
        for weights in chebyshev.evaluate_basis(2 * position - 1, len(nodes)) @ fit_matrix
    ]
