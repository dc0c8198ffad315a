"""Reading and saving checkpoints."""
