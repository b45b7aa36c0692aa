"""What a solver may change in a model: a design, bounds, and the constraints behind them."""
