"""Kernel density estimation from draws.

`scipy.stats.gaussian_kde` sums over every draw at every point, and takes at least 80 times as long
for 20,000 draws. Its bandwidth follows the sample SD, which oversmooths a heavy-tailed density.
"""

import numpy as np

from bayesfactor_py.numerics.arrays import Array

_BINS_IN_INTERVAL = 100  # across the central 95%, so an SD is about 25 bins
_MARGIN_BINS = 30  # bins beyond the central 99.9%, over which the smoothed density decays to 0
_KERNEL = np.exp(-(np.linspace(-4, 4, 37) ** 2) / 2)  # an SD of 4.5 bins, which suits 20,000 draws


def estimate_kernel_density(draws: Array) -> tuple[Array, Array]:
    """Return bin centres and densities, from a histogram smoothed by a Gaussian kernel."""
    lower, upper, range_start, range_end = np.quantile(draws, [0.025, 0.975, 0.0005, 0.9995])
    bin_width = (upper - lower) / _BINS_IN_INTERVAL
    edges = np.arange(
        range_start - _MARGIN_BINS * bin_width, range_end + _MARGIN_BINS * bin_width, bin_width
    )
    density = np.histogram(draws, edges)[0] / (bin_width * len(draws))
    return edges[:-1] + bin_width / 2, np.convolve(density, _KERNEL / _KERNEL.sum(), "same")
