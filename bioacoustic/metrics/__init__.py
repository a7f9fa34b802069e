"""Scores of clips and of calls, with their uncertainty."""
