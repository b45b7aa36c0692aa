"""Results as people read them: the verdict in words, and the HTML pages."""
