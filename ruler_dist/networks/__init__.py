"""Networks as backends compute with them: their encoding, weights, graphs and torch modules."""
