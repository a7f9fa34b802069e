"""Classifiers: an embedding to class scores."""
