"""Finding sounds like a few examples, and ranking them again as verdicts come in."""
