"""Which features drive a gap, and which stand in for an attribute."""
