"""Classify and detect animal sounds, with a score you can believe."""
