"""The conditions that decide the exit status, and the warnings beside them."""
