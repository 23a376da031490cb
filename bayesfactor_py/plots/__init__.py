"""Draw tables on matplotlib axes. matplotlib is imported on first use."""
