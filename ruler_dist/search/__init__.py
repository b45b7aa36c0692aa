"""Looking for IDIs: one strategy per file."""
