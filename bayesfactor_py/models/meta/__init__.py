"""Meta-analysis: studies whose effects are equal, or are drawn from a normal distribution."""
