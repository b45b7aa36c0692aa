"""The Triton backend: on a GPU, one kernel for the variants of a network that fits on the chip."""
