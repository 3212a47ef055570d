"""File formats and paths: images, depth files, atomic writes and output checks. Nothing here imports JAX."""
