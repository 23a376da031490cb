"""Convert a data frame to level codes, cells and design columns."""
