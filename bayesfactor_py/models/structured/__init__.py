"""Linear models whose class variances and correlations are integrated together with the g's."""
