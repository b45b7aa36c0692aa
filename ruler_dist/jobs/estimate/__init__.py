"""``estimate``, and the folder in which it saves its work."""
