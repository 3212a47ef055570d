"""One training loop for every method: objectives, the pmap step, checkpoints and logs."""
