"""Measures a machine and a sample of the data, and chooses each example's format."""
