"""Networks, and the saved model."""
