"""Heads: a sequence to one embedding."""
