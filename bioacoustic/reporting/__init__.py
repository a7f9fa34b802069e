"""The report, comparisons and W&B."""
