"""The solver: the least change of a model's parameters under which it meets some aims."""
