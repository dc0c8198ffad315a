"""Writing a checkpoint as a GGUF."""
