"""Reading images as a viewer shows them, and writing PNG files."""

import contextlib
import dataclasses
import hashlib
import io
import logging
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps

from sod_jax.errors import SodError
from sod_jax.io import tone_mapping
from sod_jax.io.color import get_srgb_transform
from sod_jax.io.files import UNSUPPORTED_IMAGE_SUFFIXES, File

log = logging.getLogger(__name__)

MAX_PIXELS = 160_000_000
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF", "AVIF", "HEIF", "JPEG2000", "TGA")
ANIMATION_FORMATS = ("GIF", "WEBP", "PNG")  # The video decoder reads all their frames, with alpha.
PNG_HEADER_BYTES = 33  # The signature and the IHDR chunk.
METRES_PER_INCH = 0.0254

pillow_heif.register_heif_opener(thumbnails=False)

type Source = File | str | os.PathLike[str] | bytes | Image.Image | np.ndarray


@dataclasses.dataclass(frozen=True)
class SourceImage:
    """An input image, rotated by its EXIF orientation, with all that an output needs to look like it.

    Attributes:
        rgb: uint8 [H, W, 3] in sRGB, composited over white: what `read_image` returns and the network sees.
        pixels: uint8 [H, W, 3] in the colour space of `icc_profile`, not composited. It is the same array as `rgb`
            if the image has neither `alpha` nor `icc_profile`.
        alpha: uint8 [H, W], or None if the image is opaque.
        icc_profile: An RGB profile, or None for sRGB. Grey and CMYK images are converted to sRGB.
        dpi: The horizontal and vertical print resolution, or None if the file states none.
    """

    rgb: np.ndarray
    pixels: np.ndarray
    alpha: np.ndarray | None = None
    icc_profile: bytes | None = None
    dpi: tuple[float, float] | None = None


def describe_source(source: Source) -> str:
    """Returns the name of `source` for messages."""
    if isinstance(source, File | str | os.PathLike):
        return str(source)
    return os.fsdecode(getattr(source, "filename", "") or "The given array or image")


def validate_pixel_count(pixel_count: float, source: Source) -> None:
    """Rejects `source` if `pixel_count` exceeds `MAX_PIXELS`."""
    if pixel_count > MAX_PIXELS:
        raise _make_size_error(source)


def _make_size_error(source: Source) -> SodError:
    return SodError(
        f"{describe_source(source)} has more than {MAX_PIXELS // 10**6} megapixels, the limit. Downscale it first."
    )


@contextlib.contextmanager
def wrap_decode_errors(source: Source) -> Iterator[None]:
    """Converts a decoder's exception to a `SodError` that names the file."""
    try:
        yield
    except Image.DecompressionBombError:
        raise _make_size_error(source) from None
    except FileNotFoundError:
        raise SodError(f"{describe_source(source)} does not exist.") from None
    # The AVIF and HEIF decoders raise RuntimeError.
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, zlib.error, zipfile.error, cv2.error) as error:
        is_unidentified = isinstance(error, Image.UnidentifiedImageError)
        cause = "it is corrupt, or not a supported image" if is_unidentified else str(error).strip()
        raise SodError(f"{describe_source(source)} cannot be read ({cause}). Replace or remove it.") from None


def open_source(source: File | str | os.PathLike[str] | bytes) -> io.IOBase:
    """Opens a file, or a file's content, as a binary stream."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    file = source if isinstance(source, File) else File.from_path(source)
    if file.suffix in UNSUPPORTED_IMAGE_SUFFIXES:  # Pillow would open a camera's raw file, and return its thumbnail.
        raise SodError(f"{file} cannot be read ({file.suffix} is not a supported format). Convert it to PNG or TIFF.")
    return file.open()


@contextlib.contextmanager
def open_image(source: Source) -> Iterator[Image.Image]:
    """Opens `source` and reads only its header. Decoding errors inside the context become `SodError`."""
    with wrap_decode_errors(source), contextlib.ExitStack() as stack:
        if isinstance(source, Image.Image):
            image = source
        elif isinstance(source, File | str | os.PathLike | bytes):
            image = Image.open(stack.enter_context(open_source(source)), formats=FORMATS)  # type: ignore[arg-type]
        else:
            image = Image.fromarray(scale_to_uint8(as_image_array(source)))
        validate_pixel_count(image.width * image.height, source)
        yield image


def has_frames(image: Image.Image, formats: tuple[str, ...] = ANIMATION_FORMATS) -> bool:
    """Returns whether `image` is in one of `formats` and has several frames."""
    try:
        return image.format in formats and getattr(image, "is_animated", False)
    except IndexError, struct.error:  # From Pillow's parser of a GIF frame's header.
        raise EOFError("it is truncated") from None


def report_unread_frames(image: Image.Image, source: Source) -> None:
    """Warns if `source` is an animation or a TIFF file of several pages. A PIL image's frame is the caller's choice."""
    if image is not source and has_frames(image, (*ANIMATION_FORMATS, "AVIF", "TIFF")):
        warn_of_unread_frames(source)


def warn_of_unread_frames(source: Source) -> None:
    log.warning("%s has several frames, and only the first frame is read.", describe_source(source))


def as_image_array(source: object) -> np.ndarray:
    """Returns `source` as a numeric array of shape [H, W], [H, W, 3] or [H, W, 4]."""
    array = np.asarray(source)
    if array.dtype.kind not in "biuf":
        raise SodError(f"An image must be a path, a PIL image or a numeric array, not {type(source).__name__}.")
    array = array[..., 0] if array.ndim == 3 and array.shape[-1] == 1 else array
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (3, 4))):
        raise SodError(f"An image array must be [H, W], [H, W, 3] or [H, W, 4], not {list(array.shape)}.")
    return array


def scale_to_uint8(array: np.ndarray) -> np.ndarray:
    """Scales floats in 0..1, uint16 in 0..65535 and other integers in 0..255 to uint8."""
    if array.dtype == np.uint8:
        return array
    is_float = array.dtype.kind not in "iu"
    white = 1 if is_float else 65535 if array.dtype.itemsize == 2 and array.dtype.kind == "u" else 255
    if not 0 <= array.min() <= array.max() <= white:
        raise ValueError(f"{array.dtype} pixels must lie within 0..{white}, not {array.min()}..{array.max()}")
    return np.rint(array.astype(np.float32) * (255 / white)).astype(np.uint8)


def get_orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation: 1 is upright, and 5 to 8 swap height and width."""
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def apply_exif_orientation(image: Image.Image) -> Image.Image:
    return image if get_orientation(image) == 1 else ImageOps.exif_transpose(image)


def read_image(source: Source) -> np.ndarray:
    """Reads an image as a viewer shows it.

    Args:
        source: A path, a file's content, a PIL image, or an array (uint8, uint16, or floats in 0..1).

    Returns:
        uint8 [H, W, 3] in sRGB, rotated by the EXIF orientation and composited over white.

    Raises:
        SodError: If the image is corrupt, unsupported or larger than `MAX_PIXELS`.
    """
    with open_image(source) as image:
        color, alpha = _decode_layers(image, source)
        return _composite_over_white(_convert_to_srgb(color, image.info), alpha)


def read_source_image(source: Source) -> SourceImage:
    """Reads an image like `read_image`, and keeps its own colours, transparency and print resolution."""
    with open_image(source) as image:
        dpi = _get_dpi(image)  # Loading a TIFF file removes its orientation tag.
        color, alpha = _decode_layers(image, source)
        icc_profile = image.info.get("icc_profile")
        srgb = _convert_to_srgb(color, image.info)
        keeps_profile = bool(icc_profile) and srgb is not color and color.mode == "RGB"
        rgb = _composite_over_white(srgb, alpha)
        is_same = alpha is None and not keeps_profile
        pixels = rgb if is_same else _composite_over_white(color if keeps_profile else srgb, None)
        alpha_array = None if alpha is None else np.asarray(alpha)
        return SourceImage(rgb, pixels, alpha_array, icc_profile if keeps_profile else None, dpi)


def read_image_and_digest(source: Source) -> tuple[np.ndarray, str]:
    """Returns what `read_image` does, and the digest that model files and workdirs store for the image.

    The digest is taken before a grey or RGB profile is applied, so a copy without the profile has the same digest.
    """
    with open_image(source) as image:
        color, alpha = _decode_layers(image, source)
        srgb = _convert_to_srgb(color, image.info)
        rgb = _composite_over_white(srgb, alpha)
        is_same = srgb is color or color.mode == "CMYK"
        return rgb, compute_digest(rgb if is_same else _composite_over_white(color, alpha))


def _decode_layers(image: Image.Image, source: Source) -> tuple[Image.Image, Image.Image | None]:
    """Returns the upright 8-bit colours, in mode "L", "RGB" or "CMYK", and the alpha unless the image is opaque."""
    report_unread_frames(image, source)
    image = apply_exif_orientation(image)
    if image.mode[0] in "IF":  # Pillow's own conversion clips wide grey levels at 255.
        levels = np.asarray(image)
        is_16_bit = image.mode == "I" and levels.min() >= 0 and 255 < levels.max() <= 65535
        return Image.fromarray(scale_to_uint8(levels.astype(np.uint16) if is_16_bit else levels)), None
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    alpha = None
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        alpha = image.getchannel("A")
        alpha = None if alpha.getextrema() == (255, 255) else alpha
    return (image if image.mode == mode else image.convert(mode)), alpha


def _convert_to_srgb(color: Image.Image, info: Mapping[Any, Any]) -> Image.Image:
    """Applies the ICC profile in an image's `info` or, without one, the `nclx` tags of a HEIF file."""
    icc_profile, nclx = info.get("icc_profile"), info.get("nclx_profile", {})
    tags = nclx.get("transfer_characteristics"), nclx.get("color_primaries")
    if not icc_profile and tone_mapping.needs_conversion(*tags):
        return Image.fromarray(tone_mapping.convert_to_sdr(np.asarray(color.convert("RGB"), np.uint16) << 8, *tags))
    transform = get_srgb_transform(icc_profile, color.mode)
    return transform.apply(color) if transform else color


def _composite_over_white(color: Image.Image, alpha: Image.Image | None) -> np.ndarray:
    if alpha is not None:
        color = color.convert("RGBA")
        color.putalpha(alpha)
        color = Image.alpha_composite(Image.new("RGBA", color.size, "white"), color)
    return np.asarray(color if color.mode == "RGB" else color.convert("RGB"))


def _get_dpi(image: Image.Image) -> tuple[float, float] | None:
    exif = image.getexif()
    dpi = image.info.get("dpi")
    if dpi is None and (unit := exif.get(ExifTags.Base.ResolutionUnit, 2)) in (2, 3):  # Inches or centimetres.
        tags = ExifTags.Base.XResolution, ExifTags.Base.YResolution
        dpi = [float(exif.get(tag, 0)) * (2.54 if unit == 3 else 1) for tag in tags]
    # Pillow reports (1, 1) for a TIFF file without a resolution.
    if dpi is None or not all(1 < float(value) < 10**6 for value in dpi):
        return None
    horizontal, vertical = map(float, dpi)
    return (vertical, horizontal) if get_orientation(image) in range(5, 9) else (horizontal, vertical)


def read_hha(source: Source) -> np.ndarray:
    """Reads an HHA image as uint8 [H, W, 3]. Its channels are measurements, so no colour profile is applied."""
    with open_image(source) as image:
        hha = _composite_over_white(*_decode_layers(image, source))
    if (hha == hha[..., :1]).all():
        raise SodError(f"{describe_source(source)} is grey, so it is not an HHA image. Pass it as depth (--depth).")
    return hha


def resize(image: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Resizes bilinearly to `size` = (H, W), without antialiasing."""
    return image if image.shape[:2] == size[:2] else cv2.resize(image, (size[1], size[0]))


def validate_orientation(shape: tuple[int, ...], image_shape: tuple[int, ...], name: str) -> None:
    """Rejects a map that is portrait beside a landscape image, or the reverse. Any other size can be resized."""
    (height, width), (image_height, image_width) = shape[:2], image_shape[:2]
    is_transposed = height != width and (height, width) == (image_width, image_height)
    is_opposite = (height - width) * (image_height - image_width) < 0
    if is_transposed or (is_opposite and abs(height * image_width / width / image_height - 1) > 0.05):
        raise SodError(
            f"{name} is {width}x{height} but its image is {image_width}x{image_height}: height and width are swapped. "
            "Rotate or transpose it to match the image as a viewer shows it."
        )


def compute_digest(image: np.ndarray) -> str:
    """Returns 16 hex digits that identify an image by its pixels, whatever its name and file format."""
    return hashlib.sha256(np.ascontiguousarray(image).data).hexdigest()[:16]


def encode_png(image: np.ndarray, *, icc_profile: bytes | None = None, dpi: tuple[float, float] | None = None) -> bytes:
    """Encodes a grey, RGB or RGBA array as a PNG file, with an optional ICC profile and print resolution."""
    if image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR if image.shape[-1] == 3 else cv2.COLOR_RGBA2BGRA)
    # OpenCV encodes several times faster than Pillow, but cannot write a resolution.
    encoded = cv2.imencode(".png", image)[1].ravel().data
    chunks = []
    if icc_profile:
        chunks.append(_make_png_chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(icc_profile)))
    if dpi:
        chunks.append(_make_png_chunk(b"pHYs", struct.pack(">IIB", *(round(x / METRES_PER_INCH) for x in dpi), 1)))
    return b"".join([encoded[:PNG_HEADER_BYTES], *chunks, encoded[PNG_HEADER_BYTES:]])


def _make_png_chunk(chunk_type: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))
