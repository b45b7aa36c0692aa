"""The settings of a run: their schema, their checks and their file."""
