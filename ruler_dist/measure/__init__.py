"""Accuracy and unfairness, with their intervals, and the verdict on a repair."""
