"""Making code indexes."""
