"""Covariance structures and their priors, for any engine."""
