"""What boosters and linear models share: a margin that can be averaged in its own form."""
