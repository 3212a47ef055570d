"""Converting decoded frames to 8-bit SDR RGB."""

from typing import Any

import numpy as np

from sod_jax.io.tone_mapping import BT2020_PRIMARIES, HLG_TRANSFER, PQ_TRANSFER, convert_to_sdr, needs_conversion

# The code points of ITU-T H.273, which FFmpeg uses. BT709 is that of the primaries, the transfer and the matrix.
BT709, UNSPECIFIED = 1, 2
RGB_MATRIX = 0
LIMITED_RANGE, FULL_RANGE = 1, 2  # FFmpeg's AVCOL_RANGE_MPEG and AVCOL_RANGE_JPEG.


def is_hdr(frame: Any) -> bool:
    return frame.color_trc in (PQ_TRANSFER, HLG_TRANSFER)


def _get_primaries(frame: Any) -> int:
    return BT2020_PRIMARIES if is_hdr(frame) and frame.color_primaries == UNSPECIFIED else frame.color_primaries


def get_converted_tags(frame: Any) -> tuple[int, int]:
    """Returns the primaries and the transfer of `convert_to_rgb(frame)`."""
    is_converted = needs_conversion(frame.color_trc, frame.color_primaries)
    return (BT709, BT709) if is_converted else (frame.color_primaries, frame.color_trc)


def convert_to_rgb(frame: Any) -> np.ndarray:
    """Returns a PyAV frame as uint8 RGB, or RGBA if it has alpha. HDR and wide gamuts are converted to BT.709."""
    from av.video.reformatter import Interpolation

    has_alpha = any(component.is_alpha for component in frame.format.components)
    primaries = _get_primaries(frame)
    # Without these flags, FFmpeg's conversion to 8-bit RGB is up to 2 levels too dark.
    interpolation = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    options = {"src_colorspace": _guess_matrix(frame), "interpolation": interpolation}
    if not needs_conversion(frame.color_trc, primaries):
        return frame.to_ndarray(format="rgba" if has_alpha else "rgb24", **options)
    codes = frame.to_ndarray(format="gbrp16le", **options)  # FFmpeg's rgb48le has wrong colours with these flags.
    rgb = convert_to_sdr(codes, frame.color_trc, primaries)
    return np.dstack([rgb, frame.to_ndarray(format="rgba")[..., 3]]) if has_alpha else rgb


def _guess_matrix(frame: Any) -> str | None:
    """Returns the YUV matrix that players assume for an untagged frame, or None if the frame names its own."""
    if frame.colorspace not in (UNSPECIFIED, RGB_MATRIX) or frame.format.is_rgb:
        return None
    if _get_primaries(frame) == BT2020_PRIMARIES:
        return "bt2020"
    return "itu709" if frame.width >= 1280 or frame.height > 576 else "itu601"
