"""Training, from random weights or from a trained model."""
