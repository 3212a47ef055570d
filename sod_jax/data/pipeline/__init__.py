"""The input pipeline: augmented batches, made ahead of time by Grain."""
