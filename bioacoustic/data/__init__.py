"""Labelled clips: reading, checking, splitting and caching them."""
