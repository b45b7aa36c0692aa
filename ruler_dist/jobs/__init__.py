"""What each command does, from a config to its result."""
