"""The fused CPU engine: Numba kernels for Linear/ReLU stacks."""
