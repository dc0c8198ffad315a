"""A source as transformers and its libraries read it. Nothing here uses our own readers, which it is there to check."""
