"""Parse formula text into terms, and enumerate the models to compare."""
