"""Computing with a model: predictions, gradients, training steps and the test for an IDI."""
