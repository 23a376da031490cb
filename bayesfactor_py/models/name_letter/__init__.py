"""The hierarchical binomial model of Dyjas et al. (2012)."""
