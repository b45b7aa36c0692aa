"""Where actors live: this process or Ray. Only this package imports Ray."""
