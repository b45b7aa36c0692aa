"""From a table to its features, for `init` and for a config without `[features]`."""
