"""Reading masks and saliency maps."""

import logging
from collections.abc import Sequence

import cv2
import numpy as np

from sod_jax.errors import SodError, format_list
from sod_jax.io.images import Source, describe_source, scale_to_uint8, wrap_decode_errors
from sod_jax.io.samples import CHROMA_TOLERANCE, read_samples, split_brightness_and_chroma

log = logging.getLogger(__name__)

MASK_THRESHOLD = 128
MAX_CLASS_INDEX = 32
VOC_VOID_COLOR = (224, 224, 192)  # PASCAL VOC's outline of pixels that belong to no object.


def read_map(source: Source) -> np.ndarray:
    """Reads a saliency map as uint8 [H, W].

    A map of 0..255 in a wider type, and one of only 0 and 1, equal their 8-bit form. A cut-out's alpha is the map.

    Raises:
        SodError: If the file cannot be read, or is coloured by a colour map.
    """
    levels = _read_levels(source)
    if levels.ndim == 3:
        brightness, chroma = split_brightness_and_chroma(levels)
        # A map drawn in one channel alone keeps its values.
        if np.mean(chroma > CHROMA_TOLERANCE) > 0.001 and sum(levels[..., i].any() for i in range(3)) > 1:
            raise SodError(
                f"{describe_source(source)} is coloured, as by a colour map, so its saliency values cannot be "
                "recovered. Save it as a grey image."
            )
        levels = brightness
    return levels * np.uint8(255) if levels.max() == 1 else levels


def read_mask(source: Source) -> np.ndarray:
    """Reads a mask as bool [H, W].

    In a grey mask the foreground is above 128, or 1 if the file holds only 0 and 1. In a coloured mask it is whatever
    differs from the background colour. A cut-out's alpha is the mask.

    Raises:
        SodError: If the file cannot be read, or holds class indices or a photograph.
    """
    levels = _read_levels(source, is_mask=True)
    if levels.ndim == 3:
        brightness, chroma = split_brightness_and_chroma(levels)
        tolerance = brightness.max() // 8
        if np.count_nonzero(chroma > tolerance) > 0.01 * np.count_nonzero(brightness > tolerance):
            return _segment_colors(levels, brightness, source)
        levels = brightness
    max_level = levels.max()
    if 1 < max_level <= MAX_CLASS_INDEX:
        raise SodError(
            f"{describe_source(source)} holds class indices up to {max_level}, not a mask. "
            "Save the foreground as 255, or as 1, and the background as 0."
        )
    return levels > (0 if max_level == 1 else MASK_THRESHOLD)


def report_empty_masks(empty_masks: Sequence[Source], mask_count: int, label: str) -> None:
    """Logs how many masks of a set have no foreground, and rejects a set that the threshold of 128 emptied.

    Args:
        empty_masks: The files for which `read_mask` returned no foreground.
        mask_count: The number of masks in the set.
        label: The name of the set, for messages.

    Raises:
        SodError: If every mask is empty, although some have grey levels above 0.
    """
    validate_mask_threshold(empty_masks, mask_count, label)
    log_empty_masks(list(map(describe_source, empty_masks)), mask_count, label)


def validate_mask_threshold(empty_masks: Sequence[Source], mask_count: int, label: str) -> None:
    """Rejects a set whose masks are all empty, unless they are all wholly black."""
    if len(empty_masks) == mask_count:
        for source in empty_masks:
            if max_level := _read_levels(source).max():
                raise SodError(
                    f"Every mask of {label} is empty: the foreground of a grey mask is above {MASK_THRESHOLD}, and "
                    f"the largest value in {describe_source(source)} is {max_level}. Save the foreground as 255."
                )


def log_empty_masks(names: Sequence[str], mask_count: int, label: str) -> None:
    """Logs the count and the names of a set's empty masks, if there are any."""
    if names:
        log.warning("%d of %d masks of %s are empty: %s.", len(names), mask_count, label, format_list(names))


def _read_levels(source: Source, *, is_mask: bool = False) -> np.ndarray:
    """Returns uint8 grey levels [H, W] or colours [H, W, 3]. For a cut-out, the grey levels are its alpha."""
    samples = read_samples(source)
    with wrap_decode_errors(source):
        if samples.ndim == 2 or samples.shape[-1] == 3:
            return _convert_to_levels(samples)
        colors, alpha = _convert_to_levels(samples[..., :3]), _convert_to_levels(samples[..., 3])
    if not _is_cutout(colors, alpha):
        return colors if alpha.min() == alpha.max() else colors * (alpha[..., None] > MASK_THRESHOLD)
    # Annotation tools export translucent overlays, whose largest alpha is the foreground.
    is_translucent = is_mask and 0 < alpha.max() <= MASK_THRESHOLD
    return cv2.convertScaleAbs(alpha, alpha=255 / alpha.max()) if is_translucent else alpha


def _convert_to_levels(samples: np.ndarray) -> np.ndarray:
    """Converts to uint8. Whole numbers within 0..255 keep their values, whatever their type."""
    if samples.dtype == np.uint8:
        return samples
    if samples.min() >= 0 and samples.max() <= 255 and not (samples % 1).any():
        return samples.astype(np.uint8)
    is_16_bit = samples.dtype.kind in "iu" and samples.min() >= 0 and samples.max() <= 65535
    return scale_to_uint8(samples.astype(np.uint16) if is_16_bit else samples)


def _is_cutout(colors: np.ndarray, alpha: np.ndarray) -> bool:
    """Returns whether `alpha` is the content, and not constant or just a transparent margin around a grey map."""
    if alpha.min() == alpha.max():
        return not alpha.any()
    is_visible = alpha > MASK_THRESHOLD
    _, _, width, height = cv2.boundingRect(is_visible.view(np.uint8))
    if not width or np.count_nonzero(is_visible) < 0.95 * width * height:
        return True
    brightness, chroma = split_brightness_and_chroma(colors[is_visible])
    is_grey_map = chroma.max() <= CHROMA_TOLERANCE and np.mean(brightness <= CHROMA_TOLERANCE) > 0.1
    return not (is_visible.all() or (is_grey_map and brightness.max() > MASK_THRESHOLD))


def _segment_colors(colors: np.ndarray, brightness: np.ndarray, source: Source) -> np.ndarray:
    """Returns where `colors` differ from the background: black if there is any, otherwise the border's colour."""
    colors = np.ascontiguousarray(colors)
    histogram = cv2.calcHist([colors], [0, 1, 2], None, [32] * 3, [0, 256] * 3)
    if np.sort(histogram, axis=None)[-64:].sum() < 0.5 * brightness.size:
        raise SodError(f"{describe_source(source)} has the many colours of a photograph, so it is not a mask.")
    border = np.concatenate([colors[0], colors[-1], colors[:, 0], colors[:, -1]])
    background = np.quantile(border, 0.5, axis=0, method="lower")
    is_white = background.min() >= 255 - CHROMA_TOLERANCE and np.ptp(border, axis=0).max() <= CHROMA_TOLERANCE
    distance = brightness
    if is_white or (brightness.min() > CHROMA_TOLERANCE and np.ptp(colors, axis=(0, 1)).any()):
        distance = split_brightness_and_chroma(np.abs(colors.astype(np.int16) - background).astype(np.uint8))[0]
    # The threshold is half the level of the faintest object. Only flat regions count as objects, which leaves out
    # antialiased edges and JPEG ringing.
    is_flat = cv2.morphologyEx(distance, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    object_levels = distance[is_flat & (distance > distance.max() // 8)]
    threshold = (int(object_levels.min(initial=distance.max())) + 1) // 2
    return (distance > min(threshold, distance.max() - 1)) & ~cv2.inRange(
        colors, VOC_VOID_COLOR, VOC_VOID_COLOR
    ).astype(bool)
