"""Measuring proxies: the propensity, the reference models, and the gap that those give."""
