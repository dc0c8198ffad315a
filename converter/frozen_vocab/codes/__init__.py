"""Deriving frozen codes from a donor's embedding, and judging them."""
