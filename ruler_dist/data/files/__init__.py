"""Files of rows: finding, reading and writing them."""
