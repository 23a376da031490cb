"""Linear models in which each subject's cells have an unstructured covariance."""
