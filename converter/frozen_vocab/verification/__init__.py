"""Holding a GGUF to its source."""
