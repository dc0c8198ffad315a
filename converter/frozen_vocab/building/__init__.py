"""Fetching, patching and compiling llama.cpp."""
