"""Code shared by all families of term models: priors, slopes, effects and predictions."""
