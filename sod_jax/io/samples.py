"""Reading the numbers that an image file stores, at full precision. Depth maps, masks and saliency maps need them."""

import io
import os

import cv2
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from sod_jax.io import images
from sod_jax.io.files import File

TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
CHROMA_TOLERANCE = 8  # Lossy compression leaves the channels of a grey 8-bit image a few levels apart.


def read_samples(source: images.Source) -> np.ndarray:
    """Returns the upright samples of `source`, in their stored type: [H, W], or [H, W, 3] RGB, or [H, W, 4] RGBA.

    A palette is expanded, and no colour profile is applied.
    """
    with images.wrap_decode_errors(source):
        if isinstance(source, Image.Image):
            return _read_pil_image(source)
        if not isinstance(source, File | str | os.PathLike | bytes):
            return images.as_image_array(source)
        with images.open_source(source) as stream:
            return _decode(stream.read(), source)


def _decode(content: bytes, source: images.Source) -> np.ndarray:
    """Decodes with OpenCV where Pillow would change the numbers, and with Pillow otherwise."""
    if content.startswith(TIFF_SIGNATURES):
        tags = _read_tiff_tags(content)
        width, height = tags.get(ExifTags.Base.ImageWidth, 0), tags.get(ExifTags.Base.ImageLength, 0)
        images.validate_pixel_count(width * height, source)
        bit_depth = tags.get(ExifTags.Base.BitsPerSample, (1,))
        # Pillow has no mode for float64, uint32 or wide samples in several channels. OpenCV applies the orientation.
        if bit_depth[0] >= 32 or (bit_depth[0] > 8 and tags.get(ExifTags.Base.SamplesPerPixel, 1) > 1):
            if tags.next:
                images.warn_of_unread_frames(source)
            return _decode_with_opencv(content)
    image = Image.open(io.BytesIO(content), formats=images.FORMATS)
    images.validate_pixel_count(image.width * image.height, source)
    images.report_unread_frames(image, source)
    # Pillow keeps 8 of the 16 bits of a PNG file with several channels, and rescales a PGM file by its maximum value.
    is_wide_png = image.format == "PNG" and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0].args)
    if is_wide_png or content.startswith((b"P5", b"P6")):
        return _apply_orientation(_decode_with_opencv(content), images.get_orientation(image))
    return _convert_to_array(image)


def _read_pil_image(image: Image.Image) -> np.ndarray:
    """Reads the file of an unmodified PIL image again, as Pillow may have reduced its precision."""
    images.validate_pixel_count(image.width * image.height, image)
    samples = _convert_to_array(image)
    path = getattr(image, "filename", "")
    if image.format in ("PNG", "TIFF", "PPM") and image.mode in ("RGB", "RGBA", "I", "L") and os.path.isfile(path):  # noqa: PTH113
        with images.open_image(os.fsdecode(path)) as original:
            if np.array_equal(_convert_to_array(original), samples):
                return read_samples(os.fsdecode(path))
    return samples


def _read_tiff_tags(content: bytes) -> TiffImagePlugin.ImageFileDirectory_v2:
    tags = TiffImagePlugin.ImageFileDirectory_v2(content[:8].ljust(8, b"\0"))
    stream = io.BytesIO(content)
    stream.seek(tags.next)
    tags.load(stream)
    return tags


def _decode_with_opencv(content: bytes) -> np.ndarray:
    samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise ValueError("it is truncated or corrupt")
    return samples if samples.ndim == 2 else samples[..., [2, 1, 0, 3][: samples.shape[-1]]]


def _apply_orientation(samples: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation to an array."""
    samples = samples.swapaxes(0, 1) if orientation in range(5, 9) else samples
    return samples[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _convert_to_array(image: Image.Image) -> np.ndarray:
    image = images.apply_exif_orientation(image)
    if image.mode[0] in "IF":
        return np.asarray(image)
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def split_brightness_and_chroma(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the largest of the three colour channels at each pixel, and its distance from the smallest."""
    red, green, blue = np.moveaxis(samples[..., :3], -1, 0)
    brightness = np.maximum(np.maximum(red, green), blue)
    return brightness, brightness - np.minimum(np.minimum(red, green), blue)
