"""The feature domain, and rows read from or written to Arrow datasets."""
