"""Where actors live. This is the only package that imports Ray."""
