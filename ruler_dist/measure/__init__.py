"""Measuring a model: unfairness, accuracy, groups, and the gates on them."""
