"""Checks of the classical model's assumptions, and the rule that chooses a model from them."""
