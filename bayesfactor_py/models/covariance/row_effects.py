"""The prior of the random effect that each row of overdispersed counts has."""

import numpy as np

from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.models.links import Link

ROW_SD_NAME = "sd_row"
"""The key in `TermDraws.parameters` of the row effects' SD, on the scale of the link."""

# The smallest excess variance that the rows can show falls as 1/√rows, and so does the prior's.
# With this many rows the scale is the binomial SD of one.
_UNIT_SCALE_ROWS = 4


def compute_row_scale(data: Dataset, link: Link) -> float:
    """Compute the prior scale of that SD, from a row with the mean trials and proportion.

    It depends on no predictor, so all the formulas for one response share it.
    """
    trials = data.frequencies
    proportion = np.average(data.response, weights=trials, keepdims=True)
    density = np.exp(link.log_density(link.quantile(proportion)))
    binomial_sd = np.sqrt(proportion * (1 - proportion) / trials.mean()) / density
    return float(binomial_sd[0] * (_UNIT_SCALE_ROWS / len(data)) ** 0.25)
