"""Loading a model, describing it, and exporting it."""
