"""Weighted F of NumPy maps. It reads only the pixels near the mask, and takes the rest from the histogram."""

import cv2
import numpy as np

from sod_jax.metrics import weighted
from sod_jax.metrics.counting import Box
from sod_jax.metrics.histogram import JointHistogram

# Beyond this distance the proximity is below 2 ** -16. Omitting it changes weighted F by less than 2e-6.
PROXIMITY_RADIUS = 80
SEARCH_CHUNK_SIZE = 1 << 18  # Bounds the memory of the nearest-foreground search for a mask with long contours.


class MaskWeighting:
    """The transforms that weighted F needs of `labels`, a uint8 mask of 0 and 1 with some foreground."""

    def __init__(self, labels: np.ndarray, distance: np.ndarray | None = None) -> None:
        self._proximity_box = _find_box(labels, PROXIMITY_RADIUS)
        labels = labels[self._proximity_box]
        mask = labels.view(bool)
        distance = weighted.distance_to_foreground(mask) if distance is None else distance[self._proximity_box]
        self._proximity = weighted.compute_proximity(distance)

        # The pixels that the Gaussian reads, relative to `_proximity_box`.
        self._gaussian_box = _find_box(labels, weighted.GAUSSIAN_RADIUS)
        self._labels, distance = labels[self._gaussian_box], distance[self._gaussian_box]
        radius = weighted.SEARCH_RADIUS
        padded_mask = cv2.copyMakeBorder(self._labels, radius, radius, radius, radius, cv2.BORDER_CONSTANT).view(bool)
        self._outer_indices = np.flatnonzero((distance <= weighted.MAX_DISTANCE) > self._labels.view(bool))
        self._nearest_indices = np.empty_like(self._outer_indices)
        for start in range(0, len(self._outer_indices), SEARCH_CHUNK_SIZE):
            chunk = slice(start, start + SEARCH_CHUNK_SIZE)
            rows, columns = np.divmod(self._outer_indices[chunk], distance.shape[1])
            distances = distance[rows, columns]
            self._nearest_indices[chunk] = weighted.find_nearest_foreground(padded_mask, rows, columns, distances)

    def compute_weighted_f(self, prediction: np.ndarray, histogram: JointHistogram) -> float:
        """Returns weighted F of the uint8 `prediction`, whose joint histogram with the mask is `histogram`."""
        low, high = (bound.item() for bound in histogram.compute_range())
        counts, values = histogram.by_label, prediction[self._proximity_box]
        background_sum, foreground_sum = counts @ np.arange(-low, 256 - low)
        # This sum includes the foreground, where the proximity is 1.
        discount = np.einsum("ij,ij->i", values - np.uint8(low) if low else values, self._proximity).sum(dtype=float)
        false_positives = max(2 * background_sum - (discount - foreground_sum), 0)

        values, kernel, foreground = values[self._gaussian_box], weighted.GAUSSIAN, int(counts[1].sum())
        errors = np.subtract(high, values, order="C")
        errors.put(self._outer_indices, errors.take(self._nearest_indices))
        errors = cv2.sepFilter2D(errors, cv2.CV_32F, kernel, kernel, borderType=cv2.BORDER_CONSTANT)
        weights = weighted.compute_true_positive_weights(values, errors, low, high)
        true_positives = cv2.mean(weights, self._labels)[0] * foreground
        return weighted.combine_weighted_counts(true_positives, false_positives, foreground=foreground, span=high - low)


def _find_box(labels: np.ndarray, margin: int) -> Box:
    """Returns the bounding box of the foreground, extended by `margin` pixels."""
    left, top, width, height = cv2.boundingRect(labels)
    return np.s_[max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin]
