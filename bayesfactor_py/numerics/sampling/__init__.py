"""Importance sampling: proposals, estimators, the stopping loop and resampling."""
