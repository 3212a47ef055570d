"""Size-invariant MAE and F (Li et al., 2024): every object is scored in its bounding box, with equal weight."""

import cv2
import numpy as np

from sod_jax.metrics.counting import Box, count_values
from sod_jax.metrics.histogram import JointHistogram
from sod_jax.metrics.measures import count_confusion, sum_absolute_errors

MIN_OBJECT_AREA = 50


def find_object_boxes(labels: np.ndarray) -> list[Box]:
    """Returns the boxes of the 4-connected components of at least `MIN_OBJECT_AREA` pixels, or else of the largest.

    An empty mask has one box, the whole image.
    """
    components = cv2.connectedComponentsWithStats(labels, connectivity=4)[2][1:]
    if not len(components):
        return [np.s_[:, :]]
    min_area = min(MIN_OBJECT_AREA, components[:, cv2.CC_STAT_AREA].max())
    return [np.s_[y : y + height, x : x + width] for x, y, width, height, area in components if area >= min_area]


def compute_size_invariant_scores(
    prediction: np.ndarray, labels: np.ndarray, boxes: list[Box], histogram: JointHistogram
) -> dict[str, float]:
    """Returns "si_mae", "si_max_f" and "si_mean_f". `histogram` is that of the whole image."""
    levels, thresholds = histogram.compute_levels(), histogram.compute_thresholds()[:256]
    remaining_labels, box_errors, f_curves = labels.copy(), [], []
    for box in boxes:
        counts = count_values(prediction[box], labels[box])
        box_errors.append(sum_absolute_errors(counts, levels) / labels[box].size)
        # F is that of the whole image, with the prediction and the mask set to 0 outside the box.
        counts[0, thresholds[0]] += labels.size - labels[box].size
        f_curves.append(count_confusion(counts, thresholds).f)
        remaining_labels[box] = 2
    # The area outside all boxes is one more region, whose weight is its ratio to the area inside them.
    remaining_counts = count_values(prediction, remaining_labels)
    box_area = labels.size - int(remaining_counts.sum())
    remaining_error = sum_absolute_errors(remaining_counts, levels) / box_area
    return {
        "si_mae": (sum(box_errors) + remaining_error) / (len(boxes) + labels.size / box_area - 1),
        "si_max_f": np.max(f_curves, axis=1).mean(),
        "si_mean_f": np.mean(f_curves),
    }
