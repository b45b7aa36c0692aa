"""What a command stores: the run folder, its records and checkpoints, and their formats."""
