"""Readers of the layouts that users have. Each gives examples to the writer."""
