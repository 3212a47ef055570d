"""Prediction from files to files: listing inputs, rendering outputs, and video."""
