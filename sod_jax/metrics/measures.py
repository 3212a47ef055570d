"""MAE, S-measure, F-measure, E-measure and the overlap scores, as functions of joint histograms.

The formulas take NumPy or JAX arrays with any leading batch dimensions.
"""

from collections.abc import Collection
from typing import NamedTuple

from sod_jax.metrics.histogram import ADAPTIVE_INDEX, HALF_INDEX, Array, JointHistogram

BETA_SQUARED = 0.3
# Each score that is a quantity at one threshold, or at the curve's 256.
THRESHOLD_SCORES: dict[str, tuple[str, int | slice]] = {
    "precision": ("precision", slice(256)),
    "recall": ("recall", slice(256)),
    "f_curve": ("f", slice(256)),
    "e_curve": ("e", slice(256)),
    **{f"adaptive_{quantity}": (quantity, ADAPTIVE_INDEX) for quantity in ("precision", "recall", "f", "e")},
    **{f"binary_{quantity}": (quantity, HALF_INDEX) for quantity in ("precision", "recall")},
    **{quantity: (quantity, HALF_INDEX) for quantity in ("iou", "dice", "ber")},
}
HISTOGRAM_KEYS = frozenset({"mae", "s_measure", *THRESHOLD_SCORES})


class Scores(NamedTuple):
    """One image's scores. Entry t of a curve [256] predicts the pixels whose normalised 8-bit value is at least t.

    A dataset's max and mean F and E are taken over the curve that is averaged over its images.

    Attributes:
        mae: The mean absolute error.
        s_measure: The structure measure.
        adaptive_f: F at the adaptive threshold: twice the map's mean, at most 1.
        adaptive_e: E at the adaptive threshold.
        iou: Intersection over union of the pixels above 0.5.
        dice: The Dice coefficient of the pixels above 0.5.
        precision: The precision curve.
        recall: The recall curve.
        f_curve: The F-measure curve.
        e_curve: The E-measure curve.
    """

    mae: Array
    s_measure: Array
    adaptive_f: Array
    adaptive_e: Array
    iou: Array
    dice: Array
    precision: Array
    recall: Array
    f_curve: Array
    e_curve: Array


class ConfusionCounts(NamedTuple):
    """Pixel counts [..., thresholds]. Every ratio of them is 0 where its denominator is."""

    true_positives: Array
    false_positives: Array
    foreground: Array
    background: Array

    @property
    def precision(self) -> Array:
        return safe_divide(self.true_positives, self.true_positives + self.false_positives)

    @property
    def recall(self) -> Array:
        return safe_divide(self.true_positives, self.foreground)

    @property
    def f(self) -> Array:
        return combine_precision_and_recall(self.precision, self.recall)

    @property
    def iou(self) -> Array:
        return safe_divide(self.true_positives, self.foreground + self.false_positives)

    @property
    def dice(self) -> Array:
        return safe_divide(2 * self.true_positives, self.foreground + self.true_positives + self.false_positives)

    @property
    def ber(self) -> Array:
        """The balanced error rate."""
        return 1 - (self.recall + safe_divide(self.background - self.false_positives, self.background)) / 2

    @property
    def e(self) -> Array:
        """The enhanced alignment."""
        true_positives, false_positives, foreground, background = self
        pixel_count, positives = foreground + background, true_positives + false_positives
        negatives, xp = pixel_count - positives, positives.__array_namespace__()

        def compute_alignment(prediction: Array, label: Array) -> Array:  # Each minus its mean, times `pixel_count`.
            a, b = prediction / pixel_count, label / pixel_count
            return (safe_divide(2 * a * b, a * a + b * b) + 1) ** 2 / 4

        total = (
            true_positives * compute_alignment(negatives, background)
            + false_positives * compute_alignment(negatives, -foreground)
            + (foreground - true_positives) * compute_alignment(-positives, background)
            + (background - false_positives) * compute_alignment(-positives, -foreground)
        )
        total = xp.where(foreground == 0, negatives, xp.where(background == 0, positives, total))
        return total / xp.maximum(pixel_count - 1, 1)


def compute_histogram_scores(histogram: JointHistogram, keys: Collection[str]) -> dict[str, Array]:
    """Computes those of `HISTOGRAM_KEYS` that are in `keys`."""
    values, counts = {}, histogram.by_label
    if "mae" in keys:
        values["mae"] = sum_absolute_errors(counts, histogram.compute_levels()) / counts.sum(axis=(-2, -1))
    if "s_measure" in keys:
        values["s_measure"] = _compute_structure_measure(histogram)
    if selected := {key: source for key, source in THRESHOLD_SCORES.items() if key in keys}:
        confusion = count_confusion(counts, histogram.compute_thresholds())
        quantities = {name: getattr(confusion, name) for name in {name for name, _ in selected.values()}}
        values |= {key: quantities[name][..., index] for key, (name, index) in selected.items()}
    return values


def count_confusion(counts: Array, thresholds: Array) -> ConfusionCounts:
    """Binarises the pixels `counts` [..., 2, 256] at each of the 8-bit `thresholds` [..., T]."""
    tail_sums = counts[..., ::-1].cumsum(axis=-1)[..., ::-1]
    positives = counts.__array_namespace__().take_along_axis(tail_sums, thresholds[..., None, :], axis=-1)
    return ConfusionCounts(positives[..., 1, :], positives[..., 0, :], tail_sums[..., 1, :1], tail_sums[..., 0, :1])


def sum_absolute_errors(counts: Array, levels: Array) -> Array:
    """Returns the sum of |level - label| over the pixels `counts` [..., 2, 256]."""
    return (counts[..., 0, :] * levels + counts[..., 1, :] * (1 - levels)).sum(axis=-1)


def combine_precision_and_recall(precision: Array, recall: Array, beta_squared: float = BETA_SQUARED) -> Array:
    """Returns the F-measure."""
    return safe_divide((1 + beta_squared) * precision * recall, beta_squared * precision + recall)


def safe_divide(numerator: Array, denominator: Array) -> Array:
    """Returns the quotient, or 0 where `denominator` is 0. It accepts Python numbers too."""
    is_zero = denominator == 0
    return numerator / (denominator + is_zero) * (denominator != 0)


def _compute_mean_and_deviations(counts: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """For `counts` [..., R, 256], returns the mean level and each level minus it: exactly 0 in a constant region."""
    mode, span = counts.argmax(axis=-1), high - low
    offsets = (counts.__array_namespace__().arange(256) - mode[..., None]) / span[..., None]
    mean_offset = safe_divide((counts * offsets).sum(axis=-1), counts.sum(axis=-1))
    return (mode - low) / span + mean_offset, offsets - mean_offset[..., None]


def _compute_structure_measure(histogram: JointHistogram) -> Array:
    xp, value_range, label_counts = histogram.xp, histogram.compute_range(), histogram.by_label
    areas = label_counts.sum(axis=-1)
    pixel_count = areas.sum(axis=-1, keepdims=True)

    # The object term: the mean and standard deviation of the prediction in the mask, and of its complement outside.
    means, deviations = _compute_mean_and_deviations(label_counts, *value_range)
    standard_deviations = xp.sqrt(safe_divide((label_counts * deviations**2).sum(axis=-1), areas - 1))
    agreements = xp.stack([1 - means[..., 0], means[..., 1]], axis=-1)
    object_term = (areas / pixel_count * 2 * agreements / (agreements**2 + 1 + standard_deviations)).sum(axis=-1)

    # The region term: SSIM in the four quadrants around the mask's centroid. The variances' divisors cancel.
    background, foreground = histogram.counts[..., 0, :], histogram.counts[..., 1, :]
    counts = background + foreground
    sizes = counts.sum(axis=-1)
    x, deviations = _compute_mean_and_deviations(counts, *value_range)
    not_y, y = safe_divide(background.sum(axis=-1), sizes), safe_divide(foreground.sum(axis=-1), sizes)
    covariances = (foreground * deviations).sum(axis=-1) * not_y - (background * deviations).sum(axis=-1) * y
    denominator = (x**2 + y**2) * ((counts * deviations**2).sum(axis=-1) + sizes * y * not_y)
    similarities = xp.where(denominator == 0, 1, safe_divide(4 * x * y * covariances, denominator))
    region_term = (sizes / pixel_count * similarities).sum(axis=-1)

    combined = xp.maximum((object_term + region_term) / 2, 0)
    return xp.where(areas[..., 1] == 0, agreements[..., 0], xp.where(areas[..., 0] == 0, agreements[..., 1], combined))
