"""Degradations of a depth input, which teach a model when not to rely on it. They never change a target."""

import cv2
import numpy as np

from sod_jax.data.augmentation import AugmentationContext, round_to_uint8
from sod_jax.data.depth.maps import fill_holes

OPTIONS = ("depth_swap", "depth_noise", "depth_holes", "depth_invert", "depth_drop")


def degrade_depth(depth: np.ndarray, context: AugmentationContext) -> np.ndarray:
    """Applies each of `OPTIONS` to uint8 [H, W, 3] `depth` with its probability."""
    rng = context.rng
    other_index = int(rng.integers(context.example_count))
    if context.draw_option("depth_swap"):
        depth = context.load_example(other_index)
    if context.draw_option("depth_noise"):
        depth = _simulate_coarse_sensor(depth, rng)
    if context.draw_option("depth_holes"):
        holes = make_hole_mask(depth.shape, rng, rng.uniform(0.05, 0.4))
        # Holes that a file marks are filled when it is read. Those of an 8-bit file stay black.
        depth = _fill_from_neighbors(depth, holes) if rng.random() < 0.6 else depth * ~holes[..., None]
    if context.draw_option("depth_invert"):
        depth = 255 - depth
    return np.full_like(depth, 128) if context.draw_option("depth_drop") else depth


def make_hole_mask(shape: tuple[int, ...], rng: np.random.Generator, fraction: float) -> np.ndarray:
    """Returns a boolean [H, W] map of a few large blobs that cover `fraction` of it."""
    field = cv2.resize(rng.random(tuple(rng.integers(3, 12, 2))), shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return field < np.quantile(field, fraction)


def _simulate_coarse_sensor(depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns `depth` with a random gamma, noise and a lower resolution."""
    factor = 1 / rng.uniform(1, 5)
    downscaled = cv2.resize(depth, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    downscaled = 255 * (downscaled / 255) ** np.exp(rng.uniform(-0.7, 0.7))
    return cv2.resize(
        round_to_uint8(downscaled + rng.normal(0, rng.uniform(0, 8), (*downscaled.shape[:2], 1))), depth.shape[1::-1]
    )


def _fill_from_neighbors(depth: np.ndarray, holes: np.ndarray) -> np.ndarray:
    nearest = fill_holes(np.where(holes, np.nan, np.arange(holes.size).reshape(holes.shape)), 0)
    return depth.reshape(holes.size, -1)[nearest.astype(int)]
