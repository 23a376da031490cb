"""Inclusion without enumeration: sums over a model space that is too large to list."""
