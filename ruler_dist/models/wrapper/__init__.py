"""A wrapper: any other model, with the neutral score around it."""
