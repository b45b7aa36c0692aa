"""Models, and the engines that compute with them."""
