"""What a model is: its family, shape, body and vocabulary."""
