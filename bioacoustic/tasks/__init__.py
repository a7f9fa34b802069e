"""What a target is, and how scores are pooled, decided and judged."""
