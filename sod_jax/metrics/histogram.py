"""The joint histogram of a prediction and its mask, from which MAE, S, F, E, IoU and Dice are computed.

Counts are integers, so they are exact at any image size, and so is every comparison of a pixel with a threshold.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

type Array = Any  # A NumPy or JAX array. The formulas take their operations from its array API namespace.

# The indices of the two single thresholds in `JointHistogram.compute_thresholds`, after the curves' 256.
ADAPTIVE_INDEX, HALF_INDEX = 256, 257


class JointHistogram(NamedTuple):
    """counts[..., quadrant, label, value]: int32 pixel counts by S-measure quadrant, mask label and 8-bit value."""

    counts: Array

    @property
    def xp(self) -> Any:
        """`numpy` or `jax.numpy`."""
        return self.counts.__array_namespace__()

    @property
    def by_label(self) -> Array:
        """The counts [..., 2, 256] of the background and the foreground."""
        return self.counts.sum(axis=-3)

    def compute_range(self) -> tuple[Array, Array]:
        """Returns the values [..., 1] that min-max normalisation maps to 0 and 1."""
        is_present = self.counts.any(axis=(-3, -2))
        first, last = (array.argmax(axis=-1, keepdims=True) for array in (is_present, is_present[..., ::-1]))
        return get_normalization_range(first, 255 - last)

    def compute_levels(self) -> Array:
        """Returns the level [..., 256] of each 8-bit value: its result under min-max normalisation."""
        low, high = self.compute_range()
        return (self.xp.arange(256) - low) / (high - low)

    def compute_thresholds(self) -> Array:
        """Returns the smallest 8-bit value [..., 258] that passes each threshold, as float64 arithmetic decides it.

        The conditions are floor(255 level) >= t for t in 0..255, level >= min(2 mean level, 1), and level > 0.5.
        """
        xp, (low, high) = self.xp, self.compute_range()
        span, steps = high - low, xp.arange(256)
        divisors, starts, truncation_table = map(xp.asarray, _build_truncation_table())
        is_truncated = truncation_table[starts[span] + low * (divisors[span] + 1) + steps * divisors[span] // 255]
        curve = steps * span // 255 + ((steps * span % 255 != 0) | is_truncated)
        doubled_mean, doubled_remainder = round_mean(2 * (steps - low), self.counts.sum(axis=(-3, -2)))
        adaptive = xp.minimum(doubled_mean + (doubled_remainder > 0), span)
        half = span // 2 + ~((span % 2 == 0) & xp.asarray(_build_midpoint_table())[low, high])
        return low + xp.concatenate([curve, adaptive, half], axis=-1)


def get_normalization_range(minimum: Array, maximum: Array) -> tuple[Array, Array]:
    """Returns the signed integers that become 0 and 1. For a constant map they are 0 and 255."""
    is_constant = minimum == maximum
    return minimum - is_constant * minimum, maximum + is_constant * (255 - maximum)


def round_mean(values: Array, counts: Array) -> tuple[Array, Array]:
    """Returns an integer [..., 1] next to the mean of `values`, and twice the sum of `counts` * (`values` - it).

    It needs only 32 bits: integer arithmetic is modular, so the small sum is exact even if its terms overflow.
    """
    xp = counts.__array_namespace__()
    total = xp.maximum(counts.sum(axis=-1, keepdims=True), 1)
    estimate = xp.round((values.astype(np.float32) * counts).sum(axis=-1, keepdims=True) / total).astype(np.int32)
    return estimate, (2 * (values - estimate) * counts).sum(axis=-1, keepdims=True)


def compute_centroid(counts: Array) -> Array:
    """Returns the mean index [1] weighted by `counts`, rounded half to even. The quadrants meet after this index."""
    xp = counts.__array_namespace__()
    estimate, doubled_remainder = round_mean(xp.arange(len(counts)), counts)
    return estimate + xp.sign(doubled_remainder) * (xp.abs(doubled_remainder) + estimate % 2 > counts.sum())


def _normalize_in_float64(value: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return (value / 255 - low / 255) / (high / 255 - low / 255)


@functools.cache
def _build_truncation_table() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each value whose 255 level is an integer, tabulates whether the float64 result is below that integer.

    With a span s and g = gcd(s, 255), those are the g + 1 values low + k s / g. The table is ordered by s, low and k.
    """
    divisors = np.gcd(np.arange(256), 255)
    tables = [np.zeros(0, bool)]
    for span, divisor in enumerate(divisors[1:], start=1):
        low, k = np.arange(256 - span)[:, None], np.arange(divisor + 1)
        levels = _normalize_in_float64(low + k * span // divisor, low, low + span)
        tables.append((255 * levels < 255 * k // divisor).ravel())
    starts = np.cumsum([0, *map(len, tables[:-1])])
    return divisors.astype(np.int32), starts.astype(np.int32), np.concatenate(tables)


@functools.cache
def _build_midpoint_table() -> np.ndarray:
    """Tabulates, by [low, high], whether the float64 level of the midpoint exceeds 0.5."""
    low, high = np.indices((256, 256))
    return _normalize_in_float64((low + high) // 2, low, np.where(high == low, low + 1, high)) > 0.5
