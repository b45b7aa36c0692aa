"""The fused CPU backend: Numba kernels for MLPs."""
