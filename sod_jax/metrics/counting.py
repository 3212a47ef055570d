"""Counting pixels on the host. OpenCV releases the GIL, and needs neither padding nor a compilation per image size."""

import cv2
import numpy as np

from sod_jax.metrics.histogram import compute_centroid

# calcHist returns float32, which counts exactly up to this value.
MAX_EXACT_COUNT = 1 << 24

type Box = tuple[slice, slice]


def count_values(prediction: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns int32 counts [2, 256] by label (0 or 1) and 8-bit value. Pixels with other uint8 labels are omitted."""
    counts = np.zeros((2, 256), np.int32)
    if prediction.size:
        row_count = max(MAX_EXACT_COUNT // prediction.shape[1], 1)
        for top in range(0, len(prediction), row_count):
            channels = [labels[top : top + row_count], prediction[top : top + row_count]]
            counts += cv2.calcHist(channels, [0, 1], None, [2, 256], [0, 2, 0, 256]).astype(np.int32)
    return counts


def split_into_quadrants(labels: np.ndarray) -> list[Box]:
    """Returns the S-measure's four quadrants of a uint8 mask of 0 and 1, in the order of `JointHistogram`."""
    row, column = (
        compute_centroid(cv2.reduce(labels, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()).item() + 1
        for axis in (1, 0)
    )
    return [(rows, columns) for rows in np.s_[:row, row:] for columns in np.s_[:column, column:]]
