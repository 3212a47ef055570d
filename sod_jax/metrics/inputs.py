"""Validating the metrics' arguments and rounding predictions to 8 bits, for NumPy or JAX arrays."""

import numpy as np

from sod_jax.errors import SodError
from sod_jax.metrics.histogram import Array

# Admits the rounding error of interpolated probabilities. It is below half an 8-bit level, so no clipping is needed.
RANGE_TOLERANCE = 1e-3


def validate_mask(mask: Array) -> None:
    """Rejects a `mask` that is not a bool array [H, W]."""
    if mask.ndim != 2 or not mask.size:
        raise ValueError(f"mask must be a non-empty array [H, W], not {mask.shape}.")
    if mask.dtype != bool:
        raise TypeError(f"Expected a bool mask, not {mask.dtype}.")


def validate_shape(name: str, array: Array, mask: Array) -> None:
    """Rejects the argument `name` unless `array` has the shape of `mask`."""
    if array.shape != mask.shape:
        raise ValueError(f"{name} and mask must both be [H, W], not {array.shape} and {mask.shape}.")


def cast_prediction(prediction: Array, mask: Array) -> Array:
    """Validates the shapes and dtypes of `prediction` and `mask`, and returns the prediction as uint8 or float32."""
    validate_shape("prediction", prediction, mask)
    validate_mask(mask)
    if prediction.dtype == np.uint8:
        return prediction
    if prediction.dtype.kind in "iu":
        raise TypeError(f"Expected a uint8 or float prediction, not {prediction.dtype}.")
    return prediction.astype(np.float32, copy=False)


def is_in_range(values: Array) -> Array:
    """Returns, elementwise, whether `values` are uint8 or in 0..1. NaN is not in range."""
    return values.dtype == np.uint8 or (values >= -RANGE_TOLERANCE) & (values <= 1 + RANGE_TOLERANCE)


def validate_range(prediction: np.ndarray) -> None:
    """Rejects a result of `cast_prediction` that has NaN, or floats outside 0..1."""
    if prediction.dtype == np.uint8:
        return
    low, high = prediction.min(), prediction.max()
    if np.isnan(low):
        raise SodError("prediction contains NaN. Its values must be uint8, or floats in 0..1.")
    if not (is_in_range(low) and is_in_range(high)):
        raise SodError(
            f"prediction has float values in {low:g}..{high:g}, but they must be in 0..1. Apply a sigmoid to logits, "
            "divide values in 0..255 by 255, or clip the overshoot of a cubic resize."
        )


def quantize_prediction(prediction: Array) -> Array:
    """Returns the result of `cast_prediction` as uint8. Values that are out of range give arbitrary results."""
    return prediction if prediction.dtype == np.uint8 else (prediction * 255).round().astype(np.uint8)
