"""Groups: their sums, their reference, and how they compare."""
