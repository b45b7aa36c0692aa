"""Neural networks: plain stacks of layers, and the user's own modules."""
