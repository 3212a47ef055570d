"""Reading one example's source files into the stored form, with the statistics that `prepare` checks and reports."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from sod_jax.data.depth.maps import DepthSettings
from sod_jax.data.discovery.examples import ExampleFiles
from sod_jax.data_builders.schema import get_storage
from sod_jax.io import images
from sod_jax.io.color import get_srgb_transform
from sod_jax.io.files import File


class ExampleMetadata(NamedTuple):
    source: ExampleFiles
    digest: str
    statistics: dict[str, Any]  # The results of `RoleStorage.measure`, for the roles that have a file.


def read_example(
    source: ExampleFiles, roles: Collection[str], settings: DepthSettings
) -> tuple[dict[str, Any], ExampleMetadata]:
    """Reads and validates every file of `source`. Returns the encoded features of `roles`, and the metadata."""
    image, digest, encoded_image = _read_image(source.files["image"])
    features, statistics = {"name": source.name, "image": encoded_image}, {}
    contents = {role: get_storage(role).read_file(source.files.get(role), settings, image.shape) for role in roles}
    for role, content in contents.items():
        features |= get_storage(role).encode(content)
        if role in source.files:
            statistics[role] = get_storage(role).measure(content, contents)
    return features, ExampleMetadata(source, digest, statistics)


def _read_image(file: File) -> tuple[np.ndarray, str, bytes]:
    """Returns the pixels, their digest, and a file that any decoder reads as those pixels.

    That file is the original if it is upright, opaque 8-bit sRGB, and otherwise a PNG file.
    """
    image: Any
    with images.open_image(file) as image:
        is_rgb = image.format == "JPEG" or (image.format == "PNG" and image.tile[0].args == "RGB")
        is_srgb = is_rgb and image.mode == "RGB" and not get_srgb_transform(image.info.get("icc_profile"), "RGB")
        is_plain = is_srgb and not image.has_transparency_data and images.get_orientation(image) == 1
        pixels, digest = images.read_image_and_digest(image)
    with file.open() as stream:
        return pixels, digest, stream.read() if is_plain else images.encode_png(pixels)
