"""Compiles the GPU's kernels, and tests the GPU path before it is trusted."""
