"""Running the built tools."""
