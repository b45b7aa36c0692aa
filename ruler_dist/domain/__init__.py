"""Features, rows, their variants, and how scores become decisions."""
