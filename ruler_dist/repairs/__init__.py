"""Repairing a model: the methods, the loop that trains them, and the steps of ``neutral``."""
