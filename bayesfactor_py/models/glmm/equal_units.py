"""Find the units that have equal designs and responses, and so need only one integral.

A binary panel of thousands of subjects may have a hundred patterns. A power of an unbiased estimate
is biased, so a merged unit takes a deterministic rule. That is accurate in one or two dimensions.
"""

import numpy as np
import pandas as pd

from bayesfactor_py.models.glmm.sparse_model import SparseGlmm
from bayesfactor_py.numerics.arrays import Ints

MERGED_NODE_COUNTS = frozendict({1: 32, 2: 128})
"""The smallest rules that are worth trying, by the number of a unit's coefficients."""

# Half those of a typical randomised rule, since a merged unit often needs twice its smallest rule.
_TYPICAL_NODES_PER_COEFFICIENT = 4


def find_equal_units(model: SparseGlmm) -> Ints | None:
    """Return the first unit that equals each unit, or None if merging would save no time."""
    if model.m not in MERGED_NODE_COUNTS or model.crossed_count:
        return None
    rows = slice(model.observation_count)
    index, value = model.linear_map
    _, *responses = model.observations
    columns = [index[rows, model.m :], value[rows], model.form_class[rows], *responses]
    row_hashes = pd.util.hash_pandas_object(pd.DataFrame(np.column_stack(columns)), index=False)
    unit_hashes = np.zeros(model.unit_count, np.uint64)
    np.add.at(unit_hashes, model.unit, row_hashes.to_numpy())
    _, first, pattern = np.unique(unit_hashes, return_index=True, return_inverse=True)
    merged_cost = len(first) * MERGED_NODE_COUNTS[model.m]
    is_faster = merged_cost < model.local_count * _TYPICAL_NODES_PER_COEFFICIENT
    return first[pattern] if is_faster else None
