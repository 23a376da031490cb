"""The statistical models: their evidence and their posterior draws."""
