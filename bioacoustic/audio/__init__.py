"""Decode, resample, window and stream audio."""
