"""Writes datasets: each example gets a shard and a format, is encoded, and is published."""
