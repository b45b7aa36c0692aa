"""Boosted trees in one form, and a walk that scores all the variants of a row at once."""
