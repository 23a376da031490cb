"""Model comparisons: their rows, their model space, and series of refits."""
