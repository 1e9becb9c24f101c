"""Errors, paths, remote storage, units, threads, and the native library."""
