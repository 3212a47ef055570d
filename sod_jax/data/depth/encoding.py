"""Tests on a depth file's values: which mark holes, and whether the rest can be distances in the default unit."""

import numpy as np

from sod_jax.data.depth.camera import get_default_intrinsics

# Sensors mark "no reading" with the maximum of uint8, int16, float16, uint16 (also converted to metres) or 24 bits.
TYPE_MAXIMA = np.float32([255, 32767, 65504, 65535, 65.535, 2**24 - 1])
MIN_HUGE_MARKER = 1e9  # Renderers write 1e10, or the maximum of a 32-bit type.
MIN_FAR_PLANE_METRES = 999
MAX_MEDIAN_METRES = 100
MAX_HHA_HEIGHT_METRES = 2.55
MILLIMETRES_PER_METRE = 1000.0


def get_default_scale(dtype: np.dtype) -> float:
    """Returns the default units per metre: floats are metres, and integers are millimetres."""
    return 1.0 if dtype.kind == "f" else MILLIMETRES_PER_METRE


def get_max(values: np.ndarray) -> float:
    """Returns the largest value that is not NaN, or NaN if there is none."""
    return float(np.fmax.reduce(values, axis=None, initial=np.nan))


def get_min(values: np.ndarray) -> float:
    """Returns the smallest value that is not NaN, or NaN if there is none."""
    return float(np.fmin.reduce(values, axis=None, initial=np.nan))


def mark_invalid_values(raw: np.ndarray) -> np.ndarray:
    """Returns `raw` as float32, with NaN for what is a hole in depth of any kind: infinity and markers such as 1e10."""
    with np.errstate(over="ignore"):
        values = raw.astype(np.float32, order="C")
    magnitudes = np.abs(values)
    if get_max(magnitudes) >= MIN_HUGE_MARKER:
        is_huge = magnitudes >= MIN_HUGE_MARKER
        # A map that is stretched over a 32-bit type has many values just below the limit too.
        is_stretched = np.mean((magnitudes >= MIN_HUGE_MARKER / 10) & ~is_huge) > 0.01
        values[np.isinf(values) if is_stretched else is_huge] = np.nan
    return values


def mark_invalid_distances(values: np.ndarray, scale: float) -> np.ndarray:
    """Returns a copy of `values` with NaN where metric depth has a hole.

    Holes are values up to 0, the maximum of a numeric type, and a renderer's far plane: a largest value that lies a
    kilometre away at `scale` units per metre, and ten times as far as all others.
    """
    max_value = np.float32(get_max(values))
    is_marker = max_value in TYPE_MAXIMA or (
        max_value >= MIN_FAR_PLANE_METRES * scale and max_value >= 10 * get_max(values[values < max_value]) > 0
    )
    return np.where((values <= 0) | (values == max_value) if is_marker else values <= 0, np.float32(np.nan), values)


def has_negative_distances(values: np.ndarray) -> bool:
    """Returns whether many values are negative, other than one whole number such as -1 that marks holes."""
    negative = values[values < 0]
    if negative.size <= 0.02 * np.count_nonzero(np.abs(values) > 0):
        return False
    return bool(negative.min() < negative.max() or negative[0] % 1)


def describe_relative_encoding(values: np.ndarray, distances: np.ndarray, dtype: np.dtype) -> str | None:
    """Returns why a map looks like relative depth of unknown polarity, or None if it can hold distances.

    Args:
        values: The result of `mark_invalid_values`.
        distances: The result of `mark_invalid_distances`.
        dtype: The type that the file stores.
    """
    max_value, max_distance = get_max(values), get_max(distances)
    if not get_min(values) < max_value or max_value <= 0:
        return None
    if dtype.kind != "f" and (max_value <= 255 or max_distance <= 255):
        return "is 8-bit depth, which circulates in both polarities"
    if max_distance <= 1:
        return "holds floats within 0..1"
    if max_value == 255 or (100 < max_distance <= 255 and not get_max(distances % 1)):
        return "holds 8-bit levels"
    # A sensor may mark holes with 65535. A stretched map also fills the range below.
    if 65000 <= max_value <= 65535 and np.count_nonzero(distances > 20000) > 0.01 * np.count_nonzero(distances > 0):
        return "holds values stretched to 0..65535"
    return None


def get_plausible_scale(distances: np.ndarray, dtype: np.dtype) -> float | None:
    """Returns the default scale of `dtype`, or None if the map has 8 bits or a median beyond `MAX_MEDIAN_METRES`."""
    scale = get_default_scale(dtype)
    if not get_min(distances) < get_max(distances):
        return scale
    is_far = np.count_nonzero(distances > MAX_MEDIAN_METRES * scale) > np.count_nonzero(distances > 0) / 2
    return None if dtype == np.uint8 or is_far else scale


def suggests_finer_unit(distances: np.ndarray, scale: float) -> bool:
    """Returns whether the values look like those of a unit finer than 1 / `scale` metres."""
    sample = distances.ravel()[::7]
    sample = sample[sample > 0]
    if len(np.unique(sample[:: max(1, len(sample) // 1000)])) <= 16:
        return False
    near, far = np.percentile(sample, (1, 90)) / scale
    # TUM stores millimetres times 5, and SUN RGB-D times 8. Their sensors measure from 0.4 m, which then reads as 2 m.
    is_multiple = near > 2 and any(np.mean(sample % factor == 0) > 0.9 for factor in (5, 8))
    # A scene that extends in depth, unlike a distant wall, normally starts within a few metres of the camera. A road
    # may not, but most of its points are low.
    starts_far = near > 5.5 and far > 1.2 * near
    if is_multiple and far > 4:
        return True
    return bool(is_multiple or starts_far) and _get_high_fraction(distances / scale) > 1 / 3


def _get_high_fraction(metres: np.ndarray) -> float:
    """Returns the fraction of points above HHA's range of heights, for a level camera with the default intrinsics."""
    _, fy, _, cy = get_default_intrinsics(*metres.shape)
    heights = ((cy - np.arange(1, len(metres) + 1))[:, None] / fy * metres)[metres > 0]
    return float(np.mean(heights > np.percentile(heights, 0.5) + MAX_HHA_HEIGHT_METRES))
