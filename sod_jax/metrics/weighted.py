"""The terms of the weighted F-measure (Margolin et al., 2014), for NumPy or JAX arrays."""

import functools

import cv2
import numpy as np

from sod_jax.metrics.histogram import Array
from sod_jax.metrics.inputs import validate_mask
from sod_jax.metrics.measures import ConfusionCounts, combine_precision_and_recall

GAUSSIAN_RADIUS = 3
_GAUSSIAN = np.exp(-(np.arange(-GAUSSIAN_RADIUS, GAUSSIAN_RADIUS + 1) ** 2) / (2 * 5**2))
GAUSSIAN = (_GAUSSIAN / _GAUSSIAN.sum()).astype(np.float32)
# Only background within the Gaussian's 7x7 window of the mask is read, so its nearest foreground is this close.
MAX_DISTANCE = GAUSSIAN_RADIUS * 2**0.5 + 0.01
SEARCH_RADIUS = int(MAX_DISTANCE)


def distance_to_foreground(mask: np.ndarray) -> np.ndarray:
    """Computes each pixel's exact Euclidean distance to the mask. It runs on the host, and cannot be traced.

    Args:
        mask: The bool ground truth [H, W].

    Returns:
        Float32 distances [H, W] in pixels.

    Raises:
        TypeError: If `mask` is not bool.
    """
    validate_mask(mask)
    return cv2.distanceTransform(np.logical_not(mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def compute_proximity(distance: Array) -> Array:
    """Returns 0.5 ** (`distance` / 5). A false positive at `distance` from the mask has the weight 2 minus this."""
    return distance.__array_namespace__().exp(distance * np.float32(np.log(0.5) / 5))


def find_nearest_foreground(padded_mask: Array, rows: Array, columns: Array, distances: Array) -> Array:
    """Returns the flat index in the mask of the foreground nearest to each pixel (`rows`, `columns`).

    `padded_mask` has a border of `SEARCH_RADIUS` background pixels. The pixels' exact `distances` to the mask leave at
    most 8 candidates each. The result is arbitrary beyond `MAX_DISTANCE`.
    """
    xp, padded_width = padded_mask.__array_namespace__(), padded_mask.shape[1]
    width, (row_offsets, column_offsets) = padded_width - 2 * SEARCH_RADIUS, _build_offset_tables()
    squared_distances = (xp.minimum(distances, MAX_DISTANCE) ** 2 + 0.5).astype(int)
    padded_offsets = xp.asarray((row_offsets + SEARCH_RADIUS) * padded_width + column_offsets + SEARCH_RADIUS)
    candidates = padded_offsets.take(squared_distances, axis=0) + (rows * padded_width + columns)[:, None]
    choices = padded_mask.take(candidates).argmax(axis=1)
    return rows * width + columns + xp.asarray(row_offsets * width + column_offsets)[squared_distances, choices]


def compute_true_positive_weights(values: Array, smoothed_errors: Array, low: Array, high: Array) -> Array:
    """Returns 1 - min(error, smoothed error) for foreground pixels, in units of 1 / (`high` - `low`)."""
    return values.__array_namespace__().maximum(values, high - smoothed_errors) - low


def combine_weighted_counts(true_positives: Array, false_positives: Array, *, foreground: Array, span: Array) -> Array:
    """Returns weighted F from the two weighted sums, which are in units of 1 / `span`."""
    counts = ConfusionCounts(true_positives / span, false_positives / span, foreground, background=None)
    return combine_precision_and_recall(counts.precision, counts.recall, beta_squared=1)


@functools.cache
def _build_offset_tables() -> np.ndarray:
    """Returns the row and the column offsets [2, squared distance, 8]. As in SciPy, ties go left and then up."""
    steps = range(-SEARCH_RADIUS, SEARCH_RADIUS + 1)
    tables = np.zeros((2, round(MAX_DISTANCE**2) + 1, 8), int)
    for squared_distance in range(1, tables.shape[1]):
        offsets = [(row, column) for column in steps for row in steps if row**2 + column**2 == squared_distance]
        tables[:, squared_distance, : len(offsets)] = np.transpose(offsets)
    return tables
