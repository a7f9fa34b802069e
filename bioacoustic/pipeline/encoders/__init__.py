"""Encoders: features to a sequence."""
