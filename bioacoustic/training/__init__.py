"""Cross-validation, sweeps and the run folder."""
