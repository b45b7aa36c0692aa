"""Generator, fusion and trainer, and the loop that drives them."""
