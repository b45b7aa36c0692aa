"""Networks as engines compute with them: their architecture and their weights."""
