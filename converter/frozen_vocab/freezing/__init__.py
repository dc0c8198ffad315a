"""Replaces a trained model's embedding with sign codes that are fitted to it. See docs/freezing.md."""
