"""Integration, linear algebra and parallel work on plain arrays."""
