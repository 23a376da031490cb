"""Start a model's sampler from the tuned one of a model with the same random terms.

The Laplace approximation errs in much the same way for both, above all in the variances and the
units. Copying those corrections saves pilot samples, and correlates the two models' errors.
"""

from dataclasses import replace

import numpy as np

from bayesfactor_py.models.glmm.nested_sampler import NestedSampler
from bayesfactor_py.models.glmm.transport import SharedTransport
from bayesfactor_py.models.glmm.variance_proposal import VarianceProposal
from bayesfactor_py.numerics.arrays import Array, Ints


def copy_corrections(initial: NestedSampler, template: NestedSampler) -> NestedSampler:
    """Return `initial` with the corrections that tuning made to `template`."""
    is_merged = initial.rule.is_deterministic or template.rule.is_deterministic
    return replace(
        initial,
        proposal=replace(initial.proposal, variances=_copy_variances(initial, template)),
        transport=_copy_transport(initial, template),
        rule=initial.rule if is_merged else template.rule,
        calibration=template.calibration,
    )


def _copy_variances(initial: NestedSampler, template: NestedSampler) -> VarianceProposal:
    proposal, tuned = initial.proposal.variances, template.proposal.variances
    untuned = VarianceProposal.from_approximation(template.approximation)
    random = slice(initial.model.random_g_count)
    coefficients, correlation = proposal.coefficients.copy(), proposal.correlation.copy()
    coefficients[:, random] += (tuned.coefficients - untuned.coefficients)[:, random]
    correlation[random, random] = tuned.correlation[random, random]
    return replace(proposal, coefficients=np.maximum(coefficients, 0), correlation=correlation)


def _copy_transport(initial: NestedSampler, template: NestedSampler) -> SharedTransport:
    """Copy the crossed axes' maps, and the shifts of the family's parameters."""
    model, identity, tuned = initial.model, initial.transport, template.transport
    crossed = np.arange(model.crossed_count)
    shifted = np.r_[crossed, -model.family_parameter_count : 0]
    features = model.common_hyperparameters

    def copy_entries(target: Array, source: Array, *indices: Ints) -> Array:
        result = target.copy()
        result[np.ix_(*indices)] = source[np.ix_(*indices)]
        return result

    shift_columns = np.r_[0, features + (features >= 0)]
    return replace(
        identity,
        crossed_scale=tuned.crossed_scale,
        shift=copy_entries(identity.shift, tuned.shift, shifted, shift_columns),
        scale_slopes=copy_entries(identity.scale_slopes, tuned.scale_slopes, crossed, features),
        skew=copy_entries(identity.skew, tuned.skew, crossed),
    )
