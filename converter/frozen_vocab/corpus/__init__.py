"""Text and token data, as people keep it."""
