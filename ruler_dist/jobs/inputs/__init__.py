"""What every command starts from: its config, its features and its model."""
