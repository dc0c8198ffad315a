"""Tokenizers, as llama.cpp describes them."""
