"""Errors, warnings, randomness, storage and compiling: what every layer uses."""
