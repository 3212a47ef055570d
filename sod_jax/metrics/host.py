"""Scoring NumPy maps of any size, without JAX. Whatever depends on the mask alone is computed once."""

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from sod_jax.metrics import boundaries, correction_effort, inputs, size_invariance
from sod_jax.metrics.counting import Box, count_values, split_into_quadrants
from sod_jax.metrics.histogram import HALF_INDEX, JointHistogram
from sod_jax.metrics.host_weighting import MaskWeighting
from sod_jax.metrics.measures import Scores, compute_histogram_scores

SIZE_INVARIANT_KEYS = frozenset({"si_mae", "si_max_f", "si_mean_f"})
CONTOUR_KEYS = frozenset({"boundary_iou", "multiscale_iou", "hce"})


class Measurement(NamedTuple):
    """What remains of a prediction's pixels: its histogram, and the scores that are no function of the histogram."""

    histogram: JointHistogram
    values: dict[str, float]


def score(prediction: np.ndarray, mask: np.ndarray, *, distance: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Scores a NumPy map of any size. It uses NumPy and OpenCV, so nothing is compiled.

    Args:
        prediction: A map [H, W]: uint8, or floats in 0..1, which are rounded to 8 bits.
        mask: The bool ground truth [H, W].
        distance: `distance_to_foreground(mask)`, to compute weighted F too.

    Returns:
        The fields of `Scores` by name and, if `distance` is given, "weighted_f".

    Raises:
        SodError: If `prediction` has NaN or floats outside 0..1, such as logits.
        ValueError: If the shapes differ.
        TypeError: If a dtype is not one of the above.
    """
    keys = Scores._fields if distance is None else (*Scores._fields, "weighted_f")
    return MaskScorer(mask, distance).score(prediction, keys)


def score_measurements(measurements: Sequence[Measurement], keys: Collection[str]) -> dict[str, np.ndarray]:
    """Returns the float32 scores named in `keys`, with a row per measurement. A batch amortises NumPy's overhead."""
    histogram = JointHistogram(np.stack([measurement.histogram.counts for measurement in measurements]))
    values = compute_histogram_scores(histogram, keys)
    values |= {key: [measurement.values[key] for measurement in measurements] for key in keys if key not in values}
    return {key: np.array(values[key], np.float32) for key in sorted(values)}


class MaskScorer:
    """Scores any number of predictions against one bool `mask`, and computes each transform of the mask only once.

    A key is one of `HISTOGRAM_KEYS`, `SIZE_INVARIANT_KEYS` or `CONTOUR_KEYS`, "weighted_f" or "is_mask_empty".
    """

    def __init__(self, mask: np.ndarray, distance: np.ndarray | None = None) -> None:
        if distance is not None:
            inputs.validate_shape("distance", distance, mask)
        self.mask, self._distance = mask, distance

    def score(self, prediction: np.ndarray, keys: Collection[str]) -> dict[str, np.ndarray]:
        """Computes the float32 scores named in `keys`."""
        return {key: rows[0] for key, rows in score_measurements([self.measure(prediction, keys)], keys).items()}

    def measure(self, prediction: np.ndarray, keys: Collection[str]) -> Measurement:
        """Does the part of `score` that reads pixels. `score_measurements` does the rest."""
        prediction = inputs.cast_prediction(prediction, self.mask)
        inputs.validate_range(prediction)
        prediction = inputs.quantize_prediction(prediction)
        counts = np.array([count_values(prediction[box], self._labels[box]) for box in self._quadrants])
        histogram, is_mask_empty = JointHistogram(counts), not counts[:, 1].any()
        values = {"is_mask_empty": float(is_mask_empty)}
        if "weighted_f" in keys:
            values["weighted_f"] = 0 if is_mask_empty else self._weighting.compute_weighted_f(prediction, histogram)
        if SIZE_INVARIANT_KEYS.intersection(keys):
            values |= size_invariance.compute_size_invariant_scores(prediction, self._labels, self._boxes, histogram)
        if CONTOUR_KEYS.intersection(keys):
            binary_prediction = prediction >= int(histogram.compute_thresholds()[HALF_INDEX])
            values |= self._score_contours(binary_prediction.view(np.uint8), keys)
        return Measurement(histogram, values)

    def _score_contours(self, binary_prediction: np.ndarray, keys: Collection[str]) -> dict[str, float]:
        values = {}
        if "boundary_iou" in keys:
            values["boundary_iou"] = boundaries.compute_boundary_iou(binary_prediction, self._boundary)
        if "multiscale_iou" in keys:
            values["multiscale_iou"] = boundaries.compute_multiscale_iou(binary_prediction, self._edge_pyramid)
        if "hce" in keys:
            values["hce"] = correction_effort.count_corrections(binary_prediction.view(bool), self.mask, self._skeleton)
        return values

    @functools.cached_property
    def _labels(self) -> np.ndarray:
        return self.mask.astype(np.uint8, order="C")  # A view would expose the byte 255 of Pillow's bool arrays.

    @functools.cached_property
    def _quadrants(self) -> list[Box]:
        return split_into_quadrants(self._labels)

    @functools.cached_property
    def _weighting(self) -> MaskWeighting:
        return MaskWeighting(self._labels, self._distance)

    @functools.cached_property
    def _boxes(self) -> list[Box]:
        return size_invariance.find_object_boxes(self._labels)

    @functools.cached_property
    def _boundary(self) -> np.ndarray:
        return boundaries.extract_boundary(self._labels)

    @functools.cached_property
    def _edge_pyramid(self) -> list[np.ndarray]:
        return boundaries.build_edge_pyramid(self._labels)

    @functools.cached_property
    def _skeleton(self) -> np.ndarray:
        return correction_effort.compute_skeleton(self._labels.view(bool))
