"""Detection with BirdNET as its publisher trained it."""
