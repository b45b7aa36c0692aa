"""Finding the instances that a repair trains on: one strategy per file."""
