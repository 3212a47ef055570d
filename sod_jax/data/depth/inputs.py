"""From a depth map or an HHA image to a network's input and to its training target."""

import dataclasses

import numpy as np

from sod_jax.data.depth.maps import UNSIGNED, Depth, fill_holes, normalize_by_percentiles
from sod_jax.data.resampling import crop_and_resize

RELATIVE_ENCODINGS = ("plain", UNSIGNED)
HHA_SIDE = 640  # HHA's windows are sized for Kinect frames, so larger maps are downscaled to this first.


def make_depth_input(depth: Depth | np.ndarray, encoding: str, size: int, image_shape: tuple[int, ...]) -> np.ndarray:
    """Returns the uint8 [size, size, 3] input of a `Depth`, or of an HHA image that `read_hha` returned."""
    if isinstance(depth, Depth):
        depth.validate_for_image(image_shape)
    if encoding in RELATIVE_ENCODINGS:
        if isinstance(depth, np.ndarray):  # HHA's first channel is disparity.
            depth = Depth(depth[..., 0].astype(np.float32), "near-bright")
        relative_depth = fill_holes(make_depth_target(depth, size), 0.5)
        relative_depth = _normalize_polarity(relative_depth) if encoding == UNSIGNED else relative_depth
        return np.dstack([np.rint(255 * relative_depth).astype(np.uint8)] * 3)
    if isinstance(depth, np.ndarray):
        if encoding == "stretched-hha":  # The model was trained on disparity that fills its range.
            disparity = np.rint(255 * normalize_by_percentiles(depth[..., 0].astype(np.float32))).astype(np.uint8)
            depth = np.dstack([disparity, depth[..., 1:]])
        return crop_and_resize(depth, size)
    from sod_jax.data.depth import hha  # It imports JAX, which dataset discovery does not need.

    factor = min(1.0, HHA_SIDE / max(image_shape[:2]))
    depth = depth.resize(tuple(max(1, round(side * factor)) for side in image_shape[:2]))
    if depth.intrinsics:
        fx, fy, cx, cy = depth.intrinsics
        camera = (fx * factor, fy * factor, (cx - 0.5) * factor + 0.5, (cy - 0.5) * factor + 0.5)
        depth = dataclasses.replace(depth, intrinsics=camera)
    return crop_and_resize(hha.encode(depth, stretched=encoding == "stretched-hha"), size)


def make_depth_target(depth: Depth, size: int) -> np.ndarray:
    """Returns float32 [size, size] relative depth, with near = 1 and NaN in the holes."""
    return dataclasses.replace(depth, values=depth.to_relative_depth()).resize((size, size)).values


def _normalize_polarity(relative_depth: np.ndarray) -> np.ndarray:
    """Returns the square map or its inverse, whichever is nearer at the bottom and in the centre."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, len(relative_depth), dtype=np.float32)] * 2, indexing="ij")
    prior = y - (y**2 + x**2)
    return relative_depth if np.mean((relative_depth - relative_depth.mean()) * prior) >= 0 else 1 - relative_depth
