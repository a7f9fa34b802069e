"""The results folder: what `detect` and `search` write, and `review`, `fit` and `summarize` read."""
