"""The steps of the default repair: averaging, correcting, and giving the result its form."""
