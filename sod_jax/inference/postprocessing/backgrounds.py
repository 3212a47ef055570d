"""Replacement backgrounds for cut-outs: a colour, an image, or the input blurred."""

import io
import numbers
import os
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageCms, ImageColor, ImageOps

from sod_jax.errors import SodError
from sod_jax.io import images
from sod_jax.io.storage import as_path

BLUR = "blur"
BLUR_WORKING_SIZE, BLUR_SIGMA = 384, 6.0  # The standard deviation is 1/64 of the image's longer side.

type BackgroundSource = images.Source | Sequence[int]
type Background = str | np.ndarray  # BLUR, or uint8 sRGB [H, W, 3]. A colour is one pixel.


def is_background_file(background: object) -> bool:
    """Returns whether `background` is a path. An existing file takes precedence over a colour of the same name."""
    return isinstance(background, os.PathLike) or (isinstance(background, str) and as_path(background).is_file())


def read_background(background: BackgroundSource) -> Background:
    """Parses "blur", a CSS colour or an (R, G, B) triple, or reads an image."""
    if isinstance(background, str) and not is_background_file(background):
        if background == BLUR:
            return BLUR
        try:
            background = ImageColor.getrgb(background)
        except ValueError:
            raise SodError(
                f"background (--background) is {background!r}, which is neither an existing image file, a colour "
                f"such as 'white' or '#00b140', nor {BLUR!r}."
            ) from None
    if isinstance(background, tuple | list):
        if len(background) != 3 or not all(isinstance(x, numbers.Integral) and 0 <= int(x) < 256 for x in background):
            raise SodError(f"A background colour must be three integers from 0 to 255, not {background!r:.80}.")
        return np.array([[background]], np.uint8)
    return images.read_image(background)  # type: ignore[arg-type]


def replace_background(cutout: np.ndarray, image: images.SourceImage, background: Background) -> np.ndarray:
    """Returns the RGBA `cutout` of `image` over `background`, as uint8 [H, W, 3] in the image's colour space.

    A background image is scaled to cover the result, and cropped around its centre.
    """
    foreground = Image.fromarray(cutout)
    srgb = _blur_background(image.rgb, cutout[..., 3]) if isinstance(background, str) else background
    canvas = _convert_from_srgb(Image.fromarray(srgb), image.icc_profile)
    canvas = ImageOps.fit(canvas, foreground.size, Image.Resampling.BILINEAR)
    canvas.paste(foreground, mask=foreground)
    return np.asarray(canvas)


def _blur_background(rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Returns a small blurred copy. The object is excluded, so that its colours form no halo around it."""
    height, width = alpha.shape
    size = [max(1, round(side * BLUR_WORKING_SIZE / max(height, width))) for side in (width, height)]
    weight = (1 - cv2.resize(alpha, size, interpolation=cv2.INTER_AREA) / np.float32(255)) ** 4 + 1e-4
    weighted = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA) * weight[..., None]
    blurred = cv2.GaussianBlur(weighted, (0, 0), BLUR_SIGMA) / cv2.GaussianBlur(weight, (0, 0), BLUR_SIGMA)[..., None]
    return cv2.convertScaleAbs(blurred)


def _convert_from_srgb(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    if icc_profile is None:
        return image
    try:
        transform = ImageCms.buildTransform(ImageCms.createProfile("sRGB"), io.BytesIO(icc_profile), "RGB", "RGB")
    except ImageCms.PyCMSError:
        raise SodError("The background cannot be converted to the image's ICC profile. Convert it to sRGB.") from None
    return transform.apply(image)
