"""Checks of named tensors, for model files and checkpoints."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sod_jax.errors import SodError, format_list


def validate_finite(tensors: Mapping[str, np.ndarray], subject: str) -> None:
    """Rejects NaN and infinity. The message starts with `subject`."""
    if names := [name for name, tensor in tensors.items() if not np.isfinite(tensor).all()]:
        raise SodError(f"{subject} has NaN or infinite values in {format_list(names, 3)}.")


def validate_shapes(actual: Mapping[str, Any], expected: Mapping[str, Any], subject: str) -> None:
    """Rejects tensors whose names or shapes differ from those that a network has. The message starts with `subject`."""
    if missing_names := sorted(expected.keys() - actual.keys()):
        raise SodError(f"{subject} lacks tensors that the network needs: {format_list(missing_names, 3)}.")
    if extra_names := sorted(actual.keys() - expected.keys()):
        raise SodError(f"{subject} has tensors that the network does not: {format_list(extra_names, 3)}.")
    for name, tensor in expected.items():
        if np.shape(actual[name]) != tensor.shape:
            raise SodError(f"{subject} has {name} of shape {np.shape(actual[name])}; the network needs {tensor.shape}.")
