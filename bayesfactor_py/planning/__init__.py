"""Bayes factor design analysis by simulation of planned studies."""
