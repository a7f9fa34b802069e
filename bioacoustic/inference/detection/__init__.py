"""The parts of `detect`: scanning one recording, merging windows into events, and writing them out."""
