"""Several fits on the same folds."""
