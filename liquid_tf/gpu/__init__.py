"""Builds, loads and proves the optional GPU library."""
