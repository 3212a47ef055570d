"""A run's directory: its config, checkpoints and logs, and resuming from them."""
