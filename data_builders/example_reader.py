"""Reading one example's source files into the stored form, with the statistics that `prepare` checks and reports."""

from typing import Any, NamedTuple

import numpy as np

from sod_jax.data.depth.encoding import get_max, get_min, mark_invalid_values
from sod_jax.data.depth.loading import interpret_depth
from sod_jax.data.depth.maps import Depth, DepthSettings
from sod_jax.data.discovery.examples import ExampleFiles
from sod_jax.data_builders.schema import encode_map
from sod_jax.io import images
from sod_jax.io.color import get_srgb_transform
from sod_jax.io.depth_files import read_raw_depth
from sod_jax.io.files import File
from sod_jax.io.masks import read_mask

# An object counts as nearer or farther than its surroundings if their mean relative depths differ by this much.
MIN_DEPTH_CONTRAST = 0.05


class DepthStatistics(NamedTuple):
    unit_description: str
    is_scale_stated: bool
    dtype: str
    min_value: float
    max_value: float
    hole_fraction: float
    is_object_nearer: bool | None  # None without a mask, or without a clear difference.


class ExampleMetadata(NamedTuple):
    source: ExampleFiles
    digest: str
    has_empty_mask: bool
    depth: DepthStatistics | None


def read_example(source: ExampleFiles, settings: DepthSettings) -> tuple[dict[str, Any], ExampleMetadata]:
    """Reads and validates every file of `source`. Returns the encoded features and the metadata."""
    files = source.files
    image, digest, encoded_image = _read_image(files["image"])
    maps: dict[str, np.ndarray] = {
        "mask": read_mask(files["mask"]) * np.uint8(255) if "mask" in files else np.zeros((0, 0), np.uint8),
        "depth": np.zeros((0, 0), np.float32),
        "hha": images.read_hha(files["hha"]) if "hha" in files else np.zeros((0, 0, 3), np.uint8),
    }
    depth_metadata: dict[str, Any] = {"depth_kind": "", "depth_scale": 0.0, "intrinsics": np.zeros(4, np.float32)}
    statistics = None
    if "depth" in files:
        raw = read_raw_depth(files["depth"])
        depth = interpret_depth(raw, files["depth"], settings)
        depth.validate_for_image(image.shape)
        maps["depth"] = mark_invalid_values(raw)
        depth_metadata |= {"depth_kind": depth.kind, "depth_scale": depth.scale or 0.0}
        depth_metadata["intrinsics"][:] = depth.intrinsics or 0
        statistics = DepthStatistics(
            unit_description=depth.unit_description,
            is_scale_stated=settings.scale is not None,
            dtype=raw.dtype.name,
            min_value=get_min(depth.values),
            max_value=get_max(depth.values),
            hole_fraction=np.count_nonzero(np.isnan(depth.values)) / depth.values.size,
            is_object_nearer=_is_object_nearer(depth, maps["mask"]) if "mask" in files else None,
        )
    for role in files.keys() & {"mask", "hha"}:
        images.validate_orientation(maps[role].shape, image.shape, str(files[role]))
    encoded_maps = {role: encode_map(array) for role, array in maps.items()}
    metadata = ExampleMetadata(source, digest, "mask" in files and not maps["mask"].any(), statistics)
    return {"name": source.name, "image": encoded_image, **encoded_maps, **depth_metadata}, metadata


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


def _is_object_nearer(depth: Depth, mask: np.ndarray) -> bool | None:
    relative_depth = depth.resize((64, 64)).to_relative_depth()
    is_valid, is_object = ~np.isnan(relative_depth), images.resize(mask, (64, 64)) > 128
    inside, outside = relative_depth[is_valid & is_object], relative_depth[is_valid & ~is_object]
    if not inside.size or not outside.size:
        return None
    contrast = inside.mean() - outside.mean()
    return bool(contrast > 0) if abs(contrast) >= MIN_DEPTH_CONTRAST else None
