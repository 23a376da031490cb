"""Generalised linear mixed models: nested importance sampling for any `GeneralisedFamily`."""
