"""Conversion of images with an embedded ICC profile to sRGB."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms


@functools.lru_cache(maxsize=32)
def get_srgb_transform(icc_profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Returns the transform from `icc_profile` to sRGB for images of `mode`: "L", "RGB" or "CMYK".

    Returns None if there is no profile, if it is equivalent to sRGB, or if it is corrupt or describes another colour
    space than `mode`. Viewers ignore such a profile too.
    """
    if not icc_profile:
        return None
    try:
        transform = ImageCms.buildTransform(io.BytesIO(icc_profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    return None if mode != "CMYK" and _is_identity(transform, mode) else transform


def _is_identity(transform: ImageCms.ImageCmsTransform, mode: str) -> bool:
    """Returns whether `transform` moves no colour of a 16x16x16 grid by more than one level."""
    grid = Image.fromarray(np.indices((16, 16, 16), np.uint8).reshape(3, 64, 64).transpose(1, 2, 0) * np.uint8(17))
    probe = grid.convert(mode)
    return bool(np.abs(np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))).max() <= 1)
