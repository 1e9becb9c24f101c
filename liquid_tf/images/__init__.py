"""Reads image files, and encodes and decodes the stored formats."""
