"""The public functions: argument validation and R-compatible names."""
