"""t, correlation, proportion and contingency tests."""
