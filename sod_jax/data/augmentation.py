"""Augmentation: crops, colour jitter, and degradations that teach a model when to rely on colour and when on depth."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from sod_jax.data.depth.maps import fill_holes

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


@dataclasses.dataclass(frozen=True)
class Degradations:
    """The probability of each degradation. Those of depth change the network's input, never a target."""

    darken: float = 0.0
    blur: float = 0.0
    depth_swap: float = 0.0
    depth_noise: float = 0.0
    depth_holes: float = 0.0
    depth_invert: float = 0.0
    depth_drop: float = 0.0

    def augment_image(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if rng.random() < self.blur:
            image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.003, 0.012) * len(image))
        if rng.random() < self.darken:
            # DINOv2 is so robust to dim images that only a nearly black one makes a model rely on depth.
            brightness = np.exp(rng.uniform(np.log(0.002), np.log(0.15)))
            image = underexpose_image(image, rng, brightness, rng.uniform(0.5, 3))
        return image

    def augment_depth(
        self, depth: np.ndarray, rng: np.random.Generator, load_other_depth: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """Degrades uint8 [H, W, 3] `depth`. `load_other_depth` returns the depth input of another example."""
        if rng.random() < self.depth_swap:
            depth = load_other_depth()
        if rng.random() < self.depth_noise:
            depth = _simulate_coarse_sensor(depth, rng)
        if rng.random() < self.depth_holes:
            holes = make_hole_mask(depth.shape, rng, rng.uniform(0.05, 0.4))
            # Holes that a file marks are filled when it is read. Those of an 8-bit file stay black.
            depth = _fill_from_neighbors(depth, holes) if rng.random() < 0.6 else depth * ~holes[..., None]
        if rng.random() < self.depth_invert:
            depth = 255 - depth
        return np.full_like(depth, 128) if rng.random() < self.depth_drop else depth


def jitter_colors(image: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """Scales the brightness, contrast and saturation of a uint8 RGB image, each by a factor within 1 +- `strength`."""
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, 3)
    # All three are affine in the colour, so they are applied as one matrix, and the result is clipped once.
    matrix = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * LUMA_WEIGHTS)
    offset = brightness * (1 - contrast) * (LUMA_WEIGHTS @ cv2.mean(image)[:3])
    return cv2.transform(image, np.column_stack([matrix, np.full(3, offset)]))


def underexpose_image(image: np.ndarray, rng: np.random.Generator, brightness: float, read_noise: float) -> np.ndarray:
    """Scales a uint8 image by `brightness`, and adds shot noise and read noise of `read_noise` grey levels."""
    signal = image * np.float32(brightness)
    return _round_to_uint8(signal + np.sqrt(signal / 4 + read_noise**2) * rng.standard_normal(image.shape, np.float32))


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
        _round_to_uint8(downscaled + rng.normal(0, rng.uniform(0, 8), (*downscaled.shape[:2], 1))), depth.shape[1::-1]
    )


def _fill_from_neighbors(depth: np.ndarray, holes: np.ndarray) -> np.ndarray:
    nearest = fill_holes(np.where(holes, np.nan, np.arange(holes.size).reshape(holes.shape)), 0)
    return depth.reshape(holes.size, -1)[nearest.astype(int)]


def _round_to_uint8(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)


class CropBox(NamedTuple):
    """A crop, by its edges as fractions of the image. If left > right, it is mirrored."""

    left: float
    top: float
    right: float
    bottom: float
    angle: float = 0.0  # Degrees of rotation about the crop's centre.

    @classmethod
    def sample(cls, rng: np.random.Generator, crop: float, flip: bool) -> CropBox:
        """Crops up to `crop` off each border. With `flip`, it mirrors with probability 0.5."""
        left, top, right, bottom = rng.uniform(0, crop, 4)
        is_mirrored = rng.random() < 0.5 and flip
        return cls(1 - right, top, left, 1 - bottom) if is_mirrored else cls(left, top, 1 - right, 1 - bottom)
