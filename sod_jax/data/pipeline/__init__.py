"""The input pipeline: augmented batches, made ahead of time by Grain."""

from sod_jax.errors import require_training_library

require_training_library("grain")
