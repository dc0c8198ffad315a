"""Scoring models on text and tasks."""
