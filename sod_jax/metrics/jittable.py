"""The metrics as pure JAX functions. They count pixels with JAX operations, and share their formulas with `host`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from sod_jax.errors import SodError
from sod_jax.metrics import inputs, weighted
from sod_jax.metrics.histogram import JointHistogram, compute_centroid, get_normalization_range
from sod_jax.metrics.measures import Scores, compute_histogram_scores

type Size = ArrayLike | tuple[int, int] | None


def scores(prediction: ArrayLike, mask: ArrayLike, size: Size = None) -> Scores:
    """Computes all of `Scores` in one pass over the pixels.

    Args:
        prediction: A map [H, W]: uint8, or floats in 0..1, which are rounded to 8 bits.
        mask: The bool ground truth [H, W].
        size: The (height, width) without padding, if both arrays are padded at the bottom and right.

    Returns:
        The scalar scores and the curves. Under `jit` or `vmap`, all are NaN where an eager call raises `SodError`.

    Raises:
        SodError: If `prediction` has NaN or floats outside 0..1, such as logits, or `size` exceeds its shape.
    """
    prediction, mask, is_valid, pixel_count = _canonicalize_inputs(prediction, mask, size)
    histogram = _compute_histogram(prediction, mask, is_valid)
    values = compute_histogram_scores(histogram, Scores._fields)
    # The histogram omits invalid pixels, so its total reveals them without another pass over the map.
    is_complete = histogram.counts.sum() == pixel_count
    return Scores(*(jnp.where(is_complete, values[name], jnp.nan) for name in Scores._fields))


def mae(prediction: ArrayLike, mask: ArrayLike, size: Size = None) -> jax.Array:
    """Computes the mean absolute difference of the min-max normalised prediction and the mask.

    Args:
        prediction: A map [H, W]: uint8, or floats in 0..1, which are rounded to 8 bits.
        mask: The bool ground truth [H, W].
        size: The (height, width) without padding, if both arrays are padded at the bottom and right.

    Returns:
        A scalar in 0..1. Lower is better.
    """
    return scores(prediction, mask, size).mae


def s_measure(prediction: ArrayLike, mask: ArrayLike, size: Size = None) -> jax.Array:
    """Computes the structure measure (Fan et al., 2017) with alpha = 0.5.

    Args:
        prediction: A map [H, W]: uint8, or floats in 0..1, which are rounded to 8 bits.
        mask: The bool ground truth [H, W].
        size: The (height, width) without padding, if both arrays are padded at the bottom and right.

    Returns:
        A scalar in 0..1.
    """
    return scores(prediction, mask, size).s_measure


def f_measure(prediction: ArrayLike, mask: ArrayLike, size: Size = None) -> tuple[jax.Array, jax.Array]:
    """Computes the F-measure with beta squared = 0.3 (Achanta et al., 2009).

    Args:
        prediction: A map [H, W]: uint8, or floats in 0..1, which are rounded to 8 bits.
        mask: The bool ground truth [H, W].
        size: The (height, width) without padding, if both arrays are padded at the bottom and right.

    Returns:
        The curve [256], and the value at the adaptive threshold.
    """
    result = scores(prediction, mask, size)
    return result.f_curve, result.adaptive_f


def e_measure(prediction: ArrayLike, mask: ArrayLike, size: Size = None) -> tuple[jax.Array, jax.Array]:
    """Computes the enhanced alignment measure (Fan et al., 2018).

    Args:
        prediction: A map [H, W]: uint8, or floats in 0..1, which are rounded to 8 bits.
        mask: The bool ground truth [H, W].
        size: The (height, width) without padding, if both arrays are padded at the bottom and right.

    Returns:
        The curve [256], and the value at the adaptive threshold.
    """
    result = scores(prediction, mask, size)
    return result.e_curve, result.adaptive_e


def overlap(prediction: ArrayLike, mask: ArrayLike, size: Size = None) -> tuple[jax.Array, jax.Array]:
    """Computes the overlap of the mask and the pixels whose normalised value exceeds 0.5.

    Args:
        prediction: A map [H, W]: uint8, or floats in 0..1, which are rounded to 8 bits.
        mask: The bool ground truth [H, W].
        size: The (height, width) without padding, if both arrays are padded at the bottom and right.

    Returns:
        The intersection over union, and the Dice coefficient.
    """
    result = scores(prediction, mask, size)
    return result.iou, result.dice


def weighted_f(prediction: ArrayLike, mask: ArrayLike, distance: ArrayLike, size: Size = None) -> jax.Array:
    """Computes F with beta = 1, weighting errors up far from the mask and down among correct neighbours inside it.

    Args:
        prediction: A map [H, W]: uint8, or floats in 0..1, which are rounded to 8 bits.
        mask: The bool ground truth [H, W].
        distance: `distance_to_foreground(mask)`, padded like the mask.
        size: The (height, width) without padding, if the arrays are padded at the bottom and right.

    Returns:
        A scalar in 0..1. An empty mask scores 0.
    """
    prediction, mask, is_valid, pixel_count = _canonicalize_inputs(prediction, mask, size)
    values = prediction.astype(jnp.int32)
    low, high = get_normalization_range(jnp.where(is_valid, values, 255).min(), jnp.where(is_valid, values, 0).max())
    distance, (rows, columns) = jnp.asarray(distance), jnp.indices(mask.shape).reshape(2, -1)
    inputs.validate_shape("distance", distance, mask)
    padded_mask = jnp.pad(mask, weighted.SEARCH_RADIUS)
    nearest_indices = weighted.find_nearest_foreground(padded_mask, rows, columns, distance.ravel())
    errors = jnp.where(is_valid, high - values.ravel()[nearest_indices].reshape(mask.shape), 0).astype(jnp.float32)
    for _ in range(2):  # The Gaussian is separable: filter the rows, transpose, and repeat.
        padded = jax.lax.optimization_barrier(jnp.pad(errors, [(0, 0), (weighted.GAUSSIAN_RADIUS,) * 2]))
        taps = [weight * padded[:, start : start + errors.shape[1]] for start, weight in enumerate(weighted.GAUSSIAN)]
        errors = sum(taps[1:], taps[0]).T
    true_positives = jnp.where(mask, weighted.compute_true_positive_weights(values, errors, low, high), 0)
    false_positives = jnp.where(is_valid & ~mask, (values - low) * (2 - weighted.compute_proximity(distance)), 0)
    sums = (pixels.sum(axis=1).sum() for pixels in (true_positives, false_positives))
    score = weighted.combine_weighted_counts(*sums, foreground=mask.sum(), span=high - low)
    return jnp.where(is_valid.sum(axis=1).sum() == pixel_count, score, jnp.nan)


def _canonicalize_inputs(prediction: ArrayLike, mask: ArrayLike, size: Size) -> tuple[jax.Array, ...]:
    """Returns the uint8 prediction, the mask, `is_valid` [H, W], and the number of pixels that must be valid.

    A pixel is valid if it is in range and not padding. Arguments that are not traced raise `SodError` if invalid.
    """
    mask = jnp.asarray(mask)
    values = inputs.cast_prediction(jnp.asarray(prediction), mask)
    height, width = jnp.asarray(mask.shape if size is None else size, jnp.int32)
    is_unpadded = (jnp.arange(mask.shape[0]) < height)[:, None] & (jnp.arange(mask.shape[1]) < width)
    if not any(isinstance(array, jax.core.Tracer) for array in (values, is_unpadded)):
        if not (0 < height <= mask.shape[0] and 0 < width <= mask.shape[1]):
            raise SodError(f"size=({height}, {width}) must be a positive (height, width) within {mask.shape}.")
        inputs.validate_range(np.asarray(values)[: int(height), : int(width)])
    is_valid = is_unpadded & inputs.is_in_range(values)
    return inputs.quantize_prediction(values), mask & is_unpadded, is_valid, jnp.maximum(height * width, 1)


def _compute_histogram(prediction: jax.Array, mask: jax.Array, is_valid: jax.Array) -> JointHistogram:
    is_lower = jnp.arange(mask.shape[0]) > compute_centroid(mask.sum(axis=1, dtype=jnp.int32))
    is_right = jnp.arange(mask.shape[1]) > compute_centroid(mask.sum(axis=0, dtype=jnp.int32))
    cells = (1024 * is_lower[:, None] + 512 * is_right) + 256 * mask + prediction.astype(jnp.int32)
    cells = jnp.where(is_valid, cells, 2048).ravel()
    counts = jnp.zeros(2049, jnp.int32).at[cells].add(1, mode="promise_in_bounds", wrap_negative_indices=False)
    return JointHistogram(counts[:2048].reshape(4, 2, 256))
