"""The bytes of our files."""
