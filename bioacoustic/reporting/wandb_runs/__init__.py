"""The parts of logging to Weights & Biases. `reporting.tracking` is the way in."""
