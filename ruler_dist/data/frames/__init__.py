"""The frames that a model is given: the user's own cells, and variants of the same types."""
